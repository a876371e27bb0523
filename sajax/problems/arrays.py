"""One formula for two uses: traced by JAX, and evaluated by NumPy in float64."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import precision


def module(x: Any) -> Any:
    """`jax.numpy` for a JAX array, and NumPy for anything else."""
    return jnp if isinstance(x, jax.Array) else np


def floats(x: Any) -> Any:
    """A JAX array in its working dtype, and anything else as a NumPy array in float64."""
    return precision.widen(x) if isinstance(x, jax.Array) else np.asarray(x, np.float64)


def like(constant: Any, x: Any) -> Any:
    """A constant as the same kind of array as `x`."""
    return module(x).asarray(constant, x.dtype)


def dot(matrix: Any, x: Any) -> Any:
    """The product of a constant matrix and a vector."""
    return precision.matmul(matrix, x) if isinstance(x, jax.Array) else matrix @ x
