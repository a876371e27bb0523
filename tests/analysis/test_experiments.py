"""Comparisons and sweeps, and the plots of everything."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import sajax
from sajax import analysis, plot
from tests.faults.common import compilations

BOWL = sajax.problems.with_noise(lambda x: (x**2).sum(), [3.0, 4.0], [0.0, 0.0], sigma=0.0)
NOISY = sajax.problems.with_noise(lambda x: (x**2).sum(), [3.0, 4.0], [0.0, 0.0], sigma=0.5)
METHODS = {
    "gradients": sajax.robbins_monro(0.1),
    "values": lambda problem: sajax.kiefer_wolfowitz(0.2 / problem.dim, 1.0),
    "wild": sajax.robbins_monro(5.0),
}
GRID = {"step_size": [0.05, 0.2, 6.0], "width": [0.5, 2.0]}


@pytest.fixture(scope="module")
def comparison():
    return sajax.compare(METHODS, {"bowl": BOWL, "noisy": NOISY}, 0, budget=30, replications=8)


@pytest.fixture(scope="module")
def swept():
    return sajax.sweep(sajax.kiefer_wolfowitz, GRID, NOISY, 0, budget=40, replications=8)


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_method_gets_its_oracle_and_the_same_budget(comparison):
    """Each step shrinks the squared error by 0.8², and with values costs four observations."""
    curves = comparison.curves["bowl"]
    assert_allclose(curves["gradients"].mean, 25 * 0.64 ** curves["gradients"].observations, 1e-4)
    assert_allclose(curves["values"].mean, 25 * 0.64 ** (curves["values"].observations / 4), 1e-4)
    assert comparison.summary()["observations"].tolist() == [30, 28, 30] * 2
    assert comparison.summary()["failed"].tolist() == [0, 0, 8] * 2


def test_a_cell_of_a_comparison_is_a_run_with_the_same_key(comparison):
    alone = sajax.run(METHODS["gradients"], NOISY.operator, NOISY.x0, 0, budget=30, replications=8)
    frame = pd.DataFrame(comparison.table())
    rows = frame.query("problem == 'noisy' and method == 'gradients' and observations == 30")
    assert_allclose(rows.error, NOISY.squared_error(alone.solution), rtol=1e-5)
    assert "diverged" in set(frame[frame.method == "wild"].status)
    assert "<td>wild</td>" in comparison._repr_html_()


@pytest.mark.parametrize(
    ("error", "expected"), [("regret", 16), (lambda problem, x: jnp.max(x), 3.2)]
)
def test_other_errors(error, expected):
    methods = {"a": METHODS["gradients"]}
    done = sajax.compare(methods, {"b": BOWL}, 0, budget=1, replications=8, error=error)
    assert_allclose(done.curves["b"]["a"].mean[-1], expected, rtol=1e-6)


def test_solvability(comparison):
    """0.64^k passes 0.1 at the sixth step."""
    profiles = dataclasses.replace(comparison, curves={"": comparison.curves["bowl"]}).solvability()
    assert_allclose(profiles["gradients"].mean, comparison.budgets >= 6)
    assert_allclose(profiles["values"].mean, comparison.budgets >= 24)
    assert not profiles["wild"].mean.any()
    # Within the noise, only one of the two problems can be solved.
    assert comparison.solvability(2e-6)["gradients"].mean[-1] == 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problems": {"rotation": sajax.problems.rotation()}}, "`value`"),
        ({"problems": {"rotation": sajax.problems.rotation()}, "error": "regret"}, "`objective`"),
        ({"problems": [BOWL]}, "`problems`"),
        ({"budget": 3}, "`budget`"),
        ({"error": "gap"}, "`error`"),
    ],
)
def test_a_bad_comparison_is_refused_before_any_run(change, message, monkeypatch):
    monkeypatch.delattr(analysis.comparisons, "run")
    with pytest.raises((TypeError, ValueError), match=message):
        sajax.compare(**{"methods": METHODS, "problems": {"": BOWL}, "budget": 9} | change, key=0)


def test_a_cell_of_a_sweep_is_a_run_with_the_same_key(swept):
    optimizer = sajax.kiefer_wolfowitz(0.2, 0.5)
    alone = sajax.run(optimizer, NOISY.value, NOISY.x0, 0, budget=40, replications=8)
    assert_allclose(swept.errors[1, 0], NOISY.squared_error(alone.solution), rtol=1e-3)
    rows = pd.DataFrame(swept.table()).query("step_size == 0.2 and width == 0.5")
    assert_allclose(rows.error, swept.errors[1, 0])
    assert_allclose(swept.summary()["mean"][2], rows.error.mean())
    assert swept.best == {"step_size": 0.2, "width": 2.0}
    curve = swept.curve(step_size=0.2, width=0.5)
    assert_allclose(curve.values, analysis.error_curve(alone, NOISY.solution).values, rtol=1e-2)


def test_the_best_gain_is_not_a_lucky_survivor():
    status = np.array([[0, 0], [0, sajax.Status.DIVERGED]])
    swept = analysis.Sweep({"a": np.array([1.0, 2.0])}, np.array([[3, 5], [1, 1e9]]), status, 10)
    assert (swept.mean.tolist(), swept.failed.tolist(), swept.best) == ([4, 1], [0, 1], {"a": 1})


def test_analysis_takes_a_result_from_vmap():
    def run(gain, replications):
        optimizer = sajax.robbins_monro(gain)
        return sajax.run(optimizer, lambda x, key: x, 8.0, 0, steps=2, replications=replications)

    gains, errors = np.array([0.5, 0.75]), [[16, 4], [4, 0.25]]
    single, replicated = (jax.vmap(run, (0, None))(gains, r) for r in (None, 3))
    assert_allclose(analysis.error_curve(single, 0.0).values, errors)
    assert_allclose([curve.mean for curve in analysis.error_curve(replicated, 0.0)], errors)
    rows = pd.DataFrame(analysis.table(replicated)).query("run == 1 and step == 2")
    assert rows.value.tolist() == [0.5] * 3


def test_a_sweep_is_compiled_once_for_any_gains():
    for steps in ([0.1, 0.2, 0.3], [0.25, 0.5, 1.0]):
        with compilations() as compiled:
            swept = sajax.sweep(
                sajax.robbins_monro, {"step_size": steps}, BOWL, 0, budget=1, replications=1
            )
        assert_allclose(swept.mean, 25 * (1 - 2 * np.array(steps)) ** 2, atol=1e-5)
    assert not compiled


@pytest.mark.parametrize("width", [[1.0, -1.0], [], [[1.0]], [np.nan]])
def test_every_gain_of_a_sweep_is_checked(width):
    with pytest.raises(ValueError, match="`width`"):
        sajax.sweep(sajax.spsa, {"step_size": [0.1], "width": width}, BOWL, 0, budget=10)


def test_error_plot(comparison, ax):
    curves = comparison.curves["noisy"]
    assert plot.errors(curves, theory={"values": -0.5}, ax=ax) is ax
    assert legend(ax) == ["gradients", "values", "wild (8 of 8 failed)", "slope in theory"]
    assert_allclose(ax.lines[0].get_ydata(), curves["gradients"].mean[1:])
    (run, rise), *_ = np.diff(np.log(ax.lines[2].get_xydata()), axis=0)
    assert_allclose(rise / run, -0.5)
    assert len(ax.collections) == 3


def test_error_plot_of_nothing_but_failures(comparison, ax):
    assert legend(plot.errors(comparison.curves["noisy"]["wild"], ax=ax)) == ["(8 of 8 failed)"]


def test_slope_plot(ax):
    plot.slopes({"a": analysis.Statistic(-0.7, 0.05, 7, 1)}, theory=-2 / 3, ax=ax)
    assert ax.get_xticklabels()[0].get_text() == "a\n(1 of 8 failed)"
    assert_allclose(ax.collections[0].get_segments()[0][:, 1], [-0.8, -0.6])


def test_path_plot(comparison, ax):
    results = comparison.results["noisy"]
    plot.paths(results, NOISY.objective, solution=NOISY.solution, count=2, ax=ax)
    assert legend(ax)[2:] == ["wild (8 of 8 failed)", "solution"]
    assert_allclose(ax.lines[2].get_xydata(), results["gradients"].trace.values[1])
    contours = ax.collections[0]
    assert_allclose(np.sum(contours.allsegs[5][0] ** 2, axis=1), contours.levels[5], rtol=1e-2)


def test_heat_map(swept, ax):
    plot.heat_map(swept, ax=ax)
    assert_allclose(ax.images[0].get_array().filled(np.nan), swept.mean.T)
    assert (ax.get_xlabel(), ax.lines[0].get_xydata().tolist()) == ("step_size", [[1, 1]])
    assert [(x.get_position(), x.get_text()) for x in ax.texts] == [
        ((2, row), "8\nfailed") for row in (0, 1)
    ]


def test_heat_map_of_one_gain_that_always_fails(ax):
    plot.heat_map(analysis.Sweep({"a": np.ones(2)}, np.ones((2, 3)), np.full((2, 3), 2), 1), ax=ax)
    assert (len(ax.texts), len(ax.lines)) == (2, 0)


def test_coverage_plot(ax):
    columns = {"level": [0.8, 0.9], "coverage": [0.7, 0.95], "low": 0.6, "high": 1.0}
    table = analysis.Table.from_arrays(columns | {"unbounded": 0.1, "replications": 9, "failed": 1})
    assert "a (1 of 9 failed) (10% unbounded)" in legend(plot.coverage({"a": table}, ax=ax))
    assert_allclose(ax.lines[0].get_xydata(), [[0.8, 0.7], [0.9, 0.95]])


def test_solvability_plot(comparison, ax):
    assert legend(plot.solvability(comparison, 0.5, ax=ax))[-1] == "wild (16 of 16 failed)"
    assert_allclose(ax.lines[1].get_ydata(), comparison.solvability(0.5)["values"].mean[1:])


def test_plots_name_what_they_take(comparison, ax):
    with pytest.raises(TypeError, match="takes a Curve"):
        plot.errors(comparison.results["bowl"], ax=ax)
    with pytest.raises(ValueError, match="`theory`"):
        plot.errors(comparison.curves["bowl"], theory={"typo": -1}, ax=ax)
