"""Quantiles of a stream: the smallest problems whose observations are not smooth."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.core.bounds import Bounds
from sajax.core.types import Params
from sajax.problems.arrays import floats, module
from sajax.problems.problem import Problem, gradient_of


def streaming_quantile(level: float = 0.9) -> Problem:
    """A quantile of the standard exponential distribution, from one draw Y at a time.

    The operator is `1{Y ≤ x} - level`, a subgradient of the pinball loss, which is the value. The
    solution is `-log(1 - level)`, where the density is `1 - level`.

    >>> from sajax import problems
    >>> problems.streaming_quantile(0.5).solution.round(3)
    array([0.693])
    """
    level = float(validation.number("level", level, "between 0 and 1", lambda x: (x > 0) & (x < 1)))
    return _asymmetric_loss(over=1 - level, under=level, mean=1.0, bounds=None)


def newsvendor(price: float = 5.0, cost: float = 3.0, mean_demand: float = 10.0) -> Problem:
    """How much to stock, when the demand D is exponential and what is left over is worthless.

    The value is the profit forgone, `cost (x - D)⁺ + (price - cost) (D - x)⁺`, and the stock x is
    bounded below by 0. The solution is `mean_demand log(price / cost)`.

    >>> from sajax import problems
    >>> problems.newsvendor().solution.round(2)
    array([5.11])
    """
    cost = float(validation.positive("cost", cost))
    price = float(validation.number("price", price, "above `cost`", lambda x: x > cost))
    mean = float(validation.positive("mean_demand", mean_demand))
    return _asymmetric_loss(over=cost, under=price - cost, mean=mean, bounds=(0.0, np.inf))


def _asymmetric_loss(over: float, under: float, mean: float, bounds: Bounds | None) -> Problem:
    """Pay `over` for each unit above an exponential draw, and `under` for each unit below it."""

    def excess(params: Params, key: jax.Array) -> jax.Array:
        x = floats(jnp.asarray(params))
        return x - mean * jax.random.exponential(key, x.shape, x.dtype)

    def value(params: Params, key: jax.Array) -> jax.Array:
        gap = excess(params, key)
        return jnp.maximum(over * gap, -under * gap).sum()

    def operator(params: Params, key: jax.Array) -> jax.Array:
        gap = excess(params, key)
        return (over + under) * (gap >= 0).astype(gap.dtype) - under

    def objective(params: Params) -> Any:
        x = floats(params)
        xp = module(x)
        shortfall = mean * xp.exp(-xp.maximum(x, 0) / mean) - xp.minimum(x, 0)
        return (over * (x - mean) + (over + under) * shortfall).sum()

    return Problem(
        x0=np.array([mean]),
        solution=np.array([mean * math.log1p(under / over)]),
        operator=operator,
        value=value,
        objective=objective,
        mean_operator=gradient_of(objective),
        bounds=bounds,
    )
