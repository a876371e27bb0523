"""Regressions on a fixed sample, of which each observation draws some rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.core.types import Params
from sajax.oracles import finite_sum
from sajax.problems.arrays import dot, floats, like, module
from sajax.problems.problem import Problem, gradient_of

_NEWTON_STEPS = 50


def basis_regression(
    dim: int = 5, rows: int = 200, *, batch_size: int | None = 1, seed: int = 0
) -> Problem:
    """Least squares of noisy samples of `exp(t) sin(2πt)` on an orthonormal basis of [0, 1].

    The basis is 1, √2 cos(πt), √2 cos(2πt), ..., and a row's loss is half its squared residual.

    Args:
        dim: The number of basis functions.
        rows: The number of samples, which are evenly spaced. The Hessian is then the identity.
        batch_size: The rows in one observation, as in `finite_sum`.
        seed: For the sample's noise, whose standard deviation is 0.3.

    >>> from sajax import problems
    >>> problems.basis_regression(dim=3).data[0].shape
    (200, 3)
    """
    dim = validation.integer("dim", dim)
    t = (np.arange(validation.integer("rows", rows, least=dim)) + 0.5) / rows
    features = np.cos(np.pi * np.outer(t, np.arange(dim))) * np.r_[1, np.full(dim - 1, 2**0.5)]
    noise = 0.3 * np.random.default_rng(seed).standard_normal(len(t))
    targets = np.exp(t) * np.sin(2 * np.pi * t) + noise
    solution = np.linalg.lstsq(features, targets)[0]
    return _linear_model(_squared_loss, features, targets, solution, batch_size)


def logistic_regression(
    dim: int = 5, rows: int = 1000, *, batch_size: int | None = 1, seed: int = 0
) -> Problem:
    """The maximum likelihood fit to labels 0 and 1, with standard normal features.

    Args:
        dim: The number of features. The true coefficients are evenly spaced in [-1, 1].
        rows: The number of samples.
        batch_size: The rows in one observation, as in `finite_sum`.
        seed: For the sample.

    >>> from sajax import problems
    >>> problems.logistic_regression(dim=3, rows=50_000).solution.round().astype(int)
    array([-1,  0,  1])
    """
    rng, dim = np.random.default_rng(seed), validation.integer("dim", dim)
    features = rng.standard_normal((validation.integer("rows", rows, least=dim), dim))
    chances = _sigmoid(features @ np.linspace(-1, 1, dim))
    labels = (rng.uniform(size=len(chances)) < chances).astype(float)
    solution = _fit_logistic(features, labels)
    return _linear_model(_logistic_loss, features, labels, solution, batch_size)


def _squared_loss(prediction: Any, target: Any) -> Any:
    return (prediction - target) ** 2 / 2


def _logistic_loss(logit: Any, label: Any) -> Any:
    return module(logit).logaddexp(0.0, logit) - label * logit


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logit / 2)) / 2


def _fit_logistic(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    x = np.zeros(features.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = _sigmoid(features @ x)
        if np.all((chances > 0.5) == labels):
            break
        hessian = (features.T * chances * (1 - chances)) @ features
        step = np.linalg.solve(hessian, features.T @ (chances - labels))
        x -= step
        if np.abs(step).max() < 1e-12:
            return x
    raise ValueError("A plane separates this sample, so it has no best fit. Use more `rows`.")


def _linear_model(
    loss: Callable[[Any, Any], Any],
    features: np.ndarray,
    targets: np.ndarray,
    solution: np.ndarray,
    batch_size: int | None,
) -> Problem:
    def objective(params: Params) -> Any:
        x = floats(params)
        return loss(dot(features, x), like(targets, x)).mean()

    def row_loss(x: jax.Array, row: tuple[jax.Array, jax.Array]) -> jax.Array:
        return loss(jnp.sum(like(row[0], x) * x), like(row[1], x))

    def sampled(component: Callable[..., Any]) -> Callable[[Params, jax.Array], jax.Array]:
        oracle = finite_sum(component, (features, targets), batch_size)
        return lambda params, key: oracle(floats(jnp.asarray(params)), key)

    return Problem(
        x0=np.zeros_like(solution),
        solution=solution,
        operator=sampled(jax.grad(row_loss)),
        value=sampled(row_loss),
        objective=objective,
        mean_operator=gradient_of(objective),
        data=(features, targets),
    )
