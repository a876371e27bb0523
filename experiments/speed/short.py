"""The fixed costs: a short run once it is compiled, and the import."""

import os
import statistics
import subprocess
import sys
import tempfile

import jax
import numpy as np

import sajax
from experiments.speed import baseline, cells

IMPORT = "import optax, time; t = time.perf_counter(); import sajax; print(time.perf_counter() - t)"


def short_run(method, replications):
    optimizer, oracle = cells.method_and_oracle(method, 10)
    problem = optimizer, oracle, np.ones(10, np.float32), jax.random.key(0)
    return baseline.seconds(lambda: sajax.run(*problem, steps=1000, replications=replications), 51)


def main():
    for method in ("averaged", "spsa", "fabian"):
        one, many = (1e3 * short_run(method, replications) for replications in (None, 16))
        print(f"{method}: {one:.1f} ms, and {many:.1f} ms with 16 replications")
    with tempfile.TemporaryDirectory() as cache:  # With bytecode, as an installed package has.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        command = [sys.executable, "-c", IMPORT]
        _, *times = (float(subprocess.check_output(command, env=settings)) for _ in range(6))
    print(f"import sajax, after optax: {statistics.median(times):.3f} s")


if __name__ == "__main__":
    main()
