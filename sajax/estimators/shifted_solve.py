"""Solving with an estimated Hessian, which need not be positive."""

import jax
import jax.numpy as jnp

from sajax.core import linalg, precision, vectors

_GROWTH = 4.0


def solve_shifted(matrix: jax.Array, vector: jax.Array, least: jax.Array) -> jax.Array:
    """`(matrix + 2σ I)⁻¹ vector`, for about the least σ ≥ `least` with `matrix + σ I` positive.

    So no eigenvalue of the matrix that is inverted is below σ.
    """
    unit = vectors.largest(jnp.append(matrix, least))
    matrix, size = matrix / unit, len(vector)
    identity = jnp.eye(size, dtype=matrix.dtype)
    least = jnp.maximum(least / unit, 2 * precision.epsilon(matrix) * size)
    fixed, start = jax.lax.stop_gradient((matrix, least))

    def too_small(factor: jax.Array) -> jax.Array:
        positive = jnp.isfinite(linalg.cholesky(fixed + factor * start * identity)).all()
        return ~positive & (factor * start <= size)  # No eigenvalue is below -size.

    factor = jax.lax.while_loop(too_small, lambda f: _GROWTH * f, jnp.ones((), matrix.dtype))
    return linalg.solve(matrix + 2 * factor * least * identity, vector / unit)
