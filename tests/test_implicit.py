"""Derivatives of what `solve` and `minimize` find, against their formulas."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import sajax
from sajax.automatic.implicit import rule
from sajax.core import compiling
from sajax.core.bounds import Box, as_box

KEY = jax.random.key(0)
# The derivative does not depend on the method, and this one compiles sooner.
solve = functools.partial(sajax.solve, method="gradient")


def jit(function):
    return jax.jit(function, compiler_options=compiling.cpu_options(compiling.less_effort()))


def normal(key, shape=()):
    return jax.random.normal(key, shape)


def test_a_smooth_root_has_its_first_and_second_derivatives():
    """E exp(x + Z / 2) = θ at x = log θ - 1/8."""

    def root(theta):
        return solve(lambda x, key: jnp.exp(x + normal(key) / 2) - theta, 0.0, KEY, 4000).solution

    first, second = jit(jax.value_and_grad(jax.grad(root)))(2.0)
    # The solution and the derivative's own sample each have an error of 0.53 / √4000.
    np.testing.assert_allclose([first, second], [1 / 2, -1 / 4], rtol=0.05)


def test_a_derivative_may_be_taken_at_a_python_number():
    def root(level):
        return sajax.solve(lambda x, key: x - level + normal(key), 0.0, 0, 100).solution

    _, slope = jax.eval_shape(lambda: jax.jvp(root, (2.0,), (1.0,)))
    assert slope.dtype == jnp.result_type(float)


def test_a_quantile_has_its_derivatives_although_each_sample_has_none():
    def quantile(location, scale, level):
        def above(x, key):
            return jnp.where(x > location + scale * normal(key), 1.0, 0.0) - level

        return solve(above, 0.0, KEY, 33_000).solution

    point = stats.norm.ppf(0.9)
    found = jit(jax.grad(quantile, (0, 1, 2)))(50.0, 3.0, 0.9)
    # About 3,500 samples cross, which is an error of 2%, and the width adds as much.
    np.testing.assert_allclose(found, [1, point, 3 / stats.norm.pdf(point)], rtol=0.08)


def test_bounds_and_frozen_leaves_pass_their_derivatives_on_in_each_replication():
    """With x₀ held at the bound b, the second equation gives x₁ = (θ c - b) / 2."""

    def solution(theta, bound, frozen):
        def operator(params, key):
            x = params["x"]
            field = jnp.stack([x[0] + x[1] + 5, x[0] + 2 * x[1] - theta * params["c"]])
            return {"x": field + 0.1 * normal(key, (2,)), "c": params["c"]}

        start, lower = {"x": jnp.ones(2), "c": frozen}, {"x": jnp.stack([bound, -9.0]), "c": -9.0}
        options = {"mask": {"x": True, "c": False}, "replications": 2}
        found = solve(operator, start, KEY, 300, (lower, None), **options).solution
        return jnp.column_stack([found["x"], found["c"]])

    found = jnp.stack(jit(jax.jacfwd(solution, (0, 1, 2)))(2.0, 0.5, 3.0), 1)
    np.testing.assert_allclose(found, [[[0, 1.5, 0], [1, -0.5, 0], [0, 1, 1]]] * 2, atol=1e-4)


def test_many_coordinates_and_many_inputs_need_no_matrix(monkeypatch):
    monkeypatch.setattr(rule, "_MOST_DENSE", 10)
    slopes = jnp.linspace(1.0, 3.0, 40)

    def total(targets):
        def gradient(x, key):
            return slopes * x - targets + normal(key, x.shape)

        return solve(gradient, jnp.zeros(40), KEY, 256).solution.sum()

    np.testing.assert_allclose(jit(jax.grad(total))(jnp.ones(40)), 1 / slopes, rtol=1e-3)


def test_the_memory_of_a_derivative_does_not_grow_with_the_budget():
    def size(budget):
        def root(theta):
            operator = lambda x, key: x - theta + normal(key, (3,))  # noqa: E731
            return solve(operator, jnp.zeros(3), KEY, budget).solution[0]

        return jit(jax.grad(root)).lower(1.0).compile().memory_analysis().temp_size_in_bytes

    assert size(10**8) < 1.5 * size(10**5)


class Probed(NamedTuple):
    widths: jax.Array


@sajax.pytree
class Stay:
    """Stands for a search that ends where it starts. The real one takes long to compile."""

    box: Box | None

    def init(self, params):
        return Probed(jnp.full_like(params, 0.5))

    def update(self, updates, state, params, *, key, observe, **_):
        observe.values(sajax.Probes((1, 1), lambda *_: params, lambda row, _: row, key))
        return optax.tree.zeros_like(params), state


def test_minimize_is_differentiated_without_its_search():
    def minimiser(theta):
        return sajax.minimize(lambda x, key: (x - theta) ** 2, 0.0, KEY, 200).solution

    assert jax.eval_shape(jax.grad(minimiser), 1.0).shape == ()


def test_a_maximiser_keeps_its_whole_numbers():
    def maximiser(theta):
        def f(x, key):
            """With x₀ held at 3, it is highest at x₁ = 3 θ. x₂ is pushed against its bound."""
            return x[2] - (x[0] - theta) ** 2 - (x[1] - theta * x[0]) ** 2

        method = sajax.as_transform(Stay(as_box((None, np.array([9.0, 9.0, 1.0])))))
        options = {"mask": None, "minimises": True, "budget": 50, "sign": -1}
        whole, start = np.array([True, False, False]), [3.0, 6.0, 0.999]
        return rule.run_implicitly(method, f, start, KEY, whole=whole, **options).solution

    np.testing.assert_allclose(jit(jax.jacfwd(maximiser))(2.0), [0, 3, 0], atol=1e-4)


@pytest.mark.parametrize("kind", ["smooth, on a bound", "jumping"])
def test_a_minimiser_has_its_derivative(kind):
    def smooth(theta, x, key):
        """With x₀ held at 0, it is least at x₁ = log θ."""
        return (x[0] + theta) ** 2 + jnp.exp(x[1] - x[0]) - theta * x[1] + 0.01 * normal(key)

    def jumping(theta, x, key):
        """Its mean is x² / 2 + θ Φ(-x), which is least at x = θ φ(x)."""
        return x**2 / 2 + theta * jnp.where(x < normal(key), 1.0, 0.0)

    if kind == "jumping":
        f, start, bounds, budget, x = jumping, 0.5, None, 20_000, 0.5
        theta = x / stats.norm.pdf(x)
        expected, tolerance = stats.norm.pdf(x) / (1 + x**2), 0.04
    else:
        f, start, bounds, budget = smooth, [1e-3, np.log(2)], ([0.0, -5.0], [5.0, 5.0]), 2000
        theta, expected, tolerance = 2.0, [0, 1 / 2], 0.02

    def minimiser(theta):
        method, oracle = sajax.as_transform(Stay(as_box(bounds))), functools.partial(f, theta)
        options = {"mask": None, "minimises": True, "budget": budget}
        return rule.run_implicitly(method, oracle, start, KEY, **options).solution

    np.testing.assert_allclose(jit(jax.jacrev(minimiser))(theta), expected, atol=tolerance)
