"""The fixed costs: a short run once it is compiled, and the import."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile

import jax
import numpy as np
import optax

import sajax
from experiments.speed import baseline, cells

IMPORT = "import optax, time; t = time.perf_counter(); import sajax; print(time.perf_counter() - t)"


def short_run(method, replications):
    optimizer, oracle = cells.method_and_oracle(method, 10)
    problem = optimizer, oracle, np.ones(10, np.float32), jax.random.key(0)
    return baseline.seconds(lambda: sajax.run(*problem, steps=1000, replications=replications), 51)


def with_other_code():
    """Optimizers that are not all sajax's own, with the oracle of `spsa`."""
    estimator = sajax.finite_difference(sajax.random_signs(), sajax.central(), width=0.1)
    optimizers = {
        "a lambda schedule": sajax.spsa(lambda count: 0.01 / (count + 1), 0.1),
        "optax.chain": optax.chain(sajax.spsa(0.01, 0.1), sajax.average(start=10)),
        "zeroth_order with adam": sajax.zeroth_order(estimator, optax.adam(0.01)),
    }
    problem = cells.method_and_oracle("spsa", 10)[1], np.ones(10, np.float32), jax.random.key(0)
    for name, optimizer in optimizers.items():
        call = functools.partial(sajax.run, optimizer, *problem, steps=1000)
        print(f"{name}: {1e3 * baseline.seconds(call, 51):.1f} ms")


def main():
    for method in ("averaged", "spsa", "fabian"):
        one, many = (1e3 * short_run(method, replications) for replications in (None, 16))
        print(f"{method}: {one:.1f} ms, and {many:.1f} ms with 16 replications")
    with_other_code()
    with tempfile.TemporaryDirectory() as cache:  # With bytecode, as an installed package has.
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        command = [sys.executable, "-c", IMPORT]
        _, *times = (float(subprocess.check_output(command, env=settings)) for _ in range(6))
    print(f"import sajax, after optax: {statistics.median(times):.3f} s")


if __name__ == "__main__":
    main()
