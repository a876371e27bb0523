"""Minimising a plain Python simulator."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from sajax.automatic.budget import search_budget, search_limit, trial_sizes
from sajax.automatic.result import MinimizeResult
from sajax.automatic.trial import Trial
from sajax.core import validation
from sajax.core.bounds import Box, as_box, by_label
from sajax.core.labels import Labels, aligned, labelled
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.hosts import on_cpu
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.result import Result
from sajax.drivers.session.runner import SimulatorRunner
from sajax.drivers.session.simulations import Simulate, Simulator
from sajax.drivers.session.stepper import to_host
from sajax.drivers.stopping import Stopper
from sajax.methods.adaptive import adaptive


def minimize_external(
    simulate: Simulate,
    x0: Params,
    seed: Any = 0,
    budget: int | None = None,
    bounds: Any = None,
    executor: Executor | None = None,
    *,
    mask: Any = None,
    tolerance: Any = None,
    level: float = 0.95,
    checkpoint: Folder | None = None,
    progress: bool | None = None,
    resume: MinimizeResult | None = None,
) -> MinimizeResult:
    """`minimize`, for a simulator that JAX cannot trace. It works in float64 and returns NumPy.

    An error of the simulator, or Ctrl-C, comes through as it is. Its attribute `result` holds all
    that was paid for: repeat the call with `resume=error.result` to go on.

    Args:
        simulate: `(x, seed)` to a noisy value. NaN or infinity stands for a call that failed. It
            may ignore the integer `seed`, but one that draws its noise from it is often cheaper to
            minimise.
        x0: The start: a number, a list, an array, a pandas Series, or any pytree of these.
        seed: An integer or a PRNG key, from which the directions and the simulator's seeds come.
        budget: The most calls of `simulate`, everything included. It must be given.
        bounds: `(lower, upper)`, outside which `simulate` is never called. SciPy's forms work too.
        executor: Runs the calls of each batch at once. The result does not depend on it.
        mask: As in `minimize`, and so are `tolerance`, `level` and `progress`.
        checkpoint: A folder in which to save every value. The same call again continues there, and
            one with a larger `budget` extends it. One stored call is first made again, beyond the
            budget, to refuse a simulator that has changed.
        resume: The `result` of an error from the same call, or a finished result to extend.

    >>> import numpy as np, sajax
    >>> def simulate(x, seed):
    ...     return np.sum(np.exp(x - 1) - x) + np.random.default_rng(seed).normal(0, 0.01)
    >>> result = sajax.minimize_external(simulate, [0.0, 3.0], budget=2000)
    >>> result.solution.round(1).tolist(), result.observations <= 2000
    ([1.0, 1.0], True)
    """
    simulator = Simulator(simulate, executor)
    if budget is None:
        raise ValueError("Give a `budget`, the most calls of `simulate`, such as `budget=2000`.")
    search = Search(x0, seed, budget, bounds, mask, tolerance, level, checkpoint, resume)
    return search.finish(simulator, progress)


class Search:
    """The adaptive method on an outside simulator, in float64, and then the trial of its solution.

    Attributes:
        runner: Holds all that has been paid for.
    """

    def __init__(
        self,
        x0: Params,
        seed: Any,
        budget: int,
        bounds: Any,
        mask: Any = None,
        tolerance: Any = None,
        level: float = 0.95,
        checkpoint: Folder | None = None,
        resume: MinimizeResult | None = None,
    ) -> None:
        tolerance = aligned(tolerance, x0, "tolerance")
        self._stopper = None if tolerance is None else Stopper(tolerance, level)
        with on_cpu(x64=True):
            box = by_label(as_box(bounds), x0)
            self._start = to_host(_in_float64(validation.as_start(x0), box))
            start = labelled(self._start, Labels.of(x0))
            optimizer = adaptive(box, mask)
            self.runner = SimulatorRunner(optimizer, start, seed, checkpoint, resume=resume)
            if self._stopper is not None:
                self._stopper.check_fits(self.runner.stepper.shapes)
        self._budget = int(budget)
        self._limit = search_limit(self.runner.plan, budget)
        self.runner.loop.begin(self._limit, resume)
        # A simulator that has just failed is being mended, and is taken on trust.
        self._is_trusted = isinstance(resume, MinimizeResult) and not self._is_valued(resume)

    def finish(
        self,
        simulator: Simulator,
        progress: bool | None = None,
        should_stop: Callable[[], bool] | None = None,
        most_steps: int = MOST_STEPS,
    ) -> MinimizeResult:
        """Search on, and then estimate the value. An error gets what was done as its `result`."""
        runner, loop = self.runner, self.runner.loop
        if not self._is_trusted:
            runner.check(simulator, noise=float(self._result().noise) or math.inf)
        # What an earlier, shorter search spent on its value is part of this budget too.
        left = max(search_budget(self._budget) - runner.set_aside, runner.plan.costs[0])
        steps = max(
            min(runner.plan.steps_within(left), self._limit.steps, most_steps), runner.steps
        )
        with loop.working(self._result):
            chunks = functools.partial(runner.chunks, simulator)
            loop.advance(chunks, steps, progress, self._stopper, should_stop)
            spent = runner.plan.observations(runner.steps)
            points = self._start, runner.solution()
            for name, point, size in zip(self._samples, points, self._sizes(), strict=True):
                runner.sample(simulator, name, point, size, spent)
        return self._result()

    @property
    def _samples(self) -> list[str]:
        """The names of the trial's observations at the start, and at the solution."""
        return [f"{what} at step {self.runner.steps}" for what in ("start", "value")]

    def _sizes(self) -> list[int]:
        runner = self.runner
        known = sum(len(runner.samples.get(name, ())) for name in self._samples)
        left = self._budget - runner.work().observations + known
        sizes = trial_sizes(runner.plan, runner.steps)
        return [max(min(size, left * size // sum(sizes)), 0) for size in sizes]

    def _is_valued(self, result: MinimizeResult) -> bool:
        return result.trial.found.size >= trial_sizes(self.runner.plan, result.steps)[1]

    def _result(self) -> MinimizeResult:
        # In the batch's order, so that the sums do not depend on the executor.
        known = (sorted(self.runner.samples.get(name, {}).items()) for name in self._samples)
        trial = Trial.of(*(np.array([value for _, value in each], np.float64) for each in known))
        return MinimizeResult.of(self.runner.result(Result), self._start, trial)


def _in_float64(start: Params, box: Box | None) -> Params:
    if all(leaf.dtype == np.float64 for leaf in jax.tree.leaves(start)):
        return start
    wide = jax.tree.map(lambda leaf: leaf.astype(np.float64), start)
    if box is None:
        return wide
    box.check_start(start)  # float32's 0.7 is a start on a lower bound of 0.7, though below it.
    return box.clip(wide)
