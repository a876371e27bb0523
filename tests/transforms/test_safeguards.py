"""Projections, proximal steps, safeguards and late averages, each beside plain steps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from optax import projections

import sajax
from sajax import power_schedule


def run(optimizer, oracle, x0, steps, **options):
    options = {"steps": steps, "marks": 0, **options}
    return sajax.run(optimizer, oracle, x0, jax.random.key(0), **options)


def pulled_to(root, rate=1.0, sigma=0.1):
    return lambda x, key: rate * (x - jnp.asarray(root)) + sigma * jax.random.normal(key, x.shape)


@pytest.mark.parametrize(
    ("projection", "expected"),
    [
        (projections.projection_non_negative, [3.0, 0.0]),
        (projections.projection_simplex, [1.0, 0.0]),
        (projections.projection_l1_ball, [0.0, -1.0]),
        (projections.projection_l2_ball, [0.6, -0.8]),
    ],
)
def test_project_lands_on_the_nearest_point(projection, expected):
    x, update = jnp.array([1.0, 1.0]), jnp.array([2.0, -5.0])
    updates, _ = jax.jit(sajax.project(projection).update)(
        update, sajax.project(projection).init(x), x
    )
    np.testing.assert_allclose(x + updates, expected, atol=1e-6)


def test_project_lands_inside_after_rounding():
    x = jax.random.uniform(jax.random.key(0), (1000,), float, 1, 9)
    onto_box = sajax.project(functools.partial(projections.projection_box, lower=0.1, upper=9.0))
    assert np.any(x + (0.1 - x) < 0.1)
    assert np.all(x + jax.jit(onto_box.update)(-x, onto_box.init(x), x)[0] >= 0.1)


def test_a_proximal_step_finds_the_zeros_that_a_subgradient_step_misses():
    eta, gradient = power_schedule(1.0, 1.0), pulled_to([3.0, 0.2])
    sparse = run(sajax.proximal_gradient(eta, sajax.prox_l1(1.0)), gradient, [1.0, 1.0], 2500)
    dense = run(
        sajax.robbins_monro(eta), lambda x, k: gradient(x, k) + jnp.sign(x), [1.0, 1.0], 2500
    )
    assert sparse.params.tolist() == [pytest.approx(2.0, abs=4 * 0.1 / 50), 0.0]
    assert dense.params[1] != 0


def test_a_prox_still_pulls_when_its_pull_is_below_the_spacing_of_the_floats():
    optimizer = sajax.proximal_gradient(1e-3, sajax.prox_l1(0.01))
    start = jnp.float32(1000)  # The spacing is 6e-5 here, and the pull is 1e-5.
    assert float(run(optimizer, lambda x, key: x - 1000, start, 10_000).params) == pytest.approx(
        999.99, abs=2e-4
    )


def test_kestens_rule_rescues_a_step_size_that_is_too_small():
    eta, operator = power_schedule(1.0, 1.0), pulled_to(100.0, rate=0.05, sigma=0.01)
    assert run(sajax.robbins_monro(eta), operator, 0.0, 2000).params < 50
    result = run(sajax.kesten(eta), operator, 0.0, 2000)
    assert float(result.params) == pytest.approx(100, abs=0.2)
    assert 800 < result.state[1].reversals < 1100  # Half of the steps near the root.


def test_expanding_truncations_rescue_a_step_size_that_is_too_large_or_say_that_they_cannot():
    def safe(eta):
        return sajax.chain(sajax.robbins_monro(eta), sajax.expanding_truncations(1.0))

    eta, operator = power_schedule(2000.0, 1.0), pulled_to(30.0)  # It overflows float64 too.
    assert not run(sajax.robbins_monro(eta), operator, 0.0, 10_000).ok
    result = run(safe(eta), operator, 0.0, 10_000)
    assert result.ok
    assert float(result.params) == pytest.approx(30, abs=0.1)
    assert (
        run(safe(power_schedule(3.0, 0.0)), operator, 0.0, 10_000).status == sajax.Status.DIVERGED
    )


def test_tail_and_polynomial_averages_have_their_weights():
    xs = np.random.default_rng(0).standard_normal(70)

    def averages(transform):
        def step(state, x):
            state = transform.update(0.0, state, x)[1]
            return state, sajax.averaged_params(state)

        return jax.lax.scan(step, transform.init(0.0), xs)[1]

    starts = [2 ** k.bit_length() // 4 for k in range(len(xs))]
    tails = [xs[start : k + 1].mean() for k, start in enumerate(starts)]
    np.testing.assert_allclose(averages(sajax.tail_average()), tails, atol=1e-6)
    weights = np.arange(1, 71) * np.arange(2, 72)
    expected = np.cumsum(weights * xs) / np.cumsum(weights)
    np.testing.assert_allclose(averages(sajax.polynomial_average(2)), expected, atol=1e-6)


def test_late_averages_forget_a_bad_start_that_the_uniform_one_keeps():
    kinds = sajax.average(), sajax.tail_average(), sajax.polynomial_average()
    result = run(sajax.chain(sajax.robbins_monro(0.1), *kinds), pulled_to(0.0), 1000.0, 2000)
    uniform, tail, polynomial = (abs(sajax.averaged_params(part)) for part in result.state[1:])
    assert float(uniform) == pytest.approx(1000 / 0.1 / 2000, abs=0.01)
    assert max(tail, polynomial) < 4 * 0.1 / 1000**0.5
