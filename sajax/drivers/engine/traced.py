"""A whole run as one JAX computation, for use under `jit`, `vmap` and `grad`.

On a CPU it is the engine's. Accelerators and derivatives get plain loops of static length.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.drivers.carry import Carry, Outcome, replication_keys
from sajax.drivers.engine import hints, loop, plain
from sajax.drivers.engine.layout import Tiling
from sajax.drivers.engine.profile import Profile, profile
from sajax.drivers.engine.tiles import Share, Shared, visit_stops
from sajax.drivers.plan import Plan
from sajax.drivers.program import Program
from sajax.drivers.step import Block

# An outer `vmap` multiplies the memory of a block, and turns writes into scatters.
_UNDER_VMAP: dict[str, Any] = {"block_scalars": 2**10, "control": hints.Control.NONE}


def run_traced(
    program: Program,
    steps: int,
    replications: int | None,
    marks: Sequence[int],
    is_plain: bool,
    rows: Any,
) -> tuple[Outcome, Any]:
    """The outcome, and the records with a leading axis of marks."""
    plan, needs = program.plan, profile(program)
    rows = jax.tree.map(lambda x: jnp.asarray(validation.narrowed("data", x[:steps])), rows)
    block = None if rows is None else Block(rows, jnp.int32(0))
    stages = range(plan.stage(max(steps - 1, 0)) + 1)
    inputs = _Inputs(
        program.start(program.params, program.oracle_state),
        [Shared(program.step(i, block), program.record, program.key, block) for i in stages],
    )
    run = _Run(plan, needs, steps, replications, marks)
    if is_plain or plan.is_bulky or needs.calls_out or needs.is_sharded:
        carry, records = run.portable(inputs)
    else:
        carry, records = run.anywhere(inputs)
    records = jax.tree.map(lambda x: x[:, 0] if replications is None else x, records)
    return Outcome.of(carry, replications), records


class _Inputs(NamedTuple):
    """Every array of a run: the start of one replication, and the rest for each stage."""

    start: Carry
    stages: list[Shared]


@dataclasses.dataclass(frozen=True)
class _Run:
    """Each method gives the batch of last carries, and their records if there are marks."""

    plan: Plan
    needs: Profile
    steps: int
    replications: int | None
    marks: Sequence[int]

    def anywhere(self, inputs: _Inputs) -> tuple[Carry, Any]:
        on_cpu = jax.custom_batching.custom_vmap(self.rewritten)

        @on_cpu.def_vmap
        def rule(size: int, are_batched: list[Any], inputs: _Inputs) -> tuple[Any, Any]:
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(are_batched))
            results = jax.vmap(lambda x: self.rewritten(x, **_UNDER_VMAP), axes)(inputs)
            return results, jax.tree.map(lambda _: True, results)

        @jax.custom_jvp
        def whole(inputs: _Inputs) -> tuple[Carry, Any]:
            return jax.lax.platform_dependent(inputs, cpu=on_cpu, default=self.portable)

        whole.defjvp(self._derivative, symbolic_zeros=True)
        return whole(inputs)

    def rewritten(self, inputs: _Inputs, **changes: Any) -> tuple[Carry, Any]:
        tiling = Tiling.for_cpu(self.needs, self.replications or 1)
        options = tiling.options(hints.Control.KERNELS)._replace(**changes)
        numbers = self._numbers(tiling.tile * tiling.tiles)
        carry, stops, records = inputs.start.replicated(numbers), self._stops(self.steps), []
        for shared, some in zip(inputs.stages, self._by_stage(stops), strict=True):
            advance, share = functools.partial(loop.advance, options=options), Share(carry, numbers)
            shared = shared if self.marks else shared._replace(record=lambda _: None)
            carry, kept = visit_stops(
                advance, tiling.tiles, shared, share, jnp.asarray(stops[some])
            )
            records.append(jax.tree.map(lambda x: x[: self.replications].swapaxes(0, 1), kept))
        return jax.tree.map(lambda x: x[: self.replications], carry), self._at_marks(stops, records)

    def portable(self, inputs: _Inputs) -> tuple[Carry, Any]:
        """The steps are cut into pieces, each computed again on the way back.

        So reverse mode keeps about √steps states. A piece that a mark cuts short idles for the
        rest of its length, and they are short enough that this adds an eighth at most.
        """
        length = max(
            min(math.isqrt(self.steps), self.steps // (8 * len(self._stops(self.steps)))), 1
        )
        stops, numbers = self._stops(length), self._numbers(self.replications)

        def piece(shared: Shared, carry: Carry, count: jax.Array) -> tuple[Carry, Any]:
            step, keys = shared.take_step, replication_keys(shared.key, numbers)
            carry = plain.advance_at_most(step, carry, keys, count, length, self.needs.calls_out)
            return carry, jax.vmap(shared.record)(carry) if self.marks else None

        carry, counts, records = inputs.start.replicated(numbers), np.diff(stops, prepend=0), []
        for shared, some in zip(inputs.stages, self._by_stage(stops), strict=True):
            body = jax.checkpoint(functools.partial(piece, shared), prevent_cse=False)
            carry, kept = jax.lax.scan(body, carry, counts[some].astype(np.int32))
            records.append(kept)
        return carry, self._at_marks(stops, records)

    def _derivative(self, primals: tuple[_Inputs], tangents: tuple[_Inputs]) -> Any:
        """That of the plain loop, in only those inputs that vary."""
        structure: Any
        leaves, structure = jax.tree.flatten(primals)
        zero = jax.custom_derivatives.SymbolicZero
        given = {i: x for i, x in enumerate(jax.tree.leaves(tangents)) if not isinstance(x, zero)}

        def portable(varied: dict[int, Any]) -> Any:
            return self.portable(*structure.unflatten(varied.get(*x) for x in enumerate(leaves)))

        return jax.jvp(portable, ({i: leaves[i] for i in given},), (given,))

    def _numbers(self, count: int | None) -> jax.Array | None:
        return None if self.replications is None else jnp.arange(count, dtype=jnp.int32)

    def _stops(self, spacing: int) -> np.ndarray:
        regular = range(max(spacing, 1), self.steps, max(spacing, 1))
        stops = np.unique([*regular, *self.marks, *self.plan.starts[1:], self.steps])
        return stops[stops <= self.steps].astype(np.int32)

    def _by_stage(self, stops: np.ndarray) -> list[np.ndarray]:
        stages = np.array([self.plan.stage(max(stop - 1, 0)) for stop in stops])
        return [stages == stage for stage in range(stages[-1] + 1)]

    def _at_marks(self, stops: np.ndarray, records: list[Any]) -> Any:
        rows = np.searchsorted(stops, self.marks)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[rows], *records)
