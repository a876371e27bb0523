"""Replicated runs of any optimizer on a JAX oracle."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optax

from sajax.core import validation
from sajax.core.bounds import by_label
from sajax.core.labels import Labels, aligned
from sajax.core.types import Oracle, Params
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Folder
from sajax.drivers.engine.traced import run_traced
from sajax.drivers.job import Job
from sajax.drivers.limits import Limit
from sajax.drivers.loop import Loop
from sajax.drivers.program import Program
from sajax.drivers.recording import Trace, choose_marks
from sajax.drivers.result import Result, RunResult
from sajax.drivers.run.runner import OracleRunner
from sajax.drivers.stopping import Stopper


def run(
    optimizer: optax.GradientTransformation,
    oracle: Oracle,
    params: Params,
    key: Any,
    *,
    steps: int | Limit | None = None,
    budget: int | None = None,
    replications: int | None = None,
    tolerance: Any = None,
    level: float = 0.95,
    marks: int | Sequence[int] | None = None,
    record: Callable[[Params, optax.OptState], Any] | None = None,
    progress: bool | None = None,
    checkpoint: Folder | None = None,
    checkpoint_interval: float = DEFAULT_INTERVAL,
    resume: Result | None = None,
    plain: bool = False,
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
        tolerance: Stop each replication once its interval is narrower than this in every
            coordinate, as `is_precise` judges. `result.precise` says whether it came to that.
        level: The confidence level of that interval.
        marks: The counts of steps at which to record, or how many to space logarithmically. By
            default there are ten a decade, thinned if the trace would exceed 128 MiB.
        record: `(params, state)` to what is recorded. By default, the solution.
        progress: Whether to show a progress bar. By default one appears after three seconds.
        checkpoint: A folder in which to save the run. The same call again continues from there,
            and one with more `steps` or `budget` extends it.
        checkpoint_interval: The seconds between saves. There is one at the end and on Ctrl-C too.
        resume: The result of the same call with fewer `steps` or a smaller `budget`, to extend.
            After Ctrl-C, the `KeyboardInterrupt` holds what was done as its `result`.
        plain: Whether to compile the steps just as they are written, with none of the rewriting
            that makes them fast. Under `jax.disable_jit` they are taken from Python instead.

    >>> import jax, sajax
    >>> def operator(x, key):
    ...     return x - 3.0 + jax.random.normal(key)
    >>> optimizer = sajax.polyak_ruppert(sajax.power_schedule(1.0, 0.7), weighting="uniform")
    >>> result = sajax.run(optimizer, operator, 0.0, jax.random.key(0), steps=1000, replications=64)
    >>> result.solution.shape, round(float(result.solution.mean()), 1), bool(result.ok.all())
    ((64,), 3.0, True)
    """
    _check(optimizer, oracle, record)
    optimizer, labels = by_label(optimizer, params), Labels.of(params)
    tolerance = aligned(tolerance, params, "tolerance")
    params, key = validation.as_start(params), validation.as_key(key)
    if replications is not None:
        replications = validation.integer("replications", replications)
    program = Program(Job(optimizer, oracle, record), params, key)
    plan = program.plan
    limit = Limit.of(plan, steps, budget)
    steps = limit.steps
    marks = choose_marks(marks, steps, (replications or 1) * program.record_bytes)
    stopper = None if tolerance is None else Stopper(tolerance, level)
    if stopper is not None:
        stopper.check_fits(program.carry)
    if replications is not None:
        _check_lockstep(tolerance, checkpoint, resume)

    if program.is_traced:
        if checkpoint is not None or resume is not None:
            raise ValueError("`checkpoint` and `resume` do not work under `jit`, `vmap` or `grad`.")
        if stopper is not None:
            raise ValueError("`tolerance` does not work under `jit`, `vmap` or `grad`.")
        outcome, records = run_traced(program, steps, replications, marks, plain)
        trace = Trace.of(records, marks, plan, replications is not None)
        return RunResult(outcome, trace, steps, plan.observations(steps), replications)
    runner = OracleRunner(program, replications, checkpoint is not None, plain)
    loop = Loop(runner, marks, checkpoint, checkpoint_interval, runner.hosts)
    loop.begin(limit, resume)
    with loop.working(lambda: loop.result(RunResult, labels=labels)):
        loop.advance(runner.chunks, steps, progress, stopper)
    return loop.result(RunResult, labels=labels)


def _check(optimizer: Any, oracle: Any, record: Any) -> None:
    validation.require_optimizer(optimizer)
    if not callable(oracle):
        raise TypeError(f"`oracle` must be a function `(params, key)`, got {oracle!r}.")
    if record is not None and not callable(record):
        raise TypeError(f"`record` must be a function `(params, state)`, got {record!r}.")


def _check_lockstep(tolerance: Any, checkpoint: Any, resume: Any) -> None:
    """Replications move on together, so they cannot go on from different steps."""
    goes_on = checkpoint is not None or resume is not None
    is_ragged = isinstance(resume, Result) and np.ptp(resume.stopped_at) > 0
    if is_ragged or (tolerance is not None and goes_on):
        raise ValueError(
            "Replications that stop at a `tolerance` take no `checkpoint`, and cannot be resumed. "
            "A single run can."
        )
