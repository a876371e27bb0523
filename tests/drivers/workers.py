"""Simulators for other processes, which need not import JAX for them."""

import os
import random
import time


def simulate(x, seed):
    return ((x - 1) ** 2).sum() + random.Random(seed).gauss(0, 0.1)


def fail_below_zero(x, seed):
    if x.min() < 0:
        raise ArithmeticError("below zero")
    return 0.0


def die_on_the_third_axis(x, seed):
    """Of `kiefer_wolfowitz`'s six calls from (0, 2, 3), one hangs and the fifth is fatal."""
    if x[2] != 3:
        os._exit(1)
    if x[0] < 0:
        time.sleep(60)
    return 0.0


def fail_once(marker, x, seed):
    if x.min() < 0 and not os.path.exists(marker):
        open(marker, "x").close()
        raise ConnectionError("a passing fault")
    return 0.0
