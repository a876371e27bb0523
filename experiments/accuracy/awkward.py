"""Problems with one difficulty each: skew, scale, kinks, heavy tails, bounds, NaN or seeds."""

from dataclasses import replace

import numpy as np

from experiments.accuracy.problem import Problem, centred, rotation


def rotated(shape, dim, seed, condition=1.0):
    """`shape` along random axes, with a Hessian whose condition number is multiplied."""
    matrix = np.geomspace(1, condition, dim)[:, None] ** 0.5 * rotation(dim, seed)
    return lambda z, xp: shape(matrix @ z, xp)


def log_sum_exp(dim, seed):
    """The loss of a softmax model: no change of axes makes it separable."""
    rng = np.random.RandomState(seed)
    features, odds = rng.standard_normal((3 * dim, dim)), rng.dirichlet(np.full(3 * dim, 2.0))
    features -= odds @ features  # Which puts the minimum at 0.

    def shape(z, xp):
        scores = features @ z
        top = xp.max(scores)
        return top + xp.log(xp.sum(odds * xp.exp(scores - top))) + 0.02 * xp.sum(z**2)

    return shape


def hyperbola(u, xp):
    """Convex and smooth, with the slopes -0.4 and 1.6 far from its minimum."""
    return xp.sum(xp.sqrt(1 + (u - 0.75) ** 2) + 0.6 * u - 1.25)


def lopsided(u, xp):
    """A bowl that is nine times as steep on one side as on the other."""
    return xp.sum(u**2 * (1 + 0.8 * u / xp.sqrt(4 + u**2)))


def winding_valley(z, xp):
    across = (z[1] - xp.sin(2 * z[0])) ** 2 + (z[2] - xp.tanh(z[0] + z[1])) ** 2
    return 15 * across + xp.sqrt(1 + z[0] ** 2) - 1


def polyhedron(dim, seed):
    normals = np.random.RandomState(seed).standard_normal((3 * dim, dim))
    normals -= normals.mean(0)  # Their largest product with z is then never negative.
    return lambda z, xp: xp.max(normals @ z)


def student(x, draw, xp):
    """Student's t with two degrees of freedom, which has a mean and no variance."""
    numbers = draw((3,))
    return numbers[0] / xp.sqrt(xp.mean(numbers[1:] ** 2))


def growing_noise():
    """The noise rises with the value, a hundredfold from the minimum to the start."""
    problem = centred(rotated(lopsided, 4, 28), 4, 28, 0.02)
    slope = 99 / problem.value(problem.x0)
    return replace(
        problem, noise=lambda x, draw, xp: (1 + slope * problem.objective(x, xp)) * draw()
    )


def zero_start():
    """Nothing in the start tells the scale, which is 30."""
    problem = centred(log_sum_exp(7, 31), 7, 31, 0.05, x_unit=30.0)
    return replace(problem, x0=np.zeros(7))


def active_bounds():
    """A convex function whose slope at the minimum presses on two of the ten bounds."""
    bowl, x_min = rotated(hyperbola, 5, 32, 10.0), np.array([0.0, 2.0, 0.6, 1.3, 0.9])
    pressure = np.array([0.5, -0.3, 0, 0, 0])
    return Problem(
        lambda x, xp: bowl(x - x_min, xp) + xp.sum(pressure * (x - x_min)),
        np.array([1.5, 0.5, 1.8, 0.2, 0.0]),
        x_min,
        0.1,
        bounds=(np.zeros(5), np.full(5, 2.0)),
    )


def undefined_region():
    """A likelihood of three rates, which is NaN unless all are positive. No bounds are given."""
    rates = np.array([0.3, 1.0, 2.5])
    return Problem(
        lambda x, xp: xp.sum(x - rates * xp.log(x)), np.array([2.0, 0.2, 1.0]), rates, 0.05
    )


def shared_seed():
    """The seed sets a level and a tilt, and a twentieth of the noise ignores it."""
    problem = centred(rotated(hyperbola, 6, 34), 6, 34, 0.025)

    def level_and_tilt(x, draw, xp):
        numbers = draw((7,))
        return 0.5 * numbers[0] + 0.05 * xp.sum(numbers[1:] * x)

    return replace(problem, seeded_noise=level_and_tilt)


PROBLEMS = {
    "softmax-8": centred(log_sum_exp(8, 21), 8, 21, 0.05),
    "hyperbola-200": centred(rotated(hyperbola, 200, 22, 4.0), 200, 22, 0.1),
    "ill-conditioned-6": centred(rotated(lopsided, 6, 23, 1e4), 6, 23, 0.3),
    "winding-valley-3": centred(winding_valley, 3, 24, 0.05, distance=2.0),
    "polyhedron-5": centred(polyhedron(5, 25), 5, 25, 0.1),
    "no-noise-6": centred(rotated(lopsided, 6, 26, 30.0), 6, 26, 0.0),
    "heavy-tails-5": replace(centred(log_sum_exp(5, 27), 5, 27, 0.05), noise=student),
    "growing-noise-4": growing_noise(),
    "mixed-units-4": centred(
        rotated(hyperbola, 4, 29), 4, 29, 0.05, x_unit=np.array([100.0, 0.01, 5.0, 0.2])
    ),
    "far-start-3": centred(rotated(hyperbola, 3, 30), 3, 30, 0.1, distance=300.0),
    "zero-start-7": zero_start(),
    "active-bounds-5": active_bounds(),
    "undefined-region-3": undefined_region(),
    "shared-seed-6": shared_seed(),
}
