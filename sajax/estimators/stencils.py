"""Stencils: where to observe along a direction, and how to weigh the values into a slope.

With nodes u and weights w, the slope of f along ζ at width c is `Σ w f(x + c u ζ) / c`.
"""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core.types import pytree, static


class Stencil(abc.ABC):
    """Nodes in [-1, 1], with weights that sum to 0."""

    shares_centre = False
    """Whether the first node is 0, and is observed once for all of a step's directions."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of nodes. One that is observed twice counts twice."""

    @abc.abstractmethod
    def draw(self, key: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
        """The nodes and the weights for one direction."""

    @property
    def innermost(self) -> float:
        """The smallest node that the floats must resolve."""
        return 1.0


class Staged(abc.ABC):
    """Stencils that take over from one another as the steps go by."""

    @abc.abstractmethod
    def stages(self) -> dict[int, Stencil]:
        """Each stencil under the count of steps before it, from 0 upwards."""


@pytree
class OneSided(Stencil):
    shares_centre = True
    size = 2

    def draw(self, key: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
        return jnp.array([0, 1], dtype), jnp.array([-1, 1], dtype)


# K(r) for each order, as coefficients of r, r³ and r⁵.
_KERNELS = {
    1: np.array([3.0]),
    3: 15 / 4 * np.array([5.0, -7.0]),
    5: 105 / 64 * np.array([35.0, -126.0, 99.0]),
}


@pytree
class SmoothingKernel(Stencil):
    order: int = static()
    size = 2
    innermost = 0.25  # Smaller nodes are drawn too, but carry little weight.

    def draw(self, key: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
        r = jax.random.uniform(key, (), dtype, -1, 1)
        kernel = sum(float(c) * r ** (2 * i + 1) for i, c in enumerate(_KERNELS[self.order]))
        sides = jnp.array([1, -1], dtype)
        return r * sides, kernel / 2 * sides


def one_sided() -> Stencil:
    """The forward difference `(f(x + c ζ) - f(x)) / c`.

    The centre is observed once a step, so n directions cost n + 1 observations. The bias is of
    order c along coordinates.
    """
    return OneSided()


def smoothing_kernel(order: int = 1) -> Stencil:
    """The difference `K(r) (f(x + c r ζ) - f(x - c r ζ)) / (2c)`, for r uniform on [-1, 1].

    The kernel has `E[r K] = 1`, and `E[r^j K] = 0` for odd j from 3 to `order`. So two
    observations give a slope whose bias is of order `c^(order + 1)`.

    Args:
        order: 1, 3 or 5.
    """
    if order not in _KERNELS:
        raise ValueError(f"`order` must be 1, 3 or 5, got {order!r}.")
    return SmoothingKernel(int(order))
