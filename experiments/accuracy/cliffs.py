"""No run ends far off, and a larger budget is not worse."""

import argparse

import numpy as np

from experiments.accuracy import applied, report, solve, suite

BUDGETS = (300, 600, 1000, 3000)


def main(runs, seeds):
    problem = applied.PROBLEMS["vqe-16"]
    row = {"Budget": "`vqe-16`, median regret"}
    for budget in BUDGETS:
        results = [solve.external("vqe-16", problem, budget, seed) for seed in range(seeds)]
        row[f"{budget:,}"] = f"{solve.median_regret(problem, [x.solution for x in results]):.2g}"
    problem = suite.PROBLEMS["ellipsoid-10"]
    regrets = [
        problem.regret(x) for x in np.asarray(solve.replicated(problem, 5000, runs).solution)
    ]
    verdict = (
        f"Of {runs:,} runs of `minimize` on `ellipsoid-10` with 5,000 calls, in float32, the "
        f"median leaves {np.median(regrets):.1g} and the worst {max(regrets):.1g}."
    )
    report.publish("accuracy_cliffs", report.table([row]), verdict)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=5)
    main(**vars(parser.parse_args()))
