"""Pytrees as single vectors, for the methods that need lengths, angles or matrices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from sajax.core import precision, trees
from sajax.core.types import Params


def ravel(tree: Any, like: Params = None) -> jax.Array:
    """The entries end to end, with the shapes and the widest working dtype of `like` or `tree`."""
    like = tree if like is None else like
    dtype = precision.widest_dtype(like)

    def fit(leaf: Any, model: Any) -> jax.Array:
        return jnp.broadcast_to(jnp.asarray(leaf, dtype), jnp.shape(model))

    return ravel_pytree(jax.tree.map(fit, tree, like))[0]


def unravel(vector: jax.Array, like: Params) -> Params:
    """The inverse of `ravel`: a pytree with the shapes and the working dtypes of `like`."""
    _, split = ravel_pytree(jax.tree.map(lambda leaf: jnp.zeros_like(leaf, vector.dtype), like))
    return jax.tree.map(
        lambda leaf, model: leaf.astype(precision.working_dtype(model)), split(vector), like
    )


def restore(vector: jax.Array, like: Params) -> Params:
    """`unravel`, in the very dtypes of `like`."""
    return trees.cast_like(unravel(vector, like), like)


def ratio(top: jax.Array | float, bottom: jax.Array, otherwise: float = 0.0) -> jax.Array:
    """`top / bottom` where `bottom` is positive."""
    return jnp.where(bottom > 0, top / jnp.where(bottom > 0, bottom, 1), otherwise)


def largest(vector: jax.Array) -> jax.Array:
    """The largest size of an entry, or 1 if all are 0: a divisor that keeps squares in range."""
    size = jax.lax.stop_gradient(jnp.max(jnp.abs(vector)))
    return jnp.where(size > 0, size, 1)


def length(vector: jax.Array) -> jax.Array:
    """The norm of all entries. It overflows only if the result must, and has a slope at 0."""
    unit = largest(vector)
    square = jnp.sum((vector / unit) ** 2)
    return jnp.where(square == 0, 0, unit * jnp.sqrt(jnp.where(square == 0, 1, square)))


def along(vector: jax.Array, direction: jax.Array) -> jax.Array:
    """The multiple of `direction` that is nearest to `vector`, and 0 if there is no direction."""
    unit = largest(direction)
    direction = direction / unit
    square = jnp.sum(direction**2)
    return jnp.sum(vector / unit * direction) / jnp.where(square == 0, 1, square)
