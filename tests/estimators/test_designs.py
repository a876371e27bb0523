"""Fabian's tables and identities. Equation numbers are his."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sajax
from sajax.estimators import designs

every_design = pytest.mark.parametrize("m", range(1, 9))


@pytest.mark.parametrize(
    ("nodes", "weights", "counts_1", "counts_4"),
    [
        ([1], [1 / 2], [1], [4]),
        ([1 / 2, 1], [4 / 3, -1 / 6], [2, 1], [8, 1]),
        ([0.309016994, 0.809016994, 1], [2.094427191, -0.305572809, 0.1], [3, 1, 1], [11, 2, 1]),
        (
            [0.222520934, 0.623489802, 0.900968868, 1],
            [2.885095623, -0.367488075, 0.175987730, -0.071428571],
            [4, 1, 1, 1],
            [14, 2, 1, 1],
        ),
    ],
)
def test_tables(nodes, weights, counts_1, counts_4):
    design = sajax.fabian_design(len(nodes))
    assert_allclose(design.nodes, nodes, rtol=0, atol=1e-9)
    assert_allclose(design.weights, weights, rtol=0, atol=1e-9)
    assert design.counts.tolist() == counts_1
    assert sajax.fabian_design(len(nodes), 4).counts.tolist() == counts_4


@every_design
def test_weights_solve_the_moment_equations(m):
    """(2.3.6)."""
    design = sajax.fabian_design(m)
    moments = [design.nodes ** (2 * j - 1) @ design.weights for j in range(1, m + 1)]
    assert_allclose(moments, [0.5] + [0] * (m - 1), atol=1e-13)


@every_design
def test_sums_of_shares_and_nodes(m):
    """(2.5.1)."""
    design = sajax.fabian_design(m)
    assert_allclose(design.shares.sum(), 1)
    assert_allclose(np.sum(design.weights**2 / design.shares), (2 * m - 1) ** 2 / 4)
    assert_allclose(np.sum(design.nodes**-2), 2 * m * (m - 1) + 1)


@every_design
def test_bounds_on_variance_and_cost(m):
    """(2.5.2)."""
    for k in range(1, 40):
        design = sajax.fabian_design(m, k)
        assert np.sum(design.weights**2 / design.counts) <= (2 * m - 1) ** 2 / (4 * k * m) + 1e-12
        assert k * m <= design.counts.sum() <= (k + 1) * m


def test_rounding_does_not_push_a_whole_count_up():
    assert sajax.fabian_design(2, 9).counts.tolist() == [16, 2]
    for k in range(1, 200):  # With two pairs the shares are 8/9 and 1/9.
        assert sajax.fabian_design(2, k).counts.tolist() == [-(-16 * k // 9), -(-2 * k // 9)]


def slope_estimate(function, design, width):
    return sajax.grad(function, sajax.finite_difference(sajax.coordinates(), design, width))


@pytest.mark.parametrize("m", [1, 2, 3, 4])
def test_exact_up_to_degree_2m_and_no_further(m):
    def power(x, key, degree):
        return (x + 0.5) ** degree

    degrees = np.arange(2 * m + 2.0)
    estimate = slope_estimate(power, sajax.fabian_design(m, 2), width=1.0)
    slopes = jax.jit(jax.vmap(lambda degree: estimate(0.0, 0, 0, degree)))(degrees)
    errors = np.abs(np.asarray(slopes) - degrees * 0.5 ** (degrees - 1))
    assert errors[:-1].max() < 1e-4
    assert errors[-1] > 1e-2


@pytest.mark.parametrize(
    ("m", "k", "factor"), [(1, 1, 1 / 4), (2, 4, 2 / 9 + 1 / 36), (3, 1, 1.565583)]
)
def test_variance_formula(m, k, factor):
    """(2.3.5): each coordinate has the variance 2σ² Σ (v² / n) / c², and they are independent."""
    sigma, width, draws = 0.7, 0.3, 20_000
    estimate = slope_estimate(
        lambda x, key: sigma * jax.random.normal(key), sajax.fabian_design(m, k), width
    )
    keys = jax.random.split(jax.random.key(0), draws)
    slopes = jax.jit(jax.vmap(lambda key: estimate(jnp.zeros(2), key)))(keys)
    relative = np.cov(np.asarray(slopes).T) / (2 * sigma**2 * factor / width**2)
    assert_allclose(relative, np.eye(2), atol=4 * np.sqrt(2 / draws))


def test_table_of_growing_schedules():
    n, s, a, c = np.transpose(
        [
            (1, 1.098612289, 0.553779905, 1.846690471),
            (3, 1.098612289, 0.184593302, 1.421407789),
            (8, 2.079441542, 0.115625206, 0.868659302),
            (16, 2.718806807, 0.0628068183, 0.784115667),
            (5503, 3.999969958, 2.20128123e-4, 0.400745628),
            (5504, 4.000015154, 2.20088668e-4, 0.400740435),
            (100_000, 4.711710715, 1.25026412e-5, 0.334372597),
        ]
    )
    assert_allclose(designs.smoothness(n, np), s, rtol=1e-9)
    assert_allclose(designs.GrowingStep(2.0)(n - 1), 2 * a, rtol=2e-6)
    assert_allclose(designs.GrowingWidth(3.0)(n - 1), 3 * c, rtol=2e-6)


def test_width_has_the_exponent_that_the_proof_needs():
    """(3.1.1): a_n² s_n / c_n² = a² / (n q(n)), up to the last step that int32 can count."""
    n = np.array([16, 100, 5504, 1e5, 1e7, 2**31 - 1, 2**31])
    s, psi = np.log(n) / np.log(np.log(n)), np.log(np.log(n)) ** 0.25
    q = (n / s) ** (s / (s + 1)) / psi**4
    count = (n - 1).astype(np.int32)
    a, c = np.float64([designs.GrowingStep(0.5)(count), designs.GrowingWidth(1.0)(count)])
    assert_allclose(a**2 * s / c**2, 0.5**2 / (n * q), rtol=1e-5)


def test_steps_at_which_the_design_grows():
    stages = sajax.growing_design(replicates=3).stages()
    assert [count + 1 for count in stages] == [1, 8, 5504, 24_128_092]
    assert [(x.pairs, x.replicates) for x in stages.values()] == [(1, 3), (2, 3), (3, 3), (4, 3)]


@pytest.mark.parametrize("bad", [0, -1, 1.5, None])
def test_bad_sizes_are_named(bad):
    with pytest.raises(ValueError, match="`pairs`"):
        sajax.fabian_design(bad)
    with pytest.raises(ValueError, match="`replicates`"):
        sajax.growing_design(bad)
