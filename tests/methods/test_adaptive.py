"""The adaptive method. It compiles slowly, so one compiled loop serves all the small problems."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from sajax.intervals.interface import Reason, interval
from sajax.methods.adaptive import adaptive, repair
from sajax.methods.adaptive.design import ORDERS, Stencil, choose_design
from sajax.methods.adaptive.fold import Fold

BUDGET, SEEDS = 4000, 12
MINIMUM = np.array([0.3, -0.6, 0.9])
UNITS = np.array([0.01, 1.0, 100.0])
ROOT = np.array([[1.0], [10.0], [100.0]]) * np.linalg.qr(np.arange(9.0).reshape(3, 3) ** 3 % 7)[0]


def skewed(z):
    return jnp.sum(jnp.expm1(z) - z)


class Draws(NamedTuple):
    """Standard normal numbers for each point: one from its stream, and two of its own."""

    shared: jax.Array
    own: jax.Array
    other: jax.Array


def normal(draws):
    return 0.1 * draws.own


class Case(NamedTuple):
    """`shape(z)` is 0 at its minimum z = 0, where z = x / units − MINIMUM."""

    shape: Callable = skewed
    noise: Callable = normal
    start: np.ndarray | float = 1.5
    units: np.ndarray | float = 1.0
    lower: float = -np.inf
    upper: float = np.inf


CASES = {
    "plain": Case(),
    "at the minimum": Case(start=MINIMUM),
    "far": Case(lambda z: jnp.sum(jnp.sqrt(1 + z**2) - 1), start=1000.0),
    "units": Case(units=UNITS, start=0.0),
    "huge values": Case(lambda z: 1e24 * skewed(z), lambda draws: 1e24 * normal(draws)),
    "tiny values": Case(lambda z: 1e-18 * skewed(z), lambda draws: 1e-18 * normal(draws)),
    "ellipsoid": Case(lambda z: jnp.sum(jnp.sum(jnp.asarray(ROOT, z.dtype) * z[None], 1) ** 2)),
    "no noise": Case(noise=lambda draws: 0.0),
    "shared noise": Case(noise=lambda draws: 0.1 * draws.shared),
    "Cauchy": Case(noise=lambda draws: normal(draws) / draws.other),
    "failures": Case(noise=lambda draws: jnp.where(draws.other > 2.326, jnp.nan, normal(draws))),
    "NaN region": Case(lambda z: jnp.sum(z - jnp.log1p(z)), start=4.0),
    "all NaN": Case(lambda z: jnp.nan * z[0]),
    "constant": Case(lambda z: 0 * z[0], lambda draws: 0.0),
    "no minimum": Case(lambda z: z[0]),
    "active bound": Case(lower=0.0, upper=2.0),
    "start on a bound": Case(lower=-2.0, start=-2.0),
    "pinned": Case(lower=0.5, upper=0.5, start=0.5),
    "kink": Case(lambda z: jnp.sum(jnp.maximum(3 * z, -z))),
    "flat": Case(lambda z: skewed(z[:2])),
}
# On `skewed`, central differences on the axes have a bias of c² / 6 and a variance of 3σ² / (N c²).
# This is their root mean squared error at the best width c, and the method should beat it untuned.
TUNED_CENTRAL = min(
    np.sqrt(c**4 / 36 + 3 * 0.1**2 / (BUDGET * c**2)) for c in np.arange(1, 99) / 99
)


class Observer:
    """Observes one of the cases, and notes whether every point was inside its bounds."""

    def __init__(self, index, units, lower, upper):
        self.index, self.units, self.lower, self.upper = index, units, lower, upper

    def values(self, probes):
        points, streams = probes.map(lambda point, stream: (point, stream))
        self.inside = jnp.all((self.lower <= points) & (points <= self.upper))
        z = points[:, 0] / self.units[None] - jnp.asarray(MINIMUM, points.dtype)[None]
        shared, own, other = jax.random.normal(probes.key, (3, len(z)))
        draws = Draws(shared[streams[:, 0]], own, other)
        values = [jax.vmap(case.shape)(z) + case.noise(draws) for case in CASES.values()]
        return jnp.stack(values)[self.index, :, None]


@jax.jit
def replicate(optimizer, index, start, units, lower, upper):
    def one(key):
        def step(carry, _):
            x, state = carry
            observer = Observer(index, units, lower, upper)
            updates, state = optimizer.update(None, state, x, observe=observer, key=key)
            return (optax.apply_updates(x, updates), state), observer.inside

        steps = BUDGET // choose_design(3, BUDGET).cost
        (x, state), inside = jax.lax.scan(step, (start, optimizer.init(start)), length=steps)
        return x, state, inside.all()

    return jax.vmap(one)(jax.random.split(jax.random.key(0), SEEDS))


@functools.cache
def solve(name):
    """The solutions in the case's units, and the states."""
    case = CASES[name]
    start, units = (jnp.asarray(np.full(3, v), float) for v in (case.start, case.units))
    optimizer = adaptive((case.lower, case.upper), budget=BUDGET)
    x, state, inside = replicate(
        optimizer, list(CASES).index(name), start, units, case.lower, case.upper
    )
    assert inside.all()
    return np.asarray(x) / case.units, state


def error(name, target=MINIMUM):
    return np.sqrt(np.mean((solve(name)[0] - target) ** 2))


def reasons(name):
    return np.asarray(interval(solve(name)[1]).reason)


@pytest.mark.parametrize(
    "name",
    ["plain", "at the minimum", "far", "units", "huge values", "tiny values", "failures"],
)
def test_beats_central_differences_at_their_best_width(name):
    assert error(name) < TUNED_CENTRAL
    assert (sajax.status(solve(name)[1]) == 0).all()


@pytest.mark.parametrize("name", ["Cauchy", "NaN region", "start on a bound", "kink"])
def test_converges_on_harder_problems(name):
    assert error(name) < 0.05  # The start is over 1 away.
    assert (sajax.status(solve(name)[1]) == 0).all()


def test_quadratics_get_wide_probes_in_a_learnt_metric():
    # Probes at the distance of the start, on the axes, would leave 0.1 √(3 / N) / 2 = 0.0014.
    assert error("ellipsoid") < 0.0007


def test_no_noise_gives_the_minimum_and_a_constant_the_start():
    assert error("no noise") < 10 * jnp.finfo(float).eps ** 0.5
    np.testing.assert_array_equal(solve("constant")[0], 1.5)


def test_gains_from_shared_noise():
    assert error("shared noise") < error("plain") / 5


def test_finds_the_noise_and_the_units():
    state = solve("units")[1]
    np.testing.assert_allclose(state.noise, 0.1, rtol=0.3)  # Over 100 degrees of freedom.
    assert np.all((state.widths > 0.1 * UNITS[None]) & (state.widths < 2 * UNITS[None]))
    assert state.settled.all()


def test_counts_failures():
    expected = 0.01 * SEEDS * (BUDGET - BUDGET % choose_design(3, BUDGET).cost)
    assert abs(int(solve("failures")[1].failures.sum()) - expected) < 4 * expected**0.5
    assert not solve("plain")[1].failures.any()


def test_bounds():
    solutions = solve("active bound")[0]
    np.testing.assert_allclose(solutions[:, 1], 0, atol=0.005)
    assert error("active bound", np.maximum(MINIMUM, 0)) < 0.05
    np.testing.assert_array_equal(solve("pinned")[0], 0.5)


def test_status_tells_of_failure():
    assert (sajax.status(solve("all NaN")[1]) == sajax.Status.NONFINITE).all()
    np.testing.assert_array_equal(solve("all NaN")[0], 1.5)
    assert (sajax.status(solve("no minimum")[1]) != 0).all()


def test_intervals_cover_and_are_not_much_too_wide():
    names = ["plain", "at the minimum", "ellipsoid", "failures"]
    covered = []
    for name in names:
        low, high = map(np.asarray, interval(solve(name)[1]))
        covered.append((low <= MINIMUM[None]) & (MINIMUM[None] <= high))
        assert np.median(high - low) < 3 * 3.92 * error(name)
    assert np.mean(covered) > 0.95 - 3 * (0.95 * 0.05 / np.size(covered)) ** 0.5


def test_intervals_are_unbounded_where_the_theory_fails():
    assert (reasons("active bound") == Reason.BOUND).all()
    assert (reasons("all NaN") == Reason.FAILED).all()
    assert np.isin(reasons("kink"), [Reason.KINK, Reason.FLAT, Reason.UNSETTLED]).all()
    assert np.mean(reasons("flat") == Reason.FLAT) >= 0.75


def test_many_coordinates_in_a_masked_pytree():
    dim = 200
    params = {"w": jnp.ones((2, dim // 2), jnp.float32), "frozen": jnp.full(3, 7, jnp.bfloat16)}

    def f(p, key):
        moved = jnp.any(p["frozen"] != 7)
        own = jax.random.fold_in(key, jax.lax.bitcast_convert_type(p["w"].sum(), jnp.uint32))
        return jnp.where(moved, jnp.nan, skewed(p["w"]) + 0.1 * jax.random.normal(own, (), "f4"))

    optimizer = adaptive(mask={"w": True, "frozen": False}, budget=100 * dim)

    def step(carry, _):
        p, state = carry
        updates, state = optimizer.update(None, state, p, value_fn=f, key=jax.random.key(1))
        return (optax.apply_updates(p, updates), state), None

    first, steps = jax.jit(optimizer.init)(params), 100 * dim // choose_design(dim, 100 * dim).cost
    (last, state), _ = jax.lax.scan(step, (params, first), length=steps)
    chex.assert_trees_all_equal_shapes_and_dtypes(first, state)
    assert state.failures == 0
    assert skewed(last["w"]) < 1e-3 * skewed(params["w"])


def test_state_is_linear_in_the_dimension():
    state = jax.eval_shape(adaptive().init, jax.ShapeDtypeStruct((10**6,), jnp.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(state)) < 20 * 10**6


@pytest.mark.parametrize(
    ("options", "match"),
    [({"budget": 0}, "budget"), ({"bounds": (2, 3)}, "outside"), ({"mask": False}, "mask")],
)
def test_refuses_bad_input(options, match):
    with pytest.raises(ValueError, match=match):
        adaptive(**options).init(jnp.ones(2))


@pytest.mark.parametrize("radii", [1, 2, 3])
@pytest.mark.parametrize("repeats", [0, 2])
def test_stencils_are_exact_on_polynomials(radii, repeats):
    stencil = Stencil.build(radii, repeats)
    coefficients = np.random.default_rng(0).normal(size=2 * radii + 1)
    values = np.polynomial.polynomial.polyval(stencil.nodes, coefficients)
    assert stencil.slopes.sum(axis=0) @ values == pytest.approx(coefficients[1])
    values = np.polynomial.polynomial.polyval(stencil.nodes, coefficients[:5])
    assert stencil.curvatures.sum(axis=0) @ values == pytest.approx(2 * coefficients[2])
    products = stencil.slopes @ stencil.slopes.T
    np.testing.assert_allclose(products, np.diag(np.diag(products)), atol=1e-12)


@pytest.mark.parametrize("budget_per_coordinate", [2, 50, 100, 10**4])
def test_designs_are_tight_frames_that_cover_every_coordinate(budget_per_coordinate):
    for dim in [*range(1, ORDERS[-1] + 2), 100, 10**5]:
        design = choose_design(dim, budget_per_coordinate * dim)
        gram = design.frame.T @ design.frame * design.span / design.lines
        np.testing.assert_allclose(gram, np.eye(design.span), atol=1e-12)
        assert design.lines > design.span
        assert dim <= design.span * design.blocks
        assert design.cost <= max(13, budget_per_coordinate * dim / 2)


def test_repair_restores_a_quartic():
    stencil = Stencil.build(3, 1)
    truth = np.polynomial.polynomial.polyval(stencil.nodes, [1, -2, 0.5, 0.3, 0.1])
    wrong = np.eye(truth.size, dtype=bool)
    rows = np.vstack([np.where(wrong, 1e6, truth), np.where(wrong, 0, truth)])
    finite = np.vstack([np.ones_like(wrong), ~wrong])
    mend = jax.jit(functools.partial(repair.repair, stencil))
    repaired, replaced, usable = mend(jnp.asarray(rows), jnp.asarray(finite), jnp.asarray(0.1))
    np.testing.assert_allclose(repaired, np.broadcast_to(truth, rows.shape), atol=1e-3)
    np.testing.assert_array_equal(replaced, np.vstack([wrong, wrong]))
    assert usable.all()


def test_folds_follow_their_formulas():
    x, z = np.random.default_rng(0).uniform([[1], [-3]], [[5], [3]], (2, 50))
    shift = jax.jit(
        lambda lower, upper: Fold.at(jnp.asarray(x), lower, upper).shift(jnp.asarray(z))
    )
    angle = np.arcsin(np.sqrt((x - 1) / 4))
    for limits, expected in [
        ((-np.inf, np.inf), x + z),
        ((1.0, np.inf), 1 + (np.sqrt(x - 1) + z) ** 2),
        ((-np.inf, 5.0), 5 - (np.sqrt(5 - x) - z) ** 2),
        ((1.0, 5.0), 1 + 4 * np.sin(angle + z / 2) ** 2),
    ]:
        np.testing.assert_allclose(x + shift(*limits), expected, atol=1e-4)
