"""Fabian's designs, fixed and growing, with the schedules that go with the growing one.

Equation numbers are those of V. Fabian, Stochastic approximation for smooth functions, Ann. Math.
Statist. 40 (1969). `docs/sources.md` gives the corrections.
"""

import bisect
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.core.types import Scalar, pytree, static
from sajax.estimators.stencils import Staged, Stencil

# K m ξ can be a whole number, which rounding must not push up to the next.
_CEILING_SLACK = 1e-12
_LAST_STEP = 2**31 - 1


@pytree
class FabianDesign(Stencil):
    """Fabian's design (2.4). Its tables are NumPy arrays, in float64."""

    pairs: int = static()
    replicates: int = static()

    @property
    def nodes(self) -> np.ndarray:
        """u_i: the positive Chebyshev nodes, from the innermost to 1."""
        m = self.pairs
        return np.cos((m - np.arange(1, m + 1)) * np.pi / (2 * m - 1))

    @property
    def weights(self) -> np.ndarray:
        """v_i: the weight of the difference across each pair."""
        return (-1.0) ** np.arange(self.pairs) * self._importance / (2 * self.pairs - 1)

    @property
    def shares(self) -> np.ndarray:
        """ξ_i: the split of the observations that gives the least variance."""
        return self._importance / (2 * self.pairs * (self.pairs - 1) + 0.5)

    @property
    def counts(self) -> np.ndarray:
        """n_i: how often each point of a pair is observed."""
        ideal = self.replicates * self.pairs * self.shares
        return np.ceil(ideal * (1 - _CEILING_SLACK)).astype(int)

    @property
    def _importance(self) -> np.ndarray:
        return np.append(np.ones(self.pairs - 1), 0.5) / self.nodes**2

    @property
    def size(self) -> int:
        return 2 * int(self.counts.sum())

    @property
    def innermost(self) -> float:
        return float(self.nodes[0])

    def draw(self, key: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
        nodes, weights = np.repeat([self.nodes, self.weights / self.counts], self.counts, axis=1)
        return jnp.array(np.r_[nodes, -nodes], dtype), jnp.array(np.r_[weights, -weights], dtype)


def fabian_design(pairs: int, replicates: int = 1) -> FabianDesign:
    """Fabian's stencil with m pairs of points, which is exact on polynomials of degree 2m.

    The slope at width c is `Σ v_i (ȳ(x + c u_i) - ȳ(x - c u_i)) / c`, where ȳ is the mean of n_i
    observations.

    Args:
        pairs: Their number, m.
        replicates: K, which scales the counts: they sum to about K m.

    Returns:
        A stencil whose `nodes`, `weights` and `counts` are u, v and n.

    >>> import sajax
    >>> design = sajax.fabian_design(2)
    >>> design.nodes.round(3), design.weights.round(3), design.counts
    (array([0.5, 1. ]), array([ 1.333, -0.167]), array([2, 1]))
    """
    return FabianDesign(
        validation.integer("pairs", pairs), validation.integer("replicates", replicates)
    )


def central() -> Stencil:
    """The central difference `(f(x + c ζ) - f(x - c ζ)) / (2c)`: Fabian's design with one pair."""
    return fabian_design(1)


def smoothness(n: Any, xp: Any = jnp) -> Any:
    """s_n of (2.3.3), for steps n from 1. It is undefined below 3, and takes that value there."""
    log_n = xp.log(xp.maximum(n, 3.0))
    return log_n / xp.maximum(xp.log(log_n), 1.0)


def _psi(n: jax.Array) -> jax.Array:
    return jnp.log(jnp.log(jnp.maximum(n, 3.0))) ** 0.25


@functools.cache
def _first_counts() -> tuple[int, ...]:
    """The count of steps before m_n = ceil(s_n / 2) reaches 1, 2, ... float32 cannot place them."""

    def pairs(n: int) -> int:
        return math.ceil(smoothness(n, np) / 2)

    steps = range(1, _LAST_STEP + 1)
    return tuple(bisect.bisect_left(steps, m, key=pairs) for m in range(1, pairs(_LAST_STEP) + 1))


@pytree
class GrowingDesign(Staged):
    replicates: int = static()

    def stages(self) -> dict[int, Stencil]:
        return {
            start: FabianDesign(pairs, self.replicates)
            for pairs, start in enumerate(_first_counts(), start=1)
        }


def growing_design(replicates: int = 1) -> Staged:
    """Fabian's design with m_n = ceil(s_n / 2) pairs at step n.

    It has 2 pairs from step 8, 3 from step 5,504 and 4 from step 24,128,092.
    """
    return GrowingDesign(validation.integer("replicates", replicates))


@pytree
class GrowingStep:
    """a_n = a ψ_n / n, of (2.3.2)."""

    scale: Scalar

    def __call__(self, count: Any) -> jax.Array:
        n = jnp.asarray(count, float) + 1
        return jnp.asarray(self.scale, float) * (_psi(n) / n)


@pytree
class GrowingWidth:
    """c_n = c (n / s_n)^(-1 / (2 (s_n + 1))) / ψ_n: (2.3.2), corrected to fit (3.1.1)."""

    scale: Scalar

    def __call__(self, count: Any) -> jax.Array:
        n = jnp.asarray(count, float) + 1
        s = smoothness(n)
        return jnp.asarray(self.scale, float) * ((n / s) ** (-0.5 / (s + 1)) / _psi(n))
