"""Two published sets of noisy problems, at 50 and 500 calls for each coordinate.

- Moré and Wild's 53 least-squares problems, as optimagic has them, with N(0, 0.01²) added to each
  residual. A solver sees only the sum of squares, whose mean has the same minimiser.
- BBOB's noisy functions 101 to 121, as pycma has them, in 5 dimensions from 0. Their noise is a
  log-normal factor, a far more skewed factor, or Cauchy outliers.
"""

import numpy as np

from experiments.accuracy.problem import BlackBox

PER_COORDINATE = (50, 500)
RESIDUAL_NOISE = 0.01
_ONE_MINIMUM = (
    "bdqrtic", "brown_dennis", "cube", "helical", "linear_full", "mancino", "powell", "rosenbrock",
    "watson",
)  # fmt: skip
_UNSEEN_BBOB = (102, 106, 111, 113, 118, 120)


def _problem(objective, draw, x0, minimum, floor, x_min):
    budgets = tuple(each * x0.size for each in PER_COORDINATE)
    return BlackBox(objective, draw, lambda seed: x0.copy(), minimum, budgets, floor, x_min=x_min)


def _least_squares(name, entry):
    residuals, minimum = entry["fun"], entry["solution_criterion"]

    def draw(x, rng):
        exact = residuals(x)
        return np.sum((exact + RESIDUAL_NOISE * rng.standard_normal(exact.size)) ** 2)

    x0, floor = np.array(entry["start_x"], float), 1e-8 + 1e-6 * minimum
    x_min = np.array(entry["solution_x"], float) if name.startswith(_ONE_MINIMUM) else None
    return _problem(lambda x: np.sum(residuals(x) ** 2), draw, x0, minimum, floor, x_min)


def more_wild():
    from optimagic.benchmarking.more_wild import MORE_WILD_PROBLEMS

    small = {name: x for name, x in MORE_WILD_PROBLEMS.items() if len(x["start_x"]) <= 12}
    return {name: _least_squares(name, small[name]) for name in sorted(small)}


def bbob(dim=5, instance=1):
    from cma import bbobbenchmarks

    def problem(number):  # Its noise comes from NumPy's global generator.
        function, minimum = bbobbenchmarks.instantiate(number, iinstance=instance)
        exact, noisy = (lambda x: function._evalfull(x)[1]), (lambda x, rng: function(x))
        # The others have steps, or Rosenbrock's second minimum.
        is_single = number not in (104, 105, 106, 110, 111, 112, 113, 114, 115)
        exact(np.zeros(dim))  # Which sets `xopt`.
        x_min = np.array(function.xopt) if is_single else None
        return _problem(exact, noisy, np.zeros(dim), minimum, 1e-8, x_min)

    return {f"bbob-{number}": problem(number) for number in range(101, 122)}


def problems():
    return more_wild() | bbob()


def unseen():
    """The names of those that the method was never run on while it was designed and tuned."""
    return {*list(more_wild())[2::3], *(f"bbob-{number}" for number in _UNSEEN_BBOB)}
