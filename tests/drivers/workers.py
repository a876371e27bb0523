"""Simulators for other processes, which need not import JAX for them."""

import random


def simulate(x, seed):
    return ((x - 1) ** 2).sum() + random.Random(seed).gauss(0, 0.1)


def fail_below_zero(x, seed):
    if x.min() < 0:
        raise ArithmeticError("below zero")
    return 0.0
