"""A settled optimizer does what the one that it came from does, and needs no further trace."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from sajax.core import jaxprs
from sajax.core.computation import Computation
from sajax.drivers.settling import settled
from sajax.estimators.finite_difference import FiniteDifference

pytestmark = pytest.mark.usefixtures("lenient")

MAKERS = [
    optax.adam,
    lambda rate: optax.adamw(0.1, weight_decay=np.float32(rate), mask=[True]),
    lambda rate: optax.sgd(optax.warmup_cosine_decay_schedule(0.0, rate, 5, 20), momentum=0.9),
    lambda rate: optax.chain(optax.clip(rate), optax.rmsprop(0.1, centered=True)),
    lambda rate: optax.apply_if_finite(optax.adagrad(rate), 3),
]


def operations(optimizer):
    params = [jnp.ones(2)]
    step = jax.make_jaxpr(lambda x: optimizer.update(x, optimizer.init(x), x))
    return jaxprs.fingerprint(step(params)).text


@pytest.mark.parametrize("make", MAKERS)
def test_optax_optimizers_keep_their_operations_and_are_told_apart_by_their_settings(make):
    assert operations(settled(make(0.1))) == operations(make(0.1))
    first, again, other = (Computation.of(settled(make(x)).update).code for x in (0.1, 0.1, 0.2))
    assert first == again
    assert first != other


def test_what_could_change_unseen_is_left_to_a_trace():
    adam = optax.adam(0.1)
    disguised = functools.wraps(adam.update)(lambda *args, **keywords: adam.update(*args))
    assert settled(adam._replace(update=disguised)) is None
    assert settled(optax.adamw(0.1, mask=lambda params: True)) is None
    assert settled(optax.scale(np.ones(2))) is None


def test_a_repeated_run_traces_no_step_and_sees_every_edit(monkeypatch):
    rates = {"inner": 1.0, "outer": 1.0}
    optimizer = optax.chain(
        sajax.kiefer_wolfowitz(lambda count: rates["inner"], 1.0),
        optax.scale_by_learning_rate(lambda count: rates["outer"], flip_sign=False),
    )

    def moved(**options):
        return sajax.run(optimizer, lambda x, key: -x, 0.0, 0, steps=1, **options)

    first = moved()
    assert first.params == 1
    with monkeypatch.context() as patch:
        patch.setattr(FiniteDifference, "estimate", None)  # Any trace of the step would fail.
        assert moved().params == 1
    rates["outer"] = 3.0
    with pytest.raises(sajax.CheckpointError, match="computes something else"):
        moved(resume=first)
    rates["inner"] = 2.0
    assert moved().params == 6
