"""`solve` and its two methods, against known zeros and the statistical limit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.tree_util import Partial
from scipy import stats

import sajax
from sajax import Reason, Status
from sajax.methods.roots.candidate import Candidate

RUNS, BUDGET, SHAPE = 48, 4000, 20
ZERO, MIXING = np.array([300.0, -0.02]), np.array([[1.0, 0.0], [900.0, 100.0]])
TURN = np.array([[0.0, 1e3], [-1e-1, 0.0]])


def kinds(x, key):
    """Operators of two coordinates, which all go through one compiled search."""
    draws, gap = jax.random.normal(key, (2,)), x - jnp.asarray(ZERO, float)
    row = jnp.asarray(MIXING, float) @ draws.at[0].set(1)
    z = (20 + 4 * jax.random.cauchy(key) - x[0]) / jnp.exp(x[1])
    shape, rate = 1 + x
    demands = jnp.array([2e4, 0.3]) + jnp.array([3e3, 0.1]) * draws
    wait = 100 * SHAPE * (1 - 1 / (9 * SHAPE) + draws[0] / (9 * SHAPE) ** 0.5) ** 3  # Nearly gamma.
    return {
        "Cauchy likelihood": jnp.stack([-2 * z / jnp.exp(x[1]), 1 - z**2]) / (1 + z**2),
        "gamma likelihood": jnp.where(shape > 0, 1, jnp.nan)
        * jnp.stack([jax.lax.digamma(shape) - jnp.log(rate * wait), wait - shape / rate]),
        "unscaled regression": row * (row @ gap - 5 * draws[0]),
        "unscaled median": row * jnp.where(row @ gap > 5 * draws[0], 0.5, -0.5),
        "unlike quantiles": (x > demands).astype(float) - jnp.array([0.95, 0.5]),
        "rotation": jnp.asarray(TURN, float) @ gap + draws,
        "wall": jnp.expm1(gap * jnp.array([0.05, 500.0])) + 0.1 * draws,
        "failures": gap
        + draws
        + jnp.where(jax.random.uniform(jax.random.fold_in(key, 1)) < 0.2, jnp.nan, 0),
        "exact equation": gap
        + gap[::-1] ** 3 * jnp.array([0.0, 1e-6])
        + draws * jnp.array([1.0, 0]),
        "no noise": gap + gap**3,
        "no zero": gap**2 + 1 + draws,
        "constant": 1 + draws,
        "flat": gap.sum() + draws,
        "all fail": draws * jnp.nan,
    }


NAMES = list(kinds(jnp.zeros(2), jax.random.key(0)))


def operator(kind, x, key):
    return jnp.stack(list(kinds(x, key).values()))[kind]


@functools.cache
def solved(name):
    oracle = Partial(operator, jnp.int32(NAMES.index(name)))
    return sajax.solve(oracle, jnp.zeros(2), 0, BUDGET, replications=RUNS)


def sandwich(jacobian, noise):
    return np.linalg.solve(jacobian, np.linalg.solve(jacobian, noise).T)


MOMENT = MIXING @ MIXING.T
LIMITS = {
    "unscaled regression": sandwich(MOMENT, 25 * MOMENT),
    "unscaled median": sandwich(stats.norm.pdf(0) / 5 * MOMENT, MOMENT / 4),
    "rotation": sandwich(TURN, np.eye(2)),
    "wall": sandwich(np.diag([0.05, 500]), 0.01 * np.eye(2)),
    "failures": np.eye(2) / 0.8,
}


@pytest.mark.parametrize("name", LIMITS)
def test_comes_near_the_statistical_limit_and_knows_its_error(name):
    result, limit = solved(name), LIMITS[name] / BUDGET
    errors, (low, high) = np.asarray(result.solution) - ZERO, result.interval()
    assert result.interval().bounded.mean() > 0.9
    # The median of 48 has an error of 20%, and the coverage of 96 intervals one of 3%.
    squares = np.sum(errors @ np.linalg.inv(limit) * errors, 1)
    assert np.median(squares) < 2.5 * stats.chi2.median(2)
    assert np.mean((np.asarray(low) < ZERO) & (np.asarray(high) > ZERO)) > 0.85
    ratios = np.median(result.standard_errors, 0) / np.sqrt(np.diag(limit))
    # A median's slope rests on about 20 jumps, so a third of its calls go on differences, and wide
    # ones. Over 400 runs its ratio is 1.65, and the median of 48 has an error of 0.1.
    assert 0.9 < ratios.min() <= ratios.max() < (1.85 if name == "unscaled median" else 1.5)
    variances = np.diagonal(result.covariance, axis1=1, axis2=2)
    np.testing.assert_allclose(variances, np.asarray(result.standard_errors) ** 2, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "zero"),
    [("Cauchy likelihood", [20, np.log(4)]), ("gamma likelihood", [SHAPE - 1, 0.01 - 1])],
)
def test_fits_a_likelihood_that_is_not_convex_or_has_a_narrow_valley(name, zero):
    """Newton's steps lead away from the first zero, and old Jacobians hide the second's valley."""
    interval = solved(name).interval()
    low, high = (np.asarray(end)[interval.bounded] for end in interval)
    assert interval.bounded.mean() > 0.5
    assert np.mean((low < zero) & (zero < high)) > 0.83
    assert np.isfinite(solved(name).solution).all()


def test_finds_quantiles_in_unlike_units():
    interval = solved("unlike quantiles").interval()
    low, high = (np.asarray(end)[interval.bounded] for end in interval)
    zero = [2e4 + 3e3 * stats.norm.ppf(0.95), 0.3]
    assert interval.bounded.mean() > 0.6
    assert np.mean((low < zero) & (zero < high)) > 0.83


def test_differences_repeat_the_keys_that_stand_out_and_weigh_them_back():
    """One observation of 20 has the size 100, and the others the floor of 2."""
    whitened, streams = jnp.zeros((20, 1)).at[7].set(10), jnp.arange(20, dtype=jnp.int32)
    start = Candidate.none(whitened)._replace(peak=jnp.array(100.0))
    draw = functools.partial(start.after, whitened, streams, streams >= 0)
    drawn = jax.vmap(draw)(jax.random.split(jax.random.key(0), 4000))
    is_rare = np.asarray(drawn.choice) == 7 - 20
    assert is_rare.mean() == pytest.approx(100 / 138, abs=0.025)
    assert np.mean(is_rare * np.asarray(drawn.weight)) == pytest.approx(1 / 20, rel=0.04)


def test_counts_the_calls_that_failed():
    assert np.mean(solved("failures").failures) == pytest.approx(0.2 * BUDGET, rel=0.05)


@pytest.mark.parametrize(("name", "error"), [("exact equation", [0.1, 1e-4]), ("no noise", 1e-3)])
def test_solves_equations_that_have_no_noise(name, error):
    result = solved(name)
    assert result.ok.mean() > 0.8
    assert (np.abs(np.asarray(result.solution)[result.ok] - ZERO) < error).all()


@pytest.mark.parametrize(
    ("name", "status"),
    [("no zero", Status.UNSOLVED), ("constant", Status.UNSOLVED), ("all fail", Status.NONFINITE)],
)
def test_says_when_it_has_found_no_zero(name, status):
    result = solved(name)
    assert (np.asarray(result.status) == status).all()
    assert np.isinf(result.standard_errors).all()
    assert np.isfinite(result.solution).all()


def test_gives_no_interval_along_a_flat_direction():
    assert (np.asarray(solved("flat").interval().reason) >= Reason.FLAT).all()


def test_a_session_takes_labelled_vectors_with_serial_noise_and_goes_on_from_a_folder(tmp_path):
    """`a` is held at 0, and then b = 2. Its noise is AR(1), of long-run deviation 1 / (1 - 0.9)."""
    random, level = np.random.default_rng(0), np.zeros(2)

    def simulate(x, seed, last=[None]):  # noqa: B006
        assert x["a"] >= 0
        if seed != last[0]:
            level[:], last[0] = 0.9 * level + random.standard_normal(2), seed
        return {"b": 20 - 10 * x["b"] - x["a"] + level[1], "a": x["a"] + x["b"] + 9 + level[0]}

    def session():
        optimizer = sajax.adaptive_newton(({"b": -np.inf, "a": 0.0}, None))
        return sajax.Session(optimizer, pd.Series({"a": 1.0, "b": 0.0}), 0, checkpoint=tmp_path)

    first = session().run(simulate, budget=3600)
    first.ask()
    with pytest.raises(TypeError, match="shapes"):
        first.tell([[1.0, 2.0, 3.0]] * 12)
    first.tell([np.nan] * 12)
    second = session()
    assert second.steps == 301
    low, high = second.interval()
    assert (low["a"], high["a"]) == (0, 0)
    assert low["b"] < 2 < high["b"]
    # Independent noise of that variance would give 0.23 of this width.
    assert 0.55 < (high["b"] - low["b"]) / (2 * 1.96 / 3600**0.5) < 1.6


def test_takes_the_linear_form_for_many_coordinates_and_extends_it():
    slopes, zero = jnp.logspace(-3, 3, 300), jnp.logspace(3, 0, 300)

    def gradient(x, key):
        return slopes * (x - zero + 0.1 * jax.random.normal(key, x.shape))

    short = sajax.solve(gradient, jnp.zeros(300), 0, 40)
    assert short.status == Status.UNSOLVED
    result = sajax.solve(gradient, jnp.zeros(300), 0, 8000, resume=short)
    (low, high), count = result.interval(), int(result.effective_observations)
    assert result.interval().bounded
    assert count * np.mean((result.solution - zero) ** 2) / 0.01 < 1.5
    assert 0.89 < np.mean((low < zero) & (zero < high)) < 0.99
    with pytest.raises(ValueError, match="keeps no matrix"):
        _ = result.covariance


def test_the_linear_form_is_an_ordinary_optimizer_that_skips_a_bad_gradient():
    optimizer, start = sajax.adaptive_gradient(), {"w": jnp.ones(3), "b": jnp.zeros(())}

    def step(carry, count):
        params, state = carry
        gradient = jax.tree.map(lambda x: jnp.where(count == 7, jnp.nan, 1e-6 * (x - 50)), params)
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    (params, state), _ = jax.lax.scan(step, (start, optimizer.init(start)), jnp.arange(2000))
    np.testing.assert_allclose(sajax.solution(state, params)["w"], 50, atol=0.1)
    assert sajax.status(state) == Status.OK


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"operator": 1.0}, TypeError, "`operator` must be a function"),
        ({"operator": lambda x, key: x.sum()}, ValueError, "pass `jax.grad` of it"),
        ({"budget": 5}, ValueError, "one step of this method takes 12"),
        ({"method": "adam"}, ValueError, "`method` must be"),
        ({"mask": False}, ValueError, "no parameter free"),
        ({"params": np.zeros(5000), "method": "newton"}, ValueError, "at most 1,000"),
    ],
)
def test_refuses_bad_input(options, error, words):
    arguments = {"operator": lambda x, key: x, "params": np.ones(2), "key": 0, "budget": 100}
    with pytest.raises(error, match=words):
        sajax.solve(**arguments | options)
