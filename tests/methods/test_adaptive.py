"""The adaptive method in JAX's own precision. It compiles slowly, so the cases share one loop."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import sajax
from sajax import Reason, Status

BUDGET, SEEDS = 1200, 4
MINIMUM = np.array([0.3, -0.6, 0.9])
UNITS = np.array([0.01, 1.0, 100.0])
ROOT = np.array([[1.0], [10.0], [100.0]]) * np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 3 % 7)[0]


def skewed(z):
    return jnp.sum(jnp.expm1(z) - z)


class Draws(NamedTuple):
    """Standard normal numbers: one that the key decides, and two that the point does too."""

    shared: jax.Array
    own: jax.Array
    other: jax.Array


def normal(value, draws):
    return value + 0.1 * draws.own


class Case(NamedTuple):
    """`shape(z)` is 0 at its minimum z = 0, where z = x / units − MINIMUM."""

    shape: Callable = skewed
    observe: Callable = normal
    start: np.ndarray | float = 1.5
    units: np.ndarray | float = 1.0
    lower: float = -np.inf
    upper: float = np.inf


CASES = {
    "plain": Case(),
    "at the minimum": Case(start=MINIMUM),
    "far": Case(lambda z: jnp.sum(jnp.sqrt(1 + z**2) - 1), start=1000.0),
    "units": Case(units=UNITS, start=1.5 * UNITS),
    "huge values": Case(observe=lambda value, draws: 1e24 * normal(value, draws)),
    "tiny values": Case(observe=lambda value, draws: 1e-18 * normal(value, draws)),
    "ellipsoid": Case(lambda z: jnp.sum(jnp.sum(jnp.asarray(ROOT, z.dtype) * z[None], 1) ** 2)),
    "no noise": Case(observe=lambda value, draws: value),
    "shared noise": Case(observe=lambda value, draws: value + 0.1 * draws.shared),
    "noisy factor": Case(observe=lambda value, draws: value * jnp.exp(draws.own / 2)),
    "Cauchy": Case(observe=lambda value, draws: value + 0.1 * draws.own / draws.other),
    "failures": Case(observe=lambda v, d: jnp.where(d.other > 1.645, jnp.nan, normal(v, d))),
    "NaN region": Case(lambda z: jnp.sum(z - jnp.log1p(z)), start=4.0),
    "penalty": Case(lambda z: jnp.where(z.min() < -0.7, 1e20, skewed(z))),
    "all NaN": Case(lambda z: jnp.nan * z[0]),
    "constant": Case(lambda z: 0 * z[0], lambda value, draws: value),
    "no minimum": Case(lambda z: z[0]),
    "active bound": Case(lower=0.0, upper=2.0),
    "start on a bound": Case(lower=-2.0, start=-2.0),
    "pinned": Case(lower=0.5, upper=0.5, start=0.5),
    "kink": Case(lambda z: jnp.sum(jnp.maximum(3 * z, -z))),
    "flat": Case(lambda z: skewed(z[:2])),
}
# On `skewed`, central differences on the axes have a bias of c² / 6 and a variance of 3σ² / (N c²).
# This is their root mean squared error at the best width c.
TUNED_CENTRAL = min(
    np.sqrt(c**4 / 36 + 3 * 0.1**2 / (BUDGET * c**2)) for c in np.arange(1, 99) / 99
)


def oracle(index, units, limits, x, key):
    """NaN outside the bounds, which the count of failures then shows."""
    digest = jax.lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32) @ np.uint32([3, 5, 7])
    draws = Draws(jax.random.normal(key), *jax.random.normal(jax.random.fold_in(key, digest), (2,)))
    z = x / units - jnp.asarray(MINIMUM, x.dtype)
    values = jnp.stack([case.observe(case.shape(z), draws) for case in CASES.values()])
    return jnp.where(jnp.all((limits[0] <= x) & (x <= limits[1])), values[index], jnp.nan)


@functools.cache
def solve(name):
    case = CASES[name]
    start, units = (jnp.asarray(np.full(3, each), float) for each in (case.start, case.units))
    limits = case.lower, case.upper
    f = Partial(oracle, jnp.int32(list(CASES).index(name)), units, jnp.array(limits))
    options = {"budget": BUDGET, "replications": SEEDS, "marks": 0}
    return sajax.run(sajax.adaptive(limits), f, start, 0, **options)


def solutions(name):
    return np.asarray(solve(name).solution) / CASES[name].units


def error(name, target=MINIMUM):
    return np.sqrt(np.mean((solutions(name) - target) ** 2))


def reasons(name):
    return np.asarray(solve(name).interval().reason)


def test_comes_near_central_differences_at_their_best_width():
    names = ["plain", "at the minimum", "units", "huge values", "tiny values", "failures"]
    assert all(solve(name).ok.all() for name in names)
    errors = np.array([error(name) for name in names])
    # Each has 12 coordinates, and so a relative standard error of 0.2. The cases share their keys.
    assert errors.max() < TUNED_CENTRAL * (1 + 4 * 0.2)
    assert np.sqrt(np.mean(errors**2)) < TUNED_CENTRAL * (1 + 2 * 0.2)


@pytest.mark.parametrize(
    "name", ["far", "Cauchy", "NaN region", "penalty", "start on a bound", "kink"]
)
def test_converges_on_harder_problems(name):
    assert error(name) < 0.1  # The start is over 1 away.
    assert solve(name).ok.all()


def test_quadratics_get_wide_probes_in_a_learnt_metric():
    # Probes at the distance of the start, on the axes, would leave 0.1 √(3 / N) / 2 = 0.0025.
    assert error("ellipsoid") < 0.0025 / 2


def test_the_error_falls_geometrically_where_the_noise_vanishes_at_the_minimum():
    assert error("no noise") < 10 * jnp.finfo(float).eps ** 0.5
    assert solve("no noise").state.settled.all()
    assert error("noisy factor") < TUNED_CENTRAL / 10


def test_gains_from_shared_noise():
    assert error("shared noise") < error("plain") / 3


def test_finds_the_noise_and_the_units():
    state = solve("units").state
    np.testing.assert_allclose(state.noise, 0.1, rtol=0.3)  # Over 100 degrees of freedom.
    assert np.all((state.widths > 0.1 * UNITS[None]) & (state.widths < 4 * UNITS[None]))


def test_counts_failures():
    expected = 0.05 * SEEDS * BUDGET
    assert abs(int(solve("failures").state.failures.sum()) - expected) < 4 * expected**0.5
    assert not solve("plain").state.failures.any()


def test_keeps_to_the_bounds():
    for name in ("active bound", "start on a bound", "pinned"):
        assert not solve(name).state.failures.any()
    np.testing.assert_allclose(solutions("active bound")[:, 1], 0, atol=0.005)
    assert error("active bound", np.maximum(MINIMUM, 0)) < 0.05
    np.testing.assert_array_equal(solutions("pinned"), 0.5)


def test_stays_at_the_start_where_there_is_nothing_to_go_by():
    np.testing.assert_array_equal(solutions("constant"), 1.5)
    np.testing.assert_array_equal(solutions("all NaN"), 1.5)
    assert solve("constant").ok.all()
    assert (solve("all NaN").status == Status.NONFINITE).all()
    assert (solve("no minimum").status == Status.DIVERGED).all()


def test_intervals_cover_and_are_not_much_too_wide():
    covered = []
    for name in ["plain", "at the minimum", "ellipsoid", "failures", "huge values"]:
        low, high = map(np.asarray, solve(name).interval())
        covered.append((low <= MINIMUM[None]) & (MINIMUM[None] <= high))
        # The ellipsoid's probes are so wide that float32's rounding counts as noise.
        # A search that starts at the minimum is tied to it, and so has less than its usual error.
        usual = error("plain" if name == "at the minimum" else name)
        assert name == "ellipsoid" or np.median(high - low) < 2.5 * 3.92 * usual
    assert np.mean(covered) > 0.95 - 3 * (0.95 * 0.05 / np.size(covered)) ** 0.5


def test_intervals_are_unbounded_where_the_theory_fails():
    assert (reasons("active bound") == Reason.BOUND).all()
    assert (reasons("all NaN") == Reason.FAILED).all()
    for name in ("flat", "constant"):
        assert np.mean(reasons(name) != Reason.NONE) >= 0.75, name


def test_intervals_are_unbounded_at_a_kink():
    assert np.mean(reasons("kink") != Reason.NONE) >= 0.75


def many(params, key):
    moved = jnp.any(params["frozen"] != 7)
    digest = jax.lax.bitcast_convert_type(params["w"].sum(), jnp.uint32)
    noise = jax.random.normal(jax.random.fold_in(key, digest), (), jnp.float32)
    return jnp.where(moved, jnp.nan, skewed(params["w"]) + 0.1 * noise)


def test_many_coordinates_in_a_masked_pytree():
    dim, budget = 200, 20_000
    params = {"w": jnp.ones((2, dim // 2), jnp.float32), "frozen": jnp.full(3, 7, jnp.bfloat16)}
    optimizer = sajax.adaptive(mask={"w": True, "frozen": False})
    result = sajax.run(optimizer, many, params, 0, budget=budget, marks=0)
    assert result.state.failures == 0
    assert result.interval().reason == Reason.NO_HESSIAN
    # Differences of w in each coordinate at once have a bias of w² / 2 and a variance of
    # σ² / (N w²). A third of the budget at the best w would leave this.
    best = min(dim / 2 * (w**4 / 4 + 0.03 / (budget * w**2)) for w in np.arange(1, 99) / 99)
    assert skewed(result.solution["w"]) < 3 * best


def test_state_is_linear_in_the_dimension():
    state = jax.eval_shape(sajax.adaptive().init, jax.ShapeDtypeStruct((10**6,), jnp.float32))
    assert optax.tree.size(state) < 10 * 10**6


@pytest.mark.parametrize(
    ("options", "match"),
    [({"budget": 0}, "budget"), ({"bounds": (2, 3)}, "outside"), ({"mask": False}, "mask")],
)
def test_refuses_bad_input(options, match):
    with pytest.raises(ValueError, match=match):
        sajax.adaptive(**options).init(jnp.ones(2))
