"""The iteration for monotone operators: its recursion, Theorems 1 and 2, and the CLT."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import sajax


def noise(x, key):
    return jax.random.normal(key, x.shape, x.dtype)


def rotation(x, key):
    return jnp.stack([x[1], -x[0]]) + 0.5 * noise(x, key)


def test_steps_of_one_over_n_give_the_running_mean():
    optimizer, x = sajax.robbins_monro(sajax.power_schedule(1.0, 1.0)), jnp.asarray(99.0)
    state, iterates = optimizer.init(x), []
    for y in (1, 2, 3):
        updates, state = jax.jit(optimizer.update)(x - y, state, x)
        iterates.append(x := optax.apply_updates(x, updates))
    assert_allclose(iterates, [1, 1.5, 2], rtol=1e-6)


@pytest.mark.parametrize("weighting", ["step_size", "uniform"])
def test_the_average_covers_the_points_that_were_observed(weighting):
    steps, key = 0.5 / np.arange(1, 21) ** 0.7, jax.random.key(0)
    path = [np.array([1.0, 0.0])]
    for k, step in enumerate(steps):
        observed = rotation(jnp.asarray(path[-1]), jax.random.fold_in(key, k))
        path.append(path[-1] - step * np.asarray(observed))
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(0.5, 0.7), weighting)
    result = sajax.run(optimizer, rotation, path[0], key, steps=20)
    weights = steps if weighting == "step_size" else None
    assert_allclose(result.params, path[-1], atol=1e-5)
    assert_allclose(result.solution, np.average(path[:-1], 0, weights), atol=1e-5)


def test_theorem_1_every_run_reaches_the_least_squares_fit():
    rng = np.random.default_rng(0)
    features, targets = np.polynomial.legendre.legvander(rng.uniform(-1, 1, 50), 2), rng.random(50)

    def row_gradient(c, row):
        return (jnp.sum(row[0] * c) - row[1]) * row[0]

    oracle = sajax.finite_sum(row_gradient, (features, targets))
    optimizer = sajax.robbins_monro(sajax.power_schedule(2.0, 0.8, offset=5))
    result = sajax.run(optimizer, oracle, np.full(3, 5.0), 0, steps=50_000, replications=64)
    errors = sajax.analysis.error_curve(result, np.linalg.lstsq(features, targets)[0])
    # The error settles at about η dim var(y) / 2, which is 4e-5 at the end.
    assert errors.failed == 0
    assert errors.values[:, -1].max() < 5e-4
    fit = errors.slope(start=1000)
    assert abs(fit.value + 0.8) < 4 * fit.standard_error < 0.2


def test_theorem_1_with_subgradients_of_terms_that_are_not_smooth():
    """The mean of |x - y| is least at the median. The norm has a kink at the start, and holds z."""
    sample = np.random.default_rng(1).exponential(size=21)

    def term(params, y):
        x, z = params
        return jnp.abs(x - y) + jnp.linalg.norm(z) + 0.3 * jnp.sum(z)

    oracle = sajax.finite_sum(sajax.subgradient(term), sample)
    optimizer = sajax.robbins_monro(sajax.power_schedule(1.0, 0.8))
    result = sajax.run(optimizer, oracle, (5.0, np.zeros(2)), 0, steps=50_000, replications=32)
    assert result.ok.all()
    assert_allclose(result.params[0], np.median(sample), atol=0.02)
    assert_allclose(result.params[1], 0, atol=1e-3)


def test_theorem_2_the_average_converges_where_the_iterate_circles():
    steps, replications = 0.3 / np.arange(1, 20_001) ** 0.55, 512
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(0.3, 0.55))
    result = sajax.run(optimizer, rotation, [1, 0], 0, steps=len(steps), replications=replications)
    expected = 1.0
    for step in steps:  # A x is at right angles to x.
        expected = (1 + step**2) * expected + 2 * (0.5 * step) ** 2
    last = np.sum(np.square(result.params), axis=1)
    assert abs(last.mean() - expected) < 4 * last.std() / replications**0.5
    # Summing the recursion gives A x̄ Σ η = x_0 - x_k - Σ η ε: three terms of bounded size.
    bound = (1 + expected**0.5 + (0.5 * np.sum(steps**2)) ** 0.5) / steps.sum()
    assert np.sum(np.square(result.solution), axis=1).mean() < bound**2 < 0.01


def test_robbins_siegmund_balance():
    """E V_k = V_0 - 2 Σ η E⟨A x, x - x*⟩ + Σ η² E‖A_i x‖², here with A_i x = 2 (x - y_i)."""
    sample, steps = np.array([-2.0, 0.5, 1.5]), 0.2 / np.arange(1, 31) ** 0.75
    result = sajax.run(
        sajax.robbins_monro(sajax.power_schedule(0.2, 0.75)),
        sajax.finite_sum(lambda x, y: 2 * (x - y), sample),
        3.0,
        0,
        steps=30,
        replications=4096,
        marks=range(31),
    )
    v = np.float64(result.trace.values) ** 2
    descent, energy = 2 * v[:, :-1], 4 * (v[:, :-1] + sample.var())
    imbalance = v[:, -1] - v[:, 0] + 2 * descent @ steps - energy @ steps**2
    assert abs(imbalance.mean()) < 4 * imbalance.std() / len(v) ** 0.5 < 0.3


def test_the_uniform_average_has_the_sandwich_covariance():
    jacobian, root = np.array([[1.0, 0.8], [-0.4, 2.0]]), np.array([[1.0, 0.0], [1.5, 0.5]])
    steps, replications = 10_000, 2048

    def operator(x, key):
        return jnp.asarray(jacobian) @ (x - 1) + jnp.asarray(root) @ noise(x, key)

    optimizer = sajax.polyak_ruppert(sajax.power_schedule(0.8, 0.6), weighting="uniform")
    result = sajax.run(optimizer, operator, [0, 0], 0, steps=steps, replications=replications)
    scaled = steps**0.5 * (np.float64(result.solution) - 1)
    white = scaled @ np.linalg.inv(np.linalg.solve(jacobian, root)).T
    assert_allclose(white.T @ white / replications, np.eye(2), atol=4 * (2 / replications) ** 0.5)
    assert_allclose(np.mean(np.abs(white) < 1.96), 0.95, atol=0.02)


def test_an_unknown_weighting_is_refused():
    with pytest.raises(ValueError, match="`weighting`"):
        sajax.polyak_ruppert(0.1, weighting="equal")
