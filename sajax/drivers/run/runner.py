"""The `Runner` of a JAX oracle: replications, stepped in chunks of a fraction of a second."""

import bisect
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import compiling, trees
from sajax.core.computation import Computation
from sajax.core.types import Params
from sajax.drivers.checkpoint.identity import MEASURED_TOLERANCE, identify
from sajax.drivers.checkpoint.snapshot import Origin, Snapshot
from sajax.drivers.engine.profile import profile
from sajax.drivers.engine.replicas import replicas_of
from sajax.drivers.hosts import Hosts
from sajax.drivers.job import Carry, Outcome
from sajax.drivers.loop import Records, Work
from sajax.drivers.program import Program, is_eager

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
        self, program: Program, replications: int | None, is_saved: bool, plain: bool = False
    ) -> None:
        self.plan, self.replications, self._program = program.plan, replications, program
        params, key = program.params, program.key
        optimizer, record = program.job.optimizer, program.job.record
        self._identity = identify(
            params, key, driver="run", replications=replications, optimizer=optimizer, record=record
        )
        # An oracle that calls Python would count these calls too.
        self._is_sampled = is_saved and not is_eager() and not profile(program).calls_out
        self._sample_name = f"oracle (jax {jax.__version__}, {jax.default_backend()})"
        if self._is_sampled:
            self._identity[self._sample_name] = self._sample(params).tolist()
        self._replicas = replicas_of(program, replications, plain)
        self.hosts = Hosts((self._replicas.spans_devices or is_saved) and jax.process_count() > 1)
        self._replicas.start(params)
        self._count: int | None = 0

    def work(self) -> Work:
        if self._count is None:  # A chunk was cut short, and may or may not have been kept.
            self._count = int(np.max(self.outcome().carry.count))
        return Work(self._count, self.plan.observations(self._count))

    def outcome(self) -> Outcome:
        return self._replicas.outcome()

    def origin(self) -> Origin:
        if not self._is_sampled or not self._count:
            return Origin(self._identity)
        return Origin(self._identity, {self._sample_name: self._sample_last(self.outcome().carry)})

    def record_shapes(self) -> Any:
        return self._program.record.shapes(self._program.carry)

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        copies = () if self.replications is None else (self.replications,)
        carry = snapshot.tree("carry", self._program.carry, copies)
        # Two oracles can agree at the start, as bowls on either side of it do.
        if self._is_sampled and (stored := snapshot.arrays.get(self._sample_name)) is not None:
            size = np.abs([stored, self._identity[self._sample_name]]).max()
            if np.abs(self._sample_last(carry) - stored).max() > MEASURED_TOLERANCE * size:
                raise snapshot.foreign("`oracle` gives other values at the last iterate")
        self._replicas.load(carry)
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

    def _sample(self, params: Params) -> np.ndarray:
        numbers = _sample(self._program.oracle, params, self._program.key)
        return np.nan_to_num(np.asarray(numbers)).astype(np.float64)

    def _sample_last(self, carry: Carry) -> np.ndarray:
        row = ... if self.replications is None else 0
        return self._sample(jax.tree.map(lambda leaf: np.asarray(leaf)[row], carry.params))


@compiling.jit
def _sample(oracle: Computation, params: Params, key: jax.Array) -> jax.Array:
    """Two numbers from one observation, which tell most oracles apart."""
    value = oracle(params, key)
    total = sum(jnp.sum(jnp.asarray(leaf, jnp.float32)) for leaf in jax.tree.leaves(value))
    return jnp.stack([trees.magnitude(value), total])
