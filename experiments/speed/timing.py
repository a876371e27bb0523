"""Timing calls beside each other, and printing the tables."""

import os
import time
from pathlib import Path

import jax
import numpy as np

PAGE = Path("docs/benchmarks/speed.md")


def parse(parser):
    """The options, with a `clock`."""
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    parser.add_argument("--write", action="store_true", help=f"put the table into {PAGE}")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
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


class Table:
    """Markdown that is printed as it grows. On the page it follows `<!-- name -->`."""

    def __init__(self, name, options, *titles):
        self._name, self._options, self._lines = name, options, []
        self.row(*titles)
        self._add("|---" * len(titles) + "|")

    def row(self, *cells):
        self._add(f"| {' | '.join(cells)} |")

    def finish(self, columns):
        """Sum up the ratios of some titled columns, and say what they were measured on."""
        self._add("")
        for title, ratios in columns.items():
            mean, least, most = np.exp(np.mean(np.log(ratios))), min(ratios), max(ratios)
            self._add(f"{title}: geometric mean {mean:.2f}×, from {least:.2f}× to {most:.1f}×.")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        clock, device = "CPU" if self._options.cpu_time else "Wall", jax.devices()[0].device_kind
        self._add(f"{clock} time, JAX {jax.__version__} on {device}, cores: {cores}.")
        if self._options.write:
            before, mark, after = PAGE.read_text().partition(f"<!-- {self._name} -->\n")
            rest = after[after.index("<!-- end -->") :]
            PAGE.write_text(before + mark + "\n".join([*self._lines, rest]))

    def _add(self, line):
        self._lines.append(line)
        print(line, flush=True)
