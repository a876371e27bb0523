import argparse
import contextlib
import json
import pickle
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from sajax.drivers.checkpoint import identity, storage
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.hosts import held_interrupt
from tests.drivers.common import (
    assert_identical,
    averaged,
    bowl,
    run,
    session,
    simulate,
)

pytest.importorskip("orbax.checkpoint")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextlib.contextmanager
def refused(folder, message):
    before = contents(folder)
    with pytest.raises(CheckpointError, match=message):
        yield
    assert contents(folder) == before


def on_progress(monkeypatch, action):
    """Have `run` call `action(observations)` after each chunk."""
    module = sys.modules["sajax.drivers.loop"]
    monkeypatch.setattr(module, "progress_bar", lambda *_: contextlib.nullcontext(action))


@pytest.fixture
def saved(tmp_path):
    run(steps=40, checkpoint=tmp_path)
    return tmp_path


@pytest.mark.parametrize("replications", [None, 3])
@pytest.mark.parametrize("marks", [None, [0, 7, 40], 0])
def test_an_extended_run_is_the_unbroken_one(replications, marks, tmp_path):
    options = {"replications": replications, "marks": marks}
    early = run(steps=45, checkpoint=tmp_path, **options)
    expected = run(steps=100, **options)
    assert_identical(run(steps=45, checkpoint=tmp_path, **options), early)
    assert_identical(run(steps=100, resume=early, **options), expected)
    assert_identical(run(budget=100, checkpoint=str(tmp_path), **options), expected)
    assert [path.name for path in tmp_path.glob("sajax-*")] == ["sajax-000000002"]


def test_no_step_is_taken_twice(saved, monkeypatch):
    reports = []
    on_progress(monkeypatch, reports.append)
    run(steps=100, checkpoint=saved)
    assert min(reports) > 40
    reports.clear()
    run(steps=100, checkpoint=saved)
    assert not reports


def test_marks_that_were_never_recorded_give_way_to_those_that_were():
    result = run(steps=100, marks=[20, 30, 70], resume=run(steps=30, marks=[10]))
    assert_identical(result, run(steps=100, marks=[10, 30, 70]))


def test_a_result_can_be_resumed_after_pickling_or_a_pytree_function():
    early = run(steps=40)
    assert_identical(run(steps=100, resume=jax.device_get(early)), run(steps=100))
    with pytest.raises(CheckpointError, match="`resume` is from another run: `key`"):
        run(steps=100, key=1, resume=pickle.loads(pickle.dumps(early)))
    with pytest.raises(CheckpointError, match=r"`carry.count` is int32\[3\] there"):
        run(steps=100, replications=None, resume=jax.device_get(early))


@pytest.mark.usefixtures("lenient")
def test_empty_leaves_bfloat16_and_typed_keys(tmp_path):
    params = {"half": jnp.zeros(2, jnp.bfloat16), "empty": np.zeros((0, 2)), "none": None}
    optimizer = optax.chain(sajax.spsa(0.1, 0.5), optax.add_noise(0.01, 0.5, key=0))
    for steps in (4, 9):
        result = sajax.run(optimizer, bowl, params, 0, steps=steps, checkpoint=tmp_path / "run")
        driver = sajax.Session(optimizer, params, 0, checkpoint=tmp_path / "session")
        assert driver.steps == (0 if steps == 4 else 4)
        driver.run(bowl, steps=steps)
    assert_identical(result, sajax.run(optimizer, bowl, params, 0, steps=9))
    assert_identical(driver, sajax.Session(optimizer, params, 0).run(bowl, steps=9))


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"optimizer": sajax.robbins_monro(0.1)}, "the method or its gains differ"),
        ({"optimizer": averaged(0.5)}, r"scale` is 1.0 there, and 0.5 here"),
        ({"key": 1}, "`key`"),
        ({"params": np.ones(3)}, "`start`"),
        ({"params": np.zeros(4)}, "`shape of params`"),
        ({"replications": 4}, "`replications` is 3 there, and 4 here"),
        ({"record": lambda params, state: params}, "`record`"),
        ({"oracle": lambda x, key: x}, "`oracle`"),
        ({"steps": 30}, "has taken 40 steps"),
    ],
)
def test_another_run_is_refused_by_name(saved, changes, name):
    with refused(saved, name):
        run(**({"steps": 100, "checkpoint": saved} | changes))


def test_another_session_is_refused_by_name(saved, tmp_path_factory):
    with refused(saved, "`driver` is run there, and Session here"):
        session(checkpoint=saved)
    folder = tmp_path_factory.mktemp("session")
    session(checkpoint=folder).run(simulate, steps=2)
    with refused(folder, "is 0.1 there, and 0.2 here"):
        session(0.2, checkpoint=folder)
    with refused(folder, "has taken 2 steps"):
        session(budget=6, checkpoint=folder)


def configured(**settings):
    config = argparse.Namespace(**settings)
    return optax.sgd(lambda count: config.rate / (count + 1))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda: optax.adam(1e-2), lambda: optax.adam(1e-3)),
        (lambda: optax.adam(1e-2), lambda: optax.adam(1e-2, b2=0.9)),
        (lambda: optax.adam(1e-2), lambda: optax.adabelief(1e-2)),
        (lambda: optax.sgd(lambda n: 1 / (n + 1)), lambda: optax.sgd(lambda n: 1 * (n + 1))),
        (lambda: optax.sgd(jax.jit(lambda n: 0.1)), lambda: optax.sgd(jax.jit(lambda n: 0.2))),
        (lambda: configured(rate=0.1), lambda: configured(rate=0.2)),
        (lambda: sajax.spsa(1, 1), lambda: sajax.kiefer_wolfowitz(1, 1)),
        (lambda: sajax.spsa(1, 1), lambda: sajax.spsa(1, 1, bounds=(-9, 9))),
        (lambda: sajax.spsa(1, 1), lambda: sajax.spsa(1, 1, common_noise=True)),
        (
            lambda: sajax.spsa(1, 1, mask=[True, False]),
            lambda: sajax.spsa(1, 1, mask=[False, True]),
        ),
        (lambda: sajax.fabian(1, pairs=2), lambda: sajax.fabian(1, pairs=2, replicates=2)),
        (lambda: optax.chain(sajax.average(5)), lambda: optax.chain(sajax.average(6))),
        (
            lambda: optax.inject_hyperparams(optax.sgd)(learning_rate=0.1),
            lambda: optax.inject_hyperparams(optax.sgd)(learning_rate=0.2),
        ),
    ],
)
@pytest.mark.usefixtures("lenient")
def test_identities_tell_methods_apart_and_hold_no_addresses(first, second):
    a, again, b = (identity_of(build()) for build in (first, first, second))
    assert a == again
    assert "0x" not in str(a)
    assert identity.difference(a, b)


@pytest.mark.usefixtures("lenient")
def test_an_identity_ignores_what_a_schedule_does_not_read():
    assert identity_of(configured(rate=1, budget=10)) == identity_of(configured(rate=1, budget=99))


def identity_of(optimizer):
    return identity.identify(jnp.zeros(2), jax.random.key(0), optimizer=optimizer)


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_harm_to_any_file_is_refused(saved, harm):
    files = {path: data for path, data in contents(saved).items() if data}
    assert len(files) > 3
    for path, data in files.items():
        half = len(data) // 2
        flipped = data[:half] + bytes([data[half] ^ 1]) + data[half + 1 :]
        path.write_bytes(flipped if harm == "flip" else data[:half])
        if harm == "remove":
            path.unlink()
        with refused(saved, "is damaged"):
            run(steps=100, checkpoint=saved)
        path.write_bytes(data)


def test_a_newer_format_is_refused(saved):
    (manifest,) = saved.glob("*/manifest.json")
    manifest.write_text(json.dumps({"format": storage.FORMAT + 1}))
    with refused(saved, f"has format {storage.FORMAT + 1}"):
        run(steps=100, checkpoint=saved)


def test_foreign_files_stay(tmp_path):
    for name in ("notes.txt", "7/data", "sajax-plots/a.png", "model.partial/b"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    before = contents(tmp_path)
    run(steps=50, checkpoint=tmp_path, checkpoint_interval=0)
    assert before.items() < contents(tmp_path).items()


def test_two_writers_cannot_share_a_folder(tmp_path):
    first, second = session(checkpoint=tmp_path), session(key=1, checkpoint=tmp_path)
    first.run(simulate, steps=1)
    with refused(tmp_path, "Something else has saved"):
        second.run(simulate, steps=1)


@pytest.mark.parametrize("interval", [None, 0, np.inf])
def test_every_tell_is_kept(tmp_path, interval):
    driver = session(checkpoint=tmp_path, checkpoint_interval=interval)
    for _ in range(2):
        driver.tell(map(simulate, *driver.ask()))
    assert session(checkpoint=tmp_path).steps == 2
    driver.save()
    restored = session(checkpoint=tmp_path)
    assert_identical(restored, driver)
    np.testing.assert_equal(restored.ask(), driver.ask())


def test_a_slow_batch_is_saved_before_it_ends(tmp_path):
    on_disk = []

    def peeking(x, seed):
        on_disk.append(len(session(checkpoint=tmp_path).received))
        return 0.0

    session(checkpoint=tmp_path).run(peeking, steps=1)
    assert on_disk == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("with_folder", [False, True])
def test_ctrl_c_keeps_what_was_done(with_folder, tmp_path, monkeypatch):
    options = {"checkpoint": tmp_path} if with_folder else {}
    with monkeypatch.context() as patch:
        on_progress(patch, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt) as caught:
            run(steps=500, **options)
    partial = caught.value.result
    assert 0 < partial.steps < 500
    np.testing.assert_array_equal(partial.params, run(steps=partial.steps).params)
    if with_folder:
        with refused(tmp_path, f"has taken {partial.steps} steps"):
            run(steps=1, **options)
    assert_identical(run(steps=500, **(options or {"resume": partial})), run(steps=500))


def test_ctrl_c_waits_for_a_save_unless_it_is_repeated():
    reached = []

    def press(times):
        with held_interrupt():
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)
            reached.append(times)

    for times in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            press(times)
    assert reached == [1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
