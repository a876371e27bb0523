"""What a run will take, found by tracing one step. Bad input fails here, before compiling."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from sajax.core import trees
from sajax.core.types import Oracle, Params
from sajax.drivers.engine import hints
from sajax.drivers.engine.graph import Graph, equations, widest
from sajax.drivers.engine.primitives import THREADED
from sajax.drivers.job import Carry, Job
from sajax.drivers.plan import Plan, trace_plan
from sajax.drivers.traceable import Traceable


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Profile:
    """The needs of one replication.

    Attributes:
        plan: Its observations.
        step_scalars: The size of the widest array in a step.
        carry_bytes: The size of the parameters and the optimizer's state.
        record_bytes: The size of one record of the trace.
        multiplies_matrices: Whether a step has a product with a matrix that is not tiny.
        uses_threads: Whether steps hand batches to a library that spreads them over the cores.
        is_sharded: Whether the user has spread the parameters or the data over devices.
        has_effects: Whether a step calls back to Python, and so would show if it were run idly.
        is_traced: Whether a function in it has closed over a tracer.
    """

    plan: Plan
    step_scalars: int
    carry_bytes: int
    record_bytes: int
    multiplies_matrices: bool
    uses_threads: bool
    is_sharded: bool
    has_effects: bool
    is_traced: bool


def profile(job: Traceable[Job], params: Params, key: jax.Array) -> Profile:
    # The start is concrete here, so that a method can check it against its bounds.
    jax.eval_shape(lambda: job.get().optimizer.init(params))
    needs = _profile.eval_shape(job, params, key)
    job.settle()
    return dataclasses.replace(needs, is_sharded=needs.is_sharded or _spans_devices((job, params)))


def _spans_devices(tree: object) -> bool:
    arrays = [x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array)]
    return not trees.is_traced(arrays) and any(len(x.sharding.device_set) > 1 for x in arrays)


@jax.jit  # For its cache of traces.
def _profile(traceable: Traceable[Job], params: Params, key: jax.Array) -> Profile:
    job = traceable.get()
    plan = trace_plan(job.optimizer, params)

    def step_and_record(traceable: Traceable[Job], params: Params, key: jax.Array) -> object:
        job = traceable.get()
        carry = job.step(plan, 0, Carry.start(job.optimizer, params), key)
        return carry, job.recorded(carry)

    graph = Graph.trace(step_and_record, traceable, params, key)
    _refuse_frozen_noise(job.oracle, params, key)
    carry = Carry.start(job.optimizer, params)
    return Profile(
        plan=plan,
        step_scalars=widest(graph.operations) * max(plan.costs) // plan.costs[0],
        carry_bytes=trees.nbytes(jax.eval_shape(lambda: carry)),
        record_bytes=trees.nbytes(jax.eval_shape(job.recorded, carry)),
        multiplies_matrices=hints.multiplies_matrices(graph.operations),
        uses_threads=bool(_library_calls(graph)) and _batches_them(job, plan, carry, key),
        is_sharded=_spans_devices(graph.constants),
        has_effects=any(operation.equation.effects for operation in graph.operations),
        is_traced=trees.is_traced(graph.constants),
    )


def _refuse_frozen_noise(oracle: Oracle, params: Params, key: jax.Array) -> None:
    """A draw from NumPy or `random` is made once, while tracing, and then biases every step."""
    first, second = (
        Graph.trace(lambda *args: oracle(*args), params, key).constants.values() for _ in range(2)
    )
    if not all(map(_is_same, first, second)):
        raise TypeError(
            "The oracle changes each time it is traced, as it does if it draws from NumPy or "
            "`random`, and compiling would freeze one draw. Use `jax.random` with its key, or keep "
            "it as it is and use `sajax.Session` or `sajax.minimize_external`."
        )


def _is_same(first: Any, second: Any) -> bool:
    if first is second or trees.is_traced((first, second)):
        return True
    if jax.dtypes.issubdtype(jax.typeof(first).dtype, jax.dtypes.extended):
        return True
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


def _library_calls(graph: Graph) -> list[Any]:
    return [each for each in equations(graph.operations) if each.primitive.name in THREADED]


def _batches_them(job: Job, plan: Plan, carry: Carry, key: jax.Array) -> bool:
    """Under `sequential_vmap`, a library sees one matrix at a time, and needs no other thread."""
    step = jax.vmap(functools.partial(job.step, plan, 0))
    calls = _library_calls(Graph.trace(step, carry.repeated(2), jax.random.split(key)))
    return any(
        call.primitive.name in ("fft", "ffi_call") or call.invars[0].aval.ndim > 2 for call in calls
    )
