"""Ask and tell, for simulators that JAX cannot trace."""

import functools
import zlib
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any

import optax

from sajax.core import validation
from sajax.core.types import Params
from sajax.drivers.carry import Outcome
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Folder
from sajax.drivers.limits import Limit
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.recording import Trace
from sajax.drivers.result import Result, Summary
from sajax.drivers.session.runner import SimulatorRunner
from sajax.drivers.session.simulations import Simulate, Simulator
from sajax.drivers.session.values import as_values


class Session(Summary):
    """Drives any method that takes values, a step's batch at a time: NumPy out, floats in.

    It takes the same steps as `run` and a plain loop do with this key. It computes on the CPU, in
    the precision that JAX had when it was built: under `jax.enable_x64(True)`, float64 for good.

    Args:
        optimizer: A method that takes values, such as `spsa`, or a chain that starts with one. Or
            `adaptive_newton`, for which each value is a vector or a pytree like the parameters.
        params: The start: any pytree of floats. Integers and lists of numbers are converted.
        key: A PRNG key or an integer, from which the directions and the seeds come.
        budget: The most observations to ask for. By default there is no limit.
        checkpoint: A folder to which every value goes at once. If it holds work, this continues it.
        checkpoint_interval: The seconds between saves of the whole state, by default ten.

    >>> import numpy as np, sajax
    >>> def simulate(x, seed):
    ...     return np.sum((x - 1) ** 2) + np.random.default_rng(seed).normal(0, 0.01)
    >>> session = sajax.Session(sajax.kiefer_wolfowitz(0.2, 0.5), [0.0, 0.0], 0, budget=200)
    >>> while not session.done:
    ...     points, seeds = session.ask()
    ...     session.tell([simulate(x, seed) for x, seed in zip(points, seeds)])
    >>> session.solution.round(1).tolist(), session.observations
    ([1.0, 1.0], 200)
    """

    replications = None

    def __init__(
        self,
        optimizer: optax.GradientTransformation,
        params: Params,
        key: Any,
        *,
        budget: int | None = None,
        checkpoint: Folder | None = None,
        checkpoint_interval: float | None = None,
    ) -> None:
        validation.require_optimizer(optimizer)
        interval = DEFAULT_INTERVAL if checkpoint_interval is None else checkpoint_interval
        self._runner = SimulatorRunner(optimizer, params, key, checkpoint, interval)
        self._loop, self._plan = self._runner.loop, self._runner.plan
        self.labels, self.budget = self._runner.labels, budget
        self._loop.begin(Limit(self._last_step, f"`budget={budget}`"))
        if self._runner.known(self.steps) and self._runner.is_whole():  # Its journal ended there.
            self._loop.records |= self._runner.step(self._loop.marks)
        self.budget = budget  # What was loaded may have spent some of it outside the steps.
        folder = self._loop.folder
        self._asked = self.steps if folder and folder.question == self._question() else None

    def ask(self) -> tuple[Any, list[int]]:
        """The next step's points, and a seed for each. Until `tell`, it gives the same again.

        Returns:
            The points are float64 copies: one array with a leading axis if the parameters are an
            array, and else a list of points like them. The seeds are Python integers below 2³¹.
            None comes twice in 2³¹ observations, except where the method wants common noise.
        """
        if self.done:
            raise RuntimeError(
                f"The budget of {self._budget} pays for no further step. Stop when `session.done`, "
                "or raise `session.budget`."
            )
        batch = self._runner.batch()
        if self._loop.folder:
            self._loop.folder.question = self._question()
        self._asked = self.steps
        return self._runner.form.points(batch.points), batch.seeds.tolist()

    def tell(self, values: Iterable[Any]) -> None:
        """Take the step, given one value for each point of the last `ask`, in its order.

        NaN or infinity stands for a call that failed. Values of the wrong number or kind are
        refused, and leave the session as it was.
        """
        if self._asked != self.steps:
            raise RuntimeError("`tell` answers an `ask`, and none is open: call `ask` first.")
        told = as_values(values, len(self._runner.batch().seeds), self._runner.read).tolist()
        with self._loop.locked():
            self._runner.tell(self._runner.request(self.steps + 1, answered=True), told)
            self._loop.keep(self._runner.step(self._loop.marks))

    def run(
        self,
        simulate: Simulate,
        *,
        steps: int | None = None,
        budget: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> "Session":
        """Ask, simulate and tell until the budget is spent, and return the session.

        An error of the simulator comes through as it is, with the attributes `point` and `seed`.
        After that or Ctrl-C, every value that came in is kept, and another call goes on from there.
        A session that was opened from a folder first repeats a stored call, and refuses a
        simulator that has changed.

        Args:
            simulate: `(x, seed)` to a noisy value.
            steps: Stop at this many steps in all, earlier ones included.
            budget: Or at this many observations in all. By default, at the session's budget.
            executor: Runs the calls of each batch at once. The result does not depend on it.
            progress: Whether to show a progress bar. By default one appears after three seconds.

        >>> import sajax
        >>> session = sajax.Session(sajax.spsa(0.1, 0.1), 0.0, key=0)
        >>> round(float(session.run(lambda x, seed: (x - 2) ** 2, budget=100).solution), 2)
        2.0
        """
        simulator = Simulator(simulate, executor, self._runner.read)
        last = self._stop(steps, budget)
        self._runner.check(simulator)
        with self._loop.working(lambda: self), self._runner.calls(simulator) as calls:
            self._loop.advance(functools.partial(self._runner.chunks, calls), last, progress)
        return self

    def save(self) -> None:
        """Save the whole state to the `checkpoint` folder now. Its values are there already."""
        if self._loop.folder is None:
            raise ValueError("This session has no folder: build it with `checkpoint=`.")
        with self._loop.locked():
            self._loop.save()

    @property
    def budget(self) -> int | None:
        """The most observations to ask for. Set it higher to extend a finished session."""
        return self._budget

    @budget.setter
    def budget(self, budget: int | None) -> None:
        last = MOST_STEPS
        if budget is not None:
            last = min(self._steps_within(budget), MOST_STEPS)
            if last < self.steps:
                raise ValueError(f"`budget` is {budget}, and {self.observations} are spent.")
            self._runner.stepper.check_size(self._plan.stage(last - 1))
        self._budget, self._last_step = budget, last

    @property
    def done(self) -> bool:
        """Whether the budget pays for no further step."""
        return self.steps >= self._last_step

    @property
    def steps(self) -> int:
        """The steps taken."""
        return self._runner.steps

    @property
    def observations(self) -> int:
        """The observations that those steps took."""
        return self._plan.observations(self.steps)

    @property
    def received(self) -> dict[int, float]:
        """The values of a batch that `run` left unfinished, by their index in `ask`."""
        return dict(self._runner.known(self.steps))

    @property
    def outcome(self) -> Outcome:  # type: ignore[override]
        """Where it stands, in NumPy arrays."""
        return self._runner.outcome()

    @property
    def trace(self) -> Trace:
        """The solution on the way, at about ten marks a decade, and now."""
        return self._runner.result(Result).trace

    def __repr__(self) -> str:
        return f"Session({self.steps:,} steps, {self.observations:,} observations, {self.message})"

    def _steps_within(self, budget: int) -> int:
        steps = self._plan.steps_within(budget)
        left = max(budget - self._runner.set_aside, self._plan.costs[0])
        return min(steps, max(self._plan.steps_within(left), self.steps))

    def _question(self) -> str:
        return f"{self.steps} {zlib.crc32(str(self._runner.identity).encode())}"

    def _stop(self, steps: int | None, budget: int | None) -> int:
        if steps is None and budget is None and self._budget is not None:
            return self._last_step
        last = Limit.of(self._plan, steps, budget).steps
        last = last if budget is None else self._steps_within(budget)
        if last > self._last_step:
            raise ValueError(
                f"`steps` or `budget` goes beyond this session's budget of {self._budget}. Raise "
                "`session.budget` first."
            )
        return last
