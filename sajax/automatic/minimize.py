"""Minimising a JAX oracle."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from sajax.automatic.budget import search_limit, trial_sizes
from sajax.automatic.implicit import run_implicitly
from sajax.automatic.result import Ending, MinimizeResult
from sajax.automatic.tailoring.problem import ProblemSpec
from sajax.automatic.trial import Trial
from sajax.core import batching, compiling, trees, validation
from sajax.core.bounds import box_for
from sajax.core.computation import Computation
from sajax.core.observers import observe_value, spare_key
from sajax.core.types import Oracle, Params
from sajax.drivers.carry import replication_keys
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.loop import continued
from sajax.drivers.plan import plan_for
from sajax.drivers.result import RunResult, attach


def minimize(
    f: Oracle,
    params: Params,
    key: Any,
    budget: int,
    bounds: Any = None,
    *,
    replications: int | None = None,
    scale: Any = None,
    log: Any = False,
    integer: Any = False,
    maximize: bool = False,
    observed: Any = None,
    mask: Any = None,
    tolerance: Any = None,
    level: float = 0.95,
    checkpoint: Folder | None = None,
    progress: bool | None = None,
    resume: MinimizeResult | None = None,
) -> MinimizeResult:
    """Minimise the mean of a noisy function from its values alone, with nothing to tune.

    It is `run` with the method `adaptive`, and then about 2% of the budget in fresh observations
    at the solution and at the start. If they show the start to be better, that is the solution.
    Without `tolerance`, `checkpoint` and `resume` it works under `jit` and `vmap`.
    `jax.grad` and `jax.jvp` of the solution give the derivative of the true minimiser.

    Args:
        f: `(params, key)` to a noisy scalar. NaN or infinity stands for a call that failed.
        params: The start: any pytree of floats. Integers and lists of numbers are converted.
        key: A PRNG key or an integer.
        budget: The most calls of `f` for each replication, everything included.
        bounds: `(lower, upper)`, outside which `f` is never called. SciPy's forms work too.
        replications: How many independent runs to make. If given, results have a leading axis.
        scale: About how far each parameter may have to move, in its own units. This and the next
            two are one value, an array or a pytree. A dictionary or a Series may leave names out.
        log: Which parameters are positive, and best searched by factors. A list of names will do.
        integer: Which are whole numbers. `f` gets no others there, and the start is rounded.
        maximize: Whether to find a maximum. Values keep their sign.
        observed: Earlier evaluations, which cost no budget: `(points, values)`, a table with a
            column `value`, or a result or its `history`. The search begins at the best of them,
            and its model holds those nearby.
        mask: Booleans as in `optax.masked`. A leaf with False is neither probed nor moved.
        tolerance: Stop once the interval is narrower than this in every coordinate.
            `result.precise` says whether it came to that.
        level: The confidence level of that interval.
        checkpoint: A folder in which to save the search. The same call again continues it, and
            one with a larger `budget` extends it.
        progress: Whether to show a progress bar. By default one appears after three seconds.
        resume: The result of the same call with a smaller `budget`, to extend. Or the `result` of
            an error or a `KeyboardInterrupt`, to go on.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def f(x, key):
    ...     return jnp.sum(jnp.exp(x - 1) - x) + 0.01 * jax.random.normal(key)
    >>> result = sajax.minimize(f, [0.0, 3.0], jax.random.key(0), budget=2000)
    >>> [round(float(x), 1) for x in result.solution], bool(result.ok)
    ([1.0, 1.0], True)
    """
    validation.require_function("f", f, "params, key")
    start, key = validation.as_start(params), validation.as_key(key)
    box = box_for(bounds, params)
    problem = ProblemSpec.of(params, start, box, mask, scale, log, integer, maximize, observed)
    optimizer = problem.method()
    limit = search_limit(continued(plan_for(optimizer, start), checkpoint, resume), budget)
    search = None
    try:
        search = run_implicitly(
            optimizer,
            f,
            params,
            key,
            mask=mask,
            minimises=True,
            sign=problem.sign,
            whole=problem.units.integer,
            steps=limit,
            replications=replications,
            tolerance=tolerance,
            level=level,
            checkpoint=checkpoint,
            progress=progress,
            resume=resume,
        )
        return jax.block_until_ready(_tried(search, f, problem, key))
    except (KeyboardInterrupt, OSError, CheckpointError) as error:
        if isinstance(search := search or vars(error).get("result"), RunResult):
            # If only the last save has failed, the result is whole.
            is_over = search.steps == limit.steps or bool(np.all(search.precise))
            is_wanted = is_over and not isinstance(error, KeyboardInterrupt)
            attach(error, _tried(search, f, problem, key, is_wanted))
        raise


def _tried(
    search: RunResult, f: Oracle, problem: ProblemSpec, key: jax.Array, is_wanted: bool = True
) -> MinimizeResult:
    counts = trial_sizes(search.trace.plan, search.steps) if is_wanted else (0, 0)
    settings = counts, search.replications, problem.sign
    start, solution = problem.start, search.outcome.solution
    value: Oracle = Partial(observe_value, f)
    if not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        value = Computation.of(value, start, key)
    trial = compiling.jit(_trial, static_argnums=(4, 5, 6))(value, start, solution, key, *settings)
    spent, ending = search.observations + trial.size, None if is_wanted else Ending.INTERRUPTED
    return MinimizeResult.of(search, start, trial, observations=spent, ending=ending)


def _trial(
    f: Oracle,
    start: Params,
    solution: Params,
    key: jax.Array,
    counts: tuple[int, int],
    replications: int | None,
    sign: int,
) -> Trial:
    def trial(point: Params, key: jax.Array) -> Trial:
        keys = jax.random.split(spare_key(key), max(counts))
        # One call after another, as a call may take far more memory than its point does.
        samples = zip((start, point), counts, strict=True)
        first, found = (jax.lax.map(functools.partial(f, x), keys[:n]) for x, n in samples)
        return Trial.of(first, found, sign)

    if replications is None:
        return trial(solution, key)
    keys = replication_keys(key, jnp.arange(replications, dtype=jnp.int32))
    return batching.map_range(
        lambda row: trial(jax.tree.map(lambda leaf: leaf[row], solution), keys[row]),
        replications,
        sum(counts) + trees.size(solution) // replications,
    )
