"""The rounds that the estimate rests on, each weighed with hindsight.

A round's mean says where the zero is only as far as the operator is linear in between. Its bias
grows as its squared distance, which is known only later, when it costs less to leave it out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.moments import Moments


class Pool(NamedTuple):
    """The last few rounds, with the oldest of them standing for all before it.

    Attributes:
        counts: Of each round's observations.
        points: Where each was.
        means: What each observed.
        moments: Of them all, under their weights.
    """

    counts: jax.Array
    points: jax.Array
    means: jax.Array
    moments: Moments

    @classmethod
    def empty(cls, like: jax.Array) -> "Pool":
        rows = jnp.zeros((constants.POOLED_ROUNDS, like.size), like.dtype)
        return cls(rows[:, 0], rows, rows, Moments.empty(like))

    def add(self, new: Moments, squared_distance: Callable[[jax.Array], jax.Array]) -> "Pool":
        """With one more round, given each point's distance from the zero in units of the noise."""
        counts = jnp.append(self.counts, new.count)
        points, means = jnp.vstack([self.points, new.point]), jnp.vstack([self.means, new.mean])
        merged, dim = self.moments.merge(new), new.mean.size
        allowed = dim * (constants.NEAR[0] + constants.NEAR[1] * ratio(counts, counts.sum()))
        excess = jnp.nan_to_num(counts * jax.vmap(squared_distance)(points) / allowed)
        weights = counts / (1 + excess**4)

        def mean_of(rows: jax.Array, weights: jax.Array) -> jax.Array:
            gaps = jnp.where(weights[:, None] > 0, rows - rows[-1:], 0)
            return rows[-1] + ratio(weights, weights.sum()) @ gaps

        def shifted(rows: jax.Array) -> jax.Array:
            return rows[1:].at[0].set(mean_of(rows[:2], weights[:2]))

        # The noise was larger further off, so its covariance forgets as the Jacobian does.
        kept = jnp.minimum(ratio(weights.sum(), merged.count), constants.FADING)
        moments = merged.faded(kept)._replace(
            count=weights.sum(), point=mean_of(points, weights), mean=mean_of(means, weights)
        )
        return Pool(
            counts[1:].at[0].set(weights[:2].sum()), shifted(points), shifted(means), moments
        )
