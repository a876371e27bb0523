"""On a noisy rotation the last iterate circles, and the step-weighted average converges."""

import jax
import numpy as np

import sajax
from experiments import figures
from sajax import analysis, plot, problems

SCALE, EXPONENT, SIGMA = 0.3, 0.55, 0.5
STEPS, REPLICATIONS, PATH_STEPS = 100_000, 256, 2000


def last_iterate_error(problem):
    """E‖x_k‖², exactly: A x is at right angles to x, so each step can only add to it."""
    error = problem.squared_error(problem.x0)
    for step in SCALE / np.arange(1, STEPS + 1) ** EXPONENT:
        error = (1 + step**2) * error + 2 * (SIGMA * step) ** 2
    return error


def main():
    """Print the table and draw the figure."""
    print(f"The noisy rotation: {REPLICATIONS} replications of {STEPS:,} steps")
    problem, key = problems.rotation(SIGMA), jax.random.key(0)
    step_size = sajax.power_schedule(SCALE, EXPONENT)
    methods = {
        "last iterate": sajax.robbins_monro(step_size),
        "step-weighted average": sajax.polyak_ruppert(step_size),
    }
    job = problem.operator, problem.x0, key
    curves = {
        # The average spirals in, so its error swings: close marks follow each turn.
        name: analysis.error_curve(
            sajax.run(method, *job, steps=STEPS, replications=REPLICATIONS, marks=1000),
            problem.solution,
        )
        for name, method in methods.items()
    }
    rows = [
        {
            "solution": name,
            "mean squared error": curve.mean[-1],
            "standard error": curve.standard_error[-1],
            "failed": curve.failed,
        }
        for name, curve in curves.items()
    ]
    print(analysis.Table.from_rows(rows))
    print(f"The exact recursion gives the last iterate {last_iterate_error(problem):.4g}.")

    marks = range(PATH_STEPS + 1)
    paths = {
        name: sajax.run(method, *job, steps=PATH_STEPS, marks=marks)
        for name, method in methods.items()
    }
    with figures.figure("rotation", columns=2, width_ratios=[2, 3]) as (left, right):
        plot.paths(paths, solution=problem.solution, ax=left)
        left.set(aspect="equal", title=f"One run, to step {PATH_STEPS:,}")
        left.get_legend().remove()  # The other panel's serves both.
        plot.errors(curves, ax=right)
        right.set(ylabel="squared distance from the zero", title="Means, and 80% of the runs")


if __name__ == "__main__":
    main()
