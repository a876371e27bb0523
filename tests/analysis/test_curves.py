import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sajax
from sajax import analysis
from sajax.analysis import Curve

T = np.unique(np.geomspace(10, 1000, 21).astype(int))


def curve_of(values, observations=T):
    return Curve(np.asarray(observations), np.float64(values), np.ones(len(values), bool))


def squared_means(rng, replications):
    """The squared error of a sample mean, along nested samples. It is 1 / t on average."""
    increments = rng.normal(size=(replications, len(T))) * np.diff(T, prepend=0) ** 0.5
    return (np.cumsum(increments, axis=1) / T) ** 2


def test_the_slope_of_a_power_law():
    values = np.outer([1, 5, 9], np.where(T < 100, 100**0.25 / T, T**-0.75))
    assert_allclose(curve_of(values).slope()[:2], [-0.75, 0], atol=1e-12)
    assert_allclose(curve_of(values).slope(10, 99).value, -1)


def test_standard_errors_match_the_spread_of_repeated_experiments():
    rng = np.random.default_rng(0)
    fits = np.array([curve_of(squared_means(rng, 200)).slope(10)[:2] for _ in range(400)])
    assert_allclose(fits[:, 1].mean(), fits[:, 0].std(), rtol=4 / 800**0.5)
    assert_allclose(np.mean(np.abs(fits[:, 0] + 1) < 1.96 * fits[:, 1]), 0.95, atol=0.04)


def test_the_jackknife_survives_one_huge_replication():
    values = squared_means(np.random.default_rng(1), 10)
    values[3] = 1e30 * T
    left_out = [
        np.polyfit(np.log(T), np.log(np.delete(values, i, 0).mean(0)), 1) for i in range(10)
    ]
    assert_allclose(curve_of(values).slope(10).standard_error, 3 * np.std(left_out, axis=0)[0])


def test_bands():
    curve = curve_of(squared_means(np.random.default_rng(2), 20_000))
    # The quartiles of χ² with one degree of freedom, and its variance of 2.
    assert_allclose(np.mean(curve.band(0.5) * T, axis=1), [0.1015, 1.3233], rtol=0.05)
    low, high = curve.band(0.95, of="mean")
    assert_allclose((high - low) * T, 2 * 1.96 * (2 / 20_000) ** 0.5, rtol=0.1)
    assert_allclose(curve_of([[-1], [1]], [1]).band(0.95, "mean"), [[-1.96], [1.96]], rtol=1e-4)


def test_a_ratio_uses_the_pairing():
    values = squared_means(np.random.default_rng(3), 50)
    assert_allclose(curve_of(3 * values).ratio(curve_of(values))[:2], [3, 0], atol=1e-12)
    assert curve_of(3 * values[::-1]).ratio(curve_of(values)).standard_error > 0.3


def test_failed_replications_are_left_out_and_reported():
    values = np.outer([1, 1e9, 3, np.nan], 1 / T)
    curve = Curve(T, values, np.array([True, False, True, True]))
    assert_allclose(curve.mean, 2 / T)
    assert_allclose(curve.standard_error, 1 / T)
    assert str(curve.slope()) == "-1.000 ± 0.000 (2 of 4 failed)"
    assert "2 of 4 failed" in repr(curve)
    assert set(curve.summary()["failed"]) == {2}


def test_too_few_replications_give_nan_and_no_warning():
    none = Curve(T, np.ones((3, len(T))), np.zeros(3, bool))
    assert np.isnan([*none.mean, *none.band()[0], *none.slope()[:2]]).all()
    assert_allclose(curve_of([1 / T]).slope()[:2], [-1, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda curve: curve.slope(start=1000), "two marks"),
        (lambda curve: curve.slope(), "positive mean"),
        (lambda curve: curve.band(95), "`level`"),
        (lambda curve: curve.band(of="median"), "median"),
        (lambda curve: curve.ratio(curve_of([T])), "as many replications"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(curve_of(np.zeros((2, len(T)))))


@pytest.fixture(scope="module")
def halving():
    """Each step halves the parameters, unless it meets a NaN."""

    def operator(x, key):
        return jax.tree.map(lambda v: jnp.where(jax.random.uniform(key) < 0.1, jnp.nan, v), x)

    start = {"step": 8.0, "w": np.array([16.0, 0.0])}
    result = sajax.run(sajax.robbins_monro(0.5), operator, start, 0, steps=3, replications=16)
    assert 0 < result.ok.sum() < 16
    return result


def test_error_curves_of_a_pytree(halving):
    curve = analysis.error_curve(halving, {"step": 1, "w": [0, 2]})
    assert_allclose(curve.mean, [9 + 64 + 4, 1 + 16 + 4, 0 + 4 + 4])
    assert curve.failed == np.sum(~halving.ok)
    assert_allclose(analysis.error_curve(halving, 0).mean, [80, 20, 5])
    assert_allclose(analysis.curve(halving, lambda x: x["w"][0]).mean, [8, 4, 2])


@pytest.mark.parametrize("solution", [None, {"other": 0.0}, {"step": 0, "w": [0, 0, 0]}])
def test_a_solution_that_does_not_fit_is_refused(halving, solution):
    with pytest.raises(ValueError, match="`solution`"):
        analysis.error_curve(halving, solution)


def test_a_curve_needs_one_number_a_record(halving):
    with pytest.raises(ValueError, match="`measure`"):
        analysis.curve(halving)


def test_pandas_reads_the_table_of_a_run(halving):
    frame = pd.DataFrame(analysis.table(halving))
    assert list(frame)[-3:] == ["value.step", "w[0]", "w[1]"]
    assert len(frame) == 16 * 3
    assert set(frame[frame.status == "nonfinite"].replication) == set(np.flatnonzero(~halving.ok))
    assert frame[frame.status == "ok"].groupby("step")["w[0]"].mean().tolist() == [8, 4, 2]


def test_a_long_table_is_cut_short_and_escaped():
    table = analysis.Table.from_arrays({"a < b": np.arange(100), "name": "<i>"})
    assert repr(table).endswith("39   <i>\nand 60 more rows")
    assert "<th>a &lt; b</th>" in table._repr_html_()
    assert "<i>" not in table._repr_html_()


class KnownIntervals:
    """Ten replications of two coordinates, round a solution of 0. The last has failed."""

    ok = np.arange(10) < 9

    def interval(self, level):
        centres, margins = np.stack([np.arange(10.0), np.zeros(10)], 1), np.full((10, 2), 5 * level)
        margins[8] = np.inf
        return centres - margins, centres + margins


def test_coverage():
    table = analysis.coverage(KnownIntervals(), [0, 0], levels=[0.5, 0.9])
    assert_allclose(table["coverage"], [(3 + 1 + 9) / 18, (5 + 1 + 9) / 18])
    assert_allclose(table["width"], [5, 9])
    assert_allclose(table["unbounded"], 1 / 9)
    assert table["failed"].tolist() == [1, 1]
    for limit in (table["low"], table["high"]):  # Wilson's limits are 1.96 of their own sd away.
        distance = np.abs(limit - table["coverage"]) / np.sqrt(limit * (1 - limit) / 9)
        assert_allclose(distance, 1.96, rtol=1e-4)
