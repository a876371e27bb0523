import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import poch

import sajax


def averages(transform, points):
    """The average after each of the points, which are passed as `params`."""

    def step(state, x):
        _, state = transform.update(jnp.zeros_like(x), state, x)
        return state, sajax.averaged_params(state)

    return np.asarray(jax.lax.scan(step, transform.init(points[0]), jnp.asarray(points))[1])


@pytest.mark.parametrize("weights", [None, 0.3])
@pytest.mark.parametrize(("start", "expected"), [(0, [1, 1.5, 2, 2.5]), (2, [1, 2, 3, 3.5])])
def test_before_the_start_it_is_the_last_point(start, expected, weights):
    transform = sajax.average(start, weights=weights)
    assert_allclose(averages(transform, jnp.arange(1.0, 5.0)), expected, rtol=1e-6)


J = np.arange(1.0, 201.0)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, np.ones(200)),
        ({"weights": sajax.power_schedule(2.0, 0.7)}, J**-0.7),
        ({"weights": sajax.power_schedule(2.0, 0.7), "start": 50}, J**-0.7 * (J > 50)),
        ({"degree": 3}, poch(J, 3)),
        ({"degree": 1, "start": 50}, np.maximum(J - 50, 0)),
    ],
)
def test_weighted_means(options, weights):
    points = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    last = averages(sajax.average(**options), points)[-1]
    assert_allclose(last, np.average(points, 0, weights), atol=1e-6)


def test_bfloat16_points_get_a_wider_average():
    points = jnp.repeat(jnp.array([1, 2], jnp.bfloat16), np.array([1000, 9000]))
    assert_allclose(averages(sajax.average(), points)[-1], 1.9, rtol=1e-6)


@pytest.mark.parametrize("exponent", [None, 0.7])
def test_a_long_float32_average_far_from_the_origin(exponent):
    n = np.arange(1, 200_001)
    points = (10_000 + np.sin(n / 30_000)).astype(np.float32)
    transform = sajax.average(weights=exponent and sajax.power_schedule(1.0, exponent))
    expected = np.average(np.float64(points), weights=exponent and n**-exponent)
    assert abs(averages(transform, points)[-1] - expected) <= np.spacing(np.float32(10_000))


@pytest.mark.usefixtures("lenient")
def test_after_adam_it_changes_nothing_but_the_solution():
    def run(optimizer):
        start = {"a": 1.0, "b": None, "c": np.ones(2)}
        return sajax.run(optimizer, lambda x, key: x, start, 0, steps=20, marks=range(21))

    plain = run(optax.adam(0.1))
    averaged = run(optax.chain(optax.adam(0.1), sajax.average(start=5)))
    assert_allclose(averaged.params["c"], plain.params["c"], atol=1e-6)
    assert_allclose(averaged.solution["c"], plain.trace.values["c"][5:20].mean(0), atol=1e-6)


def test_the_average_is_found_at_any_depth():
    optimizer = optax.chain(optax.chain(optax.sgd(0.1), optax.chain(sajax.average())))
    assert sajax.averaged_params(optimizer.init(jnp.array(7.0))) == 7


def test_no_average_or_several_is_an_error():
    with pytest.raises(ValueError, match="no average"):
        sajax.averaged_params(optax.sgd(0.1).init(1.0))
    with pytest.raises(ValueError, match="2 averages"):
        sajax.averaged_params(optax.chain(sajax.average(), sajax.average(3)).init(1.0))


def test_a_masked_average_recommends_only_its_own_leaves():
    optimizer = optax.masked(sajax.average(), {"a": True, "b": False})
    state = optimizer.init({"a": jnp.array(1.0), "b": jnp.array(1.0)})
    assert sajax.solution(state, {"a": jnp.array(5.0), "b": jnp.array(5.0)}) == {"a": 1, "b": 5}


@pytest.mark.parametrize(
    "options", [{"start": -1}, {"degree": -1}, {"weights": 0}, {"weights": 1, "degree": 1}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        sajax.average(**options)


def test_it_needs_the_parameters():
    with pytest.raises(ValueError, match="needs the parameters"):
        sajax.average().update(0.0, sajax.average().init(0.0))
