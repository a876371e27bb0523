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
_LEAST_GAIN, _MOST_BATCHED_TERMS = 1.25, 2**15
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


def is_best_alone(operations: Sequence[Operation], varying: set[Name]) -> bool:
    """Whether its work is in products of its own matrices, to which a batch would add nothing."""
    total = {True: 0, False: 0}
    for operation in operations:
        is_own = varying.issuperset(operation.inputs) and not operation.parts
        for each, rounds in _with_rounds([operation]):
            total[is_own] += rounds * terms(each.equation)
    return total[True] > max(_MOST_BATCHED_TERMS, 8 * total[False])


def terms(equation: Any) -> int:
    """The multiplications in a matrix product or a convolution, and 0 for anything else."""
    if equation.primitive.name == "dot_general":
        return equation.outvars[0].aval.size * forms.product_sizes(equation)[1]
    if equation.primitive.name == "conv_general_dilated":
        result, kernel = equation.outvars[0].aval, equation.invars[1].aval
        channels = kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
        return result.size * kernel.size // max(channels, 1)
    return 0


def _with_rounds(
    operations: Sequence[Operation], rounds: int = 1
) -> Iterator[tuple[Operation, int]]:
    for operation in operations:
        if not operation.parts:
            yield operation, rounds
        more = _WHILE_ROUNDS if operation.kind == "while" else 1
        for part in operation.parts:
            length = operation.equation.params.get("length", more)
            yield from _with_rounds(part.operations, rounds * length)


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
