"""`solve` and `minimize` on the realistic oracles, beside their own methods in a plain `scan`."""

import argparse

import jax

import sajax
from experiments.speed import oracles, realistic, timing
from sajax.automatic.solve import MOST_FOR_NEWTON
from sajax.core import trees
from sajax.drivers.plan import trace_plan

# oracle: the replications and the budget. Values go to `minimize`, and the others to `solve`.
CELLS = {
    "network 64-48-10, batch 32": (1, 6_000),
    "logistic, 12 features, batch 64": (1, 40_000),
    "diffusion, 16 paths of 50 periods": (1, 10_000),
    "gamma and Poisson draws": (8, 10_000),
    "inventory, 40 periods": (1, 20_000),
    "queue, 200 customers": (1, 10_000),
    "first passage": (4, 5_000),
}


def in_a_scan(problem, replications, budget):
    """The method that sajax would pick, for as many steps as the budget pays for."""
    optimizer = sajax.adaptive_newton()
    if problem.method == "spsa":
        optimizer = sajax.adaptive()
    elif trees.size(problem.start) > MOST_FOR_NEWTON:
        optimizer = sajax.adaptive_gradient(intervals=True)
    steps = trace_plan(optimizer, problem.start).steps_within(budget)
    loop = realistic.in_a_scan(optimizer, problem, replications, steps)
    return lambda key: loop(key, None)


def entry_point(problem):
    return sajax.minimize if problem.method == "spsa" else sajax.solve


def with_sajax(problem, replications, budget):
    options = {"replications": None if replications == 1 else replications, "progress": False}
    entry = entry_point(problem)
    return lambda key: entry(problem.oracle, problem.start, key, budget, **options).solution


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only these oracles, such as logistic")
    options = timing.parse(parser)
    titles = "Oracle", "Call", "Replications", "Budget", "In a `scan`", "sajax", "Speed-up"
    table = timing.Table("automatic", options, *titles, "First result")
    speed_ups, key = [], jax.random.key(0)
    for name, sizes in CELLS.items():
        if not timing.is_chosen(name, options):
            continue
        problem = oracles.TUNED[name][0]()
        functions = in_a_scan(problem, *sizes), with_sajax(problem, *sizes)
        first, warm = timing.first_and_warm([lambda f=f: f(key) for f in functions], options.clock)
        speed_ups.append(warm[0] / warm[1])
        call = f"`{entry_point(problem).__name__}`"
        table.row(name, call, *(f"{n:,}" for n in sizes), *timing.compared(first, warm))
    table.finish({"Speed-up": speed_ups})


if __name__ == "__main__":
    main()
