"""The engine reorders a step and rewrites its draws. The results must be those of a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import random

import sajax
from sajax.drivers.engine import draws
from sajax.drivers.engine.hints import Control
from sajax.drivers.engine.layout import Layout, Tiling
from sajax.drivers.engine.profile import profile
from sajax.drivers.program import Program

KEY = random.key(3)


def by_hand(optimizer, operator, start, steps, replications):
    def replicate(number):
        def step(carry, n):
            x, state = carry
            gradient = operator(x, random.fold_in(random.fold_in(KEY, number), n))
            updates, state = optimizer.update(gradient, state, x)
            return (optax.apply_updates(x, updates), state), None

        return jax.lax.scan(step, (start, optimizer.init(start)), jnp.arange(steps))[0][0]

    return jax.vmap(replicate)(jnp.arange(replications))


def many_samplers(x, key):
    a, b, c, d, e, f = random.split(key, 6)
    grid = jax.vmap(jax.vmap(random.uniform))(random.split(b, (2, 3)))
    parts = [
        grid @ jnp.arange(3.0),
        random.randint(c, (3,), 0, 7),
        random.bits(d, (3,), jnp.uint8) / jnp.uint8(255),
        random.poisson(e, 2.0),  # It loops, and takes no generator but Threefry.
        random.permutation(f, 4)[0],
        random.bernoulli(random.fold_in(key, 9), jax.nn.sigmoid(x[0])),
        random.uniform(random.fold_in(a, jnp.int32(x[0] > 0))),  # A key that waits for x.
    ]
    return x + random.normal(a, x.shape) + 0.1 * sum(jnp.sum(p.astype(x.dtype)) for p in parts)


def many_operations(x, key):
    """Most of `primitives.SELF_CONTAINED`, which must compile within one kernel."""
    y = jnp.tanh(x + random.normal(key, x.shape))
    parts = [
        jax.lax.cond(y[0] > 0, jnp.cos, jnp.sin, y),
        jax.lax.scan(lambda total, entry: (total + entry, total), jnp.zeros(()), y)[1],
        jax.lax.while_loop(lambda z: z[0] < 1, lambda z: z + 1, y) * 1e-3,
        jnp.cumsum(y)[::-1] * jnp.prod(jnp.cos(y)),
        jnp.outer(y, jnp.sin(y)) @ jax.nn.softmax(y),
        jnp.pad(y[1:], (1, 0)) + y[jnp.argmax(y)] + jnp.log1p(y**2) + jax.nn.relu(y),
        jnp.stack([jnp.expm1(y), jax.lax.erf(y)]).min(0) + jax.lax.rsqrt(2 + y) ** y,
        sum(f(y / 2) for f in [jnp.arcsin, jnp.arccos, jnp.arctan, jnp.arcsinh, jnp.arctanh]) / 9,
        (jnp.sinh(y) + jnp.arccosh(1 + jnp.cosh(y)) + jnp.cbrt(2 + y) + jnp.log2(2 + y)) / 9,
        jax.grad(lambda y: jnp.tanh(y).sum())(y),
    ]
    return x + 0.05 * sum(parts)


@pytest.mark.parametrize(
    ("operator", "dimension", "replications"),
    [
        (many_samplers, 3, 5),
        (many_operations, 3, 1),
        (many_operations, 3, 67),
        (many_operations, 40, 3),
    ],
)
def test_agrees_with_a_plain_loop(operator, dimension, replications):
    optimizer = optax.sgd(lambda count: 0.5 / (count.astype(float) + 2), momentum=0.5)
    start = jnp.linspace(-1, 1, dimension)
    result = sajax.run(optimizer, operator, start, KEY, steps=300, replications=replications)
    expected = by_hand(optimizer, operator, start, 300, replications)
    np.testing.assert_allclose(result.params, expected, atol=2e-4)


@pytest.mark.parametrize("replications", [1, 40])
def test_a_small_step_is_one_kernel_under_a_callers_jit(replications):
    """There, XLA folds the table into the kernel, and would give its long sum to a library."""
    table = jnp.linspace(0, 1, 5000).reshape(50, 100)

    def operator(x, key):
        return x - jnp.sum(table[random.randint(key, (50,), 0, 50)] * jnp.cos(x[0])) / 5000

    optimizer, start = optax.sgd(0.1), jnp.zeros(2)
    options = {"steps": 20, "replications": replications}
    lowered = jax.jit(lambda key: sajax.run(optimizer, operator, start, key, **options)).lower(KEY)
    assert jax.default_backend() != "cpu" or 'xla_cpu_small_call = "true"' in lowered.as_text()
    expected = by_hand(optimizer, operator, start, 20, replications)
    np.testing.assert_allclose(lowered.compile()(KEY).params, expected, rtol=1e-4)


def test_many_tiles_keep_their_replications_apart():
    def operator(x, key):
        return x - random.uniform(key, x.shape)

    optimizer, start = optax.sgd(1.0), jnp.zeros(5)
    result = sajax.run(optimizer, operator, start, KEY, steps=2, replications=10_001)
    np.testing.assert_allclose(
        result.params, by_hand(optimizer, operator, start, 2, 10_001), atol=1e-6
    )


def test_follows_a_generator_setting_that_is_not_the_default():
    def operator(x, key):
        return x - random.uniform(key, x.shape)

    optimizer, start = optax.sgd(1.0), jnp.zeros(3)
    with jax.threefry_partitionable(False):
        result = sajax.run(optimizer, operator, start, KEY, steps=1, replications=2)
        np.testing.assert_allclose(result.params, by_hand(optimizer, operator, start, 1, 2))


def test_erf_inv_is_as_accurate_as_float32_allows():
    from scipy.special import erfinv

    edge = np.nextafter(np.float32(1), np.float32(0))
    x = np.r_[np.linspace(-1, 1, 20_001), 1 - np.geomspace(1e-7, 1e-2, 500), edge].astype(
        np.float32
    )
    np.testing.assert_allclose(draws.erf_inv(x), erfinv(x.astype(np.float64)), rtol=2e-6)


def test_threads_follow_a_float64_setting_that_is_local_to_the_caller():
    def operator(x, key):
        return x - 1 - 1e-12

    with jax.enable_x64(True):
        result = sajax.run(
            sajax.robbins_monro(1.0), operator, np.zeros(8), KEY, steps=3, replications=64
        )
    np.testing.assert_allclose(np.asarray(result.params) - 1, 1e-12, rtol=1e-3)


def test_a_callback_runs_only_for_the_steps_that_are_taken():
    calls = []

    def simulate(key_data):
        calls.append(key_data)
        return np.float32(1)

    def operator(x, key):
        return x - jax.pure_callback(simulate, jnp.float32(0), random.key_data(key))

    sajax.run(optax.sgd(0.5), operator, jnp.float32(0), KEY, steps=5)
    assert len(calls) == 5


def layout_of(operator, start, replications):
    return Layout.choose(Program(optax.sgd(0.1), operator, start, KEY), replications)


def test_large_products_within_a_loop_are_taken_one_replication_at_a_time():
    def recurrence(matrix_of):
        def operator(x, key):
            def cell(state, _):
                return jnp.tanh(state @ matrix_of(x) + x), None

            return jax.lax.scan(cell, jnp.zeros_like(x), length=20)[0]

        return layout_of(operator, jnp.eye(16), 4096).tiling.tile

    assert jax.default_backend() != "cpu" or recurrence(lambda x: x) == 1
    assert recurrence(lambda x: np.eye(16, dtype=x.dtype)) > 1


def test_a_few_small_products_are_taken_one_at_a_time_unless_the_steps_are_plain():
    program = Program(optax.sgd(0.1), lambda x, key: jnp.outer(x, x) @ x, jnp.ones(64), KEY)
    needs = profile(program)
    tiles = [Tiling.for_cpu(needs, *case).tile for case in [(3, False), (3, True), (32, False)]]
    assert tiles == [1, 3, 32]


def test_large_products_are_left_to_the_threads_of_xla():
    def control(side):
        return layout_of(lambda x, key: x @ x, jnp.eye(side), 1).control

    assert (control(128), control(512)) == (Control.OPTIONS, Control.KERNELS)


def test_batched_factorisations_get_one_thread():
    """Two at once can each wait for ever for the threads that the other holds."""

    def threads(decompose):
        def operator(x, key):
            return decompose(jnp.outer(x, x)) + random.normal(key, x.shape)

        return layout_of(operator, jnp.ones(30), 64).threads

    assert threads(jnp.linalg.eigvalsh) == 1
    one_at_a_time = jax.custom_batching.sequential_vmap(lambda matrix: jnp.linalg.eigvalsh(matrix))
    assert threads(one_at_a_time) == threads(jnp.diag)
