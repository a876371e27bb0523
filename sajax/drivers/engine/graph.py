"""A traced function as a flat list of operations, which can be picked apart and run in batches."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend import core

from sajax.drivers.engine import draws

Name: TypeAlias = int


class Batch(NamedTuple):
    """A value with a batch axis. Values that are not wrapped are the same for the whole batch."""

    array: jax.Array


class Operation(NamedTuple):
    equation: core.JaxprEqn
    inputs: list[Name]
    outputs: list[Name]

    def apply(self, *args: Any) -> list[Any]:
        primitive, params = self.equation.primitive, self.equation.params
        with self.equation.ctx.manager:
            if (faster := draws.faster_form(primitive, args, params)) is not None:
                return [faster]
            bound = primitive.get_bind_params(params)
            # Before JAX 0.10, sub-functions came apart from the other parameters.
            functions, params = bound if isinstance(bound, tuple) else ((), bound)
            result = primitive.bind(*functions, *args, **params)
        return result if primitive.multiple_results else [result]


@dataclasses.dataclass
class Graph:
    """The operations of a function of a list of arrays, with nested `jit` calls written out."""

    inputs: list[Name]
    outputs: list[Name]
    operations: list[Operation]
    constants: dict[Name, Any]

    @classmethod
    def trace(cls, function: Callable[..., Any], *args: Any) -> "Graph":
        closed = jax.make_jaxpr(function)(*args)
        names = itertools.count()
        graph = cls([next(names) for _ in closed.in_avals], [], [], {})
        graph.outputs = graph._add(closed, graph.inputs, names.__next__)
        return graph

    def _add(self, closed: Any, inputs: list[Name], new_name: Callable[[], Name]) -> list[Name]:
        def constant(value: Any) -> Name:
            self.constants[name := new_name()] = value
            return name

        def read(atom: Any) -> Name:
            return constant(atom.val) if isinstance(atom, core.Literal) else names[atom]

        names = dict(zip(closed.jaxpr.invars, inputs, strict=True))
        names |= zip(closed.jaxpr.constvars, map(constant, closed.consts), strict=True)
        for equation in closed.jaxpr.eqns:
            operands = list(map(read, equation.invars))
            if equation.primitive is core.primitives.jit_p:
                results = self._add(equation.params["jaxpr"], operands, new_name)
            else:
                results = [new_name() for _ in equation.outvars]
                self.operations.append(Operation(equation, operands, results))
            names |= zip(equation.outvars, results, strict=True)
        return list(map(read, closed.jaxpr.outvars))

    def downstream(self, sources: Iterable[Name], *, effects: bool = False) -> set[Name]:
        """The sources and all that depends on them; with `effects`, on side effects too."""
        found = set(sources)
        for operation in self.operations:
            if found.intersection(operation.inputs) or (effects and operation.equation.effects):
                found.update(operation.outputs)
        return found

    def upstream(
        self,
        targets: Iterable[Name],
        *,
        known: Callable[[Operation], bool] = lambda _: False,
        effects: bool = False,
    ) -> tuple[list[Operation], set[Name]]:
        """The operations that `targets` need, short of those `known`, and the names they touch."""
        needed, operations = set(targets), []
        for operation in reversed(self.operations):
            wanted = needed.intersection(operation.outputs) and not known(operation)
            if wanted or (effects and operation.equation.effects):
                operations.append(operation)
                needed.update(operation.inputs)
        return operations[::-1], needed


def evaluate(
    operations: Sequence[Operation], values: dict[Name, Any], axis: int
) -> dict[Name, Any]:
    """`values` and the results of the operations, with every batch along `axis`.

    One `vmap` round them all would choose the axis itself, and XLA vectorises only the last.
    """
    values = dict(values)
    for operation in operations:
        args = [values[name] for name in operation.inputs]
        axes = [axis if isinstance(arg, Batch) else None for arg in args]
        if axis in axes:
            arrays = [arg.array if isinstance(arg, Batch) else arg for arg in args]
            results = list(map(Batch, jax.vmap(operation.apply, tuple(axes), axis)(*arrays)))
        else:
            results = operation.apply(*args)
        values |= zip(operation.outputs, results, strict=True)
    return values


def widest(operations: Sequence[Operation]) -> int:
    """The most scalars in any result of the operations, or of those nested in them."""

    def of(equation: core.JaxprEqn) -> int:
        inner = [of(each) for jaxpr in _nested(equation) for each in jaxpr.eqns]
        sizes = [math.prod(getattr(var.aval, "shape", ())) for var in equation.outvars]
        return max([1, *inner, *sizes])

    return max([1, *(of(operation.equation) for operation in operations)])


def _nested(equation: core.JaxprEqn) -> list[Any]:
    return [
        value for value in jax.tree.leaves(list(equation.params.values())) if hasattr(value, "eqns")
    ]
