"""Hints to XLA's CPU compiler. They change no result, and other backends get none."""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend import core

from sajax.core import compiling, jaxprs
from sajax.drivers.engine import forms
from sajax.drivers.engine.graph import Operation
from sajax.drivers.engine.primitives import CONTAINERS, SELF_CONTAINED

T = TypeVar("T")

_SMALL_MATRIX = 2**8


class Control(enum.Enum):
    """How much say sajax has in how a loop is compiled."""

    NONE = "A caller's `vmap` will change the operations, so no loop can be made one kernel."
    KERNELS = "Small loops can be made one kernel, under a `jit` that has XLA's default options."
    OPTIONS = "XLA also has the `compiler_options`, and compiles small matrix products in place."


def compiler_options(control: Control) -> dict[str, Any]:
    """Options for a loop of steps."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if control is not Control.OPTIONS:
        return options
    passes = [
        "cpu-parallel-task-assigner",  # Handing work to a thread would take longer.
        "tree_reduction_rewriter",  # It cuts a sum into windows, and adds one number at a time.
    ]
    return options | {
        "xla_disable_hlo_passes": ",".join(passes),
        "xla_cpu_multi_thread_eigen": False,
    }


def may_be_miscompiled(operation: Operation) -> bool:
    """Whether it is a product that XLA may fuse wrongly, as `compiling` tells, unless it is stored.

    A caller's `jit` takes no options from sajax.
    """
    if operation.kind != "dot_general" or operation.operands[0].dtype != "float64":
        return False
    return any(x.ndim > 1 and x.size > _SMALL_MATRIX for x in operation.operands)


def as_one_kernel(loop: Callable[[Any], T], start: Any, control: Control) -> T:
    """Compile a loop into one function if it can be. XLA dispatches each operation, at 30 ns."""
    if control is Control.NONE or jax.default_backend() != "cpu":
        return loop(start)
    closed, result = jax.make_jaxpr(lambda start: loop(start), return_shape=True)(start)

    def call(inputs: Any) -> list[Any]:
        whole = core.jaxpr_as_fun(core.ClosedJaxpr(closed.jaxpr, inputs[0]))
        return whole(*jax.tree.leaves(inputs[1]))

    inputs = list(closed.consts), start
    leaves = _kernel(call, inputs) if _fits_one_kernel(closed, control) else call(inputs)
    return jax.tree.unflatten(jax.tree.structure(result), leaves)


def _kernel(function: Callable[[Any], Any], inputs: Any) -> Any:
    """XLA aborts the process if a kernel has an input that it finds no use for.

    So the inputs are returned too, and barriers keep it from folding them in or dropping them.
    """
    barrier = jax.lax.optimization_barrier
    marks = {"inlineable": "false", "xla_cpu_small_call": "true"}
    both = compiling.marked_call(lambda x: barrier((function(x), x)), barrier(inputs), **marks)
    return barrier(both)[0]


def _fits_one_kernel(closed: Any, control: Control) -> bool:
    """Whether its arrays are small, and XLA will hand none of its work to a library."""
    equations = list(jaxprs.equations(closed.eqns))
    barriers = [each for each in equations if each.primitive.name == "optimization_barrier"]
    shielded = {id(var) for barrier in barriers for var in barrier.outvars}

    def fits(equation: Any) -> bool:
        kind, first = equation.primitive.name, [var.aval for var in equation.invars[:1]]
        if kind in CONTAINERS:
            return True
        if any(var.aval.size > forms.MOST_KERNEL_SCALARS for var in equation.outvars):
            return False
        if kind in forms.REDUCTIONS and control is not Control.OPTIONS:
            return first[0].size < forms.LIBRARY_SCALARS or first[0].dtype == "int32"
        if kind == "dot_general":  # Of products of matrices, only those of `forms` will do.
            is_form = forms.is_in_place(equation) and {*map(id, equation.invars)} <= shielded
            return forms.is_by_vector(equation) or (is_form and control is Control.OPTIONS)
        return kind in SELF_CONTAINED

    return all(map(fits, equations))
