"""The `Runner` of a JAX oracle: replications, stepped in chunks of a fraction of a second."""

import bisect
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import trees
from sajax.core.types import Params
from sajax.drivers.checkpoint.identity import identify
from sajax.drivers.checkpoint.snapshot import Origin, Snapshot
from sajax.drivers.engine.layout import Layout
from sajax.drivers.engine.replicas import Replicas
from sajax.drivers.hosts import Hosts
from sajax.drivers.job import Carry, Job, Outcome
from sajax.drivers.loop import Records, Work
from sajax.drivers.profile import Profile
from sajax.drivers.traceable import Traceable

CHUNK_SECONDS = 0.25
# Nothing is known of an oracle's speed at first, so chunks start short.
_FIRST_CHUNK_STEPS = 8
_MOST_GROWTH = 32


class OracleRunner:
    """Steps the replications of a job.

    Attributes:
        hosts: The processes that take part.
    """

    def __init__(
        self,
        job: Traceable[Job],
        needs: Profile,
        params: Params,
        key: jax.Array,
        replications: int | None,
        is_saved: bool,
    ) -> None:
        self.plan, self.replications = needs.plan, replications
        self._job, self._params = job, params
        optimizer, _, record = job.get()
        self._identity = identify(
            params, key, driver="run", replications=replications, optimizer=optimizer, record=record
        )
        if is_saved and not needs.has_effects:  # Or the oracle would count one call too many.
            sample = np.nan_to_num(np.asarray(_sample(job, params, key))).tolist()
            self._identity[f"oracle (jax {jax.__version__}, {jax.default_backend()})"] = sample
        layout = Layout.choose(replications or 1, needs, params)
        self.hosts = Hosts((layout.mesh is not None or is_saved) and jax.process_count() > 1)
        self._replicas = Replicas(job, needs.plan, key, replications, layout)
        self._replicas.start(params)
        self._count: int | None = 0

    def work(self) -> Work:
        if self._count is None:  # A chunk was cut short, and may or may not have been kept.
            self._count = int(np.max(self.outcome().carry.count))
        return Work(self._count, self.plan.observations(self._count))

    def outcome(self) -> Outcome:
        return self._replicas.outcome()

    def origin(self) -> Origin:
        return Origin(self._identity)

    def record_shapes(self) -> Any:
        job = self._job.get()
        return jax.eval_shape(lambda x: jax.device_put(job.recorded(x)), self._carry_shapes())

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        copies = () if self.replications is None else (self.replications,)
        self._replicas.load(snapshot.tree("carry", self._carry_shapes(), copies))
        self._count = snapshot.steps
        return {}

    def chunks(self, steps: int, marks: Sequence[int]) -> Iterator[Records]:
        """Where the chunks end depends on the machine's speed. The results do not.

        Hosts agree on how long a chunk took, and so end the next one together.
        """
        count, length, first_mark = self.work().steps, _FIRST_CHUNK_STEPS, 0
        while count < steps or first_mark < len(marks):
            stage = self.plan.stage(count)
            end = min(count + length, steps, *self.plan.starts[stage + 1 :])
            next_mark = bisect.bisect_right(marks, end)
            passed = marks[first_mark:next_mark]
            self._replicas.prepare(stage)
            began, self._count = time.perf_counter(), None
            records = self._replicas.advance(stage, sorted({*passed, end}), passed)
            self._count, seconds = end, self.hosts.most(time.perf_counter() - began)
            length = max(int((end - count) * min(CHUNK_SECONDS / seconds, _MOST_GROWTH)), 1)
            count, first_mark = end, next_mark
            yield dict(zip(passed, records, strict=True))

    def _carry_shapes(self) -> Carry:
        return jax.eval_shape(lambda x: Carry.start(self._job.get().optimizer, x), self._params)


@jax.jit
def _sample(job: Traceable[Job], params: Params, key: jax.Array) -> jax.Array:
    """Two numbers from one observation at the start, which tell most oracles apart."""
    value = job.get().oracle(params, key)
    total = sum(jnp.sum(jnp.asarray(leaf, jnp.float32)) for leaf in jax.tree.leaves(value))
    return jnp.stack([trees.magnitude(value), total])
