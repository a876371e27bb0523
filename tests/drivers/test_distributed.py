"""Seven replications on three devices, and on two processes of two devices each."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sajax.drivers.checkpoint.storage import CheckpointError
from tests.drivers import hosts
from tests.drivers.common import assert_close, session
from tests.drivers.hosts import EARLY, LATE, MIDDLE, ending

pytest.importorskip("orbax.checkpoint")


def launch(folder, devices, *processes):
    """Run a process with each list of arguments, and return their reports."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "tests.drivers.hosts", str(folder)]
    with contextlib.ExitStack() as stack:
        children = []
        for arguments in processes:
            child = subprocess.Popen(
                [*command, *arguments], env=environment, cwd=Path(__file__).parents[2]
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        assert [child.wait(timeout=300) for child in children] == [0] * len(children)
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("report-*"))]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def check_continues_here(folder):
    with pytest.raises(CheckpointError, match=f"has taken {MIDDLE} steps"):
        hosts.run(1, checkpoint=folder / "run")
    assert_close(ending(hosts.run(LATE, checkpoint=folder / "run")), ending(hosts.run(LATE)))


def test_three_devices_continue_the_run_of_one_and_back(tmp_path):
    hosts.run(EARLY, checkpoint=tmp_path / "run")
    (report,) = launch(tmp_path, 3, [])
    assert report["devices"] == 3
    assert_close(report["middle"], ending(hosts.run(MIDDLE)))
    check_continues_here(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="jax.distributed needs Gloo")
def test_two_processes(tmp_path):
    hosts.run(EARLY, checkpoint=tmp_path / "run")
    port = free_port()
    first, second = launch(tmp_path, 2, [port, "0"], [port, "1"])
    assert 0 < hosts.run(MIDDLE).ok.sum() < hosts.REPLICATIONS
    assert EARLY < first["interrupted"] == second["interrupted"] < MIDDLE
    for report in (first, second):
        assert report["devices"] == 4
        assert_close(report["middle"], ending(hosts.run(MIDDLE)))
        assert_close(report["late"], ending(hosts.run(LATE)))
        assert "one `checkpoint` folder" in report["refusal"]
    assert "only a session of process 0" in second["session"]
    assert session(checkpoint=tmp_path / "session").steps == 2
    check_continues_here(tmp_path)
