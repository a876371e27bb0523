"""The host's loop, which every driver shares: marks, stopping, progress, saves and Ctrl-C.

A `Runner` takes the steps, in chunks. Between two chunks the host has its turn, so nothing here
needs a callback from compiled code.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import jax
import numpy as np

from sajax.drivers.carry import Outcome
from sajax.drivers.checkpoint import migrations
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Checkpoints, Folder
from sajax.drivers.checkpoint.snapshot import Origin, Snapshot, named_arrays
from sajax.drivers.hosts import Hosts, held_interrupt
from sajax.drivers.limits import Limit
from sajax.drivers.plan import MOST_STEPS, Plan
from sajax.drivers.progress import progress_bar
from sajax.drivers.recording import Trace, kept_records
from sajax.drivers.result import Result, attach
from sajax.drivers.stopping import Stopper

R = TypeVar("R", bound=Result)

Records: TypeAlias = dict[int, Any]
"""The record at each of some marks."""
Chunks: TypeAlias = Callable[[int, Sequence[int]], Iterator[Records]]
"""Steps on to a count, and yields after each chunk what it recorded at the sorted marks."""

_ALONE = Hosts()


class Work(NamedTuple):
    """How far a runner has got: its steps, and every call that each replication has paid for."""

    steps: int
    observations: int


class Runner(Protocol):
    """Holds the optimizer's state where it is computed."""

    plan: Plan
    replications: int | None

    def work(self) -> Work: ...

    def outcome(self) -> Outcome:
        """Where it stands."""

    def origin(self) -> Origin:
        """What it takes to go on from there, beside the outcome."""

    def record_shapes(self) -> Any:
        """The shapes and dtypes of one replication's record."""

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        """Stand where a snapshot does, and give the records of any steps that this took."""


class Loop:
    """Takes a runner from the start, or from earlier work, to a result.

    Call `begin` once, and then `advance` inside `working`.

    Attributes:
        folder: Where it saves, if anywhere.
        marks: The counts of steps at which to record, in order.
        records: Those that have been taken.
        stopper: Says which replications are precise enough, if there is a tolerance.
    """

    def __init__(
        self,
        runner: Runner,
        marks: Sequence[int],
        checkpoint: Folder | None = None,
        interval: float = DEFAULT_INTERVAL,
        hosts: Hosts = _ALONE,
        stopper: Stopper | None = None,
    ) -> None:
        self.folder = None if checkpoint is None else Checkpoints(checkpoint, interval)
        self._runner, self.marks, self._hosts = runner, marks, hosts
        self.records: Records = {}
        self.stopper = stopper
        self._saved = Work(0, 0)
        self._hosts_are_apart = False

    def begin(self, limit: Limit, resume: Result | None = None) -> None:
        """Stand where the folder or `resume` stands, whichever has got further."""
        stored = self._open()
        found = [x for x in (stored, None if resume is None else _snapshot(resume)) if x]
        for snapshot in found:
            snapshot.check(self._runner.origin().identity, limit)
        if not found:
            return
        furthest = max(found, key=lambda snapshot: snapshot.observations)
        later = self._runner.load(furthest, self.marks)
        records = _records_in(furthest, self._runner) | later
        self.records = kept_records(records, self.marks, self._runner.work().steps)
        if furthest is stored:
            self._saved = self._runner.work()

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keep other writers out of the folder, if this host writes to one."""
        return (
            self.folder.locked() if self.folder and self._hosts.leads else contextlib.nullcontext()
        )

    @contextlib.contextmanager
    def working(self, result: Callable[[], Any]) -> Iterator[None]:
        """Have the folder alone, and save at the end. Any error saves too, and gets a `result`."""
        with contextlib.ExitStack() as stack:
            with self._first_host_alone():
                stack.enter_context(self.locked())
            try:
                yield
                self.save()
            except BaseException as error:
                if not self._hosts_are_apart:  # Or this host would wait for the others for ever.
                    self._rescue(error, result)
                raise

    def advance(
        self,
        chunks: Chunks,
        steps: int,
        progress: bool | None = False,
        should_stop: Callable[[], bool] | None = None,
    ) -> None:
        """Go on to `steps`, unless the `stopper` is done or `should_stop` says so after a chunk."""
        runner, hosts = self._runner, self._hosts
        # One host that stopped by itself would leave the others waiting.
        holding: Any = held_interrupt() if hosts.several else contextlib.nullcontext()
        self._hosts_are_apart = hosts.several
        total = runner.plan.observations(steps) if steps < MOST_STEPS else math.inf
        with holding as interrupted, progress_bar(total, progress) as bar:
            for check in self.checks(steps):
                for records in chunks(check, self._marks_ahead(check)):
                    self.keep(records)
                    bar(runner.work().observations)
                    if hosts.most(bool(interrupted)):
                        self._hosts_are_apart = False
                        raise KeyboardInterrupt
                    if should_stop is not None and should_stop():
                        return
        self._hosts_are_apart = False

    def checks(self, steps: int) -> Iterator[int]:
        """The counts of steps to go on to in turn, until `steps` or the tolerance is reached."""
        runner, stopper = self._runner, self.stopper
        if stopper is None:
            yield steps
            return
        for check in stopper.checks(runner.work().steps, steps):
            yield check
            has_run_dry = runner.work().steps < check
            if stopper.is_done(runner.outcome()) or has_run_dry:
                return

    def keep(self, records: Records) -> None:
        """Take the records of a chunk, and save if that is due."""
        self.records |= records
        if self.folder is not None and self._hosts.most(self.folder.is_due()):
            self.save()

    def save(self, always: bool = False) -> None:
        """Bring the folder up to date, if there is one and it is behind."""
        if self.folder is None or (self._runner.work() == self._saved and not always):
            return
        work, snapshot = self._runner.work(), _snapshot(self.result(Result))
        with self._first_host_alone():
            if self._hosts.leads:
                self.folder.save(snapshot)
        self.folder.postpone()
        self._saved = work

    def result(self, kind: type[R], last: Records | None = None, **fields: Any) -> R:
        """What has been done so far, with a `last` record and the `fields` of a subclass."""
        runner, stopper, outcome = self._runner, self.stopper, self._runner.outcome()
        records = self.records | (last if last and self.marks else {})
        stacked = jax.tree.map(lambda *x: np.stack(x), *records.values()) if records else None
        return kind(
            outcome if stopper is None else stopper.with_stopped(outcome),
            Trace.of(stacked, list(records), runner.plan, runner.replications is not None),
            *runner.work(),
            runner.replications,
            None if stopper is None else stopper.precise,
            runner.origin(),
            **fields,
        )

    def _marks_ahead(self, steps: int) -> list[int]:
        count = self._runner.work().steps
        return [x for x in self.marks if count <= x <= steps and x not in self.records]

    def _rescue(self, error: BaseException, result: Callable[[], Any]) -> None:
        with contextlib.suppress(Exception):  # The first error is the one to report.
            attach(error, result())
        try:
            self.save()
        except Exception as failure:
            attach(error, note=f"The last save failed: {failure}")

    @contextlib.contextmanager
    def _first_host_alone(self) -> Iterator[None]:
        were_apart, self._hosts_are_apart = self._hosts_are_apart, False
        with self._hosts.failing_together("The first host could not write the checkpoint."):
            yield
        self._hosts_are_apart = were_apart

    def _open(self) -> Snapshot | None:
        if self.folder is None:
            return None
        with self._hosts.failing_together("Another host could not read the checkpoint."):
            snapshot = self.folder.load(self._runner.plan)
        settings = [x for x in self._runner.origin().identity.values() if isinstance(x, str)]
        seen = f"{self.folder.path} {snapshot and snapshot.steps} {settings}"
        if not self._hosts.same(seen):
            raise ValueError(
                "Every host must make the same call, with one `checkpoint` folder that all see."
            )
        return snapshot if snapshot and snapshot.holds_work else None


def continued(plan: Plan, checkpoint: Folder | None, resume: Result | None) -> Plan:
    """The plan of a run that goes on from these, which an earlier release may have begun."""
    inherited = resume.trace.plan.inherited if isinstance(resume, Result) else plan.inherited
    stored = None if checkpoint is None else Checkpoints(checkpoint).manifest()
    return dataclasses.replace(
        plan, inherited=migrations.inherited(stored) if stored else inherited
    )


def _snapshot(result: Result) -> Snapshot:
    if not isinstance(result, Result):
        raise TypeError(f"`resume` must be the result of an earlier call, got {result!r}.")
    # A result that went through a pytree function has lost its origin, and shows only its shapes.
    origin, trace = result.origin or Origin({}), result.trace
    arrays = named_arrays(carry=result.outcome.carry, marks=trace.steps, trace=trace.values)
    work = result.steps, result.observations
    identity = origin.identity | {migrations.INHERITED: trace.plan.inherited}
    return Snapshot("`resume`", identity, *work, arrays | origin.arrays, origin.values)


def _records_in(snapshot: Snapshot, runner: Runner) -> Records:
    marks = snapshot.arrays["marks"].tolist()
    if not marks:
        return {}
    copies = () if runner.replications is None else (runner.replications,)
    trace = snapshot.tree("trace", runner.record_shapes(), (*copies, len(marks)))
    return {
        mark: jax.tree.map(lambda leaf, i=i: np.take(leaf, i, len(copies)), trace)
        for i, mark in enumerate(marks)
    }
