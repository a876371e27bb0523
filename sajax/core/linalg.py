"""Factorisations that are safe under `vmap`, and from several threads at once.

On a CPU, LAPACK's batched kernels split a batch over XLA's threads and wait for them, so two such
calls can each wait for ever for the threads that the other holds. These take one matrix at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of arrays that `vmap` turns into a loop. Derivatives go through it both ways."""

    # `sequential_vmap` has no transpose, so derivatives take the function as it is.
    @jax.custom_jvp
    def looped(*arrays: Any) -> Any:
        return sequential_vmap(function)(*arrays)

    looped.defjvp(functools.partial(jax.jvp, function))
    return looped


cholesky = one_at_a_time(lambda matrix: jnp.linalg.cholesky(matrix))
eigh = one_at_a_time(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
qr = one_at_a_time(lambda matrix: tuple(jnp.linalg.qr(matrix)))
solve = one_at_a_time(lambda matrix, right: jnp.linalg.solve(matrix, right))
solve_lower = one_at_a_time(lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True))
