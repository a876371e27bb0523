"""Full-batch descent, SGD and both averages reach the least-squares fit to real data."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_diabetes

import sajax
from experiments import figures
from sajax import analysis, plot

DEGREE = 3
ROWS_READ = 500_000
REPLICATIONS = 256
STEP_SIZE = sajax.power_schedule(2.0, 0.6, offset=200)


def basis(bmi, span):
    """Legendre polynomials that are orthonormal on the span of the body mass index."""
    scaled = np.interp(bmi, span, (-1, 1))
    return np.polynomial.legendre.legvander(scaled, DEGREE) * np.sqrt(2 * np.arange(DEGREE + 1) + 1)


def row_gradient(coefficients, row):
    features, target = row
    return (jnp.sum(features * coefficients) - target) * features


def least_variance(features, targets, exact):
    """tr(H⁻¹ S H⁻¹): in the limit, the uniform average's mean squared error times the steps."""
    gradients = (features @ exact - targets)[:, None] * features
    hessian = features.T @ features / len(targets)
    return np.sum(np.linalg.solve(hessian, gradients.T) ** 2) / len(targets)


def fit(features, targets, key):
    """Each method's run, and how many rows one of its observations reads."""
    oracle, start = sajax.finite_sum(row_gradient, (features, targets)), np.zeros(DEGREE + 1)
    rows = len(targets)
    descent = sajax.robbins_monro(1 / np.linalg.eigvalsh(features.T @ features / rows)[-1])
    stochastic = {
        "SGD": sajax.robbins_monro(STEP_SIZE),
        "step-weighted average": sajax.polyak_ruppert(STEP_SIZE),
        "uniform average": sajax.polyak_ruppert(STEP_SIZE, weighting="uniform"),
    }
    runs = {
        name: (sajax.run(method, oracle, start, key, steps=ROWS_READ, replications=REPLICATIONS), 1)
        for name, method in stochastic.items()
    }
    full = sajax.run(descent, oracle.full_batch, start, key, steps=ROWS_READ // rows)
    return runs | {"full-batch descent": (full, rows)}


def draw_fit(ax, bmi, targets, span, exact, runs):
    grid = np.linspace(*span, 200)
    ax.plot(bmi, targets, ".", color="0.75", markersize=3)
    ax.plot(grid, basis(grid, span) @ exact, color="k", linewidth=3.5, label="exact")
    for name, (result, _) in runs.items():
        first = np.atleast_2d(result.solution)[0]
        ax.plot(grid, basis(grid, span) @ first, linewidth=1, label=name)
    ax.set(xlabel="body mass index", ylabel="disease progression after a year", ylim=(0, 450))
    ax.set_title("A cubic fit to the diabetes data, one run of each")
    ax.legend(loc="upper left", ncols=2)


def draw_errors(ax, curves, variance):
    rows = np.array([1e3, ROWS_READ])
    ax.plot(rows, variance / rows, "k--", linewidth=0.8, label=r"tr$(H^{-1}SH^{-1})\,/\,k$")
    plot.errors(curves, level=0.5, ax=ax)
    ax.set(xlabel="rows read", ylabel="squared distance from the exact fit", ylim=(1e-2, 1e5))
    ax.set_title("Means, and the middle half of the runs")


def main():
    """Print the table and draw the figure."""
    columns, targets = load_diabetes(return_X_y=True, scaled=False)
    bmi = columns[:, 2]
    span = bmi.min(), bmi.max()
    features = basis(bmi, span)
    exact = np.linalg.lstsq(features, targets)[0]
    variance = least_variance(features, targets, exact)
    print(f"Least squares on {len(targets)} patients: {ROWS_READ:,} rows read by each method")

    runs, curves = fit(features, targets, jax.random.key(0)), {}
    for name, (result, rows_each) in runs.items():
        curve = analysis.error_curve(result, exact)
        curves[name] = dataclasses.replace(curve, observations=curve.observations * rows_each)
    rows = [
        {
            "method": name,
            "mean squared error": curve.mean[-1],
            "relative to the solution": np.sqrt(curve.mean[-1]) / np.linalg.norm(exact),
            "failed": curve.failed,
        }
        for name, curve in curves.items()
    ]
    print(analysis.Table.from_rows(rows))
    print(f"The central limit theorem gives the uniform average {variance / ROWS_READ:.4g}.")
    with figures.figure("least_squares", columns=2) as (left, right):
        draw_fit(left, bmi, targets, span, exact, runs)
        draw_errors(right, curves, variance)


if __name__ == "__main__":
    main()
