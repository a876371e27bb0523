"""A run under way: where it begins, its chunks, its saves, and what Ctrl-C leaves of it."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import trees
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import Checkpoints, Folder, Snapshot, named_arrays
from sajax.drivers.checkpoint.identity import Identity, Origin
from sajax.drivers.engine.layout import Layout
from sajax.drivers.engine.replicas import Replicas
from sajax.drivers.hosts import Hosts, held_interrupt
from sajax.drivers.job import Carry, Job
from sajax.drivers.profile import Profile
from sajax.drivers.recording import Trace, kept_records
from sajax.drivers.result import RunResult
from sajax.drivers.run.chunks import chunks
from sajax.drivers.stopping import Stopper
from sajax.drivers.traceable import Traceable


class Course:
    """Takes a `Replicas` from the start, or from earlier work, to a `RunResult`."""

    def __init__(
        self,
        job: Traceable[Job],
        needs: Profile,
        params: Params,
        key: jax.Array,
        replications: int | None,
        folder: Folder | None,
        interval: float,
    ) -> None:
        self._job, self._needs, self._replications = job, needs, replications
        optimizer, _, record = job.get()
        settings = {"replications": replications, "optimizer": optimizer, "record": record}
        self._origin = Origin(params, key, {"driver": "run", **settings})
        layout = Layout.choose(replications or 1, needs, params)
        self._replicas = Replicas(job, needs.plan, key, replications, layout)
        is_shared = layout.mesh is not None or folder is not None
        self._hosts = Hosts(is_shared and jax.process_count() > 1)
        self._folder = None if folder is None else Checkpoints(folder, interval)
        self._identity: Identity = {}
        self._count, self._saved = 0, 0
        self._records: dict[int, Any] = {}

    def begin(self, resume: RunResult | None, steps: int, marks: Sequence[int]) -> None:
        """Stand at the start, or where the folder or `resume` stands, whichever got further."""
        earlier = [] if resume is None else [_snapshot(resume)]
        if self._folder is not None:
            earlier += self._open(self._folder)
        for snapshot in earlier:
            snapshot.check(self._identity or self._origin.identity, steps)
            carry, records = self._unpack(snapshot)
            if snapshot.steps > self._count:
                self._replicas.load(carry)
                self._count = snapshot.steps
                self._records = kept_records(records, marks, snapshot.steps)
        if self._count == 0:
            self._replicas.start(self._origin.params)

    def finish(
        self,
        steps: int,
        marks: Sequence[int],
        report: Callable[[int], None],
        stopper: Stopper | None = None,
    ) -> RunResult:
        """Go on to `steps` or until stopped, and `report` the observations made on the way."""
        try:
            if stopper is not None:
                return self._finish_early(steps, marks, report, stopper)
            self._advance(steps, marks, report)
            return self._save()
        except KeyboardInterrupt as interrupt:
            if not self._hosts.several:  # They have saved together already, or never can.
                self._with_result(interrupt)
            raise

    def _finish_early(
        self, steps: int, marks: Sequence[int], report: Callable[[int], None], stopper: Stopper
    ) -> RunResult:
        for check in stopper.checks(self._count, steps):
            self._advance(check, [mark for mark in marks if mark <= check], report)
            self._count = check
            if stopper.is_done(self._replicas.outcome()):
                break
        assert stopper.outcome is not None
        result = dataclasses.replace(
            self._save(), _outcome=stopper.outcome, precise=stopper.precise
        )
        object.__setattr__(result, "_origin", self._origin)
        return result

    def _advance(self, steps: int, marks: Sequence[int], report: Callable[[int], None]) -> None:
        plan, hosts = self._needs.plan, self._hosts
        ahead = [mark for mark in marks if mark >= self._count and mark not in self._records]
        # One host that stopped by itself would leave the others waiting.
        holding: Any = held_interrupt() if hosts.several else contextlib.nullcontext()
        with holding as interrupted:
            for chunk in chunks(self._replicas, plan, self._count, steps, ahead, hosts.most):
                self._records |= chunk.records
                report(plan.observations(chunk.end))
                if hosts.most(bool(interrupted)):
                    raise self._with_result(KeyboardInterrupt())
                if self._folder is not None and hosts.most(self._folder.is_due()):
                    self._save()

    def _with_result(self, interrupt: KeyboardInterrupt) -> KeyboardInterrupt:
        interrupt.result = self._save()  # type: ignore[attr-defined]
        interrupt.add_note("Its `result` holds what was done: pass that to `run` as `resume=`.")
        return interrupt

    def _save(self) -> RunResult:
        """The result so far, which also goes to the folder if it is news there."""
        result = self._result()
        if self._folder is not None and result.steps > self._saved:
            with self._hosts.failing_together("The first host could not save the checkpoint."):
                if self._hosts.leads:
                    self._folder.save(self._identity, result.steps, _arrays(result))
            self._folder.postpone()
            self._saved = result.steps
        return result

    def _result(self) -> RunResult:
        plan, outcome = self._needs.plan, self._replicas.outcome()
        steps = int(np.asarray(outcome.carry.count).flat[0])
        by_mark = self._records
        records = jax.tree.map(lambda *x: np.stack(x), *by_mark.values()) if by_mark else None
        trace = Trace.of(records, list(by_mark), plan, self._replications is not None)
        result = RunResult(outcome, trace, steps, plan.observations(steps), self._replications)
        object.__setattr__(result, "_origin", self._origin)
        return result

    def _open(self, folder: Checkpoints) -> list[Snapshot]:
        self._identity = dict(self._origin.identity)
        if not self._needs.has_effects:  # Or the oracle would count one call too many.
            sample = _sample(self._job, self._origin.params, self._origin.key)
            where = f"jax {jax.__version__}, {jax.default_backend()}"
            self._identity[f"oracle ({where})"] = np.nan_to_num(np.asarray(sample)).tolist()
        with self._hosts.failing_together("Another host could not read the checkpoint."):
            snapshot = folder.load()
        self._saved = 0 if snapshot is None else snapshot.steps
        if not self._hosts.same(f"{folder.folder} {self._saved} {self._origin.identity}"):
            raise ValueError(
                "Every host must make the same call, with one `checkpoint` folder that all see."
            )
        return [] if snapshot is None else [snapshot]

    def _unpack(self, snapshot: Snapshot) -> tuple[Carry, dict[int, Any]]:
        """The carry of a snapshot, and its record at each mark."""
        job, copies = self._job.get(), () if self._replications is None else (self._replications,)
        like = jax.eval_shape(lambda x: Carry.start(job.optimizer, x), self._origin.params)
        carry, marks = snapshot.tree("carry", like, copies), snapshot.arrays["marks"].tolist()
        if not marks:
            return carry, {}
        record = jax.eval_shape(lambda carry: jax.device_put(job.recorded(carry)), like)
        trace = snapshot.tree("trace", record, (*copies, len(marks)))
        return carry, {
            mark: jax.tree.map(lambda leaf, i=i: np.take(leaf, i, len(copies)), trace)
            for i, mark in enumerate(marks)
        }


def _arrays(result: RunResult) -> dict[str, np.ndarray]:
    trace = result.trace
    return named_arrays(carry=result._outcome.carry, marks=trace.steps, trace=trace.values)


def _snapshot(result: RunResult) -> Snapshot:
    if not isinstance(result, RunResult):
        raise TypeError(f"`resume` must be the result of an earlier `run`, got {result!r}.")
    # A result that went through a pytree function has lost its origin, and shows only its shapes.
    identity = {} if result._origin is None else result._origin.identity
    return Snapshot("`resume`", identity, result.steps, _arrays(result))


@jax.jit
def _sample(job: Traceable[Job], params: Params, key: jax.Array) -> jax.Array:
    """Two numbers from one observation at the start, which tell most oracles apart."""
    value = job.get().oracle(params, key)
    total = sum(jnp.sum(jnp.asarray(leaf, jnp.float32)) for leaf in jax.tree.leaves(value))
    return jnp.stack([trees.magnitude(value), total])
