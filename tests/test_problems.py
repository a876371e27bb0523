"""The problems' solutions solve them, and their oracles have the means that they state."""

import jax
import numpy as np
import pytest

from sajax import problems

SUITE = problems.suite()
SAMPLED = ["basis_regression", "logistic_regression", "streaming_quantile", "newsvendor"]


def moments(oracle, x, draws=20_000):
    keys = jax.random.split(jax.random.key(0), draws)
    sample = np.asarray(jax.jit(jax.vmap(oracle, (None, 0)))(x, keys), np.float64)
    return sample.mean(0), sample.std(0) / draws**0.5


@pytest.mark.parametrize("name", [*SUITE, *SAMPLED])
def test_no_point_nearby_beats_the_solution(name):
    problem = SUITE[name] if name in SUITE else getattr(problems, name)()
    reach = np.linalg.norm(problem.x0 - problem.solution)
    offsets = np.random.default_rng(0).standard_normal((20, problem.dim)) * reach
    for scale in (1e-5, -1e-5, 0.1):
        assert np.all(problem.regret(problem.solution + scale * offsets) > 0)


def test_jax_and_numpy_compute_the_same_objectives():
    traced = jax.jit(lambda xs: {name: SUITE[name].objective(x) for name, x in xs.items()})
    for name, value in traced({name: problem.x0 for name, problem in SUITE.items()}).items():
        exact = SUITE[name].objective(SUITE[name].x0)
        assert exact.dtype == np.float64
        np.testing.assert_allclose(value, exact, rtol=1e-4)


@pytest.mark.parametrize("name", SAMPLED)
def test_the_oracles_average_to_the_objective_and_to_zero_at_the_solution(name):
    problem = getattr(problems, name)()

    def both(x, key):
        return jax.numpy.append(problem.operator(x, key), problem.value(x, key))

    mean, error = moments(both, problem.solution)
    assert np.all(np.abs(mean - np.append(np.zeros(problem.dim), problem.minimum)) < 4 * error)


def test_the_games_are_at_rest_at_their_solutions():
    for game in (problems.rotation(), problems.matrix_game()):
        np.testing.assert_allclose(game.mean_operator(game.solution), 0, atol=1e-15)
    np.testing.assert_allclose(jax.jit(game.projection)(game.solution + 1), game.solution, 1e-5)
