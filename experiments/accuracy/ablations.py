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


def _own(name, objective, x0, budget, sigma=0.1, draw=None, bounds=None):
    draw = draw or (lambda x, rng: objective(x) + sigma * rng.standard_normal())
    problem = BlackBox(
        objective, draw, lambda seed: np.array(x0, float), 0.0, (budget,), bounds=bounds
    )
    return cells.Cell("own", name, problem, budget, "", 1.0, np.inf, False)


def _bowl(x):
    return np.sum((x - 1) ** 2)


def _chance(x):
    return 0.2 * (1 - np.exp(-_bowl(x) / 8))


def _pole(x):
    return np.sum(x + 1 / x - 2)


def _steep(x):
    return np.sum((x - 101) ** 2 + (x - 101) ** 8)


_UNITS = np.exp(np.random.default_rng(0).standard_normal(200))
OWN = [
    _own("tiny-start", _bowl, [1e-8, 1e-8], 600),
    _own("binary", _chance, [0, 3], 2000, draw=lambda x, rng: rng.random() < 0.01 + _chance(x)),
    _own("cliff", lambda x: 1e9 if x.min() < 0.8 else _bowl(x), [3, 4], 300),
    _own("pole", _pole, np.full(8, 10), 1000, 0.3, bounds=(0.01, np.inf)),
    _own("far-origin", _steep, [100, 102, 100.5, 101.5, 100], 250, 0.01),
    _own("units-200", lambda x: _bowl(1 + _UNITS * (x - 1)), np.zeros(200), 20_000),
]
DESCENTS = (
    ("rosenbrock_good_start", 100), ("freudenstein_roth_bad_start", 100), ("meyer", 150),
    ("mancino_5_bad_start", 250), ("bbob-104", 250),
)  # fmt: skip
SMOOTH = (("skewed-5", 2000), ("rosenbrock-2", 2000))
ODD = (("skewed-5", 2000), ("kinked-4", 2000))
VALLEYS = (("cube_5", 250), ("cube_6", 300), ("bbob-106", 250), ("watson_6_good_start", 300))
VANISHING = (("bbob-101", 250), ("bbob-107", 2500), ("bbob-119", 2500))
SKEWED = (("bbob-108", 2500), ("bbob-117", 2500), ("bbob-120", 2500))
LOUD = (("bbob-114", 250), ("binary", 2000))
NAMES = {DESCENTS: "five descents", VALLEYS: "four valleys"}
ROWS = {
    "Old observations are reused": ({"near": 0, "memory": 0, "validity": 0}, DESCENTS),
    "Far ones too, while they fit": ({"validity": 0}, (("linear_rank_one_good_start", 350),)),
    "The shape follows the curvatures": ({"stretch": 0}, VALLEYS),
    "Steps mind the model's doubt": ({"caution": 0, "solution_caution": 0}, DESCENTS),
    "Long steps must be earned": ({"trust": 1e3}, DESCENTS),
    "Steps have momentum": ({"momentum": 0}, VALLEYS),
    "Probes go where least is known": ({"shuffle": 1e3}, DESCENTS),
    "It goes back from a worse point": ({"retreat": 1e9}, DESCENTS),
    "Or from a false start": ({"retreat": 1e30}, (("far-origin", 250),)),
    "Probes keep off walls": ({"wall": 0}, (("cliff", 300), ("undefined-region-3", 2000))),
    "And off a pole at a bound": ({"wall": 0}, (("pole", 1000),)),
    "Misfit is not readily taken for noise": ({"scepticism": 0}, DESCENTS),
    "Outliers are weighted down": ({"outlier": 1e9}, (("bbob-109", 250), ("bbob-121", 250))),
    "Wild values are warped": ({"lopsided": 1e9}, SKEWED),
    "Blind steps are tied to an anchor": ({"wariness": 0, "creep": 1}, LOUD),
    "Blind probes stay near": ({"blind": 1e3}, LOUD),
    "Blind coordinates widen fast": ({"leap": 1.0}, (("tiny-start", 600),)),
    "The width follows the slope's variance": ({"width_rate": 0}, SMOOTH + VANISHING[:1]),
    "It closes in where the noise vanishes": ({"haste": 0}, VANISHING),
    "Probes are repeated": ({"replication": 0}, SMOOTH),
    "At rest, pairs share a line": ({"resting": 0}, SMOOTH),
    "The slope's prior is kept wide": ({"freedom": 0}, SMOOTH),
    "Quintic terms are expected": ({"series": 0}, ODD),
    "A large quintic narrows the probes": ({"quintic": 1e3}, (("skewed-1", 2000),)),
    "So does a cone": ({"cone": 1e9}, (("well-3", 2000), ("kinked-4", 2000))),
    "Lines learn the units": ({"line_rate": 0}, (("units-200", 20_000),)),
}  # fmt: skip


@functools.cache
def log_regrets(tuning, name, budget, seeds):
    known = [*OWN, *(cell for x in ("public", "suite", "awkward") for cell in cells.cells_of(x))]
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
        "Cells": NAMES.get(chosen) or ", ".join(name for name, _ in chosen),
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
