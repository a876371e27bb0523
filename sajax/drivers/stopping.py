"""Stopping each replication of a run when its interval is narrow enough."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.drivers.job import Outcome
from sajax.intervals.interface import as_level, as_tolerance, is_precise

_FIRST_CHECK = 16
_CHECK_GROWTH = 1.1


class Stopper:
    """Keeps each replication as it stood at its first check that `is_precise` passed.

    The checks fall at the same steps in every run, so a replication's result depends neither on
    the others nor on the machine.

    Attributes:
        outcome: The replications that have stopped as they were then, and the rest as they are.
        precise: Which have stopped.
    """

    def __init__(self, tolerance: Any, level: float) -> None:
        self._tolerance, self._level = as_tolerance(tolerance), as_level(level)
        self.outcome: Outcome | None = None
        self.precise: Any = np.False_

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
        if self.outcome is not None and self.precise.any():
            outcome = _keep(self.precise, self.outcome, outcome)
        state = outcome.carry.state, outcome.carry.health
        precise = is_precise(state, self._tolerance, self._level, outcome.carry.params)
        self.outcome, self.precise = outcome, np.asarray(precise)[()]
        return bool(self.precise.all())


@jax.jit
def _keep(stopped: jax.Array, old: Outcome, new: Outcome) -> Outcome:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(stopped, a, b), old, new)
