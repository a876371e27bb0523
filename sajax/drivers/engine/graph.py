"""A traced function as a flat list of operations, which can be picked apart."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from jax.extend import core

from sajax.core import jaxprs

Name: TypeAlias = int
Values: TypeAlias = dict[Name, Any]


class Operation(NamedTuple):
    """An equation. The `parts` of a loop or a branch are its functions, if they were opened."""

    equation: core.JaxprEqn
    inputs: list[Name]
    outputs: list[Name]
    parts: tuple["Graph", ...] = ()

    @property
    def kind(self) -> str:
        return self.equation.primitive.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first output."""
        return self.results[0].shape

    @property
    def operands(self) -> list[Any]:
        """The shapes and dtypes of the inputs."""
        return [var.aval for var in self.equation.invars]

    @property
    def results(self) -> list[Any]:
        """The shapes and dtypes of the outputs."""
        return [var.aval for var in self.equation.outvars]

    def apply(self, *args: Any) -> list[Any]:
        primitive, params = self.equation.primitive, self.equation.params
        with self.equation.ctx.manager:
            bound = primitive.get_bind_params(params)
            # Before JAX 0.10, sub-functions came apart from the other parameters.
            functions, params = bound if isinstance(bound, tuple) else ((), bound)
            result = primitive.bind(*functions, *args, **params)
        return result if primitive.multiple_results else [result]

    def scan_groups(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """What stands for a scan's inputs, as constants, carry and rows. Rows lose an axis."""
        body = self.equation.params["jaxpr"]
        rows = sum(a.ndim > b.ndim for a, b in zip(self.operands, body.in_avals, strict=True))
        carry = sum(a.ndim == b.ndim for a, b in zip(self.results, body.out_avals, strict=True))
        end = len(inputs) - rows
        return list(inputs[: end - carry]), list(inputs[end - carry : end]), list(inputs[end:])

    def while_groups(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The same for a `while`: the constants of its test, those of its body, and the carry."""
        first, end = self.equation.params["cond_nconsts"], len(inputs) - len(self.outputs)
        return list(inputs[:first]), list(inputs[first:end]), list(inputs[end:])


@dataclasses.dataclass
class Graph:
    """The operations of a function of a list of arrays. `opening.trace` makes one."""

    inputs: list[Name]
    outputs: list[Name]
    operations: list[Operation]
    constants: Values

    def call(
        self, args: Sequence[Any], evaluate: Callable[[list[Operation], Values], Values]
    ) -> list[Any]:
        """The outputs for these inputs. `evaluate` adds the operations' results to some values."""
        inputs = dict(zip(self.inputs, args, strict=True))
        values = evaluate(self.operations, self.constants | inputs)
        return [values[name] for name in self.outputs]

    def downstream(
        self, sources: Iterable[Name], also: Callable[[Operation], bool] = lambda _: False
    ) -> set[Name]:
        """The sources, the results of the operations that `also` picks, and all that follows."""
        found = set(sources)
        for operation in self.operations:
            if found.intersection(operation.inputs) or also(operation):
                found.update(operation.outputs)
        return found

    def ever_downstream(
        self,
        following: Mapping[Name, Name],
        sources: Iterable[Name],
        also: Callable[[Operation], bool] = lambda _: False,
    ) -> set[Name]:
        """The same for the body of a loop, in which some inputs have a `following` value."""
        found = self.downstream(sources, also)
        more = {name for name, after in following.items() if after in found} - found
        return self.ever_downstream(following, found | more) if more else found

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


def as_written(operations: Iterable[Operation], values: Values) -> Values:
    """`values`, and the results of the operations."""
    values = dict(values)
    for operation in operations:
        results = operation.apply(*(values[name] for name in operation.inputs))
        values |= zip(operation.outputs, results, strict=True)
    return values


def equations(operations: Iterable[Operation]) -> Iterator[core.JaxprEqn]:
    """The equations of the operations and all that are nested in them, as they will be run."""
    for operation in operations:
        if not operation.parts:
            yield from jaxprs.equations([operation.equation])
            continue
        yield operation.equation
        for part in operation.parts:
            yield from equations(part.operations)


def kinds(operations: Iterable[Operation]) -> set[str]:
    return {each.primitive.name for each in equations(operations)}


def widest(operations: Iterable[Operation]) -> int:
    """The most scalars in any result of the operations, or of those nested in them."""
    results = (var.aval for each in equations(operations) for var in each.outvars)
    return max([1, *(math.prod(getattr(result, "shape", ())) for result in results)])
