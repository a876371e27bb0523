"""optax's own optimizers and wrappers under `run`: they work, or the error says what to write."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from tests.faults.common import KEY

SPSA = sajax.spsa(0.1, 0.1)
START = {"a": 0.0, "b": 0.0}


def bowl(params, key):
    return (params["a"] - 1) ** 2 + (params["b"] - 1) ** 2


def test_replications_do_not_share_the_noise_of_an_optimizers_own_key(lenient):
    optimizer = optax.noisy_sgd(1.0, eta=1.0, gamma=0.0, key=1)
    ends = sajax.run(optimizer, lambda x, key: x, 0.0, KEY, steps=2, replications=2000).params
    assert np.std(ends) == pytest.approx(1, abs=4 / 4000**0.5)


@pytest.mark.parametrize(("failing", "ok"), [(0.1, True), (1.0, False)])
def test_gradients_that_the_optimizer_skips_are_no_fault_unless_all_are(failing, ok):
    def gradient(chance, x, key):
        return jnp.where(jax.random.bernoulli(key, chance), jnp.nan, x - 1)

    oracle = jax.tree_util.Partial(gradient, np.float32(failing))
    optimizer = optax.apply_if_finite(optax.sgd(0.5), 1000)
    result = sajax.run(optimizer, oracle, 0.0, KEY, steps=100, replications=50)
    assert set(result.ok.tolist()) == {ok}
    np.testing.assert_allclose(result.params, float(ok), atol=1e-6)


def test_a_gradient_that_is_not_skipped_is_a_fault():
    result = sajax.run(optax.sgd(0.5), lambda x, key: jnp.log(x), 5.0, KEY, steps=1)
    assert result.ok
    result = sajax.run(optax.sgd(0.5), lambda x, key: jnp.log(x), -5.0, KEY, steps=1)
    assert result.status == sajax.Status.NONFINITE


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.apply_if_finite(SPSA, 3),
        optax.inject_hyperparams(sajax.spsa, static_args="directions")(0.1, 0.1),
    ],
    ids=["apply_if_finite", "inject_hyperparams"],
)
def test_wrappers_that_work_round_a_method_for_values(optimizer):
    result = sajax.run(optimizer, bowl, START, KEY, steps=100, marks=0)
    assert (result.observations, bowl(result.params, None) < 1e-6) == (200, True)


@pytest.mark.parametrize(
    ("optimizer", "advice"),
    [
        (optax.MultiSteps(SPSA, 2), r"zeroth_order\(estimator, optax.MultiSteps"),
        (optax.partition({0: SPSA, 1: optax.set_to_zero()}, {"a": 0, "b": 1}), "`mask=`"),
        (optax.masked(SPSA, {"a": True, "b": False}), "`mask=`"),
        (optax.inject_hyperparams(sajax.spsa)(0.1, 0.1), 'static_args="directions"'),
    ],
    ids=["MultiSteps", "partition", "masked", "inject_hyperparams"],
)
def test_wrappers_that_cannot_work_say_what_to_write(optimizer, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        sajax.run(optimizer, bowl, START, KEY, steps=1)


def test_a_session_says_to_leave_out_a_wrapper_that_branches():
    with pytest.raises(ValueError, match="Leave it out"):
        sajax.Session(optax.apply_if_finite(SPSA, 3), START, KEY)


@pytest.mark.parametrize("optimizer", [sajax.average(), sajax.tail_average(), sajax.confidence()])
def test_an_average_refuses_a_leaf_that_counts(optimizer):
    with pytest.raises(TypeError, match=r"params\['step'\]` is int.*optax.masked"):
        optimizer.init({"w": 1.0, "step": jnp.int32(1)})


def test_an_rbg_key_gives_the_path_of_a_loop_over_step_keys():
    def oracle(x, key):
        return x + jax.random.normal(key)

    key = jax.random.key(0, impl="rbg")
    result = sajax.run(sajax.robbins_monro(1.0), oracle, 0.0, key, steps=3)
    assert abs(result.params + oracle(0.0, sajax.step_key(key, 2))) < 1e-5


def test_a_callback_is_called_once_for_each_observation_and_from_one_thread():
    threads = []

    def simulate(x):
        threads.append(threading.get_ident())
        return x

    def oracle(x, key):
        return jax.pure_callback(simulate, x, x + jax.random.normal(key, x.shape))

    result = sajax.run(optax.sgd(0.5), oracle, np.zeros(40), KEY, steps=5, replications=33)
    assert (len(threads), len(set(threads))) == (33 * result.observations, 1)


def test_kestens_step_size_counts_only_earlier_reversals():
    optimizer, moves = sajax.kesten(sajax.power_schedule(1.0, 1.0)), []
    state = optimizer.init(0.0)
    for gradient in (1.0, -1.0, 1.0, 1.0, 1.0):
        move, state = optimizer.update(jnp.array(gradient), state)
        moves.append(abs(float(move)))
    assert moves == pytest.approx([1, 1, 1 / 2, 1 / 3, 1 / 3])


def test_an_average_that_a_blow_up_has_spoilt_has_no_interval():
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(20, 0.7), "uniform", intervals=True)
    result = sajax.run(optimizer, lambda x, key: x - 1 + jax.random.normal(key), 0, 0, steps=20_000)
    assert result.status == sajax.Status.DIVERGED
    assert result.interval().reason == sajax.Reason.FAILED
