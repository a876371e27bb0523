"""Calling a plain `simulate(x, seed)` on a batch, here or through an executor, losing nothing."""

import concurrent.futures
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Container, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, TypeAlias

from sajax.drivers.result import attach
from sajax.drivers.session.values import as_value

Simulate: TypeAlias = Callable[[Any, int], Any]
"""From a point and an integer seed to a noisy value."""
Keep: TypeAlias = Callable[[int, float], None]
"""Takes the position of a call in its batch, and its value, as soon as that is there."""


@dataclasses.dataclass(frozen=True)
class Simulator:
    """A user's function, and where to call it: by default here, and in order."""

    simulate: Simulate
    executor: Executor | None = None
    read: Callable[[Any], Any] = as_value

    def __post_init__(self) -> None:
        if not callable(self.simulate):
            raise TypeError(f"`simulate` must be a function `(x, seed)`, got {self.simulate!r}.")
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError(
                f"`executor` must be a `concurrent.futures.Executor`, got {self.executor!r}. For a "
                "Dask client, pass `client.get_executor()`."
            )

    def observe(
        self, points: Callable[[], Any], seeds: Sequence[int], known: Container[int], keep: Keep
    ) -> None:
        """Make the calls of a batch whose positions are not `known`, and `keep` each value.

        If a call fails, its own error is raised, with `point` and `seed` attached. An executor
        first finishes the batch, since not every one can tell which calls have begun. So the error
        is that of the first point to fail in the batch's order, whatever the executor.

        `points` gives a fresh copy each time, as the simulator may change the one it fails on.
        """
        calls = {
            i: call for i, call in enumerate(zip(points(), seeds, strict=True)) if i not in known
        }
        failed = None if self.executor is None else _through(self.executor, self, calls, keep)
        for i in calls if failed is None else failed:
            try:
                value = self.read(
                    self.simulate(*calls[i]) if failed is None else failed[i].result()
                )
            except Exception as error:
                self._check_signature(error)
                suspects, fresh = _suspects(error, i, failed, self.executor), points()
                _blame(
                    error, [fresh[each] for each in suspects], [seeds[each] for each in suspects]
                )
                raise
            keep(i, value)

    def _check_signature(self, error: Exception) -> None:
        if not isinstance(error, TypeError):
            return
        with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
            signature = inspect.signature(self.simulate)
            try:
                signature.bind("x", "seed")
            except TypeError:
                raise TypeError(
                    f"The simulator is called as `simulate(x, seed)`, and this one takes "
                    f"`{signature}`. One that needs no seed can be `lambda x, seed: f(x)`."
                ) from error


def _through(
    executor: Executor, simulator: Simulator, calls: dict[int, tuple[Any, int]], keep: Keep
) -> dict[int, Future[Any]]:
    """Make the calls, and return those that failed, by their positions."""
    waiting: dict[Future[Any], int] = {}
    # Dask takes a function for pure, and would answer a second call from its cache.
    options = {"pure": False} if type(executor).__module__.startswith("distributed.") else {}

    def collect(future: Future[Any]) -> None:
        if (value := _value(future, simulator)) is not None:
            keep(waiting[future], value)
            del waiting[future]

    try:
        for position, call in calls.items():
            try:
                waiting[executor.submit(simulator.simulate, *call, **options)] = position
            except BrokenExecutor:
                if all(_value(future, simulator) is not None for future in waiting):
                    raise
                break  # A call that is waiting has broken it, and says so below.
        for future in concurrent.futures.as_completed(list(waiting)):
            collect(future)
    except BaseException:  # Ctrl-C, or a full disk. Calls that have begun are paid for.
        for future in concurrent.futures.as_completed([x for x in waiting if not x.cancel()]):
            with contextlib.suppress(OSError):  # `keep` holds a value even if it cannot write it.
                collect(future)
        raise
    return {position: future for future, position in waiting.items()}


def _value(future: Future[Any], simulator: Simulator) -> Any:
    """The value of a call, once it has finished, or None if it gave none."""
    if future.cancelled() or future.exception() is not None:
        return None
    try:
        return simulator.read(future.result())
    except (TypeError, ValueError, OverflowError):
        return None


def _suspects(
    error: Exception, position: int, failed: dict[int, Future[Any]] | None, executor: Any
) -> list[int]:
    """The calls that may have caused an error. A worker's death fails all that are unfinished."""
    if failed is None or not isinstance(error, BrokenExecutor):
        return [position]
    lost = [
        i for i, x in failed.items() if not x.cancelled() and type(x.exception()) is type(error)
    ]
    # A pool starts its calls in order, so those beyond its number of workers had not begun.
    return lost[: getattr(executor, "_max_workers", None)]


def _blame(error: Exception, points: list[Any], seeds: list[int]) -> None:
    point, seed = (points[0], seeds[0]) if len(points) == 1 else (None, None)
    for name, value in {"point": point, "seed": seed, "points": points, "seeds": seeds}.items():
        vars(error).setdefault(name, value)  # Its own attributes of these names stay.
    if len(points) == 1:
        attach(error, note=f"In `simulate` at {point!r}, with seed {seed}.")
    else:
        attach(error, note=f"A worker died while these were running: {points!r}, seeds {seeds}.")
