"""Calling a plain `simulate(x, seed)` on a batch, here or through an executor, losing nothing."""

import concurrent.futures
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Executor, Future
from typing import Any, TypeAlias

from sajax.drivers.session.values import as_value

Simulator: TypeAlias = Callable[[Any, int], Any]
"""From a point and an integer seed to a noisy value."""
Batch: TypeAlias = tuple[Sequence[Any], Sequence[int]]
"""Points, and a seed for each."""


def check_simulator(simulate: Any, executor: Any) -> None:
    if not callable(simulate):
        raise TypeError(f"`simulate` must be a function `(x, seed)`, got {simulate!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a `concurrent.futures.Executor`, got {executor!r}. For a Dask "
            "client, pass `client.get_executor()`."
        )


def observe(
    simulate: Simulator,
    ask: Callable[[], Batch],
    known: Container[int],
    keep: Callable[[int, float], None],
    executor: Executor | None = None,
) -> None:
    """Simulate the points of a batch whose indices are not `known`, and `keep` each value.

    If a call fails, its own error is raised, with `point` and `seed` attached. An executor first
    finishes the batch, since not every one can tell which calls have begun. So the error is that
    of the first point to fail in the batch's order, whatever the executor.

    Args:
        simulate: The simulator.
        ask: Gives a fresh copy of the batch. The simulator may have changed the point it failed on.
        known: The indices to leave out.
        keep: Takes an index and its value as soon as that is there.
        executor: Where to make the calls. By default, here and in order.
    """
    calls = [(i, x, seed) for i, (x, seed) in enumerate(zip(*ask(), strict=True)) if i not in known]
    if executor is not None:
        calls, simulate = _through(executor, simulate, calls, keep), _result
    for index, point, seed in calls:
        try:
            value = as_value(simulate(point, seed))
        except Exception as error:
            _attach(error, ask()[0][index], seed)
            raise
        keep(index, value)


def _through(
    executor: Executor,
    simulate: Simulator,
    calls: list[tuple[int, Any, int]],
    keep: Callable[[int, float], None],
) -> list[tuple[int, Any, int]]:
    """Make the calls, and return those that failed, each with its future for the point."""
    waiting: dict[Future[Any], tuple[int, int]] = {}

    def collect(futures: list[Future[Any]]) -> None:
        for future in concurrent.futures.as_completed(futures):
            if (value := _value(future)) is not None:
                keep(waiting[future][0], value)
                del waiting[future]

    try:
        for index, point, seed in calls:
            waiting[executor.submit(simulate, point, seed)] = index, seed
        collect(list(waiting))
    except BaseException:  # Ctrl-C, above all. Calls that have begun are paid for.
        collect([future for future in waiting if not future.cancel()])
        raise
    return [(index, future, seed) for future, (index, seed) in waiting.items()]


def _value(future: Future[Any]) -> float | None:
    """The value of a finished call, or None if it gave none."""
    if future.cancelled() or future.exception() is not None:
        return None
    try:
        return as_value(future.result())
    except (TypeError, ValueError, OverflowError):
        return None


def _result(future: Future[Any], seed: int) -> Any:
    return future.result()


def _attach(error: Exception, point: Any, seed: int) -> None:
    # Through `vars`, as an exception may be frozen. Its own attributes of these names stay.
    vars(error).setdefault("point", point)
    vars(error).setdefault("seed", seed)
    vars(error).setdefault("__notes__", []).append(f"In `simulate` at {point!r}, with seed {seed}.")
