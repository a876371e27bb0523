"""Test problems with known solutions."""

from sajax.problems.games import matrix_game, rotation
from sajax.problems.objectives import suite
from sajax.problems.problem import Problem, with_noise
from sajax.problems.quantiles import newsvendor, streaming_quantile
from sajax.problems.regression import basis_regression, logistic_regression

__all__ = [
    "Problem",
    "basis_regression",
    "logistic_regression",
    "matrix_game",
    "newsvendor",
    "rotation",
    "streaming_quantile",
    "suite",
    "with_noise",
]
