"""Solving with an estimated Hessian, which need not be positive.

The elimination is written out because LAPACK's batched kernels can deadlock on a CPU when
several replications run side by side.
"""

import jax
import jax.numpy as jnp

from sajax.core import precision, vectors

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
        _, positive = _eliminate(fixed + factor * start * identity)
        return ~positive & (factor * start <= size)  # No eigenvalue is below -size.

    factor = jax.lax.while_loop(too_small, lambda f: _GROWTH * f, jnp.ones((), matrix.dtype))
    system = jnp.column_stack([matrix + 2 * factor * least * identity, vector / unit])
    return _eliminate(system)[0][:, -1]


def _eliminate(system: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Gauss–Jordan elimination, and whether every pivot was positive."""
    rows = jnp.arange(len(system), dtype=jnp.int32)

    def clear_column(system: jax.Array, i: jax.Array) -> tuple[jax.Array, jax.Array]:
        pivot = system[i, i]
        row = system[i][None, :] / pivot
        return jnp.where(rows[:, None] == i, row, system - system[:, i][:, None] * row), pivot

    system, pivots = jax.lax.scan(clear_column, system, rows)
    return system, jnp.all(pivots > 0)
