"""Stopping each replication of a run when its interval is narrow enough."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.drivers.carry import Outcome
from sajax.drivers.hosts import where_computed
from sajax.intervals.interface import as_level, as_tolerance, is_precise

_FIRST_CHECK = 16
_CHECK_GROWTH = 1.1


class Stopper:
    """Keeps each replication as it stood at its first check that `is_precise` passed.

    The checks fall at the same steps in every run, so a replication's result depends neither on
    the others nor on the machine.

    Attributes:
        precise: Which have stopped.
    """

    def __init__(self, tolerance: Any, level: float) -> None:
        self._tolerance, self._level = tolerance, level
        self._last: Outcome | None = None
        self.precise: Any = np.False_

    @classmethod
    def of(cls, tolerance: Any, level: Any) -> "Stopper | None":
        """From a user's options. With no tolerance there is none, but `level` is still checked."""
        level = as_level(level)
        return None if tolerance is None else cls(as_tolerance(tolerance), level)

    def check_fits(self, carry: Any) -> None:
        """Refuse, from the shapes alone, a state with no interval or a misshapen tolerance."""
        jax.eval_shape(lambda carry: is_precise(carry.state, self._tolerance, self._level), carry)

    def checks(self, count: int, steps: int) -> Iterator[int]:
        """The counts of steps at which to look, from `count` to `steps`."""
        check = _FIRST_CHECK
        while check < steps:
            if check >= count:
                yield check
            check = int(check * _CHECK_GROWTH)
        yield steps

    def is_done(self, outcome: Outcome) -> bool:
        """Look at where the replications stand, and say whether all have stopped."""
        self._last = outcome = self.with_stopped(outcome)
        state = outcome.carry.state, outcome.carry.health
        with where_computed(outcome):
            precise = is_precise(state, self._tolerance, self._level, outcome.carry.params)
        self.precise = np.asarray(precise)[()]
        return bool(self.precise.all())

    def with_stopped(self, outcome: Outcome) -> Outcome:
        """The replications that have stopped as they were then, and the rest as they are."""
        is_mixed = self.precise.ndim and self.precise.any()
        return _keep(self.precise, self._last, outcome) if is_mixed else outcome


@jax.jit
def _keep(stopped: jax.Array, old: Outcome, new: Outcome) -> Outcome:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(stopped, a, b), old, new)
