"""float32 and narrower types give the right result, or a status that says why they cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sajax
from sajax import Status
from sajax.drivers.plan import MOST_STEPS
from sajax.estimators.designs import GrowingStep, GrowingWidth
from tests.faults import common
from tests.faults.common import KEY, Bowl, every_method, every_value_method, loop, seeded

CENTRAL = sajax.coordinates(), sajax.central()


def descend(optimizer, oracle, x0, steps, keyword=None):
    def one(count, pair):
        return common.step(keyword, optimizer, oracle, KEY, count, *pair)

    return jax.jit(lambda x: jax.lax.fori_loop(0, steps, one, (x, optimizer.init(x))))(x0)


@every_method
def test_steps_below_the_spacing_of_the_floats_add_up_as_they_do_near_zero(method):
    spacing, centre = np.spacing(np.float32(64)), 64.0
    near, far = (loop(method, Bowl(centre=c), c + 0.125, 3000, gain=5e-5) for c in (0.0, centre))
    assert np.abs(near.params - 0.125).min() > 6 * spacing
    np.testing.assert_allclose(far.params - centre, near.params, atol=2 * spacing)
    np.testing.assert_allclose(far.solution - centre, near.solution, atol=2 * spacing)


def test_steps_of_one_over_n_do_not_freeze_at_a_root_of_100():
    steps, optimizer = 100_000, sajax.robbins_monro(sajax.power_schedule(0.5, 1))
    x, _ = descend(optimizer, lambda x, key: x - 100, jnp.float32(99), steps)
    exact = 100 - np.prod(1 - 0.5 / np.arange(1, steps + 1))
    assert abs(float(x) - exact) <= np.spacing(np.float32(100))


@pytest.mark.parametrize(
    ("dtype", "root", "gain"), [(jnp.bfloat16, 3.0, 0.001), (jnp.float16, 0.001, 0.001)]
)
def test_narrow_parameters_keep_converging(dtype, root, gain):
    x, _ = descend(sajax.robbins_monro(gain), lambda x, key: x - root, jnp.zeros((), dtype), 3000)
    assert x.dtype == dtype
    assert float(x) == pytest.approx(root * (1 - (1 - gain) ** 3000), rel=0.01)


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_slopes_beyond_the_range_of_float16_reach_the_step(scale):
    def f(x, key):
        return scale * jnp.sum((x.astype(jnp.float32) - 1) ** 2)

    def gradient(x, key):
        return 2 * scale * (x.astype(jnp.float32) - 1)

    x0, gain = jnp.zeros(1, jnp.float16), 0.25 / scale
    x, _ = descend(sajax.spsa(gain, 0.5), f, x0, 20, "value_fn")
    result = jax.jit(lambda x: sajax.run(sajax.robbins_monro(gain), gradient, x, 0, steps=20))(x0)
    assert float(x[0]) == float(result.params[0]) == 1


def test_an_optimizer_behind_an_estimator_gets_a_state_of_float32(lenient):
    optimizer = sajax.zeroth_order(sajax.finite_difference(*CENTRAL, 0.5), optax.adam(0.1))
    x0 = jnp.zeros(1, jnp.float16)  # At a slope of 0, Adam in float16 divides 0 by 0.
    x, state = descend(optimizer, lambda x, key: jnp.sum(x**2), x0, 3, "value_fn")
    assert (x.dtype, float(x[0]), state.inner[0].nu.dtype) == (jnp.float16, 0, jnp.float32)


def test_float64_gradients_beyond_the_range_of_float32_are_finite():
    with jax.enable_x64(True):
        x, state = descend(sajax.robbins_monro(0.5e-60), lambda x, key: 1e60 * x, jnp.ones(1), 3)
        assert (float(x[0]), sajax.status(state)) == (pytest.approx(0.125), Status.OK)


@jax.jit
def slope_of_the_identity(x, width, lower, upper):
    estimator = sajax.finite_difference(*CENTRAL, width, bounds=(lower, upper))
    return sajax.grad(lambda x, key: x, estimator, return_status=True)(x, KEY)


@pytest.mark.parametrize("x", [1e5, 3e5, -1e20])
def test_a_width_below_the_resolution_is_widened_and_reported(x):
    slope, status = slope_of_the_identity(np.float32(x), 0.01, -np.inf, np.inf)
    assert (float(slope), int(status)) == (1, Status.UNRESOLVED)


@pytest.mark.parametrize("x", [0.0, 1.0])
def test_the_slope_at_a_bound_is_whole(x):
    slope, status = slope_of_the_identity(np.float32(x), 0.25, 0.0, 1.0)
    assert (float(slope), int(status)) == (1, Status.OK)


@every_value_method
def test_differences_that_drown_in_the_values_are_reported(method):
    assert loop(method, Bowl(level=1e8), 1.0, 50).status == Status.UNRESOLVED
    assert loop(method, Bowl(level=100.0), 1.0, 50).status == Status.OK


@every_value_method
def test_equal_values_at_a_symmetric_minimum_or_on_a_constant_are_no_fault(method):
    for bowl in (Bowl(), Bowl(level=100.0), Bowl(curvature=0.0, level=100.0)):
        end = loop(method, bowl, 0.0, 50)
        assert end.status == Status.OK
        np.testing.assert_allclose(end.params, 0, atol=0.05)


def test_run_reports_a_level_that_a_session_takes_off():
    (method,) = common.named("spsa")
    bowl = Bowl(level=1e8)
    assert "resolution" in common.run(method, bowl, 1.0, steps=50).message
    session, _ = common.session(method, bowl, 1.0, steps=50)
    assert session.ok
    np.testing.assert_allclose(session.params, loop(method, Bowl(), 1.0, 50).params, atol=1e-5)


def test_gains_and_averages_hold_at_the_last_step():
    counts = jnp.array([46_341, MOST_STEPS - 1, MOST_STEPS], jnp.int32)
    for schedule in (GrowingStep(1), GrowingWidth(1), *sajax.spall_gains(1, 1, MOST_STEPS)):
        gains = np.asarray(jax.jit(schedule.__call__)(counts))
        assert np.all((gains > 0) & (gains < 2))
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(1, 1), "uniform")
    late = optax.tree.set(optimizer.init(1.0), count=counts[-1])
    update, state = jax.jit(optimizer.update)(1.0, late, 2.0)
    assert float(update) == pytest.approx(-(2.0**-31))
    assert float(sajax.averaged_params(state)) == pytest.approx(1)


def test_counts_go_past_two_to_the_31():
    optimizer = sajax.kiefer_wolfowitz(0.1, 0.1)
    assert sajax.count_observations(optimizer, np.zeros(4000), 300_000) == 2_400_000_000


@jax.jit
def projected_and_averaged(box, params, updates):
    optimizer = sajax.chain(box, sajax.average())

    def one(pair, update):
        update, state = optimizer.update(update, pair[1], pair[0])
        x = optax.apply_updates(pair[0], update)
        return (x, state), (x, sajax.solution(state, x))

    return jax.lax.scan(one, (params, optimizer.init(params)), updates)[1]


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.float16])
@seeded(30)
@given(lower=st.floats(-100, 100), length=st.floats(4, 400), scale=st.sampled_from([1e-5, 1e-2, 1]))
def test_iterates_and_their_average_are_inside_a_box_after_rounding(dtype, lower, length, scale):
    lower, upper = scale * lower, scale * (lower + length)
    rng = np.random.default_rng(0)
    params = np.full(32, (lower + upper) / 2).astype(dtype)
    updates = (scale * length * rng.normal(np.linspace(-3, 3, 32), 1, (50, 32))).astype(dtype)
    for points in projected_and_averaged(sajax.project_box(lower, upper), params, updates):
        points = np.asarray(points, np.float64)
        assert lower <= points.min() < points.max() <= upper
