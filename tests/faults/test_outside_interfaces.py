"""Input from pandas and SciPy, and what the drivers say back."""

import io
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import sajax
from sajax.core.bounds import as_box
from sajax.drivers import progress
from tests.drivers.common import bowl, run, session, simulate

START = pd.Series({"b": 0.0, "a": 3.0}, name="start")
LOWER, UPPER = pd.Series({"a": 2.0, "b": -1.0}), pd.Series({"b": 0.5, "a": 4.0})
CORNER = [0.5, 2.0]


def by_name(x, seed):
    assert LOWER["a"] <= x["a"] <= UPPER["a"]
    assert LOWER["b"] <= x["b"] <= UPPER["b"]
    return (x["a"] - 1) ** 2 + (x["b"] - 1) ** 2


@pytest.mark.parametrize(
    "bounds",
    [
        (LOWER, UPPER),
        (LOWER.to_dict(), UPPER.to_dict()),
        ([-1, 2], UPPER[["a", "b"]]),
        pd.DataFrame({"low": LOWER, "high": UPPER}),
        {"a": (2, 4), "b": (-1, 0.5)},
    ],
)
def test_a_series_keeps_its_labels_and_its_bounds_go_by_them(bounds):
    result = sajax.minimize_external(by_name, START, budget=300, bounds=bounds)
    for each in (result.solution, result.params, result.interval().low, result.interval().width):
        assert list(each.index) == ["b", "a"]
    np.testing.assert_allclose(result.solution, CORNER, atol=0.02)


def test_labels_in_a_session_and_inside_a_pytree():
    bounds = {"x": LOWER, "frame": None}, {"x": UPPER, "frame": pd.Series({"v": 9.0, "u": 0.25})}
    start = {"x": START, "frame": pd.DataFrame(0.0, ["r", "s"], ["u", "v"])}
    driver = sajax.Session(sajax.kiefer_wolfowitz(0.5, 0.1, bounds=bounds), start, 0)
    driver.run(
        lambda x, seed: by_name(x["x"], seed) + np.sum((x["frame"].values - 1) ** 2), steps=3
    )
    np.testing.assert_allclose(driver.solution["x"][["b", "a"]], CORNER)
    np.testing.assert_allclose(driver.solution["frame"].loc["s", ["u", "v"]], [0.25, 1], atol=1e-4)


def test_labels_under_run():
    optimizer = sajax.kiefer_wolfowitz(0.5, 0.1, bounds=(LOWER, UPPER))
    result = sajax.run(optimizer, bowl, START, 0, steps=3, replications=2)
    np.testing.assert_allclose(result.solution[["b", "a"]], [CORNER, CORNER])


def test_labels_that_do_not_match_are_refused():
    with pytest.raises(ValueError, match=r"`bounds` has the labels \['a', 'c'\]"):
        sajax.minimize_external(by_name, START, budget=300, bounds=(LOWER.rename({"b": "c"}), None))


def test_a_simulator_with_one_argument_is_shown_the_signature():
    with pytest.raises(TypeError, match=r"`simulate\(x, seed\)`, and this one takes `\(point\)`"):
        session().run(lambda point: 0.0, steps=1)
    with pytest.raises(TypeError, match="unsupported operand"):
        session().run(lambda x, seed: seed + None, steps=1)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    "form",
    [
        zip,
        lambda low, high: map(list, zip(low, high, strict=True)),
        lambda low, high: list(np.column_stack([low, high])),
        lambda low, high: jnp.column_stack([low, high]),
        lambda low, high: dict(enumerate(zip(low, high, strict=True))).values(),
    ],
)
def test_bounds_as_scipy_reads_them(form, size):
    low, high = np.zeros(size), np.arange(1.0, size + 1)
    lower, upper = as_box(form(low, high)).exact
    np.testing.assert_array_equal(lower, low)
    np.testing.assert_array_equal(upper, high)


def through_scipy(x0=(0.0, 3.0), **arguments):
    def fun(x):
        assert (x <= 2).all()
        return np.sum((x - 1) ** 2)

    return scipy.optimize.minimize(fun, x0, method=sajax.scipy_method, **arguments)


def test_scipy_moves_a_start_inside_the_bounds():
    result = through_scipy([-9, 9], bounds=[(-1, 2), (-1, 2)], options={"budget": 300})
    np.testing.assert_allclose(result.x, 1, atol=0.02)


@pytest.mark.parametrize("tol", [None, 1e-3])
def test_scipys_maxiter_is_no_success_and_is_named(tol):
    result = through_scipy(
        tol=tol, bounds=[(-1, 2), (-1, 2)], options={"maxiter": 1, "budget": 300}
    )
    assert (result.success, result.nit, result.message) == (False, 1, "It stopped at `maxiter=1`.")


@pytest.mark.parametrize(
    ("changes", "quoted"),
    [
        (
            {"bounds": ([-9, -9], [9, 7])},
            r"upper side of `bounds` is \[9.0, 9.0\] there, and \[9.0, 7",
        ),
        ({"seed": 12}, "is 0 there, and 12 here"),
        ({"budget": 250}, "`budget=250`"),
    ],
)
def test_errors_quote_what_was_typed(changes, quoted):
    options = {"budget": 300, "bounds": ([-9, -9], [9, 9])}
    earlier = sajax.minimize_external(simulate, [0.0, 3.0], **options)
    with pytest.raises(sajax.CheckpointError, match=quoted):
        sajax.minimize_external(simulate, [0.0, 3.0], resume=earlier, **(options | changes))


@pytest.mark.parametrize("asked", [None, True])
def test_a_log_gets_no_progress_bar_unless_it_is_asked_for(asked, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    run(steps=500, progress=asked)
    session().run(simulate, steps=3, progress=asked)
    assert bool(log.getvalue()) == bool(asked)
