"""Minimising a plain Python simulator."""

from concurrent.futures import Executor
from typing import Any

from sajax.automatic.result import MinimizeResult, source_of
from sajax.automatic.search import Search
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.session.simulations import Simulator, check_simulator


def minimize_external(
    simulate: Simulator,
    x0: Params,
    seed: Any = 0,
    budget: int | None = None,
    bounds: Any = None,
    executor: Executor | None = None,
    *,
    mask: Any = None,
    tolerance: Any = None,
    level: float = 0.95,
    checkpoint: Folder | None = None,
    progress: bool | None = None,
    resume: MinimizeResult | None = None,
) -> MinimizeResult:
    """`minimize`, for a simulator that JAX cannot trace. It works in float64 and returns NumPy.

    An error of the simulator, or Ctrl-C, comes through as it is. Its attribute `result` holds all
    that was paid for: repeat the call with `resume=error.result` to go on.

    Args:
        simulate: `(x, seed)` to a noisy value. NaN or infinity stands for a call that failed. It
            may ignore the integer `seed`, but one that draws its noise from it is often cheaper to
            minimise.
        x0: The start: a number, a list, an array, or any pytree of these.
        seed: An integer or a PRNG key, from which the directions and the simulator's seeds come.
        budget: The most calls of `simulate`, everything included. It must be given.
        bounds: `(lower, upper)`, outside which `simulate` is never called. SciPy's forms work too.
        executor: Runs the calls of each batch at once. The result does not depend on it.
        mask: As in `minimize`, and so are `tolerance`, `level` and `progress`.
        checkpoint: A folder in which to save every value. The same call again continues there.
        resume: The `result` of an error from the same call.

    >>> import numpy as np, sajax
    >>> def simulate(x, seed):
    ...     return np.sum(np.exp(x - 1) - x) + np.random.default_rng(seed).normal(0, 0.01)
    >>> result = sajax.minimize_external(simulate, [0.0, 3.0], budget=2000)
    >>> result.solution.round(1).tolist(), result.observations <= 2000
    ([1.0, 1.0], True)
    """
    check_simulator(simulate, executor)
    if budget is None:
        raise ValueError("Give a `budget`, the most calls of `simulate`, such as `budget=2000`.")
    earlier = source_of(resume, Search)
    search = Search(
        x0, seed, budget, bounds, mask=mask, tolerance=tolerance, level=level, checkpoint=checkpoint
    )
    if earlier is not None:
        search.take_over(earlier)
    return search.finish(simulate, executor, progress)
