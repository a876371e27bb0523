"""A result is right, or it says that it is not."""

import bisect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sajax
from sajax import Status
from sajax.core.health import Health
from tests.catalogue import METHODS
from tests.faults import common
from tests.faults.common import KEY, Bowl, every_method, every_value_method, loop, seeded

# No step size blows these up, or not beyond a ball.
STABLE = ("implicit_least_squares", "implicit_sgd", "second_order_spsa", "truncated_projected")
EXPLICIT = [method for method in METHODS if method.name not in STABLE]


@pytest.mark.parametrize("method", EXPLICIT, ids=str)
def test_divergence_is_reported_while_the_numbers_are_finite_and_after(method):
    ends = [loop(method, Bowl(curvature=1000.0), [1.0, 0.7], n, gain=0.01) for n in range(4, 60)]
    assert any(end.status == Status.DIVERGED and np.isfinite(end.params).all() for end in ends)
    for end in ends:
        assert end.status != Status.OK or np.abs(end.params).max() < 1e6


@pytest.mark.parametrize("method", common.named(*STABLE), ids=str)
def test_a_stable_method_stays_near_or_says_that_it_does_not(method):
    end = loop(method, Bowl(curvature=1000.0), 1.0, 30, gain=0.5)
    assert end.status != Status.OK or np.abs(end.params).max() <= 1


def test_run_and_session_give_the_reason():
    (method,), steep = common.named("spsa"), Bowl(curvature=1000.0)
    result = common.run(method, steep, [1.0, 0.7], gain=0.01, steps=10)
    session, _ = common.session(method, steep, [1.0, 0.7], gain=0.01, steps=10)
    assert not result.ok
    assert not session.ok
    assert np.isfinite([result.params, session.params]).all()
    assert "smaller step size" in result.message
    assert session.status == Status.DIVERGED


def test_run_watches_an_optimizer_from_optax():
    result = sajax.run(optax.sgd(0.0015), lambda x, key: 2000 * x, 1.0, KEY, steps=10, marks=0)
    assert (float(result.params), result.status) == (pytest.approx(1024), Status.DIVERGED)


def test_an_average_that_holds_a_blow_up_is_not_ok_when_the_iterate_is_back():
    whole, tail = common.named("polyak_ruppert", "kesten_tail")
    end = loop(whole, Bowl(curvature=1000.0), 1.0, 2000, gain=0.01)
    assert np.abs(end.params).max() < 1e-3 < 1 < np.abs(end.solution).max()
    assert end.status == Status.DIVERGED
    end = loop(tail, Bowl(curvature=1000.0), 1.0, 2000, gain=0.01)
    assert np.abs(end.solution).max() < 1e-3
    assert end.status == Status.OK


@jax.jit
def share_diverged(sizes):
    def one(health, size):
        return jax.vmap(Health.after)(health, jnp.abs(size)), None

    start = jax.vmap(Health.start, axis_size=sizes.shape[1])()
    return jnp.mean(sajax.status(jax.lax.scan(one, start, sizes)[0]) == int(Status.DIVERGED))


STEP = np.arange(100)[:, None]
SIZES = {
    "normal": (lambda z, other: z, 0, 0),
    "Cauchy": (lambda z, other: z / other, 0, 0.001),
    "sparse": (lambda z, other: z * (other > 1.3), 0, 0),
    "nearly sparse": (lambda z, other: z * np.where(other > 1.3, 1, 1e-4), 0, 0.001),
    "a warm start": (lambda z, other: z * np.where(STEP, 1, 1e-6), 0, 0.002),
    "growing noise": (lambda z, other: z * (1 + STEP) ** 0.5, 0, 0.001),
    "slow growth": (lambda z, other: 1.03**STEP + 1e-3 * z, 1, 1),
    "erratic growth": (lambda z, other: 1.2**STEP * z, 0.999, 1),
    "growth, then collapse": (lambda z, other: 20.0 ** (STEP % 6) * (STEP < 6) + 0 * z, 1, 1),
}


@pytest.mark.parametrize("kind", SIZES)
def test_rates_of_false_alarms_and_of_misses(kind):
    sizes, least, most = SIZES[kind]
    noises = np.random.default_rng(0).normal(size=(2, len(STEP), 10_000))
    assert least <= share_diverged(sizes(*noises).astype(np.float32)) <= most


@every_method
def test_a_nan_stays_in_the_status(method):
    assert loop(method, Bowl(lower=0.9), 1.0, 200).status == Status.NONFINITE


@pytest.mark.parametrize("method", common.named("polyak_ruppert", "spsa"), ids=str)
def test_one_replication_fails_alone(method):
    def eight(upper):
        bowl = Bowl(sigma=1.0, upper=upper)
        return common.run(method, bowl, 0.0, steps=20, replications=8)

    healthy, walls = eight(np.inf), np.linspace(2, 0, 400)
    one_failed = eight(walls[bisect.bisect(walls, False, key=lambda x: not eight(x).ok.all())])
    ok = one_failed.ok
    assert ok.sum() == 7
    assert "1 of 8 met NaN" in str(one_failed)
    np.testing.assert_array_equal(np.array(one_failed.solution)[ok], np.array(healthy.solution)[ok])
    np.testing.assert_array_equal(sajax.status(one_failed.state), one_failed.status)


@every_value_method
def test_the_minimum_on_a_bound_is_found_with_no_probe_outside(method):
    end = loop(method, Bowl(lower=0.5, upper=2.0), 1.5, 3000, gain=0.3, bounds=(0.5, 2.0))
    assert end.status == Status.OK
    np.testing.assert_allclose(end.params, 0.5, atol=0.03)


def inward(bound, sign):
    """The first float32 on the inner side of a bound. The nearest may be outside."""
    single = bound.astype(np.float32)
    is_outside = sign * single < sign * bound
    return np.where(is_outside, np.nextafter(single, np.float32(sign * np.inf)), single)


sides = st.tuples(st.floats(-3, 3), st.sampled_from([1e-3, 0.1, 0.7, 5.0, np.inf]))


@every_method
@seeded(12)
@given(first=sides, second=sides, centre=st.floats(-4, 4), steps=st.integers(1, 30))
def test_no_iterate_solution_or_probe_leaves_any_box(method, first, second, centre, steps):
    lower, lengths = np.transpose([first, second])
    upper, x0 = lower + lengths, lower + np.minimum(lengths, 1) / 2
    bowl = Bowl(centre=centre, sigma=0.01, lower=inward(lower, 1), upper=inward(upper, -1))
    end = loop(method, bowl, x0, steps, gain=0.5, bounds=(lower, upper))
    assert end.status != Status.NONFINITE
    for point in (end.params, end.solution):
        assert np.all((lower <= point) & (point <= upper))


@every_value_method
def test_equal_bounds_pin_a_coordinate(method):
    end = loop(method, Bowl(), [0.5, 1.0], 500, gain=0.5, bounds=([0.5, -9], [0.5, 9]))
    assert (end.status, end.params[0]) == (Status.OK, 0.5)
    assert abs(end.params[1]) < 0.1


def test_estimates_of_zero_stop_nothing():
    def f(x, seed):
        return (x[0] - x[1]) ** 2

    optimizer = common.build(*common.named("spsa"), 0.2)
    session = sajax.Session(optimizer, common.vector([1.0, 0.0]), KEY).run(f, steps=200)
    assert (session.steps, session.ok) == (200, True)
    np.testing.assert_allclose(session.params, 0.5, atol=1e-2)


@pytest.mark.parametrize("method", common.named("spsa", "fabian_growing"), ids=str)
@seeded(10)
@given(budget=st.integers(4, 150), share=st.floats(0, 1), lower=st.floats(-1, 0.9))
def test_the_drivers_agree_at_any_budget_and_point_of_resumption(method, budget, share, lower):
    problem = {"method": method, "bowl": Bowl(), "x0": [1.0, 1.5], "bounds": (lower, 2.0)}
    session, asked = common.session(**problem, budget=budget)
    next_total = sajax.count_observations(method.build(0.1), [0.0, 0.0], session.steps + 1)
    assert len(asked) == session.observations <= budget < next_total
    assert lower <= asked.min() <= asked.max() <= 2
    earlier = common.run(**problem, steps=max(round(share * session.steps), 1))
    result = common.run(**problem, budget=budget, resume=earlier)
    assert (result.steps, result.observations) == (session.steps, session.observations)
    np.testing.assert_allclose(result.params, session.params, atol=1e-5)
    np.testing.assert_allclose(result.params, loop(**problem, steps=result.steps).params, atol=1e-5)
