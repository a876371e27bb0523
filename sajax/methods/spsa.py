"""Simultaneous perturbation stochastic approximation."""

from typing import Any

from sajax.core import validation
from sajax.core.bounds import Bounds
from sajax.core.types import Scalar, Schedule, Transform
from sajax.estimators.designs import central
from sajax.estimators.directions import random_signs
from sajax.estimators.finite_difference import finite_difference
from sajax.methods.zeroth_order import zeroth_order
from sajax.schedules import power_schedule
from sajax.transforms.steps import descend


def spsa(
    step_size: Scalar | Schedule,
    width: Any,
    *,
    directions: int = 1,
    common_noise: bool = False,
    bounds: Bounds | None = None,
    mask: Any = None,
) -> Transform:
    """Descent along `(f(x + c Δ) - f(x - c Δ)) Δ / (2c)`, for a vector Δ of random signs.

    A step costs two observations a direction, in any dimension.

    Args:
        step_size: A number or a schedule; or a pytree of these, one for each leaf.
        width: c, as in `finite_difference`, and so are `common_noise`, `bounds` and `mask`.
        directions: How many estimates each step averages.

    >>> import sajax
    >>> optimizer = sajax.spsa(*sajax.spall_gains(0.2, 0.1, steps=1000), bounds=(0.0, 1.0))
    """
    signs = random_signs(validation.integer("directions", directions))
    estimator = finite_difference(
        signs, central(), width, common_noise=common_noise, bounds=bounds, mask=mask
    )
    return zeroth_order(estimator, descend(step_size))


def spall_gains(step_scale: Scalar, width_scale: Scalar, steps: int) -> tuple[Schedule, Schedule]:
    """Spall's step size `a / (n + A)^0.602` and width `c / n^0.101`, for steps n from 1.

    Args:
        step_scale: The gain a.
        width_scale: c, about the standard deviation of the noise.
        steps: The number of steps planned, of which A is a tenth.
    """
    a = validation.positive("step_scale", step_scale)
    c = validation.positive("width_scale", width_scale)
    offset = validation.integer("steps", steps) / 10
    return power_schedule(a, 0.602, offset), power_schedule(c, 0.101)
