"""The `Runner` of an outside simulator: the open batch, and every value that is paid for."""

import collections
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from sajax.core import trees, validation
from sajax.core.bounds import by_label
from sajax.core.labels import Labels, labelled
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Folder
from sajax.drivers.checkpoint.identity import identify
from sajax.drivers.checkpoint.snapshot import Origin, Snapshot, Value
from sajax.drivers.job import Outcome
from sajax.drivers.loop import Loop, R, Records, Work, continued
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.recording import choose_marks
from sajax.drivers.result import Result
from sajax.drivers.session import witnesses
from sajax.drivers.session.simulations import Simulator
from sajax.drivers.session.stepper import Batch, Leaves, Stepper, to_host
from sajax.drivers.session.values import as_value, as_vector
from sajax.drivers.session.witnesses import Call

# Forcing a value to the disk takes a few milliseconds, which a call of this length can spare.
_SLOW_CALL_SECONDS = 0.05


class _Position(NamedTuple):
    """Where the steps stand. It is replaced whole, so that Ctrl-C cannot leave half a step."""

    steps: int
    observations: int
    carry: Leaves
    batch: Batch | None
    received: dict[int, float]


class SimulatorRunner:
    """Hands out batches, keeps their values, and steps once a batch is whole.

    Attributes:
        loop: The host's loop round this runner. Its marks do not depend on any budget.
        stepper: The compiled step.
        identity: Whose work it is.
        labels: Those of the start, which every point gets.
        read: Checks what the simulator returns, and gives a float or a list of them.
        samples: The values of each batch that is no part of a step, by its name.
    """

    replications: int | None = None

    def __init__(
        self,
        optimizer: optax.GradientTransformation,
        start: Params,
        key: Any,
        checkpoint: Folder | None = None,
        interval: float = DEFAULT_INTERVAL,
        resume: Result | None = None,
    ) -> None:
        if checkpoint is not None and jax.process_index() > 0:
            raise ValueError(  # Orbax would write no array there, and say nothing.
                "Under `jax.distributed`, only a session of process 0 can have a `checkpoint`. "
                "Run it there, and spread its calls with an `executor`."
            )
        params, key = validation.as_start(start), validation.as_key(key)
        optimizer, self.labels = by_label(optimizer, start), Labels.of(start)
        self.stepper = Stepper(optimizer, params, key)
        self.plan = continued(self.stepper.plan, checkpoint, resume)
        self.read: Callable[[Any], Any] = as_value
        if self.plan.keyword == "operator_fn":
            self.read = functools.partial(as_vector, to_host(params), self.labels)
        names = str(self.labels and self.labels.axes)
        self.identity = identify(params, key, driver="Session", labels=names, optimizer=optimizer)
        self.samples: dict[str, dict[int, float]] = {}
        self._at = _Position(0, 0, self.stepper.first, None, {})
        self._structure: Any = jax.tree.structure(params)
        self._shapes = [leaf.shape for leaf in jax.tree.leaves(params)]
        self._is_array = isinstance(params, jax.Array) and self.labels is None
        self._latest: collections.deque[Call] = collections.deque(maxlen=witnesses.KEPT)
        self._unchecked: Snapshot | None = None
        marks = choose_marks(None, MOST_STEPS, trees.nbytes(params))
        self.loop = Loop(self, marks, checkpoint, interval)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_at": self._at._replace(carry=to_host(self._at.carry))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._at = self._at._replace(carry=self.stepper.to_device(self._at.carry))

    @property
    def steps(self) -> int:
        return self._at.steps

    @property
    def received(self) -> dict[int, float]:
        """The values of the open batch, by their positions."""
        return self._at.received

    @property
    def set_aside(self) -> int:
        """How many values the `samples` hold."""
        return sum(map(len, self.samples.values()))

    def work(self) -> Work:
        at = self._at
        return Work(at.steps, at.observations + len(at.received) + self.set_aside)

    def outcome(self) -> Outcome:
        return self.stepper.outcome(self._at.carry)

    def solution(self) -> Params:
        return self.stepper.solution(self._at.carry)

    def result(self, kind: type[R], **fields: Any) -> R:
        """What has been done so far, with a trace that ends at the solution."""
        return self.loop.result(kind, {self.steps: self.solution()}, labels=self.labels, **fields)

    def origin(self) -> Origin:
        batches: dict[Any, dict[int, float]] = {self._at.steps: self.received} | self.samples
        values = [Value(name, *each) for name, known in batches.items() for each in known.items()]
        columns = zip(Call._fields, zip(*self._latest, strict=True), strict=False)
        return Origin(self.identity, {f"calls.{name}": np.array(x) for name, x in columns}, values)

    def record_shapes(self) -> Any:
        return self.solution()

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        carry = self.stepper.load(snapshot)
        self._at = _Position(
            snapshot.steps, self.plan.observations(snapshot.steps), carry, None, {}
        )
        columns = (snapshot.arrays.get(f"calls.{name}", ()) for name in Call._fields)
        self._latest.extend(map(Call, *columns))
        self._unchecked = snapshot._replace(arrays={}, values=())
        records: Records = {}
        for name, position, value in snapshot.values:
            if isinstance(name, str):
                self.samples.setdefault(name, {})[position] = value
            elif name == self._at.steps:  # After a gap, a value would answer another point.
                self._hold(self.batch(), self.received, position, value)
                if len(self.received) == len(self.batch().seeds):
                    records |= self.step(marks)
        return records

    def batch(self) -> Batch:
        """The open batch."""
        at = self._at
        if at.batch is not None:
            return at.batch
        _, batch = self.stepper.turn(self.plan.stage(at.steps), at.carry, at.observations, None)
        self._at = at._replace(batch=batch)
        return batch

    def points(self, batch: Batch) -> Any:
        """A float64 copy of a batch's points: one array, or a list of pytrees."""
        rows, count = batch.points.astype(np.float64), len(batch.seeds)
        if self._is_array:
            return rows.reshape(count, *self._shapes[0])
        ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        parts = zip(np.split(rows, ends[:-1], axis=1), self._shapes, strict=True)
        leaves = [part.reshape(count, *shape) for part, shape in parts]
        points = map(self._structure.unflatten, zip(*leaves, strict=True))
        return [labelled(point, self.labels) for point in points]

    def tell(self, values: Sequence[float]) -> None:
        """Take every value of the open batch. If they cannot be written, none is taken."""
        if folder := self._with_journal():
            folder.append([Value(self._at.steps, *each) for each in enumerate(values)], sync=True)
        self.received.update(enumerate(values))
        for position in range(len(values))[-witnesses.KEPT :]:
            self._hold(self.batch(), self.received, position, values[position])

    def step(self, marks: Sequence[int]) -> Records:
        """Take the step whose values are all there."""
        at = self._at
        values = np.array([at.received[position] for position in range(len(at.received))])
        stage, steps, spent = self.plan.stage(at.steps), at.steps + 1, at.observations + len(values)
        carry, batch = self.stepper.turn(stage, at.carry, spent, values)
        # A new stage has a program of its own, and gets its first batch from that.
        self._at = _Position(
            steps, spent, carry, batch if self.plan.stage(steps) == stage else None, {}
        )
        return {steps: self.solution()} if steps in marks else {}

    def chunks(self, simulator: Simulator, steps: int, marks: Sequence[int]) -> Iterator[Records]:
        """Simulate and step. Each step is a chunk."""
        while self._at.steps < steps:
            self._observe(simulator, self.batch(), self._at.steps, self.received)
            yield self.step(marks)

    def sample(
        self, simulator: Simulator, name: str, point: Params, count: int, first: int
    ) -> None:
        """Fill `samples[name]` with values at a point, with seeds from number `first` on."""
        row = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(point)])
        batch = Batch(np.broadcast_to(row, (count, len(row))), self.stepper.seeds(first, count))
        self._observe(simulator, batch, name, self.samples.setdefault(name, {}))

    def check(self, simulator: Simulator, noise: float = math.inf) -> None:
        """Refuse a simulator other than the one behind the work that was loaded, if any was."""

        def repeat(calls: Sequence[Call]) -> np.ndarray:
            points, seeds, _ = map(np.array, zip(*calls, strict=True))
            values: dict[int, Any] = {}
            copies = functools.partial(self.points, Batch(points, seeds))
            simulator.observe(copies, seeds.tolist(), (), values.__setitem__)
            return np.array([witnesses.gist(values[i]) for i in range(len(calls))])

        if self._unchecked and (cause := witnesses.discrepancy(list(self._latest), repeat, noise)):
            raise self._unchecked.foreign(cause)
        self._unchecked = None

    def _observe(
        self, simulator: Simulator, batch: Batch, name: int | str, known: dict[int, float]
    ) -> None:
        if len(known) >= len(batch.seeds):
            return
        folder, since = self._with_journal(), time.monotonic()

        def keep(position: int, value: float) -> None:
            nonlocal since
            self._hold(batch, known, position, value)
            if folder is not None:
                is_slow = time.monotonic() - since > _SLOW_CALL_SECONDS
                folder.append([Value(name, position, value)], sync=is_slow)
                since = since if simulator.executor else time.monotonic()

        copies: Callable[[], Any] = functools.partial(self.points, batch)
        simulator.observe(copies, batch.seeds.tolist(), known, keep)

    def _hold(self, batch: Batch, known: dict[int, float], position: int, value: float) -> None:
        known[position] = value
        if math.isfinite(gist := witnesses.gist(value)):
            self._latest.append(Call(batch.points[position], batch.seeds[position], gist))

    def _with_journal(self) -> Any:
        """The folder, if there is one, with a save that a journal can follow."""
        folder = self.loop.folder
        if folder is not None and not folder.has_journal:
            self.loop.save(always=True)
        return folder
