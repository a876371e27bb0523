"""How far the solution may be from the minimiser. docs/adaptive.md gives the argument."""

import jax
import jax.numpy as jnp

from sajax.intervals.interface import Reason, reason_if
from sajax.methods.adaptive import constants
from sajax.methods.adaptive.report import Report
from sajax.methods.adaptive.surrogate.fit import Fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.posterior import Posterior
from sajax.methods.adaptive.surrogate.prior import Term
from sajax.methods.adaptive.surrogate.progress import Pace
from sajax.methods.adaptive.surrogate.region import Bowl
from sajax.methods.adaptive.surrogate.window import Units

# The `roughness` of a kink, and the share of an old one that each fit keeps.
_KINK, _FADING = 0.035, 0.9
# The most that the probes of a kink rise, in noises.
_FAINT = 3.5


def assess(
    fit: Fit,
    bowl: Bowl,
    frame: Frame,
    solution: jax.Array,
    pace: Pace,
    rough: jax.Array,
    may_be_lopsided: jax.Array,
    units: Units,
) -> Report:
    """The report on a solution, which is given in the model's coordinates."""
    free, x = frame.domain.is_free, frame.point(solution)
    slope, covariance = _without_prior(fit.posterior, free)
    newton = bowl.along_axes(1 / jnp.maximum(bowl.curvatures, bowl.errors))
    response = frame.shape / frame.widths[:, None] @ newton
    error = free * frame.widths * jnp.sqrt(jnp.sum(response @ covariance * response, 1))
    # A settled iterate has moved by less than its standard error since then, as a rule.
    noticeable = constants.SURE * error + jnp.sqrt(frame.domain.spacing) * frame.domain.scale
    settled = jnp.all(jnp.abs(x - pace.earlier) <= noticeable)
    clearance = jnp.minimum(x - frame.domain.lower, frame.domain.upper - x)
    # The Hessian's error acts through a whole row: one such entry, and others of half the variance.
    relative = bowl.errors / jnp.maximum(bowl.curvatures, 1e-3 * bowl.errors)
    reasons = [
        reason_if(rough > _KINK, Reason.KINK),
        reason_if(~settled | may_be_lopsided, Reason.UNSETTLED),
        reason_if(free & (clearance <= error), Reason.BOUND),
    ]
    if (grid := frame.domain.grid) is not None:
        x = grid.given_whole(x, frame.shape @ bowl.along_axes(1 / bowl.sizes) @ frame.shape.T)
    return Report(
        reason=jnp.stack(reasons).max(),
        doubt=jnp.sqrt((free.sum() + 1) / 2) * jnp.max(relative),
        noise=units.unit * jnp.sqrt(fit.noise),
        settled=settled,
        solution=x,
        error=error,
        lag=free * jnp.abs(frame.shape @ (newton @ slope + solution)),
        widths=free * frame.widths,
    )


def _without_prior(posterior: Posterior, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slope and its covariance from the data alone: a prior on the iterate is no evidence."""
    eye, covariance = jnp.eye(free.size), posterior.slope_covariance
    undo = jnp.linalg.inv((1 + 1e-6) * eye - covariance * free / posterior.v[Term.SLOPE]) * free
    return undo @ posterior.slope, undo @ covariance


def roughness(fit: Fit, before: jax.Array, is_resting: jax.Array) -> jax.Array:
    """The skew times the terms beyond it, as shares of the bowl, or the last few fits' largest.

    On a smooth objective this falls as the cube of the width. At a kink it never falls, and the
    probes shrink until their rise is near the noise. A polynomial's may stay wide and far above it.
    """
    bowl = fit.v[Term.AXES] + fit.v[Term.BOWL] + fit.v[Term.QUADRATIC]
    shares = jnp.sqrt(fit.v / bowl) * (is_resting & (bowl < _FAINT**2 * fit.noise))
    beyond = shares[Term.BOWL_SQUARED] + shares[Term.CUSP] + shares[Term.QUINTIC]
    return jnp.maximum(jnp.minimum(shares[Term.SKEW] * beyond, 2 * _KINK), _FADING * before)
