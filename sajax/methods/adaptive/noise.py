"""The noise, measured in three ways, each given as the standard deviation of one value.

- The *level*, from the values at the iterate, of which there is one for each line and seed.
- The *scatter* of a slope, from the spare lines: more slopes are observed than a gradient has
  entries. If it is below the level, the points of a line share their noise. If it is above, the
  noise grows away from the iterate, or the lines are too long for one gradient to explain them.
- The *grain*, from the misfit within each line. If it is below the scatter, each seed gives a
  smooth function, whose slope no width makes less noisy.
"""

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Design
from sajax.methods.adaptive.lines import Lines

# A value further than this many standard deviations from the median is left out of the level.
OUTLIER = 5.0
# One batch has few degrees of freedom, so it never has more than this say in an estimate.
MOST_SAY = 0.6
# The scatter remembers about this many degrees of freedom. It changes with the width.
SCATTER_MEMORY = 20.0
# The level is stale if a new estimate would fall so far below it by about this chance, times
# the square of the gain: over a long run, every small chance comes up.
STALE_CHANCE = 0.001
# Heavy tails alone can put the scatter this many times above the level,
ABOVE_LEVEL = 1.4
# and chance this many times below it,
BELOW_LEVEL = 2.0
# or the grain this many times below the scatter.
BELOW_SCATTER = 1.5


def learn_level(level: jax.Array, lines: Lines, gain: jax.Array) -> jax.Array:
    """The level, after one more batch."""
    kept, freedom = jnp.isfinite(lines.centres), lines.centres.size - 1
    offsets = jnp.where(kept, lines.centres - sizes.median(lines.centres, kept), 0)
    limit = OUTLIER * jnp.maximum(level, sizes.median(jnp.abs(offsets), offsets != 0))
    kept = kept & (jnp.abs(offsets) <= limit)
    count = jnp.sum(kept, dtype=level.dtype)
    new = sizes.length(jnp.where(kept, offsets - sizes.mean(offsets, kept), 0))
    new = new / jnp.sqrt(jnp.maximum(count - 1, 1))
    old = jnp.where(level > 0, level, new)
    # Equal values are no surprise if the noise is discrete.
    old = jnp.where(
        new > 0, jnp.minimum(old, new * (STALE_CHANCE * gain**2) ** (-1 / freedom)), old
    )
    return jnp.where(count > 1, sizes.blend_sizes(old, new, jnp.minimum(gain, MOST_SAY)), level)


def learn_scatter(
    design: Design, old: jax.Array, new: jax.Array, lines: Lines, level: jax.Array, gain: jax.Array
) -> jax.Array:
    """A scatter or the grain, after this batch's estimate of it."""
    freedom = design.lines - design.span
    say = jnp.clip(gain, freedom / (freedom + SCATTER_MEMORY), MOST_SAY)
    old = jnp.minimum(jnp.where(old > 0, old, new), sizes.STALE * (new + lines.misfit + level))
    # A failed line has a slope of 0, which says nothing of the noise.
    return sizes.blend_sizes(old, new, jnp.where(lines.usable.all(), say, 0))


def pure(level: jax.Array, scatter: jax.Array) -> jax.Array:
    """The part of a scatter that is noise, and that a smaller width would not remove."""
    return jnp.minimum(jnp.clip(scatter, level, ABOVE_LEVEL * level), BELOW_LEVEL * scatter)


def pointwise(noise: jax.Array, grain: jax.Array) -> jax.Array:
    """The part of the pure noise that differs from point to point of a line."""
    return jnp.minimum(noise, BELOW_SCATTER * grain)


def at_width(scatter: jax.Array, level: jax.Array, factor: jax.Array) -> jax.Array:
    """What a scatter should be once the width is multiplied by `factor`."""
    misfit = scatter > BELOW_LEVEL * level
    return jnp.where(misfit, scatter * jnp.minimum(factor, 1) ** 2, scatter)
