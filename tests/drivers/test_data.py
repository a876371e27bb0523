"""`data=`: every batch is used once and in order, however the run is cut up."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest

import sajax
from sajax.drivers.run import data as reading

ROWS = np.arange(1, 24, dtype=np.float32)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_BLOCK_STEPS", 5)


def oracle(x, key, digest, batch):
    total = sum(jnp.sum(leaf).astype(digest.dtype) for leaf in jax.tree.leaves(batch))
    return x - total.astype(x.dtype), (31 * digest + total) % 65521


def run(data, **options):
    return sajax.run(sajax.robbins_monro(1.0), oracle, 0.0, 0, oracle_state=0, data=data, **options)


def assert_used(result, totals):
    digest = 0
    for total in totals:
        digest = (31 * digest + int(total)) % 65521
    assert (result.steps, np.ravel(result.oracle_state)[-1]) == (len(totals), digest)
    assert (result.trace.steps[-1], np.ravel(result.trace.values)[-1]) == (len(totals), totals[-1])


def reusing_its_array():
    row = np.zeros((), np.float32)
    for value in ROWS:
        row[...] = value
        yield row


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: jnp.asarray(ROWS),
        lambda: pandas.Series(ROWS, ROWS[::-1]),
        lambda: list(ROWS),
        lambda: iter(ROWS),
        reusing_its_array,
        lambda: {"x": ROWS - 1, "y": np.ones(23, np.float32)},
        lambda: ({"x": row - 1, "y": np.float32(1)} for row in ROWS),
    ],
)
def test_data_in_any_form_is_read_to_its_end(make):
    assert_used(run(make()), ROWS)


def test_a_short_last_batch_is_a_step_and_replications_share_the_data():
    batches = np.split(ROWS, range(4, 23, 4))
    assert_used(run(iter(batches), replications=2), list(map(sum, batches)))


def test_steps_end_it_sooner_and_nothing_more_is_read():
    rows = iter(ROWS)
    assert_used(run(rows, steps=12), ROWS[:12])
    assert next(rows) == ROWS[12]
    assert_used(run(iter(ROWS), steps=100), ROWS)


def test_resuming_neither_repeats_nor_skips(tmp_path):
    rows = iter(ROWS)
    first = run(rows, steps=7, checkpoint=tmp_path)
    assert_used(run(iter(ROWS), resume=pickle.loads(pickle.dumps(first))), ROWS)
    assert_used(run(ROWS, resume=first), ROWS)
    assert_used(run(rows, resume=first), ROWS)
    for _ in range(2):
        assert_used(run(iter(ROWS), checkpoint=tmp_path), ROWS)
    with pytest.raises(sajax.CheckpointError, match="from its start"):
        run(ROWS[7:], resume=first)
    with pytest.raises(ValueError, match="read past that result"):
        run(rows, resume=first)
    with pytest.raises(ValueError, match="ended after 3 batches"):
        run(iter(ROWS[:3]), resume=first)


@pytest.mark.parametrize("form", [np.asarray, iter])
def test_a_folder_refuses_an_edit_to_any_row_that_it_used_and_takes_new_ones(tmp_path, form):
    run(ROWS, steps=12, checkpoint=tmp_path)
    for row in (6, 11):
        with pytest.raises(sajax.CheckpointError, match="differs within its first 12 batches"):
            run(form(ROWS + (np.arange(23) == row).astype(np.float32)), checkpoint=tmp_path)
    with pytest.raises(sajax.CheckpointError, match="ended after 7 batches"):
        run(iter(ROWS[:7]), checkpoint=tmp_path)
    later = np.concatenate([ROWS[:12], ROWS])
    assert_used(run(form(later), checkpoint=tmp_path), later)


def test_an_error_in_the_oracle_shows_the_shape_of_its_batch():
    with pytest.raises(ValueError, match=r"batch had shape \(\).*reshape"):
        sajax.run(sajax.robbins_monro(1.0), lambda x, key, rows: rows @ rows, 0.0, 0, data=ROWS)


@pytest.mark.parametrize("form", [np.array, iter])
def test_integers_that_would_wrap_round_are_refused(form):
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="`data` holds 1700000000000, which int32 cannot"):
            run(form([1, 2, 1_700_000_000_000]))
        with pytest.raises(ValueError, match="`oracle_state` holds 4294967296"):
            sajax.run(sajax.robbins_monro(1.0), oracle, 0.0, 0, oracle_state=2**32, data=ROWS)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_source_that_fails_leaves_a_result_from_which_to_go_on(error):
    def failing():
        yield from ROWS[:13]
        raise error

    rows = failing()
    with pytest.raises(error) as caught:
        run(rows)
    assert error is KeyboardInterrupt or caught.value.result.steps == 13
    with pytest.raises(ValueError, match="Make it anew"):
        run(rows, resume=caught.value.result)
    assert_used(run(iter(ROWS), resume=caught.value.result), ROWS)


def test_the_source_is_read_only_a_block_ahead():
    stream = reading.as_data(iter(ROWS))
    for count in range(0, 23, 5):
        part = stream.part(count, 99)
        stream.read_ahead(part.end, 99)
        stream.read_ahead(part.end, 99)
        assert [each.start for each in stream._parts] == [count, count + 5][: 1 + (count < 20)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (iter([]), "empty"),
        ((ROWS, ROWS[1:]), "same, positive number of rows"),
        (reusing_its_array, "Pass what it returns"),
        (np.ma.masked_equal(ROWS, 9), "masked entries"),
        (iter(np.ma.masked_equal(ROWS, 9)), "masked entries"),
        ("rows.csv", "arrays or an iterable"),
        (["a", "b"], "must hold numbers"),
    ],
)
def test_refusals(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(data)
