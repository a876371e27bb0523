"""Do the intervals of `minimize` hold the minimiser?

Each problem is run to 50 calls a coordinate, and then on to 500. The columns are those of
`experiments.coverage`.
"""

import argparse

from experiments.accuracy import report, solve, suite
from experiments.coverage import summarise

PER_COORDINATE = (50, 500)
PROBLEMS = (
    "rosenbrock-2", "skewed-1", "skewed-5", "exponential-4", "well-3", "kinked-4", "quartic-10",
    "sphere-10",
)  # fmt: skip
# A run gives an interval in each coordinate, so a larger problem takes fewer runs.
INTERVALS = 200


def main(problems, intervals):
    rows = []
    for name in problems:
        problem, result = suite.PROBLEMS[name], None
        runs = min(intervals // problem.dim, intervals // 3)
        for budget in (each * problem.dim for each in PER_COORDINATE):
            result = solve.replicated(problem, budget, runs, resume=result)
            row = {"Problem": name, "Budget": f"{budget:,}", "Runs": runs}
            rows.append(row | summarise(result, problem.x_min))
            del rows[-1]["median width"]
            print(*rows[-1].values(), sep="  ", flush=True)
    report.publish("accuracy_coverage", report.table(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=suite.PROBLEMS, default=PROBLEMS)
    parser.add_argument("--intervals", type=int, default=INTERVALS, help="about so many a row")
    main(**vars(parser.parse_args()))
