"""Arithmetic on sizes. Nothing is squared unscaled, so the objective may come in any unit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# A running mean this many times larger than a new reading and its noise belongs to another place.
STALE = 3.0


def dot(left: Any, right: Any) -> jax.Array:
    """The matrix product, in the dtype of whichever factor is not a NumPy table."""
    dtype = (left if isinstance(left, jax.Array) else right).dtype
    return jnp.matmul(jnp.asarray(left, dtype), jnp.asarray(right, dtype), precision="highest")


def hypot(first: jax.Array, second: jax.Array) -> jax.Array:
    """`√(first² + second²)` of two sizes. It compiles to a third of what `jnp.hypot` does."""
    large, small = jnp.maximum(first, second), jnp.minimum(first, second)
    return large * jnp.sqrt(1 + jnp.where(small < large, small / large, 1) ** 2)


def length(values: jax.Array) -> jax.Array:
    """The Euclidean norm of all the entries, in one pass."""
    return jax.lax.reduce(jnp.abs(values).ravel(), np.zeros((), values.dtype), hypot, (0,))


def rms(values: jax.Array) -> jax.Array:
    """The root mean square of all the entries."""
    return length(values) / values.size**0.5


def ratio(top: Any, bottom: jax.Array) -> jax.Array:
    """`top / bottom`, and 0 where `bottom` is 0."""
    return top / jnp.where(bottom == 0, jnp.inf, bottom)


def signal_share(size: jax.Array, noise: Any) -> jax.Array:
    """The share of `size²` that `noise²` does not explain: James and Stein's factor."""
    return jnp.where(size > noise, 1 - ratio(noise, size) ** 2, 0)


def beyond(size: jax.Array, noise: Any) -> jax.Array:
    """`√(size² − noise²)`, or 0."""
    return size * jnp.sqrt(signal_share(size, noise))


def mean(values: jax.Array, where: jax.Array) -> jax.Array:
    """The mean of the chosen entries, or 0 if there are none."""
    return ratio(jnp.sum(jnp.where(where, values, 0)), jnp.sum(where, dtype=values.dtype))


def median(values: jax.Array, where: jax.Array) -> jax.Array:
    """The lower median of the chosen entries, or 0 if there are none."""
    ranks = jnp.sum(where[None, :] & (values[None, :] <= values[:, None]), axis=1)
    upper_half = where & (2 * ranks >= jnp.sum(where))
    return jnp.where(jnp.any(where), jnp.min(jnp.where(upper_half, values, jnp.inf)), 0)


def fresh(old: jax.Array, size: jax.Array) -> jax.Array:
    """A running mean, cut back if a new reading of `size` shows it to be stale."""
    return old * jnp.minimum(1, ratio(STALE * size, rms(old)))


def blend(old: jax.Array, new: jax.Array, gain: jax.Array, noise: Any) -> jax.Array:
    """One step of a running mean, which drops at once what `new` shows to be stale."""
    old = fresh(old, rms(new) + noise)
    return old + gain * (new - old)


def blend_sizes(old: jax.Array, new: jax.Array, gain: Any) -> jax.Array:
    """One step of a running root mean square."""
    return hypot(jnp.sqrt(1 - gain) * old, jnp.sqrt(gain) * new)
