"""Ten times the steps, replications or dimension, each in a process with capped memory (Linux)."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import sajax
from experiments.speed import baseline, cells

MEMORY_CAP = 3 * 2**30
# method, replications, dimension, steps
USUAL = [("averaged", 1024, 10, 4_000), ("spsa", 1024, 10, 4_000), ("fabian", 256, 10, 1_000)]


def capped(work, *args):
    """The outcome of `work`, and the peak memory of the new process that did it, in MiB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(under_cap, work, *args).result()


def under_cap(work, *args):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    try:
        outcome = work(*args)
    except ValueError as error:
        outcome = f"refused: {error}"
    return outcome, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def runner(optimizer, oracle, dim, **options):
    start = np.ones(dim, np.float32)
    return lambda: sajax.run(optimizer, oracle, start, jax.random.key(0), progress=False, **options)


def seconds(method, replications, dim, steps):
    call = runner(
        *cells.method_and_oracle(method, dim), dim, steps=steps, replications=replications
    )
    return baseline.seconds(call, repeats=1)


def extreme(name):
    f, million, spsa = baseline.noisy_value, 10**6, sajax.spsa(1e-7, 0.1)

    def coordinate_design():  # A step would take 2e12 operations, so it is only compiled.
        optimizer, x = sajax.kiefer_wolfowitz(0.1, 0.1), np.ones(million, np.float32)
        step = jax.jit(lambda state, x: optimizer.update(None, state, x, value_fn=f, key=0))
        return step.lower(optimizer.init(x), x).compile().memory_analysis().temp_size_in_bytes

    if name == "a coordinate design on 1e6 parameters":
        return f"{coordinate_design() / 2**20:.0f} MiB a step"
    if name == "the same through `Session`":
        return sajax.Session(sajax.kiefer_wolfowitz(0.1, 0.1), np.ones(million), 0)
    call = {
        "a Hessian on 1e6 parameters": runner(
            sajax.second_order_spsa(0.1, 0.1), f, million, steps=1
        ),
        "a trace of 1e4 marks × 1e6": runner(spsa, f, million, steps=10**4, marks=10**4),
        "1e6 replications": runner(spsa, f, 10, steps=20, replications=million),
        "1e7 parameters": runner(spsa, f, 10 * million, steps=20),
        "1e9 replications": runner(spsa, f, 10, steps=20, replications=10**9),
    }[name]
    return call().message


def main():
    print("| Method | Usual | 10× steps | 10× replications | 10× dimension |")
    print("|---" * 5 + "|")
    for method, r, d, n in USUAL:
        usual, peak = capped(seconds, method, r, d, n)
        larger = [
            capped(seconds, method, *sizes)
            for sizes in ((r, d, 10 * n), (10 * r, d, n), (r, 10 * d, n))
        ]
        columns = " | ".join(f"{time / usual:.1f}×, {memory:.0f} MiB" for time, memory in larger)
        print(f"| {method} | {usual:.2f} s, {peak:.0f} MiB | {columns} |", flush=True)
    for name in (
        "a coordinate design on 1e6 parameters",
        "the same through `Session`",
        "a Hessian on 1e6 parameters",
        "a trace of 1e4 marks × 1e6",
        "1e6 replications",
        "1e7 parameters",
        "1e9 replications",
    ):
        outcome, peak = capped(extreme, name)
        print(f"{name}: {outcome} ({peak:.0f} MiB)", flush=True)


if __name__ == "__main__":
    main()
