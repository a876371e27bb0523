"""A confidence interval for the solution. docs/adaptive.md gives the argument."""

import statistics
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.types import Params
from sajax.intervals.interface import Margin, Reason, reason_if
from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.dense import Dense
from sajax.methods.adaptive.design import RADII, Design
from sajax.methods.adaptive.fold import Fold
from sajax.methods.adaptive.learning import Model
from sajax.methods.adaptive.order import Slope

# The standard error is raised by this factor. It covers the errors of the Hessian and of the noise,
# and a bias that is too small to be seen, which is up to about one standard error.
CAUTION = 1.6
# The bias beyond the highest correction is taken to be at most this share of that correction.
REMAINDER = 1.0
# The iterate must have been averaging for this many steps.
LEAST_AGE = 8.0
# The solution must lie this many standard errors from any bound, in the folded coordinates.
BOUND_ERRORS = 4.0
# The Hessian may have looked singular for this share of the recent steps, as it does at first.
MOST_FLAT = 0.3
# If the curvature at the iterate is under this share of that across the probes, it may be 0.
DEGENERATE = 0.01
# At a kink the roughness is over this share of the curvature, at any width.
KINK_SHARE = 0.15
# A kink is ruled out if the roughness is this many standard errors below that.
KINK_ERRORS = 2.0


class Accuracy(NamedTuple):
    """How far the iterate may be from the minimum.

    Attributes:
        reason: Why no interval holds, as the code of a `Reason`.
        centre: The iterate. This and the next two are pytrees like the parameters.
        error: Its standard error.
        bias: The allowance for its bias.
    """

    reason: jax.Array
    centre: Params
    error: Params
    bias: Params

    def margin(self, level: float) -> Margin:
        quantile = statistics.NormalDist().inv_cdf((1 + level) / 2)
        half_width = jax.tree.map(lambda e, b: CAUTION * quantile * e + b, self.error, self.bias)
        return Margin(self.centre, half_width, self.reason)


def next_error(error: jax.Array, model: Model, slope: Slope, gain: jax.Array) -> jax.Array:
    """The standard error in the folded coordinates, after a step of `gain` towards a new target."""
    if not isinstance(model.metric, Dense):
        return error
    return sizes.hypot((1 - gain) * error, gain * model.metric.response(slope.error))


def assess(
    design: Design, model: Model, slope: Slope, error: jax.Array, fold: Fold, vague: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The allowance for the bias in the folded coordinates, and the reason against an interval."""
    metric, pace, profile = model.metric, model.pace, model.profile
    if not isinstance(metric, Dense) or design.stencil.terms < len(RADII):
        return jnp.zeros_like(error), jnp.int32(Reason.NO_HESSIAN)
    correction = slope.shares[-1] * model.memory.means[-1]
    bias = REMAINDER * jnp.abs(metric.offset(metric.newton(correction)))

    roughness_error = slope.noise * pace.calm / design.lines**0.5
    roughness = jnp.abs(profile.roughness) + KINK_ERRORS * roughness_error
    reasons = [
        reason_if(roughness > KINK_SHARE * profile.curvature, Reason.KINK),
        reason_if((pace.age < LEAST_AGE) | (pace.drift > 1), Reason.UNSETTLED),
        reason_if(
            vague
            | (metric.hessian.flat > MOST_FLAT)
            | (profile.local < DEGENERATE * profile.curvature),
            Reason.FLAT,
        ),
        reason_if(~fold.pinned & (fold.clearance < BOUND_ERRORS * error), Reason.BOUND),
    ]
    return bias, jnp.stack(reasons).max()
