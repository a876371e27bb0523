"""Rough counts of vector instructions, from which the engine picks a way to batch a step.

They are read from the shapes and not timed, so that results never depend on a machine's load.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from sajax.drivers.engine import forms
from sajax.drivers.engine.graph import Name, Operation
from sajax.drivers.engine.primitives import HASHING, SELF_CONTAINED

LANES = 16
"""The numbers in one vector."""
_LEAST_GAIN, _MOST_BATCHED_TERMS, _FEW = 1.25, 2**15, 8
_WHILE_ROUNDS, _HASH_COST, _CALL_COST = 8, 20, 30


def gain_of_lanes(operations: Sequence[Operation]) -> float:
    """The cost with a batch along the first axis, over that with full vectors along the last."""
    first, last = 1.0, 1.0
    for operation, rounds in _with_rounds(operations):
        costs = _costs(operation)
        first, last = first + rounds * costs[0], last + rounds * costs[1]
    return first / last


def best_axis(gain: float, size: int) -> int:
    """The axis for a batch of this size. One that is short leaves a part of each vector idle."""
    return -1 if gain * min(size / LANES, 1) > _LEAST_GAIN else 0


def most_alone(operations: Sequence[Operation], varying: set[Name]) -> float:
    """The most replications that are done sooner one after another than as a batch.

    A batch gains by a large matrix that all share, and adds nothing to large products of their own.
    It slows small products down, unless it lies along the lanes.
    """
    total = {True: 0, False: 0}
    for is_own, count in _products(operations, varying):
        total[is_own] += count
    if total[True] > max(_MOST_BATCHED_TERMS, 8 * total[False]):
        return math.inf
    if total[False] > _MOST_BATCHED_TERMS or not any(total.values()):
        return 1
    return min(_LEAST_GAIN * LANES / gain_of_lanes(operations), _FEW)


def terms(equation: Any) -> int:
    """The multiplications in a matrix product or a convolution, and 0 for anything else."""
    if equation.primitive.name == "dot_general":
        return equation.outvars[0].aval.size * forms.product_sizes(equation)[1]
    if equation.primitive.name == "conv_general_dilated":
        result, kernel = equation.outvars[0].aval, equation.invars[1].aval
        channels = kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
        return result.size * kernel.size // max(channels, 1)
    return 0


def _products(operations: Sequence[Operation], varying: set[Name]) -> Iterator[tuple[bool, int]]:
    """For each product, whether both factors vary, and its terms in all rounds."""
    for operation in operations:
        yield varying.issuperset(operation.inputs), terms(operation.equation)
        for part in operation.parts:
            pairs = zip(reversed(part.inputs), reversed(operation.inputs), strict=False)
            sources = [inner for inner, outer in pairs if outer in varying]
            sources += operation.scan_groups(part.inputs)[1] if operation.kind == "scan" else []
            for is_own, count in _products(part.operations, part.downstream(sources)):
                yield is_own, count * _rounds(operation)


def _rounds(operation: Operation) -> int:
    return (
        _WHILE_ROUNDS if operation.kind == "while" else operation.equation.params.get("length", 1)
    )


def _with_rounds(
    operations: Sequence[Operation], rounds: int = 1
) -> Iterator[tuple[Operation, int]]:
    for operation in operations:
        if not operation.parts:
            yield operation, rounds
        for part in operation.parts:
            yield from _with_rounds(part.operations, rounds * _rounds(operation))


def _costs(operation: Operation) -> tuple[float, float]:
    """For one member of a batch along the first axis, and of one along the last."""
    kind, arrays = operation.kind, operation.results
    if kind.startswith(("reduce", "arg")):
        arrays = operation.operands
    shape = getattr(arrays[0], "shape", ()) if arrays else ()
    size, row = math.prod(shape), next((n for n in reversed(shape) if n > 1), 1)
    if kind == "dot_general":
        rows, depth, columns = forms.product_sizes(operation.equation)
        sums, moved = size * depth / LANES, sum(x.size for x in operation.operands)
        last = 3 * sums if depth <= forms.MOST_WRITTEN_TERMS else sums + moved
        return sums + size / max(rows, columns, 1) * _CALL_COST, last
    if kind == "gather":  # Across a batch, each number is fetched by itself.
        return size / 2, size * 2
    if kind.startswith("scatter") and size >= LANES**2:  # The whole table is turned, and back.
        return size / LANES, size * LANES
    if kind not in SELF_CONTAINED:  # A library takes its batch first.
        return size, size * 2
    row = max(size, 1) if kind in HASHING else row
    vectors = size / row * (row // LANES + (row % LANES).bit_count()) if row > 1 else size / LANES
    weight = _HASH_COST if kind in (*HASHING, "erf_inv") else 1
    return weight * vectors, weight * size / LANES
