"""What `minimize_external` itself costs: its first call in a process, and then each observation."""

import statistics
import time

import numpy as np

import sajax
from experiments.accuracy import report, solve, suite

PROBLEM = suite.PROBLEMS["sphere-10"]
BUDGET = 20_000
ROUNDS = 5


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def main():
    noise = iter(np.random.default_rng(0).standard_normal((ROUNDS + 2) * BUDGET).tolist())

    def simulate(x, seed):
        return float(x.dot(x)) + next(noise)

    def external():
        sajax.minimize_external(simulate, PROBLEM.x0, budget=BUDGET, progress=False)

    def traced():
        solve.replicated(PROBLEM, BUDGET, None)

    bare = seconds(lambda: [simulate(PROBLEM.x0, 0) for _ in range(BUDGET)])
    rows = []
    # The simulator's time is taken off. A JAX oracle's cannot be told from the method's.
    for name, call, less in (("minimize_external", external, bare), ("minimize", traced, 0)):
        first = seconds(call)
        later = statistics.median(seconds(call) for _ in range(ROUNDS))
        rows.append(
            {
                "Function": f"`{name}`",
                "Compiling, s": f"{first - later:.1f}",
                "µs an observation": f"{1e6 * (later - less) / BUDGET:.1f}",
            }
        )
    report.publish("accuracy_cost", report.table(rows))


if __name__ == "__main__":
    main()
