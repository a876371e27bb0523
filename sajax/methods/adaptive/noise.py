"""The noise, measured in two ways.

The values at the iterate, one for each line and seed, give the noise of a value. The spare lines
give the noise of a slope, since more slopes are observed than a gradient has entries. If the second
is the smaller, the points of a line share their noise. If it is the larger, the noise grows away
from the iterate, or the lines are too long for one gradient to explain them.
"""

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Design
from sajax.methods.adaptive.lines import Lines

# A value further than this many standard deviations from the median counts as that far.
OUTLIER = 6.0
# One batch has few degrees of freedom, so it never has more than this say in an estimate.
MOST_SAY = 0.6
# The scatter remembers about this many degrees of freedom. It changes with the width.
SCATTER_MEMORY = 20.0
# An estimate is stale if a new one would fall so far below it by a chance of about this much.
STALE_CHANCE = 0.001
# The two measures can differ by this factor through chance or heavy tails alone.
DISAGREEMENT = 1.4
SHARED = 2.0


def learn_level(level: jax.Array, lines: Lines, gain: jax.Array) -> jax.Array:
    """The standard deviation of one value at the iterate."""
    finite, freedom = jnp.isfinite(lines.centres), lines.centres.size - 1
    offsets = jnp.where(finite, lines.centres - sizes.median(lines.centres, finite), 0)
    limit = OUTLIER * jnp.maximum(level, sizes.median(jnp.abs(offsets), offsets != 0))
    finite = finite & (jnp.abs(offsets) <= limit)
    offsets = jnp.where(finite, offsets - sizes.mean(offsets, finite), 0)
    count = jnp.sum(finite, dtype=level.dtype)
    new = sizes.rms(offsets) * jnp.sqrt(offsets.size / jnp.maximum(count - 1, 1))
    old = jnp.where(level > 0, level, new)
    # Equal values are no surprise if the noise is discrete.
    old = jnp.where(new > 0, jnp.minimum(old, new * STALE_CHANCE ** (-1 / freedom)), old)
    return jnp.where(count > 1, sizes.blend_sizes(old, new, jnp.minimum(gain, MOST_SAY)), level)


def learn_scatter(
    design: Design, old: jax.Array, new: jax.Array, lines: Lines, level: jax.Array, gain: jax.Array
) -> jax.Array:
    """The noise of a value that would explain the spare lines, from this step's estimate."""
    freedom = design.lines - design.span
    say = jnp.clip(gain, freedom / (freedom + SCATTER_MEMORY), MOST_SAY)
    old = jnp.minimum(jnp.where(old > 0, old, new), sizes.STALE * (new + lines.misfit + level))
    # A failed line has a slope of 0, which says nothing of the noise.
    return sizes.blend_sizes(old, new, jnp.where(lines.usable.all(), say, 0))


def pure_noise(level: jax.Array, scatter: jax.Array, lines: Lines) -> jax.Array:
    """The part of `scatter` that a smaller width would not remove."""
    noise = jnp.minimum(jnp.clip(scatter, level, DISAGREEMENT * level), SHARED * scatter)
    return jnp.maximum(noise, lines.rounding)
