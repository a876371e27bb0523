"""A noisy operator with a known zero, and the limit on how well any method can find it.

With J the Jacobian and S the noise's covariance at the zero x*, no regular method beats the
covariance J⁻¹ S J⁻ᵀ / n from n independent observations. The *inefficiency* is the median of
n |x − x*|² in the norm of that covariance, over the median of χ² that such a method would show. So
1 is the limit, and 10 means that ten times the observations were needed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, stats


@dataclass(frozen=True)
class Problem:
    oracle: Callable  # (x, key) -> a noisy vector, in the precision of x
    x0: np.ndarray
    zero: np.ndarray
    jacobian: np.ndarray
    noise: np.ndarray
    bounds: tuple | None = None

    @property
    def free(self):
        """The coordinates of the solution that are on no bound."""
        lower, upper = self.bounds or (-np.inf, np.inf)
        return (lower < self.zero) & (self.zero < upper)

    def inefficiency(self, solutions, n):
        """Over the free coordinates, and the equations that have noise."""
        jacobian, noise = (m[np.ix_(self.free, self.free)] for m in (self.jacobian, self.noise))
        scale = np.sqrt(np.where(np.diag(noise) > 0, np.diag(noise), 1))
        correlation = noise / np.outer(scale, scale)
        with np.errstate(all="ignore"):
            residuals = (
                (np.asarray(solutions, float) - self.zero)[:, self.free] @ jacobian.T / scale
            )
            sizes = n * np.sum(residuals @ np.linalg.pinv(correlation, 1e-13) * residuals, axis=-1)
        freedom = np.linalg.matrix_rank(correlation, rtol=1e-13)
        return float(np.median(np.nan_to_num(sizes, nan=np.inf)) / stats.chi2.median(freedom))

    def standard_errors(self, n):
        """The least that n observations allow, for the free coordinates."""
        jacobian, noise = (m[np.ix_(self.free, self.free)] for m in (self.jacobian, self.noise))
        return np.sqrt(np.diag(np.linalg.solve(jacobian, np.linalg.solve(jacobian, noise).T)) / n)

    def started_at(self, x0):
        return replace(self, x0=np.broadcast_to(np.asarray(x0, float), self.zero.shape))


def with_intercept(columns):
    return np.column_stack([np.ones(len(columns)), columns])


def regression(features, targets, residual, slope, instruments=None, guess=None):
    """One row a call of z · residual(x·w, y): a gradient where the instruments z are the x."""
    x, y = with_intercept(features), np.asarray(targets, float)
    z = x if instruments is None else with_intercept(instruments)

    def rows(w):
        return z * residual(x @ w, y, np)[:, None]

    def jacobian(w):
        return (z.T * slope(x @ w, y)) @ x / len(x)

    def oracle(w, key):
        i = jax.random.randint(key, (), 0, len(x))
        xi, zi, yi = (jnp.asarray(a, w.dtype)[i] for a in (x, z, y))
        return zi * residual(xi @ w, yi, jnp)

    start = np.zeros(x.shape[1])
    zero = start if guess is None else guess
    zero = optimize.root(lambda w: rows(w).mean(0), zero, jac=jacobian, method="lm", tol=1e-14).x
    assert np.abs(rows(zero).mean(0) / rows(zero).std(0)).max() < 1e-7
    return Problem(oracle, start, zero, jacobian(zero), np.cov(rows(zero).T, bias=True))


LINEAR = (lambda t, y, xp: t - y), (lambda t, y: np.ones_like(t))
LOGISTIC = (
    (lambda t, y, xp: (1 + xp.tanh(t / 2)) / 2 - y),
    (lambda t, y: (1 - np.tanh(t / 2) ** 2) / 4),
)
POISSON = (lambda t, y, xp: xp.exp(t) - y), (lambda t, y: np.exp(t))


def linear(matrix, zero, sigma, draw=jax.random.normal):
    """Additive noise: `sigma`, a number or a matrix, times draws of unit variance."""
    factor = sigma if np.ndim(sigma) else sigma * np.eye(len(zero))

    def oracle(x, key):
        a, b, c = (jnp.asarray(array, x.dtype) for array in (matrix, zero, factor))
        return a @ (x - b) + c @ draw(key, c.shape[1:], x.dtype)

    return Problem(oracle, np.zeros(len(zero)), zero, matrix, factor @ factor.T)


def quantile_regression(beta, level, spread, mixing=None):
    """Normal noise, and features `mixing @ (1, normals)`. The oracle's derivative is 0."""
    point, eye = stats.norm.ppf(level), np.eye(len(beta))
    mixing = eye if mixing is None else mixing

    def oracle(w, key):
        draws = jax.random.normal(key, w.shape, w.dtype)
        row = jnp.asarray(mixing, w.dtype) @ draws.at[0].set(1)
        above = row @ (w - jnp.asarray(beta, w.dtype)) > spread * draws[0]
        return row * (above.astype(w.dtype) - level)

    moment, zero = mixing @ mixing.T, beta + spread * point * eye[0]
    density = stats.norm.pdf(point) / spread
    return Problem(oracle, 0 * beta, zero, density * moment, level * (1 - level) * moment)


def lognormal_moments(mu, sigma):
    """Match the mean and the mean square root of exp(x₀ + exp(x₁) Z) to those of the true law."""
    powers = np.array([0.5, 1.0])

    def moment(p):
        return np.exp(p * mu + (p * sigma) ** 2 / 2)

    def oracle(x, key):
        draw = x[0] + jnp.exp(x[1]) * jax.random.normal(key, (), x.dtype)
        return jnp.exp(jnp.asarray(powers, x.dtype) * draw) - jnp.asarray(moment(powers), x.dtype)

    jacobian = np.stack([powers, (powers * sigma) ** 2], 1) * moment(powers)[:, None]
    noise = moment(powers + powers[:, None]) - np.outer(moment(powers), moment(powers))
    return Problem(oracle, np.zeros(2), np.array([mu, np.log(sigma)]), jacobian, noise)
