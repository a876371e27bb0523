"""Replicated runs of any optimizer on a JAX oracle."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax

from sajax import arguments, trees
from sajax.base import Oracle, Params
from sajax.drivers.engine.fleet import Fleet
from sajax.drivers.engine.layout import Layout
from sajax.drivers.engine.traced import run_traced
from sajax.drivers.job import Job
from sajax.drivers.legs import legs
from sajax.drivers.plan import MOST_STEPS, Plan
from sajax.drivers.progress import progress_bar
from sajax.drivers.recording import Trace, choose_marks
from sajax.drivers.result import RunResult
from sajax.drivers.survey import survey
from sajax.drivers.traceable import Traceable


def run(
    optimizer: optax.GradientTransformation,
    oracle: Oracle,
    params: Params,
    key: Any,
    *,
    steps: int | None = None,
    budget: int | None = None,
    replications: int | None = None,
    marks: int | Sequence[int] | None = None,
    record: Callable[[Params, optax.OptState], Any] | None = None,
    progress: bool | None = None,
) -> RunResult:
    """Run an optimizer on a noisy oracle, once or many times, on every core or device.

    It agrees, up to rounding, with a plain loop that passes `key` to each `update`, or for an
    optimizer that is given gradients, calls `oracle(params, jax.random.fold_in(key, step))`.
    Replication r uses `jax.random.fold_in(key, r)` for `key`. `jit`, `vmap` and `grad` go through
    the whole run.

    Args:
        optimizer: A sajax method, a chain, or any optax optimizer that needs only gradients.
        oracle: `(params, key)` to a noisy value, for a method that takes values; and else to a
            noisy gradient or operator.
        params: The start: any pytree of floats. Integers and lists of numbers are converted.
        key: A PRNG key.
        steps: How many steps to take. Give this or `budget`.
        budget: The most oracle calls for each replication. As many whole steps are taken as fit.
        replications: How many independent runs to make. If given, results have a leading axis.
        marks: The counts of steps at which to record, or how many to space logarithmically. By
            default there are ten a decade, thinned if the trace would exceed 128 MiB.
        record: `(params, state)` to what is recorded. By default, the solution.
        progress: Whether to show a progress bar. By default one appears after three seconds.

    >>> import jax, sajax
    >>> def operator(x, key):
    ...     return x - 3.0 + jax.random.normal(key)
    >>> optimizer = sajax.polyak_ruppert(sajax.power_schedule(1.0, 0.7), weighting="uniform")
    >>> result = sajax.run(optimizer, operator, 0.0, jax.random.key(0), steps=1000, replications=64)
    >>> result.solution.shape, round(float(result.solution.mean()), 1), bool(result.ok.all())
    ((64,), 3.0, True)
    """
    _check(optimizer, oracle, record, steps, budget)
    params, key = arguments.as_start(params), arguments.as_key(key)
    if replications is not None:
        replications = arguments.integer("replications", replications)
    copies, replicated = replications or 1, replications is not None
    job = Traceable.of(Job(optimizer, oracle, record))
    needs = survey(job, params, key)
    plan = needs.plan
    steps = _count_steps(plan, steps, budget)
    marks = choose_marks(marks, steps, copies * needs.record_bytes)

    if needs.is_traced or trees.is_traced((job, params, key)) or _under_jit():
        outcome, records = run_traced(job.get(), plan, params, key, steps, replications, marks)
    else:
        layout = Layout.choose(copies, needs, params)
        fleet = Fleet(job, plan, key, replications, layout)
        fleet.start(params)
        by_mark: dict[int, Any] = {}
        with progress_bar(plan.observations(steps), progress) as report:
            for leg in legs(fleet, plan, 0, steps, marks):
                by_mark |= leg.records
                report(plan.observations(leg.end))
        outcome = fleet.outcome()
        records = jax.tree.map(lambda *x: np.stack(x), *by_mark.values()) if marks else None
    trace = Trace.of(records, marks, plan, replicated)
    return RunResult(outcome, trace, steps, plan.observations(steps), replications)


def _check(optimizer: Any, oracle: Any, record: Any, steps: Any, budget: Any) -> None:
    arguments.require_optimizer(optimizer)
    if not callable(oracle):
        raise TypeError(f"`oracle` must be a function `(params, key)`, got {oracle!r}.")
    if record is not None and not callable(record):
        raise TypeError(f"`record` must be a function `(params, state)`, got {record!r}.")
    if (steps is None) == (budget is None):
        raise ValueError("Give one of `steps` and `budget`, and not both.")


def _count_steps(plan: Plan, steps: int | None, budget: int | None) -> int:
    count = arguments.integer("steps", steps) if budget is None else plan.steps_within(budget)
    if count > MOST_STEPS:
        name = "steps" if budget is None else "budget"
        raise ValueError(f"`{name}` asks for {count:,} steps, and the limit is {MOST_STEPS:,}.")
    return count


def _under_jit() -> bool:
    """Whether a caller's `jit` is tracing this call, although no argument depends on its own."""
    return trees.is_traced(jax.device_put(np.int32(0)))
