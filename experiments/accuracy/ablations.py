"""What each mechanism of the adaptive method is worth: the regret without it, over that with it.

A mechanism is switched off through its constant. Each row is run on cells where it should matter,
with the same seeds as the whole method.
"""

import argparse
import functools

import numpy as np

from experiments.accuracy import cells, report, variants
from experiments.accuracy.problem import BlackBox
from sajax.methods.adaptive.constants import Tuning


def _own(name, objective, x0, budget, sigma=0.1, draw=None):
    draw = draw or (lambda x, rng: objective(x) + sigma * rng.standard_normal())
    problem = BlackBox(objective, draw, lambda seed: np.array(x0, float), 0.0, (budget,))
    return cells.Cell("own", name, problem, budget, "", 1.0, np.inf, False)


def _bowl(x):
    return np.sum((x - 1) ** 2)


def _chance(x):
    return 0.2 * (1 - np.exp(-_bowl(x) / 8))


_UNITS = np.exp(np.random.default_rng(0).standard_normal(200))
OWN = [
    _own("tiny-start", _bowl, [1e-8, 3], 600),
    _own("binary", _chance, [0, 3], 2000, draw=lambda x, rng: rng.random() < 0.01 + _chance(x)),
    _own("well", lambda x: 1 - np.exp(-_bowl(x)), [0, 0], 2000, 0.03),
    _own("cliff", lambda x: 1e9 if x.min() < 0.8 else _bowl(x), [3, 4], 300),
    _own("units-200", lambda x: _bowl(1 + _UNITS * (x - 1)), np.zeros(200), 20_000),
]
DESCENTS = (
    ("rosenbrock_good_start", 100), ("freudenstein_roth_bad_start", 100), ("meyer", 150),
    ("mancino_5_bad_start", 250), ("bbob-104", 250),
)  # fmt: skip
SMOOTH = (("skewed-5", 2000), ("rosenbrock-2", 2000))
ODD = (("skewed-5", 2000), ("kinked-4", 2000))
LOUD = (("bbob-107", 250), ("bbob-119", 250), ("binary", 2000))
ROWS = {
    "Old observations are reused": ({"near": 0, "memory": 0}, DESCENTS),
    "The shape follows the curvatures": ({"stretch": 0}, DESCENTS),
    "The width follows the steps": ({"follow": 0}, DESCENTS),
    "Steps mind the model's doubt": ({"caution": 0, "solution_caution": 0}, DESCENTS),
    "Long steps must be earned": ({"trust": 1e3}, DESCENTS),
    "Probes go where least is known": ({"shuffle": 1e3}, DESCENTS),
    "It goes back from a worse point": ({"retreat": 1e9}, DESCENTS),
    "Probes keep off walls": ({"wall": 0}, (("cliff", 300), ("box_3d", 150))),
    "Outliers are weighted down": ({"outlier": 1e9}, (("bbob-109", 250), ("bbob-121", 250))),
    "Steps mind the slope's noise": ({"wariness": 0}, LOUD),
    "Blind probes stay near": ({"blind": 1e3}, LOUD),
    "Blind coordinates widen fast": ({"leap": 1.0}, (("tiny-start", 600),)),
    "Probes shrink where it levels off": ({"concave": -1e9}, (("well", 2000), ("binary", 2000))),
    "The width follows the slope's variance": ({"width_rate": 0}, SMOOTH),
    "Probes are repeated": ({"replication": 0}, SMOOTH),
    "At rest, pairs share a line": ({"resting": 0}, SMOOTH),
    "The slope's prior is kept wide": ({"freedom": 0}, SMOOTH),
    "Odd terms are expected": ({"skew": 0, "series": 0, "coherence": 0}, ODD),
    "A large quintic narrows the probes": ({"quintic": 1e3}, (("skewed-1", 2000),)),
    "Lines learn the units": ({"line_rate": 0}, (("units-200", 20_000),)),
}  # fmt: skip


@functools.cache
def log_regrets(tuning, name, budget, seeds):
    known = [*OWN, *cells.cells_of("public"), *cells.cells_of("suite")]
    cell = next(each for each in known if (each.name, each.budget) == (name, budget))
    regrets = [variants.regret(tuning, cell, seed) for seed in range(seeds)]
    return np.log(np.maximum(regrets, cell.problem.floor))


def row(mechanism, changes, chosen, seeds):
    without = Tuning()._replace(**changes)
    gaps = [log_regrets(without, *x, seeds) - log_regrets(Tuning(), *x, seeds) for x in chosen]
    gaps = np.clip(np.concatenate(gaps), -np.log(100), np.log(100))
    mean, error = gaps.mean(), gaps.std(ddof=1) / gaps.size**0.5
    found = {
        "Mechanism": mechanism,
        "Off by": ", ".join(f"`{name}`" for name in changes),
        "Cells": ", ".join(name for name, _ in chosen) if len(chosen) < 4 else "five descents",
        "Regret without it": f"{np.exp(mean):.2g}×",
        "± 2 errors": f"{np.exp(mean - 2 * error):.2g} to {np.exp(mean + 2 * error):.2g}",
    }
    print(*found.values(), sep="  ", flush=True)
    return found


def main(seeds):
    variants.configure()
    rows = [row(name, *each, seeds) for name, each in ROWS.items()]
    report.publish("accuracy_ablations", report.table(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    main(**vars(parser.parse_args()))
