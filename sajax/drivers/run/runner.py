"""The `Runner` of a JAX oracle: replications, stepped in chunks of a fraction of a second."""

import bisect
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import compiling, trees
from sajax.core.computation import Computation
from sajax.core.types import Params
from sajax.drivers.carry import Carry, Outcome
from sajax.drivers.checkpoint import migrations
from sajax.drivers.checkpoint.identity import MEASURED_TOLERANCE, digest, identify
from sajax.drivers.checkpoint.snapshot import Origin, Snapshot
from sajax.drivers.engine.profile import profile
from sajax.drivers.engine.replicas import replicas_of
from sajax.drivers.hosts import Hosts
from sajax.drivers.loop import Records, Work
from sajax.drivers.program import Program, is_eager
from sajax.drivers.run.checksum import Checksum
from sajax.drivers.run.data import Columns, Part, Stream
from sajax.drivers.step import bound

CHUNK_SECONDS = 0.25
# Nothing is known of an oracle's speed at first, so chunks start short.
_FIRST_CHUNK_STEPS = 8
_MOST_GROWTH = 32


class OracleRunner:
    """Steps the replications of a `Program`.

    Attributes:
        hosts: The processes that take part.
    """

    def __init__(
        self,
        program: Program,
        replications: int | None,
        is_saved: bool,
        plain: bool,
        data: Columns | Stream | None,
    ) -> None:
        self._data, self._last = data, Part(program.first_block, 0)
        self.plan, self.replications, self._program = program.plan, replications, program
        params, key = program.params, program.key
        settings = {"optimizer": program.optimizer, "record": program.given_record}
        traced = {"optimizer": program.settled, "record": program.record}
        self._identity = identify(
            params, key, traced, driver="run", replications=replications, **settings
        )
        for name, given in (("oracle_state", program.oracle_state), ("data", program.batch)):
            if given is not None:
                self._identity[f"the start of {name}"] = digest(given)
        # An oracle that calls Python would count these calls too.
        self._is_sampled = is_saved and not is_eager() and not profile(program).calls_out
        self._sample_name = f"oracle (jax {jax.__version__}, {jax.default_backend()})"
        if self._is_sampled:
            self._identity[self._sample_name] = self._sample(params).tolist()
        self._replicas = replicas_of(program, replications, plain)
        self.hosts = Hosts((self._replicas.spans_devices or is_saved) and jax.process_count() > 1)
        self._replicas.start()
        if isinstance(data, Stream):
            data.is_paced = not self.hosts.several  # Their blocks must end together.
        self._count: int | None = 0
        self._used = Checksum.of(data, 0) if is_saved and data is not None else None

    def work(self) -> Work:
        if self._count is None:  # A chunk was cut short, and may or may not have been kept.
            self._count = int(np.max(self.outcome().carry.count))
        return Work(self._count, self.plan.observations(self._count))

    def outcome(self) -> Outcome:
        return self._replicas.outcome()

    def origin(self) -> Origin:
        arrays = {}
        if self._is_sampled and self._count:
            arrays[self._sample_name] = self._sample_last(self.outcome().carry)
        if self._used is not None and self._used.count == self._count:
            arrays["data"] = self._used.as_array()
        stream = self._data if isinstance(self._data, Stream) else None
        return Origin(self._identity, arrays, stream=stream)

    def record_shapes(self) -> Any:
        return self._program.record.shapes(self._program.carry)

    def load(self, snapshot: Snapshot, marks: Sequence[int]) -> Records:
        copies = () if self.replications is None else (self.replications,)
        program = self._program
        carry = migrations.present_carry(snapshot, program.optimizer, program.carry, copies)
        # Two oracles can agree at the start, as bowls on either side of it do.
        if self._is_sampled and (stored := snapshot.arrays.get(self._sample_name)) is not None:
            size = np.abs([stored, self._identity[self._sample_name]]).max()
            if np.abs(self._sample_last(carry) - stored).max() > MEASURED_TOLERANCE * size:
                raise snapshot.foreign("`oracle` gives other values at the last iterate")
        self._used = self._checked_data(snapshot)
        self._replicas.load(carry)
        self._count = snapshot.steps
        return {}

    def chunks(self, steps: int, marks: Sequence[int]) -> Iterator[Records]:
        """Where the chunks end depends on the machine's speed. The results do not.

        Hosts agree on how long a chunk took, and so end the next one together.
        """
        count, length, first_mark = self.work().steps, _FIRST_CHUNK_STEPS, 0
        while count < steps or first_mark < len(marks):
            part = self._part(count, steps)
            stage = self.plan.stage(count)
            end = min(count + length, steps, part.end, *self.plan.starts[stage + 1 :])
            next_mark = bisect.bisect_right(marks, end)
            passed = marks[first_mark:next_mark]
            if end == count and not passed:
                return  # The data has ended.
            self._replicas.prepare(stage, part.block)
            ahead = (
                None
                if self._data is None
                else functools.partial(self._data.read_ahead, part.end, steps)
            )
            began, self._count = time.perf_counter(), None
            records = self._replicas.advance(
                stage, sorted({*passed, end}), passed, part.block, ahead
            )
            self._count, seconds = end, self.hosts.most(time.perf_counter() - began)
            if self._used is not None and end > count:
                self._used = self._used.extended(part, end)
            if end < part.end or part.block is None:  # A block's last chunk is cut short.
                length = max(int((end - count) * min(CHUNK_SECONDS / seconds, _MOST_GROWTH)), 1)
            count, first_mark = end, next_mark
            yield dict(zip(passed, records, strict=True))

    def last_record(self) -> Records:
        """The record of where it stands, for a run whose end no mark could foresee."""
        carry = self.outcome().carry
        record = self._program.record
        recorded = compiling.jit(_recorded, static_argnums=(2,))
        return {self.work().steps: jax.device_get(recorded(record, carry, self.replications))}

    def _checked_data(self, snapshot: Snapshot) -> Checksum | None:
        """Read the batches that were used once more, and refuse any but those."""
        if self._used is None or self._data is None:
            return None
        stored = snapshot.arrays.get("data")
        if isinstance(self._data, Stream) and self._data.has_begun:  # It is the very same one.
            return None if stored is None else Checksum(snapshot.steps, tuple(stored.tolist()))
        used = Checksum.of(self._data, snapshot.steps)
        if used.count < snapshot.steps:
            raise snapshot.foreign(f"`data` ended after {used.count:,} batches, short of its work")
        if stored is not None and not np.array_equal(stored, used.as_array()):
            raise snapshot.foreign(f"`data` differs within its first {used.count:,} batches")
        return used

    def _part(self, count: int, steps: int) -> Part:
        """The next steps' batches. Once the data has ended, a part that allows no step."""
        if self._data is None:
            return Part(None, steps)
        self._last = self._data.part(count, steps) or Part(self._last.block, count)
        return self._last

    def _sample(self, params: Params) -> np.ndarray:
        program = self._program
        inputs = program.key, program.oracle_state, program.batch
        numbers = _sample(program.oracle(program.batch), params, *inputs)
        return np.nan_to_num(np.asarray(numbers)).astype(np.float64)

    def _sample_last(self, carry: Carry) -> np.ndarray:
        row = ... if self.replications is None else 0
        return self._sample(jax.tree.map(lambda leaf: np.asarray(leaf)[row], carry.params))


def _recorded(record: Computation, carry: Carry, replications: int | None) -> Any:
    return record(carry) if replications is None else jax.vmap(record)(carry)


@compiling.jit
def _sample(
    oracle: Computation, params: Params, key: jax.Array, state: Any, batch: Any
) -> jax.Array:
    """Two numbers from one observation, which tell most oracles apart."""
    value = bound(oracle, state, batch)(params, key)
    value = value if state is None else value[0]
    total = sum(jnp.sum(jnp.asarray(leaf, jnp.float32)) for leaf in jax.tree.leaves(value))
    return jnp.stack([trees.magnitude(value), total])
