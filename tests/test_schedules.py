import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import sajax
from sajax.schedules import as_schedule


def test_power_schedule_follows_its_formula():
    rng, counts = np.random.default_rng(0), np.array([0, 1, 7, 1000, 10**6], np.int32)
    for scale, exponent, offset in rng.uniform(0, [10, 2, 100], (20, 3)):
        expected = scale / (counts + 1 + offset) ** exponent
        assert_allclose(sajax.power_schedule(scale, exponent, offset)(counts), expected, rtol=1e-5)


@pytest.mark.parametrize("exponent", [1, 2, 0.7])
@pytest.mark.parametrize("count", [46_341, 2**31 - 1])
def test_integers_do_not_overflow(exponent, count):
    gain = jax.jit(sajax.power_schedule(3, exponent, offset=10))(jnp.int32(count))
    assert_allclose(gain, 3 / (count + 11) ** exponent, rtol=1e-5)


def test_it_is_an_optax_schedule():
    optimizer = optax.sgd(sajax.power_schedule(6.0, 1.0))
    state, steps = optimizer.init(jnp.zeros(())), []
    for _ in range(3):
        update, state = optimizer.update(jnp.ones(()), state)
        steps.append(-update)
    assert_allclose(steps, [6, 3, 2], rtol=1e-6)


def test_gains_can_be_differentiated():
    slopes = jax.grad(lambda gains: sajax.power_schedule(*gains)(2))((3.0, 0.5, 1.0))
    assert_allclose(slopes, [1 / 2, -1.5 * np.log(4), -3 / 16], rtol=1e-6)


def test_a_number_is_a_constant_schedule():
    assert as_schedule("step_size", 2)(1000) == 2
    with pytest.raises(ValueError, match="`step_size`"):
        as_schedule("step_size", -0.1)


@pytest.mark.parametrize(
    ("name", "bad"), [("scale", 0), ("scale", np.inf), ("exponent", np.nan), ("offset", -1)]
)
def test_bad_arguments_are_named(name, bad):
    with pytest.raises(ValueError, match=f"`{name}`"):
        sajax.power_schedule(**{"scale": 1.0, "exponent": 0.7, name: bad})
