"""Learning the variances, the outliers and the rises, from where the last fit left them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive.constants import FAINT, INERTIA, SURE, Tuning
from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.posterior import Data, Posterior
from sajax.methods.adaptive.surrogate.prior import Term

# Once the noise has proved lopsided, only a squared residual beyond this is weighted down.
_WILD = 1e3
# A point is wild if its variance had to be raised by this factor.
_FAR_OFF = 10
# Replicates count for so many degrees of freedom at most, or they would drown what the means say.
_MOST_SCATTER = 8
# About the standard deviation of the squares that a high degree shows by chance, at most.
_SERIES_SQUARES = 6
# At rest a window holds 28 lines, which fix the Hessian in so many dimensions at most.
_MOST_RESOLVED = 6
# Once points have so many repeats, to go on expecting a valley would only keep the probes narrow.
_LONG_REST = 200
_HIGH = np.array([Term.QUARTIC, Term.QUINTIC], np.int32)
# The most that one round lowers and raises a variance.
_FALL, _RISE, _RISE_OF_NOISE = 0.1, 1e3, 3.0


class Fit(NamedTuple):
    """A posterior, with the data and the variances as it has improved them."""

    data: Data
    v: jax.Array
    posterior: Posterior

    @property
    def iterate(self) -> prior.Sites:
        return prior.Sites(self.posterior.z[0] * 0, self.posterior.own_rise)

    @property
    def scatter(self) -> jax.Array:
        """The variance of one observation about the model, at the iterate."""
        return self.iterate.noise(self.v) + self.iterate.misfit(self.v)

    @property
    def slope_shares(self) -> jax.Array:
        """The share of each term in the variance of the slope."""
        influence = self.posterior.slope_weights
        parts = self.data.by_term(self.posterior.v, influence.T @ influence)
        return parts / parts.sum()

    @property
    def wild(self) -> jax.Array:
        """1 for each point that is far too high, -1 for one far too low, and else 0."""
        return (self.data.inflation > _FAR_OFF) * jnp.sign(self.posterior.weights)

    def significance(self, free: jax.Array) -> jax.Array:
        """0 if chance may explain the slope and all else that the model shows, and 1 if not."""
        slope, covariance = self.posterior.slope_without_prior(free)
        of_slope = slope @ jnp.linalg.solve(covariance + jnp.diag(~free), slope)
        weights = self.data.live / (self.data.usual(self.v) * self.data.inflation)
        level = jnp.average(self.posterior.fitted, weights=weights)
        # Without its prior, a slope that rounding has made singular is NaN.
        squares = jnp.fmax(of_slope, weights @ (self.posterior.fitted - level) ** 2)
        errors = (squares - free.size) / (2 * free.size) ** 0.5
        return jnp.clip(errors / SURE - 0.5, 0, 1)


def inflation(
    residual: jax.Array, rest: jax.Array, own: jax.Array, lopsided: jax.Array, tuning: Tuning
) -> jax.Array:
    """The factor on the `own` variance of a residual that makes it ordinary.

    A far outlier is left with two variances, so that up to half of the points can be outliers.
    """
    square, bar = residual**2, tuning.outlier
    kept = 2 + (bar - 2) * bar / jnp.maximum(square / (rest + own), bar)
    return jnp.clip((square / jnp.where(lopsided, _WILD, kept) - rest) / own, 1, 1e30)


def first_variances(data: Data) -> jax.Array:
    """The prior's, with no more noise than the repeats of the iterate leave room for.

    Otherwise probes that are far too wide would have their misfit taken for noise, and stay wide.
    """
    v, repeats = prior.first_variances(data.sites.z.shape[1]), data.live & ~data.sites.z.any(1)
    share = jnp.minimum(prior.most_noise(data.y, repeats) ** 2 / v[Term.NOISE] + 1e-7, 1)
    return jnp.where(prior.NOISES & (prior.RISE_DEGREE == 0) & ~data.tied, share * v, v)


def fit(data: Data, v: jax.Array, rounds: jax.Array, is_resting: jax.Array, tuning: Tuning) -> Fit:
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(Posterior.of, data, v))
    return jax.lax.fori_loop(
        0, rounds, lambda _, last: _refine(last, is_resting, tuning), Fit(data, v, blank)
    )


def _refine(last: Fit, is_resting: jax.Array, tuning: Tuning) -> Fit:
    """One of MacKay's fixed-point steps on the marginal likelihood.

    Each variance is multiplied by the squares that its term shows, over those that it should.
    """
    data, v, posterior = last.data, last.v, Posterior.of(last.data, last.v)
    precision, weights = posterior.precision(), posterior.weights
    # In turn, as XLA is slow at one product of two long rows with a few.
    matrices = jnp.stack([jnp.outer(weights, weights), precision])
    squares = jax.lax.map(functools.partial(data.by_term, v), matrices)
    seen, expected = squares + _of_coefficients(posterior) + _of_scatter(data, v, tuning)
    seen += _pushes(v, posterior.z.any(0).sum(), expected, is_resting, tuning)
    # Misfit is easily taken for noise, which would widen the probes and so add to the misfit.
    expected *= 1 + tuning.scepticism * prior.NOISES * ~is_resting
    most = np.where(prior.NOISES, _RISE_OF_NOISE, _RISE)
    learnt = v * jnp.clip((seen + INERTIA) / (expected + INERTIA), _FALL, most)

    # Each point as the others predict it.
    rounding = jnp.finfo(v.dtype).eps * jnp.sum(posterior.dual**2, 1) + 1e-30
    total, usual = 1 / jnp.maximum(jnp.diag(precision), rounding), data.usual(v)
    rest = jnp.maximum(total - usual * data.inflation, 0)
    # A value that would be ordinary on another seed is no outlier, but a jump that the mean needs.
    rest += (data.sites.noise(v) - data.sites.own_noise(v)) / data.counts
    inflated = inflation(weights * total, rest, usual, data.lopsided, tuning)
    rise = posterior.fitted - posterior.fitted.min()
    data = data._replace(
        sites=data.sites._replace(rise=data.live * rise),
        inflation=jnp.where(data.live, inflated, 1),
    )
    return Fit(data, _floored(learnt, data, is_resting), posterior)


def _pushes(
    v: jax.Array, dim: jax.Array, freedom: jax.Array, is_resting: jax.Array, tuning: Tuning
) -> jax.Array:
    """Squares that are added for the terms which do harm long before the data show them.

    The slope's prior is centred on an iterate that these very data chose, so it would shrink to 0.
    The skew and the quintic terms pass for a slope, and the quartic ones for a curvature. Those two
    are expected to fall off as the lower degrees do, and pushed toward that until the data object.
    """
    second, third = prior.of_degree(v, 2), v[Term.SKEW] + v[Term.CUBIC]
    # A single line has no others to differ from, which would show its quintic, so expect more.
    inherited = jnp.where(dim == 1, 3, tuning.inherited)
    falloff = v[Term.BOWL_SQUARED] + inherited * (v[Term.QUARTIC] + v[Term.SKEW] ** 2 / second)
    expected = jnp.stack([third**2, tuning.series * v[Term.SKEW] * falloff]) / second
    most = jnp.minimum(4 * (freedom[_HIGH] + INERTIA), jnp.minimum(dim, _SERIES_SQUARES))
    pushes = jnp.zeros_like(v).at[_HIGH].set(jnp.clip(expected / v[_HIGH] - 1, 0, 1) * most)
    pushes = is_resting * pushes.at[Term.SKEW].set(tuning.freedom * dim)
    return pushes.at[Term.SLOPE].set(tuning.freedom * dim)


def _of_coefficients(posterior: Posterior) -> jax.Array:
    """The squares of the coefficients, and the degrees of freedom that the data gave them."""
    terms = prior.feature_terms(posterior.slope.size)
    v = posterior.v[terms]
    freedom = jnp.maximum(1 - jnp.sum(posterior.root[1:] ** 2, 1) / v, 0)
    return jnp.stack([posterior.coefficients[1:] ** 2 / v, freedom]) @ jnp.eye(len(Term))[terms]


def _of_scatter(data: Data, v: jax.Array, tuning: Tuning) -> jax.Array:
    """The same from the scatter among replicates, which tells noise from misfit."""
    parts = data.sites.by_term() * (v * prior.NOISES)
    noise = parts.sum(1)
    ratio = jnp.minimum(data.scatter / noise, jnp.where(data.lopsided, _WILD, tuning.outlier))
    freedom = jnp.clip(data.counts - 1, 0, _MOST_SCATTER)
    return jnp.stack([freedom * ratio, freedom]) @ (parts / noise[:, None])


def _floored(v: jax.Array, data: Data, is_resting: jax.Array) -> jax.Array:
    """Keep each variance within sight, so that a term which has not been seen can come back."""
    rise = jnp.exp(jnp.mean(jnp.log(data.sites.rise + 1e-9), where=data.live))
    noise = v[Term.NOISE] + rise * (v[Term.NOISE_LINEAR] + rise * v[Term.NOISE_SQUARE])
    noise = jnp.maximum(noise, data.rounding**2 + 1e-16 * v[: Term.ROUGH].sum() + 1e-24)
    of_mean = noise / jnp.mean(data.counts, where=data.live)
    curvature, rough = v[Term.QUADRATIC] + v[Term.BOWL], v[Term.ROUGH_KINK] + v[Term.ROUGH_WALL]
    dim = data.sites.z.shape[1]
    hidden = 4 * noise * (noise < _LONG_REST * of_mean)
    hidden = jnp.where(is_resting & (dim > _MOST_RESOLVED), hidden, jnp.inf)
    floors = {
        Term.SLOPE: dim / 2 * of_mean / data.live.sum(),
        Term.AXES: 1e-4 * curvature,
        Term.BOWL: 1e-3 * jnp.maximum(v[Term.QUADRATIC], v[Term.SLOPE]),
        # Expect a valley. Where the data cannot deny one, only as far as the noise could hide it.
        Term.QUADRATIC: jnp.maximum(jnp.minimum(0.06 * v[Term.BOWL], hidden), 1e-3 * v[Term.BOWL]),
        # What looks like scatter from line to line has a part that is common to them all.
        Term.QUINTIC: is_resting * jnp.maximum(rough - of_mean / 3, 0) + FAINT * of_mean,
        Term.REMAINDER: FAINT * of_mean / (10 * dim),
        Term.ROUGH: 1e-8 * of_mean + data.rounding**2,
        # A run of equal outcomes is no sign that the noise has gone.
        Term.NOISE: 1e-8 * noise + data.tied * jnp.var(data.y, where=data.live) / 2,
        Term.LEVEL: 1e-8 * noise,
        **dict.fromkeys(
            [Term.NOISE_LINEAR, Term.NOISE_SQUARE, Term.FACTOR, Term.TILT], 1e-3 * noise
        ),
    }
    least = jnp.stack([floors.get(term, FAINT * of_mean) for term in Term])
    return jnp.maximum(v, least / (rise + jnp.sqrt(noise)) ** prior.RISE_DEGREE)
