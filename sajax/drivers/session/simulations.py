"""Calling a plain `simulate(x, seed)`, here or through an executor, losing nothing."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import inspect
import math
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, NamedTuple, TypeAlias

from sajax.core import validation
from sajax.core.observers import accepts
from sajax.drivers.result import attach
from sajax.drivers.session.stepper import SeededPoints
from sajax.drivers.session.values import as_value, as_values

Simulate: TypeAlias = Callable[[Any, Any], Any]
"""From a point and an integer seed to a noisy value."""
Name: TypeAlias = tuple[int | str, int]
"""A call's batch and its position there, as in a `Value`."""


class Request(NamedTuple):
    """Calls to make, in order."""

    names: Sequence[Name]
    batch: SeededPoints

    def take(self, numbers: Sequence[int]) -> "Request":
        return Request([self.names[number] for number in numbers], self.batch.take(list(numbers)))


Keep: TypeAlias = Callable[[Request, int, Any], None]
"""Takes the value of a request's call of that number, as soon as it is there."""


@dataclasses.dataclass(frozen=True)
class Simulator:
    """A user's function, and where to call it: by default here, and in order.

    Attributes:
        read: Checks what it returns.
        is_batched: Whether it takes many points and their seeds at once.
    """

    simulate: Simulate
    executor: Executor | None = None
    read: Callable[[Any], Any] = as_value
    is_batched: bool = False

    def __post_init__(self) -> None:
        validation.require_function("simulate", self.simulate, "x, seed")
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError(
                f"`executor` must be a `concurrent.futures.Executor`, got {self.executor!r}. For a "
                "Dask client, pass `client.get_executor()`."
            )
        if self.is_batched and self.executor is not None:
            raise ValueError("A `batched` simulator spreads its own work, and takes no `executor`.")

    @functools.cached_property
    def workers(self) -> int:
        """How many calls run at once, as far as the executor shows it."""
        if _is_dask(self.executor):
            return max(sum(vars(self.executor)["_client"].nthreads().values()), 1)
        return getattr(self.executor, "_max_workers", None) or 1


class Calls:
    """The calls that have been started. Leaving it as a context does as `settle`.

    If a call fails, its own error is raised, with `point` and `seed` attached. An executor first
    finishes that call's batch, since not every one can tell which calls have begun. So the error is
    that of the first point to fail in the order of the calls, whatever the executor.

    Args:
        points: Gives a fresh copy of a batch's points, as a simulator may change them.

    Attributes:
        room: Says how many more calls may begin. Once that is none, `make` leaves the rest.
    """

    def __init__(
        self, simulator: Simulator, points: Callable[[SeededPoints], Any], keep: Keep
    ) -> None:
        self.simulator, self._points, self._keep = simulator, points, keep
        self.running: dict[Future[Any], tuple[Request, int]] = {}
        self.room: Callable[[], float] = lambda: math.inf
        self._finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def __enter__(self) -> "Calls":
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        self.settle(is_failing=kind is not None)

    def make(self, request: Request, is_enough: Callable[[], Any] = lambda: False) -> None:
        """Make the calls. With an executor, return once `is_enough` and leave the rest running."""
        if not request.names or (room := self.room()) < 1:
            return
        if self.simulator.executor is not None:
            self._start(self.simulator.executor, request)
            while self.running and not is_enough() and self.room() >= 1:
                if (future := self._finished.get()) in self.running and not self._collect(future):
                    self._fail(future)
        elif not self.simulator.is_batched:
            self._one_by_one(request)
        else:
            self._at_once(request.take(range(int(min(room, len(request.names))))))

    def settle(self, is_failing: bool = False) -> None:
        """Cancel the calls that have not begun, and wait for the others, which are paid for."""
        # Dask would cancel a call that has begun too. It takes them about in order.
        is_blind = _is_dask(self.simulator.executor) and not is_failing
        begun = [x for x in self.running if not x.done()][: self.simulator.workers * is_blind]
        paid = [x for x in self.running if x in begun or not x.cancel()]
        for future in concurrent.futures.as_completed(paid):
            # `keep` holds a value even if it cannot write it.
            with contextlib.suppress(*[OSError] * is_failing):
                self._collect(future)
        self.running.clear()

    def _one_by_one(self, request: Request) -> None:
        simulate, read, keep = self.simulator.simulate, self.simulator.read, self._keep
        calls = zip(self._points(request.batch), request.batch.seeds.tolist(), strict=True)
        for number, (point, seed) in enumerate(calls):
            try:
                value = read(simulate(point, seed))
            except Exception as error:
                self._blame(error, [(request, number)])
                raise
            keep(request, number, value)
            if self.room() < 1:
                return

    def _at_once(self, request: Request) -> None:
        simulator, seeds = self.simulator, request.batch.seeds.tolist()
        try:
            found = simulator.simulate(self._points(request.batch), seeds)
            # Qiskit's cost functions give a number for a batch of one.
            found = [found] if len(seeds) == 1 and isinstance(found, float) else found
            values = as_values(found, len(seeds), simulator.read, "A `batched` answer")
        except Exception as error:
            self._blame(error, [(request, number) for number in range(len(seeds))])
            raise
        failure = None
        for number, value in enumerate(values.tolist()):
            try:
                self._keep(request, number, value)
            except OSError as error:  # The rest are paid for too.
                failure = error
        if failure is not None:
            raise failure

    def _start(self, executor: Executor, request: Request) -> None:
        # Dask takes a function for pure, and would answer a second call from its cache.
        options = {"pure": False} if _is_dask(executor) else {}
        started = {each.names[number] for each, number in self.running.values()}
        calls = zip(self._points(request.batch), request.batch.seeds.tolist(), strict=True)
        for number, call in enumerate(calls):
            if request.names[number] in started:
                continue
            try:
                future = executor.submit(self.simulator.simulate, *call, **options)
            except BrokenExecutor:
                for future in list(self.running):  # One of them may have broken it, and says so.
                    if not self._collect(future):
                        self._fail(future)
                raise
            self.running[future] = request, number
            future.add_done_callback(self._finished.put)

    def _collect(self, future: Future[Any]) -> bool:
        """Wait for a call, and keep its value. False if it gave none."""
        if future.cancelled() or future.exception() is not None:
            return False
        try:
            value = self.simulator.read(future.result())
        except (TypeError, ValueError, OverflowError):
            return False
        self._keep(*self.running[future], value)
        del self.running[future]
        return True

    def _fail(self, failed: Future[Any]) -> None:
        batches = {x: request.names[number][0] for x, (request, number) in self.running.items()}
        for future in list(batches)[list(batches).index(failed) :]:
            if batches[future] != batches[failed] and future.cancel():
                del self.running[future]
        for future in concurrent.futures.as_completed(
            [x for x in self.running if not x.cancelled()]
        ):
            self._collect(future)
        first = next(iter(self.running))
        try:
            self.simulator.read(first.result())
        except Exception as error:
            self._blame(error, [self.running[x] for x in self._suspects(error, first)])
            raise

    def _suspects(self, error: Exception, first: Future[Any]) -> list[Future[Any]]:
        """The calls that may have caused an error. A worker's death fails all the unfinished."""
        if not isinstance(error, BrokenExecutor):
            return [first]
        lost = [x for x in self.running if not x.cancelled() and type(x.exception()) is type(error)]
        # A pool starts its calls in order, so those beyond its number of workers had not begun.
        return lost[: getattr(self.simulator.executor, "_max_workers", None)]

    def _blame(self, error: Exception, calls: list[tuple[Request, int]]) -> None:
        _check_signature(self.simulator.simulate, error)
        batches = [request.batch.take([number]) for request, number in calls]
        points, seeds = [self._points(x)[0] for x in batches], [int(x.seeds[0]) for x in batches]
        point, seed = (points[0], seeds[0]) if len(points) == 1 else (None, None)
        for name, value in {"point": point, "seed": seed, "points": points, "seeds": seeds}.items():
            vars(error).setdefault(name, value)  # Its own attributes of these names stay.
        if len(points) == 1:
            attach(error, note=f"In `simulate` at {point!r}, with seed {seed}.")
        elif not self.simulator.is_batched:
            attach(
                error, note=f"A worker died while these were running: {points!r}, seeds {seeds}."
            )


def _is_dask(executor: Executor | None) -> bool:
    return type(executor).__module__.startswith("distributed.")


def _check_signature(simulate: Simulate, error: Exception) -> None:
    if isinstance(error, TypeError) and not accepts(simulate, "x", "seed"):
        raise TypeError(
            f"The simulator is called as `simulate(x, seed)`, and this one takes "
            f"`{inspect.signature(simulate)}`. One that needs no seed can be "
            "`lambda x, seed: f(x)`."
        ) from error
