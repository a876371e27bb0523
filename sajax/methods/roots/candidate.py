"""Which key the next differences should take.

A few keys can make up most of a Jacobian: the rows of a rare group, or one of great leverage. A
difference costs d + 3 calls and seldom meets them, but their plain observations stand out. So the
differences repeat the key of one of those, drawn by its size and weighted to undo that choice.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.vectors import ratio
from sajax.methods.roots import constants


class Candidate(NamedTuple):
    """One of the observations since the last differences, by weighted reservoir sampling.

    Attributes:
        stream: Its stream, counted from the next step's first, and so negative. 0 if there is none.
        size: Its chance was in proportion to this.
        total: The sum of the sizes of them all, and `count` their number.
        peak: The largest size of an earlier candidate.
    """

    stream: jax.Array
    size: jax.Array
    total: jax.Array
    count: jax.Array  # type: ignore[assignment]
    peak: jax.Array

    @classmethod
    def none(cls, like: jax.Array) -> "Candidate":
        zero = jnp.zeros((), like.dtype)
        return cls(jnp.zeros((), jnp.int32), zero, zero, zero, zero)

    @property
    def choice(self) -> jax.Array:
        """The stream for the differences. A new one is an observation more, if tails are light."""
        return jnp.where(self.peak > constants.HEAVY, self.stream, 0)

    @property
    def weight(self) -> jax.Array:
        """Its chance in an even draw, over the chance that it had."""
        return jnp.where(self.choice < 0, ratio(self.total, self.count * self.size), 1)

    def after(
        self, whitened: jax.Array, streams: jax.Array, valid: jax.Array, key: jax.Array
    ) -> "Candidate":
        """After a step, whose observations have these deviations in units of the noise."""
        squares = jnp.clip(jnp.nan_to_num(jnp.mean(whitened**2, 1)), *constants.STANDS_OUT)
        sizes = jnp.where(valid, squares, 0)
        totals = jnp.cumsum(jnp.append(self.total, sizes))
        drawn = jnp.argmax(totals > totals[-1] * jax.random.uniform(key, dtype=sizes.dtype))
        stream = jnp.append(self.stream, streams)[drawn] - len(streams)
        return Candidate(
            stream=jnp.where(totals[-1] > 0, stream, 0),
            size=jnp.append(self.size, sizes)[drawn],
            total=totals[-1],
            count=self.count + jnp.sum(valid, dtype=sizes.dtype),
            peak=self.peak,
        )

    def next(self) -> "Candidate":
        return Candidate.none(self.size)._replace(peak=jnp.maximum(self.peak, self.size))
