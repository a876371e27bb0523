"""Checkpoints that earlier releases wrote open, and go on as an unbroken run does."""

import jax
import numpy as np
import pytest

from sajax import CheckpointError
from tests.drivers import stored_checkpoints as stored
from tests.drivers.common import Simulator, assert_close, simulate

pytest.importorskip("orbax.checkpoint")

RELEASED_FORMATS = [1]


@pytest.fixture(params=RELEASED_FORMATS)
def returned(request, tmp_path):
    with jax.enable_x64(False):
        yield stored.unpack(request.param, tmp_path)


@pytest.mark.parametrize("kind", stored.RUNS)
def test_a_run_of_each_method_opens_and_goes_on(kind, returned, tmp_path):
    run = stored.RUNS[kind]
    opened = run(stored.STEPS, checkpoint=tmp_path / kind)
    np.testing.assert_allclose(opened.solution, returned[kind]["solution"], rtol=1e-6)
    # Kesten's rule has been corrected since, so an unbroken run takes other first steps.
    earlier = {"resume": opened} if kind == "kesten_tail" else {}
    assert_close(run(9, checkpoint=tmp_path / kind).solution, run(9, **earlier).solution)


def test_replications_go_on_with_their_trace(returned, tmp_path):
    with pytest.raises(CheckpointError, match=f"has taken {stored.STEPS} steps"):
        stored.run(1, checkpoint=tmp_path / "run")
    assert_close(stored.run(20, checkpoint=tmp_path / "run"), stored.run(20))


def test_a_session_goes_on_within_its_batch(returned, tmp_path):
    simulator = Simulator()
    driver = stored.session(checkpoint=tmp_path / "session").run(simulator, steps=20)
    assert_close(driver.params, stored.session().run(simulate, steps=20).params)
    assert len(simulator.seeds) == 6 * (20 - stored.STEPS) - stored.RECEIVED + 1
