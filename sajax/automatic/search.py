"""A `Session` of the adaptive method that also traces, stops early and estimates the value."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from sajax.automatic.budget import kept_back, search_budget, search_steps
from sajax.automatic.estimate import Estimate
from sajax.automatic.result import MinimizeResult, attach, resumable
from sajax.core import trees, validation
from sajax.core.bounds import Box, as_box
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Checkpoints, Folder, named_arrays
from sajax.drivers.checkpoint.identity import Origin, difference
from sajax.drivers.recording import Trace, choose_marks
from sajax.drivers.result import RunResult
from sajax.drivers.session.session import Session
from sajax.drivers.session.simulations import Batch, Simulator, observe
from sajax.drivers.session.stepper import SEEDS, shuffle_seeds
from sajax.drivers.stopping import Stopper
from sajax.methods.adaptive import adaptive

Watcher = Callable[["Search"], bool]
"""Is called after each step, and says whether to stop."""


class _Stop(Exception):
    """Ends `Session.run` before its last step."""


class Search(Session):
    """All that `minimize_external` has paid for. It holds no simulator, and can be pickled."""

    def __init__(
        self,
        x0: Params,
        seed: Any,
        budget: int,
        bounds: Any,
        *,
        mask: Any = None,
        tolerance: Any = None,
        level: float = 0.95,
        checkpoint: Folder | None = None,
    ) -> None:
        with jax.enable_x64(True):
            start, key = validation.as_start(x0), validation.as_key(seed)
            box = as_box(bounds)
            start = _in_float64(start, box)
            optimizer = adaptive(bounds, mask, search_budget(budget))
            super().__init__(optimizer, start, key, checkpoint=checkpoint)
            self._steps = search_steps(self._plan, budget)
            self._stopper = None if tolerance is None else Stopper(tolerance, level)
            if self._stopper is not None:
                self._stopper.check_fits(self._stepper.carry_shapes())
        self._checks = set(self._stopper.checks(0, self._steps) if self._stopper else ())
        self._marks = set(choose_marks(None, self._steps, trees.nbytes(start)))
        settings = {"budget": budget, "bounds": box, "tolerance": tolerance, "level": level}
        self._call = Origin(start, key, {"mask": mask, **settings})
        self._secret = np.asarray(jax.random.key_data(key))
        self._records: dict[int, Params] = {}
        self._fresh: dict[int, float] = {}
        self._watcher: Watcher | None = None
        self._is_over = False
        self._extras: Checkpoints | None = None
        if self._folder is not None:
            self._extras = Checkpoints(self._folder.folder / "minimize", DEFAULT_INTERVAL)
            self._restore_extras(self._extras)

    def finish(
        self,
        simulate: Simulator,
        executor: Executor | None = None,
        progress: bool | None = None,
        watcher: Watcher | None = None,
    ) -> MinimizeResult:
        """Search on, then estimate the value. An error gets what was done as its `result`."""
        try:
            self._watcher = watcher
            if not (self._is_precise() or self._is_over):
                with contextlib.suppress(_Stop):
                    self.run(simulate, steps=self._steps, executor=executor, progress=progress)
            self._is_over = True
            observe(simulate, self._value_batch, self._fresh, self._keep_fresh, executor)
        except BaseException as error:
            attach(error, self._result())
            raise
        finally:
            self._watcher = None
            if self._extras is not None:
                self.save()
        return self._result()

    def take_over(self, earlier: "Search") -> None:
        """Stand where an earlier search with these arguments does, unless the folder is further."""
        if cause := difference(earlier._call.identity, self._call.identity):
            raise ValueError(f"`resume` is from another call: {cause}.")
        if earlier._paid() > self._paid():
            self._at = earlier._at._replace(received=earlier.received)
            self._records, self._fresh = dict(earlier._records), dict(earlier._fresh)
            self._is_over = earlier._is_over

    def save(self) -> None:
        super().save()
        assert self._extras is not None
        marks, (indices, values) = (
            list(self._records),
            np.reshape([*self._fresh.items()], (-1, 2)).T,
        )
        arrays = named_arrays(
            marks=np.array(marks, np.int64), trace=self._stacked(), indices=indices, values=values
        )
        self._extras.save(self._call.identity, self.steps, arrays)

    def _restore_extras(self, folder: Checkpoints) -> None:
        if (snapshot := folder.load()) is None:
            return
        snapshot.check(self._call.identity, self._steps)
        indices, values, marks = (
            snapshot.arrays[name].tolist() for name in ("indices", "values", "marks")
        )
        self._fresh = dict(zip(map(int, indices), values, strict=True))
        self._is_over = bool(self._fresh)
        trace = snapshot.tree("trace", self.solution, (len(marks),)) if marks else None
        for row, mark in enumerate(marks):
            self._records[mark] = jax.tree.map(lambda leaf, row=row: leaf[row], trace)

    def _step(self, values: np.ndarray) -> None:
        super()._step(values)
        stops = (self._watcher is not None and self._watcher(self)) or self._is_precise()
        if self.steps in self._marks or (stops and self._marks):
            self._records[self.steps] = self.solution
        if stops:
            raise _Stop

    def _is_precise(self) -> bool:
        if self._stopper is None or self.steps not in self._checks:
            return False
        with jax.enable_x64(True):
            return self._stopper.is_done(self._stepper.outcome(self._at.carry))

    def _value_batch(self) -> Batch:
        """Copies of the solution, with the seeds that follow the search's."""
        count, solution = kept_back(self.observations), self.solution
        numbers = (self.observations + np.arange(count)) % SEEDS
        shuffle: Any = shuffle_seeds
        seeds = shuffle(numbers.astype(np.uint32), self._secret)
        flat = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(solution)])
        return self._unflatten(np.tile(flat, count), count), seeds.tolist()

    def _keep_fresh(self, index: int, value: float) -> None:
        self._fresh[index] = value
        if self._extras is not None and self._extras.is_due():
            self.save()

    def _paid(self) -> int:
        return self.observations + len(self.received) + len(self._fresh)

    def _stacked(self) -> Any:
        records = self._records.values()
        return jax.tree.map(lambda *leaves: np.stack(leaves), *records) if records else None

    def _result(self) -> MinimizeResult:
        search = RunResult(
            self._stepper.outcome(self._at.carry),
            Trace.of(self._stacked(), list(self._records), self._plan, replicated=False),
            self.steps,
            self.observations + len(self.received),
            None,
            None if self._stopper is None else self._stopper.precise,
        )
        # In the batch's order, so that the sum does not depend on the executor.
        values = np.array([value for _, value in sorted(self._fresh.items())], np.float64)
        return resumable(MinimizeResult(search, Estimate.of(values)), self)


def _in_float64(start: Params, box: Box | None) -> Params:
    if all(leaf.dtype == np.float64 for leaf in jax.tree.leaves(start)):
        return start
    wide = jax.tree.map(lambda leaf: leaf.astype(np.float64), start)
    if box is None:
        return wide
    box.check_start(start)  # float32's 0.7 is a start on a lower bound of 0.7, though below it.
    return box.clip(wide)
