"""How wide to probe: as wide as the evidence allows, since noise falls with the width.

Four things set a limit, and the width heads for the tightest.

- The highest odd term, which stands for the bias, may be a few times its standard error.
- The highest even term, which shows kinks and features that the probes step over, may be a small
  share of the curvature.
- Beyond some rise over the noise, more width buys nothing that anyone needs.
- Few probes should fall where the objective fails.

Far from the minimum, a misfit that is small beside the gradient does no harm, and is allowed too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Design
from sajax.methods.adaptive.lines import Lines
from sajax.methods.adaptive.order import Slope

# The highest odd term may be this many standard errors: about the least that can be seen.
ODD_ERRORS = 1.2
# Seeing it takes more in few dimensions, by the share of this many in the span.
FEW_DIMENSIONS = 2.0
# The highest even term may be this many standard errors,
EVEN_ERRORS = 1.9
# or this share of the curvature. A kink gives several times as much, at any width.
EVEN_SHARE = 0.025
# The shares of the gradient that the odd and the even term may reach.
ODD_OF_GRADIENT = 0.1
EVEN_OF_GRADIENT = 0.06
# The largest curvature, in noises. With one radius no misfit can be seen, so it is smaller.
MOST_RISE = 1000.0
MOST_RISE_UNCHECKED = 2.5
# The share of the outermost probes that may fail.
SHARED_RISE = 10.0
MOST_FAILING = 0.12
# The powers of the width by which the odd term, the even term and the failures are taken to grow.
# Those of smooth functions are higher and those of kinks are 1.
ODD_POWER = 3.0
EVEN_POWER = 2.0
EDGE_POWER = 4.0
# The most that the width grows and shrinks in one step.
MOST_GROWTH = 2.7
MOST_SHRINKAGE = 4.0


class Profile(NamedTuple):
    """Running means over the lines, of the fields of `Lines` with these names."""

    curvature: jax.Array
    roughness: jax.Array
    edge: jax.Array

    def after(self, lines: Lines, noise: jax.Array, gain: jax.Array) -> "Profile":
        def follow(old: jax.Array, readings: jax.Array) -> jax.Array:
            error = noise + sizes.rms(readings) / readings.size**0.5
            return sizes.blend(old, sizes.mean(readings, lines.usable), gain, error)

        return Profile(
            follow(self.curvature, lines.weights * lines.curvatures[:, 0]),
            follow(self.roughness, lines.roughness),
            self.edge + jnp.minimum(gain, 0.5) * (lines.edges.mean() - self.edge),
        )

    def widened(self, factor: jax.Array) -> "Profile":
        return Profile(
            self.curvature * factor**2,
            self.roughness * factor**EVEN_POWER,
            self.edge * factor**EDGE_POWER,
        )


def curvature_seen(design: Design, profile: Profile, error: jax.Array) -> jax.Array:
    """From 0 to 1, how clearly the mean curvature stands over three of its standard errors."""
    error = error * float(np.linalg.norm(design.stencil.curvatures[0]))
    return sizes.signal_share(jnp.abs(profile.curvature), 3 * error)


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

    def room(size: jax.Array, allowed: jax.Array, power: float) -> jax.Array:
        return jnp.where(size > 0, (jnp.log(allowed) - jnp.log(size)) / power, jnp.inf)

    terms, curvature = design.stencil.terms, jnp.abs(profile.curvature)
    most_rise = MOST_RISE if terms > 1 else MOST_RISE_UNCHECKED * design.dim**0.5
    change = jnp.minimum(
        room(
            curvature,
            most_rise * slope.noise + SHARED_RISE * (terms > 1) * slope.pure_error + decrease,
            2,
        ),
        room(profile.edge, jnp.full_like(error, MOST_FAILING), EDGE_POWER),
    )
    if terms > 1:
        odd = ODD_ERRORS * (1 + FEW_DIMENSIONS / design.span) ** 0.5 * slope.bias_error
        odd = sizes.hypot(odd, ODD_OF_GRADIENT * gradient)
        # With two radii the highest term is the fourth power, which is larger and does less harm.
        share = EVEN_SHARE * (3 if terms == 2 else 1)
        even = sizes.hypot(
            EVEN_ERRORS * error, sizes.hypot(share * curvature, EVEN_OF_GRADIENT * gradient)
        )
        roughness = sizes.beyond(jnp.abs(profile.roughness), error)
        change = jnp.minimum(change, room(slope.bias, odd, ODD_POWER))
        change = jnp.minimum(change, room(roughness, even, EVEN_POWER))
    return jnp.clip(change, -jnp.log(MOST_SHRINKAGE), jnp.log(MOST_GROWTH))
