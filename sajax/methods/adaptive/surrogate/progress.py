"""How the search has moved, and the best point to go back to if a move proves bad."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate.frame import Frame

# An iterate within this distance of the incumbent is the same point, better known.
_SAME_PLACE = 0.2
# After a retreat, steps start again from this share of the last.
_SETBACK = 1 / 12
# Averaging lowers the error by at most this factor since the earlier milestone.
_MOST_GAIN = 2.0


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


class Moves(NamedTuple):
    """The recent moves.

    Attributes:
        reach: Their typical length, in widths.
        unrest: The same over a longer time, with a retreat counted as a move.
        is_resting: Whether the moves and the error of a Newton step are far below the width.
        anchor: Where the model last saw more than noise. Steps are tied to it, or they would
            wander off at random.
        path: The mean of the recent moves, in the user's coordinates.
    """

    reach: jax.Array
    unrest: jax.Array
    is_resting: jax.Array
    anchor: jax.Array
    path: jax.Array

    @classmethod
    def at(cls, start: jax.Array) -> "Moves":
        one = jnp.ones((), float)
        return cls(one, one, jnp.array(False), start, 0 * start)

    def after(self, step: jax.Array, frame: Frame, back: jax.Array) -> "Moves":
        length = jnp.linalg.norm(step)
        reach = jnp.where(
            back, _SETBACK * jnp.minimum(self.reach, length), (self.reach + length) / 2
        )
        unrest = 0.7 * self.unrest + 0.3 * jnp.maximum(length, 0.3 * back)
        path = ~back * (0.8 * self.path + 0.2 * frame.shape @ step)
        return self._replace(reach=reach, unrest=unrest, path=path)


class Milestones(NamedTuple):
    """Two former solutions, each in a row above its standard error.

    Attributes:
        earlier: That after about two thirds of the steps.
        later: A more recent one, which becomes `earlier` at the count `due`.
    """

    earlier: jax.Array
    later: jax.Array
    due: jax.Array

    @classmethod
    def at(cls, start: jax.Array) -> "Milestones":
        first = jnp.stack([start, 0 * start])
        return cls(first, first, jnp.int32(0))

    def after(self, x: jax.Array, error: jax.Array, count: jax.Array) -> "Milestones":
        moved_on = Milestones(self.later, jnp.stack([x, error]), count + 1 + count // 4)
        return optax.tree.where(count >= self.due, moved_on, self)

    def confirm(self, x: jax.Array, error: jax.Array, rounding: jax.Array) -> jax.Array:
        """Whether the two solutions' errors explain the move from the earlier one to `x`."""
        before, its_error = self.earlier
        errors = jnp.sqrt(constants.SURE**2 + 2 * jnp.log(x.size))  # The largest of so many.
        spread = jnp.clip(its_error, error, _MOST_GAIN * error)
        return jnp.all(jnp.abs(x - before) <= errors * spread + rounding)
