"""Monotone operators that are not gradients, and round whose zeros plain iterations circle."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import validation
from sajax.core.types import Params
from sajax.problems.arrays import dot, floats
from sajax.problems.problem import Problem, add_noise


def rotation(sigma: float = 1.0) -> Problem:
    """`A(x, y) = (y, -x)` with Gaussian noise: the bilinear game `min_x max_y x y`.

    >>> from sajax import problems
    >>> problems.rotation().mean_operator([1.0, 2.0])
    array([ 2., -1.])
    """
    return _bilinear(np.ones((1, 1)), np.array([1.0, 0.0]), np.zeros(2), sigma, None)


def matrix_game(sigma: float = 1.0) -> Problem:
    """Rock, paper, scissors with unequal stakes: `min_x max_y xᵀ M y` on two simplices.

    The parameters are x and y end to end, and the operator is `(M y, -Mᵀ x)` with Gaussian
    noise. The only equilibrium has x = y = (1/2, 1/3, 1/6). Use the problem's `projection`.

    >>> from sajax import problems
    >>> problems.matrix_game().solution.round(2)
    array([0.5 , 0.33, 0.17, 0.5 , 0.33, 0.17])
    """
    payoff = np.array([[0.0, 1.0, -2.0], [-1.0, 0.0, 3.0], [2.0, -3.0, 0.0]])
    x0, solution = np.array([0.0, 0.0, 1.0, 0.0, 1.0, 0.0]), np.tile([1 / 2, 1 / 3, 1 / 6], 2)
    return _bilinear(payoff, x0, solution, sigma, _onto_simplices)


def _onto_simplices(params: Params) -> jax.Array:
    players = jnp.reshape(jnp.asarray(params), (2, -1))
    # optax's projection divides floats by integers, which strict promotion would refuse.
    with jax.numpy_dtype_promotion("standard"):
        return jax.vmap(optax.projections.projection_simplex)(players).ravel()


def _bilinear(
    payoff: np.ndarray, x0: np.ndarray, solution: np.ndarray, sigma: float, projection: Any
) -> Problem:
    sigma, zeros = float(validation.non_negative("sigma", sigma)), np.zeros_like(payoff)
    jacobian = np.block([[zeros, payoff], [-payoff.T, zeros]])

    def mean_operator(params: Params) -> Any:
        return dot(jacobian, floats(params))

    operator = add_noise(mean_operator, sigma)
    return Problem(x0, solution, operator, mean_operator=mean_operator, projection=projection)
