"""Objectives whose minimum is 0, with noise that ignores the seed."""

import functools
import itertools

import numpy as np
from scipy import stats

NOISE, SEEDS = 0.1, 6


def skewed(x):
    return np.sum(np.exp(np.minimum(x - 1, 50)) - x)


def ellipsoid(x):
    """Its axes are not the coordinates, and its curvatures span a factor of 100."""
    return np.geomspace(0.05, 5, len(x)) @ (np.cumsum(x - 1) / np.sqrt(len(x))) ** 2


def valley(x):
    """Rosenbrock's, with gentler walls."""
    return np.sum(5 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


CELLS = list(itertools.product((skewed, ellipsoid, valley), (4, 10)))


def instance(objective, dim, seed):
    """A simulator and its start."""
    rng = np.random.default_rng([dim, seed])
    return lambda x, _: objective(x) + rng.normal(0, NOISE), rng.uniform(-1.5, 0, dim)


def ratios(search, usual, cells, heading):
    """Rows with the geometric mean of one search's regret over another's, and its 95% limits."""
    logs = {
        f"{f.__name__}, d = {dim}": _log_regrets(search, f, dim) - _log_regrets(usual, f, dim)
        for f, dim in cells
    }
    rows = []
    for name, each in (logs | {"All": np.concatenate(list(logs.values()))}).items():
        low, mean, high = np.exp(each.mean() + np.array([-2, 0, 2]) * stats.sem(each))
        rows.append({"Problem": name, heading: f"{mean:.2f} ({low:.2f} to {high:.2f})"})
    return rows


@functools.cache
def _log_regrets(search, objective, dim):
    results = (search(*instance(objective, dim, seed), seed) for seed in range(SEEDS))
    return np.log([objective(result.solution) for result in results])
