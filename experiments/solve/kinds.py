"""More kinds of problem, and ways to make one harder."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from scipy import stats
from scipy.special import gamma, polygamma

from experiments.solve.problem import LINEAR, Problem, linear, regression

GAMMA = (lambda t, y, xp: 1 - y * xp.exp(-t)), (lambda t, y: y * np.exp(-t))


def expectile(level):
    def weight(t, y, xp=np):
        return xp.where(t > y, 1 - level, level)

    return (lambda t, y, xp: weight(t, y, xp) * (t - y)), weight


def huber(corner):
    return (lambda t, y, xp: xp.clip(t - y, -corner, corner)), lambda t, y: abs(t - y) < corner


def table(name):
    data = getattr(sm.datasets, name).load_pandas()
    return data.exog.to_numpy(float), data.endog.to_numpy(float)


def student(key, shape, dtype):
    """Student's t with three degrees of freedom, scaled to unit variance."""
    draws = jax.random.normal(key, (4, *shape), dtype)
    return draws[0] / jnp.sqrt(jnp.sum(draws[1:] ** 2, 0))


def unshared(problem):
    """The same operator, with noise that changes with the point although the key does not."""

    def oracle(x, key):
        bits = jax.lax.bitcast_convert_type(x, jnp.uint32).ravel()
        odd = 2 * jnp.arange(bits.size, dtype=jnp.uint32) + 1
        return problem.oracle(x, jax.random.fold_in(key, jnp.sum(bits * odd, dtype=jnp.uint32)))

    return replace(problem, oracle=oracle)


def rescaled(problem, inputs, outputs):
    """In other units for each coordinate and each equation."""
    inputs, outputs = np.array(inputs, float), np.array(outputs, float)

    def oracle(x, key):
        return jnp.asarray(outputs, x.dtype) * problem.oracle(x / jnp.asarray(inputs, x.dtype), key)

    jacobian = outputs[:, None] * problem.jacobian / inputs
    noise = problem.noise * np.outer(outputs, outputs)
    return Problem(oracle, problem.x0 * inputs, problem.zero * inputs, jacobian, noise)


def on_bounds(matrix, solution, pushes, sigma):
    """A linear problem over x ≥ 0, whose operator is `pushes` at the solution."""
    problem = linear(matrix, solution - np.linalg.solve(matrix, pushes), sigma)
    return replace(problem, x0=np.ones(len(solution)), zero=solution, bounds=(0.0, np.inf))


def instrumented(random, dim, scales):
    instruments, shock = random.standard_normal((4000, dim)), random.standard_normal(4000)
    first_stage = np.eye(dim)[::-1] + 0.3 * random.standard_normal((dim, dim))
    features = instruments @ first_stage + 0.7 * shock[:, None] + 2
    targets = features @ np.linspace(1, 2, dim) + shock
    return regression(
        features * scales, targets, *LINEAR, instruments=instruments * scales + scales
    )


def cubic(zero, factor):
    """x + x³ in each coordinate, with the noise `factor` times normal draws."""

    def oracle(x, key):
        draws = jax.random.normal(key, factor.shape[1:], x.dtype)
        return (
            x + x**3 - jnp.asarray(zero + zero**3, x.dtype) + jnp.asarray(factor, x.dtype) @ draws
        )

    return Problem(oracle, 0 * zero, zero, np.diag(1 + 3 * zero**2), factor @ factor.T)


def gamma_shape(shape, rate):
    """A gamma law's likelihood equations, which are NaN unless both parameters are positive."""
    sample = stats.gamma.ppf((np.arange(4000) + 0.5) / 4000, shape) / rate
    a, _, scale = stats.gamma.fit(sample, floc=0)

    def oracle(x, key):
        y = jnp.asarray(sample, x.dtype)[jax.random.randint(key, (), 0, len(sample))]
        score = jnp.stack([jax.lax.digamma(x[0]) - jnp.log(x[1] * y), y - x[0] / x[1]])
        return jnp.where(x[0] > 0, score, jnp.nan)

    jacobian = np.array([[polygamma(1, a), -scale], [-scale, a * scale**2]])
    noise = np.cov([-np.log(sample), sample], bias=True)
    return Problem(oracle, np.ones(2), np.array([a, 1 / scale]), jacobian, noise)


def saturating(zero, sigma):
    """tanh in each coordinate, under normal noise that may be far larger."""

    def oracle(x, key):
        noise = sigma * jax.random.normal(key, x.shape, x.dtype)
        return jnp.tanh(x - jnp.asarray(zero, x.dtype)) + noise

    return Problem(oracle, 0 * zero, zero, np.eye(len(zero)), sigma**2 * np.eye(len(zero)))


def cauchy(location, scale):
    """The likelihood equations of a Cauchy law's location and the log of its scale."""

    def oracle(x, key):
        z = (location + scale * jax.random.cauchy(key, (), x.dtype) - x[0]) / jnp.exp(x[1])
        return jnp.stack([-2 * z / jnp.exp(x[1]), 1 - z**2]) / (1 + z**2)

    information = np.diag([0.5 / scale**2, 0.5])
    zero = np.array([location, np.log(scale)])
    return Problem(oracle, np.zeros(2), zero, information, information)


def weibull_moments(scale, shape):
    """Match the mean and the mean square of exp(x₀) E^exp(-x₁), for an exponential E."""
    powers = np.array([1.0, 2.0])

    def moment(p, shape=shape):
        return scale**p * gamma(1 + p / shape)

    def oracle(x, key):
        draw = jnp.exp(x[0]) * jax.random.exponential(key, (), x.dtype) ** jnp.exp(-x[1])
        return jnp.stack([draw, draw**2]) - jnp.asarray(moment(powers), x.dtype)

    by_shape = -powers / shape * polygamma(0, 1 + powers / shape)
    jacobian = np.stack([powers, by_shape], 1) * moment(powers)[:, None]
    noise = moment(powers + powers[:, None]) - np.outer(moment(powers), moment(powers))
    return Problem(oracle, np.zeros(2), np.log([scale, shape]), jacobian, noise)


def pareto_quantile(level, index, scale):
    def oracle(x, key):
        draw = scale * jax.random.pareto(key, index, (1,), x.dtype)
        return (x > draw).astype(x.dtype) - level

    zero = np.array([scale * (1 - level) ** (-1 / index)])
    density = index * (1 - level) / zero
    return Problem(oracle, 0 * zero, zero, density[None], np.array([[level * (1 - level)]]))


def walled_game(matrix, zero, slope):
    """A rotation, with an exponential wall in each coordinate and noise with heavy tails."""

    def oracle(x, key):
        gap = x - jnp.asarray(zero, x.dtype)
        field = jnp.asarray(matrix, x.dtype) @ gap + slope * jnp.expm1(gap)
        return field + student(key, x.shape, x.dtype)

    eye = np.eye(len(zero))
    return Problem(oracle, 0 * zero, zero, matrix + slope * eye, eye)


def newsvendor(means, levels):
    """For each of several goods, the stock that meets an exponential demand with a given chance."""

    def oracle(x, key):
        demand = jnp.asarray(means, x.dtype) * jax.random.exponential(key, x.shape, x.dtype)
        return (x > demand).astype(x.dtype) - jnp.asarray(levels, x.dtype)

    jacobian, noise = np.diag((1 - levels) / means), np.diag(levels * (1 - levels))
    return Problem(oracle, 0 * means, -means * np.log1p(-levels), jacobian, noise)


def service_levels(medians, spreads, levels):
    """A quantile of each of several lognormal outputs."""

    def oracle(x, key):
        logs = jnp.asarray(spreads, x.dtype) * jax.random.normal(key, x.shape, x.dtype)
        above = x > jnp.asarray(medians, x.dtype) * jnp.exp(logs)
        return above.astype(x.dtype) - jnp.asarray(levels, x.dtype)

    law = stats.lognorm(spreads, scale=medians)
    zero = law.ppf(levels)
    return Problem(oracle, 0 * zero, zero, np.diag(law.pdf(zero)), np.diag(levels * (1 - levels)))


def normal_likelihood(mean, deviation):
    """The likelihood equations of a normal law's mean and the log of its deviation."""

    def oracle(x, key):
        z = (mean + deviation * jax.random.normal(key, (), x.dtype) - x[0]) / jnp.exp(x[1])
        return jnp.stack([-z / jnp.exp(x[1]), 1 - z**2])

    information, zero = np.diag([deviation**-2, 2]), np.array([mean, np.log(deviation)])
    return Problem(oracle, np.zeros(2), zero, information, information)


def gumbel(location, scale):
    """The likelihood equations of a Gumbel law's location and the log of its scale."""

    def oracle(x, key):
        z = (location + scale * jax.random.gumbel(key, (), x.dtype) - x[0]) / jnp.exp(x[1])
        return jnp.stack([jnp.expm1(-z) / jnp.exp(x[1]), 1 + z * jnp.expm1(-z)])

    cross = np.euler_gamma - 1
    information = np.array(
        [[1 / scale**2, cross / scale], [cross / scale, cross**2 + np.pi**2 / 6]]
    )
    zero = np.array([location, np.log(scale)])
    return Problem(oracle, np.zeros(2), zero, information, information)
