"""Timing calls beside each other, and printing the tables."""

import time

import jax
import numpy as np


def parse(parser):
    """The options, with a `clock`. It also prints what the figures will be for."""
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    return options


def is_chosen(name, options):
    return not options.words or any(word in name for word in options.words)


def first_and_warm(calls, clock, repeats=2):
    """For each call, the time of the first, which compiles, and the least of the later ones.

    They take turns, so that a busy spell of the machine slows them all.
    """
    times = np.zeros((repeats + 1, len(calls)))
    for row in times:
        for i, call in enumerate(calls):
            began = clock()
            jax.block_until_ready(call())
            row[i] = clock() - began
    return times[0], times[1:].min(0)


def compared(first, warm):
    """The warm times by hand and with sajax, the speed-up, and the ratio of their first times."""
    times = (f"{1e3 * seconds:.0f} ms" for seconds in warm[:2])
    return *times, f"{warm[0] / warm[1]:.1f}×", f"{first[1] / first[0]:.1f}×"


def header(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def summary(ratios):
    mean = np.exp(np.mean(np.log(ratios)))
    return f"geometric mean {mean:.2f}×, from {min(ratios):.2f}× to {max(ratios):.1f}×"
