"""What each process of test_distributed.py does. Its arguments are `folder [port id]`."""

import pickle
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp

from sajax.drivers.engine.replicas import Replicas
from tests.drivers import common

REPLICATIONS = 7
EARLY, MIDDLE, LATE = 20, 400, 600


def fragile(x, key):
    """It fails in some of the replications, whose NaNs must then cross between hosts too."""
    fails = jax.random.bernoulli(jax.random.fold_in(key, 1), 1 / MIDDLE)
    return jnp.where(fails, jnp.nan, common.operator(x, jax.random.fold_in(key, 0)))


def run(steps, **options):
    return common.run(oracle=fragile, steps=steps, replications=REPLICATIONS, **options)


def ending(result):
    return jax.device_get((result.params, result.solution, result.status, result.trace.values))


def before_each_chunk(action):
    advance = Replicas.advance

    def patched(*arguments):
        action()
        return advance(*arguments)

    return mock.patch.object(Replicas, "advance", patched)


def several_devices(folder):
    result = run(MIDDLE, checkpoint=folder / "run")
    return {"devices": len(result.params.sharding.device_set), "middle": ending(result)}


def several_hosts(folder, me):
    report = {}
    # The second host alone is slow, thinks that a save is due, and gets Ctrl-C.
    try:
        with before_each_chunk(lambda: me and signal.raise_signal(signal.SIGINT)):
            run(MIDDLE, checkpoint=folder / "run")
    except KeyboardInterrupt as interrupt:
        report["interrupted"] = interrupt.result.steps
    with before_each_chunk(lambda: time.sleep(0.02 * me)):
        run(MIDDLE, checkpoint=folder / "run", checkpoint_interval=0 if me else 1e9)
    result = run(MIDDLE)
    report |= {"devices": len(result.params.sharding.device_set), "middle": ending(result)}
    report["late"] = ending(run(LATE, resume=result))
    try:
        run(MIDDLE, checkpoint=folder / f"private-{me}")
    except ValueError as error:
        report["refusal"] = str(error)
    try:
        common.session(checkpoint=folder / "session").run(common.simulate, steps=2)
    except ValueError as error:
        report["session"] = str(error)
    return report


def main(folder, port=None, me="0"):
    if port is None:
        report = several_devices(Path(folder))
    else:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(me),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        report = several_hosts(Path(folder), int(me))
    Path(folder, f"report-{me}").write_bytes(pickle.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
