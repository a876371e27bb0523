"""Replicated runs of any optimizer on a JAX oracle."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optax

from sajax.core import validation
from sajax.core.bounds import by_label
from sajax.core.labels import Labels, aligned
from sajax.core.observers import accepts
from sajax.core.types import Oracle, Params
from sajax.drivers.checkpoint.folder import DEFAULT_INTERVAL, Folder
from sajax.drivers.engine.traced import run_traced
from sajax.drivers.limits import Limit
from sajax.drivers.loop import Loop, continued
from sajax.drivers.plan import MOST_STEPS, Plan
from sajax.drivers.program import Program
from sajax.drivers.recording import Trace, choose_marks
from sajax.drivers.result import Result, RunResult
from sajax.drivers.run.data import Columns, Stream, as_data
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
    oracle_state: Any = None,
    data: Any = None,
    tolerance: Any = None,
    level: float = 0.95,
    marks: int | Sequence[int] | None = None,
    record: Callable[..., Any] | None = None,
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
        steps: How many steps to take. Give this or `budget`, or `data`.
        budget: The most oracle calls for each replication. As many whole steps are taken as fit.
        replications: How many independent runs to make. If given, results have a leading axis.
        oracle_state: The first state of an oracle `(params, key, state)` that returns
            `(observation, state)`: any pytree of arrays. Each replication has its own. All the
            calls of a step start from the same state, and that of the first call goes on.
        data: A batch for each step, which the oracle takes as its last argument: arrays with a row
            a step, or any iterable. It is read once and in order, and all replications share it.
            The run ends with the data, unless `steps` or `budget` ends it sooner.
        tolerance: Stop each replication once its interval is narrower than this in every
            coordinate, as `is_precise` judges. `result.precise` says whether it came to that.
        level: The confidence level of that interval.
        marks: The counts of steps at which to record, or how many to space logarithmically. By
            default there are ten a decade, thinned if the trace would exceed 128 MiB.
        record: `(params, state)` to what is recorded. By default, the solution. It may take
            the oracle's state as a third argument.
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
    _check(optimizer, oracle, record, oracle_state, data)
    optimizer, labels = by_label(optimizer, params), Labels.of(params)
    tolerance = aligned(tolerance, params, "tolerance")
    params, key = validation.as_start(params), validation.as_key(key)
    if replications is not None:
        replications = validation.integer("replications", replications)
    source, state = _open(data, resume), validation.as_oracle_state(oracle_state)
    program = Program(optimizer, oracle, params, key, state, source and source.first, record)
    plan = program.plan = continued(program.plan, checkpoint, resume)
    limit = _limit(plan, steps, budget, source, marks)
    steps, ends_on_a_mark = limit.steps, marks is None or np.isscalar(marks)
    marks = choose_marks(marks, steps, (replications or 1) * program.record_bytes)
    stopper = Stopper.of(tolerance, level)
    if stopper is not None:
        stopper.check_fits(program.carry)
    if replications is not None:
        _check_lockstep(tolerance, checkpoint, resume)

    if program.is_traced:
        if checkpoint is not None or resume is not None:
            raise ValueError("`checkpoint` and `resume` do not work under `jit`, `vmap` or `grad`.")
        if stopper is not None:
            raise ValueError("`tolerance` does not work under `jit`, `vmap` or `grad`.")
        if isinstance(source, Stream):
            raise ValueError("Under `jit`, `vmap` or `grad`, `data` must be arrays.")
        rows = source and source.columns
        outcome, records = run_traced(program, steps, replications, marks, plain, rows)
        trace = Trace.of(records, marks, plan, replications is not None)
        return RunResult(outcome, trace, steps, plan.observations(steps), replications)
    runner = OracleRunner(program, replications, checkpoint is not None, plain, source)
    loop = Loop(runner, marks, checkpoint, checkpoint_interval, runner.hosts, stopper)
    loop.begin(limit, resume)
    with loop.working(lambda: loop.result(RunResult, labels=labels)):
        loop.advance(runner.chunks, steps, progress)
        if isinstance(source, Stream) and ends_on_a_mark and marks and runner.work().steps < steps:
            loop.keep(runner.last_record())
    return loop.result(RunResult, labels=labels)


def _open(data: Any, resume: Result | None) -> Columns | Stream | None:
    """An iterator that the resumed run was reading goes on, and other data starts again."""
    stream = getattr(getattr(resume, "origin", None), "stream", None)
    if resume is not None and stream is not None and stream.can_go_on(data, resume.steps):
        return stream
    return None if data is None else as_data(data)


def _limit(
    plan: Plan, steps: Any, budget: Any, source: Columns | Stream | None, marks: Any
) -> Limit:
    if source is None:
        return Limit.of(plan, steps, budget)
    whole = Limit(min(source.steps or MOST_STEPS, MOST_STEPS), "`data`")
    if steps is not None or budget is not None:
        return min(Limit.of(plan, steps, budget), whole)
    if source.steps is None and np.isscalar(marks) and marks:
        raise ValueError("To space `marks` over an iterable, give its length as `steps`.")
    return whole


def _check(optimizer: Any, oracle: Any, record: Any, oracle_state: Any, data: Any) -> None:
    validation.require_optimizer(optimizer)
    validation.require_function("oracle", oracle, "params, key")
    inputs = {"state": oracle_state, "batch": data}
    names = ["params", "key", *(name for name, given in inputs.items() if given is not None)]
    if len(names) > 2 and not accepts(oracle, *names):
        raise TypeError(
            f"With these arguments, `oracle` must be a function `({', '.join(names)})`."
        )
    if record is not None:
        validation.require_function("record", record, "params, state")


def _check_lockstep(tolerance: Any, checkpoint: Any, resume: Any) -> None:
    """Replications move on together, so they cannot go on from different steps."""
    goes_on = checkpoint is not None or resume is not None
    is_ragged = isinstance(resume, Result) and np.ptp(resume.stopped_at) > 0
    if is_ragged or (tolerance is not None and goes_on):
        raise ValueError(
            "Replications that stop at a `tolerance` take no `checkpoint`, and cannot be resumed. "
            "A single run can."
        )
