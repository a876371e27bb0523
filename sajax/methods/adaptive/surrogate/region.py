"""Where to observe next: the shape of the probes, and their width."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.fit import Fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.posterior import Posterior
from sajax.methods.adaptive.surrogate.prior import Term
from sajax.methods.adaptive.surrogate.progress import Moves

# The radius that the probes have on average, by their weight in the slope.
_MEAN_RADIUS = 0.85
# A coordinate is narrow if its start and its probes are both smaller than this.
_NARROW = 0.05
# Steps longer than this are no sign that the probes are too wide.
_SHORT_STEP = 0.25


class Bowl(NamedTuple):
    """The model's curvature along its principal axes, which are the columns of `axes`.

    Attributes:
        curvatures: Where a bound holds the iterate, the slope counts as one.
        errors: Their standard errors.
        sizes: Their sizes, with a floor, as shares of their mean.
    """

    axes: jax.Array
    curvatures: jax.Array
    errors: jax.Array
    sizes: jax.Array

    @classmethod
    def of(cls, fit: Fit, frame: Frame, tuning: Tuning) -> "Bowl":
        posterior, slope, free = fit.posterior, fit.posterior.slope, frame.domain.is_free
        hessian = jax.hessian(posterior.smooth_rise)(jnp.zeros_like(slope))
        blocked = frame.blocked(0 * slope, slope)
        hessian += 2 * jnp.linalg.norm(blocked @ slope) * blocked
        typical = jnp.sum(free * jnp.abs(jnp.diag(hessian))) / jnp.maximum(free.sum(), 1)
        hessian = jnp.where(free[:, None] & free, hessian, typical * jnp.eye(slope.size))
        curvatures, axes = jnp.linalg.eigh(hessian)
        errors = posterior.curvature_errors(axes.T * free) + 1e-30
        sizes = jnp.abs(curvatures) + tuning.flat * jnp.abs(curvatures).max() + 1e-30
        return cls(axes, curvatures, errors, sizes / sizes.mean())

    def along_axes(self, factors: jax.Array) -> jax.Array:
        return (self.axes * factors) @ self.axes.T

    def widening(self, old: Frame, new: Frame) -> jax.Array:
        """The root of the factor on the probes' mean rise. A leap is blind, and counts for less."""
        rises = self.sizes * jnp.sum((old.inverse @ new.shape @ self.axes) ** 2, 0)
        return jnp.clip(jnp.sqrt(rises.mean()), 1 / constants.MOST_GROWTH**2, constants.MOST_GROWTH)


def next_shape(
    fit: Fit, bowl: Bowl, frame: Frame, walls: jax.Array, moves: Moves, tuning: Tuning
) -> jax.Array:
    """The shape of the next probes. The rows of `walls` that are not 0 are probes to keep off."""
    change = _leap(bowl, fit.posterior, frame, tuning) @ _stretch(bowl, tuning)
    change @= _away_from(walls, tuning)
    return _growth(fit, moves, tuning) * frame.shape @ change


def room(fit: Fit, tuning: Tuning) -> jax.Array:
    """The first widths that the probes may span, which only a signal above the noise earns."""
    sites, live = fit.data.sites, fit.data.live
    signal = jnp.var(sites.rise, where=live)
    noise = jnp.mean(sites.noise(fit.v) + sites.misfit(fit.v), where=live)
    return jnp.minimum(tuning.room * jnp.sqrt(signal / noise), constants.MOST_ROOM)


def _stretch(bowl: Bowl, tuning: Tuning) -> jax.Array:
    """A change of shape that evens out the curvatures, and keeps the probes' mean rise."""
    factors = (bowl.sizes / jnp.exp(jnp.log(bowl.sizes).mean())) ** -tuning.stretch
    factors = jnp.clip(factors, 1 / constants.MOST_STRETCH, constants.MOST_STRETCH)
    return bowl.along_axes(factors / jnp.sqrt(jnp.mean(bowl.sizes * factors**2)))


def _leap(bowl: Bowl, posterior: Posterior, frame: Frame, tuning: Tuning) -> jax.Array:
    """A change of shape that widens each narrow coordinate along which nothing can be seen.

    One that started wide has narrowed for a reason, and widening it would undo a valley's shape.
    """
    columns = frame.inverse * frame.widths
    lengths = jnp.linalg.norm(columns, axis=0)
    units = (columns / lengths).T
    slope_variances = jnp.sum(units @ posterior.slope_covariance * units, 1)
    curvatures = (units @ bowl.axes) ** 2 @ bowl.curvatures
    scores = (units @ posterior.slope) ** 2 / slope_variances
    scores += (curvatures / posterior.curvature_errors(units)) ** 2
    is_narrow = jnp.maximum(frame.widths / lengths, frame.domain.scale) < _NARROW
    blind = units * (frame.domain.is_free & is_narrow & (scores < constants.SURE**2))[:, None]
    overlap = jnp.max(jnp.sum((blind @ blind.T) ** 2, 1), initial=1)
    return jnp.eye(len(units)) + (tuning.leap - 1) / overlap * blind.T @ blind


def _away_from(walls: jax.Array, tuning: Tuning) -> jax.Array:
    units = walls / (jnp.linalg.norm(walls, axis=1, keepdims=True) + 1e-6)
    return jnp.linalg.inv(jnp.eye(walls.shape[1]) + tuning.wall * units.T @ units)


def _growth(fit: Fit, moves: Moves, tuning: Tuning) -> jax.Array:
    """The factor on the width, which follows the slope's variance downhill.

    That variance is a sum over the terms. If every probe were wider by a factor, each part would
    change by a known power of it: constant noise by -2, and a term of degree k by 2 k - 2.
    """
    posterior, v, sites = fit.posterior, fit.posterior.v, fit.data.sites
    leverage = jnp.sum(posterior.slope_weights**2, 0)
    # Only the rise above the iterate grows with the width, as its square.
    middle = leverage @ sites.rise / leverage.sum()
    own = jnp.clip(1 - posterior.own_rise / (middle + 1e-30), 0, 1)
    power = fit.slope_shares @ (2 * prior.DEGREE - 2 + 2 * own * prior.RISE_DEGREE)

    # That power is the one at the radius of the window's points, which lags behind the width.
    square = jnp.sum(sites.z**2, 1)
    radius = jnp.sqrt(leverage @ square**2 / (leverage @ square))
    rate = tuning.width_rate * jnp.clip(
        power + tuning.lean * jnp.where(moves.is_resting, 0.2, 1), -2, 2
    )
    # With short steps, and no noise that stays, the error falls as fast as the probes close in.
    is_short = jnp.maximum(1 - moves.reach / _SHORT_STEP, 0)
    rate += tuning.haste * is_short * power.clip(0, 1) * (1 - fit.slope_shares[Term.NOISE]) ** 2
    factor = jnp.sqrt(radius / _MEAN_RADIUS) * jnp.exp(-rate)
    # In few dimensions the model fits any quintic, and would never see the terms beyond it.
    too_wide = v[Term.QUINTIC] > tuning.quintic**2 * (v[Term.SLOPE] + prior.of_degree(v, 2))
    # Nor does the slope's variance show that the probes see only a cone or a well, at large.
    cusp, error = posterior.cusp_without_prior()
    too_wide |= cusp > jnp.maximum(constants.SIGNIFICANT * error, tuning.cone * middle)
    factor = jnp.where(too_wide, factor.clip(max=0.85), factor)
    # A seed's noise may come in jumps, which narrow pairs meet too seldom to show their slope.
    unmet = constants.SURE**2 * v[Term.LEVEL] / jnp.sum(fit.data.counts, where=fit.data.live)
    factor = jnp.where(prior.of_degree(v, 1, 2) < unmet, factor.clip(min=1.2), factor)
    return jnp.clip(factor, 1 / constants.MOST_SHRINKING, constants.MOST_GROWTH)
