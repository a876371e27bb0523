"""The experiments on Markov noise, streams and models, at a small size."""

import jax
import numpy as np
import pytest

import sajax
from experiments import one_pass
from experiments import temporal_differences as chains


@pytest.mark.long
def test_intervals_hold_the_exact_values_of_td():
    exact = chains.exact_values()
    covered, unbounded, _ = chains.coverage(chains.td, exact, steps=100_000, replications=100)
    assert covered > 0.88  # Three standard errors, as the coordinates move together.
    assert unbounded < 0.05


@pytest.mark.long
def test_q_learning_finds_the_exact_values():
    exact, options = chains.exact_action_values(), {"steps": 200_000, "oracle_state": 0, "marks": 0}
    optimizer = sajax.polyak_ruppert(sajax.power_schedule(6.0, 0.55, 100), "uniform")
    result = sajax.run(optimizer, chains.q_learning, 0 * exact, 0, **options)
    np.testing.assert_allclose(result.solution, exact, atol=0.1)  # Four standard errors.


@pytest.mark.long
def test_gradient_correction_converges_on_bairds_example_where_td_diverges():
    plain, corrected = (chains.on_baird(x, steps=30_000, replications=4) for x in (False, True))
    assert chains.bellman_error(plain.params["slow"]).min() > 100
    assert corrected.ok.all()
    assert chains.bellman_error(corrected.params["slow"]).max() < 0.05


@pytest.mark.long
def test_an_mcmc_kernel_as_the_state_gives_the_maximum_likelihood(lenient):
    from experiments import random_effects

    x, y = random_effects.simulate(groups=20)
    result = random_effects.fit(x, y, steps=10_000)
    np.testing.assert_allclose(result.solution, random_effects.reference(x, y), atol=0.02)


def test_one_pass_agrees_with_a_loop_of_scans():
    ours, by_hand = (
        fit(one_pass.batches(10_000, 10)) for fit in (one_pass.with_sajax, one_pass.by_hand)
    )
    np.testing.assert_allclose(ours, by_hand, atol=1e-4)


def test_a_network_with_dropout_and_batch_statistics_learns_without_gradients(lenient):
    pytest.importorskip("flax.nnx", exc_type=ImportError)  # It can lag behind the newest JAX.
    from experiments import digits

    model, accuracy = digits.train(digits.without_gradients, digits.cross_entropy, steps=200)
    _, normalise, _, dropout, _ = model.layers
    assert accuracy > 0.7
    assert dropout.rngs.count[...] == 200
    assert np.abs(normalise.mean[...]).max() > 0.1


def test_solve_takes_a_state():
    exact = chains.exact_values()
    result = sajax.solve(chains.td, 0 * exact, 0, 50_000, oracle_state=0)
    low, high = interval = result.interval(0.999)
    assert interval.bounded
    assert np.all((np.asarray(low) <= exact) & (exact <= np.asarray(high)))
    assert np.max(interval.width) < 0.4  # It would be 0.8 if the chain moved once a step.


def residual(x, key, row):
    return x - row


def test_solve_takes_data_and_then_refuses_a_derivative():
    rows = np.random.default_rng(0).normal(5, 1, 2000)

    def mean(data, **options):
        return sajax.solve(residual, 0.0, 0, data=data, **options)

    result = mean(iter(rows))
    assert (result.steps, bool(result.ok)) == (2000, True)
    assert abs(result.solution - rows.mean()) < 0.02  # The mean's own standard error.
    with pytest.raises(TypeError, match="no derivative"):
        # The refusal does not depend on the method, and this one is traced sooner.
        jax.eval_shape(jax.grad(lambda rows: mean(rows, method="gradient").solution), rows)


@pytest.mark.parametrize(("budget", "by_data"), [(None, True), (44, True), (39, False)])
def test_solve_asks_for_more_batches_if_the_data_ended_it(budget, by_data):
    """Ten batches take 40 calls."""
    rows = np.random.default_rng(0).normal(1e6, 1, 10)
    result = sajax.solve(residual, 0.0, 0, budget, data=iter(rows))
    assert result.status is sajax.Status.UNSOLVED
    assert ("more and smaller batches" in result.message) == by_data
    assert "budget" not in result.message


def test_solve_vouches_for_no_zero_on_a_few_batches():
    rows = np.random.default_rng(0).normal(0, 1, 10)
    assert sajax.solve(residual, 0.0, 0, data=iter(rows)).status is sajax.Status.UNSOLVED
