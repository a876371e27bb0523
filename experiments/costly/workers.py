"""How busy eight workers are kept when calls take log-normal times, and what that costs in regret.

Run it as `python -m experiments.costly.workers`.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import sajax
from experiments.accuracy import report
from experiments.costly.problems import CELLS, instance, ratios, skewed

WORKERS, BUDGET = 8, 500
MEDIAN_SECONDS, SIGMAS, TIMED_RUNS = 0.1, (0.5, 1.0), 2


def busy(sigma, seed):
    """The share of the workers' time, from the first call to the last, that is spent in calls."""
    (simulate, x0), rng, spans = instance(skewed, 4, seed), np.random.default_rng(seed), []

    def slow(x, seed):
        began = time.perf_counter()
        time.sleep(MEDIAN_SECONDS * rng.lognormal(0, sigma))
        spans.append((began, time.perf_counter()))
        return simulate(x, seed)

    with ThreadPoolExecutor(WORKERS) as pool:
        sajax.minimize_external(slow, x0, seed, BUDGET, executor=pool, progress=False)
    return np.diff(spans).sum() / (WORKERS * np.ptp(spans))


def search(workers):
    # The result depends on the number of workers alone, so no pool is needed for it.
    return lambda *call: sajax.minimize_external(*call, BUDGET, workers=workers, progress=False)


def main():
    shares = {sigma: [busy(sigma, seed) for seed in range(TIMED_RUNS)] for sigma in SIGMAS}
    rows = [{"σ of the log time": x, "Busy": f"{np.mean(each):.0%}"} for x, each in shares.items()]
    regrets = ratios(search(WORKERS), search(1), CELLS, "Regret, as a multiple of the serial one")
    report.publish("costly_workers", report.table(rows), report.table(regrets))


if __name__ == "__main__":
    main()
