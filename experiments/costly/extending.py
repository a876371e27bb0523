"""300 calls and then 300 more, against 600 at once.

Run it as `python -m experiments.costly.extending`.
"""

import sajax
from experiments.accuracy import report
from experiments.costly.problems import CELLS, ratios


def search(simulate, x0, seed, budget=600, **options):
    return sajax.minimize_external(simulate, x0, seed, budget, progress=False, **options)


def extended(*call):
    return search(*call, resume=search(*call, 300))


def warm(*call):
    simulate, x0, seed = call
    return search(simulate, x0, seed + 1000, 300, observed=search(*call, 300).history)


def main():
    tables = (
        ratios(extended, search, CELLS, "Extended"),
        ratios(warm, search, CELLS, "From the history"),
    )
    report.publish("costly_extending", report.table([a | b for a, b in zip(*tables, strict=True)]))


if __name__ == "__main__":
    main()
