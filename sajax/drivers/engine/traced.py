"""A whole run as one JAX computation, for use under `jit`, `vmap` and `grad`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.core.computation import Computation
from sajax.drivers.engine import loop
from sajax.drivers.job import Block, Carry, Outcome, replication_keys
from sajax.drivers.program import Program

# An outer `vmap` multiplies the memory of a block by a factor that cannot be seen from here.
_BLOCK_SCALARS = 2**10


def run_traced(
    program: Program,
    steps: int,
    replications: int | None,
    marks: Sequence[int],
    plain: bool,
    rows: Any,
) -> tuple[Outcome, Any]:
    """The outcome, and the records with a leading axis of marks.

    The steps are cut into about √steps pieces, each computed again on the way back. So reverse
    mode keeps √steps states and not all of them.
    """
    numbers = None if replications is None else jnp.arange(replications, dtype=jnp.int32)
    keys, plan = replication_keys(program.key, numbers), program.plan
    carry = program.start(program.params, program.oracle_state).replicated(numbers)
    rows = jax.tree.map(lambda x: jnp.asarray(validation.narrowed("data", x[:steps])), rows)
    block = None if rows is None else Block(rows, np.int32(0))
    length = math.isqrt(steps) + 1
    stops = np.unique([*range(length, steps, length), *marks, *plan.starts[1:], steps])
    stops = stops[stops <= steps].astype(np.int32)
    stages = np.array([plan.stage(max(stop - 1, 0)) for stop in stops])

    def advance(whole: Computation, carry: Carry, count: jax.Array) -> tuple[Carry, Any]:
        def step(carry: Carry, key: jax.Array) -> Carry:
            return whole(carry, key, block)

        if plain:
            carry = loop.plain(step, carry, keys, count, length)
        else:
            carry = loop.advance(step, carry, keys, count, loop.Options(_BLOCK_SCALARS, length))
        return carry, jax.vmap(program.record)(carry) if marks else None

    counts, records = np.diff(stops, prepend=np.int32(0)), []
    for stage in np.unique(stages):
        piece = jax.checkpoint(
            functools.partial(advance, program.step(int(stage), block)), prevent_cse=False
        )
        carry, stage_records = jax.lax.scan(piece, carry, counts[stages == stage])
        records.append(stage_records)

    def at_marks(*parts: jax.Array) -> jax.Array:
        chosen = jnp.concatenate(parts)[np.searchsorted(stops, marks)]
        return chosen[:, 0] if replications is None else chosen

    return Outcome.of(carry, replications), jax.tree.map(at_marks, *records)
