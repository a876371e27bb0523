"""What a run will take, read from the trace of one step."""

import dataclasses
from typing import Any

import jax

from sajax.core import compiling, jaxprs, trees
from sajax.core.computation import Computation
from sajax.drivers.carry import Carry
from sajax.drivers.engine import costs, opening
from sajax.drivers.engine.graph import Graph, equations, widest
from sajax.drivers.engine.loop import Step, stages_of
from sajax.drivers.engine.primitives import THREADED
from sajax.drivers.program import Program
from sajax.drivers.step import Block


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Profile:
    """The needs of one replication.

    Attributes:
        step_scalars: The size of the widest array in a step.
        product_terms: The multiplications in its largest matrix product or convolution.
        gain_of_lanes: What it gains to lay replications along the last axis.
        most_alone: Up to how many replications a batch would be no faster than each by itself.
        skips_work: Whether it has a costly branch, which a batch takes if any member does.
        uses_threads: Whether steps hand batches to a library that spreads them over the cores.
        is_sharded: Whether the user has spread the parameters or the data over devices.
        calls_out: Whether a step calls back to Python, and so would show if it were run idly.
    """

    step_scalars: int
    product_terms: int
    gain_of_lanes: float
    most_alone: float
    skips_work: bool
    uses_threads: bool
    is_sharded: bool
    calls_out: bool


def profile(program: Program) -> Profile:
    block, record, prices = program.first_block, program.record, program.plan.costs
    step = program.step(0, block)
    needs = compiling.jit(_profile).eval_shape(step, record, program.carry, program.key, block)
    return dataclasses.replace(
        needs,
        step_scalars=needs.step_scalars * max(prices) // prices[0],
        is_sharded=needs.is_sharded or _spans_devices((step, record, program.params)),
    )


def _profile(
    whole: Computation, record: Computation, carry: Carry, key: jax.Array, block: Block | None
) -> Profile:
    def step(carry: Carry, key: jax.Array) -> Carry:
        return whole(carry, key, block)

    graph = opening.trace(lambda *args: (after := step(*args), record(after)), carry, key)
    move = stages_of(graph, carry).move
    return Profile(
        step_scalars=widest(graph.operations),
        product_terms=max(map(costs.terms, equations(graph.operations)), default=0),
        gain_of_lanes=costs.gain_of_lanes(move),
        most_alone=costs.most_alone(move, graph.downstream(graph.inputs)),
        skips_work=jaxprs.guards(operation.equation for operation in move) > 0,
        uses_threads=bool(_library_calls(graph)) and _batches_them(step, carry, key),
        is_sharded=_spans_devices(graph.constants),
        calls_out=any(jaxprs.calls_out(operation.equation) for operation in graph.operations),
    )


def _spans_devices(tree: object) -> bool:
    arrays = [x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array)]
    return any(len(x.sharding.device_set) > 1 for x in arrays if not trees.is_traced(x))


def _library_calls(graph: Graph) -> list[Any]:
    return [each for each in equations(graph.operations) if each.primitive.name in THREADED]


def _batches_them(step: Step, carry: Carry, key: jax.Array) -> bool:
    """Through `linalg`, a library sees one matrix at a time, and needs no other thread."""
    batch = jax.vmap(lambda: (carry, key), axis_size=2)()
    calls = _library_calls(opening.trace(jax.vmap(step), *batch))
    return any(
        call.primitive.name in ("fft", "ffi_call") or call.invars[0].aval.ndim > 2 for call in calls
    )
