"""Leaving the start, whose size is a poor hint of scale if the origin lies far away.

A model of far too wide probes takes its misfit for noise, and cannot tell a good point from a bad
one. So the values themselves decide, until one of them is as good as those at the start.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.window import Window

# Points that are nearer than this differ by their rounding.
_SAME = 1e-3
# A few values with a long tail may understate their spread by so much more than normal ones do.
_LONG_TAIL = 30


class Departure(NamedTuple):
    """What the start's repeated values have shown.

    Attributes:
        has_left: Whether a batch elsewhere has had a value that may be as good.
        has_failed: Whether none has, this one included.
        noise: The largest standard deviation that they leave room for.
    """

    has_left: jax.Array
    has_failed: jax.Array
    noise: jax.Array

    @classmethod
    def first(cls) -> "Departure":
        no = jnp.array(False)
        return cls(no, no, jnp.array(jnp.inf, float))

    def credible(self, noise: jax.Array) -> jax.Array:
        """As much of a model's noise as is surely not its misfit."""
        return self.has_left * jnp.minimum(noise, _LONG_TAIL * self.noise)

    def judged(self, window: Window, frame: Frame, tuning: Tuning) -> "Departure":
        values, seen = window.values, window.counts > 0
        start, here = (
            seen & (frame._replace(origin=x).distance(window.points) < _SAME)
            for x in (frame.domain.start, frame.origin)
        )
        level, stays = values.mean(where=start), jnp.any(here & start)
        # Equal outcomes at the start say nothing of the noise if other points have them too.
        is_discrete = jnp.any(values == level, where=seen & ~start)
        noise = jnp.where(is_discrete, jnp.inf, prior.most_noise(values, start))
        # The whole batch, as any one value may be an outlier.
        least = values.min(where=seen & (window.ages == 0), initial=jnp.inf)
        is_worse = least - level > tuning.retreat * noise
        has_left = self.has_left | ~(stays | is_worse)
        return Departure(
            has_left=has_left,
            has_failed=~(has_left | stays),
            noise=jnp.where(self.has_left, self.noise, noise),
        )
