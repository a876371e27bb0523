"""Intervals from values, with Fabian's fixed design."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sajax
from sajax import Reason
from sajax.intervals.diagnostics.smoothness import Inspected


def value(kink, x, key):
    kinked = jnp.asarray(kink, x.dtype) * jnp.maximum(3 * x, -x)
    return jnp.exp(x) - x + kinked + 0.1 * jax.random.normal(key, (), x.dtype)


def solve(kink=0.0, lower=-9.0):
    optimizer = sajax.fabian(1.0, pairs=2, intervals=True, bounds=(lower, 9.0))
    oracle = jax.tree_util.Partial(value, np.float64(kink))
    return sajax.run(optimizer, oracle, 1.0, 0, steps=5000, replications=300, marks=0)


def test_covers_the_minimum_of_a_skewed_function():
    result = solve()
    low, high = interval = result.interval()
    assert result.observations == 7 * 5000
    assert interval.bounded.mean() >= 0.98
    assert np.mean((low <= 0) & (high >= 0)) == pytest.approx(0.95, abs=0.04)  # Three errors.
    assert np.median(interval.width) < 2 * 3.92 * np.sqrt(np.mean(result.solution**2))
    with pytest.raises(ValueError, match="run on gradients"):
        result.covariance(value, 0)


def test_is_unbounded_at_a_kink_and_on_a_bound():
    assert np.mean(np.asarray(solve(kink=0.1).interval().reason) == Reason.BIAS) > 0.95
    assert np.all(np.asarray(solve(lower=0.3).interval().reason) == Reason.BOUND)


@pytest.mark.parametrize("pairs", [1, 2, 3])
def test_the_check_splits_a_kink_from_a_parabola(pairs):
    stencil = Inspected(sajax.fabian_design(pairs))
    u, weights = map(np.asarray, jax.jit(lambda: stencil.draw(None, jnp.float32))())
    rise, kink = jax.jit(Inspected.rises)(stencil, (7 + 5 * u + 3 * u**2 + 2 * np.abs(u))[None])
    np.testing.assert_allclose([rise[0], kink[0], weights @ u], [5, 2, 1], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"pairs": 2, "common_noise": True}])
def test_refuses_other_designs(options):
    with pytest.raises(ValueError, match="fixed design"):
        sajax.fabian(1.0, intervals=True, **options)
