"""The problems on which the method was developed. The noise is Gaussian, and ignores the seed."""

import sajax
from experiments.accuracy.problem import Problem


def _for_any_optimizer(problem):
    return Problem(lambda x, xp: problem.objective(x), problem.x0, problem.solution, problem.sigma)


PROBLEMS = {name: _for_any_optimizer(each) for name, each in sajax.problems.suite().items()}
