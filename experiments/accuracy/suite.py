"""The problems on which the method was developed. The noise is Gaussian, and ignores the seed."""

import numpy as np

from experiments.accuracy.problem import Problem, centred, rotation


def sphere(z, xp):
    return xp.sum(z**2)


def ellipsoid(dim: int, condition: float, seed: int):
    root = np.geomspace(1, condition, dim)[:, None] ** 0.5 * rotation(dim, seed)
    return lambda z, xp: xp.sum((root @ z) ** 2)


def skewed(z, xp):
    """Analytic, strongly convex, bounded Hessian, large odd derivatives: Fabian's class."""
    return xp.sum(0.1 * z**2 + xp.logaddexp(0, 2 * z + 1) - 2 * z / (1 + np.exp(-1)))


def exponential(z, xp):
    return xp.sum(xp.exp(z) - z)


def skewed_quartic(z, xp):
    u = xp.cumsum(z[::-1])[::-1] / z.shape[0]
    return xp.sum(u**2) + 0.1 * xp.sum(u**3) + 0.01 * xp.sum(u**4)


def rosenbrock(z, xp):
    y = z + 1
    return xp.sum(100 * (y[1:] - y[:-1] ** 2) ** 2 + (1 - y[:-1]) ** 2)


def well(z, xp):
    return -xp.exp(-xp.sum(z**2) / 4)


def kinked(z, xp):
    return xp.sum(xp.maximum(3 * z, -z))


PROBLEMS = {
    "sphere-10": centred(sphere, 10, 1, 1.0),
    "ellipsoid-10": centred(ellipsoid(10, 1e3, 2), 10, 2, 1.0),
    "skewed-1": centred(skewed, 1, 3, 0.1),
    "skewed-5": centred(skewed, 5, 4, 0.1),
    "skewed-30": centred(skewed, 30, 5, 0.1),
    "skewed-5-large-units": centred(skewed, 5, 4, 0.1, x_unit=100.0, f_unit=1e4),
    "skewed-5-small-units": centred(skewed, 5, 4, 0.1, x_unit=0.01, f_unit=1e-3),
    "exponential-4": centred(exponential, 4, 6, 0.1),
    "quartic-10": centred(skewed_quartic, 10, 7, 0.01),
    "rosenbrock-2": Problem(
        lambda x, xp: rosenbrock(x - 1, xp), np.array([-1.2, 1.0]), np.ones(2), 0.1
    ),
    "well-3": centred(well, 3, 8, 0.05),
    "kinked-4": centred(kinked, 4, 9, 0.1),
}
