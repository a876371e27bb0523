"""The runs behind the checkpoints in `stored/`, which every later release must be able to continue.

`python -m tests.drivers.stored_checkpoints` writes those of the current format, if they are not
there yet. Once a format is released, its checkpoints stay as they are.
"""

from pathlib import Path

import jax
import numpy as np

import sajax
from sajax.drivers.storage import FORMAT
from tests.drivers.common import operator, simulate

STORED = Path(__file__).parent / "stored"
STEPS, RECEIVED = 5, 2
START = np.array([0.0, 2.0, 3.0])


def run(steps, **options):
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(1.0, 0.7))
    return sajax.run(optimizer, operator, START, 0, steps=steps, replications=3, **options)


def session(**options):
    return sajax.Session(sajax.kiefer_wolfowitz(0.1, 0.5), START, 0, **options)


def write(folder):
    run(STEPS, checkpoint=folder / "run")
    driver = session(checkpoint=folder / "session").run(simulate, steps=STEPS)
    last_seed = driver.ask()[1][RECEIVED]

    def stop_within_the_batch(x, seed):
        if seed == last_seed:
            raise InterruptedError
        return simulate(x, seed)

    try:
        driver.run(stop_within_the_batch, steps=STEPS + 1)
    except InterruptedError:
        print(f"Wrote {folder}")


if __name__ == "__main__":
    folder = STORED / f"format-{FORMAT}"
    folder.mkdir(parents=True)
    with jax.enable_x64(False):
        write(folder)
