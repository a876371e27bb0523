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
from sajax.methods.adaptive.surrogate.region import Bowl
from sajax.methods.adaptive.surrogate.window import Units


def assess(
    fit: Fit,
    bowl: Bowl,
    frame: Frame,
    solution: jax.Array,
    settled: jax.Array,
    may_be_lopsided: jax.Array,
    units: Units,
) -> Report:
    """The report on a solution, which is given in the model's coordinates."""
    free, x = frame.domain.is_free, frame.point(solution)
    slope, covariance = _without_prior(fit.posterior, free)
    newton = bowl.along_axes(1 / jnp.maximum(bowl.curvatures, bowl.errors))
    response = frame.shape / frame.widths[:, None] @ newton
    error = free * frame.widths * jnp.sqrt(jnp.sum(response @ covariance * response, 1))
    clearance = jnp.minimum(x - frame.domain.lower, frame.domain.upper - x)
    reasons = [
        reason_if(_has_cusp(fit.posterior, bowl), Reason.KINK),
        reason_if(~settled | may_be_lopsided, Reason.UNSETTLED),
        reason_if(free & (clearance <= error), Reason.BOUND),
    ]
    return Report(
        reason=jnp.stack(reasons).max(),
        doubt=jnp.max(bowl.errors / jnp.maximum(bowl.curvatures, 1e-3 * bowl.errors)),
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


def _has_cusp(posterior: Posterior, bowl: Bowl) -> jax.Array:
    """Whether a term in |z| is there, and gives a quarter of the probes' rise."""
    cusp, error = posterior.coefficients[-1], jnp.linalg.norm(posterior.root[-1])
    return cusp > jnp.maximum(constants.SIGNIFICANT * error, bowl.curvatures.mean() / 8)
