"""SimOpt's simulation models at their default budgets: `minimize_external` against its solvers.

It needs the environment of experiments/peers.txt. The results of SimOpt's solvers are stored, and
`--solvers` runs them again. Every solution is scored on the same 1,000 fresh replications.
"""

import argparse
import os

import numpy as np

import sajax
from experiments import figures
from experiments.accuracy import cells, report

os.environ.setdefault("MRG32K3A_BACKEND", "rust")  # The same numbers, sooner.

from mrg32k3a.mrg32k3a import MRG32k3a
from simopt.base import Solution
from simopt.directory import problem_directory, solver_directory
from simopt.experiment.run_solver import run_solver

# All that are continuous with at most a box, but ERM-EXAMPLE-1, whose data simoptlib does not ship.
PROBLEMS = (
    "AMBULANCE-1", "CNTNEWS-1", "DYNAMNEWS-1", "EXAMPLE-1", "FIXEDSAN-1", "IRONORECONT-1", "MM1-1",
    "PARAMESTI-1", "SAN-1", "SSCONT-1",
)  # fmt: skip
SOLVERS = ("ASTRODF", "NELDMD", "STRONG", "SPSA")
STORE = cells.STORE / "simopt.csv"
RUNS, SCORING_REPLICATIONS = 5, 1000
SCORING_STREAM, SEARCH_STREAM = 0, 1  # SimOpt's solvers use 2 and up.
GOAL = 0.98


def load(name):
    problem = problem_directory[name]()
    problem.gradient_available = False
    return problem


def loss(problem, x, stream, seed, replications=1):
    """The mean of some replications, with the sign that makes it one to minimise."""
    solution = Solution(tuple(map(float, x)), problem)
    sources = [MRG32k3a(s_ss_sss_index=[stream, i, seed]) for i in range(problem.model.n_rngs)]
    solution.attach_rngs(sources, copy=False)
    problem.simulate(solution, replications)
    return -problem.minmax[0] * solution.objectives_mean[0]


def median_score(problem, solutions):
    return np.median([loss(problem, x, SCORING_STREAM, 0, SCORING_REPLICATIONS) for x in solutions])


def store_solvers(name):
    problem = load(name)
    solutions = {"start": [problem.factors["initial_solution"]]}
    for solver in SOLVERS:
        try:
            history, _ = run_solver(solver_directory[solver](), problem, RUNS, n_jobs=1)
        except Exception as error:
            print(f"{solver} crashed on {name}: {error!r:.120}")
            continue
        solutions[solver] = list(history.groupby("mrep")["solution"].last())
    for solver, points in solutions.items():
        if not all(is_inside(problem, x) for x in points):
            print(f"{solver} ended outside the bounds of {name}, and is left out")
            continue
        row = {"problem": name, "solver": solver, "score": f"{median_score(problem, points):.6g}"}
        cells.store(STORE, row, ("problem", "solver"))


def is_inside(problem, x):
    return np.all(np.less_equal(problem.lower_bounds, x) & np.less_equal(x, problem.upper_bounds))


def solve(problem, seed):
    def simulate(x, seed):
        assert is_inside(problem, x), f"{x} is out of bounds"
        return loss(problem, x, SEARCH_STREAM, seed)

    start, budget = np.array(problem.factors["initial_solution"]), problem.factors["budget"]
    bounds = np.array(problem.lower_bounds), np.array(problem.upper_bounds)
    return sajax.minimize_external(simulate, start, seed, budget, bounds, progress=False).solution


def compare(name):
    """A row of the table, and sajax's share of the best solver's improvement."""
    problem = load(name)
    scores = {r["solver"]: float(r["score"]) for r in cells.read(STORE) if r["problem"] == name}
    start, best = scores.pop("start"), min(scores, key=scores.get)
    ours = median_score(problem, [solve(problem, seed) for seed in range(RUNS)])
    share = (start - ours) / (start - scores[best])
    row = {"Problem": name, "Dimension": problem.dim, "Budget": f"{problem.factors['budget']:,}"}
    row |= {"Start": f"{start:.5g}", "SimOpt's best": f"{scores[best]:.5g} ({best})"}
    return row | {"sajax": f"{ours:.5g}", "Share": f"{share:.1%}"}, share


def main(problems, solvers):
    if solvers:
        for name in problems:
            store_solvers(name)
        return
    rows, shares = zip(*map(compare, problems), strict=True)
    verdict = (
        f"sajax makes at least {GOAL:.0%} of the best solver's improvement on "
        f"{sum(share >= GOAL for share in shares)} of {len(shares)}. No probe was out of bounds."
    )
    report.publish("accuracy_simopt", report.table(rows), verdict)
    with figures.figure("accuracy_simopt", panel=(5.6, 3.2)) as axes:
        colors = [figures.BLUE if share >= GOAL else figures.RED for share in shares]
        bars = axes.barh(problems, shares, color=colors)
        axes.bar_label(bars, fmt="{:.0%}", label_type="center", color="white")
        axes.axvline(1, color=figures.GREY, linestyle="--")
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.set_xlabel("sajax's improvement ÷ that of SimOpt's best solver")
        axes.set_title("sajax.minimize_external on SimOpt's models")
        axes.invert_yaxis()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument("--solvers", action="store_true", help="run SimOpt's solvers, and store")
    main(**vars(parser.parse_args()))
