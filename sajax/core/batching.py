"""Loops over an index that are vectorised while that is cheap, and bounded in memory beyond."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import compiling

BATCH_SCALARS = 2**18
"""The most scalars that one vectorised batch holds, unless a single item is larger."""
# Longer sums go in two levels, as a million float32 terms in a row end up 1% off.
_MOST_IN_A_ROW = 2**10


def _batch_size(item_size: int) -> int:
    return max(BATCH_SCALARS // max(item_size, 1), 1)


def map_range(item: Callable[[jax.Array], Any], count: int, item_size: int) -> Any:
    """Stack `item(0), ..., item(count - 1)`, each of which works on `item_size` scalars."""
    indices, batch_size = jnp.arange(count, dtype=jnp.int32), _batch_size(item_size)
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], item(jnp.int32(0)))
    if count <= batch_size:
        return jax.vmap(item)(indices)
    return jax.lax.map(item, indices, batch_size=batch_size if batch_size > 1 else None)


def sum_range(item: Callable[[jax.Array], Any], count: int, item_size: int) -> Any:
    """Add up `item(0), ..., item(count - 1)`, each of which holds `item_size` scalars."""
    length = max(math.isqrt(count), _batch_size(item_size), _MOST_IN_A_ROW)
    if count <= length:
        return _sum_in_a_row(item, count, item_size)

    def block(first: Any, terms: int) -> Any:
        return _sum_in_a_row(lambda index: item(first + index), terms, item_size)

    blocks, rest = divmod(count, length)
    total = _sum_in_a_row(lambda index: block(index * length, length), blocks, length * item_size)
    return jax.tree.map(jnp.add, total, block(count - rest, rest)) if rest else total


def _sum_rows(terms: jax.Array) -> jax.Array:
    """Under a caller's `jit` only this keeps XLA from the unsound fusion that `compiling` names."""
    return (compiling.stored(terms) if terms.dtype == jnp.float64 else terms).sum(0)


def _sum_in_a_row(item: Callable[[jax.Array], Any], count: int, item_size: int) -> Any:
    if count == 1:
        return item(jnp.int32(0))
    if count <= _batch_size(item_size):
        return jax.tree.map(_sum_rows, map_range(item, count, item_size))

    def add(total: Any, index: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, item(index)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(item, jnp.int32(0)))
    return jax.lax.scan(add, zeros, jnp.arange(count, dtype=jnp.int32))[0]
