"""What extragradient and the implicit methods can do that plain steps cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import brentq

import sajax
from sajax import power_schedule, problems

KEY = jax.random.key(0)


def run(optimizer, oracle, x0, steps, **options):
    return sajax.run(optimizer, oracle, x0, KEY, steps=steps, marks=0, **options)


def one_step(optimizer, operator, x):
    updates, _ = optimizer.update(None, optimizer.init(x), x, operator_fn=operator, key=KEY)
    return x + updates


def test_only_double_steps_bring_the_last_iterate_home_on_a_noisy_bilinear_game():
    game, eta = problems.rotation(), power_schedule(1.0, 2 / 3)

    def error(gamma):
        result = run(
            sajax.extragradient(eta, gamma), game.operator, game.x0, 20_000, replications=32
        )
        return game.squared_error(result.params).mean()

    # The mean squared error settles near η / γ + γ, which is above 1 for equal steps.
    assert error(eta) > 0.5
    assert error(power_schedule(1.0, 1 / 3)) < 0.15


def test_both_steps_of_extragradient_are_constrained():
    def operator(z, key):
        return jnp.array([1 + z[1], z[1] - z[0]])

    bounded = sajax.extragradient(0.3, bounds=([0.0, -np.inf], [1.0, np.inf]))
    np.testing.assert_allclose(run(bounded, operator, [0.5, 0.5], 200).params, 0, atol=1e-6)
    for late in (
        sajax.project_box(0.0, 1.0),
        sajax.project(abs),
        sajax.proximal(sajax.prox_l1(1), 0.3),
    ):
        with pytest.raises(ValueError, match="look-ahead"):
            run(optax.chain(sajax.extragradient(0.3), late), operator, [0.5, 0.5], 1)
    with pytest.raises(ValueError, match="without `bounds`"):
        sajax.extragradient(0.3, bounds=(0.0, 1.0), projection=abs)


def test_extragradient_solves_a_matrix_game_round_which_projected_steps_circle():
    game = problems.matrix_game(sigma=0.0)
    plain = sajax.chain(sajax.robbins_monro(0.1), sajax.project(game.projection))
    ahead = sajax.extragradient(0.1, projection=game.projection)
    circling, solved = (run(m, game.operator, game.x0, 1000).params for m in (plain, ahead))
    assert game.squared_error(solved) < 1e-10 < 0.05 < game.squared_error(circling)


def test_extragradient_takes_a_prox():
    optimizer = sajax.extragradient(0.2, 0.5, prox=sajax.prox_l1(1.0))
    x = run(optimizer, lambda x, key: x - jnp.array([3.0, 0.5]), [1.0, 1.0], 300).params
    assert x.tolist() == [pytest.approx(2.0, abs=1e-5), 0.0]


def test_an_observation_that_is_not_finite_is_reported_and_moves_nothing():
    for optimizer in (sajax.extragradient(0.1), sajax.implicit_sgd(0.1, trials=1)):
        result = run(optimizer, lambda x, key: 1 / x, 0.0, 3)
        assert (result.status, float(result.params)) == (sajax.Status.NONFINITE, 0.0)


def test_implicit_steps_survive_a_step_size_that_blows_sgd_up():
    fit, eta = problems.basis_regression(), power_schedule(100.0, 1.0)
    assert not run(sajax.robbins_monro(eta), fit.operator, fit.x0, 10_000).ok
    for optimizer in (sajax.implicit_least_squares(eta), sajax.implicit_sgd(eta, trials=2)):
        result = run(optimizer, fit.operator, fit.x0, 10_000, replications=32)
        # The last step size, 0.01, leaves an error of about η d σ² / 2, with σ² near 0.1.
        assert result.ok.all()
        assert fit.squared_error(result.params).mean() < 0.02


def test_the_implicit_step_solves_its_equation_for_one_row():
    row, x = np.array([0.5, -1.0, 2.0]), jnp.array([1.0, -2.0, 0.5])
    prediction, square = 3.5, 5.25

    def moved(method, link, eta):
        def operator(x, key):
            return link(jnp.sum(jnp.asarray(row) * x)) * jnp.asarray(row)

        return jax.jit(jax.vmap(lambda eta: x - one_step(method(eta), operator, x)))(eta)

    eta = np.array([0.01, 1.0, 1e3, 1e9])
    expected = np.outer(eta * prediction / (1 + eta * square), row)
    np.testing.assert_allclose(
        moved(sajax.implicit_least_squares, lambda z: z, eta), expected, 1e-4
    )

    def equation(t, eta):
        return t - eta / (1 + np.exp(t * square - prediction))

    eta = np.array([0.01, 0.1, 1.0])
    expected = np.outer([brentq(equation, 0, 1, (each,)) for each in eta], row)
    np.testing.assert_allclose(moved(sajax.implicit_sgd, jax.nn.sigmoid, eta), expected, 1e-3)


def test_no_implicit_step_moves_away_from_the_zero_of_any_monotone_operator():
    def distances(key):
        keys = jax.random.split(key, 3)
        root, spin = jax.random.normal(keys[0], (2, 3, 3))
        x, eta = (
            jax.random.normal(keys[1], (3,)),
            10 ** jax.random.uniform(keys[2], (), float, -2, 6),
        )

        def operator(x, key):
            return root.T @ jnp.sinh(root @ x) + 10 * (spin - spin.T) @ x

        after = one_step(sajax.implicit_sgd(eta, trials=6), operator, x)
        return jnp.linalg.norm(x), jnp.linalg.norm(after)

    before, after = jax.jit(jax.vmap(distances))(jax.random.split(KEY, 500))
    assert np.all(after <= before * (1 + 1e-5))
    assert np.median(after / before) < 0.95


def test_implicit_sgd_finds_the_solution_on_a_bound():
    def operator(x, key):
        return jnp.array([2 * x[0] + x[1] + 50, x[0] + 2 * x[1] - 2])

    optimizer = sajax.implicit_sgd(5.0, trials=2, bounds=(0.0, None))
    np.testing.assert_allclose(run(optimizer, operator, [3.0, 3.0], 100).params, [0, 1], atol=1e-3)
