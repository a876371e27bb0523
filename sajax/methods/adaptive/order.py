"""The gradient, at the order that the evidence calls for.

A line's slope is a sum of terms: the slope of the best straight line, then Fabian's corrections for
the third and the fifth power. Each correction removes a bias and adds noise. So each is kept to the
extent that its running mean, or its scatter, stands out from the noise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import noise, sizes
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.lines import Lines

# A correction counts from this many standard deviations of its square above pure noise.
EVIDENCE = 0.8
# A bias of this share of the gradient's own standard error is not worth a narrower width.
TOLERABLE_BIAS = 0.7
# In the long run the bias that is left falls faster than the term that shows it. So that term may
# grow against its error, as the age to this power, once the running means are calmer than this.
LONG_POWER = 1 / 7
LONG_RUN = 0.15
# The power of the width by which a running mean is taken to grow. For smooth functions it is 3 or
# 5, and at a kink 1. Too high a power would hide a kink after every shrinkage.
MEAN_POWER = 1.3
# Later on it is the smooth one, or the width would swing. Kinks show in the even terms too.
MATURE_POWER = 4.0


class Memory(NamedTuple):
    """What the slopes have shown so far. `noise` explains the level, scatters and grain.

    Attributes:
        means: The running mean of each term, as a gradient.
        level: The level.
        scatters: The scatter of each term.
        scatter: That of the slope in use.
        grain: The grain.
    """

    means: jax.Array
    level: jax.Array
    scatters: jax.Array
    scatter: jax.Array
    grain: jax.Array

    def widened(self, factor: jax.Array, youth: jax.Array) -> "Memory":
        rest = (noise.at_width(size, self.level, factor) for size in self[2:])
        return Memory(
            self.means * factor ** (youth * MEAN_POWER + (1 - youth) * MATURE_POWER),
            self.level,
            *rest,
        )


class Slope(NamedTuple):
    """One step's estimate.

    Attributes:
        gradient: Within the step's subspace.
        shares: How much of each term it has.
        error: The standard error of each of its entries, as the spare lines measure it.
        pure_error: The part of that which is noise. With few spare lines it is the steadier.
        noise: The noise that differs from point to point.
        bias: The size of the highest term's running mean, less its noise.
        bias_error: The standard error against which that is judged.
    """

    gradient: jax.Array
    shares: jax.Array
    error: jax.Array
    pure_error: jax.Array
    noise: jax.Array
    bias: jax.Array
    bias_error: jax.Array

    @property
    def safe_error(self) -> jax.Array:
        return jnp.maximum(self.error, self.pure_error)


def estimate_slope(
    design: Design, memory: Memory, lines: Lines, basis: Basis, gain: jax.Array, calm: jax.Array
) -> tuple[Slope, Memory]:
    """The gradient. `calm` is the noise of a running mean over that of one reading."""
    norms = jnp.asarray(np.linalg.norm(design.stencil.slopes, axis=1), gain.dtype)
    leverage = jnp.sqrt(jnp.sum(basis.solver**2) / design.span)
    terms = sizes.dot(basis.solver, lines.slopes).T
    residuals = lines.slopes.T - sizes.dot(terms, basis.frame.T)
    residuals = residuals * (design.lines / (design.lines - design.span)) ** 0.5

    level = noise.learn_level(memory.level, lines, gain)

    def learn(old: jax.Array, new: jax.Array) -> jax.Array:
        return noise.learn_scatter(design, old, new, lines, level, gain)

    scatters = learn(memory.scatters, jax.vmap(sizes.rms)(residuals) / norms)
    noises = jnp.maximum(noise.pure(level, scatters), lines.rounding)
    mean_errors = noises * norms * leverage * calm

    before = jax.vmap(basis.project)(memory.means)
    after = jax.vmap(sizes.blend, (0, 0, None, 0))(before, terms, gain, scatters * norms * leverage)
    means = memory.means + jax.vmap(basis.embed)(after - before)
    systematic = jax.vmap(sizes.rms)(after)
    shares = _shares(design, systematic / mean_errors, scatters / noises)

    norm = jnp.linalg.norm(shares * norms)
    scatter = learn(memory.scatter, sizes.rms(sizes.dot(shares, residuals)) / norm)
    grain = learn(memory.grain, sizes.rms(lines.misfits))
    pure = jnp.maximum(noise.pure(level, scatter), lines.rounding)
    pointwise = noise.pointwise(pure, grain) if design.stencil.terms > 1 else pure
    slope = Slope(
        gradient=sizes.dot(shares, terms),
        shares=shares,
        error=jnp.maximum(scatter, lines.rounding) * norm * leverage,
        pure_error=pure * norm * leverage,
        noise=jnp.maximum(pointwise, lines.rounding),
        bias=sizes.beyond(systematic[-1], mean_errors[-1]),
        bias_error=jnp.maximum(mean_errors[-1], TOLERABLE_BIAS * pure * norm * leverage * calm)
        * (1 + (LONG_RUN / calm) ** 2) ** LONG_POWER,
    )
    return slope, Memory(means, level, scatters, scatter, grain)


def _shares(design: Design, systematic: jax.Array, scattered: jax.Array) -> jax.Array:
    """How much of each term to keep, from the size of its mean and of its scatter over noise."""
    bar = jnp.sqrt(1 + EVIDENCE * (2 / design.span) ** 0.5)
    # The scatter has fewer degrees of freedom, so it must clear twice the variance.
    shares = sizes.signal_share(jnp.maximum(systematic, scattered / 2**0.5), bar)
    # A correction makes sense only on top of those below it.
    return jax.lax.cummax(shares.at[0].set(1), reverse=True)
