"""Sets of problems. docs/benchmarks/solve.md says which of them the method was developed on.

The data are those that scikit-learn and statsmodels ship, unscaled unless the name says otherwise.
"""

import numpy as np
import statsmodels.api as sm
from scipy import stats
from sklearn import datasets

from experiments.solve.kinds import (
    GAMMA,
    cauchy,
    cubic,
    expectile,
    gamma_shape,
    gumbel,
    huber,
    instrumented,
    newsvendor,
    normal_likelihood,
    on_bounds,
    pareto_quantile,
    rescaled,
    saturating,
    service_levels,
    student,
    table,
    unshared,
    walled_game,
    weibull_moments,
)
from experiments.solve.problem import (
    LINEAR,
    LOGISTIC,
    POISSON,
    linear,
    lognormal_moments,
    quantile_regression,
    regression,
)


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
            features, features @ [1e5, -3e4, 10] + random.standard_t(5, 3000), *LINEAR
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


def third():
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


def fourth():
    """Operators that bend within their noise, and data in which a few rows have great leverage."""
    cancer, near = datasets.load_breast_cancer().data, np.array([3.0, -1])
    return {
        "tanh-loud-2": saturating(near, 5.0),
        "tanh-loud-8": saturating(np.linspace(-2, 2, 8), 3.0),
        "cubic-loud-2": cubic(np.array([0.0, 0.2]), 10 * np.eye(2)),
        "unshared-tanh-2": unshared(saturating(near, 1.0)),
        "unshared-median-1": unshared(quantile_regression(np.array([40.0]), 0.5, 5.0)),
        "cancer-leverage-5": regression(cancer[:, [10, 13, 16, 20]], cancer[:, 23], *LINEAR),
        "cancer-leverage-8": regression(
            cancer[:, [10, 11, 12, 13, 14, 16, 19]], cancer[:, 3], *LINEAR
        ),
    }


def fifth():
    random, digits = np.random.RandomState(3), datasets.load_digits()
    pixels = digits.data[:, np.argsort(-digits.data.std(0))[:49]]
    firms, economy = (getattr(sm.datasets, n).load_pandas().data for n in ("grunfeld", "macrodata"))
    causes = economy[["realdpi", "cpi", "unemp", "pop"]].to_numpy()
    spending = np.linalg.lstsq(np.c_[np.ones(len(causes)), causes], economy["realcons"])[0]
    mixing = np.tril(random.rand(10, 10) + np.eye(10)) * np.logspace(0, -3, 10)[:, None]
    mixing[0, 0], square = 1, random.standard_normal((30, 30))
    return {
        "firms-raw-3": regression(firms[["value", "capital"]].to_numpy(), firms["invest"], *LINEAR),
        "travel-logistic-7": regression(*table("modechoice"), *LOGISTIC),
        "digits-logistic-50": regression(pixels, digits.target > 4, *LOGISTIC),
        "economy-huber-5": regression(causes, economy["realcons"], *huber(60.0), guess=spending),
        "decile-raw-10": quantile_regression(np.logspace(1, 4, 10), 0.1, 3.0, mixing),
        "instruments-12": instrumented(random, 11, np.logspace(-1, 2, 11)),
        "weibull-moments-2": weibull_moments(200.0, 1.8),
        "cauchy-likelihood-2": cauchy(50.0, 4.0),
        "pareto-quantile-1": pareto_quantile(0.98, 1.5, 2e4),
        "walled-game-30": walled_game((square - square.T) / 5, random.uniform(-8, 8, 30), 0.1),
    }


def sixth():
    random, wine = np.random.RandomState(4), datasets.load_wine()
    strikes, (states, murders) = table("strikes"), table("statecrime")
    fitness, (votes, bills) = datasets.load_linnerud(), table("committee")
    units = np.logspace(-3, 3, 7)
    features = (random.standard_normal((6000, 7)) + 1) * units
    bought = random.rand(6000) < stats.norm.cdf((features / units - 1).sum(1) / 3)
    groups = np.eye(16)[random.choice(16, 8000, p=stats.zipfian.pmf(np.arange(1, 17), 1, 16))]
    claims = random.poisson(np.exp(groups @ random.normal(0, 0.7, 16)))
    chain = np.eye(12) - 0.97 * random.dirichlet(0.3 * np.ones(12), 12)
    return {
        "crime-raw-5": regression(states, murders, *LINEAR),
        "fitness-expectile-4": regression(fitness.data, fitness.target[:, 0], *expectile(0.7)),
        "wine-logistic-5": regression(wine.data[:, [0, 2, 4, 12]], wine.target == 1, *LOGISTIC),
        "strikes-gamma-2": regression(*strikes, *GAMMA, guess=np.array([3.7, -9.0])),
        "bills-poisson-3": regression(votes[:, :2], bills, *POISSON, guess=np.array([3.0, 0, 0])),
        "purchases-logistic-8": regression(
            features, bought, *LOGISTIC, guess=np.r_[-4, 0.6 / units]
        ),
        "groups-poisson-16": regression(groups[:, 1:], claims, *POISSON),
        "discounted-values-12": linear(chain, 500 + 40 * random.standard_normal(12), 20.0, student),
        "newsvendor-3": newsvendor(np.array([0.004, 70.0, 3e5]), np.array([0.3, 0.8, 0.95])),
        "gumbel-likelihood-2": gumbel(12.0, 3.0),
    }


def held_out():
    random, diabetes = np.random.RandomState(5), datasets.load_diabetes(scaled=False)
    regions = np.eye(8)[random.choice(8, 10000, p=[0.4, 0.25, 0.15, 0.1, 0.05, 0.03, 0.01, 0.01])]
    area = random.lognormal(4.5, 0.5, 10000)
    prices = area * (3000 + 600 * random.standard_normal(10000)) + regions @ (2e4 * np.arange(8))
    visitors = np.c_[random.rand(20000) < 0.5, random.exponential(200, 20000), random.rand(20000)]
    clicked = random.rand(20000) < 1 / (1 + np.exp(3.5 - visitors @ [0.2, 0.002, -0.5]))
    costs, rivals = random.uniform(10, 40, 7), 0.02 * (np.eye(7) + 1)
    return {
        "scotland-raw-8": regression(*table("scotland"), *LINEAR),
        "house-prices-9": regression(np.c_[area, regions[:, 1:]], prices, *LINEAR),
        "clicks-logistic-4": regression(visitors, clicked, *LOGISTIC),
        "diabetes-poisson-5": regression(
            diabetes.data[:, :4], diabetes.target, *POISSON, guess=np.array([5.0, 0, 0, 0, 0])
        ),
        "service-levels-4": service_levels(
            np.array([0.02, 3.0, 450, 8e4]),
            np.array([0.8, 0.3, 1.0, 0.2]),
            np.array([0.9, 0.5, 0.95, 0.1]),
        ),
        "normal-likelihood-2": normal_likelihood(170.0, 9.0),
        "cournot-7": linear(rivals, np.linalg.solve(rivals, 200 - costs), 15.0),
    }


SETS = {each.__name__: each for each in (first, second, third, fourth, fifth, sixth, held_out)}
