"""Stretches of a run that grow with it, so that the last few make a window which forgets.

Epochs grow fourfold. Blocks are finer: each doubling of the count holds two of them.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")

GROWTH = 4


def epoch_start(count: jax.Array) -> jax.Array:
    """The greatest power of 4 that is at most `count`, and 1 for a count of 0."""
    return 1 << (_log2(count) & ~1)


def epoch_edges(count: jax.Array, dtype: Any) -> jax.Array:
    """The four counts that bound the last three epochs. The newest ends at `count`."""
    start = epoch_start(count - 1).astype(dtype)
    return jnp.stack([start / GROWTH**2, start / GROWTH, start, count.astype(dtype)])


def starts_a_block(count: jax.Array) -> jax.Array:
    """Whether `count` is one of 1, 2, 3, 4, 6, 8, 12, 16, ..."""
    length = 1 << jnp.maximum(_log2(count) - 1, 0)
    return (count > 0) & (count & (length - 1) == 0)


def appended(rows: T, newest: T) -> T:
    """A pytree of stacked rows, with one more at the end."""
    return jax.tree.map(lambda rows, row: jnp.concatenate([rows, row[None]]), rows, newest)


def _log2(count: jax.Array) -> jax.Array:
    return 31 - jax.lax.clz(jnp.maximum(count, 1))
