"""Inputs on which a minimiser easily ends far off, and says that all is well."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sajax
from experiments.accuracy import applied, awkward, suite


def q(x):
    return np.sum((x - 1) ** 2)


def minimize(observe, x0, seed=0, budget=2000, bounds=None):
    """With noise that ignores the seeds."""
    rng = np.random.default_rng(seed)
    with np.errstate(over="ignore"):
        return sajax.minimize_external(lambda x, _: observe(x, rng), x0, seed, budget, bounds)


def noisy(f, sigma=0.1):
    return lambda x, rng: f(x) + sigma * rng.normal()


def box(lower, upper):
    return np.full(2, lower, float), np.full(2, upper, float)


@pytest.mark.parametrize(
    ("x0", "bounds"), [([1e-6, 1e-6], box(1e-6, 1e3)), ([1e-8, 1e-8], None), ([1e-8, 3], None)]
)
def test_the_size_of_the_start_is_only_a_hint(x0, bounds):
    np.testing.assert_allclose(minimize(noisy(q), x0, bounds=bounds).solution, 1, atol=0.05)


@pytest.mark.parametrize("origin", [0, 100])
def test_probes_that_start_far_up_steep_walls(origin):
    def f(x):
        return np.sum((x - origin - 1) ** 2 + (x - origin - 1) ** 8)

    x0 = origin + np.array([0, 2, 0.5, 1.5, 0])
    values = [f(minimize(noisy(f, 0.01), x0, seed, 250).solution) for seed in range(3)]
    assert np.median(values) < f(x0) / 50


def test_jumps_that_a_seed_decides_belong_to_the_mean():
    """Each sample's own minimum is at 0. The mean's is where x = 1.42 φ(x), which is 0.5."""

    def simulate(x, seed):
        return x[0] ** 2 / 2 + 1.42 * (np.random.default_rng(seed).normal() > x[0])

    runs = [sajax.minimize_external(simulate, [0.0], seed, 2000) for seed in range(8)]
    assert all(abs(each.solution[0] - 0.5) < 0.25 for each in runs)


def test_a_pole_at_a_bound():
    def f(x):
        return np.sum(x + 1 / x - 2)

    bounds = np.full(5, 1e-6), np.full(5, np.inf)
    runs = [minimize(noisy(f, 0.3), np.full(5, 10.0), seed, 250, bounds) for seed in range(3)]
    assert np.median([f(each.solution) for each in runs]) < 0.3  # The start has 40.


def test_nothing_holds_back_a_sure_descent():
    def observe(x, rng):
        return q(x) * np.exp(0.01 * rng.normal())

    assert q(minimize(observe, [4, -3], budget=150).solution) < 1e-9


@pytest.mark.parametrize("seed", range(2))
def test_a_narrow_coordinate_beside_a_wide_one(seed):
    well = noisy(lambda x: -np.exp(-((x[0] - 1) ** 2)) + (x[1] / 1e4 - 2) ** 2, 0.01)
    np.testing.assert_allclose(minimize(well, [0, 1e4], seed).solution, [1, 2e4], rtol=0.02)
    wall = noisy(lambda x: np.exp(x[0] - 1) - x[0] + (x[1] / 1e8 - 2) ** 2)
    np.testing.assert_allclose(minimize(wall, [0, 1e8], seed).solution, [1, 2e8], rtol=0.08)


@functools.cache
def penalised(budget):
    def observe(x, rng):  # The mean is least at (0.5, 1), and the median at (1, 1).
        return noisy(q)(x, rng) + 200 * (rng.random() < 0.01 * min(max(1 + x[0] / 2, 0), 9))

    return minimize(observe, [0, 3], budget=budget)


def test_rare_penalties_belong_to_the_mean():
    assert abs(penalised(100_000).solution[0] - 0.5) < 0.25


@pytest.mark.parametrize("budget", [500, 2000, 100_000])
def test_the_interval_under_rare_penalties_holds_the_minimum_of_the_mean(budget):
    low, high = penalised(budget).interval(0.99)
    assert low[0] < 0.5 < high[0]


@pytest.mark.long
def test_a_key_that_decides_the_noise_does_no_harm():
    def f(w, key):
        z = jax.random.normal(key, (6,))
        return (z[:5] @ (w - 1) - z[5]) ** 2

    result = sajax.minimize(f, jnp.zeros(5), 0, 20_000, replications=4)
    # Noise that ignores the key allowed 0.02 with differences along lines, from 5 at the start.
    assert np.median(np.sum((np.asarray(result.solution) - 1) ** 2, 1)) < 0.02


@functools.cache
def squared_errors_from_binary_outcomes():
    def observe(x, rng):
        return float(rng.random() < 0.01 + 0.2 * (1 - np.exp(-q(x) / 8)))

    return [q(minimize(observe, [0, 3], seed).solution) for seed in range(8)]


def test_binary_outcomes():
    assert np.median(squared_errors_from_binary_outcomes()) < 1  # The start has 5.


def test_binary_outcomes_never_end_worse_than_the_start():
    assert max(squared_errors_from_binary_outcomes()) <= 5


def test_finite_bounds_are_a_hint_of_scale():
    f = noisy(lambda x: (x[0] - 30) ** 2)
    result = minimize(f, [5, 0], budget=60, bounds=(np.array([2.0, 0]), np.array([40.0, 0])))
    assert abs(result.solution[0] - 30) < 0.1


def test_plateaus():
    f = noisy(lambda x: np.sum((np.round(x) - [7, -4]) ** 2))
    assert minimize(f, [0, 0], budget=600, bounds=box(-20, 20)).solution.round().tolist() == [7, -4]


def test_equal_bounds_leave_the_other_interval_bounded():
    bounds = np.array([-5, 0.5]), np.array([5, 0.5])
    low, high = minimize(noisy(q), [0, 0.5], bounds=bounds).interval(0.999)
    assert 0.95 < low[0] < 1 < high[0] < 1.05
    np.testing.assert_allclose([low[1], high[1]], 0.5)


@pytest.mark.long
def test_an_ill_conditioned_bowl_in_ten_dimensions():
    problem = suite.PROBLEMS["ellipsoid-10"]
    runs = [minimize(problem.observe, problem.x0, seed, 1500) for seed in range(3)]
    # The best peer leaves 0.3 with more calls: see docs/benchmarks/accuracy.md.
    assert max(problem.regret(result.solution) for result in runs) < 0.03


@pytest.mark.long
def test_a_larger_budget_goes_on_from_a_smaller_and_gains():
    problem, regrets = applied.vqe(2, np.pi, ()), []
    for budget in (300, 1000):
        result = minimize(problem.observe, problem.start(0), budget=budget)
        regrets.append(problem.regret(result.solution))
    assert regrets[1] < regrets[0] < problem.regret(problem.start(0)) / 5


def test_noise_that_spans_orders_of_magnitude():
    def observe(x, rng):
        return (q(x) + 0.01) * np.exp(2 * rng.normal())

    errors = [q(minimize(observe, [4, -3], seed, 400).solution) for seed in range(5)]
    assert np.median(errors) < 25 / 100  # The start has 25.


@pytest.mark.long
def test_no_interval_is_bounded_round_the_wrong_part_of_a_curved_valley():
    problem = awkward.PROBLEMS["winding-valley-3"]
    for seed in range(3):
        low, high = minimize(problem.observe, problem.x0, seed).interval(0.99)
        assert np.all((low < problem.x_min) & (problem.x_min < high))


@pytest.mark.long
def test_a_plain_bowl_in_ten_dimensions_has_an_interval():
    problem = suite.PROBLEMS["sphere-10"]
    runs = [minimize(problem.observe, problem.x0, seed, 1500) for seed in range(4)]
    assert sum(np.isfinite(result.interval().low).all() for result in runs) >= 2
