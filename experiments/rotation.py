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
    comparison = analysis.compare(
        methods, {"rotation": problem}, key, budget=STEPS, replications=REPLICATIONS
    )
    print(comparison)
    print(f"The exact recursion gives the last iterate {last_iterate_error(problem):.4g}.")

    marks = range(PATH_STEPS + 1)
    paths = {
        name: sajax.run(method, problem.operator, problem.x0, key, steps=PATH_STEPS, marks=marks)
        for name, method in methods.items()
    }
    with figures.figure("rotation", columns=2) as (left, right):
        plot.paths(paths, solution=problem.solution, ax=left)
        left.set(aspect="equal", title=f"One run, to step {PATH_STEPS:,}")
        left.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        plot.errors(comparison.curves["rotation"], ax=right)
        right.set(ylabel="squared distance from the zero", title="Means, and 80% of the runs")


if __name__ == "__main__":
    main()
