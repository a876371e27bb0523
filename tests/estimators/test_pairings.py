"""Every kind of direction works with every stencil, to the stencil's order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sajax

X, WIDTH, DRAWS = np.array([0.3, -0.2]), 1.0, 40_000
SLOPE = np.array([1.0, -0.5])
DIRECTIONS = {
    "coordinates": sajax.coordinates(),
    "some_coordinates": sajax.coordinates(3),
    "signs": sajax.random_signs(),
    "sphere": sajax.sphere(2),
    "gaussian": sajax.gaussian(),
}
# Each with the highest degree of polynomial on which it has no bias.
STENCILS = {
    "one_sided": (sajax.one_sided(), 1),
    "central": (sajax.central(), 2),
    "fabian": (sajax.fabian_design(3), 6),
    "kernel": (sajax.smoothing_kernel(3), 4),
}


def estimates(directions, stencil, width=WIDTH):
    """A function from the coefficients of a polynomial, lowest first, to many estimates."""

    def many(coefficients, keys):
        def f(x, key):
            z = jnp.sum(jnp.asarray(SLOPE) * (x - jnp.asarray(X)))
            return sum(c * z**j for j, c in enumerate(coefficients))

        gradient = sajax.grad(f, sajax.finite_difference(directions, stencil, width))
        return jax.vmap(lambda key: gradient(X, key, 100))(keys)

    keys, compiled = jax.random.split(jax.random.key(0), DRAWS), jax.jit(many)
    return lambda degree: np.asarray(compiled(1.0 * (np.arange(8) <= degree), keys), np.float64)


def bias_in_errors(sample):
    return np.max(np.abs(sample.mean(0) - SLOPE) / (sample.std(0) / DRAWS**0.5 + 1e-5))


@pytest.mark.parametrize("stencil", STENCILS)
@pytest.mark.parametrize("directions", DIRECTIONS)
def test_a_pairing_has_no_bias_to_its_order(directions, stencil):
    stencil, degree = STENCILS[stencil]
    sample = estimates(DIRECTIONS[directions], stencil, 0.4 if directions == "gaussian" else WIDTH)
    assert bias_in_errors(sample(degree)) < 4
    if directions == "coordinates":
        assert bias_in_errors(sample(degree + 1)) > 4


def test_the_growing_design_pairs_with_random_directions():
    assert bias_in_errors(estimates(sajax.random_signs(), sajax.growing_design())(4)) < 4


@pytest.mark.parametrize("order", [1, 3, 5])
def test_a_kernel_has_its_moments(order):
    keys = jax.random.split(jax.random.key(0), 2000)
    draw = jax.jit(jax.vmap(lambda key: sajax.smoothing_kernel(order).draw(key, float)))
    nodes, weights = (np.asarray(part, np.float64)[:, 0] for part in draw(keys))
    # The weights are K(r) / 2, a polynomial, so its moments can be integrated exactly.
    kernel = np.polynomial.Polynomial.fit(nodes, 2 * weights, order, domain=[-1, 1])
    antiderivatives = [(kernel * kernel.identity() ** j).integ() for j in range(order + 3)]
    moments = [(each(1) - each(-1)) / 2 for each in antiderivatives]
    np.testing.assert_allclose(moments[:-1], np.arange(order + 2) == 1, atol=1e-4)
    assert abs(moments[-1]) > 0.05
