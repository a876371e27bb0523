"""Oracles that remember: each step moves the state on once, whatever the method."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from sajax.core import keeping
from tests.drivers.common import assert_close, assert_identical

KEY, SGD = jax.random.key(0), sajax.robbins_monro(0.1)


def remembering(x, key, state):
    noise = 0.9 * state["noise"] + jax.random.normal(key, x.shape, x.dtype)
    return x - 1 + noise, {"noise": noise, "calls": state["calls"] + 1}


def run(optimizer=SGD, oracle=remembering, params=0.0, **options):
    state = {"noise": 0.0, "calls": 0}
    return sajax.run(optimizer, oracle, params, KEY, **{"oracle_state": state} | options)


def test_each_replication_follows_a_loop_with_a_state_of_its_own_and_resumes(tmp_path):
    options = {"replications": 3, "record": lambda x, _, state: state["noise"], "marks": [4, 9]}
    result, x, noise = run(steps=9, **options), 0.0, 0.0
    for step in range(9):
        key = jax.random.fold_in(jax.random.fold_in(KEY, 2), step)
        noise = 0.9 * noise + float(jax.random.normal(key))
        x -= 0.1 * (x - 1 + noise)
    assert_close((result.params[2], result.trace.values[2, 1]), (x, noise))
    assert result.oracle_state["calls"].tolist() == [9] * 3
    run(steps=5, checkpoint=tmp_path, **options | {"marks": [4]})
    assert_identical(run(steps=9, checkpoint=tmp_path, **options), result)
    with pytest.raises(sajax.CheckpointError, match="oracle_state"):
        run(steps=9, checkpoint=tmp_path, oracle_state={"noise": 1.0, "calls": 0}, **options)


@pytest.mark.parametrize("most_stacked", [2**24, 0])
def test_the_points_of_a_difference_share_the_state_and_the_first_ones_goes_on(
    most_stacked, monkeypatch
):
    def value(x, key, last):
        return x**2 + (100 + most_stacked % 7) * last, x

    monkeypatch.setattr(keeping, "_MOST_STACKED", most_stacked)
    result = run(sajax.kiefer_wolfowitz(0.25, 0.5), value, 8.0, oracle_state=3.0, steps=2, marks=0)
    assert (result.params, result.oracle_state) == (2, 4.5)


@pytest.mark.parametrize("method", [sajax.extragradient, sajax.implicit_least_squares])
def test_a_method_that_calls_the_operator_itself_moves_the_state_once_a_step(method):
    assert run(method(0.1), steps=7, marks=0).oracle_state["calls"] == 7


def test_a_derivative_goes_through_the_state_and_the_data():
    def last(start, rows):
        def oracle(x, key, total, row):
            return x - total, total + row

        return run(sajax.robbins_monro(1.0), oracle, oracle_state=start, data=rows, marks=0).params

    slopes = jax.jit(jax.grad(last, (0, 1)))(1.0, jnp.ones(3))
    assert_close(slopes, (1, np.array([1, 1, 0])))


@pytest.mark.parametrize(
    ("oracle", "optimizer", "message"),
    [
        (lambda x, key: x, SGD, r"\(params, key, state\)"),
        (lambda x, key, s: x, SGD, r"must return `\(observation, state\)`"),
        (lambda x, key, s: (x, (s, s)), SGD, "a state like `oracle_state`"),
        (lambda x, key, s: (x, x), SGD, "Write 0.0 for 0"),
        (
            lambda x, key, s: (x, s + 1),
            optax.apply_if_finite(sajax.spsa(0.1, 0.1), 3),
            "Leave it out",
        ),
    ],
)
def test_refusals(oracle, optimizer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(optimizer, oracle, oracle_state=0, steps=1)


def langevin(step_size):
    def update(updates, state, params=None, *, key):
        noise = optax.tree.random_like(key, updates)
        return optax.tree.add_scale(updates, (2 * step_size) ** 0.5, noise), state

    return optax.GradientTransformation(lambda params: (), update)


@pytest.mark.parametrize("takes_values", [False, True])
def test_a_transform_that_asks_for_a_key_gets_a_fresh_one_apart_from_the_oracles(takes_values):
    def gradient(x, key):
        return x + optax.tree.random_like(key, x)

    first = sajax.spsa(0.5, 1.0) if takes_values else optax.sgd(0.5)
    oracle = (lambda x, key: x**2 / 2) if takes_values else gradient
    optimizer, runs = sajax.chain(first, langevin(0.5)), 4000
    ends = sajax.run(optimizer, oracle, 0.0, KEY, steps=20, replications=runs, marks=0).params
    variance = (1 if takes_values else 1.25) / (1 - 0.5**2)
    assert np.var(np.asarray(ends)) == pytest.approx(variance, rel=4 * (2 / runs) ** 0.5)


def test_probes_that_are_in_order_move_the_state_on_with_each_stream():
    streams = jnp.array([0, 0, 1, 2, 2], jnp.int32)
    probes = sajax.Probes(
        (1, 5), lambda *_: jnp.zeros(()), lambda _, i: streams[i], KEY, in_order=True
    )
    observer = keeping.StateObserver(lambda n: lambda x, key: (n, n + 1), jnp.int32(7), stage=0)
    assert (observer.values(probes).tolist(), observer.kept.extra) == ([[7, 7, 8, 9, 9]], 10)
