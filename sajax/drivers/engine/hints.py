"""Hints to XLA's CPU compiler. They change no result, and other backends get none."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend import core

from sajax.core import compiling
from sajax.drivers.engine.graph import Operation, equations, widest
from sajax.drivers.engine.primitives import SELF_CONTAINED

T = TypeVar("T")

_KERNEL_SCALARS = 2**13
_PARALLEL_SCALARS = 2**19
_SMALL_MATRIX = 2**8


def compiler_options(scalars: int) -> dict[str, Any]:
    """Options for a loop whose steps work on arrays of up to so many scalars."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if scalars < _PARALLEL_SCALARS:  # Handing work to a thread would take longer.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def multiplies_matrices(operations: Sequence[Operation]) -> bool:
    """Whether there is a product large enough to gain from XLA's matrix libraries."""
    return any(
        len(var.aval.shape) > 1 and var.aval.size > _SMALL_MATRIX  # type: ignore[attr-defined]
        for each in equations(operations)
        if each.primitive.name in ("dot_general", "conv_general_dilated")
        for var in each.invars
    )


def fits_one_kernel(operations: Sequence[Operation], batch: int) -> bool:
    """Whether a loop over the operations is small, and needs none of XLA's runtime libraries."""
    plain = all(each.primitive.name in SELF_CONTAINED for each in equations(operations))
    return plain and widest(operations) * batch <= _KERNEL_SCALARS


def may_be_miscompiled(operation: Operation) -> bool:
    """Whether it is a product that XLA may fuse wrongly, as `compiling` tells, unless it is stored.

    A caller's `jit` takes no options from sajax.
    """
    is_double = operation.kind == "dot_general" and operation.operand.dtype == "float64"
    return is_double and multiplies_matrices([operation])


def one_kernel(function: Callable[[T], T], value: T) -> T:
    """Compile a loop into one function. XLA would dispatch each operation, at some 30 ns."""
    if jax.default_backend() != "cpu":
        return function(value)
    closed, result = jax.make_jaxpr(lambda value: function(value), return_shape=True)(value)

    # XLA aborts the process if such a call has an input that it finds no use for. So return them.
    def with_inputs(inputs: Any) -> Any:
        whole = core.jaxpr_as_fun(core.ClosedJaxpr(closed.jaxpr, inputs[0]))
        return whole(*jax.tree.leaves(inputs[1])), inputs[0]

    inputs = list(closed.consts), value
    leaves, _ = compiling.marked_call(
        with_inputs, inputs, inlineable="false", xla_cpu_small_call="true"
    )
    return jax.tree.unflatten(jax.tree.structure(result), leaves)
