"""Do the intervals of `minimize` hold the minimiser, and those of its `value` the true value?

The columns are those of `experiments.coverage`. Each tolerance is twice the ideal width at the
fixed budget, in the worst coordinate, and a run that stops at it may spend five times that budget.
"""

import argparse

import numpy as np

from experiments.accuracy import report, solve, suite
from experiments.coverage import summarise

BUDGET = 20_000
PROBLEMS = [name for name in suite.PROBLEMS if not name.endswith("units")]
STOPPED = ("skewed-5",)


def value_coverage(problem, result):
    truth = [problem.value(x) for x in np.asarray(result.solution)]
    return np.mean(np.abs(np.asarray(result.value) - truth) < 1.96 * np.asarray(result.value_error))


def stopped_early(problem, fixed, replications):
    errors = np.asarray(fixed.solution) - problem.x_min
    tolerance = 2 * 3.92 * np.sqrt(np.mean(errors**2, axis=0)).max()
    result = solve.replicated(problem, 5 * BUDGET, replications, tolerance=tolerance)
    low, high = (np.asarray(end)[result.precise] for end in result.interval())
    covers = (low <= problem.x_min) & (problem.x_min <= high)
    spent = np.median(result.stopped_at) / fixed.steps * fixed.observations
    return {
        "tolerance": f"{tolerance:.2g}",
        "met": f"{result.precise.mean():.1%}",
        "coverage where met": f"{covers.mean():.1%}" if covers.size else "-",
        "median observations": f"{round(spent, -2):,.0f}",
    }


def main(problems, replications):
    fixed, stopped = [], []
    for name in problems:
        problem = suite.PROBLEMS[name]
        result = solve.replicated(problem, BUDGET, replications)
        value = {"value covered": f"{value_coverage(problem, result):.1%}"}
        fixed.append({"Problem": name} | summarise(result, problem.x_min) | value)
        if name in STOPPED:
            stopped.append({"Problem": name} | stopped_early(problem, result, replications))
        print(*fixed[-1].values(), sep="  ", flush=True)
    tables = (report.table(rows) for rows in (fixed, stopped) if rows)
    report.publish("accuracy_coverage", f"With {replications:,} replications:", *tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=suite.PROBLEMS, default=PROBLEMS)
    parser.add_argument("--replications", type=int, default=1000)
    main(**vars(parser.parse_args()))
