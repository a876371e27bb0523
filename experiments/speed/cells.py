"""`run` on toy oracles beside hand-written JAX and Numba: the same oracle, method and steps."""

import argparse
import importlib.util

import jax
import numpy as np

import sajax
from experiments.speed import baseline, timing

# Awkward shapes: odd counts, lengths just past a vector width, the extremes.
ODD_CELLS = [
    ("averaged", 3, 7, 300_000),
    ("averaged", 37, 33, 20_000),
    ("averaged", 1, 100_000, 1_000),
    ("averaged", 200_001, 3, 100),
    ("least-squares", 13, 3, 200_000),
    ("least-squares", 101, 129, 5_000),
    ("spsa", 1, 1, 1_000_000),
    ("spsa", 5, 31, 100_000),
    ("spsa", 333, 65, 3_000),
    ("spsa", 2, 50_001, 1_000),
    ("fabian", 1, 100, 10_000),
    ("fabian", 7, 3, 100_000),
    ("fabian", 19, 47, 2_000),
    ("fabian", 5_001, 2, 500),
]


def method_and_oracle(method, dim):
    if method == "spsa":
        gains = sajax.power_schedule(0.5 / dim, 0.602), sajax.power_schedule(0.3, 0.101)
        return sajax.spsa(*gains), baseline.noisy_value
    if method == "fabian":
        return sajax.fabian(1.0, pairs=2), baseline.noisy_value
    operator = baseline.least_squares(dim) if method == "least-squares" else baseline.noisy_operator
    return sajax.polyak_ruppert(sajax.power_schedule(0.5, 0.7), weighting="uniform"), operator


def calls(method, replications, dim, steps):
    """The run by hand, with sajax, and with Numba if that is installed and has the method."""
    key, start = jax.random.key(0), np.ones(dim, np.float32)
    solve, keys = baseline.by_hand(method, dim, steps), jax.random.split(key, replications)
    optimizer, oracle = method_and_oracle(method, dim)
    options = {"steps": steps, "replications": replications, "progress": False}
    yield lambda: solve(keys)
    yield lambda: sajax.run(optimizer, oracle, start, key, **options).solution
    if method != "fabian" and importlib.util.find_spec("numba"):
        from experiments.speed import numba_baseline

        yield numba_baseline.by_hand(method, replications, dim, steps)


def report(cells, options):
    titles = "Method", "Replications × dimension", "Steps", "By hand", "`run`", "Speed-up"
    table = timing.Table("toy", options, *titles, "First result", "Speed-up on Numba")
    on_jax, on_numba = [], []
    for method, replications, dim, steps in cells:
        functions = list(calls(method, replications, dim, steps))
        first, warm = timing.first_and_warm(functions, options.clock)
        on_jax.append(warm[0] / warm[1])
        on_numba += list(warm[2:] / warm[1])
        sizes = f"{replications:,} × {dim:,}", f"{steps:,}"
        beside_numba = f"{on_numba[-1]:.2f}×" if len(warm) > 2 else ""
        table.row(method, *sizes, *timing.compared(first, warm), beside_numba)
    table.finish({"Speed-up": on_jax} | ({"On Numba": on_numba} if on_numba else {}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="such as spsa,16,1000,5000; by default, all")
    parser.add_argument("--odd", action="store_true", help="the awkward shapes")
    options = timing.parse(parser)
    chosen = [(name, *map(int, sizes)) for name, *sizes in (x.split(",") for x in options.cells)]
    report(chosen or (ODD_CELLS if options.odd else baseline.CELLS), options)


if __name__ == "__main__":
    main()
