"""How far the solution may be from the minimiser. docs/adaptive.md gives the argument."""

import jax
import jax.numpy as jnp

from sajax.intervals.interface import Reason, reason_if
from sajax.methods.adaptive import constants
from sajax.methods.adaptive.report import Report
from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.fit import Fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.prior import Term
from sajax.methods.adaptive.surrogate.region import Bowl
from sajax.methods.adaptive.surrogate.state import Surrogate
from sajax.methods.adaptive.surrogate.window import Gauge

# The `roughness` of a kink, and the share of an old one that each fit keeps.
_KINK, _FADING = 0.04, 0.85
# A well that levels off has large even terms too, so they count for this share at most. They count
# for nothing so many noises up, where only a polynomial lets the probes go.
_MOST_EVEN, _CLEAR = 0.15, 30
# From so many standard errors on, outliers may be lopsided, and no interval is given.
_SUSPECT = 2**0.5


def assess(
    fit: Fit, bowl: Bowl, frame: Frame, gauge: Gauge, solution: jax.Array, state: Surrogate
) -> Report:
    """The report on a solution, which is given in the model's coordinates."""
    free, x = frame.domain.is_free, frame.point(solution)
    slope, covariance = fit.posterior.slope_without_prior(free)
    # The skew's variance is learnt from a coefficient an axis, and a few may be small by chance.
    covariance += fit.posterior.hidden_skew / free.sum()
    newton = bowl.along_axes(1 / jnp.maximum(bowl.curvatures, bowl.errors))
    response = frame.shape / frame.widths[:, None] @ newton
    error = free * frame.widths * jnp.sqrt(jnp.sum(response @ covariance * response, 1))
    rounding = jnp.sqrt(frame.domain.spacing) * frame.domain.scale
    settled = state.milestones.confirm(x, error, rounding)
    # The Hessian's error acts through a whole row: one such entry, and others of half the variance.
    relative = bowl.errors / jnp.maximum(bowl.curvatures, 1e-3 * bowl.errors)
    doubt = jnp.sqrt((free.sum() + 1) / 2) * jnp.max(relative)
    misses_mean = state.warp.is_on | ~fit.data.lopsided & state.is_lopsided(_SUSPECT)
    # The model's curvature is a mean across the probes. In a curved valley, where the skew is
    # large, that at the iterate may be far less, so it must stand out further.
    skew = jnp.sqrt(fit.v[Term.SKEW] / prior.of_degree(fit.v, 2)).clip(max=1)
    reasons = [
        reason_if(constants.SURE * (1 + 2 * skew) * doubt > 1, Reason.FLAT),
        reason_if(state.roughness > _KINK, Reason.KINK),
        reason_if(~settled | misses_mean, Reason.UNSETTLED),
        reason_if(free & (frame.domain.clearance(x) <= error), Reason.BOUND),
    ]
    lag = free * jnp.abs(frame.shape @ (newton @ slope + solution))
    if (grid := frame.domain.grid) is not None:
        whole = grid.given_whole(x, frame.shape @ newton @ frame.shape.T)
        # The others follow the rounding through the Hessian, and so take on its error.
        shift = (grid.steps(x) == 0) * (whole - x)
        x, lag = whole, jnp.hypot(lag, shift * jnp.minimum(doubt, 1))
    return Report(
        reason=jnp.stack(reasons).max(),
        doubt=doubt,
        noise=state.warp.plain(gauge.level, gauge.unit * jnp.sqrt(fit.scatter))[1],
        settled=settled,
        solution=x,
        error=error,
        lag=lag,
        widths=free * frame.widths,
    )


def roughness(fit: Fit, before: jax.Array) -> jax.Array:
    """The skew times the terms beyond it, as shares of the bowl, or the last few fits' largest.

    On a smooth objective this falls as the cube of the width. At a kink it never falls.
    """
    bowl = prior.of_degree(fit.v, 2) + fit.v[Term.BOWL_SQUARED]
    shares = jnp.sqrt(fit.v / bowl)
    even = jnp.minimum(shares[Term.CUSP] + shares[Term.BOWL_SQUARED], _MOST_EVEN)
    beyond = even * (bowl < _CLEAR**2 * fit.scatter) + shares[Term.ROUGH] + shares[Term.ROUGH_KINK]
    return jnp.maximum(jnp.minimum(shares[Term.SKEW] * beyond, 2 * _KINK), _FADING * before)
