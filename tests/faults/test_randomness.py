"""Noise is fresh wherever the theory needs it, and shared only on request."""

import functools

import jax
import numpy as np
import pytest

import sajax
from sajax.core.validation import as_key
from tests.faults import common
from tests.faults.common import KEY, Bowl, every_method, loop

SIGNS = sajax.random_signs(), sajax.central()


@every_method
def test_the_same_key_in_every_update_still_converges(method):
    # One draw of the noise, repeated, would hold the iterate some tenths away.
    end = loop(method, Bowl(sigma=0.5 if method.keyword != "value_fn" else 0.02), 1.0, 4000, 0.3)
    assert end.status == sajax.Status.OK
    assert np.abs(end.params).max() < 0.1


@every_method
def test_the_key_reuse_checker_finds_nothing(method):
    optimizer, oracle = method.build(0.1), Bowl().oracle(method.keyword)

    def two_steps(x, key):
        pair = x, optimizer.init(x)
        for count in range(2):
            pair = common.step(method.keyword, optimizer, oracle, key, count, *pair)
        return pair

    with jax.debug_key_reuse(True):
        jax.jit(two_steps).trace(common.vector(1.0), KEY)


def test_the_key_reuse_checker_sees_into_a_step():
    def twice(x, key):
        return x + jax.random.normal(key) + jax.random.normal(key)

    optimizer = sajax.spsa(0.1, 0.1)
    one = functools.partial(common.step, "value_fn", optimizer, twice)
    with jax.debug_key_reuse(True), pytest.raises(jax.errors.KeyReuseError):
        jax.jit(one).trace(KEY, 0, 1.0, optimizer.init(1.0))


@pytest.mark.parametrize(("common_noise", "uses"), [(False, 1), (True, 2)])
def test_keys_differ_over_replications_steps_and_points(common_noise, uses):
    keys = []

    def f(x, key):
        jax.debug.callback(lambda _, data: keys.append(data.tolist()), x, jax.random.key_data(key))
        return x**2

    optimizer = sajax.spsa(0.1, 0.1, directions=2, common_noise=common_noise)
    sajax.run(optimizer, f, 1.0, KEY, steps=5, replications=5, marks=0)
    jax.effects_barrier()
    _, counts = np.unique(keys, axis=0, return_counts=True)
    assert counts.tolist() == [uses] * (5 * 5 * 4 // uses)


def test_directions_are_independent_of_the_noise():
    def f(x, key):
        return x**2 + jax.random.normal(key, dtype=x.dtype)

    gradient, steps = sajax.grad(f, sajax.finite_difference(*SIGNS, 0.1)), 4096
    slopes = np.asarray(jax.jit(jax.vmap(gradient, (None, None, 0)))(0.0, KEY, np.arange(steps)))
    sd = 2**0.5 / 0.2
    assert slopes.std() == pytest.approx(sd, rel=0.05)
    assert abs(slopes.mean()) < 4 * sd / steps**0.5


def test_common_noise_cancels_and_a_raw_key_is_the_typed_one():
    def slopes(key):
        return [
            sajax.grad(
                lambda x, key: x**2 + jax.random.normal(key),
                sajax.finite_difference(*SIGNS, 0.5, common_noise=common_noise),
            )(1.0, key)
            for common_noise in (True, False)
        ]

    typed, raw = np.array(
        jax.jit(lambda *keys: list(map(slopes, keys)))(KEY, jax.random.PRNGKey(0))
    )
    assert typed[0] == pytest.approx(2, abs=1e-5)
    assert typed[1] != pytest.approx(2, abs=1e-2)
    np.testing.assert_array_equal(typed, raw)


def test_a_seed_keeps_all_its_64_bits():
    words = [jax.random.key_data(as_key(seed)).tolist() for seed in (7, 2**32 + 7, 2**64 - 1)]
    assert words == [jax.random.key_data(jax.random.key(7)).tolist(), [1, 7], [2**32 - 1] * 2]


def test_a_replication_does_not_depend_on_how_many_there_are():
    (method,) = common.named("polyak_ruppert")
    few, many = (
        np.asarray(common.run(method, Bowl(sigma=1.0), 1.0, steps=99, replications=r).solution)
        for r in (8, 400)
    )
    np.testing.assert_allclose(many[:8], few, atol=1e-6)
    assert len(np.unique(many, axis=0)) == 400
