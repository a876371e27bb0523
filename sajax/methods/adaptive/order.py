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
GRAIN = 1.5
SLOPE_BIAS = 0.7
EVIDENCE = 0.8


class Memory(NamedTuple):
    """What the slopes have shown so far.

    Attributes:
        level: The noise of one value at the iterate.
        means: The running mean of each term, as a gradient.
        scatters: For each term, the noise of a value that would explain its spare lines.
        scatter: Likewise for the slope in use.
    """

    level: jax.Array
    means: jax.Array
    scatters: jax.Array
    scatter: jax.Array
    grain: jax.Array


class Slope(NamedTuple):
    """One step's estimate.

    Attributes:
        gradient: Within the step's subspace.
        error: The standard error of each of its entries.
        noise: The noise of a value, as far as it enters differences.
        shares: How much of each term was kept.
        bias: The size of the highest term's running mean, less its noise.
        bias_error: The standard error of that mean.
    """

    gradient: jax.Array
    error: jax.Array
    noise: jax.Array
    pure_error: jax.Array
    shares: jax.Array
    bias: jax.Array
    bias_error: jax.Array


def estimate_slope(
    design: Design, memory: Memory, lines: Lines, basis: Basis, gain: jax.Array, calm: jax.Array
) -> tuple[Slope, Memory]:
    """The gradient. `calm` is the noise of a running mean over that of one reading."""
    norms = jnp.asarray(np.linalg.norm(design.stencil.slopes, axis=1), gain.dtype)
    errors = norms * jnp.sqrt(jnp.sum(basis.solver**2) / design.span)  # For a noise of 1.
    terms = sizes.dot(basis.solver, lines.slopes).T
    residuals = lines.slopes.T - sizes.dot(terms, basis.frame.T)
    residuals = residuals * (design.lines / (design.lines - design.span)) ** 0.5

    level = noise.learn_level(memory.level, lines, gain)
    scatters = jax.vmap(sizes.rms)(residuals) / norms
    scatters = noise.learn_scatter(design, memory.scatters, scatters, lines, level, gain)
    noises = noise.pure_noise(level, scatters, lines)

    before = jax.vmap(basis.project)(memory.means)
    after = jax.vmap(sizes.blend, (0, 0, None, 0))(before, terms, gain, scatters * errors)
    means, systematic = (
        memory.means + jax.vmap(basis.embed)(after - before),
        jax.vmap(sizes.rms)(after),
    )

    bar = noises * jnp.sqrt(1 + EVIDENCE * (2 / design.span) ** 0.5)
    shares = jnp.maximum(
        sizes.signal_share(systematic, bar * errors * calm),
        sizes.signal_share(scatters, 2**0.5 * bar),
    )
    # A correction makes sense only on top of those below it.
    shares = jax.lax.cummax(shares.at[0].set(1), reverse=True)

    scatter = sizes.rms(sizes.dot(shares, residuals)) / jnp.linalg.norm(shares * norms)
    scatter = noise.learn_scatter(design, memory.scatter, scatter, lines, level, gain)
    pure = noise.pure_noise(level, scatter, lines)
    grain = sizes.rms(lines.misfits)
    grain = noise.learn_scatter(design, memory.grain, grain, lines, level, gain)
    error = jnp.maximum(pure, scatter) * jnp.linalg.norm(shares * errors)
    top_error = noises[-1] * errors[-1]
    slope = Slope(
        gradient=sizes.dot(shares, terms),
        error=error,
        noise=jnp.maximum(jnp.minimum(pure, GRAIN * grain), lines.rounding)
        if design.stencil.terms > 1
        else pure,
        pure_error=pure * jnp.linalg.norm(shares * errors),
        shares=shares,
        bias=sizes.beyond(systematic[-1], top_error * calm),
        bias_error=jnp.maximum(top_error, SLOPE_BIAS * pure * jnp.linalg.norm(shares * errors))
        * calm,
    )
    return slope, Memory(level, means, scatters, scatter, grain)
