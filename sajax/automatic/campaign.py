"""The adaptive method on an outside simulator, in float64, and then the trial of its solution."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from sajax.automatic.budget import search_budget, search_limit, trial_sizes
from sajax.automatic.deadline import Deadline
from sajax.automatic.result import Ending, MinimizeResult
from sajax.automatic.tailoring.problem import ProblemSpec
from sajax.automatic.tailoring.queue import Pipeline, foresee
from sajax.automatic.tailoring.transform import with_evidence
from sajax.automatic.trial import Trial
from sajax.core import validation
from sajax.core.bounds import Box, box_for
from sajax.core.labels import Labels, aligned, labelled
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import Checkpoints, Folder
from sajax.drivers.hosts import on_cpu
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.result import Result
from sajax.drivers.session.points import as_row
from sajax.drivers.session.recorded import RecordingRunner
from sajax.drivers.session.simulations import Calls, Request, Simulator
from sajax.drivers.session.stepper import SeededPoints, to_host
from sajax.drivers.stopping import Stopper

# Unless told, a search plans for no more workers than get so many calls each.
_LEAST_CALLS_A_WORKER = 20
_PIPELINE = "workers"
# Whatever the time, a value and its error take so many observations.
_LEAST_PAIRS = 2


class Campaign:
    """All that `minimize_external`, `scipy_method` and `Search` have in common.

    Attributes:
        runner: Holds all that has been paid for.
        problem: What the user has said of the parameters.
    """

    def __init__(
        self,
        x0: Params,
        seed: Any,
        budget: int,
        bounds: Any,
        *,
        simulator: Simulator | None = None,
        workers: int | None = None,
        tolerance: Any = None,
        level: float = 0.95,
        checkpoint: Folder | None = None,
        resume: MinimizeResult | None = None,
        **settings: Any,
    ) -> None:
        budget = validation.integer("budget", budget)
        pipeline = _pipeline(workers, simulator, budget, checkpoint, resume)
        stopper = Stopper.of(aligned(tolerance, x0, "tolerance"), level)
        with on_cpu(x64=True):
            box = box_for(bounds, x0)
            problem = ProblemSpec.of(x0, _in_float64(validation.as_start(x0), box), box, **settings)
            self.problem = problem = problem._replace(start=to_host(problem.start))
            self.runner = runner = RecordingRunner(
                problem.method(pipeline),
                labelled(problem.start, Labels.of(x0)),
                seed,
                checkpoint,
                resume=resume,
                foresight=foresee,
                stopper=stopper,
                options=problem.identity() | {_PIPELINE: str(pipeline)},
                whole=problem.whole_leaves,
            )
        runner.give(*problem.observed)
        self.budget, self._limit = budget, search_limit(runner.plan, budget)
        self._ending: Ending | None = None
        runner.loop.begin(self._limit, resume)
        if any(map(runner.known, self._samples)):
            self.trial_calls()  # A journal does not say where they were made.
        # A simulator that has just failed is being mended, and is taken on trust.
        self._is_trusted = getattr(resume, "ending", None) is Ending.INTERRUPTED

    def last_step(self) -> int:
        """Where the search ends, unless it is stopped."""
        runner = self.runner
        # What an earlier, shorter search spent on its trial is part of this budget too.
        left = max(search_budget(self.budget) - runner.set_aside, runner.plan.costs[0])
        return max(min(runner.plan.steps_within(left), self._limit.steps), runner.steps)

    def finish(
        self,
        simulator: Simulator,
        progress: bool | None = None,
        time_limit: float | None = None,
        watch: Callable[[], bool] | None = None,
        most_steps: int = MOST_STEPS,
    ) -> MinimizeResult:
        """Search on, and then try the solution. An error gets what was done as its `result`.

        `watch` is called after each step, and says whether to stop.
        """
        runner, loop = self.runner, self.runner.loop
        deadline = None if time_limit is None else self._deadline(time_limit, simulator)
        if not self._is_trusted:
            runner.check(simulator, noise=float(runner.outcome().carry.state.noise) or math.inf)
        steps = max(min(self.last_step(), most_steps), runner.steps)
        self._ending, ending = Ending.RUNNING, None
        with loop.working(self._broken_off), runner.calls(simulator) as calls:
            if deadline is not None:
                calls.room = functools.partial(self._room_to_search, deadline, calls, runner.steps)

            def should_stop() -> bool:
                nonlocal ending
                if watch is not None and watch():
                    ending = Ending.CALLBACK
                elif runner.steps < steps and calls.room() < runner.cost:
                    ending = Ending.TIME_LIMIT
                return ending is not None

            most = MOST_STEPS if watch is None else 1
            chunks = functools.partial(runner.chunks, calls, most=most, last=steps)
            loop.advance(chunks, steps, progress, should_stop)
            calls.settle()
            is_whole = self._try_solution(calls, deadline)
            self._ending = ending or (None if is_whole else Ending.TIME_LIMIT)
        return self.result()

    def trial_calls(self) -> Request:
        """The calls at the start, and then those at the solution as it now stands."""
        runner, points = self.runner, (self.problem.start, self.runner.solution())
        known = sum(len(runner.known(name)) for name in self._samples)
        left, sizes = self.budget - runner.work().observations + known, self._trial_sizes()
        counts = [max(min(size, left * size // sum(sizes)), 0) for size in sizes]
        first, second = map(runner.sample, self._samples, map(as_row, points), counts)
        batch = SeededPoints(*map(np.concatenate, zip(first.batch, second.batch, strict=True)))
        return Request([*first.names, *second.names], batch)

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Take evaluations that the search did not ask for."""
        problem, learn = self.problem, None
        problem.check_points(rows, self.runner.labels)
        if (evidence := problem.evidence(rows, values)) is not None:
            learn = Partial(with_evidence, problem.mask, np.float64(problem.sign), evidence)
        self.runner.give(rows, values, learn)

    def result(self, ending: Ending | None = None) -> MinimizeResult:
        # In the batch's order, so that the sums do not depend on the executor.
        start, found = (
            {i: value for i, value in self.runner.known(name).items() if value is not None}
            for name in self._samples
        )
        both = sorted(start.keys() & found.keys())
        first, second = (
            np.array([known[i] for i in [*both, *sorted(known.keys() - both)]], np.float64)
            for known in (start, found)
        )
        trial = Trial.of(first, second, self.problem.sign, len(both))
        search, ending = self.runner.result(Result), ending or self._ending
        skipped = self.runner.skipped
        return MinimizeResult.of(search, self.problem.start, trial, ending=ending, skipped=skipped)

    @property
    def _samples(self) -> list[str]:
        """The names of the trial's observations at the start, and at the solution."""
        return [f"{what} at step {self.runner.steps}" for what in ("start", "value")]

    def _trial_sizes(self) -> tuple[int, int]:
        return trial_sizes(self.runner.plan, self.runner.steps)

    def _broken_off(self) -> MinimizeResult:
        """If only the last save has failed, the result is whole."""
        return self.result(Ending.INTERRUPTED if self._ending is Ending.RUNNING else None)

    def _try_solution(self, calls: Calls, deadline: Deadline | None) -> bool:
        """Make the calls of the trial, and say whether there was time for all."""
        request = self.runner.unanswered(self.trial_calls())
        if deadline is not None:  # Pair by pair, so that it can end anywhere.
            request = request.take(
                np.argsort([i for _, i in request.names], kind="stable").tolist()
            )
            calls.room = functools.partial(self._room_to_try, deadline)
        self.runner.make(calls, request)
        calls.settle()
        return not self.runner.unanswered(request).names

    def _deadline(self, seconds: float, simulator: Simulator) -> Deadline:
        runner = self.runner
        runner.batch(), runner.solution()  # The clock starts once these are compiled.
        width = min(simulator.workers, runner.cost * runner.stepper.batches)
        return Deadline(seconds, runner.work().observations, width)

    def _room_to_search(self, deadline: Deadline, calls: Calls, first_step: int) -> float:
        """The calls that leave time for those which are running, and for the trial."""
        reserve = min(len(calls.running), calls.simulator.workers) + sum(self._trial_sizes())
        room = deadline.room(self.runner.work().observations, reserve)
        return math.inf if self.runner.steps == first_step else room

    def _room_to_try(self, deadline: Deadline) -> float:
        needed = sum(max(_LEAST_PAIRS - len(self.runner.known(x)), 0) for x in self._samples)
        return max(deadline.room(self.runner.work().observations, 0), needed)


def _pipeline(
    workers: int | None,
    simulator: Simulator | None,
    budget: int,
    checkpoint: Folder | None,
    resume: Result | None,
) -> Pipeline:
    """As asked for, or else that of the work which goes on, or else one for the executor."""
    is_batched = simulator is not None and simulator.is_batched
    if workers is not None:
        return Pipeline.of(validation.integer("workers", workers), is_batched)
    stored = None if checkpoint is None else Checkpoints(checkpoint).manifest()
    origin = getattr(resume, "origin", None)
    if identity := (stored and stored["identity"]) or (origin and origin.identity):
        return Pipeline.parse(identity.get(_PIPELINE, str(Pipeline())))
    workers = 1 if simulator is None else min(simulator.workers, budget // _LEAST_CALLS_A_WORKER)
    return Pipeline.of(max(workers, 1), is_batched)


def _in_float64(start: Params, box: Box | None) -> Params:
    if all(leaf.dtype == np.float64 for leaf in jax.tree.leaves(start)):
        return start
    wide = jax.tree.map(lambda leaf: leaf.astype(np.float64), start)
    if box is None:
        return wide
    box.check_start(start)  # float32's 0.7 is a start on a lower bound of 0.7, though below it.
    return box.clip(wide)
