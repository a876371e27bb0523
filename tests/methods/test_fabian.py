"""Fabian's procedures and Kiefer–Wolfowitz, against the paper's recursion written out in NumPy."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import sajax

START, STEPS = np.array([1.0, -0.5]), 6000
STEP_SCALE, WIDTH_SCALE = 0.3, 2.0


def objective(x, xp):
    # Its high derivatives are large, so each design leaves a bias of its own.
    return xp.sum(x**2 + 0.3 * xp.sin(4 * x + 1)) + 0.5 * x[0] * x[1]


def exact(x, key):
    return objective(x, jnp)


def noisy(x, key):
    return objective(x, jnp) + 0.1 * jax.random.normal(key)


def growing_gains(n):
    log = math.log(max(n, 3))
    s, psi = log / math.log(log) if n >= math.e**math.e else log, math.log(log) ** 0.25
    return math.ceil(s / 2), psi / n, (n / s) ** (-1 / (2 * (s + 1))) / psi


@functools.cache
def reference_path(steps, pairs=None):
    """X_1 to X_(steps + 1). The weights come from solving (2.3.6), not from their closed form."""
    path = [START]
    for n in range(1, steps + 1):
        m, a, c = (pairs, 1 / n, n ** (-1 / (4 * pairs + 2))) if pairs else growing_gains(n)
        u = np.cos((m - np.arange(1, m + 1)) * np.pi / (2 * m - 1))
        v = np.linalg.solve(u ** np.arange(1, 2 * m, 2)[:, None], np.eye(m)[0] / 2)
        x, c = path[-1], WIDTH_SCALE * c
        rises = [
            [objective(x + h, np) - objective(x - h, np) for h in c * np.outer(u, e)]
            for e in np.eye(2)
        ]
        path.append(x - STEP_SCALE * a * (rises @ v) / c)
    return np.array(path)


def plain_loop(optimizer, oracle, steps, key):
    def step(carry, _):
        x, state = carry
        updates, state = optimizer.update(None, state, x, value_fn=oracle, key=key)
        x = optax.apply_updates(x, updates)
        return (x, state), x

    def scan(x):
        return jax.lax.scan(step, (x, optimizer.init(x)), length=steps)[1]

    return np.vstack([START, jax.jit(scan)(jnp.asarray(START))])


def tolerance():
    return 20 * jnp.finfo(jnp.result_type(float)).eps


def test_the_reference_shows_the_step_at_which_the_design_grows():
    """To switch one step late would move the path by more than the tolerance lets pass."""
    moves = np.diff(reference_path(STEPS), axis=0)
    assert np.abs(moves[5503] - moves[5502]).max() > 2 * tolerance()


def test_growing_design_in_run_follows_the_paper():
    marks = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 1000, 5503, 5504, 5505, STEPS]
    optimizer = sajax.fabian(STEP_SCALE, WIDTH_SCALE)
    result = sajax.run(optimizer, exact, START, 0, steps=STEPS, marks=marks)
    assert result.ok
    assert_allclose(result.trace.values, reference_path(STEPS)[marks], rtol=0, atol=tolerance())
    # Two coordinates, two sides, and 1, 3 and 5 observations a side.
    assert result.observations == 4 * (7 * 1 + (5503 - 7) * 3 + (STEPS - 5503) * 5)


def test_growing_design_in_a_plain_loop_follows_the_paper():
    path = plain_loop(sajax.fabian(STEP_SCALE, WIDTH_SCALE), exact, STEPS, jax.random.key(0))
    assert_allclose(path, reference_path(STEPS), rtol=0, atol=tolerance())


@pytest.mark.parametrize("pairs", [1, 2, 4])
def test_fixed_designs_follow_the_paper(pairs):
    optimizer = sajax.fabian(STEP_SCALE, WIDTH_SCALE, pairs, replicates=2)
    path = plain_loop(optimizer, exact, 50, jax.random.key(0))
    assert_allclose(path, reference_path(50, pairs), rtol=0, atol=tolerance())


def test_kiefer_wolfowitz_is_the_design_with_one_pair():
    gains = sajax.power_schedule(0.3, 1), sajax.power_schedule(2.0, 1 / 6)
    first, second = (
        plain_loop(optimizer, noisy, 50, jax.random.key(1))
        for optimizer in (sajax.kiefer_wolfowitz(*gains), sajax.fabian(0.3, 2.0, pairs=1))
    )
    assert_allclose(first, second, rtol=0, atol=tolerance())


def test_run_agrees_with_a_plain_loop_under_noise():
    optimizer, key = sajax.fabian(STEP_SCALE, WIDTH_SCALE), jax.random.key(2)
    result = sajax.run(optimizer, noisy, START, key, steps=30, marks=range(31))
    assert_allclose(result.trace.values, plain_loop(optimizer, noisy, 30, key), atol=tolerance())


def test_the_count_is_the_number_of_calls():
    keys = []

    def counting(x, key):
        jax.debug.callback(lambda data: keys.append(tuple(data.tolist())), jax.random.key_data(key))
        return jnp.sum(x**2)

    # With K = 4, a step costs 2 * 4 observations up to the seventh, and then 2 * (8 + 1).
    result = sajax.run(sajax.fabian(0.1, replicates=4), counting, 1.0, 0, budget=109)
    jax.effects_barrier()
    assert (result.steps, result.observations) == (9, 7 * 8 + 2 * 18)
    assert len(keys) == len(set(keys)) == result.observations


@pytest.mark.parametrize("steps", [1, 7, 8, 5503, 5504, 24_128_091, 24_128_092, 2**31 - 1])
def test_counts_at_each_breakpoint(steps):
    # At steps 1, 8, 5,504 and 24,128,092, Σ n_i goes to 1, 3, 5 and 7.
    sides = steps + 2 * sum(max(steps - before, 0) for before in (7, 5503, 24_128_091))
    assert sajax.count_observations(sajax.fabian(1.0), np.zeros(3), steps) == 6 * sides


@pytest.mark.parametrize("pairs", [1, 2, 3])
def test_fixed_designs_have_their_rates(pairs):
    problem = sajax.problems.with_noise(sajax.problems.objectives.skewed, [1.0], [0.0], 0.1)
    optimizer = sajax.fabian(1.0, pairs=pairs)
    result = sajax.run(optimizer, problem.value, [1.0], 0, budget=30_000, replications=1024)
    fit = sajax.analysis.error_curve(result, 0.0).slope(start=1000)
    assert fit.standard_error < 0.025
    # What is left of the start still steepens these curves by up to 0.03.
    assert abs(fit.value + 2 * pairs / (2 * pairs + 1)) < 0.03 + 3 * fit.standard_error


@pytest.mark.parametrize("name", ["step_scale", "width_scale", "pairs", "replicates"])
def test_bad_arguments_are_named(name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        sajax.fabian(**{"step_scale": 1.0, name: -1})
