"""Ordinary input works in any form, and a mistake is told by its cause and its cure."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import sajax
from sajax.core.bounds import as_box
from tests.catalogue import METHODS, VALUE_METHODS
from tests.faults import common
from tests.faults.common import KEY, seeded

SPSA, ROBBINS_MONRO = sajax.spsa(0.1, 0.1), sajax.robbins_monro(0.5)


def square(x, key):
    return sum(jnp.sum(leaf.astype(float) ** 2) for leaf in jax.tree.leaves(x))


def identity(x, key):
    return x


@pytest.mark.parametrize("x0", [[1, 2], (1, 2.0), np.array([1, 2]), np.array([1.0, 2.0])], ids=repr)
def test_a_start_in_any_form_is_floats_and_is_left_as_it_was(x0):
    result = sajax.run(ROBBINS_MONRO, identity, x0, KEY, steps=1, marks=0)
    assert result.params.tolist() == [0.5, 1.0]
    assert list(x0) == [1, 2]


leaves = st.builds(
    np.ones,
    st.sampled_from([(), (0,), (1,), (3,), (2, 2)]),
    st.sampled_from([np.float32, np.float16, jnp.bfloat16]),
)
pytrees = st.recursive(
    leaves | st.none() | st.just(1.0),
    lambda inner: st.tuples(inner, inner) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@seeded(25)
@given(method=st.sampled_from(METHODS), rest=pytrees)
def test_a_step_keeps_the_shapes_and_dtypes_of_any_pytree(method, rest):
    params, optimizer = {"x": 1.0, "rest": rest}, method.build(0.1)
    oracle = square if method.keyword == "value_fn" else identity

    def before_and_after(params):
        before = params, optimizer.init(params)
        return before, common.step(method.keyword, optimizer, oracle, KEY, 0, *before)

    shapes = jax.eval_shape(before_and_after, params)
    before, after = jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), shapes)
    assert before == after


@functools.partial(jax.jit, static_argnums=0)
def slope_of_polynomial(pairs, coefficients, x, width):
    estimator = sajax.finite_difference(
        sajax.random_signs(), sajax.fabian_design(pairs, replicates=2), width
    )
    return sajax.grad(lambda x, key: jnp.polyval(coefficients, x), estimator)(x, KEY)


@seeded(40)
@given(pairs=st.integers(1, 3), seed=st.integers(0, 999), x=st.floats(-1, 1), c=st.floats(0.2, 1))
def test_a_design_is_exact_on_any_polynomial_of_its_degree(pairs, seed, x, c):
    coefficients = np.random.default_rng(seed).uniform(-1, 1, 2 * pairs + 1)
    exact = np.polyval(np.polyder(coefficients), x)
    assert float(slope_of_polynomial(pairs, coefficients, x, c)) == pytest.approx(exact, abs=1e-4)


def test_an_eager_loop_takes_python_floats():
    params, optimizer = {"a": 1.0, "b": None}, sajax.robbins_monro(0.5)
    params, state = common.step(None, optimizer, identity, KEY, 0, params, optimizer.init(params))
    assert (params, sajax.status(state, params)) == ({"a": 0.5, "b": None}, sajax.Status.OK)


@pytest.mark.parametrize(
    "method", [m for m in VALUE_METHODS if m.name in ("spsa", "second_order_spsa")], ids=str
)
def test_a_frozen_leaf_is_neither_probed_nor_moved(method):
    def is_vector(params):  # It must be shown the parameters, and not their widths or bounds.
        return jax.tree.map(lambda leaf: jnp.ndim(leaf) == 1, params)

    optimizer = method.build(0.4, mask=is_vector, bounds=(-5, 5))
    session = sajax.Session(optimizer, {"a": [0.0], "b": 1.0}, KEY)
    session.run(lambda x, seed: (x["a"] - 1) ** 2 if x["b"] == 1 else np.nan, steps=300)
    assert session.ok
    assert (session.params["a"][0], session.params["b"]) == (pytest.approx(1, abs=1e-3), 1)


@pytest.mark.parametrize(
    ("bounds", "lower", "upper"),
    [
        ((0, 1), [0, 0], [1, 1]),
        ([0, None], [0, 0], [np.inf, np.inf]),
        (([0, 1], [2, 3]), [0, 1], [2, 3]),
        ((np.array([0, 1]), np.array([2, 3])), [0, 1], [2, 3]),
        (((0, None), (0, None)), [0, 0], [np.inf, np.inf]),
        (np.array([[-5, 5], [-1, 1]]), [-5, -1], [5, 1]),
        (np.array([[0, 1], [2, 3], [4, 5]]), [0, 2, 4], [1, 3, 5]),
        ([(0, 1)], [0], [1]),
        ([[0, 0], [1, 2]], [0, 0], [1, 2]),
        ([(0, 1), (0, 2)], [0, 0], [1, 2]),
        ([(0, None), (-1, 1), (None, 2)], [0, -1, -np.inf], [np.inf, 1, 2]),
        (scipy.optimize.Bounds(0, [1, 2]), [0, 0], [1, 2]),
        (scipy.optimize.Bounds(0, 1), [0, 0], [1, 1]),
    ],
)
def test_bounds_in_any_form(bounds, lower, upper):
    limits = as_box(bounds).limits(np.zeros(len(lower), np.float32))
    assert [np.broadcast_to(side, len(lower)).tolist() for side in limits] == [lower, upper]


def test_a_tuple_of_bounds_goes_with_a_tuple_of_parameters():
    lower, upper = as_box(((0, None), (1, 2))).limits((np.zeros(2), np.zeros(2)))
    assert [*map(float, lower), *map(float, upper)] == [0, -np.inf, 1, 2]


def test_two_lists_of_data_are_columns():
    oracle = sajax.finite_sum(lambda x, row: x * row[0] - row[1], ([1.0, 3.0], [10.0, 20.0]))
    assert float(jax.jit(oracle.full_batch)(1.0)) == 2 - 15


def test_a_value_may_be_any_one_real_number():
    estimator = sajax.finite_difference(sajax.coordinates(), sajax.central(), 1.0)
    forms = [lambda x: x[None], lambda x: x.astype(int), lambda x: x > 0, lambda x: 1.5]

    def slopes(x):
        return [sajax.grad(lambda x, key, f=f: f(x), estimator)(x, KEY) for f in forms]

    assert np.array(jax.jit(slopes)(0.0)).tolist() == [1, 1, 0.5, 0]


def running(optimizer, oracle, x0=(1.0, 2.0), **options):
    return lambda: sajax.run(optimizer, oracle, x0, KEY, **{"steps": 5} | options)


def updating(optimizer, updates, **keywords):
    x = np.ones(2, np.float32)
    return lambda: jax.eval_shape(
        lambda: optimizer.update(updates, optimizer.init(x), x, **keywords)
    )


MISTAKES = {
    "no key": (running(SPSA, lambda x: x[0]), r"f\(params, key\) -> scalar"),
    "no key for an operator": (running(ROBBINS_MONRO, lambda x: x), r"A\(params, key\)"),
    "a vector for a value": (running(SPSA, identity), r"-> scalar.*shape \(2,\)"),
    "a value for an operator": (running(ROBBINS_MONRO, square), r"pytree like.*jax\.grad"),
    "auxiliary data": (running(SPSA, lambda x, key: (x[0], {})), "auxiliary"),
    "value_and_grad": (running(ROBBINS_MONRO, jax.value_and_grad(square)), "auxiliary"),
    "no return": (running(SPSA, lambda x, key: None), "returned None"),
    "a complex value": (running(SPSA, lambda x, key: jax.lax.complex(*x)), "complex.*real"),
    "NumPy": (running(SPSA, lambda x, key: np.exp(x).sum()), "minimize_external"),
    "a seed": (running(SPSA, lambda x, seed: np.random.default_rng(seed)), "minimize_external"),
    "a negative width": (lambda: sajax.spsa(0.1, -0.1), "`width`"),
    "lower > upper": (lambda: sajax.spsa(0.1, 0.1, bounds=(1, 0)), "lower > upper"),
    "two readings": (lambda: sajax.spsa(0.1, 0.1, bounds=[(0, 2), (1, 3)]), "Pass a tuple"),
    "x0 outside": (running(sajax.spsa(0.1, 0.1, bounds=(0, 1)), square), "x0.*`bounds`"),
    "x0 NaN": (running(SPSA, square, [np.nan]), "x0"),
    "a small budget": (running(SPSA, square, steps=None, budget=1), "`budget` is 1"),
    "both limits": (running(SPSA, square, budget=10), "`steps` and `budget`"),
    "no limit": (running(SPSA, square, steps=None), "`steps` and `budget`"),
    "many gains": (running(sajax.robbins_monro([0.1, 0.2, 0.3]), identity), "`step_size` has"),
    "many weights": (running(sajax.polyak_ruppert([0.1, 0.2]), identity), "uniform"),
    "a loss for a gradient": (updating(ROBBINS_MONRO, 1.0), r"jax\.grad"),
    "no oracle": (updating(SPSA, None, key=KEY), "value_fn=oracle"),
    "a NumPy schedule": (running(sajax.robbins_monro(np.sqrt), identity), "schedule.*jax.numpy"),
    "a box first": (lambda: sajax.chain(sajax.project_box(0, 1), ROBBINS_MONRO), "Put it after"),
    "a huge trace": (running(SPSA, square, steps=10**9, marks=10**9), "fewer `marks`"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_told_by_its_cause_and_cure(mistake):
    make, words = MISTAKES[mistake]
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_coordinate_design_on_a_million_parameters_takes_bounded_memory():
    optimizer, x = sajax.kiefer_wolfowitz(0.1, 0.1), jax.ShapeDtypeStruct((10**6,), np.float32)

    def one(x):
        return common.step("value_fn", optimizer, square, KEY, 0, x, optimizer.init(x))

    assert jax.jit(one).lower(x).compile().memory_analysis().temp_size_in_bytes < 2**27
