"""What a costly simulator needs. Nearly all tests share one problem's shapes, to compile once."""

import dataclasses
import datetime
import pickle
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from matplotlib.figure import Figure

import sajax
from sajax.automatic import deadline
from sajax.automatic.tailoring.evidence import as_evaluations
from sajax.automatic.tailoring.problem import ProblemSpec
from sajax.core.bounds import box_for
from sajax.core.labels import Labels
from sajax.drivers.session import log, runner
from tests.drivers import common

START = {"rate": 1.0, "staff": 10, "stock": 0.0}
PROBLEM = {
    "bounds": {"rate": (1e-6, 1e3), "staff": (0.5, 20.5), "stock": (-np.inf, np.inf)},
    "log": ["rate"],
    "integer": {"staff": True},
    "maximize": True,
}
WORKERS = 3


def profit(x, xp=np):
    """Its maximum is at rate = 0.001 and staff = stock = 3.4, or 3 with whole staff."""
    loss = (xp.log10(x["rate"]) + 3) ** 2 + (x["staff"] - 3.4) ** 2 + (x["stock"] - x["staff"]) ** 2
    return 50 - loss


class Simulator:
    def __init__(self):
        self.calls = []

    def __call__(self, x, seed):
        value = profit(x) + np.random.default_rng([seed, x["staff"]]).normal(0, 0.01)
        self.calls.append((x, seed, value))
        return value


def search(simulate=None, budget=200, **options):
    options = PROBLEM | {"progress": False} | options
    return sajax.minimize_external(simulate or Simulator(), START, budget=budget, **options)


def by_hand(budget=200, **options):
    return sajax.Search(START, budget=budget, **(PROBLEM | options))


def assert_same(first, second):
    common.assert_identical(first, second)
    pd.testing.assert_frame_equal(first.history.to_frame(), second.history.to_frame(), rtol=0)


@pytest.fixture(scope="module")
def serial():
    simulator = Simulator()
    return search(simulator), simulator.calls


@pytest.fixture(scope="module")
def planned():
    return search(workers=WORKERS)


def test_all_is_in_the_users_units_and_sign(serial):
    result, calls = serial
    assert all(type(x["staff"]) is int and 1 <= x["staff"] <= 20 for x, *_ in calls)
    assert all(1e-6 <= x["rate"] <= 1e3 for x, *_ in calls)
    assert result.solution == pytest.approx({"rate": 1e-3, "staff": 3, "stock": 3}, rel=0.05)
    assert type(result.solution["staff"]) is int
    assert result.value == pytest.approx(50 - 0.4**2, abs=0.03)
    assert result.improvement == pytest.approx(result.value - profit(START), abs=0.03)
    assert result.improved
    assert result.trace.values["rate"][-1] == result.solution["rate"]


def test_the_interval_is_in_the_users_units(serial):
    low, high = search(budget=600, resume=serial[0]).interval(0.999)
    assert 0.8e-3 < low["rate"] < 1e-3 < high["rate"] < 1.2e-3
    assert low["staff"] == pytest.approx(3) == high["staff"]
    assert low["stock"] < 3 < high["stock"]


def test_minimize_takes_the_same_settings():
    def f(x, key):
        return jnp.where(x["staff"] % 1 == 0, profit(x, jnp), jnp.nan)

    result = sajax.minimize(f, START, 0, 200, **PROBLEM)
    assert result.failures == 0
    assert result.improved
    found = jax.tree.map(float, result.solution)
    assert found == pytest.approx({"rate": 1e-3, "staff": 3, "stock": 3}, rel=0.05)
    assert not hasattr(result, "history")


def test_many_parameters_in_a_series():
    start = pd.Series(4.0, [f"p{i}" for i in range(70)])
    whole, points = list(start.index[:10]), []

    def simulate(x, seed):
        points.append(x.to_numpy())
        return -np.sum(np.log(points[-1] / 9) ** 2)

    result = sajax.minimize_external(
        simulate, start, budget=1500, log=True, integer=whole, maximize=True, workers=WORKERS
    )
    assert np.min(points) > 0
    assert (np.array(points)[:, :10] % 1 == 0).all()
    assert result.value > result.start_value / 2
    assert (result.solution[whole] > 4).mean() > 0.5
    assert list(result.history.points.columns) == list(start.index)


def test_a_scale_sets_the_first_probes():
    def reach(**options):
        return max(abs(each.point["stock"]) for each in by_hand(**options).ask())

    assert reach(scale={"stock": 1000}, workers=WORKERS) == pytest.approx(
        1000 * reach(scale={"stock": 1}, workers=WORKERS)
    )


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"bounds": (0, None)}, "`rate` has a `log` scale, so its lower bound"),
        ({"log": ["stock"]}, "`stock` has a `log` scale, so it must start"),
        ({"log": ["rat"]}, r"`log` names \['rat'\]"),
        ({"integer": {"staff": 2}}, "`integer` takes True or False"),
        ({"scale": {"staff": 0}}, "`staff` needs a `scale`"),
        ({"bounds": (1.2, 1.8)}, "`staff` is an `integer`, and its `bounds` hold no whole"),
        ({"observed": ([START], [1, 2])}, "1 points and 2 values"),
        ({"observed": ([[1, 2]], [1])}, "no point like `x0`"),
        ({"observed": pd.DataFrame([START | {"profit": 1}])}, "needs `value`"),
        ({"bounds": {"staf": (1, 20)}}, r"`bounds` has the labels \['staf'\]"),
        ({"bounds": {"staff": (20, 1)}}, r"`bounds\['staff'\]` has lower > upper"),
        ({"bounds": {"staff": (1, 5)}}, r"`params\['staff'\]`, the starting point"),
        ({"time_limit": -1}, "time_limit"),
        ({"workers": 0}, "workers"),
        ({"level": 95}, "`level` must lie strictly between 0 and 1"),
    ],
)
def test_nonsense_is_refused_by_name_before_any_call(options, named):
    with pytest.raises(ValueError, match=named):
        search(lambda *_: pytest.fail("called"), **options)


@pytest.mark.parametrize("start", [START, pd.Series(START)])
def test_bounds_by_name_may_leave_parameters_out(start):
    lower, upper = box_for({"staff": (1, 20)}, start).exact
    assert np.hstack(jax.tree.leaves(lower)).tolist() == [-np.inf, 1, -np.inf]
    assert np.hstack(jax.tree.leaves(upper)).tolist() == [np.inf, 20, np.inf]


def test_the_history_has_every_call_in_order(serial):
    result, calls = serial
    points, seeds, values = zip(*calls, strict=True)
    table = pickle.loads(pickle.dumps(result)).history.to_frame()
    assert table[list(START)].to_dict("records") == list(points)
    assert (tuple(table.seed), tuple(table.value)) == (seeds, values)
    assert list(table.kind) == ["search"] * 5 * result.steps + ["trial"] * 12
    np.testing.assert_array_equal(result.history.points["rate"], table.rate)
    assert table.staff.dtype == result.history.points["staff"].dtype == np.int64


def test_a_given_point_that_is_not_whole_is_recorded_as_it_came():
    table = by_hand(observed=([START | {"staff": 2.5}], [np.nan])).result().history.to_frame()
    assert table.staff.tolist() == [2.5]


def test_a_result_or_its_saved_table_serves_as_its_history(serial, tmp_path):
    history, path = serial[0].history, tmp_path / "calls.csv"
    table = history.to_frame()
    pd.concat([table, pd.DataFrame([{"value": 1.0, "kind": "unused"}])]).to_csv(path)
    for observed in (serial[0], table, pd.read_csv(path)):
        rows, values = as_evaluations(observed, START, START)
        np.testing.assert_allclose(rows, history.rows, rtol=1e-9)
        np.testing.assert_allclose(values, history.values, rtol=1e-9)

    start, table = {"value": 0.0}, pd.DataFrame({"value": [1.0], "value_": [2.0]})
    assert [x.tolist() for x in as_evaluations(table, start, start)] == [[[1.0]], [2.0]]


def test_a_series_is_printed_with_its_labels(serial):
    prices = pd.Series(np.arange(14.0), list("abcdefghijklmn"))
    outcome = serial[0].outcome._replace(solution=prices.to_numpy())
    text = repr(dataclasses.replace(serial[0], outcome=outcome, labels=Labels.of(prices)))
    assert "solution['l']  11\n            and 2 more" in text

    interval = dataclasses.replace(serial[0].interval(), low=prices[:2], high={"a": np.array(3.0)})
    assert repr(interval).endswith("low   {'a': 0.0, 'b': 1.0}\n  high  {'a': 3.0}")


def test_the_history_is_thinned_beyond_its_size(serial, monkeypatch):
    monkeypatch.setattr(log, "MOST_BYTES", 60 * 7 * 8)
    thin, whole = search().history, serial[0].history
    assert thin.stride == 4
    kept = (whole.steps % 4 == 0) | (whole.kinds == "trial")
    np.testing.assert_array_equal(thin.values, whole.values[kept])


def test_the_history_outlives_errors_and_extension(tmp_path):
    simulator = Simulator()

    def fragile(x, seed):
        if len(simulator.calls) == 62:
            raise ConnectionError
        return simulator(x, seed)

    with pytest.raises(ConnectionError) as caught:
        search(fragile, 100, checkpoint=tmp_path)
    broken = caught.value.result
    assert (len(broken.history), broken.ok) == (62, False)
    assert "broken off" in broken.message
    search(simulator, 100, resume=broken, checkpoint=tmp_path)
    history = search(simulator, 150, checkpoint=tmp_path).history
    calls = [call for i, call in enumerate(simulator.calls) if i != 96]  # That one is the check.
    assert history.values.tolist() == [value for *_, value in calls]
    assert history.points["stock"].tolist() == [x["stock"] for x, *_ in calls]
    with pytest.raises(sajax.CheckpointError, match="`maximize` is True there"):
        search(maximize=False, checkpoint=tmp_path)


@pytest.mark.parametrize("form", ["history", "stacked", "table", "list"])
def test_a_warm_start_costs_no_budget_and_is_used(serial, form):
    history = serial[0].history
    points = {"stacked": history.points, "table": history.to_frame(), "list": None}.get(form)
    points = [x for x, *_ in serial[1]] if points is None else points
    simulator = Simulator()
    result = search(
        simulator, 20, observed=history if form == "history" else (points, history.values)
    )
    assert len(simulator.calls) == result.observations <= 20
    assert list(result.history.kinds).count("given") == len(history)
    assert profit(result.solution) > 50 - 0.4**2 - 0.05 > profit(search(budget=20).solution)
    assert result.start_value == pytest.approx(profit(START), abs=0.05)


@pytest.mark.parametrize("by_raising", [False, True])
def test_a_callback_stops_with_a_whole_result(serial, by_raising):
    seen = []

    def callback(so_far):
        seen.append(len(so_far.history))
        if so_far.steps == 12 and by_raising:
            raise StopIteration
        return so_far.steps == 12 or len(seen)

    result = search(callback=callback)
    assert seen == list(range(5, 65, 5))
    assert result.ok
    assert result.value == pytest.approx(profit(result.solution), abs=0.05)
    assert result.message.endswith("the callback stopped it")
    np.testing.assert_array_equal(result.history.values[:60], serial[0].history.values[:60])


def test_a_level_in_per_cent_is_refused_wherever_one_is_taken(serial):
    def f(x, key):
        return x * x

    calls = [
        lambda **level: by_hand(**level),
        lambda **level: sajax.scipy_method(lambda x: x @ x, [1.0], **level),
        lambda **level: sajax.minimize(f, 1.0, 0, 100, **level),
        lambda **level: sajax.solve(f, 1.0, 0, 100, **level),
        lambda **level: sajax.run(sajax.robbins_monro(0.1), f, 1.0, 0, steps=1, **level),
        lambda **level: sajax.is_precise(serial[0].state, 1.0, **level),
        serial[0].interval,
    ]
    for call in calls:
        with pytest.raises(ValueError, match="`level` must lie strictly between 0 and 1"):
            call(level=95)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("slow_from", [1000, 62, 81, 91])
def test_a_time_limit_holds_with_a_value_when_calls_slow_down(monkeypatch, slow_from, batched):
    simulator = Simulator()

    def minutes():  # A call takes one, and later two.
        return len(simulator.calls) + max(len(simulator.calls) - slow_from, 0)

    for module in (deadline, runner):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: 60 * minutes()))
    simulate = (lambda *batch: list(map(simulator, *batch))) if batched else simulator
    result = search(simulate, time_limit=datetime.timedelta(minutes=100), batched=batched)
    # A job cannot be cut short, and the last may be the first that is slow.
    assert 88 <= minutes() <= 100 + 6 * (batched and slow_from == 91)
    assert len(simulator.calls) == result.observations == len(result.history)
    assert result.message.endswith("it stopped at the time limit")
    assert result.value == pytest.approx(profit(result.solution), abs=0.05)
    assert search(resume=result).value > 49.5


def test_a_deadline_counts_whole_rounds_of_workers(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(deadline, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    limit, now[0] = deadline.Deadline(105, 0, 8), 50.0  # Five rounds of 10 s, and five to come.
    assert [limit.room(40, reserve) for reserve in (0, 1, 9)] == [40, 32, 24]


def test_the_order_in_which_calls_finish_does_not_matter(planned):
    simulator, rng = Simulator(), np.random.default_rng(0)

    def uneven(x, seed):
        time.sleep(0.001 * rng.lognormal())
        return simulator(x, seed)

    with ThreadPoolExecutor(WORKERS) as pool:
        assert_same(search(uneven, executor=pool), planned)
    assert len(simulator.calls) == planned.observations
    assert profit(planned.solution) > 49.5


def test_a_slow_call_does_not_hold_up_the_others_and_a_failed_one_loses_nothing(planned):
    simulator, others, first = Simulator(), threading.Semaphore(0), threading.Lock()

    def slow_at_first(x, seed):
        if first.acquire(blocking=False):
            assert all(others.acquire(timeout=20) for _ in range(4 * WORKERS))
            raise ConnectionError
        others.release()
        return simulator(x, seed)

    with ThreadPoolExecutor(WORKERS) as pool, pytest.raises(ConnectionError) as caught:
        search(slow_at_first, executor=pool)
    assert caught.value.result.observations == len(simulator.calls) >= 4 * WORKERS
    assert_same(search(simulator, resume=caught.value.result), planned)
    assert len(simulator.calls) == planned.observations


def test_a_batched_simulator_gets_whole_batches(serial):
    simulator, sizes = Simulator(), []

    def batched(points, seeds):
        sizes.append(len(points))
        return list(map(simulator, points, seeds))

    assert_same(search(batched, batched=True), serial[0])
    assert min(sizes) >= 5
    assert sizes[-1] == 12
    with pytest.raises(ValueError, match="needs 5 values"):
        search(lambda points, seeds: [1.0], batched=True)
    found = scipy.optimize.minimize(
        lambda x: np.sum((x - 1) ** 2, axis=1),
        [0.0, 3.0],
        method=sajax.scipy_method,
        options={"budget": 100, "batched": True},
    )
    np.testing.assert_allclose(found.x, 1, atol=0.01)


def test_by_hand_in_any_order_and_over_several_processes(planned, tmp_path):
    simulator, rng = Simulator(), np.random.default_rng(0)
    driver = by_hand(workers=WORKERS, checkpoint=tmp_path)
    while not driver.done:
        questions = driver.ask()
        if len(simulator.calls) in (4, 92, 192):  # The last is amid the final observations.
            driver = by_hand(checkpoint=tmp_path)
            assert "unfinished" in driver.result().message
        chosen = [questions[i] for i in rng.permutation(len(questions))[:4]]
        driver.tell({each.id: simulator(each.point, each.seed) for each in chosen})
    assert_same(driver.result(), planned)
    assert_same(search(checkpoint=tmp_path), planned)


def test_by_hand_stops_at_a_tolerance_where_the_driver_does():
    simulator, driver = Simulator(), by_hand(2000, tolerance=1.0)
    while not driver.done:
        driver.tell({each.id: simulator(each.point, each.seed) for each in driver.ask()})
    assert driver.result().precise
    assert driver.result().observations < 1900
    assert_same(driver.result(), search(budget=2000, tolerance=1.0))


def test_a_late_or_a_foreign_answer_is_refused():
    driver = by_hand()
    old = driver.ask()
    driver.tell({each.id: profit(each.point) for each in old})
    new = driver.ask()
    with pytest.raises(ValueError, match="is not open"):
        driver.tell({new[0].id: 0.0, old[0].id: 0.0})
    with pytest.raises(ValueError, match="not the `id` of a question of this search"):
        by_hand(seed=1).tell(old[0], 0.0)
    with pytest.raises(TypeError, match="one real number"):
        driver.tell(new[0])
    assert driver.ask() == new


def test_lost_samples_are_skipped_and_are_no_failures(tmp_path):
    simulator, lost = Simulator(), []
    driver = by_hand(checkpoint=tmp_path)
    for number in range(200):
        if number in (9, 193):  # Amid a step and amid the trial, each with a skipped question.
            driver = by_hand(checkpoint=tmp_path)
        for question in driver.ask(1):
            if number % 23 == 7:
                lost.append(question)
                driver.skip(question)
            else:
                driver.tell(question, simulator(question.point, question.seed))
    result = driver.result()
    assert (driver.done, result.ok, result.failures) == (True, True, 0)
    assert result.value > 49.5
    table = result.history.to_frame()
    assert table[table.kind == "skipped"].seed.tolist() == [each.seed for each in lost]
    assert len(as_evaluations(table, START, START)[1]) == len(simulator.calls) == len(table) - 9
    with pytest.raises(ValueError, match="give it to `add`"):
        driver.tell(lost[0], 1.0)


def test_a_whole_batch_may_be_lost():
    driver = by_hand()
    driver.skip(each.id for each in driver.ask())
    while not driver.done:
        driver.tell({each.id: profit(each.point) for each in driver.ask()})
    assert driver.result().ok
    assert driver.result().value > 49.5


def test_a_point_that_the_search_could_not_ask_for_is_refused():
    driver = by_hand()
    wrong = {
        "`staff` has `bounds`, so it cannot be 21": {"staff": 21},
        "`staff` is an `integer`, so it cannot be 2.5": {"staff": 2.5},
        "`rate` has a `log` scale": {"rate": 0.0},
        "NaN or infinity": {"stock": np.inf},
        "no point like": {"stok": 1.0},
    }
    for words, change in wrong.items():
        with pytest.raises(ValueError, match=words):
            driver.add(START | change, 1.0)
    with pytest.raises(TypeError, match="one real number"):
        driver.add(START, "1.0")
    assert len(driver.result().history) == 0
    frozen = ProblemSpec.of(START, START, None, mask=dict.fromkeys(START, True) | {"staff": False})
    with pytest.raises(ValueError, match="`staff` is frozen by `mask`"):
        frozen.check_points(np.array([[1.0, 11, 0]]), None)


def test_a_wrong_value_of_ones_own_early_on_is_overcome():
    simulator, driver = Simulator(), by_hand()
    driver.tell({each.id: simulator(each.point, each.seed) for each in driver.ask()})
    driver.add({"rate": 100.0, "staff": 18, "stock": -5.0}, 50.0)
    while not driver.done:
        driver.tell({each.id: simulator(each.point, each.seed) for each in driver.ask()})
    assert profit(driver.result().solution) > 49


def test_a_point_of_ones_own_is_kept_and_followed(tmp_path):
    best = {"rate": 1e-3, "staff": 3, "stock": 3.0}
    by_hand(40, checkpoint=tmp_path).add(best, profit(best))
    driver = by_hand(40, checkpoint=tmp_path)
    while not driver.done:
        (question,) = driver.ask(1)
        if driver.result().observations == 15:
            driver.stop()
            (question,) = driver.ask(1)
        driver.tell(question, profit(question.point))
    result = driver.result()
    assert (result.observations, len(result.history), result.history.kinds[0]) == (19, 20, "given")
    assert result.value > profit(best) - 0.05 > search(budget=19).value


def test_the_picture(serial):
    result = serial[0]
    progress, rate, _, stock = sajax.plot.search(result, figure=Figure()).axes
    assert sum(len(line.get_xdata()) for line in progress.lines[:2]) == result.observations
    assert (rate.get_xlabel(), rate.get_xscale()) == ("rate", "log")
    np.testing.assert_array_equal(rate.collections[0].get_offsets()[:, 1], result.history.values)
    along, fitted = stock.lines[0].get_data()
    np.testing.assert_allclose(fitted, profit(result.solution | {"stock": along}), atol=0.05)


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_picture_sees_through_the_noise_that_a_seed_decides(is_shared):
    """Noise that calls share cancels, and noise that they do not share is averaged."""
    chance = np.random.default_rng(0)

    def simulate(x, seed):
        return profit(x) + (np.random.default_rng(seed) if is_shared else chance).normal(0, 0.3)

    result = search(simulate, budget=100)
    _, rate, _, stock = sajax.plot.search(result, figure=Figure()).axes
    for name, ax in {"rate": rate, "stock": stock}.items():
        along, fitted = ax.lines[0].get_data()
        errors = fitted - profit(result.solution | {name: along})
        assert np.ptp(errors) < (1e-3 if is_shared else 0.6)
        assert abs(errors.mean()) < 0.3
