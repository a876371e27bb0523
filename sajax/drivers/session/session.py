"""Ask and tell, for simulators that JAX cannot trace."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from sajax.core import validation
from sajax.core.health import Status
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import (
    DEFAULT_INTERVAL,
    Checkpoints,
    Folder,
    Snapshot,
    named_arrays,
)
from sajax.drivers.checkpoint.identity import Origin
from sajax.drivers.limits import count_steps
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.progress import progress_bar
from sajax.drivers.session.simulations import Simulator, check_simulator, observe
from sajax.drivers.session.stepper import Stepper, Turn
from sajax.drivers.session.values import as_values, centred


class _Position(NamedTuple):
    """Where a session stands. It is replaced whole, so that Ctrl-C cannot leave half a step."""

    steps: int
    observations: int
    stage: int
    carry: np.ndarray
    turn: Turn | None
    received: dict[int, float]


class Session:
    """Drives any method that takes values, a step's batch at a time: NumPy out, floats in.

    It takes the same steps as `run` and a plain loop do with this key. It keeps the precision that
    JAX had when it was built, so one built under `jax.enable_x64(True)` stays in float64 outside.

    Args:
        optimizer: A method that takes values, such as `spsa`, or a chain that starts with one.
        params: The start: any pytree of floats. Integers and lists of numbers are converted.
        key: A PRNG key or an integer, from which the directions and the seeds come.
        budget: The most observations to ask for. By default there is no limit.
        checkpoint: A folder in which to save the session. If it holds a save, this continues it.
        checkpoint_interval: The seconds between saves. By default every `tell` is saved, and
            `Session.run` saves every ten seconds and whenever it stops.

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
        params, key = validation.as_start(params), validation.as_key(key)
        self._stepper = Stepper(optimizer, params, key)
        self._plan = self._stepper.plan
        self._origin = Origin(params, key, {"driver": "Session", "optimizer": optimizer})
        self._structure: Any = jax.tree.structure(params)
        self._shapes = [leaf.shape for leaf in jax.tree.leaves(params)]
        self._is_array = isinstance(params, jax.Array)
        self._at = _Position(0, 0, 0, self._stepper.first, None, {})
        self._asked: int | None = None
        self._saved = (0, 0)
        self.budget = budget
        self._saves_every_tell = checkpoint_interval is None
        self._folder: Checkpoints | None = None
        if checkpoint is not None:
            if jax.process_index() > 0:  # Orbax would write no array there, and say nothing.
                raise ValueError(
                    "Under `jax.distributed`, only a session of process 0 can have a `checkpoint`. "
                    "Run it there, and spread its calls with an `executor`."
                )
            interval = DEFAULT_INTERVAL if checkpoint_interval is None else checkpoint_interval
            self._folder = Checkpoints(checkpoint, interval)
            if (snapshot := self._folder.load()) is not None:
                self._restore(snapshot)

    def ask(self) -> tuple[Any, list[int]]:
        """The next step's points, and a seed for each. Until `tell`, it gives the same again.

        Returns:
            The points are float64 copies: one array with a leading axis if the parameters are an
            array, and else a list of pytrees. The seeds are Python integers below 2³¹. None comes
            twice in 2³¹ observations, except where the method wants common noise.
        """
        at = self._at
        if at.steps >= self._last_step:
            raise RuntimeError(
                f"The budget of {self._budget} pays for no further step. Stop when `session.done`, "
                "or raise `session.budget`."
            )
        turn = at.turn
        if turn is None:
            turn = self._stepper.turn(at.stage, at.carry, at.observations, None)
            self._at = at._replace(turn=turn)
        self._asked = at.steps
        return self._unflatten(turn.points.astype(np.float64), len(turn.seeds)), turn.seeds.tolist()

    def tell(self, values: Iterable[float]) -> None:
        """Take the step, given one value for each point of the last `ask`, in its order.

        NaN or infinity stands for a call that failed. Values of the wrong number or kind are
        refused, and leave the session as it was.
        """
        if self._asked != self._at.steps:
            raise RuntimeError("`tell` answers an `ask`, and none is open: call `ask` first.")
        self._step(as_values(values, self._plan.costs[self._at.stage]))
        if self._folder and (self._saves_every_tell or self._folder.is_due() or self.done):
            self.save()

    def run(
        self,
        simulate: Simulator,
        *,
        steps: int | None = None,
        budget: int | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> "Session":
        """Ask, simulate and tell until the budget is spent, and return the session.

        An error of the simulator comes through as it is, with the attributes `point` and `seed`.
        After that or Ctrl-C, every value that came in is kept, and another call goes on from there.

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
        check_simulator(simulate, executor)
        last = self._stop(steps, budget)
        try:
            with progress_bar(self._plan.observations(last), progress) as report:
                while self._at.steps < last:
                    received = self._at.received
                    keep = self._keep if self._folder else received.__setitem__
                    observe(simulate, self.ask, received, keep, executor)
                    self._step(np.array([received[i] for i in range(len(received))]))
                    report(self._at.observations)
        finally:
            if self._folder:
                self.save()
        return self

    def save(self) -> None:
        """Bring the `checkpoint` folder up to date now."""
        if self._folder is None:
            raise ValueError("This session has no folder: build it with `checkpoint=`.")
        at = self._at
        if (at.steps, len(at.received)) == self._saved:
            return
        arrays = named_arrays(
            carry=self._stepper.outcome(at.carry).carry,
            received_indices=np.array(list(at.received), np.int64),
            received_values=np.array(list(at.received.values()), np.float64),
        )
        self._folder.save(self._origin.identity, at.steps, arrays)
        self._saved = at.steps, len(at.received)

    @property
    def budget(self) -> int | None:
        """The most observations to ask for. Set it higher to extend a finished session."""
        return self._budget

    @budget.setter
    def budget(self, budget: int | None) -> None:
        last = MOST_STEPS if budget is None else min(self._plan.steps_within(budget), MOST_STEPS)
        if budget is not None:
            if last < self.steps:
                raise ValueError(f"`budget` is {budget}, and {self.observations} are spent.")
            self._stepper.check_size(self._plan.stage(last - 1))
        self._budget, self._last_step = budget, last

    @property
    def done(self) -> bool:
        """Whether the budget pays for no further step."""
        return self._at.steps >= self._last_step

    @property
    def steps(self) -> int:
        """The steps taken."""
        return self._at.steps

    @property
    def observations(self) -> int:
        """The observations that those steps took."""
        return self._at.observations

    @property
    def received(self) -> dict[int, float]:
        """The values of a batch that `run` left unfinished, by their index in `ask`."""
        return dict(self._at.received)

    @property
    def params(self) -> Params:
        """The last iterate, in NumPy arrays."""
        return self._stepper.outcome(self._at.carry).carry.params

    @property
    def solution(self) -> Params:
        """What the method recommends: its average if it keeps one, and else the last iterate."""
        return self._stepper.outcome(self._at.carry).solution

    @property
    def state(self) -> optax.OptState:
        """The optimizer's state."""
        return self._stepper.outcome(self._at.carry).carry.state

    @property
    def status(self) -> Status:
        """Whether the solution can be trusted, and if not, why."""
        return Status(int(self._stepper.outcome(self._at.carry).status))

    @property
    def ok(self) -> bool:
        """Whether the status is `Status.OK`."""
        return self.status == Status.OK

    def __repr__(self) -> str:
        return f"Session({self.steps:,} steps, {self.observations:,} observations, {self.status!s})"

    def _step(self, values: np.ndarray) -> None:
        at = self._at
        steps, spent = at.steps + 1, at.observations + len(values)
        turn = self._stepper.turn(at.stage, at.carry, spent, centred(values, self._stepper.dtype))
        stage = self._plan.stage(steps)
        # A new stage has a program of its own, and `ask` gets its first batch from that.
        batch = turn if stage == at.stage else None
        self._at = _Position(steps, spent, stage, turn.carry, batch, {})

    def _keep(self, index: int, value: float) -> None:
        self._at.received[index] = value
        if self._folder and self._folder.is_due():
            self.save()

    def _stop(self, steps: int | None, budget: int | None) -> int:
        if steps is None and budget is None and self._budget is not None:
            return self._last_step
        last = count_steps(self._plan, steps, budget)
        if last > self._last_step:
            raise ValueError(
                f"`steps` or `budget` goes beyond this session's budget of {self._budget}. Raise "
                "`session.budget` first."
            )
        return last

    def _restore(self, snapshot: Snapshot) -> None:
        snapshot.check(self._origin.identity, self._last_step)
        carry = self._stepper.words(snapshot.tree("carry", self._stepper.carry_shapes()))
        parts = (snapshot.arrays[f"received_{part}"].tolist() for part in ("indices", "values"))
        steps, received, plan = snapshot.steps, dict(zip(*parts, strict=True)), self._plan
        self._at = _Position(
            steps, plan.observations(steps), plan.stage(steps), carry, None, received
        )
        self._saved = steps, len(received)

    def _unflatten(self, numbers: np.ndarray, count: int) -> Any:
        if self._is_array:
            return numbers.reshape(count, *self._shapes[0])
        rows, leaves, start = numbers.reshape(count, -1), [], 0
        for shape in self._shapes:
            end = start + math.prod(shape)
            leaves.append(rows[:, start:end].reshape(count, *shape))
            start = end
        return [self._structure.unflatten(point) for point in zip(*leaves, strict=True)]
