"""Oracles built from data, and from terms that are not smooth."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import batching, health, precision, trees, validation
from sajax.core.types import Params, pytree, static


@pytree
class FiniteSum:
    """An oracle for the mean of `component(params, row)` over data. Build it with `finite_sum`."""

    component: Callable[[Params, Any], Any]
    data: Any
    batch_size: int | None = static()

    def __call__(self, params: Params, key: jax.Array) -> Any:
        if self.batch_size is None:
            return self.full_batch(params)
        rows = jax.random.randint(key, (self.batch_size,), 0, self.rows, jnp.int32)
        return self._mean(params, jax.tree.map(lambda column: column[rows], self.data))

    @property
    def rows(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    def full_batch(self, params: Params, key: jax.Array | None = None) -> Any:
        """The exact mean over all rows. It is an oracle too, and ignores its key."""
        return self._mean(params, self.data)

    def _mean(self, params: Params, batch: Any) -> Any:
        def term(index: jax.Array) -> Any:
            row = jax.tree.map(lambda column: column[index], batch)
            return jax.tree.map(precision.widen, self.component(params, row))

        count = len(jax.tree.leaves(batch)[0])
        total = batching.sum_range(term, count, trees.size(params))
        return jax.tree.map(lambda leaf: leaf / count, total)


def finite_sum(
    component: Callable[[Params, Any], Any], data: Any, batch_size: int | None = 1
) -> FiniteSum:
    """An oracle for `A = mean_i A_i`, which draws its rows uniformly and independently.

    Args:
        component: `(params, row)` to that row's term: a gradient, a subgradient or any operator
            for an operator oracle, and a loss for a value oracle.
        data: An array, or a pytree of arrays, with one row for each index of the first axis.
        batch_size: The rows in one observation, drawn with replacement. None takes them all.

    Returns:
        An oracle `(params, key)`. Its method `full_batch` is the exact mean.

    >>> import jax.numpy as jnp, sajax
    >>> oracle = sajax.finite_sum(lambda x, y: x - y, jnp.array([1.0, 2.0, 6.0]))
    >>> float(oracle.full_batch(0.0))
    -3.0
    """
    validation.require_function("component", component, "params, row")
    # `(xs, ys)` holds two columns even if they are lists, and not the two rows of one matrix.
    has_columns = type(data) is tuple and all(isinstance(column, list) for column in data)
    data = tuple(map(_as_data, data)) if has_columns else _as_data(data)
    validation.count_rows(data)
    if batch_size is not None:
        batch_size = validation.integer("batch_size", batch_size)
    return FiniteSum(component, data, batch_size)


def _as_data(data: Any) -> Any:
    return trees.map_arrays(lambda x: jnp.asarray(x if trees.is_traced(x) else np.array(x)), data)


def subgradient(function: Callable[..., Any]) -> Callable[..., Params]:
    """`jax.grad` for a convex function with kinks.

    JAX already picks a subgradient for `abs` and `maximum`, but gives NaN for a norm at 0. There
    this takes the gradient a few rounding errors away: a limit of gradients is a subgradient.

    >>> import jax.numpy as jnp, sajax
    >>> slope = sajax.subgradient(jnp.linalg.norm)(jnp.zeros(4))  # Any in the unit ball will do.
    >>> round(float(jnp.linalg.norm(slope)), 3)
    1.0
    """
    gradient = jax.grad(function)

    def select(params: Params, *args: Any, **kwargs: Any) -> Params:
        here = gradient(params, *args, **kwargs)
        return jax.lax.cond(
            health.finiteness(here) == 0,
            lambda: here,
            lambda: gradient(_beside(params), *args, **kwargs),
        )

    return select


def _beside(params: Params) -> Params:
    """A point nearby. Neighbours move unequally, or a norm of their differences would stay at 0."""

    def move(index: int, leaf: jax.Array) -> jax.Array:
        # At 0, move just far enough for squares not to underflow.
        least = 4 * float(jnp.finfo(leaf.dtype).tiny) ** 0.5
        unit = jnp.maximum(precision.epsilon(leaf) * jnp.abs(leaf), least)
        units = 1 + (index + jnp.arange(leaf.size)) % 7
        return leaf + unit * units.astype(leaf.dtype).reshape(leaf.shape)

    leaves, structure = jax.tree.flatten(params)
    return jax.tree.unflatten(structure, [move(i, jnp.asarray(x)) for i, x in enumerate(leaves)])
