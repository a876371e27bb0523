"""Epochs: stretches of a run that grow fourfold. The last three make a window that forgets."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")

GROWTH = 4


def epoch_start(count: jax.Array) -> jax.Array:
    """The greatest power of 4 that is at most `count`, and 1 for a count of 0."""
    return 1 << ((31 - jax.lax.clz(jnp.maximum(count, 1))) & ~1)


def epoch_edges(count: jax.Array, dtype: Any) -> jax.Array:
    """The four counts that bound the last three epochs. The newest ends at `count`."""
    start = epoch_start(count - 1).astype(dtype)
    return jnp.stack([start / GROWTH**2, start / GROWTH, start, count.astype(dtype)])


def stack(epochs: tuple[T, ...]) -> T:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *epochs)
