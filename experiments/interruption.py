"""A run that is killed again and again ends bit-identical to an unbroken one.

Each life is a new process, which gets SIGKILL at a random moment: every second one while a save
is being written. Run it as `python -m experiments.interruption`.
"""

import argparse
import contextlib
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import sajax
from sajax.drivers.run import runner

ROOT = Path(__file__).parents[1]
KILLS = 20
STEPS = {"run": 2_000_000, "Session": 50_000}
PATIENCE_SECONDS = 300


def oracle(x, key):
    return jnp.sum((x - 1) ** 2) + jax.random.normal(key)


def simulate(x, seed):
    return np.sum((x - 1) ** 2) + np.random.default_rng(seed).normal()


def work(driver, steps, **saving):
    """Everything that the driver ends with, as bytes."""
    spsa = sajax.spsa(sajax.power_schedule(0.2, 0.7, 20), 0.5)
    optimizer, start = sajax.chain(spsa, sajax.average(start=10)), np.zeros(5)
    if driver == "run":
        result = sajax.run(
            optimizer, oracle, start, 0, steps=steps, replications=100, progress=False, **saving
        )
        ending = jax.tree.leaves(result), result.trace.steps
    else:
        result = sajax.Session(optimizer, start, 0, **saving)
        result.run(simulate, steps=steps, progress=False)
        ending = result.params, result.state
    leaves = jax.tree.leaves((ending, result.observations))
    return [np.asarray(leaf).tobytes() for leaf in leaves]


def live(driver, steps, folder):
    """One life. It saves very often, so that kills meet every phase of saving and pruning."""
    runner.CHUNK_SECONDS = 0.002
    work(driver, steps, checkpoint=folder, checkpoint_interval=0.005)


def latest_save(folder):
    return max((int(path.name[-9:]) for path in folder.glob("sajax-" + "[0-9]" * 9)), default=0)


def is_saving(folder):
    return any(folder.glob("*.partial"))


def kill_once(driver, steps, folder, chance, aim_at_save):
    """Start a life and kill it. Return whether that left a save half written."""
    command = [sys.executable, "-m", "experiments.interruption", "--live", driver, str(steps)]
    target, deadline = latest_save(folder) + chance.randint(1, 3), time.time() + PATIENCE_SECONDS
    with contextlib.ExitStack() as stack:
        child = stack.enter_context(subprocess.Popen([*command, str(folder)], cwd=ROOT))
        stack.callback(child.kill)
        while latest_save(folder) < target or (aim_at_save and not is_saving(folder)):
            if child.poll() is not None or time.time() > deadline:
                raise RuntimeError("The run ended, or stalled, before it could be killed.")
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.005 if aim_at_save else 0.05))
    if child.returncode != -signal.SIGKILL:
        raise RuntimeError("The run ended before it could be killed.")
    return is_saving(folder)


def trial(driver, steps, kills, folder, seed=0):
    """How many kills fell within a save, and whether the end is an unbroken run's."""
    chance = random.Random(seed)
    torn = sum(kill_once(driver, steps, folder, chance, life % 2 == 0) for life in range(kills))
    return torn, work(driver, steps, checkpoint=folder) == work(driver, steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", nargs=3, help=argparse.SUPPRESS)
    if life := parser.parse_args().live:
        return live(life[0], int(life[1]), life[2])
    print(f"{'driver':8} {'steps':>10} {'kills':>6} {'within a save':>14} {'bit-identical':>14}")
    verdicts = []
    for driver, steps in STEPS.items():
        with tempfile.TemporaryDirectory() as folder:
            torn, identical = trial(driver, steps, KILLS, Path(folder))
        print(f"{driver:8} {steps:10,} {KILLS:6} {torn:14} {identical!s:>14}", flush=True)
        verdicts.append(identical)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
