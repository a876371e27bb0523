"""Inputs on which paid work was once lost, or a stale answer given."""

import errno
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optax
import pytest

import sajax
from experiments import interruption
from sajax import CheckpointError
from sajax.drivers.checkpoint import journal, storage
from sajax.drivers.checkpoint.folder import Checkpoints
from sajax.drivers.checkpoint.snapshot import Value
from sajax.drivers.session import witnesses
from tests.drivers import common
from tests.drivers.common import Simulator, assert_identical, run, session, simulate

pytest.importorskip("orbax.checkpoint")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's names and signals")


def external(simulator=simulate, size=250, **options):
    return interruption.work("minimize_external", size, simulator, **options)


def full_disk(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


@posix
@pytest.mark.parametrize("name", ["gains=[0.1]/run", "a\\b*?/gs:/x.__lock", "50%25 #1 {é,漢}|'"])
def test_any_folder_name_works(name, tmp_path):
    for steps in (4, 9):
        result = run(steps=steps, checkpoint=tmp_path / name)
    assert_identical(result, run(steps=9))
    with pytest.raises(CheckpointError, match="has taken 9 steps"):
        run(steps=4, checkpoint=tmp_path / name)


def test_a_save_that_does_not_read_back_replaces_none(tmp_path, monkeypatch):
    run(steps=4, checkpoint=tmp_path)

    def misread(path, read=storage.read):
        manifest, arrays = read(path)
        return manifest, arrays | ({"marks": arrays["marks"] + 1} if path.suffix else {})

    with monkeypatch.context() as patch:
        patch.setattr(storage, "read", misread)
        with pytest.raises(CheckpointError, match="does not read back"):
            run(steps=9, checkpoint=tmp_path)
    assert storage.numbers(tmp_path) == [1]
    assert_identical(run(steps=9, checkpoint=tmp_path), run(steps=9))


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_a_break_in_the_first_step_keeps_what_was_paid_for(error, tmp_path):
    whole = Simulator()
    expected, simulator = external(whole), Simulator()

    def breaking(x, seed):
        if len(simulator.seeds) == 1:
            raise error
        return simulator(x, seed)

    with pytest.raises(error) as caught:
        external(breaking, checkpoint=tmp_path)
    assert caught.value.result.observations == 1
    assert external(simulator, checkpoint=tmp_path).value == expected.value
    assert simulator.seeds == whole.seeds


def test_a_value_is_on_disk_while_the_rest_of_its_batch_runs(tmp_path):
    last, seen = session().ask()[1][0], threading.Event()

    def uneven(x, seed):
        while seed == last and not seen.wait(0.01):
            if len(session(checkpoint=tmp_path).received) == 5:
                seen.set()
        return 0.0

    timeout = threading.Timer(60, seen.set)
    timeout.start()
    with ThreadPoolExecutor(6) as pool:
        session(checkpoint=tmp_path).run(uneven, steps=1, executor=pool)
    assert timeout.is_alive()
    timeout.cancel()


def test_a_torn_line_of_the_journal_costs_only_itself(tmp_path):
    values = [Value(0, 0, 1 / 3), Value("value", 1, -np.inf), Value(7, 2, 1e-300)]
    journal.append(tmp_path / "whole", values, sync=False)
    data = (tmp_path / "whole").read_bytes()
    for length in range(len(data)):
        (tmp_path / "torn").write_bytes(data[:length])
        journal.append(tmp_path / "torn", [Value(9, 9, 9.0)], sync=False)
        *kept, last = journal.parse((tmp_path / "torn").read_bytes())
        assert (kept, last) == (values[: max(data[: length + 1].count(b"\n") - 1, 0)], (9, 9, 9.0))


@pytest.mark.parametrize("driver", ["run", "Session", "minimize", "minimize_external"])
def test_a_full_disk_at_the_last_save_leaves_the_result_on_the_error(driver, tmp_path, monkeypatch):
    def write(path, facts, arrays, write=storage.write):
        (full_disk if facts["steps"] else write)(path, facts, arrays)

    size = interruption.SHORT[driver][0]
    monkeypatch.setattr(storage, "write", write)
    monkeypatch.setattr(Checkpoints, "is_due", lambda _: False)
    with pytest.raises(OSError, match="No space") as caught:
        interruption.work(driver, size, checkpoint=tmp_path)
    expected = interruption.work(driver, size)
    assert interruption.ending(caught.value.result) == interruption.ending(expected)


def test_a_full_disk_keeps_the_calls_that_were_running(tmp_path, monkeypatch):
    together = threading.Barrier(6)
    monkeypatch.setattr(journal, "append", full_disk)
    with ThreadPoolExecutor(6) as pool, pytest.raises(OSError, match="No space") as caught:
        session(checkpoint=tmp_path).run(lambda *_: together.wait(), steps=1, executor=pool)
    assert sorted(caught.value.result.received.values()) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("driver", interruption.SHORT)
def test_a_failed_write_loses_nothing(driver):
    """Each driver meets a share of the faults. The experiment gives every one to every driver."""
    share = slice(list(interruption.SHORT).index(driver), None, len(interruption.SHORT))
    count, flaws = interruption.faults(driver, lambda x: interruption.ends_of_each_kind(x)[share])
    assert count > 0
    assert flaws == []


@posix
def test_a_kill_within_a_save(tmp_path):
    assert interruption.kills("run", 100_000, 1, tmp_path)[1]


@posix
def test_a_kill_of_a_pool_with_slow_calls(tmp_path):
    paid, again, is_same = interruption.pool_kills("Session", 100, 1, tmp_path, workers=2)
    assert paid > 1
    assert (again, is_same) == (0, True)


@pytest.mark.parametrize("honours_seed", [True, False])
@pytest.mark.parametrize("driver", ["Session", "minimize_external"])
def test_a_changed_simulator_is_refused(driver, honours_seed, tmp_path):
    rng, calls = np.random.default_rng(0), []

    def go(centre, **options):
        def simulator(x, seed):
            calls.append(seed)
            source = np.random.default_rng(seed) if honours_seed else rng
            return np.sum((x - centre) ** 2) + source.normal(0, 0.1)

        return interruption.work(driver, 250, simulator, **(options or {"checkpoint": tmp_path}))

    first = go(1)
    with pytest.raises(CheckpointError, match="the simulator has changed"):
        go(7)
    if driver == "minimize_external":
        with pytest.raises(CheckpointError, match="the simulator has changed"):
            go(7, resume=first)
    calls.clear()
    assert_identical(go(1), first)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: rng.standard_cauchy(n),
        lambda rng, n: 1.0 * (rng.random(n) < 0.1),
        lambda rng, n: 1.0 * (rng.random(n) < 0.5),
    ],
)
@pytest.mark.parametrize("stored", [3, 8])
def test_noise_alone_is_seldom_taken_for_a_change(draw, stored):
    rng, refusals = np.random.default_rng(0), 0
    for _ in range(500):
        calls = [witnesses.Call(np.zeros(1), *each) for each in enumerate(draw(rng, stored))]
        refusals += bool(witnesses.discrepancy(calls, lambda some: draw(rng, len(some))))
    assert refusals <= 5


def test_an_oracle_that_agrees_only_at_the_start_is_refused(tmp_path):
    def go(centre):
        def value(x, key):
            return (x - centre) ** 2

        return sajax.run(sajax.spsa(0.1, 0.1), value, 0.0, 0, steps=9, checkpoint=tmp_path)

    assert_identical(go(1), go(1))
    with pytest.raises(CheckpointError, match="`oracle` gives other values at the last iterate"):
        go(-1)


def test_a_folder_in_use_is_refused_before_any_call(tmp_path):
    def intruding(x, seed):
        with pytest.raises(CheckpointError, match="Another run is using"):
            session(checkpoint=tmp_path).run(lambda *_: pytest.fail("called"), steps=1)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        session(checkpoint=tmp_path).run(intruding, steps=1)
    assert session(checkpoint=tmp_path).run(simulate, steps=1).steps == 1


def test_each_tell_may_come_from_a_new_process(tmp_path):
    for _ in range(3):
        values = list(map(simulate, *session(checkpoint=tmp_path).ask()))
        session(checkpoint=tmp_path).tell(values)
        with pytest.raises(RuntimeError, match="call `ask` first"):
            session(checkpoint=tmp_path).tell(values)
    assert_identical(session(checkpoint=tmp_path), session().run(simulate, steps=3))


class Gains:
    rate = 0.1

    def __call__(self, count):
        return self.rate


@pytest.mark.parametrize("holder", ["list", "array", "attribute", "record"])
def test_a_gain_that_is_changed_in_place_is_refused(holder):
    gains, schedule = [0.1] if holder != "array" else np.array([0.1]), Gains()
    options = {"optimizer": optax.sgd(schedule if holder == "attribute" else lambda n: gains[0])}
    if holder == "record":
        options = {"optimizer": common.averaged(), "record": lambda x, state: gains[0] * x}
    early = run(steps=4, **options)
    assert run(steps=9, resume=early, **options).steps == 9
    gains[0] = schedule.rate = 0.9
    with pytest.raises(CheckpointError, match="computes something else"):
        run(steps=9, resume=early, **options)


@pytest.mark.parametrize("through_folder", [False, True])
def test_a_finished_search_is_extended(through_folder, tmp_path):
    saving = {"checkpoint": tmp_path} if through_folder else {}
    for driver, calls in (("minimize", []), ("minimize_external", [])):
        saving = {name: folder / driver for name, folder in saving.items()}
        simulator = interruption.recording(calls)
        first = interruption.work(driver, 250, simulator, **saving)
        longer = interruption.work(driver, 300, simulator, **(saving or {"resume": first}))
        assert first.steps < longer.steps
        with pytest.raises(CheckpointError, match="`budget=250`"):
            interruption.work(driver, 250, **(saving or {"resume": longer}))
    assert len(calls) - 1 == longer.observations <= 300  # One call checks the simulator.
    unbroken = []
    external(interruption.recording(unbroken), 300)
    searched = longer.trace.observations[-1]
    assert set(unbroken[:searched]) <= set(calls)
