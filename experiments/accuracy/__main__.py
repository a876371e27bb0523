"""How much less regret `minimize` leaves than the best peer of each cell, at default settings.

A run's regret is f(solution) less the minimum, without noise, and a cell's is the median over
seeds. The figure is the geometric mean over cells of the best peer's regret divided by sajax's.
"""

import argparse
from typing import NamedTuple

import numpy as np

from experiments import figures
from experiments.accuracy import cells, report, solve

MOST_RATIO = 100
LEAST_REGRET = 1e-12  # Below this, rounding decides.
QUADRATICS = ("sphere-10", "ellipsoid-10")  # There, wide differences win by any margin.
DRIVERS = {
    "minimize_external": lambda name, problem, budget, seeds: [
        solve.external(name, problem, budget, seed).solution for seed in range(seeds)
    ],
    "minimize": lambda name, problem, budget, seeds: (
        solve.replicated(problem, budget, seeds).solution
    ),
}


class Cell(NamedTuple):
    problem: str
    budget: int
    peer: str
    peer_regret: float
    regrets: dict[str, float]

    def ratio(self, driver):
        ratio = max(self.peer_regret, LEAST_REGRET) / max(self.regrets[driver], LEAST_REGRET)
        return float(np.clip(ratio, 1 / MOST_RATIO, MOST_RATIO))


def score(problem_set, drivers, seeds):
    stored = cells.read(cells.STORE / f"{problem_set}.csv")
    for name, problem in cells.SETS[problem_set].items():
        for budget in cells.BUDGETS:
            peers = [
                row for row in stored if (row["problem"], row["budget"]) == (name, str(budget))
            ]
            best = min(peers, key=lambda row: float(row["median_regret"]))
            regrets = {
                driver: solve.median_regret(problem, DRIVERS[driver](name, problem, budget, seeds))
                for driver in drivers
            }
            cell = Cell(name, budget, best["peer"], float(best["median_regret"]), regrets)
            print(*details(cell).values(), sep="  ", flush=True)
            yield cell


def geometric_mean(scored, driver):
    return np.exp(np.mean([np.log(cell.ratio(driver)) for cell in scored]))


def summary(scored, driver):
    row = {"Function": f"`{driver}`", "Figure": f"{geometric_mean(scored, driver):.1f}×"}
    if len(rest := [cell for cell in scored if cell.problem not in QUADRATICS]) < len(scored):
        row["Without the quadratics"] = f"{geometric_mean(rest, driver):.1f}×"
    worst = min(scored, key=lambda cell: cell.ratio(driver))
    return row | {
        "Cells lost": f"{sum(cell.ratio(driver) < 1 for cell in scored)} of {len(scored)}",
        "Worst cell": f"{worst.ratio(driver):.2f}×, {worst.problem} at {worst.budget:,}",
    }


def details(cell):
    row = {"Problem": cell.problem, "Budget": f"{cell.budget:,}", "Best peer": cell.peer}
    row["Its regret"] = f"{cell.peer_regret:.3g}"
    for driver, regret in cell.regrets.items():
        text = f"{regret:.3g} ({cell.ratio(driver):.3g}×)"
        row[f"`{driver}`"] = f"**{text}**" if cell.ratio(driver) < 1 else text
    return row


def draw(name, scored, driver):
    problems = list(dict.fromkeys(cell.problem for cell in scored))
    figure = geometric_mean(scored, driver)
    with figures.figure(name, panel=(6.4, 1.4 + 0.24 * len(problems))) as axes:
        axes.axvspan(0.7 / MOST_RATIO, 1, color=figures.RED, alpha=0.07, linewidth=0)
        for budget, marker in zip(cells.BUDGETS, "oD", strict=True):
            ratios = [cell.ratio(driver) for cell in scored if cell.budget == budget]
            axes.plot(ratios, problems, marker, alpha=0.85, label=f"{budget:,} observations")
        axes.axvline(figure, color=figures.GREY, linestyle="--", label=f"mean, {figure:.1f}×")
        axes.set(xscale="log", xlim=(0.7 / MOST_RATIO, 1.4 * MOST_RATIO))
        axes.set_xlabel("the best peer's regret ÷ sajax's (sajax wins above 1)")
        axes.set_title(f"sajax.{driver} against the best peer of each cell")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.invert_yaxis()
        axes.grid(axis="y", linewidth=0.3)
        axes.figure.legend(loc="outside lower center", ncols=3)


def main(sets, drivers, seeds):
    for problem_set in sets:
        print(f"Scoring {problem_set} with {seeds} seeds a cell", flush=True)
        scored, name = list(score(problem_set, drivers, seeds)), f"accuracy_{problem_set}"
        summaries = [summary(scored, driver) for driver in drivers]
        report.publish(name, report.table(summaries), report.table(list(map(details, scored))))
        draw(name, scored, drivers[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments.accuracy", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=cells.SETS, default=list(cells.SETS))
    parser.add_argument("--drivers", nargs="+", choices=DRIVERS, default=list(DRIVERS))
    parser.add_argument("--seeds", type=int, default=11)
    main(**vars(parser.parse_args()))
