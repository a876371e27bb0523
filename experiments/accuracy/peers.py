"""Other libraries' noisy optimizers at their defaults, each as `(f, x0, budget, seed) -> x`.

A peer is given the start, the budget, the bounds if it takes them, and its own switch for noise.
One that cannot start without a scale gets Py-BOBYQA's rule for it, `max(|x0|, 1)`.
"""

import contextlib
from functools import partial

import numpy as np


class OutOfBudgetError(Exception):
    """An observation was asked for after the last that the budget pays for."""


class Objective:
    """A problem's observations, counted. Points outside the bounds are clipped into them."""

    def __init__(self, problem, budget, rng):
        self.bounds, self.takes_seed = problem.bounds, problem.takes_seed
        self.plausible = problem.plausible
        self._problem, self._left, self._rng = problem, budget, rng

    def clip(self, x):
        x = np.asarray(x, dtype=float).ravel()
        return x if self.bounds is None else np.clip(x, *self.bounds)

    def __call__(self, x, seed=None):
        if self._left == 0:
            raise OutOfBudgetError
        self._left -= 1
        return self._problem.observe(self.clip(x), self._rng, seed)


def scale(x0):
    return max(float(np.abs(x0).max()), 1.0)


def noisyopt_spsa(f, x0, budget, seed):
    import noisyopt

    pairs = None if f.bounds is None else np.transpose(f.bounds)
    steps = (budget - 1) // 2  # It makes one more observation at the end.
    return noisyopt.minimizeSPSA(f, x0, bounds=pairs, niter=steps, paired=f.takes_seed).x


def qiskit_spsa(f, x0, budget, seed):
    from qiskit_algorithms.optimizers import SPSA
    from qiskit_algorithms.utils import algorithm_globals

    algorithm_globals.random_seed = seed
    # It calibrates on 50 observations, and makes one more at the end.
    return SPSA(maxiter=(budget - 51) // 2).minimize(f, x0).x


def nevergrad(name, f, x0, budget, seed):
    import nevergrad as ng

    parameter = ng.p.Array(init=x0)
    if f.bounds is not None:
        parameter.set_bounds(*f.bounds)
    parameter.random_state = np.random.RandomState(seed)
    if name == "NGOpt":
        parameter.function.deterministic = False
    optimizer = ng.optimizers.registry[name](parameter, budget=budget)
    for _ in range(budget):
        candidate = optimizer.ask()
        optimizer.tell(candidate, f(candidate.value))
    return optimizer.provide_recommendation().value


def pycma(handler_options, f, x0, budget, seed):
    import cma

    means = [x0.copy()]
    options = {"maxfevals": budget, "seed": seed + 1, "verbose": -9, "verb_log": 0, "verb_disp": 0}
    if f.bounds is not None:
        options["bounds"] = [side.tolist() for side in f.bounds]
    try:
        _, strategy = cma.fmin2(
            f,
            x0,
            scale(x0),
            options,
            noise_handler=cma.NoiseHandler(x0.size, **handler_options),
            callback=lambda strategy: means.append(np.array(strategy.result.xfavorite)),
        )
    except OutOfBudgetError:  # It checks `maxfevals` only between generations.
        return means[-1]
    return strategy.result.xfavorite


def _units(x0, box):
    return np.full(x0.size, scale(x0)) if box is None else np.subtract(box[1], box[0]) / 4


def plain_cma(with_model, f, x0, budget, seed):
    """With a model it is Hansen's lq-CMA-ES, which ranks by a quadratic that fits well."""
    import cma

    options = {"CMA_stds": _units(x0, f.plausible or f.bounds), "seed": seed + 1, "verbose": -9}
    options["bounds"] = f.bounds and [list(side) for side in f.bounds]
    search = cma.CMAEvolutionStrategy(x0, 1, options)
    surrogate = cma.fitness_models.SurrogatePopulation(f)
    with contextlib.suppress(OutOfBudgetError):
        while not search.stop():
            points = search.ask()
            search.tell(points, surrogate(points) if with_model else [f(x) for x in points])
            if with_model:
                search.inject([surrogate.model.xopt])
    return search.result.xfavorite


def lra_cma(f, x0, budget, seed):
    """CMA-ES with learning-rate adaptation."""
    from cmaes import CMA

    unit = _units(x0, f.bounds)
    bounds = f.bounds and (np.array(f.bounds) / unit).T
    search = CMA(x0 / unit, 1.0, seed=seed, lr_adapt=True, bounds=bounds)
    for _ in range(budget // search.population_size):
        points = [search.ask() for _ in range(search.population_size)]
        search.tell([(x, min(f(x * unit), 1e30)) for x in points])
    return search.mean * unit


def wide_spsa(f, x, budget, seed):
    """The schedule with which chess engines are tuned, ending at a fifth of the bounds' range."""
    steps, rng, last = budget // 2, np.random.default_rng(seed), np.subtract(*f.bounds[::-1]) / 5
    for k in range(1, steps + 1):
        width, signs = last * (steps / k) ** 0.101, rng.integers(0, 2, x.size) * 2 - 1
        gain = 0.002 * last**2 * (1.1 * steps / (0.1 * steps + k)) ** 0.602
        x = f.clip(x - 2 * gain / width * (f(x + width * signs) - f(x - width * signs)) * signs)
    return x


def bobyqa(f, x0, budget, seed):
    import pybobyqa

    options = {"maxfun": budget, "objfun_has_noise": True, "do_logging": False}
    return pybobyqa.solve(f, x0, bounds=f.bounds, **options).x


def bads(f, x0, budget, seed):
    from pybads import BADS

    options = {
        "uncertainty_handling": True,
        "max_fun_evals": budget,
        "random_seed": seed,
        "display": "off",
    }
    plausible = np.array(f.plausible or f.bounds or (x0 - 2 * scale(x0), x0 + 2 * scale(x0)))
    return BADS(f, x0, *(f.bounds or (None, None)), *plausible, options=options).optimize()["x"]


def astro_df(common_numbers, f, x0, budget, seed):
    """`common_numbers` selects its rule for sample sizes. The noise is fresh either way."""
    from simopt.base import Objective, RepResult
    from simopt.experiment.run_solver import _set_up_rngs
    from simopt.models.example import ExampleProblem
    from simopt.solvers.astrodf import ASTRODF

    sampler, reach = np.random.default_rng(seed), 2 * scale(x0)

    class Wrapped(ExampleProblem):
        gradient_available = False
        if f.bounds is not None:
            lower_bounds, upper_bounds = map(tuple, f.bounds)

        def replicate(self, x):
            return RepResult(objectives=[Objective(stochastic=f(x))])

        def get_random_solution(self, rand_sol_rng):  # It sets the largest trust radius.
            return tuple(f.clip(x0 + sampler.uniform(-reach, reach, x0.size)))

    problem = Wrapped(fixed_factors={"initial_solution": tuple(x0), "budget": budget})
    solver = ASTRODF(fixed_factors={"crn_across_solns": common_numbers})
    _set_up_rngs(solver, problem, seed)
    return solver.run(problem)["solution"].iloc[-1]


# Each with the distribution that holds it. pycma-NH30 is the noisy example in pycma's docstring.
PEERS = {
    "noisyopt-SPSA": ("noisyopt", noisyopt_spsa),
    "qiskit-SPSA": ("qiskit-algorithms", qiskit_spsa),
    "pycma-NH": ("cma", partial(pycma, {})),
    "pycma-NH30": ("cma", partial(pycma, {"maxevals": [1, 1, 30]})),
    "pycma": ("cma", partial(plain_cma, False)),
    "lq-CMA": ("cma", partial(plain_cma, True)),
    "LRA-CMA": ("cmaes", lra_cma),
    "wide-SPSA": ("numpy", wide_spsa),
    "nevergrad-TBPSA": ("nevergrad", partial(nevergrad, "TBPSA")),
    "nevergrad-SPSA": ("nevergrad", partial(nevergrad, "SPSA")),
    "nevergrad-NGOpt": ("nevergrad", partial(nevergrad, "NGOpt")),
    "Py-BOBYQA": ("Py-BOBYQA", bobyqa),
    "PyBADS": ("pybads", bads),
    "ASTRO-DF": ("simoptlib", partial(astro_df, False)),
    "ASTRO-DF-crnflag": ("simoptlib", partial(astro_df, True)),
}
