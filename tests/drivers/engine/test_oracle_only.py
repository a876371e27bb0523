"""The steps of `solve` and `minimize` are left as they are, and only their oracle is rewritten."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax, random

import sajax
from sajax.core.computation import Computation
from sajax.drivers.engine import oracle_only
from sajax.drivers.engine.layout import Layout
from sajax.drivers.plan import trace_plan
from sajax.drivers.program import Program

KEYS = random.split(random.key(0), (2, 9))
POINTS = np.linspace(0.1, 1, 18, dtype=np.float32).reshape(9, 2)


def walk(x, key):
    """The sums until one passes 1, a key to go on with, and a result that depends on nothing."""

    def move(state):
        key, subkey = random.split(state[1])
        return state[0] + x * random.uniform(subkey, dtype=x.dtype), key

    return *lax.while_loop(lambda state: state[0][0] < 1, move, (0 * x, key)), jnp.ones(3)


@pytest.mark.parametrize(
    "mapped",
    [
        lambda f: f(POINTS[0], KEYS[0, 0]),
        lambda f: jax.vmap(lambda keys: jax.vmap(f)(POINTS, keys))(KEYS),
        lambda f: jax.vmap(lambda key: jax.vmap(f, (0, None))(POINTS[:3], key))(KEYS[:, 0]),
    ],
)
def test_it_gives_what_the_oracle_does_under_any_vmap(mapped):
    oracle = Computation.of(walk, POINTS[0], KEYS[0, 0])
    rewritten = jax.jit(lambda: mapped(lambda *args: oracle_only.call(oracle, *args)))
    (sums, keys, ones), expected = rewritten(), jax.jit(lambda: mapped(walk))()
    np.testing.assert_allclose(sums, expected[0], rtol=1e-6)
    np.testing.assert_array_equal(random.key_data(keys), random.key_data(expected[1]))
    np.testing.assert_array_equal(ones, expected[2])


@pytest.mark.parametrize("plain", [False, True])
def test_a_long_step_has_only_its_oracle_rewritten(plain):
    program = Program(optax.sgd(0.1), lambda x, key: x, jnp.ones(1), KEYS[0, 0])
    program.plan = dataclasses.replace(program.plan, is_bulky=True)
    layout = Layout.choose(program, 1, plain)
    assert layout.is_plain
    assert layout.rewrites_oracle == (not plain and jax.default_backend() == "cpu")


def test_a_plan_tells_whether_the_oracle_is_differentiated():
    """Only then is a step traced again for each call, if the oracle has a derivative rule."""
    assert trace_plan(sajax.implicit_least_squares(1.0), jnp.ones(1)).differentiates
    assert not trace_plan(sajax.extragradient(1.0), jnp.ones(1)).differentiates
