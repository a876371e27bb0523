"""`grad`, `jit` and `vmap` through a whole run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sajax

KEY = jax.random.key(0)


def final_error(inputs):
    """Depends on a gain, a width, the start and a parameter of the oracle."""
    gain, width, start, shift = inputs

    def f(x, key):
        return jnp.sum(jnp.exp(x - shift) - x) + 0.1 * jax.random.normal(key)

    optimizer = sajax.fabian(gain, width)  # The growing design, which changes at step 8.
    result = sajax.run(optimizer, f, start * jnp.ones(2), KEY, steps=30, replications=3)
    return jnp.mean(result.solution**2) + jnp.mean(result.trace.values)


def test_the_gradient_matches_finite_differences_of_the_eager_run():
    with jax.enable_x64(True):
        inputs = jnp.array([0.5, 0.4, 1.0, 0.2])
        value, gradient = jax.jit(jax.value_and_grad(final_error))(inputs)
        both_sides = inputs[None] + 1e-5 * jnp.vstack([jnp.eye(4), -jnp.eye(4)])
        above, below = jax.jit(jax.vmap(final_error))(both_sides).reshape(2, 4)
        np.testing.assert_allclose(gradient, (above - below) / 2e-5, rtol=1e-5)
        np.testing.assert_allclose(value, final_error(np.asarray(inputs)), rtol=1e-10)


def test_the_gradient_of_an_average_in_the_oracle_alone_is_the_closed_form():
    # x_k = t (1 - 0.9^k) plus noise, so the mean of x_0..x_49 has this slope in t.
    def solution(t):
        optimizer = sajax.polyak_ruppert(0.1, weighting="uniform")
        return sajax.run(
            optimizer, lambda x, key: x - t + jax.random.normal(key), 0.0, KEY, steps=50
        ).solution

    expected = np.mean(1 - 0.9 ** np.arange(50))
    assert jax.grad(solution)(3.0) == pytest.approx(expected, rel=1e-5)


def test_a_result_can_leave_jit():
    def run():
        operator = lambda x, key: x + jax.random.normal(key)  # noqa: E731
        return sajax.run(sajax.robbins_monro(0.1), operator, 1.0, KEY, steps=20, replications=2)

    jitted, eager = jax.jit(run)(), run()
    np.testing.assert_allclose(jitted.trace.values, eager.trace.values, atol=1e-5)
    assert jitted.ok.all()
    assert jitted.observations == 20


def test_reverse_mode_through_100_000_steps_keeps_few_states():
    dimension, steps = 100, 100_000

    def loss(gain):
        optimizer = sajax.robbins_monro(sajax.power_schedule(gain, 0.7))
        operator = lambda x, key: jnp.tanh(x) + jax.random.normal(key, x.shape)  # noqa: E731
        return jnp.sum(sajax.run(optimizer, operator, jnp.ones(dimension), KEY, steps=steps).params)

    memory = jax.jit(jax.grad(loss)).lower(1.0).compile().memory_analysis().temp_size_in_bytes
    every_iterate = steps * jnp.ones(dimension).nbytes
    assert memory < every_iterate / 10


def test_a_whole_run_lowers_for_accelerators():
    exported = jax.export.export(jax.jit(final_error), platforms=("cuda", "tpu"))(jnp.ones(4))
    assert [result.shape for result in exported.out_avals] == [()]
