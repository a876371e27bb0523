"""On the skewed problems, the regret keeps falling up to a million observations."""

import argparse

import numpy as np
from scipy import stats

from experiments import figures
from experiments.accuracy import report, solve, suite

PROBLEMS = ("skewed-1", "skewed-5", "skewed-30")
BUDGETS = (10_000, 50_000, 200_000, 1_000_000)
GOAL = -0.8


def regrets(problem, seeds):
    result, found = None, []
    for budget in BUDGETS:
        result = solve.replicated(problem, budget, seeds, resume=result)
        found.append(solve.median_regret(problem, result.solution))
    return found


def main(seeds):
    curves = {name: regrets(suite.PROBLEMS[name], seeds) for name in PROBLEMS}
    fits = {name: stats.linregress(np.log(BUDGETS), np.log(y)) for name, y in curves.items()}
    rows = [
        {"Problem": name}
        | {f"{budget:,}": f"{y:.2g}" for budget, y in zip(BUDGETS, curves[name], strict=True)}
        | {"Slope": f"{fit.slope:.2f} ± {fit.stderr:.2f}"}
        for name, fit in fits.items()
    ]
    picture = "![Regret against the budget](../figures/accuracy_slope.png)"
    report.publish("accuracy_slope", report.table(rows), picture)
    with figures.figure("accuracy_slope", panel=(5.2, 3.6)) as axes:
        for name, curve in curves.items():
            label = f"{name}: {fits[name].slope:.2f}"
            axes.loglog(BUDGETS, np.divide(curve, curve[0]), "o-", markersize=3, label=label)
        guide = np.divide(BUDGETS, BUDGETS[0]) ** GOAL
        axes.loglog(BUDGETS, guide, "--", color=figures.GREY, label=f"slope {GOAL}")
        axes.set(xlabel="budget", ylabel=f"median regret ÷ that at {BUDGETS[0]:,}")
        axes.set_title(f"sajax.minimize on the skewed problems, {seeds} seeds")
        axes.legend()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=9)
    main(**vars(parser.parse_args()))
