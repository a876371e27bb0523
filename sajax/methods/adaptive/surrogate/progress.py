"""How the search has moved, and the best point to go back to if a move proves bad."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate.frame import Frame

# The weight that a move keeps in the path, from one fit to the next.
_PATH_MEMORY = 0.85
# Moves drift if their sum is longer than this many times what a random walk's would be.
_DRIFT = 2.5
# An iterate within this distance of the incumbent is the same point, better known.
_SAME_PLACE = 0.2
# After a retreat, steps start again from this share of the last.
_SETBACK = 1 / 12


class Incumbent(NamedTuple):
    """An iterate, the shape of its probes, and its value with the standard error of that."""

    point: jax.Array
    shape: jax.Array
    value: jax.Array
    error: jax.Array

    @property
    def ceiling(self) -> jax.Array:
        return self.value + constants.SIGNIFICANT * self.error

    def challenged(
        self, here: "Incumbent", frame: Frame, is_lost: jax.Array, tuning: Tuning
    ) -> tuple["Incumbent", jax.Array]:
        """The incumbent from now on, and whether to go back to it."""
        is_worse = here.value - self.value > tuning.retreat * jnp.hypot(here.error, self.error)
        is_same = frame.distance(self.point) < _SAME_PLACE
        back = (is_lost | is_worse & ~is_same) & jnp.isfinite(self.value)
        # Its value may have been luck, so each return trusts it less.
        doubted = self._replace(shape=self.shape / 2, error=2 * self.error)
        best = optax.tree.where(is_same | (here.ceiling < self.ceiling), here, self)
        return optax.tree.where(back, doubted, best), back


class Pace(NamedTuple):
    """The recent moves. Lengths are in widths.

    Attributes:
        reach: Their typical length.
        path: Their sum, which fades, in the user's coordinates.
        mileage: The sum of their squared lengths, which fades alike.
    """

    reach: jax.Array
    path: jax.Array
    mileage: jax.Array

    def after(self, step: jax.Array, frame: Frame, back: jax.Array) -> "Pace":
        length = jnp.linalg.norm(step)
        return Pace(
            jnp.where(back, _SETBACK * jnp.minimum(self.reach, length), (self.reach + length) / 2),
            _PATH_MEMORY * self.path + frame.shape @ step,
            _PATH_MEMORY**2 * self.mileage + length**2,
        )

    def widened(self, factor: jax.Array) -> "Pace":
        return Pace(self.reach / factor, self.path, self.mileage / factor**2)

    def is_settled(self, frame: Frame) -> jax.Array:
        """Whether the moves are short, and have no common direction."""
        drift = jnp.sum((frame.inverse @ self.path) ** 2)
        return (self.reach < 0.5) & (drift <= _DRIFT**2 * self.mileage)
