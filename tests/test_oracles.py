import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sajax

DRAWS = 20_000


def draws(oracle, params=0.0):
    keys = jax.random.split(jax.random.key(0), DRAWS)
    return np.asarray(jax.jit(jax.vmap(oracle, (None, 0)))(params, keys))


def the_row(params, row):
    return row


def test_single_rows_are_uniform():
    rows, counts = np.unique(draws(sajax.finite_sum(the_row, [0, 1, 2, 3, 4])), return_counts=True)
    assert rows.tolist() == [0, 1, 2, 3, 4]
    assert_allclose(counts / DRAWS, 0.2, atol=4 * np.sqrt(0.2 * 0.8 / DRAWS))


@pytest.mark.parametrize("batch_size", [3, 8])
def test_a_minibatch_is_a_mean_of_independent_rows(batch_size):
    data = np.array([0.0, 1.0, 2.0, 9.0])
    means, variance = draws(sajax.finite_sum(the_row, data, batch_size)), data.var() / batch_size
    assert_allclose(means.mean(), data.mean(), atol=4 * np.sqrt(variance / DRAWS))
    assert_allclose(means.var(), variance, rtol=4 * np.sqrt(2 / DRAWS))


def test_the_columns_of_a_row_stay_together():
    data = {"x": np.arange(6.0), "y": np.arange(6.0)[:, None] * [1, 2]}
    assert not draws(sajax.finite_sum(lambda _, row: 3 * row["x"] - row["y"].sum(), data, 2)).any()


def test_the_full_batch_is_the_exact_gradient():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(30, 3)), rng.normal(size=30)
    params = {"w": jnp.array([1.0, -2.0, 0.5]), "b": jnp.array(0.25)}

    def loss(params, row):
        return (jnp.sum(row[0] * params["w"]) + params["b"] - row[1]) ** 2 / 2

    residuals = features @ np.asarray(params["w"]) + 0.25 - targets
    for oracle in (
        sajax.finite_sum(jax.grad(loss), (features, targets)).full_batch,
        sajax.finite_sum(jax.grad(loss), (features, targets), batch_size=None),
    ):
        gradient = jax.jit(oracle)(params, jax.random.key(0))
        assert_allclose(gradient["w"], residuals @ features / 30, rtol=1e-5)
        assert_allclose(gradient["b"], residuals.mean(), rtol=1e-5)


@pytest.mark.parametrize("size", [1, 100])
def test_a_long_full_batch_keeps_its_digits(size):
    data = np.r_[1000, np.full(1_000_001, 0.1), 2000]
    oracle = sajax.finite_sum(lambda x, row: x + row, data)
    assert_allclose(jax.jit(oracle.full_batch)(jnp.zeros(size)), data.mean(), rtol=2e-5)


def test_later_changes_to_the_data_do_not_reach_the_oracle():
    data = np.ones(64, np.float32)
    oracle = sajax.finite_sum(the_row, data)
    data[:] = 0
    assert oracle.full_batch(0.0) == 1


@pytest.mark.parametrize("data", [1.0, np.zeros((0, 2)), (np.zeros(3), np.zeros(4)), None])
def test_data_without_matching_rows_is_refused(data):
    with pytest.raises(ValueError, match="`data`"):
        sajax.finite_sum(the_row, data)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="`batch_size`"):
        sajax.finite_sum(the_row, [1.0], batch_size=0)
    with pytest.raises(TypeError, match="`component`"):
        sajax.finite_sum([1.0], the_row)


KINKS = {
    "absolute value": (lambda x: jnp.sum(jnp.abs(x)), [0, 1, 0]),
    "maximum": (jnp.max, [2, 2, 1]),
    "norm at 0": (jnp.linalg.norm, [0, 0, 0]),
    "norm far out": (lambda x: jnp.linalg.norm(x - 1000), [1000, 1000, 1000]),
    "norm of a group": (lambda x: jnp.linalg.norm(x[:2]) + x[2] ** 2, [0, 0, 3]),
    "norm of differences": (lambda x: jnp.linalg.norm(jnp.diff(x)), [1, 1, 1]),
    "norm of differences at 0": (lambda x: jnp.linalg.norm(jnp.diff(x)), [0, 0, 0]),
}


@pytest.mark.parametrize(("function", "kink"), KINKS.values(), ids=KINKS)
def test_a_subgradient_supports_the_graph_at_a_kink(function, kink):
    kink, moves = jnp.array(kink, float), np.random.default_rng(0).normal(size=(500, 3))
    slope = np.asarray(jax.jit(sajax.subgradient(function))(kink))
    rises = jax.jit(jax.vmap(lambda move: function(kink + move) - function(kink)))(moves)
    assert np.all(np.asarray(rises) >= moves @ slope - 1e-3)


def test_a_subgradient_between_equal_leaves():
    slope = sajax.subgradient(lambda p: jnp.linalg.norm(p[0] - p[1]))((jnp.ones(2), jnp.ones(2)))
    assert np.linalg.norm(slope[0]) <= 1 + 1e-6
    assert_allclose(slope[0], -slope[1], equal_nan=False)


def test_a_subgradient_is_the_gradient_elsewhere_and_hides_no_nan():
    slope = jax.jit(sajax.subgradient(lambda x, scale: scale * jnp.linalg.norm(x)))
    assert_allclose(slope(jnp.array([3.0, 4.0]), 5.0), [3, 4], rtol=1e-6)
    assert np.isnan(slope(jnp.array([3.0, 4.0]), jnp.nan)).all()
