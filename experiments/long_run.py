"""1e8 steps in float32, with the root at 1,000: the average keeps its rate, in flat memory."""

import resource

import jax
import numpy as np

import sajax

ROOT, REPLICATIONS = 1_000.0, 256


def operator(x, key):
    return x - ROOT + jax.random.normal(key)


def main():
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(1.0, 0.7), weighting="uniform")
    rounding = np.spacing(np.float32(ROOT)).item() ** 2 / 12
    print("| Steps | n·MSE | Standard error | Theory, with rounding | Peak memory |")
    print("|---" * 5 + "|")
    result = None
    for steps in 10 ** np.arange(4, 9):
        options = {"steps": steps, "replications": REPLICATIONS, "resume": result}
        result = sajax.run(optimizer, operator, ROOT + 1, jax.random.key(0), **options)
        assert result.ok.all(), result.message
        scaled = steps * (np.asarray(result.solution, np.float64) - ROOT) ** 2
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(
            f"| {steps:,} | {scaled.mean():.2f} | {scaled.std() / REPLICATIONS**0.5:.2f} "
            f"| {1 + steps * rounding:.2f} | {peak:.0f} MiB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
