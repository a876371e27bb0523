"""Three sets of problems. The method was developed on the first two, and never on the third.

The data are those that scikit-learn and statsmodels ship, unscaled unless the name says otherwise.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from scipy import stats
from sklearn import datasets

from experiments.solve.problem import (
    LINEAR,
    LOGISTIC,
    POISSON,
    Problem,
    linear,
    lognormal_moments,
    quantile_regression,
    regression,
)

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
    from scipy.special import polygamma

    sample = stats.gamma.ppf((np.arange(4000) + 0.5) / 4000, shape) / rate
    a, _, scale = stats.gamma.fit(sample, floc=0)

    def oracle(x, key):
        y = jnp.asarray(sample, x.dtype)[jax.random.randint(key, (), 0, len(sample))]
        score = jnp.stack([jax.lax.digamma(x[0]) - jnp.log(x[1] * y), y - x[0] / x[1]])
        return jnp.where(x[0] > 0, score, jnp.nan)

    jacobian = np.array([[polygamma(1, a), -scale], [-scale, a * scale**2]])
    noise = np.cov([-np.log(sample), sample], bias=True)
    return Problem(oracle, np.ones(2), np.array([a, 1 / scale]), jacobian, noise)


def first():
    random = np.random.RandomState(0)
    diabetes, cancer = datasets.load_diabetes(scaled=False), datasets.load_breast_cancer()
    features = random.standard_normal((2000, 5))
    skew = random.standard_normal((6, 6))
    turn = np.linalg.qr(random.standard_normal((50, 50)))[0]
    counts = random.poisson(np.exp(2 + features @ np.linspace(-0.5, 0.5, 5)))
    rotation = linear(skew - skew.T + 0.05 * np.eye(6), random.standard_normal(6), 0.5)
    valley = linear(turn * np.logspace(-2, 2, 50) @ turn.T, 10 * random.standard_normal(50), 1.0)
    standardised = stats.zscore(diabetes.data)
    return {
        "diabetes-standardised-11": regression(standardised, diabetes.target, *LINEAR),
        "diabetes-raw-11": regression(diabetes.data, diabetes.target, *LINEAR),
        "cancer-logistic-raw-6": regression(
            cancer.data[:, [0, 1, 4, 5, 8]], cancer.target, *LOGISTIC
        ),
        "poisson-6": regression(features, counts, *POISSON),
        "quantile-regression-5": quantile_regression(np.linspace(1, 3, 5), 0.9, 1.0),
        "far-quantile-1": quantile_regression(np.array([5000.0]), 0.95, 300.0),
        "mostly-rotation-6": rotation,
        "ill-conditioned-50": valley,
        "simulated-moments-2": lognormal_moments(1.0, 0.7),
    }


def second():
    random = np.random.RandomState(1)
    wine, (fair, affairs) = datasets.load_wine(), table("fair")
    mixing = np.array([[1, 0, 0], [1000, 300, 0], [0.05, 0.009, 0.004]])
    square = random.standard_normal((5, 5))
    positive = square @ square.T + 0.1 * np.eye(5)
    features = random.standard_normal((3000, 3))
    poisson = regression(features, random.poisson(np.exp(1 + features @ [0.5, 0, -0.3])), *POISSON)
    wide = random.standard_normal((20000, 39)) @ (np.eye(39) + 0.2) * np.logspace(-1, 1, 39)
    labels = random.rand(20000) < 1 / (1 + np.exp(-wide[:, 15:20].sum(1) / 2))
    kkt = np.array([[2.0, 0.5, 1], [0.5, 1, 1], [1, 1, 0]])
    return {
        "wine-raw-13": regression(wine.data[:, 1:], wine.data[:, 0], *LINEAR),
        "fair-logistic-9": regression(fair, affairs > 0, *LOGISTIC),
        "doctor-visits-poisson-10": regression(*table("randhie"), *POISSON),
        "engel-expectile-2": regression(*table("engel"), *expectile(0.9)),
        "logistic-40": regression(wide, labels, *LOGISTIC),
        "instruments-5": instrumented(random, 4, np.logspace(-2, 2, 4)),
        "quantile-raw-3": quantile_regression(np.array([80, 0.5, -900]), 0.25, 40.0, mixing),
        "tiny-quantile-1": quantile_regression(np.array([-3e-6]), 0.99, 1e-7),
        "far-regression-4": regression(
            features, features @ [1e5, -3e4, 10] + student_rows(random), *LINEAR
        ),
        "poisson-from-above-4": poisson.started_at([12, 1, 1, 1]),
        "moments-rescaled-2": rescaled(lognormal_moments(3.0, 0.4), [1e4, 1e-3], [-1e-5, 1e3]),
        "gamma-likelihood-2": gamma_shape(0.4, 30.0),
        "heavy-tails-5": linear(positive, 100 * np.ones(5), 3.0, student),
        "unshared-linear-5": unshared(linear(positive, 30 * np.ones(5), 2.0)),
        "unshared-poisson-4": unshared(poisson),
        "exact-constraint-3": linear(kkt, np.array([1.0, 2, -3]), np.eye(3)[:, :2]),
        "one-draw-cubic-3": cubic(np.array([1.0, -2, 0.5]), np.ones((3, 1))),
        "active-bounds-5": on_bounds(positive, np.array([0, 2, 0, 1, 3.0]), [1, 0, 3, 0, 0], 1.0),
    }


def student_rows(random):
    return random.standard_t(5, 3000)


def unseen():
    random = np.random.RandomState(2)
    cancer, iris = datasets.load_breast_cancer(), datasets.load_iris()
    votes = sm.datasets.anes96.load_pandas().data
    voters = votes[["TVnews", "selfLR", "ClinLR", "DoleLR", "age", "educ", "income"]].to_numpy()
    spending, (schools, passes) = table("ccard"), table("star98")
    cards = spending[0][spending[1] > 0], spending[1][spending[1] > 0]
    payoff = random.standard_normal((10, 10))
    game = np.block([[0 * payoff, payoff], [-payoff.T, 0 * payoff]])
    square = random.standard_normal((8, 8))
    mixing = np.tril(random.rand(6, 6) + np.eye(6)) * np.logspace(0, 2, 6)[:, None]
    mixing[0, 0] = 1
    features = random.standard_normal((5000, 4))
    rare = random.rand(5000) < 1 / (1 + np.exp(4 - features @ [1, 0.5, 0, -0.5]))
    solution = np.array([0, 0, 5, 1, 0, 2, 40, 0.0])
    return {
        "cancer-area-raw-20": regression(cancer.data[:, 4:23], cancer.data[:, 3], *LINEAR),
        "votes-logistic-8": regression(voters, votes["vote"], *LOGISTIC),
        "iris-huber-4": regression(
            iris.data[:, 1:], iris.data[:, 0], *huber(0.3), guess=np.array([1.9, 0.65, 0.7, -0.55])
        ),
        "cards-gamma-5": regression(*cards, *GAMMA, guess=np.array([5.0, 0, 0, 0, 0])),
        "schools-poisson-7": regression(
            schools[:, :6], passes[:, 0], *POISSON, guess=np.array([6.0, 0, 0, 0, 0, 0, 0])
        ),
        "rare-logistic-far-5": regression(features, rare, *LOGISTIC).started_at(5.0),
        "stackloss-expectile-4": regression(*table("stackloss"), *expectile(0.2)),
        "instruments-8": instrumented(random, 7, np.logspace(0, 3, 7)),
        "median-raw-6": quantile_regression(np.linspace(-20, 20, 6), 0.5, 10.0, mixing),
        "bilinear-game-20": linear(game, 1000 * random.standard_normal(20), 0.1, student),
        "moments-from-above-2": lognormal_moments(-4.0, 0.5),
        "gamma-likelihood-large-2": gamma_shape(20.0, 0.01),
        "unshared-quantile-2": unshared(quantile_regression(np.array([40.0, -7]), 0.75, 5.0)),
        "two-draws-cubic-5": cubic(np.linspace(-3, 9, 5), random.standard_normal((5, 2))),
        "bounded-game-8": on_bounds(
            square - square.T + np.eye(8), solution, 2.0 * (solution == 0), 2.0
        ),
    }


SETS = {"first": first, "second": second, "unseen": unseen}
