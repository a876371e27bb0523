"""How wide to probe: as wide as the evidence allows, since noise falls with the width.

Four things set a limit, and the width heads for the tightest.

- The highest odd term, which stands for the bias, may be about its standard error.
- The highest even term, which shows kinks and features that the probes step over, may be a small
  share of the curvature.
- Beyond some rise over the noise, more width buys nothing that anyone needs.
- Few probes should fall where the objective fails.

Far from the minimum, a misfit that is small beside the gradient does no harm, and is allowed too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Design
from sajax.methods.adaptive.lines import Lines
from sajax.methods.adaptive.order import Slope

# The highest odd term may be this many standard errors: about the least that can be seen.
ODD_ERRORS = 1.2
# Seeing it takes more when the span has no more than about this many dimensions to pool over.
FEW_DIMENSIONS = 2.0
# The highest even term may be this many standard errors,
EVEN_ERRORS = 1.9
# or this share of the curvature. A kink gives several times as much, at any width.
EVEN_SHARE = 0.02
# With two radii that term is the fourth power, which is about this much larger at the same width.
FOURTH_POWER = 3.0
# The shares of the gradient that the odd and the even term may reach.
ODD_OF_GRADIENT = 0.1
EVEN_OF_GRADIENT = 0.05
# The largest curvature, in pointwise noises,
MOST_RISE = 700.0
# plus this many standard errors of the gradient, which keeps a noisy step within the probes.
SHARED_RISE = 10.0
# With one radius no misfit can be seen, and the largest curvature is this many noises times √d.
BLIND_RISE = 3.5
# The share of the outermost probes that may fail. Their lines can be repaired.
MOST_FAILING = 0.12
# The powers of the width by which the odd term, the even term and the failures are taken to grow.
# They lie between those of smooth functions and those of kinks.
ODD_POWER = 3.0
EVEN_POWER = 2.0
EDGE_POWER = 4.0
# The most that the width grows and shrinks in one step.
MOST_GROWTH = 2.5
MOST_SHRINKAGE = 4.0
# At first the width follows the gain to this power, so that it is soon about right.
LAG = 0.7
# Later it follows this share of the gain. To outrun the running means would make it swing.
MATURE_RATE = 0.3
# The curvature is seen from this many standard errors on.
CURVATURE_ERRORS = 3.0


class Profile(NamedTuple):
    """Running means over the lines.

    Attributes:
        curvature: That of the best parabola.
        local: That at the iterate, from the best quartic.
        roughness: Of `Lines.roughness`.
        edge: Of `Lines.edges`.
    """

    curvature: jax.Array
    local: jax.Array
    roughness: jax.Array
    edge: jax.Array

    def after(self, lines: Lines, noise: jax.Array, gain: jax.Array) -> "Profile":
        def follow(old: jax.Array, readings: jax.Array) -> jax.Array:
            error = noise + sizes.rms(readings) / readings.size**0.5
            return sizes.blend(old, sizes.mean(readings, lines.usable), gain, error)

        return Profile(
            follow(self.curvature, lines.weights * lines.curvatures[:, 0]),
            follow(self.local, lines.weights * lines.curvatures.sum(axis=1)),
            follow(self.roughness, lines.roughness),
            # A wall that one batch missed is still there.
            self.edge + jnp.minimum(gain, 0.5) * (lines.edges.mean() - self.edge),
        )

    def widened(self, factor: jax.Array) -> "Profile":
        return Profile(
            self.curvature * factor**2,
            self.local * factor**2,
            self.roughness * factor**EVEN_POWER,
            self.edge * factor**EDGE_POWER,
        )

    def curvature_seen(self, design: Design, error: jax.Array) -> jax.Array:
        """From 0 to 1, how clearly the curvature shows. `error` is as in `wanted_change`."""
        bar = CURVATURE_ERRORS * design.stencil.secant_error * error
        return sizes.signal_share(jnp.abs(self.curvature), bar)


def wanted_change(
    design: Design,
    profile: Profile,
    slope: Slope,
    error: jax.Array,
    gradient: jax.Array,
    decrease: jax.Array,
) -> jax.Array:
    """The logarithm of the factor by which the width should change.

    Args:
        design: The design.
        profile: The running means.
        slope: This step's estimate.
        error: The standard error of a running mean over the lines, for weights of length 1.
        gradient: The size of an entry of the gradient, less its noise.
        decrease: The decrease that a sweep of steps promises.
    """
    terms, curvature = design.stencil.terms, jnp.abs(profile.curvature)
    limits: list[tuple[jax.Array, Any, float]] = [(profile.edge, MOST_FAILING, EDGE_POWER)]
    if terms == 1:
        limits.append((curvature, BLIND_RISE * design.dim**0.5 * slope.noise + decrease, 2))
    else:
        rise = MOST_RISE * slope.noise + SHARED_RISE * slope.pure_error + decrease
        odd = ODD_ERRORS * (1 + FEW_DIMENSIONS / design.span) ** 0.5 * slope.bias_error
        odd = sizes.hypot(odd, ODD_OF_GRADIENT * gradient)
        share = EVEN_SHARE * (FOURTH_POWER if terms == 2 else 1)
        even = sizes.hypot(share * curvature, EVEN_OF_GRADIENT * gradient)
        even = sizes.hypot(even, EVEN_ERRORS * error)
        roughness = sizes.beyond(jnp.abs(profile.roughness), error)
        limits += [
            (curvature, rise, 2),
            (slope.bias, odd, ODD_POWER),
            (roughness, even, EVEN_POWER),
        ]
    rooms = (-jnp.log(jnp.maximum(size, 0) / allowed) / power for size, allowed, power in limits)
    tightest = functools.reduce(jnp.minimum, rooms)
    return jnp.clip(tightest, -jnp.log(MOST_SHRINKAGE), jnp.log(MOST_GROWTH))


def rate(design: Design, gain: jax.Array, youth: jax.Array) -> jax.Array:
    """The share of the wanted change that one step makes.

    While averaging, the blocks of a sweep split it between them. While descending, each block is
    fresh evidence, and makes nearly all of it.
    """
    return (youth * gain**LAG + (1 - youth) * MATURE_RATE * gain) * design.blocks ** (
        0.75 * gain - 1
    )
