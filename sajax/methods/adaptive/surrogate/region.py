"""Where to observe next: the shape of the probes, and their width."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.fit import Fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.posterior import Data, Posterior
from sajax.methods.adaptive.surrogate.prior import Term

# The radius that the probes have on average, by their weight in the slope.
_MEAN_RADIUS = 0.85
# A coordinate is narrow if its probes lie within this share of the usual scale.
_NARROW = 0.05
_LOW_DEGREES = np.array([Term.AXES, Term.BOWL, Term.QUADRATIC, Term.SLOPE], np.int32)


class Bowl(NamedTuple):
    """The model's curvature along its principal axes, which are the columns of `axes`.

    Attributes:
        curvatures: Where a bound holds the iterate, the slope counts as one.
        errors: Their standard errors.
        sizes: Their sizes, raised to what the noise lets be seen, as shares of their mean.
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
        unseen = tuning.unseen * fit.data.slope_noise(posterior.v) / slope.size
        sizes = jnp.abs(curvatures) + tuning.flat * jnp.abs(curvatures).max() + unseen
        return cls(
            axes,
            curvatures,
            posterior.curvature_errors(axes.T * free) + 1e-30,
            sizes / sizes.mean(),
        )

    def along_axes(self, factors: jax.Array) -> jax.Array:
        return (self.axes * factors) @ self.axes.T

    def widening(self, old: Frame, new: Frame) -> jax.Array:
        """The root of the factor on the probes' mean rise. A leap is blind, and counts for less."""
        rises = self.sizes * jnp.sum((old.inverse @ new.shape @ self.axes) ** 2, 0)
        return jnp.clip(jnp.sqrt(rises.mean()), 1 / constants.MOST_GROWTH**2, constants.MOST_GROWTH)


def next_shape(
    fit: Fit, bowl: Bowl, frame: Frame, walls: jax.Array, reach: jax.Array, tuning: Tuning
) -> jax.Array:
    """The shape of the next probes. The rows of `walls` that are not 0 are probes to keep off."""
    change = _leap(bowl, fit.posterior, frame, tuning) @ _stretch(bowl, tuning)
    change @= _away_from(walls, tuning)
    return _growth(fit.posterior, fit.data, reach, tuning) * frame.shape @ change


def room(fit: Fit, tuning: Tuning) -> jax.Array:
    """The first widths that the probes may span, which only a signal above the noise earns."""
    sites, live = fit.data.sites, fit.data.live
    signal, noise = jnp.var(sites.rise, where=live), jnp.mean(sites.noise(fit.v), where=live)
    return jnp.minimum(tuning.room * jnp.sqrt(signal / noise), constants.MOST_ROOM)


def _stretch(bowl: Bowl, tuning: Tuning) -> jax.Array:
    """A change of shape that evens out the curvatures, and keeps the probes' mean rise."""
    factors = (bowl.sizes / jnp.exp(jnp.log(bowl.sizes).mean())) ** -tuning.stretch
    factors = jnp.clip(factors, 1 / constants.MOST_STRETCH, constants.MOST_STRETCH)
    return bowl.along_axes(factors / jnp.sqrt(jnp.mean(bowl.sizes * factors**2)))


def _leap(bowl: Bowl, posterior: Posterior, frame: Frame, tuning: Tuning) -> jax.Array:
    """A change of shape that widens each narrow coordinate along which nothing can be seen."""
    columns = frame.inverse * frame.widths
    lengths = jnp.linalg.norm(columns, axis=0)
    units = (columns / lengths).T
    slope_variances = jnp.sum(units @ posterior.slope_covariance * units, 1)
    curvatures = (units @ bowl.axes) ** 2 @ bowl.curvatures
    scores = (units @ posterior.slope) ** 2 / slope_variances
    scores += (curvatures / posterior.curvature_errors(units)) ** 2
    is_narrow = frame.widths / lengths < _NARROW * frame.domain.usual
    blind = units * (frame.domain.is_free & is_narrow & (scores < constants.SURE**2))[:, None]
    overlap = jnp.max(jnp.sum((blind @ blind.T) ** 2, 1), initial=1)
    return jnp.eye(len(units)) + (tuning.leap - 1) / overlap * blind.T @ blind


def _away_from(walls: jax.Array, tuning: Tuning) -> jax.Array:
    units = walls / (jnp.linalg.norm(walls, axis=1, keepdims=True) + 1e-6)
    return jnp.linalg.inv(jnp.eye(walls.shape[1]) + tuning.wall * units.T @ units)


def _growth(posterior: Posterior, data: Data, reach: jax.Array, tuning: Tuning) -> jax.Array:
    """The factor on the width, which follows the slope's variance downhill.

    That variance is a sum over the terms. If every probe were wider by a factor, each part would
    change by a known power of it: constant noise by -2, and a term of degree k by 2 k - 2.
    """
    v, sites = posterior.v, data.sites
    influence = posterior.slope_weights
    parts, leverage = data.by_term(v, influence.T @ influence), jnp.sum(influence**2, 0)
    # Only the rise above the iterate grows with the width, as its square.
    middle = leverage @ sites.rise / leverage.sum()
    own = jnp.clip(1 - posterior.own_rise / (middle + 1e-30), 0, 1)
    power = parts @ (2 * prior.DEGREE - 2 + 2 * own * prior.RISE_DEGREE) / parts.sum()

    # That power is the one at the radius of the window's points, which lags behind the width.
    square = jnp.sum(sites.z**2, 1)
    radius = jnp.sqrt(leverage @ square**2 / (leverage @ square))
    change = jnp.exp(-tuning.width_rate * jnp.clip(power + tuning.lean, -2, 2))
    factor = jnp.sqrt(radius / _MEAN_RADIUS) * change
    # In few dimensions the model fits any quintic, and would never see the terms beyond it.
    too_wide = v[Term.QUINTIC] > tuning.quintic**2 * v[_LOW_DEGREES].sum()
    factor = jnp.where(too_wide | _levels_off(posterior, tuning), factor.clip(max=0.85), factor)
    factor = jnp.maximum(factor, tuning.follow * reach)
    return jnp.clip(factor, 1 / constants.MOST_GROWTH, constants.MOST_GROWTH)


def _levels_off(posterior: Posterior, tuning: Tuning) -> jax.Array:
    """Whether the objective rises more slowly than a bowl. Wider probes would soon see nothing."""
    dim, v, coefficients = posterior.slope.size, posterior.v, posterior.coefficients
    moments = posterior.weights @ jnp.sum(posterior.z**2, 1, keepdims=True) ** jnp.arange(1, 4)
    squares = coefficients[1 + dim : 1 + 2 * dim].mean() + v[Term.QUADRATIC] * moments[0] / dim
    # The mean over all directions, by the powers 1, 2, 4 and 6 of the radius.
    profile = jnp.stack(
        [
            coefficients[-1],
            coefficients[-3] + squares,
            coefficients[-2] + v[Term.QUARTIC] * (1 + 3 / (dim + 2)) * moments[1] / dim,
            v[Term.REMAINDER] * dim * moments[2],
        ]
    )
    inner, outer = jnp.array([[0.6], [1.2]]) ** jnp.array([1, 2, 4, 6]) @ profile
    return (inner > 0) & (outer < tuning.concave * inner)
