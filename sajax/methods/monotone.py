"""The stochastic iteration for monotone operators, with and without averaging."""

from typing import Literal

import jax
import numpy as np

from sajax.core import trees
from sajax.core.types import Scalar, Schedule, Transform, chain
from sajax.intervals.confidence import confidence
from sajax.schedules import ByLeaf, PowerSchedule, as_leaf_schedule
from sajax.transforms.averaging import average
from sajax.transforms.steps import descend, watch


def robbins_monro(step_size: Scalar | Schedule) -> Transform:
    """The iteration `x_(k+1) = x_k - η_k A_k`, where A_k is a noisy observation of A at x_k.

    With steps such as `power_schedule(C, p)`, 1/2 < p ≤ 1, it converges to a zero of A if A is
    demipositive, as the (sub)gradient of a convex function is. It is `optax.sgd` with compensated
    rounding and a status.

    Args:
        step_size: η, a number or a schedule; or a pytree of these, one for each leaf.

    >>> import jax, sajax
    >>> def operator(x, key):
    ...     return x - 3.0 + jax.random.normal(key)
    >>> optimizer = sajax.robbins_monro(sajax.power_schedule(1.0, 1.0))
    >>> round(float(sajax.run(optimizer, operator, 0.0, jax.random.key(0), steps=10_000).params), 1)
    3.0
    """
    return chain(watch(), descend(step_size))


def polyak_ruppert(
    step_size: Scalar | Schedule,
    weighting: Literal["step_size", "uniform"] = "step_size",
    *,
    intervals: bool = False,
) -> Transform:
    """`robbins_monro`, with an average of the points at which the oracle was called.

    Read the average with `averaged_params(state)` or `result.solution`.

    Args:
        step_size: η, a number or a schedule; or a pytree of these, one for each leaf.
        weighting: "step_size" gives `Σ η_j x_j / Σ η_j`, which converges for any maximal monotone
            operator, even a rotation. "uniform" gives the plain mean, which has the least
            asymptotic variance if the zero is strongly stable and η decays as k^-p, 1/2 < p < 1.
        intervals: Whether to keep a confidence interval for the uniform average, as `confidence`
            does. Read it with `result.interval()` or `sajax.interval(state)`.

    >>> import sajax
    >>> steps = sajax.power_schedule(1.0, 0.7)
    >>> optimizer = sajax.polyak_ruppert(steps, weighting="uniform", intervals=True)
    """
    if weighting not in ("step_size", "uniform"):
        raise ValueError(f'`weighting` must be "step_size" or "uniform", got {weighting!r}.')
    steps = robbins_monro(step_size)
    schedules = jax.tree.leaves(step_size, is_leaf=callable)
    if weighting == "step_size" and isinstance(as_leaf_schedule("step_size", step_size), ByLeaf):
        raise ValueError('With a `step_size` for each leaf, pass `weighting="uniform"`.')
    if not intervals:
        return chain(steps, average(weights=step_size if weighting == "step_size" else None))
    for schedule in schedules:
        _require_normal_limit(schedule, weighting)
    return chain(steps, confidence(memory=1))


def _require_normal_limit(step_size: Scalar | Schedule, weighting: str) -> None:
    """Refuse what is known in advance to have no interval. Other schedules are checked as run."""
    if weighting != "uniform":
        raise ValueError(
            'Intervals need `weighting="uniform"`: their theory does not hold for the average '
            "that is weighted by the step size."
        )
    if isinstance(step_size, PowerSchedule) and not trees.is_traced(step_size.exponent):
        decays = bool(np.all((step_size.exponent >= 0.5) & (step_size.exponent < 1)))
    else:
        decays = callable(step_size)
    if not decays:
        raise ValueError(
            "Intervals need a `step_size` that decays as n^-p with 1/2 ≤ p < 1, such as "
            "`power_schedule(0.5, 0.505)`. Slower decay leaves a bias, and with faster decay the "
            "iterates never forget."
        )
