"""A `SimulatorRunner` that remembers every call, and also takes samples and a user's own points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sajax.core import trees
from sajax.drivers.checkpoint.snapshot import HISTORY, Origin, Snapshot
from sajax.drivers.loop import Records
from sajax.drivers.session.log import KIND, NO_SEED, Kind, Log, log_rows
from sajax.drivers.session.runner import SimulatorRunner, steps_before
from sajax.drivers.session.simulations import Request
from sajax.drivers.session.stepper import SeededPoints

CLOSED, OPEN, STRIDE = HISTORY, "history.open", "history.stride"
"""The arrays with the rows of the `Log`, with those of all other calls, and with its stride."""
_SITE = "site of "


class RecordingRunner(SimulatorRunner):
    """A sample is a batch of calls at one point, its site."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._size = trees.size(self.stepper.shapes.params)
        self._sites: dict[str, np.ndarray] = {}
        empty = log_rows(0, Kind.GIVEN, 0, (), np.zeros((0, self._size)))
        self._at = self._at._replace(log=Log(empty))

    @property
    def skipped(self) -> int:
        """How many calls of the steps taken were given up."""
        return int(np.sum(self._at.log.rows[:, KIND] == Kind.SKIPPED))

    def sample(self, name: str, row: np.ndarray, count: int) -> Request:
        """So many calls at a point, with the seeds that follow the steps'."""
        self._sites[name] = row
        return Request([(name, i) for i in range(count)], self._at_site(name, count))

    def give(self, rows: np.ndarray, values: np.ndarray, learn: Any = None) -> None:
        """Record evaluations that were not asked for. `learn(state, params)` is the new state."""
        at = self._at
        carry = at.carry if learn is None else self.stepper.with_state(learn, at.carry)
        log = at.log.plus(log_rows(at.steps, Kind.GIVEN, NO_SEED, values, rows))
        self._at = at._replace(carry=carry, log=log)

    def origin(self) -> Origin:
        origin, at = super().origin(), self._at
        batches: list[int | str] = [*sorted(at.received), *self.samples]
        rows = [at.log.rows[:0], *map(self._open_rows, batches)]
        arrays = {CLOSED: at.log.rows, OPEN: np.concatenate(rows), STRIDE: np.array(at.log.stride)}
        sites = {_SITE + name: row for name, row in self._sites.items() if name in self.samples}
        return origin._replace(arrays=origin.arrays | arrays | sites)

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        arrays = snapshot.arrays
        if CLOSED in arrays:
            log = Log(np.array(arrays[CLOSED]), len(arrays[CLOSED]), int(arrays[STRIDE]))
            self._at = self._at._replace(log=log)
        self._sites = {k.removeprefix(_SITE): x for k, x in arrays.items() if k.startswith(_SITE)}
        return super().load(snapshot, marks)

    def _logged(self, values: list[Any]) -> Log:
        points, seeds = self.batch().take(slice(len(values)))
        steps = self.steps + np.arange(len(values)) // self.cost
        return self._at.log.plus(log_rows(steps, Kind.SEARCH, seeds, values, points))

    def _at_site(self, name: str, count: int) -> SeededPoints:
        seeds = self.stepper.seeds(self.plan.observations(steps_before(name)), count)
        return SeededPoints(np.broadcast_to(self._sites[name], (count, self._size)), seeds)

    def _open_rows(self, name: int | str) -> np.ndarray:
        positions, values = map(np.array, zip(*sorted(self.known(name).items()), strict=True))
        if isinstance(name, int):
            points, seeds = self.batch().take((name - self.steps) * self.cost + positions)
            return log_rows(name, Kind.SEARCH, seeds, values, points)
        if name not in self._sites:
            nowhere = np.full((len(values), self._size), np.nan)
            return log_rows(steps_before(name), Kind.UNUSED, NO_SEED, values, nowhere)
        points, seeds = self._at_site(name, positions[-1] + 1).take(positions)
        return log_rows(steps_before(name), Kind.TRIAL, seeds, values, points)
