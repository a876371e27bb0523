"""What the start and the bounds say of each coordinate's scale: first widths, and limits on them.

Widths here are those of the metric, in the folded coordinates. A line of signs moves each of the d
coordinates by 1/√d of that.
"""

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Design
from sajax.methods.adaptive.fold import Fold

# An entry of the start this far below the largest is 0 up to rounding, and says nothing.
NEGLIGIBLE = 1e-7
# The logarithms of random numbers in one unit spread by 1.1. Beyond this much, units differ.
CHANCE_SPREAD = 1.4
# A scale is this many times the typical entry, but no less than this share of its own.
TYPICAL_FACTOR = 1.3
OWN_SHARE = 1 / 3
# The first probes lie this share of the scale away.
FIRST_WIDTH = 0.2
# A small start may be near 0 by chance. So the next four count from the scale, or 1 if it is more.
# Probes are wide from this share of it on.
WIDE = 0.4
# They go no further than this many times it, plus |x|, which bounds them along flat directions.
MOST_WIDTH = 3e3
# An iterate this many times further out has run away, if it is still descending.
RUNAWAY = 1e6
# A standard error of more than it, plus this share of |x|, belongs to a flat direction.
VAGUE = 0.1
# Probes lie at least this many times epsilon × |x| away, or they would differ by their rounding.
LEAST_WIDTH = 4.0
# The outer probes go at most this share of the way to a fold. Past it the objective is mirrored,
# which would draw the iterate to the bound and hide the bias.
FOLD_REACH = 0.6
# But from a bound itself, the inner probes may reach this share of the scale.
FOLD_SHARE = 0.01


def guess(x: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    """The size of each entry, drawn to the typical size as far as chance explains the spread."""
    telling = jnp.abs(x) > NEGLIGIBLE * jnp.abs(x).max()
    logs = jnp.log(jnp.where(telling, jnp.abs(x), 1))
    middle = sizes.mean(logs, telling)
    offsets = jnp.where(telling, logs - middle, 0)
    share = sizes.signal_share(jnp.sqrt(sizes.mean(offsets**2, telling)), CHANCE_SPREAD)
    scales = jnp.maximum(TYPICAL_FACTOR * jnp.exp(middle + share * offsets), OWN_SHARE * jnp.abs(x))
    return jnp.minimum(jnp.where(telling.any(), scales, 1), upper - lower)


def inward(x: jax.Array, scales: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    """The start, moved off the bounds: on a fold, every slope is 0."""
    return jnp.clip(x, lower + FIRST_WIDTH * scales, upper - FIRST_WIDTH * scales)


def first_widths(design: Design, fold: Fold, scales: jax.Array) -> jax.Array:
    return design.dim**0.5 * fold.offset_for(FIRST_WIDTH * scales)


def distances(design: Design, fold: Fold, widths: jax.Array) -> jax.Array:
    """How far the inner probes lie from the iterate, in the user's coordinates."""
    return fold.extent(widths / design.dim**0.5)


def are_wide(distances: jax.Array, scales: jax.Array) -> jax.Array:
    return sizes.mean(jnp.log(distances / jnp.maximum(scales, 1)), scales > 0) > jnp.log(WIDE)


def is_far(x: jax.Array, scales: jax.Array) -> jax.Array:
    return jnp.any(jnp.abs(x) > RUNAWAY * jnp.maximum(scales, 1))


def is_vague(errors: jax.Array, x: jax.Array, scales: jax.Array) -> jax.Array:
    """Whether some coordinate's standard error is too large for it to be pinned down at all."""
    return jnp.any(errors > jnp.maximum(scales, 1) + VAGUE * jnp.abs(x))


def width_limits(
    design: Design, fold: Fold, x: jax.Array, scales: jax.Array, epsilon: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The least and the largest width of each coordinate."""
    usual = jnp.maximum(scales, 1)
    # The inner limit keeps a runaway short of overflow.
    most = fold.offset_for(
        MOST_WIDTH * usual + jnp.minimum(jnp.abs(x), MOST_WIDTH * RUNAWAY * usual)
    )
    room = FOLD_REACH * fold.clearance / design.stencil.reach
    room = jnp.maximum(room, jnp.sqrt(FOLD_SHARE * scales))
    most = jnp.where(fold.pinned, most, jnp.minimum(most, room))
    least = fold.offset_for(LEAST_WIDTH * epsilon * (jnp.abs(x) + epsilon * scales))
    return design.dim**0.5 * jnp.minimum(least, most), design.dim**0.5 * most
