"""The simulator of `interruption`, for workers that need not import JAX."""

import random
import time


def simulate(x, seed):
    return ((x - 1) ** 2).sum() + random.Random(seed).gauss(0, 1)


def logged(log, x, seed):
    """Takes an uneven time, and writes down when it has finished."""
    time.sleep(random.uniform(0.02, 0.2))
    with open(log, "a") as stream:
        stream.write(f"{x.tolist()} {seed} {time.time()}\n")
    return simulate(x, seed)
