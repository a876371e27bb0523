"""What is compiled is what the user's functions compute now, and it keeps none of their data."""

import dataclasses
import gc
import itertools
import random
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas
import pytest
from jax.tree_util import Partial

import sajax
from sajax.core import compiling
from sajax.core.computation import Computation
from tests.faults.common import compilations

ONE_STEP = sajax.robbins_monro(1.0)


def root(oracle, optimizer=ONE_STEP, **options):
    return sajax.run(optimizer, oracle, np.zeros(2), 0, steps=1, marks=0, **options).params[0]


class Settings:
    target = 1.0

    @property
    def doubled(self):
        return 2 * self.target


@dataclasses.dataclass(slots=True)
class Slotted:
    target: float = 1.0


def edits():
    """Functions that give 1, each with an edit that makes it 5."""
    plain, slotted, derived = Settings(), Slotted(), Settings()
    frame, array, large = pandas.DataFrame({"a": [1.0]}), np.ones(2), np.ones(10**4)
    package = types.SimpleNamespace(module=types.ModuleType("module"))
    package.module.target, flags = 1.0, {"high": False}

    def in_a_scan():
        return jax.lax.scan(lambda c, _: (c * large[-2:], None), jnp.ones(2), length=1)[0][0]

    def in_a_jit():
        return jax.jit(lambda: jnp.asarray(large)[-3])()

    return {
        "attribute": (lambda: plain.target, lambda: setattr(plain, "target", 5.0)),
        "slots": (lambda: slotted.target, lambda: setattr(slotted, "target", 5.0)),
        "property": (lambda: derived.doubled / 2, lambda: setattr(derived, "target", 5.0)),
        "cell": (lambda: frame["a"].to_numpy()[0], lambda: frame.replace(1.0, 5.0, inplace=True)),
        "module": (lambda: package.module.target, lambda: setattr(package.module, "target", 5.0)),
        "in place": (lambda: jnp.mean(array), lambda: array.fill(5)),
        "code": (
            lambda: jnp.add(3, 2) if flags["high"] else jnp.subtract(3, 2),
            lambda: flags.update(high=True),
        ),
        "scan": (in_a_scan, lambda: large.fill(5)),
        "jit": (in_a_jit, lambda: large.fill(5)),
    }


@pytest.mark.parametrize("name", edits())
def test_an_edit_reaches_the_compiled_code(name):
    read, edit = edits()[name]
    call = compiling.jit(Computation.__call__)
    assert call(Computation.of(read)) == 1
    edit()
    assert call(Computation.of(read)) == 5


def test_run_sees_an_edit_to_its_oracle_its_schedule_and_its_record():
    settings = Settings()
    optimizer = sajax.robbins_monro(lambda count: 1 / settings.target)
    options = {"steps": 1, "record": lambda x, state: x + settings.target}

    def oracle(x, key):
        return x - settings.target**2

    for settings.target in (1.0, 5.0):
        result = sajax.run(optimizer, oracle, 0.0, 0, **options)
        assert result.trace.values.tolist() == pytest.approx([2 * settings.target])


def test_a_method_that_differentiates_sees_an_edit_to_a_derivative_rule():
    settings = Settings()
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, t: (x[0], settings.target * t[0]))
    for settings.target in (1.0, 3.0):
        moved = root(lambda x, key: identity(x) - 1, sajax.implicit_least_squares(1.0))
        assert moved == pytest.approx(1 / (1 + settings.target))


def test_a_session_sees_an_edit_to_its_schedule():
    settings = Settings()
    optimizer = sajax.kiefer_wolfowitz(lambda count: settings.target, 1.0)
    for settings.target in (1.0, 5.0):
        session = sajax.Session(optimizer, 0.0, 0).run(lambda x, seed: -x, steps=1)
        assert session.params == settings.target


def test_the_same_computation_compiles_nothing_whatever_its_functions_and_arrays():
    def again(level):
        data = np.full(2, level)
        return root(lambda x, key: x - data + jax.nn.relu(x), optax.sgd(1.0))

    with compilations() as first:
        assert again(1.0) == 1
    with compilations() as second:
        assert again(5.0) == 5
    assert first
    assert not second


def _calling_back(data):
    def mean(x):
        return np.asarray(data[:2], x.dtype)

    return lambda x, key: x - jax.pure_callback(mean, x, x)


@pytest.mark.parametrize(
    "build",
    [
        lambda data: lambda x, key: x - (x[None] + data[:, None]).mean(0),
        lambda data: jax.jit(lambda x, key: x - (x[None] + data[:, None]).mean(0)),
        lambda data: Partial(lambda data, x, key: x - data[:2], data),
        _calling_back,
    ],
    ids=["closure", "jit", "partial", "callback"],
)
def test_data_that_the_caller_drops_is_released(build):
    data = jnp.ones(54_321)
    assert root(build(data)) == pytest.approx(1)
    alive = weakref.ref(data)
    del data
    gc.collect()
    gc.collect()  # The first lets go of the compiled code.
    assert alive() is None
    assert not [x for x in jax.live_arrays() if x.size == 54_321]


def frozen_draws():
    data, chance, counter = np.arange(100.0), np.random.default_rng(0), itertools.count()
    batches, short = iter(jnp.arange(60.0).reshape(30, 2)), iter([1.0])
    return {
        "normal": chance.normal,
        "random": random.Random(0).random,
        "row": lambda: data[np.random.randint(100)],
        "slice": lambda: data[(i := chance.integers(98)) : i + 2],
        "traced row": lambda: jnp.asarray(data)[chance.integers(100)],
        "coin": lambda: float(chance.integers(2)),
        "rare": lambda: 100.0 if np.random.random() < 1e-9 else 0.0,
        "counter": lambda: next(counter),
        "iterator": lambda: next(batches),
        "short iterator": lambda: next(short),
    }


@pytest.mark.parametrize("name", frozen_draws())
def test_a_draw_that_compiling_would_freeze_is_refused(name):
    draw = frozen_draws()[name]
    with pytest.raises(TypeError, match=r"oracle changes.*jax\.random.*data="):
        root(lambda x, key: x - draw())


def test_a_frozen_draw_is_refused_in_a_schedule_and_by_minimize():
    chance = np.random.default_rng(0)
    with pytest.raises(TypeError, match="schedule changes"):
        root(lambda x, key: x, sajax.robbins_monro(lambda count: chance.uniform()))
    with pytest.raises(TypeError, match="oracle changes"):
        sajax.minimize(lambda x, key: x**2 + chance.normal(), 1.0, 0, 100)


def test_an_oracle_that_seeds_its_own_draws_is_steady():
    assert root(lambda x, key: x - np.random.default_rng(3).uniform(1, 1)) == 1


def test_without_jit_the_oracle_is_called_for_each_step_with_concrete_arrays():
    batches, seen = iter([1.0, 2.0, 3.0, 4.0]), []

    def oracle(x, key):
        seen.append((float(x), jax.random.key_data(key).tolist()))
        return x - next(batches)

    with jax.disable_jit():
        result = sajax.run(ONE_STEP, oracle, 0.0, 7, steps=2, replications=2)
    assert result.trace.values.tolist() == [[1, 3], [2, 4]]
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(7), 1), 1)
    assert seen[-1] == (2, jax.random.key_data(key).tolist())
    assert result.ok.all()


def test_debug_nans_points_into_the_oracle():
    def logarithm(x, key):
        return jnp.log(x)

    with jax.debug_nans(True):
        assert sajax.run(ONE_STEP, logarithm, 2.0, 0, steps=1).ok
        with pytest.raises(FloatingPointError, match="log") as caught:
            sajax.run(sajax.robbins_monro(9.0), logarithm, 2.0, 0, steps=2)
    assert "logarithm" in [entry.name for entry in caught.traceback]
