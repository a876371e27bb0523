"""The `Runner` of an outside simulator: the open batches, and every value that is paid for."""

import bisect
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
from sajax.core.labels import Labels
from sajax.core.types import Params
from sajax.drivers.carry import Outcome
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Folder
from sajax.drivers.checkpoint.identity import identify
from sajax.drivers.checkpoint.snapshot import Origin, Snapshot, Value
from sajax.drivers.loop import Loop, R, Records, Work, continued
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.recording import choose_marks
from sajax.drivers.result import Result
from sajax.drivers.session import witnesses
from sajax.drivers.session.points import Form
from sajax.drivers.session.simulations import Calls, Name, Request, Simulator
from sajax.drivers.session.stepper import Foresight, Leaves, SeededPoints, Stepper, to_host
from sajax.drivers.session.values import as_value, as_vector
from sajax.drivers.session.witnesses import Call
from sajax.drivers.stopping import Stopper

# Forcing a value to the disk takes a few milliseconds, which a call of this length can spare.
_SLOW_CALL_SECONDS = 0.05
_CHUNK_SECONDS = 0.05


class Position(NamedTuple):
    """Where the steps stand. It is replaced whole, so that Ctrl-C cannot leave half a step.

    Attributes:
        batch: The calls of the open step, and of any later ones that are foreseen.
        received: Their values, by step and position.
        log: Is for a subclass that keeps more of each step.
    """

    steps: int
    observations: int
    carry: Leaves
    batch: SeededPoints | None
    received: dict[int, dict[int, Any]]
    log: Any = None


class SimulatorRunner:
    """Hands out calls, keeps their values, and takes each step whose values are all there.

    A value of None stands for a call that was given up. The optimizer gets NaN for it.

    Args:
        options: What else says whose work it is, in the words in which a refusal should quote it.
        whole: As in `Form`.

    Attributes:
        loop: The host's loop round this runner. Its marks do not depend on any budget.
        stepper: The compiled step.
        identity: Whose work it is.
        labels: Those of the start, which every point gets.
        form: Makes those points.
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
        *,
        resume: Result | None = None,
        foresight: Foresight | None = None,
        stopper: Stopper | None = None,
        options: dict[str, str] | None = None,
        whole: Sequence[bool] = (),
    ) -> None:
        if checkpoint is not None and jax.process_index() > 0:
            raise ValueError(  # Orbax would write no array there, and say nothing.
                "Under `jax.distributed`, only a session of process 0 can have a `checkpoint`. "
                "Run it there, and spread its calls with an `executor`."
            )
        params, key = validation.as_start(start), validation.as_key(key)
        optimizer, self.labels = by_label(optimizer, start), Labels.of(start)
        self.stepper = Stepper(optimizer, params, key, foresight)
        if stopper is not None:
            stopper.check_fits(self.stepper.shapes)
        self.plan = continued(self.stepper.plan, checkpoint, resume)
        self.read: Callable[[Any], Any] = as_value
        if self.plan.keyword == "operator_fn":
            self.read = functools.partial(as_vector, to_host(params), self.labels)
        names = str(self.labels and self.labels.axes)
        identity = identify(params, key, driver="Session", labels=names, optimizer=optimizer)
        # The options first, so that a refusal names them and not the settings that follow.
        self.identity, self.form = (options or {}) | identity, Form(params, self.labels, whole)
        self.samples: dict[str, dict[int, Any]] = {}
        self._at = Position(0, 0, self.stepper.first, None, {})
        self._latest: collections.deque[Any] = collections.deque(maxlen=witnesses.KEPT)
        self._unchecked: Snapshot | None = None
        self._since = 0.0
        marks = choose_marks(None, MOST_STEPS, trees.nbytes(params))
        self.loop = Loop(self, marks, checkpoint, interval, stopper=stopper)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_at": self._at._replace(carry=to_host(self._at.carry))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._at = self._at._replace(carry=self.stepper.to_device(self._at.carry))

    @property
    def steps(self) -> int:
        return self._at.steps

    @property
    def cost(self) -> int:
        """The calls of the open step."""
        return self.plan.costs[self.plan.stage(self._at.steps)]

    @property
    def set_aside(self) -> int:
        """How many values the `samples` hold."""
        return sum(map(len, self.samples.values()))

    def known(self, batch: int | str) -> dict[int, Any]:
        """The values of an open step or of a sample, by their positions."""
        batches: Any = self.samples if isinstance(batch, str) else self._at.received
        return batches.get(batch, {})

    def work(self) -> Work:
        at = self._at
        return Work(
            at.steps, at.observations + sum(map(len, at.received.values())) + self.set_aside
        )

    def outcome(self) -> Outcome:
        return self.stepper.outcome(self._at.carry)

    def solution(self) -> Params:
        return self.stepper.solution(self._at.carry)

    def result(self, kind: type[R], **fields: Any) -> R:
        """What has been done so far, with a trace that ends at the solution."""
        return self.loop.result(kind, {self.steps: self.solution()}, labels=self.labels, **fields)

    def origin(self) -> Origin:
        batches: Any = [*sorted(self._at.received.items()), *self.samples.items()]
        values = [Value(name, *each) for name, known in batches for each in known.items()]
        columns = zip(Call._fields, zip(*self._witnesses(), strict=True), strict=False)
        return Origin(self.identity, {f"calls.{name}": np.array(x) for name, x in columns}, values)

    def record_shapes(self) -> Any:
        return self.solution()

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        spent, carry = self.plan.observations(snapshot.steps), self.stepper.load(snapshot)
        self._at = Position(snapshot.steps, spent, carry, None, {}, self._at.log)
        points, seeds, values = (snapshot.arrays.get(f"calls.{x}", ()) for x in Call._fields)
        self._latest.extend((SeededPoints(points, seeds), *each) for each in enumerate(values))  # type: ignore[arg-type]
        self._unchecked = snapshot._replace(arrays={}, values=())
        records: Records = {}
        for name, position, value in snapshot.values:
            if isinstance(name, str):
                # A sample was made where the search then stood.
                while self.steps < steps_before(name) and self.is_whole():
                    records |= self.step(marks, steps_before(name))
                self.samples.setdefault(name, {})[position] = value
                continue
            while name >= self.foreseen() and self.is_whole():
                records |= self.step(marks, name)
            if self.steps <= name < self.foreseen():  # After a gap, it would answer another point.
                number = (name - self.steps) * self.cost + position
                self._hold((name, position), self.batch(), number, value)
        return records

    def batch(self) -> SeededPoints:
        """The calls of the open step, and then of those that are foreseen."""
        at = self._at
        if at.batch is not None:
            return at.batch
        _, batch = self.stepper.turn(self.plan.stage(at.steps), at.carry, at.observations, None)
        self._at = at._replace(batch=batch)
        return batch

    def foreseen(self) -> int:
        """The count of steps up to which the calls are known."""
        return self._at.steps + len(self.batch().seeds) // self.cost

    def request(self, steps: int, answered: bool = False) -> Request:
        """The foreseen calls up to that count of steps. Only if asked, those `answered` too."""
        span, positions = range(self.steps, min(steps, self.foreseen())), range(self.cost)
        names: list[Name] = [(step, position) for step in span for position in positions]
        whole = Request(names, self.batch().take(slice(len(names))))
        return self.unanswered(whole) if self._at.received and not answered else whole

    def unanswered(self, request: Request) -> Request:
        numbers = [i for i, (name, at) in enumerate(request.names) if at not in self.known(name)]
        return request.take(numbers)

    def tell(self, request: Request, values: Sequence[Any]) -> None:
        """Take the values of these calls. If they cannot be written, none is taken."""
        told = list(zip(request.names, values, strict=True))
        if folder := self._with_journal():
            folder.append([Value(*name, value) for name, value in told], sync=True)
        for number, (name, value) in enumerate(told):
            self._hold(name, request.batch, number, value)

    def is_whole(self) -> bool:
        """Whether the open step has all its values."""
        return len(self.known(self._at.steps)) == self.cost

    def step(self, marks: Sequence[int], steps: int = MOST_STEPS) -> Records:
        """Take the steps whose values are all there, up to that count or the next mark."""
        at, cost, told = self._at, self.cost, []
        for step in range(at.steps, _end(at.steps, marks, steps)):
            if len(known := at.received.get(step, {})) < cost:
                break
            told += [known[position] for position in range(cost)]
        values, steps = np.array(told, np.float64), at.steps + len(told) // cost
        stage, spent = self.plan.stage(at.steps), at.observations + len(told)
        carry, batch = self.stepper.turn(stage, at.carry, spent, values)
        self._at = Position(
            steps,
            spent,
            carry,
            # A new stage has a program of its own, and gets its first batch from that.
            batch if self.plan.stage(steps) == stage else None,
            {step: known for step, known in at.received.items() if step >= steps},
            self._logged(told),
        )
        return {steps: self.solution()} if steps in marks else {}

    def calls(self, simulator: Simulator) -> Calls:
        """Calls whose values come here, and to the journal."""
        folder = self.loop.folder

        def keep(request: Request, number: int, value: Any) -> None:
            self._hold(name := request.names[number], request.batch, number, value)
            if folder is not None:
                is_slow = time.monotonic() - self._since > _SLOW_CALL_SECONDS
                folder.append([Value(*name, value)], sync=is_slow)
                self._since = self._since if simulator.executor else time.monotonic()

        return Calls(simulator, self._points, keep)

    def make(self, calls: Calls, request: Request, is_enough: Any = lambda: False) -> None:
        """`calls.make`, once there is a save that their journal can follow."""
        if request.names:
            self._with_journal()
            self._since = time.monotonic()
            calls.make(request, is_enough)

    def chunks(
        self, calls: Calls, steps: int, marks: Sequence[int], most: int = MOST_STEPS, last: int = 0
    ) -> Iterator[Records]:
        """Simulate and step, at `most` so many steps a chunk. Workers run ahead to the `last`."""
        simulator, length = calls.simulator, 1
        while (first := self._at.steps) < steps:
            began, end = time.monotonic(), _end(first, marks, min(steps, first + most))
            if simulator.executor is not None:
                # No further, or the executor's queue would be long when an error stops it.
                reach = min(max(last, steps), self.foreseen(), first + 2 * self.stepper.batches)
                self.make(calls, self.request(reach), self.is_whole)
            elif not self.is_whole():
                self.make(
                    calls, self.request(steps if simulator.is_batched else min(end, first + length))
                )
            if not self.is_whole():  # The `calls` had no room for it.
                yield {}
                continue
            records = self.step(marks, end)
            seconds = (time.monotonic() - began + 1e-6) / (self._at.steps - first)
            length = int(_CHUNK_SECONDS / seconds) + 1
            yield records

    def check(self, simulator: Simulator, noise: float = math.inf) -> None:
        """Refuse a simulator other than the one behind the work that was loaded, if any was."""

        def repeat(calls: Sequence[Call]) -> np.ndarray:
            points, seeds, _ = map(np.array, zip(*calls, strict=True))
            values = np.empty(len(calls))

            def keep(_: Request, number: int, value: Any) -> None:
                values[number] = witnesses.gist(value)

            with Calls(simulator, self._points, keep) as again:
                again.make(
                    Request([("check", i) for i in range(len(calls))], SeededPoints(points, seeds))
                )
            return values

        if self._unchecked and (cause := witnesses.discrepancy(self._witnesses(), repeat, noise)):
            raise self._unchecked.foreign(cause)
        self._unchecked = None

    def _points(self, batch: SeededPoints) -> Any:
        return self.form.points(batch.points)

    def _logged(self, values: list[Any]) -> Any:
        """The `log` after the steps with these values."""

    def _hold(self, name: Name, batch: SeededPoints, number: int, value: Any) -> None:
        batches: Any = self.samples if isinstance(name[0], str) else self._at.received
        batches.setdefault(name[0], {})[name[1]] = value
        if value is not None and math.isfinite(gist := witnesses.gist(value)):
            self._latest.append((batch, number, gist))

    def _witnesses(self) -> list[Call]:
        return [Call(batch.points[i], batch.seeds[i], value) for batch, i, value in self._latest]

    def _with_journal(self) -> Any:
        """The folder, if there is one, with a save that a journal can follow."""
        folder = self.loop.folder
        if folder is not None and not folder.has_journal:
            self.loop.save(always=True)
        return folder


def steps_before(sample: str) -> int:
    """The count of steps with which the name of a sample ends."""
    return int(sample.rpartition(" ")[2])


def _end(count: int, marks: Sequence[int], steps: int) -> int:
    """`steps`, or the first of the sorted marks after `count` if that is sooner."""
    following = bisect.bisect_right(marks, count)
    return min(steps, marks[following]) if following < len(marks) else steps
