"""What the observations say of the objective, given the variances.

This is a Gaussian process with explicit basis functions. The largest terms have coefficients and
go through a QR factorisation, so that float32 resolves a signal far above the noise. Solving
with a Cholesky factor is left to LAPACK, which is several times as fast as XLA's product with its
inverse.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.prior import Sites, Term


class Data(NamedTuple):
    """The window in the model's coordinates and units. Points that are not `live` are all 0.

    Attributes:
        sites: The points.
        kernels: See `prior.each_kernel`.
        y: The mean of each one's observations.
        counts: How many those are.
        scatter: Their variance.
        streams: Points with the same number had the same seeds.
        inflation: The factor by which an outlier's variance is raised.
        live: Which are modelled.
        rounding: The spacing of the values' floats.
        lopsided: Whether outliers belong to the mean.
        tied: Whether most values are one and the same, as binary outcomes are.
    """

    sites: Sites
    kernels: jax.Array
    y: jax.Array
    counts: jax.Array
    scatter: jax.Array
    streams: jax.Array
    inflation: jax.Array
    live: jax.Array
    rounding: jax.Array
    lopsided: jax.Array
    tied: jax.Array

    def usual(self, v: jax.Array) -> jax.Array:
        """The variance that each mean has by itself, if it is no outlier."""
        return self.sites.misfit(v) + self.sites.own_noise(v) / self.counts

    def covariance(self, v: jax.Array) -> jax.Array:
        """Of all but the terms that have coefficients. It is linear in `v`."""
        together = self.streams[:, None] == self.streams
        shared = self.sites.shared_noise(v) / jnp.maximum(self.counts[:, None], self.counts)
        signal = sum(map(jnp.multiply, v[prior.KERNELS], self.kernels))
        return signal + together * shared + jnp.diag(self.usual(v) * self.inflation)

    def slope_noise(self, v: jax.Array) -> jax.Array:
        """About the length of the error that the noise leaves in the slope."""
        noise = jnp.mean(self.sites.own_noise(v), where=self.live)
        return self.sites.z.shape[1] * jnp.sqrt(2 * noise / jnp.sum(self.counts, where=self.live))

    def by_term(self, v: jax.Array, weights: jax.Array) -> jax.Array:
        """Each term's part in the sum of `weights` times the covariance."""
        return v * jnp.maximum(jax.grad(lambda v: jnp.vdot(weights, self.covariance(v)))(v), 0)


class Posterior(NamedTuple):
    """The model after the data.

    Attributes:
        v: The variances.
        z: The points.
        live: Which are modelled.
        factor: The Cholesky factor of their covariance.
        dual: Orthonormal columns that span the whitened features, as weights on the values.
        root: A square root of the covariance of the coefficients.
        coefficients: The means of those.
        fitted: The mean at the points.
        weights: The mean of the other terms is the kernel times these.
    """

    v: jax.Array
    z: jax.Array
    live: jax.Array
    factor: jax.Array
    dual: jax.Array
    root: jax.Array
    coefficients: jax.Array
    fitted: jax.Array
    weights: jax.Array

    @classmethod
    def of(cls, data: Data, v: jax.Array) -> "Posterior":
        z, size = data.sites.z, data.y.size
        covariance = jnp.where(data.live[:, None] & data.live, data.covariance(v), jnp.eye(size))
        rounding = size * jnp.finfo(v.dtype).eps * jnp.diag(covariance)
        factor = jnp.linalg.cholesky(covariance + jnp.diag(rounding), symmetrize_input=False)
        features = data.live[:, None] * prior.features(z)
        # The level has no prior, and so no row.
        scales = jnp.concatenate([jnp.ones(1), jnp.sqrt(v[prior.feature_terms(z.shape[1])])])
        whitened = solve_triangular(factor, features * scales, lower=True)
        basis, triangle = jnp.linalg.qr(jnp.concatenate([whitened, jnp.eye(scales.size)[1:]]))
        dual = solve_triangular(factor, data.live[:, None] * basis[:size], trans=1, lower=True)
        root = scales[:, None] * solve_triangular(triangle, jnp.eye(scales.size))
        coefficients = root @ (data.y @ dual)
        weights = cho_solve((factor, True), data.y - features @ coefficients)
        fitted = prior.features(z) @ coefficients + v[prior.KERNELS] @ (data.kernels @ weights)
        return cls(v, z, data.live, factor, dual, root, coefficients, fitted, weights)

    @property
    def slope_rows(self) -> slice:
        return slice(1, 1 + self.z.shape[1])

    @property
    def slope(self) -> jax.Array:
        return self.coefficients[self.slope_rows]

    @property
    def slope_covariance(self) -> jax.Array:
        return self.root[self.slope_rows] @ self.root[self.slope_rows].T

    @property
    def slope_weights(self) -> jax.Array:
        """The slope is these times the values."""
        return self.root[self.slope_rows] @ self.dual.T

    @property
    def own_rise(self) -> jax.Array:
        """How far the iterate lies above the lowest of the points."""
        return jnp.maximum(self.coefficients[0] - self.fitted.min(), 0)

    def slope_without_prior(self, free: jax.Array) -> tuple[jax.Array, jax.Array]:
        """With its covariance, from the data alone: a prior on the iterate is no evidence."""
        return self._without_prior(self.slope_rows, free)

    def cusp_without_prior(self) -> tuple[jax.Array, jax.Array]:
        """With its standard error. At one radius it looks like a bowl, and a prior would guess."""
        means, covariance = self._without_prior(slice(-3, None, 2), jnp.ones(2, bool))
        return means[1], jnp.sqrt(covariance[1, 1])

    def _without_prior(self, rows: slice, free: jax.Array) -> tuple[jax.Array, jax.Array]:
        v = self.v[np.r_[0, prior.feature_terms(self.z.shape[1])][rows]]  # The level has none.
        covariance = self.root[rows] @ self.root[rows].T
        undo = jnp.linalg.inv((1 + 1e-6) * jnp.eye(v.size) - covariance * free / v) * free
        return undo @ self.coefficients[rows], undo @ covariance

    @property
    def hidden_skew(self) -> jax.Array:
        """What the slope's covariance would gain if the skew had no prior."""
        dim, v = self.z.shape[1], self.v[Term.SKEW]
        rows = self.root[1 + 2 * dim : 1 + 3 * dim] / jnp.sqrt(v)
        shared, learnt = rows @ self.root[self.slope_rows].T, jnp.eye(dim) - rows @ rows.T
        return shared.T @ jnp.linalg.solve(learnt + 1e-5 * jnp.eye(dim), shared)

    def precision(self) -> jax.Array:
        """The inverse of the covariance of the data, all terms included."""
        inverse = cho_solve((self.factor, True), jnp.diag(self.live.astype(self.v.dtype)))
        return inverse - self.dual @ self.dual.T

    def mean(self, points: jax.Array) -> jax.Array:
        others = prior.between(self.v, points, self.z) @ self.weights
        return prior.features(points) @ self.coefficients + others

    def smooth_rise(self, point: jax.Array) -> jax.Array:
        """The mean above that at 0. The cusp counts as a bowl, or it would hold the search."""
        square, coefficients = point @ point, self.coefficients
        own = jnp.concatenate([point, point * point, point * square]) @ coefficients[1:-3]
        radial = square * (coefficients[-3] + coefficients[-1] + square * coefficients[-2])
        others = prior.between(self.v, point[None], self.z)[0] @ self.weights
        return own + radial + others

    def variance(self, points: jax.Array, *, of_rise: bool) -> jax.Array:
        """That of the objective at the points, or of its `smooth_rise`."""
        features, square = prior.features(points), jnp.sum(points * points, 1)
        if of_rise:
            features = features.at[:, 0].set(0).at[:, -1].set(square)
        own = prior.kernel(self.v, square, square, square, points.shape[1])
        return self._variance(features, prior.between(self.v, points, self.z), own)

    def curvature_errors(self, directions: jax.Array) -> jax.Array:
        """The standard error of the second derivative along each row."""
        zero, v = jnp.zeros_like(directions), self.v[Term.QUADRATIC]
        square = jnp.sum(directions**2, 1)
        tail = square[:, None] * jnp.array([1.0, 0.0, 1.0])
        features = jnp.concatenate([zero[:, :1], zero, directions**2, zero, tail], 1)
        return 2 * jnp.sqrt(
            self._variance(features, v * (directions @ self.z.T) ** 2, v * square**2)
        )

    def _variance(self, features: jax.Array, kernel: jax.Array, own: jax.Array) -> jax.Array:
        whitened = solve_triangular(self.factor, (kernel * self.live).T, lower=True)
        unexplained = jnp.maximum(own - jnp.sum(whitened**2, 0), 0)
        return unexplained + jnp.sum((features @ self.root - kernel @ self.dual) ** 2, 1)
