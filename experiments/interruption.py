"""Whatever breaks off a driver that saves, it ends as an unbroken one does, and pays nothing twice.

- Kills: each life is a new process, which gets SIGKILL at a random moment, every second time
  while a save is being written.
- Kills of a pool: the same, with slow calls on a pool of processes, which log each finished call.
- Faults: each write, rename and flush fails in turn, once or from then on, as on a full disk.

Run it as `python -m experiments.interruption`.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import errno
import functools
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import sajax
from experiments.slow_simulator import logged, simulate
from sajax.drivers.run import runner

ROOT = Path(__file__).parents[1]
KILLS, POOL_KILLS = 20, 8
LONG = {"run": 2_000_000, "Session": 50_000}
POOLED = {"Session": 400, "minimize_external": 800}
# Each driver goes to the first size unharmed, and then meets the fault on its way to the second.
SHORT = {"run": (4, 9), "Session": (1, 3), "tell": (1, 3)}
SHORT |= {"minimize": (250, 300), "minimize_external": (250, 300)}
PATIENCE_SECONDS = 300
# A call that ended so shortly before a kill may still have been on its way from the worker.
TRANSIT_SECONDS = 0.25


def oracle(x, key):
    return jnp.sum((x - 1) ** 2) + jax.random.normal(key)


def work(driver, size, simulator=simulate, executor=None, **saving):
    """The result, or the session, of a driver at so many steps or so large a budget."""
    spsa = sajax.spsa(sajax.power_schedule(0.2, 0.7, 20), 0.5)
    optimizer, start = sajax.chain(spsa, sajax.average(start=10)), np.array([0.0, 3.0])
    if driver == "run":
        return sajax.run(optimizer, oracle, start, 0, steps=size, replications=100, **saving)
    if driver == "minimize":
        return sajax.minimize(oracle, start, 0, size, **saving)
    if driver == "minimize_external":
        return sajax.minimize_external(simulator, start, 0, size, executor=executor, **saving)
    session = sajax.Session(optimizer, start, 0, **saving)
    while driver == "tell" and session.steps < size:
        session.tell(list(map(simulate, *session.ask())))
    return session if driver == "tell" else session.run(simulator, steps=size, executor=executor)


def ending(result):
    parts = result.params, result.state, result.trace.values, getattr(result, "value", None)
    return result.observations, [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(parts)]


def live(driver, size, folder, workers):
    """One life. Without a pool it saves very often, so that kills meet every phase of a save."""
    if not workers:
        runner.CHUNK_SECONDS = 0.002
        return work(driver, size, checkpoint=folder, checkpoint_interval=0.005)
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(workers, spawn) as pool:
        slow = functools.partial(logged, folder / "calls")
        return work(driver, size, slow, pool, checkpoint=folder)


def kill_when(is_time, delay, *life):
    """Start a life, and kill it with its workers `delay` seconds after `is_time()`. Gives when."""
    command = [sys.executable, "-m", "experiments.interruption", "--live", *map(str, life)]
    deadline = time.time() + PATIENCE_SECONDS
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as child:
        try:
            while not is_time():
                if child.poll() is not None or time.time() > deadline:
                    raise RuntimeError("The run ended, or stalled, before it could be killed.")
                time.sleep(0.002)
            time.sleep(delay)
            return time.time()
        finally:
            os.killpg(child.pid, signal.SIGKILL)


def latest_save(folder):
    return max((int(path.name[-9:]) for path in folder.glob("sajax-" + "[0-9]" * 9)), default=0)


def is_saving(folder):
    return any(folder.glob("*.partial"))


def kills(driver, size, count, folder):
    """How many kills fell within a save, and whether the end is an unbroken run's."""
    chance, torn = random.Random(0), 0
    for life in range(count):
        target, at_save = latest_save(folder) + chance.randint(1, 3), life % 2 == 0

        def is_time(target=target, at_save=at_save):
            return latest_save(folder) >= target and (is_saving(folder) or not at_save)

        kill_when(is_time, chance.uniform(0, 0.005 if at_save else 0.05), driver, size, folder, 0)
        torn += is_saving(folder)
    return torn, ending(work(driver, size, checkpoint=folder)) == ending(work(driver, size))


def pool_kills(driver, size, count, folder, workers=4):
    """The calls that finished, how many were made again, and whether the end is an unbroken run's.

    The one call with which each later life checks the simulator is not counted.
    """
    chance, log, paid, again = random.Random(0), folder / "calls", set(), 0
    for _ in range(count):
        log.write_text("")
        delay = 3 * TRANSIT_SECONDS + chance.uniform(0, 0.5)
        killed = kill_when(lambda: log.stat().st_size, delay, driver, size, folder, workers)
        ends = dict(line.rsplit(" ", 1) for line in log.read_text().splitlines())
        again += max(len(paid & ends.keys()) - 1, 0)
        paid |= {call for call, end in ends.items() if float(end) < killed - TRANSIT_SECONDS}
    last = []
    result = work(driver, size, recording(last), checkpoint=folder)
    again += max(len(paid & set(last)) - 1, 0)
    planned = {"workers": workers} if driver == "minimize_external" else {}
    return len(paid), again, ending(result) == ending(work(driver, size, **planned))


def recording(calls):
    def simulator(x, seed):
        calls.append(f"{x.tolist()} {seed}")
        return simulate(x, seed)

    return simulator


@contextlib.contextmanager
def failing(folder, number=None, lasting=False):
    """Have the write with this number fail. Yields the list of all that were tried."""
    import orbax.checkpoint as ocp

    tried = []

    def patched(owner, name, is_write=lambda *_, **__: True):
        original = getattr(owner, name)

        def operation(*args, **kwargs):
            if is_write(*args, **kwargs):
                tried.append(name)
                if number is not None and (
                    len(tried) - 1 == number or lasting * len(tried) > number
                ):
                    raise OSError(errno.ENOSPC, "No space left on device")
            return original(*args, **kwargs)

        return mock.patch.object(owner, name, operation)

    def is_ours(path, *_, **__):
        return folder in Path(path).parents

    with (
        patched(Path, "open", lambda path, mode="r", *_, **__: is_ours(path) and mode[0] != "r"),
        patched(Path, "touch", is_ours),
        patched(os, "rename", is_ours),
        patched(os, "fsync"),
        patched(ocp.Checkpointer, "save"),
    ):
        yield tried


def fault(driver, number, lasting):
    """Fail one write and go on from the folder. Gives the writes tried, and what went wrong."""
    (first, second), calls, flaws = SHORT[driver], [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        go = functools.partial(work, driver, simulator=recording(calls))
        expected = work(driver, second, **earlier(driver, first))
        go(first, checkpoint=folder)
        carried, checks = {}, 2
        with failing(folder, number, lasting) as tried:
            try:
                go(second, checkpoint=folder)
            except OSError as error:
                carried = {"resume": getattr(error, "result", None)}
        if carried and driver != "tell" and carried["resume"] is None:
            flaws.append("the error has no result")
        if ending(go(second, checkpoint=folder)) != ending(expected):
            flaws.append("the folder does not go on to the same end")
        # On a disk that stays full, the value that could not be written is only in the error.
        if len(calls) - expected.observations > checks + lasting:
            flaws.append("a call was paid for twice")
    return tried, flaws


def earlier(driver, size):
    """An extended `minimize_external` has less budget left than an unbroken one."""
    return {"resume": work(driver, size)} if driver == "minimize_external" else {}


def faults(driver, choose=lambda writes: range(len(writes))):
    """How many faults were injected, and what went wrong."""
    writes, flaws = fault(driver, None, False)
    cases = list(itertools.product(choose(writes), (False, True)))
    return len(cases), flaws + [f"{case}: {x}" for case in cases for x in fault(driver, *case)[1]]


def ends_of_each_kind(writes):
    """Of the writes, the first and the last of each operation."""
    numbers = collections.defaultdict(list)
    for number, name in enumerate(writes):
        numbers[name].append(number)
    return sorted({each[end] for each in numbers.values() for end in (0, -1)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["faults", "pool", "kills"])
    parser.add_argument("--live", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if life := arguments.live:
        live(life[0], int(life[1]), Path(life[2]), int(life[3]))
        return 0
    verdicts = []
    for driver in SHORT if "faults" in arguments.parts else ():
        count, flaws = faults(driver)
        print(f"{driver}: {count} faults, flaws {flaws}", flush=True)
        verdicts.append(not flaws)
    for driver, size in POOLED.items() if "pool" in arguments.parts else ():
        with tempfile.TemporaryDirectory() as folder:
            paid, again, same = pool_kills(driver, size, POOL_KILLS, Path(folder))
        print(f"{driver}: {POOL_KILLS} kills, {paid} calls, {again} again, same {same}", flush=True)
        verdicts.append(same and not again)
    for driver, size in LONG.items() if "kills" in arguments.parts else ():
        with tempfile.TemporaryDirectory() as folder:
            torn, same = kills(driver, size, KILLS, Path(folder))
        print(f"{driver}: {KILLS} kills, {torn} within a save, same {same}", flush=True)
        verdicts.append(same)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
