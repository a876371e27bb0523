"""When to give a search up, and begin again from the start.

An operator that is not monotone has plateaus and corners from which no step leads back. The noise
of a few early rounds decides whether a search ends there, so another attempt has a new chance.
Every other one takes the operator for the gradient of a loss.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.moments import Moments, row_lengths


class Attempt(NamedTuple):
    """How a search is getting on.

    Attributes:
        start: Where every attempt begins.
        best: How far from 0 each equation may have been, when they last fell by half.
        idle: The observations since then, or since a zero was last found.
        spent: All those before, in any attempt.
    """

    start: jax.Array
    best: jax.Array
    idle: jax.Array
    spent: jax.Array

    @classmethod
    def first(cls, x: jax.Array) -> "Attempt":
        zero = jnp.zeros((), x.dtype)
        return cls(x, jnp.full_like(x, jnp.inf), zero, zero)

    def after(self, count: jax.Array, here: Moments, found: jax.Array) -> "Attempt":
        """After `count` more observations, in a round that has seen `here`."""
        gaps = jnp.abs(here.mean) + ratio(2 * row_lengths(here.noise.T), jnp.sqrt(here.count))
        has_fallen = (here.count > 10) & (ratio(gaps, self.best).mean() < 0.5)
        idle = self.idle + count
        useful = jnp.where(has_fallen | found, idle, 0)
        best = jnp.where(has_fallen, gaps, self.best)
        return Attempt(self.start, best, idle - useful, self.spent + useful)

    def is_stuck(self, pool: Moments) -> jax.Array:
        """Whether it has been idle for longer than all before took, and is not filling a `pool`."""
        least, each = constants.PATIENCE
        patience = self.spent + least + each * self.start.size**2
        return (self.idle > patience) & (pool.count < self.idle / 4)

    def next(self) -> "Attempt":
        return Attempt.first(self.start)._replace(spent=self.spent + self.idle)
