"""The sets of problems, and the peers' stored results on them. A cell is a problem and a budget."""

import csv
from pathlib import Path

from experiments.accuracy import held_out, suite

SETS = {"suite": suite.PROBLEMS, "held_out": held_out.PROBLEMS}
BUDGETS = (2_000, 20_000)
STORE = Path(__file__).parent / "stored"


def read(path):
    """The rows of a stored table. One that is not there yet has none."""
    if not path.exists():
        return []
    with path.open() as file:
        return list(csv.DictReader(file))


def store(path, row, keys):
    """Put a row into a table, in place of any that agrees with it on `keys`."""
    row = {name: str(value) for name, value in row.items()}
    rows = [old for old in read(path) if any(old[key] != row[key] for key in keys)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted([*rows, row], key=lambda each: [each[key] for key in keys]))
