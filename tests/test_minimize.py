"""The entry points that need no tuning. Most tests share a shape and a budget, to compile once."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from jax.tree_util import Partial
from matplotlib.figure import Figure
from scipy import stats

import sajax
from sajax.automatic.budget import search_budget, trial_pairs
from sajax.automatic.sample_mean import SampleMean
from sajax.automatic.trial import Trial
from sajax.drivers.run.runner import OracleRunner
from tests.drivers import common

BUDGET, COPIES = 2000, 6
START, MINIMUM = np.array([0.0, 3.0]), np.ones(2)
INF = np.inf


def skewed(x):
    """Its minimum is 0, at (1, 1)."""
    with np.errstate(over="ignore"):
        return np.sum(np.exp(x - 1) - x)


class Simulator:
    """Keeps its calls, ignores their seeds, and raises `error` in place of call number `fails`."""

    def __init__(self, objective=skewed, sigma=0.05, fails=None, error=None):
        self.objective, self.sigma, self.fails, self.error = objective, sigma, fails, error
        self.rng, self.points, self.seeds, self.values = np.random.default_rng(0), [], [], []

    def __call__(self, x, seed=None):
        if len(self.values) == self.fails:
            self.fails = None
            raise self.error
        self.points.append(np.copy(x))
        self.seeds.append(seed)
        self.values.append(self.objective(x) + self.sigma * self.rng.standard_normal())
        return self.values[-1]


def external(simulate, x0=START, **options):
    return sajax.minimize_external(simulate, x0, budget=BUDGET, progress=False, **options)


def _oracle(settings, x, key):
    z = x - settings["centre"]
    value = settings["bowl"] * jnp.sum(z**2) + settings["sigma"] * jax.random.normal(key)
    fails = jax.random.uniform(jax.random.fold_in(key, 1)) < settings["failing"]
    return jnp.where(fails | (x[0] < settings["edge"]), jnp.nan, value)


def oracle(**settings):
    """A bowl whose settings are traced, so that all of them share one compiled program."""
    defaults = {"centre": 0, "bowl": 1, "sigma": 0.05, "failing": 0, "edge": -INF}
    return Partial(_oracle, jax.tree.map(np.float64, defaults | settings))


def replicated(f, x0, key=0, budget=300, **options):
    return sajax.minimize(f, x0, key, budget, replications=COPIES, progress=False, **options)


@pytest.fixture(scope="module")
def unbroken():
    simulator = Simulator()
    return external(simulator), simulator


def test_calls_are_counted_and_the_value_is_fresh(unbroken):
    result, simulator = unbroken
    assert result.ok
    assert result.precise is None
    assert result.failures == 0
    assert 0.9 * BUDGET < len(simulator.values) == result.observations <= BUDGET
    searched = result.trace.observations[-1]
    (first, fresh), seeds, points = (
        np.split(np.array(each[searched:]), 2)
        for each in (simulator.values, simulator.seeds, simulator.points)
    )
    assert len(fresh) == len(set(seeds[1]) - set(simulator.seeds[:searched])) >= 10
    assert (seeds[0] == seeds[1]).all()
    assert (points[0] == START).all()
    assert (points[1] == result.solution).all()
    assert result.start_value == pytest.approx(np.mean(first))
    assert result.start_value_error == pytest.approx(stats.sem(first))
    assert result.improvement == pytest.approx(np.mean(first - fresh))
    assert result.improvement_error == pytest.approx(stats.sem(first - fresh))
    assert result.improved
    assert result.value == pytest.approx(np.mean(fresh))
    assert result.value_error == pytest.approx(stats.sem(fresh))


def test_what_it_found(unbroken):
    result, _ = unbroken
    assert result.solution.dtype == result.interval().low.dtype == np.float64
    assert jnp.zeros(1).dtype == jnp.result_type(float)
    assert START.tolist() == [0, 3]
    assert np.abs(result.solution - MINIMUM).max() < 0.05
    assert result.noise == pytest.approx(0.05, rel=0.5)
    assert (result.widths > 0).all()
    low, high = result.interval(0.999)
    assert ((low < MINIMUM) & (high > MINIMUM)).all()
    np.testing.assert_array_equal(result.trace.values[-1], result.solution)
    assert "±" in repr(result)
    assert len(repr(result).splitlines()) == 5
    path = sajax.plot.paths(result, ax=Figure().subplots()).lines[-1].get_xydata()
    np.testing.assert_array_equal(path, result.trace.values)


def test_the_value_is_unbiased_and_its_error_is_right():
    scores = []
    for key in range(6):
        result = replicated(oracle(), START, key)
        scores.append((result.value - jnp.sum(result.solution**2, axis=1)) / result.value_error)
    # 36 draws of Student's t. The least of the observations would score about -8.
    assert abs(np.mean(scores)) < 0.6
    assert 0.7 < np.std(scores) < 1.7
    assert result.improved.all()
    np.testing.assert_allclose(result.improvement, 9, atol=0.01)  # The pairs share their noise.
    assert result.ok.shape == result.noise.shape == (COPIES,)
    assert result.ok.all()
    assert result.widths.shape == result.interval().low.shape == (COPIES, 2)
    assert f"{COPIES} replications" in repr(result)


@pytest.mark.parametrize(("start", "sigma"), [([0.01, 0.01], 0.05), ([0, 0], 0.05), ([0, 0], 0)])
def test_a_start_at_the_minimum_stays_there(start, sigma):
    result = replicated(oracle(sigma=sigma), start)
    assert result.ok.all()
    assert np.abs(result.solution).max() < sigma + 1e-3


def test_a_constant_leaves_the_start():
    result = replicated(oracle(bowl=0, sigma=0), START)
    np.testing.assert_allclose(result.solution, np.tile(START, (COPIES, 1)), atol=1e-6)
    assert not np.any(result.value)
    assert not np.any(result.value_error)
    assert not result.interval().bounded.any()


def test_no_noise_gives_the_minimum():
    result = external(Simulator(sigma=0))
    assert result.ok
    assert np.abs(result.solution - MINIMUM).max() < 1e-4


@pytest.mark.parametrize("settings", [{"failing": 0.01}, {"edge": -0.2}])
def test_failed_observations_are_survived(settings):
    result = replicated(oracle(**settings), [2.0, 2.0])
    assert result.ok.all()
    assert result.failures.sum() > 0
    assert np.isfinite(result.value).all()
    assert np.median(np.abs(result.solution)) < 0.05


def test_failed_observations_are_counted():
    rng = np.random.default_rng(1)
    simulator = Simulator(lambda x: np.nan if x[0] < -0.1 or rng.random() < 0.01 else skewed(x))
    result = external(simulator)
    assert result.failures == np.isnan(simulator.values).sum() > 0
    assert result.ok
    assert np.abs(result.solution - MINIMUM).max() < 0.1
    assert "not finite" in repr(result)


def test_a_simulator_that_always_fails_is_reported():
    result = external(lambda x, seed: np.nan)
    assert result.status == sajax.Status.NONFINITE
    assert not result.ok
    assert np.isnan(result.value)
    assert result.failures == result.observations
    assert not result.interval().bounded


def test_a_search_that_is_still_descending_says_so(unbroken):
    assert unbroken[0].message == "ok"
    result = external(Simulator(lambda x: x[0]))
    assert not result.settled
    assert result.message != "ok"


def test_units_do_not_matter():
    def regret(shift=0.0, scale=1.0, unit=1.0):
        simulator = Simulator(lambda x: shift + scale * skewed(x / unit), 0.05 * scale)
        runs = [external(simulator, unit * (START + 0.5), seed=seed) for seed in range(3)]
        return np.mean([skewed(result.solution / unit) for result in runs])

    plain = regret()
    for change in ({"shift": 1e6}, {"scale": 1e6}, {"unit": 1000.0}):
        assert plain / 3 < regret(**change) < 3 * plain


def test_values_near_a_billion_keep_their_digits():
    result = external(Simulator(lambda x: 1e9 + skewed(x), 0.01))
    assert abs(result.value - 1e9) < 5 * result.value_error < 0.02


def test_a_level_direction_is_no_reason_to_stop():
    result = external(Simulator(lambda x: (x[0] - x[1]) ** 2, 0.01), [1, 0], tolerance=0.1)
    assert abs(np.diff(result.solution)) < 0.05
    assert not result.precise


def test_no_probe_leaves_the_bounds():
    for bounds in [(np.full(2, 0.5), np.full(2, 2.0)), [(0.5, 2), (0.5, 2)]]:
        simulator = Simulator(lambda x: x @ x)
        result = external(simulator, [1, 2], bounds=bounds)
        assert np.min(simulator.points) >= 0.5
        assert np.max(simulator.points) <= 2
        np.testing.assert_allclose(result.solution, 0.5, atol=0.01)


def test_a_float32_start_on_a_bound_is_inside():
    simulator = Simulator()
    external(simulator, np.float32([0.7, 1]), bounds=(np.full(2, 0.7), np.full(2, 2.0)))
    assert np.min(simulator.points) >= 0.7


def test_a_tolerance_stops_early_or_says_that_it_could_not():
    simulator = Simulator(lambda x: np.sum((x - 1) ** 2))
    result = external(simulator, tolerance=0.5)
    assert result.precise
    assert (result.interval().width < 0.5).all()
    assert len(simulator.values) == result.observations < 0.9 * BUDGET
    assert result.trace.steps[-1] == result.steps
    assert not external(simulator, tolerance=1e-9).precise


def test_a_frozen_leaf_under_jit_and_vmap():
    calls = []

    def solve(b):
        def f(params, key):
            jax.debug.callback(calls.append, params["b"] + 0 * params["a"])
            return (params["a"] - params["b"]) ** 2

        start, mask = {"a": 0.0, "b": b, "c": None}, {"a": True, "b": False, "c": None}
        return sajax.minimize(f, start, 0, budget=200, mask=mask)

    unoptimised = {"xla_backend_optimization_level": 0}  # It runs for far less than it compiles.
    result = jax.jit(jax.vmap(solve), compiler_options=unoptimised)(jnp.array([1.0, 2.0]))
    np.testing.assert_allclose(result.solution["a"], [1, 2], atol=1e-2)
    jax.effects_barrier()
    assert sorted(map(float, calls)) == [1] * result.observations + [2] * result.observations
    assert result.ok.all()
    assert result.observations <= 200
    assert result.improved.all()
    np.testing.assert_allclose(result.improvement, [1, 4], atol=1e-2)


def test_an_executor_changes_nothing_but_the_default_of_workers():
    def simulate(x, seed):
        return skewed(x) + 0.05 * np.sin(seed)

    with ThreadPoolExecutor(3) as pool:
        parallel, serial = external(simulate, executor=pool, workers=1), external(simulate)
    assert parallel.value == serial.value
    assert (parallel.solution == serial.solution).all()


@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
@pytest.mark.parametrize("fails", [0, 777, -3])
def test_nothing_paid_for_is_lost(unbroken, error, fails):
    whole, _ = unbroken
    simulator = Simulator(fails=fails % whole.observations, error=error())
    with pytest.raises(error) as caught:
        external(simulator)
    partial = pickle.loads(pickle.dumps(caught.value)).result
    assert partial.observations == len(simulator.values)
    assert_same(external(simulator, resume=partial), simulator, whole)
    with pytest.raises(ValueError, match="`seed`, is 0 there, and 1 here"):
        external(simulator, seed=1, resume=partial)


def test_minimize_goes_on_after_ctrl_c(monkeypatch):
    def interrupted(runner, steps, marks, chunks=OracleRunner.chunks):
        yield from chunks(runner, 5, [])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(OracleRunner, "chunks", interrupted)
        with pytest.raises(KeyboardInterrupt) as caught:
            replicated(oracle(), START)
    assert caught.value.result.steps == 5
    resumed = replicated(oracle(), START, resume=caught.value.result)
    np.testing.assert_array_equal(resumed.value, replicated(oracle(), START).value)


@pytest.mark.parametrize("with_folder", [False, True])
def test_a_finished_search_goes_on_to_a_larger_budget(with_folder, tmp_path):
    def extended(call):
        folder = {"checkpoint": tmp_path / call.__name__} if with_folder else {}
        first = call(300, **folder)
        return call(600, **(folder or {"resume": first}))

    def outside(budget, **options):
        return sajax.minimize_external(simulator, START, 0, budget, progress=False, **options)

    def inside(budget, **options):
        return replicated(oracle(), START, budget=budget, **options)

    simulator = common.Simulator()
    result = extended(outside)
    assert 595 < result.observations == len(simulator.seeds) - 1 <= 600  # One checks the simulator.
    # The first trial is paid for, so the search is that of a budget with so much less.
    np.testing.assert_array_equal(result.solution, outside(600 - 2 * 9).solution)
    common.assert_identical(extended(inside), inside(600))


def test_a_checkpoint_keeps_every_value(tmp_path):
    whole, seeds = external(common.simulate), []

    def simulate(x, seed):
        if len(seeds) in (777, whole.observations - 3):
            seeds.append(None)
            raise ConnectionError
        seeds.append(seed)
        return common.simulate(x, seed)

    for _ in range(2):
        with pytest.raises(ConnectionError):
            external(simulate, checkpoint=tmp_path)
    result = external(simulate, checkpoint=tmp_path)
    assert len(seeds) == whole.observations + 4  # Two failures, and two checks of the simulator.
    assert result.value == whole.value
    common.assert_identical(result, whole)


def assert_same(result, simulator, whole):
    assert len(simulator.values) == result.observations == whole.observations
    assert result.value == whole.value
    np.testing.assert_array_equal(result.trace.values, whole.trace.values)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"budget": 3}, "`budget` is 3"),
        ({"budget": None}, "budget"),
        ({"bounds": (1, 0)}, "bounds"),
        ({"bounds": (1, 2)}, "x0"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments_are_named(options, named):
    options = {"budget": BUDGET} | options
    with pytest.raises(ValueError, match=named):
        sajax.minimize_external(Simulator(fails=0, error=AssertionError()), START, **options)
    with pytest.raises(ValueError, match=named):
        sajax.minimize(oracle(), START, 0, **options)


def test_the_value_never_overdraws_the_budget():
    for budget in [*range(5, 1200), 99_999, 10**5, 10**9]:
        assert 4 <= 2 * trial_pairs(search_budget(budget)) <= budget - search_budget(budget)


@pytest.mark.parametrize(
    ("values", "value", "error", "failures"),
    [
        ([1, np.nan, 3, -INF], 2, 1, 2),
        ([3e30, 5e30], 4e30, 1e30, 0),
        ([2**23 + 1, 2**23 + 3] * 50, 2**23 + 2, 99**-0.5, 0),
        ([2**23 + 1, 2**23 + 2] * 50, 2**23 + 2, (0.25 / 99 + 0.25) ** 0.5, 0),
        ([5, np.nan], 5, INF, 1),
        ([], np.nan, INF, 0),
    ],
)
def test_the_estimate_in_float32(values, value, error, failures):
    estimate = SampleMean.of(np.array(values, np.float32))
    np.testing.assert_allclose([estimate.value, estimate.error], [value, error], rtol=2e-7)
    assert estimate.failures == failures
    assert estimate.status_code() == sajax.Status.OK


def test_a_search_that_did_harm_returns_the_start():
    simulator = Simulator(lambda x: skewed(x) * (1 if len(simulator.values) < 280 else -1))
    result = sajax.minimize_external(simulator, START, budget=300)
    np.testing.assert_allclose(result.params, MINIMUM, atol=0.2)
    np.testing.assert_array_equal(result.solution, START)
    assert result.value == result.start_value == pytest.approx(-skewed(START), abs=0.1)
    assert (result.improvement, result.improvement_error) == (0, 0)
    assert result.message == "ok, but no improvement was found, so the solution is the start"
    assert not any([result.improved, result.settled, result.interval().bounded])


def test_noise_alone_shows_no_improvement():
    result = replicated(oracle(bowl=0), START)
    assert not result.improved.any()
    assert result.message.endswith("6: no improvement was found that stands out from the noise")


def test_each_replication_has_its_own_trial_under_jit():
    def judge(start, found, solution):
        trial = Trial.of(start, found)
        return trial.is_better, trial.is_worse, trial.choose(-jnp.ones(2), solution)

    noise, one_outlier = np.resize([0.1, -0.1], 10), np.r_[np.ones(9), 100]
    gains = np.array([1 + noise, noise, noise - 1, -one_outlier, np.nan * noise])
    better, worse, chosen = jax.jit(jax.vmap(judge))(gains, np.zeros((5, 10)), jnp.ones((5, 2)))
    assert better.tolist() == [True, False, False, False, True]
    assert worse.tolist() == [False, False, True, True, False]
    assert chosen[:, 1].tolist() == [1, 1, -1, -1, 1]


def test_bounds_with_two_readings_are_refused():
    with pytest.raises(ValueError, match=r"may be \[lower, upper\] or"):
        external(Simulator(), [0.5, 2.5], bounds=[(0, 1), (2, 3)])


def through_scipy(fun, x0=START, options=None, **arguments):
    options = {"disp": False, **(options or {})}
    return scipy.optimize.minimize(fun, x0, method=sajax.scipy_method, options=options, **arguments)


def test_scipy_gets_what_minimize_external_finds(unbroken):
    whole, _ = unbroken
    simulator, seen = Simulator(), []
    result = through_scipy(simulator, options={"maxfev": BUDGET}, callback=seen.append)
    assert isinstance(result, scipy.optimize.OptimizeResult)
    assert result.success
    assert (result.fun, result.nfev) == (whole.value, len(simulator.values))
    assert result.nit == len(seen)
    assert (seen[-1] == result.x).all()


@pytest.mark.parametrize(
    "bounds", [[(None, 0.5), (2, None)], scipy.optimize.Bounds([-INF, 2], [0.5, INF])]
)
def test_scipy_bounds_and_args(bounds):
    simulator = Simulator()
    result = through_scipy(lambda x, a: a * simulator(x), args=(2.0,), bounds=bounds)
    np.testing.assert_allclose(result.x, [0.5, 2], atol=0.02)
    assert all(x <= 0.5 and y >= 2 for x, y in simulator.points)


def test_scipy_callbacks_are_paid_for_and_can_stop():
    def third_stops(intermediate_result):
        assert intermediate_result.fun == pytest.approx(skewed(intermediate_result.x), abs=0.25)
        if intermediate_result.nit == 3:
            raise StopIteration

    result = through_scipy(Simulator(), callback=third_stops)
    assert (result.nit, result.status, result.success) == (3, 99, False)
    simulator = Simulator()
    result = through_scipy(simulator, callback=lambda intermediate_result: None)
    assert result.success
    assert len(simulator.values) == result.nfev <= BUDGET


def test_scipy_limits_and_tolerance():
    assert through_scipy(Simulator(), options={"maxiter": 5}).nit == 5
    assert through_scipy(Simulator(lambda x: x @ x), tol=0.5).success
    result = through_scipy(Simulator(), tol=1e-9)
    assert not result.success
    assert "tol" in result.message


def test_scipys_cache_for_gradients_does_not_repeat_the_noise():
    simulator = Simulator()
    result = through_scipy(lambda x: (simulator(x), x), jac=True)
    assert result.nfev == len(simulator.values)
    assert result.fun_error > 0


def test_scipy_constraints_are_refused_and_typos_noticed():
    with pytest.raises(ValueError, match="constraints"):
        through_scipy(Simulator(), constraints={"type": "eq", "fun": np.sum})
    with pytest.warns(scipy.optimize.OptimizeWarning, match="bugdet"):
        through_scipy(Simulator(), options={"bugdet": 10})
