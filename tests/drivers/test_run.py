import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from sajax.drivers import progress, recording
from sajax.drivers.run import runner
from tests.drivers.common import START, assert_close, assert_identical, bowl, operator, run


def halving(x, key):
    return x / 2


def test_it_follows_the_keys_that_it_documents():
    x, key = jnp.asarray(START), jax.random.fold_in(jax.random.key(0), 2)
    for step in range(5):
        x = x - (step + 1) ** -0.7 * operator(x, jax.random.fold_in(key, step))
    assert_close(run(steps=5).params[2], x)


def test_records_are_taken_after_so_many_steps():
    def record(params, state):
        return {"x": params, "twice": 2 * params}

    result = sajax.run(optax.sgd(1.0), halving, 64, 0, steps=6, marks=[5, 0, 2, 2], record=record)
    assert result.trace.steps.tolist() == [0, 2, 5]
    assert jax.tree.map(np.ndarray.tolist, result.trace.values) == {
        "x": [64, 16, 2],
        "twice": [128, 32, 4],
    }
    assert (result.params, result.status, result.ok) == (1, sajax.Status.OK, True)


def test_the_default_trace_ends_at_the_solution():
    result = run(steps=150)
    assert result.trace.steps[[0, -3, -2, -1]].tolist() == [1, 100, 126, 150]
    assert result.trace.values.shape == (3, len(result.trace.steps), 3)
    assert_close(result.trace.values[:, -1], result.solution)


def test_marks_by_number():
    assert run(steps=1000, marks=4).trace.steps.tolist() == [1, 10, 100, 1000]
    assert run(steps=10, marks=0).trace.values is None


def test_thinned_marks_fit_and_extend():
    chance = np.random.default_rng(0)
    for _ in range(200):
        room, short = int(chance.integers(4, 40)), int(10 ** chance.uniform(0, 6))
        size = recording.DEFAULT_TRACE_BYTES // room
        early, late = (recording.choose_marks(None, n, size) for n in (short, short * 37))
        assert max(len(early), len(late)) <= room
        assert (early[-1], late[-1]) == (short, short * 37)
        assert {mark for mark in late if mark <= short} <= set(early)


def test_a_budget_buys_whole_steps():
    result = sajax.run(sajax.kiefer_wolfowitz(0.1, 0.5), bowl, START, 0, budget=20)
    assert (result.steps, result.observations) == (3, 18)
    assert result.trace.observations.tolist() == [6, 12, 18]


def test_results_do_not_depend_on_where_legs_end(monkeypatch):
    expected = run(steps=300)
    monkeypatch.setattr(runner, "CHUNK_SECONDS", 1e-9)
    assert_identical(run(steps=300), expected)


def test_the_summary_leaves_out_a_failed_replication():
    def flaky(x, key):
        return jnp.where(jax.random.bernoulli(key), jnp.nan, x - 1)

    result = sajax.run(sajax.robbins_monro(1.0), flaky, 5.0, 0, steps=1, replications=16)
    keys = (jax.random.fold_in(jax.random.fold_in(jax.random.key(0), r), 0) for r in range(16))
    good = [not jax.random.bernoulli(key) for key in keys]
    assert result.ok.tolist() == good
    assert f"{16 - sum(good)} of 16 met NaN" in result.message
    assert "1 steps, 1 observations in each of 16 replications" in repr(result)
    assert f"mean 1, sd 0 over the {sum(good)} that are ok" in repr(result)


def test_results_of_different_runs_are_pytrees_of_one_structure():
    first, second = run(steps=5), run(steps=5, key=1)
    difference = jax.tree.map(np.subtract, first, second)
    assert_close(difference.params, first.params - second.params)
    assert_identical(pickle.loads(pickle.dumps(first)), first)


@pytest.mark.parametrize(
    ("show", "patience", "shown"),
    [(True, 1e9, True), (False, 0, False), (None, 1e9, False), (None, 0, True)],
)
def test_progress(show, patience, shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    run(steps=500, progress=show)
    out, err = capsys.readouterr()
    assert ("/500" in err, out) == (shown, "")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"steps": None}, ValueError, "one of `steps` and `budget`"),
        ({"budget": 5}, ValueError, "one of `steps` and `budget`"),
        ({"steps": 0}, ValueError, "`steps`"),
        ({"steps": 2.5}, ValueError, "`steps`"),
        ({"steps": 2**31}, ValueError, "the limit is"),
        ({"replications": 0}, ValueError, "`replications`"),
        ({"marks": [11]}, ValueError, "`marks`"),
        ({"marks": [-1]}, ValueError, "`marks`"),
        ({"steps": 10**9, "marks": 10**9}, ValueError, "fewer `marks`"),
        ({"params": [np.inf]}, ValueError, "`params`"),
        ({"key": "seed"}, TypeError, "`key`"),
        ({"optimizer": sajax.spsa}, TypeError, "`optimizer`"),
        ({"oracle": 3}, TypeError, "`oracle`"),
        ({"oracle": lambda x: x}, TypeError, r"A\(params, key\)"),
        ({"record": "params"}, TypeError, "`record`"),
        ({"resume": "folder"}, TypeError, "`resume`"),
        ({"checkpoint": True}, TypeError, "`checkpoint`"),
        ({"checkpoint": "unused", "checkpoint_interval": -1}, ValueError, "`checkpoint_interval`"),
    ],
)
def test_refusals(changes, error, message):
    with pytest.raises(error, match=message):
        run(**({"steps": 10} | changes))


def test_a_checkpoint_under_jit_is_refused(tmp_path):
    with pytest.raises(ValueError, match="under `jit`"):
        jax.jit(lambda x: run(params=x, steps=10, checkpoint=tmp_path))(START)
