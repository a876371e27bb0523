"""A traced function as a flat list of operations, which can be picked apart."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.extend import core

from sajax.core import jaxprs

Name: TypeAlias = int


class Operation(NamedTuple):
    equation: core.JaxprEqn
    inputs: list[Name]
    outputs: list[Name]

    @property
    def kind(self) -> str:
        return self.equation.primitive.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first output."""
        return _shape(self.equation.outvars[0])

    @property
    def operand(self) -> Any:
        """The shape and dtype of the first input."""
        return self.equation.invars[0].aval

    @property
    def must_wait(self) -> bool:
        """Whether it may run only when it is due, and for no batch of steps.

        A callback would show otherwise. A branch would run though not taken, and a loop may be
        endless for a step that never comes.
        """
        return jaxprs.calls_out(self.equation) or jaxprs.decides(self.equation)

    def apply(self, *args: Any) -> list[Any]:
        primitive, params = self.equation.primitive, self.equation.params
        with self.equation.ctx.manager:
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
        closed = jax.make_jaxpr(lambda *args: function(*args))(*args)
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

    def downstream(
        self, sources: Iterable[Name], also: Callable[[Operation], bool] = lambda _: False
    ) -> set[Name]:
        """The sources, the results of the operations that `also` picks, and all that follows."""
        found = set(sources)
        for operation in self.operations:
            if found.intersection(operation.inputs) or also(operation):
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


def equations(operations: Iterable[Operation]) -> Iterator[core.JaxprEqn]:
    """The equations of the operations, and all that are nested in them."""
    return jaxprs.equations(operation.equation for operation in operations)


def widest(operations: Iterable[Operation]) -> int:
    """The most scalars in any result of the operations, or of those nested in them."""
    return max([1, *(math.prod(_shape(v)) for each in equations(operations) for v in each.outvars)])


def _shape(var: core.Var) -> tuple[int, ...]:
    return getattr(var.aval, "shape", ())
