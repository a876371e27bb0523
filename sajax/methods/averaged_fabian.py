"""Fabian's fixed design, in the form that has a confidence interval."""

from typing import Any

import jax

from sajax.core.bounds import Bounds
from sajax.core.types import Scalar, Transform, as_transform, chain
from sajax.estimators.designs import FabianDesign
from sajax.estimators.directions import coordinates
from sajax.estimators.finite_difference import finite_difference
from sajax.intervals.confidence import Confidence
from sajax.intervals.diagnostics.smoothness import Inspected, check_smoothness
from sajax.methods.zeroth_order import zeroth_order
from sajax.schedules import power_schedule
from sajax.transforms.steps import descend

# How the length of a step decays, once the growth of the noise is taken in.
_DECAY = 0.505


def averaged_fabian(
    step_scale: Scalar, width_scale: Any, design: FabianDesign, bounds: Bounds | None, mask: Any
) -> Transform:
    """Widths `c n^-γ` with γ = 1 / (4m + 1), steps `a n^-(0.505 + γ)`, and weights `n^-2γ`.

    The weights are the inverse of the noise's variance, so the average's error is a Brownian motion
    in the clock of their sum, and random scaling holds. The width shrinks faster than is best for
    the mean squared error, so the bias vanishes beside the standard error. Until it does, its
    decay bends the average's path, which widens the interval by more than the bias.
    """
    gamma = 1 / (4 * design.pairs + 1)
    width = jax.tree.map(lambda scale: power_schedule(scale, gamma), width_scale)
    stencil = Inspected(design)
    estimator = finite_difference(coordinates(), stencil, width, bounds=bounds, mask=mask)
    average = Confidence(start=0, memory=1, mask=estimator.mask, degree=-2 * gamma)
    steps = chain(descend(power_schedule(step_scale, _DECAY + gamma)), as_transform(average))
    return check_smoothness(zeroth_order(estimator, steps), stencil, estimator.mask)
