"""Twelve noisy minimisation problems, on which default settings are compared.

Each shape has its minimum at 0, and takes a NumPy or a JAX vector.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sajax.problems.arrays import dot, floats, like, module
from sajax.problems.problem import Problem, with_noise

Shape: TypeAlias = Callable[[Any], Any]


def sphere(z: Any) -> Any:
    return (z**2).sum()


def ellipsoid(dim: int, condition: float, seed: int) -> Shape:
    """A quadratic with random axes, and eigenvalues spaced evenly in their logarithms."""
    axes = np.linalg.qr(np.random.RandomState(seed).standard_normal((dim, dim)))[0]
    root = np.geomspace(1, condition, dim)[:, None] ** 0.5 * axes
    return lambda z: sphere(dot(root, z))


def skewed(z: Any) -> Any:
    """Analytic and strongly convex, with a bounded Hessian and large odd derivatives."""
    return (0.1 * z**2 + module(z).logaddexp(0.0, 2 * z + 1) - 2 * z / (1 + math.exp(-1))).sum()


def exponential(z: Any) -> Any:
    return (module(z).exp(z) - z).sum()


def skewed_quartic(z: Any) -> Any:
    u = z[::-1].cumsum()[::-1] / z.shape[0]
    return (u**2).sum() + 0.1 * (u**3).sum() + 0.01 * (u**4).sum()


def rosenbrock(z: Any) -> Any:
    y = z + 1
    return (100 * (y[1:] - y[:-1] ** 2) ** 2 + (1 - y[:-1]) ** 2).sum()


def well(z: Any) -> Any:
    """Flat far from its minimum, and not convex."""
    return -module(z).exp(-sphere(z) / 4)


def kinked(z: Any) -> Any:
    """Lopsided and not smooth at its minimum, so any width has a bias of its own order."""
    return module(z).maximum(3 * z, -z).sum()


def centred(
    shape: Shape, dim: int, seed: int, sigma: float, *, x_unit: float = 1.0, f_unit: float = 1.0
) -> Problem:
    """`shape`, moved to a random point and put in other units."""
    rng = np.random.RandomState(seed)
    solution = x_unit * rng.uniform(-1, 1, dim)
    x0 = solution + x_unit * 1.5 * rng.choice([-1, 1], dim) * rng.uniform(0.5, 1, dim)
    return with_noise(_moved(shape, solution, x_unit, f_unit), x0, solution, f_unit * sigma)


def _moved(shape: Shape, centre: np.ndarray, x_unit: float = 1.0, f_unit: float = 1.0) -> Shape:
    def objective(params: Any) -> Any:
        x = floats(params)
        return f_unit * shape((x - like(centre, x)) / x_unit)

    return objective


def suite() -> dict[str, Problem]:
    """Twelve problems by name, with noise that is additive, Gaussian and independent.

    A name ends in the dimension. Keep the result: the oracles of a second call compile anew.

    >>> from sajax import problems
    >>> problem = problems.suite()["rosenbrock-2"]
    >>> problem.solution, round(float(problem.regret(problem.x0)), 1)
    (array([1., 1.]), 24.2)
    """
    return {
        "sphere-10": centred(sphere, 10, 1, 1.0),
        "ellipsoid-10": centred(ellipsoid(10, 1e3, 2), 10, 2, 1.0),
        "skewed-1": centred(skewed, 1, 3, 0.1),
        "skewed-5": centred(skewed, 5, 4, 0.1),
        "skewed-30": centred(skewed, 30, 5, 0.1),
        "skewed-5-large-units": centred(skewed, 5, 4, 0.1, x_unit=100.0, f_unit=1e4),
        "skewed-5-small-units": centred(skewed, 5, 4, 0.1, x_unit=0.01, f_unit=1e-3),
        "exponential-4": centred(exponential, 4, 6, 0.1),
        "quartic-10": centred(skewed_quartic, 10, 7, 0.01),
        "rosenbrock-2": with_noise(_moved(rosenbrock, np.ones(2)), [-1.2, 1.0], np.ones(2), 0.1),
        "well-3": centred(well, 3, 8, 0.05),
        "kinked-4": centred(kinked, 4, 9, 0.1),
    }
