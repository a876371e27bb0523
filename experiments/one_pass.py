"""One pass of least squares over rows from a generator, beside a hand-written loop of scans."""

import argparse
import itertools
import resource
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

import sajax

FEATURES = 20
BETA = np.linspace(-1, 1, FEATURES, dtype=np.float32)
STEP_SIZE = sajax.power_schedule(0.3, 0.6, 1000)


def batches(rows, size):
    """Fresh rows, drawn some thousands at a time as a reader of files would get them."""
    chance, drawn = np.random.default_rng(0), size * max(10_000 // size, 1)
    for done in range(0, rows, drawn):
        x = chance.random((min(drawn, rows - done), FEATURES), np.float32) * 2 - 1
        y = x @ BETA + chance.standard_normal(len(x), np.float32)
        for i in range(0, len(x), size):
            yield x[i : i + size], y[i : i + size]


def gradient(beta, key, batch):
    x, y = (jnp.asarray(part, beta.dtype) for part in batch)
    return (x @ beta - y) @ x / len(y)


def with_sajax(data):
    return sajax.run(optax.sgd(STEP_SIZE), gradient, 0 * BETA, 0, data=data).params


@jax.jit
def _scan(carry, chunk):
    def step(carry, batch):
        updates, state = optax.sgd(STEP_SIZE).update(gradient(carry[0], None, batch), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    return jax.lax.scan(step, carry, chunk)[0]


def by_hand(data, chunk_steps=1000):
    carry = 0 * BETA, optax.sgd(STEP_SIZE).init(BETA)
    while chunk := list(itertools.islice(data, chunk_steps)):
        carry = _scan(carry, tuple(map(np.array, zip(*chunk, strict=True))))
    return carry[0]


def seconds(fit, rows, size):
    began = time.perf_counter()
    result = jax.block_until_ready(fit(batches(rows, size)))
    return time.perf_counter() - began, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10, 100, 1000])
    options = parser.parse_args()
    for share in (10, 1):
        seconds(with_sajax, options.rows // share, 10)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"Peak memory after {options.rows // share:,} rows: {peak:.0f} MiB")
    print(
        "\n| Rows a batch | By hand | sajax | The generator alone | Gap in β |\n" + "|---" * 5 + "|"
    )
    for size in options.sizes:
        for fit in (by_hand, with_sajax):
            seconds(fit, 1000 * size, size)  # To compile.
        fits = by_hand, with_sajax, lambda data: sum(1 for _ in data)
        (hand, first), (ours, second), (alone, _) = (seconds(f, options.rows, size) for f in fits)
        gap = np.abs(first - second).max()
        print(f"| {size:,} | {hand:.2f} s | {ours:.2f} s | {alone:.2f} s | {gap:.0e} |", flush=True)


if __name__ == "__main__":
    main()
