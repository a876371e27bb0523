"""Differences along every coordinate: Kiefer–Wolfowitz, and Fabian's procedures."""

import functools
from typing import Any

import jax

from sajax.core import trees, validation
from sajax.core.bounds import Bounds
from sajax.core.types import Scalar, Schedule, Transform
from sajax.estimators import designs
from sajax.estimators.directions import coordinates
from sajax.estimators.finite_difference import finite_difference
from sajax.estimators.stencils import Staged, Stencil
from sajax.methods.averaged_fabian import averaged_fabian
from sajax.methods.zeroth_order import zeroth_order
from sajax.schedules import power_schedule
from sajax.transforms.steps import descend


def kiefer_wolfowitz(
    step_size: Scalar | Schedule,
    width: Any,
    *,
    common_noise: bool = False,
    bounds: Bounds | None = None,
    mask: Any = None,
) -> Transform:
    """Descent along central differences in every coordinate: 2d observations a step.

    With `power_schedule(a, 1)` and `power_schedule(c, 1 / 6)` it is `fabian(a, c, pairs=1)`.

    Args:
        step_size: A number or a schedule; or a pytree of these, one for each leaf.
        width: As in `finite_difference`, and so are `common_noise`, `bounds` and `mask`.

    >>> import sajax
    >>> optimizer = sajax.kiefer_wolfowitz(sajax.power_schedule(1.0, 1.0), width=0.1)
    """
    estimator = finite_difference(
        coordinates(), designs.central(), width, common_noise=common_noise, bounds=bounds, mask=mask
    )
    return zeroth_order(estimator, descend(step_size))


def fabian(
    step_scale: Scalar,
    width_scale: Any = 1.0,
    pairs: int | None = None,
    replicates: int = 1,
    *,
    intervals: bool = False,
    common_noise: bool = False,
    bounds: Bounds | None = None,
    mask: Any = None,
) -> Transform:
    """Fabian's procedure `X_(n+1) = X_n - a_n Y_n`, with Y_n from his design in each coordinate.

    With m pairs fixed, `a_n = a / n` and `c_n = c n^(-1 / (4m + 2))`. After t observations the
    mean squared error then falls as `t^(-2m / (2m + 1))`, provided that a times the Hessian's
    least eigenvalue exceeds m / (2m + 1). The growing design of his 1969 paper reaches
    `o(log³t / t)` in the limit, but at feasible budgets `pairs=2` is often better.

    Args:
        step_scale: The gain a.
        width_scale: c, a number or an array; or a pytree of these, one for each leaf.
        pairs: m, or None for the growing design.
        replicates: K, which scales how often each point is observed.
        intervals: Whether to run the fixed design in the form that has a confidence interval:
            `a_n = a n^-(0.505 + γ)` and `c_n = c n^-γ` for γ = 1 / (4m + 1), with a weighted
            average as the solution. A coordinate takes one more observation a step (three more
            if m is 1), to check for kinks. Read it with `result.interval()`.
        common_noise: As in `finite_difference`, and so are `bounds` and `mask`.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def f(x, key):
    ...     return jnp.sum(jnp.exp(x - 1) - x) + 0.01 * jax.random.normal(key)
    >>> result = sajax.run(sajax.fabian(1.0, pairs=2), f, 0.0, jax.random.key(0), budget=6_000)
    >>> result.steps, round(float(result.solution), 1)
    (1000, 1.0)
    """
    a = validation.positive("step_scale", step_scale)
    c = trees.map_arrays(functools.partial(validation.positive, "width_scale"), width_scale)
    if intervals:
        if pairs is None or common_noise:
            raise ValueError(
                "`intervals=True` needs a fixed design, such as `pairs=2`, and no `common_noise`."
            )
        return averaged_fabian(a, c, designs.fabian_design(pairs, replicates), bounds, mask)
    design: Stencil | Staged
    step_size: Schedule
    if pairs is None:
        design = designs.growing_design(replicates)
        step_size, width = designs.GrowingStep(a), jax.tree.map(designs.GrowingWidth, c)
    else:
        design = designs.fabian_design(pairs, replicates)
        step_size = power_schedule(a, 1)
        width = jax.tree.map(lambda scale: power_schedule(scale, 1 / (4 * pairs + 2)), c)
    estimator = finite_difference(
        coordinates(), design, width, common_noise=common_noise, bounds=bounds, mask=mask
    )
    return zeroth_order(estimator, descend(step_size))
