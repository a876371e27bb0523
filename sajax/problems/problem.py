"""What a test problem consists of."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.core.bounds import Bounds
from sajax.core.types import Oracle, Params
from sajax.problems.arrays import floats


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Oracles, a start and the known solution. What does not apply to a problem is None.

    The noise-free functions compute with JAX on JAX arrays, and else with NumPy in float64.

    Attributes:
        x0: The start, a NumPy vector in float64.
        solution: The minimum, root or equilibrium, likewise.
        operator: An operator oracle `(params, key)`.
        value: A value oracle `(params, key)`.
        objective: The mean of `value`, a function of `params` alone.
        mean_operator: The mean of `operator`, likewise.
        sigma: The standard deviation of the noise, if that is additive and Gaussian.
        bounds: `(lower, upper)`, if the solution is sought in a box.
        projection: Onto the feasible set, if that is not a box.
        data: The features and the targets of a regression.
    """

    x0: np.ndarray
    solution: np.ndarray
    operator: Oracle
    value: Oracle | None = None
    objective: Callable[[Params], Any] | None = None
    mean_operator: Callable[[Params], Any] | None = None
    sigma: float | None = None
    bounds: Bounds | None = None
    projection: Callable[[Params], Params] | None = None
    data: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def dim(self) -> int:
        return self.x0.size

    @property
    def minimum(self) -> float:
        """The objective at the solution."""
        return self._exact(self.solution)

    def regret(self, params: Params) -> Any:
        """The objective's excess over its minimum, in float64. Leading axes are kept."""
        return np.apply_along_axis(self._exact, -1, np.asarray(params, np.float64)) - self.minimum

    def squared_error(self, params: Params) -> Any:
        """The squared distance from the solution, in float64. Leading axes are kept."""
        return np.sum((np.asarray(params, np.float64) - self.solution) ** 2, axis=-1)

    def observe(self, params: Params, seed: int | np.random.Generator) -> float:
        """One noisy value by NumPy alone, as an outside simulator would give it."""
        if self.sigma is None:
            raise ValueError("`observe` needs additive noise. Use `value` or `operator` here.")
        return self._exact(params) + self.sigma * np.random.default_rng(seed).standard_normal()

    def _exact(self, params: Params) -> float:
        if self.objective is None:
            raise ValueError("This problem has no objective. Use `squared_error`.")
        with np.errstate(all="ignore"):
            return float(self.objective(np.asarray(params, np.float64)))

    def __repr__(self) -> str:
        oracles = "operator" if self.value is None else "value and operator"
        return f"Problem(dim={self.dim}, {oracles})"


def add_noise(function: Callable[[Params], Any], sigma: float) -> Oracle:
    """An oracle that adds independent Gaussian noise to each number that `function` returns."""

    def oracle(params: Params, key: jax.Array) -> jax.Array:
        exact = function(jnp.asarray(params))
        return exact + float(sigma) * jax.random.normal(key, exact.shape, exact.dtype)

    return oracle


def gradient_of(objective: Callable[[Params], Any]) -> Callable[[Params], jax.Array]:
    """`jax.grad`, for parameters in any form. It always computes with JAX."""
    return lambda params: jax.grad(objective)(floats(jnp.asarray(params)))


def with_noise(objective: Callable[[Params], Any], x0: Any, solution: Any, sigma: float) -> Problem:
    """The problem of minimising `objective`, whose values and gradients have Gaussian noise.

    Args:
        objective: From a vector to a scalar. For `regret` and `observe` to be exact in float64,
            it must compute with NumPy on NumPy arrays.
        x0: The start.
        solution: The minimum.
        sigma: The standard deviation of a value, and of each entry of a gradient.

    >>> from sajax import problems
    >>> bowl = problems.with_noise(lambda x: (x**2).sum(), [1.0, 2.0], [0.0, 0.0], sigma=0.1)
    >>> float(bowl.regret(bowl.x0))
    5.0
    """
    sigma, gradient = float(validation.non_negative("sigma", sigma)), gradient_of(objective)
    return Problem(
        x0=np.array(x0, np.float64),
        solution=np.array(solution, np.float64),
        operator=add_noise(gradient, sigma),
        value=add_noise(objective, sigma),
        objective=objective,
        mean_operator=gradient,
        sigma=sigma,
    )
