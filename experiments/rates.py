"""With m pairs of points, the mean squared error falls as t^(-2m / (2m + 1))."""

import argparse

import jax

import sajax
from experiments import figures
from sajax import analysis, plot, problems
from sajax.problems.objectives import skewed

PAIRS = {"m = 1": 1, "m = 2": 2, "m = 3": 3, "growing": None}
THEORY = {name: -2 * m / (2 * m + 1) for name, m in PAIRS.items() if m}
TOLERANCE = 0.04


def error_curves(key, budget, replications):
    # A quadratic would flatter every design: its differences have no bias at any width.
    problem = problems.with_noise(skewed, x0=[1.0], solution=[0.0], sigma=0.1)
    methods = {name: sajax.fabian(1.0, pairs=m) for name, m in PAIRS.items()}
    comparison = analysis.compare(
        methods, {"skewed": problem}, key, budget=budget, replications=replications
    )
    return comparison.curves["skewed"]


def draw(curves, fits):
    with figures.figure("rates", columns=2, width_ratios=[3, 2]) as (left, right):
        plot.errors(curves, theory=THEORY, band="mean", level=0.95, ax=left)
        last = [curve.mean[-1] for curve in curves.values()]
        left.set(xlim=(100, None), ylim=(min(last) / 1.5, 1e-2), ylabel="mean squared error")
        left.set_title("Fabian's designs (95% bands are as thin as the lines)")
        plot.slopes(fits, theory=THEORY, ax=right).set_title("Slopes over the last two decades")


def main(seed=0, budget=300_000, replications=4096):
    """Print the table, draw the figure, and return whether the slopes agree with theory."""
    print(f"Fabian's designs: {replications:,} replications of {budget:,} observations")
    curves = error_curves(jax.random.key(seed), budget, replications)
    fits = {name: curve.slope(start=budget / 100) for name, curve in curves.items()}
    rows = [
        {
            "design": name,
            "mean squared error": curve.mean[-1],
            "fitted slope": str(fits[name]),
            "theory": f"{THEORY[name]:.3f}" if name in THEORY else "-",
            "failed": curve.failed,
        }
        for name, curve in curves.items()
    ]
    print(analysis.Table.from_rows(rows))
    gap = max(abs(fits[name].value - slope) for name, slope in THEORY.items())
    print(f"The largest gap between fit and theory is {gap:.3f}, and {TOLERANCE} is allowed.")
    draw(curves, fits)
    return gap <= TOLERANCE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    for option in ("--seed", "--budget", "--replications"):
        parser.add_argument(option, type=int)
    raise SystemExit(not main(**vars(parser.parse_args())))
