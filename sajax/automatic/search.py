"""The search of `minimize_external`, with the calls left to the user."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sajax.automatic.campaign import Campaign
from sajax.automatic.result import Ending, MinimizeResult
from sajax.automatic.tailoring.evidence import as_rows
from sajax.core import validation
from sajax.core.labels import is_labelled, labelled
from sajax.core.types import Params
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.session.simulations import Name, Request
from sajax.drivers.session.values import as_value


class Question(NamedTuple):
    """A call to make.

    Attributes:
        id: A short string that no other call of the search has, under which to tell its value.
        point: Like the start.
        seed: For a simulator that takes one.
    """

    id: str
    point: Any
    seed: int


class Search:
    """Ask and tell with nothing to tune, in any order, and with a folder over many processes.

    It makes the calls that `minimize_external` would with the same arguments, the final ones at the
    start and at the solution included. Either can go on from the other's folder or result.

    Args:
        x0: As in `minimize_external`, and so are the others. To extend a search, build it anew with
            a larger `budget`, and its folder or its `result()` as `resume`.
        workers: How many calls you make at once. There are several times as many questions open,
            so that a slow call does not hold up the rest.

    >>> import numpy as np, sajax
    >>> search = sajax.Search([0.0, 3.0], budget=200)
    >>> while not search.done:
    ...     for question in search.ask():
    ...         search.tell(question.id, np.sum((question.point - 1) ** 2))
    >>> search.result().solution.round(2).tolist()
    [1.0, 1.0]
    """

    def __init__(
        self,
        x0: Params,
        seed: Any = 0,
        *,
        budget: int,
        bounds: Any = None,
        scale: Any = None,
        log: Any = False,
        integer: Any = False,
        maximize: bool = False,
        observed: Any = None,
        mask: Any = None,
        tolerance: Any = None,
        level: float = 0.95,
        workers: int | None = None,
        checkpoint: Folder | None = None,
        resume: MinimizeResult | None = None,
    ) -> None:
        self._campaign = Campaign(
            x0,
            seed,
            budget,
            bounds,
            workers=workers,
            tolerance=tolerance,
            level=level,
            checkpoint=checkpoint,
            resume=resume,
            mask=mask,
            scale=scale,
            log=log,
            integer=integer,
            maximize=maximize,
            observed=observed,
        )
        self._runner, self._loop = self._campaign.runner, self._campaign.runner.loop
        identity = self._runner.identity
        own = [x for path, x in identity.items() if path.startswith(("key", "start", "problem"))]
        # An answer to another search's question must not pass for one to this.
        self._mark = f"{zlib.crc32(str([own, identity['workers']]).encode()) % 2**16:04x}"
        self._is_searching = True
        self._catch_up()

    def ask(self, count: int | None = None) -> list[Question]:
        """The open questions, oldest first, or the first `count`. Each stays open until told.

        The search waits for every answer. If a sample is lost, make it again, or `skip` it.
        """
        request = self._open()
        numbers = slice(None if count is None else validation.integer("count", count))
        batch = request.batch.take(numbers)
        ids, points = map(self._id, request.names[numbers]), self._runner.form.points(batch.points)
        return list(map(Question, ids, points, batch.seeds.tolist()))

    def tell(self, question: Question | str | Mapping[str, Any], value: Any = None) -> None:
        """Give the value for a question or its `id`, or a dictionary or Series of values by `id`.

        NaN or infinity stands for a call that failed. An answer to a question that is not open is
        refused, with all those that came with it, and the search stays as it was.
        """
        is_many = isinstance(question, Mapping) or is_labelled(question)
        if is_many and value is not None:
            raise TypeError("`tell` takes a question and its value, or a dictionary of values.")
        given: Any = question if is_many else {getattr(question, "id", question): value}
        told = list(given.items())
        if any(each is None for _, each in told):
            raise TypeError("A value is one real number. For a sample that was lost, call `skip`.")
        self._close([name for name, _ in told], [as_value(each) for _, each in told])

    def skip(self, questions: Question | str | Iterable[Question | str]) -> None:
        """Go on without the answer to one question or several, as when a sample is lost.

        Each still counts against the budget. Unlike NaN, it is no failure of the simulator.
        """
        many = [questions] if isinstance(questions, Question | str) else list(questions)
        self._close([getattr(each, "id", each) for each in many], [None] * len(many))

    def add(self, point: Params, value: Any) -> None:
        """Give the value at a point of your own. It enters the model, and costs no budget.

        A point that the search could not have asked for, as one outside the bounds, is refused.
        """
        start = self._campaign.problem.start
        rows = as_rows([point], labelled(start, self._runner.labels), start, "point")
        values = np.array([as_value(value)])
        with self._loop.locked():
            self._campaign.add(rows, values)
            self._loop.save(always=True)

    def stop(self) -> None:
        """End the search here. The only questions left are those for the final value."""
        self._is_searching = False

    @property
    def done(self) -> bool:
        """Whether no question is left."""
        return not self._is_searching and not self._open().names

    def result(self) -> MinimizeResult:
        """What has been found so far. It has a `value` once the search is `done`."""
        return self._campaign.result(None if self.done else Ending.RUNNING)

    def __repr__(self) -> str:
        told, open_ = self._runner.work().observations, len(self._open().names)
        return f"Search({told:,} of {self._campaign.budget:,} values, {open_} questions open)"

    def _open(self) -> Request:
        if self._is_searching:
            return self._runner.request(self._campaign.last_step())
        return self._runner.unanswered(self._campaign.trial_calls())

    def _close(self, ids: list[Any], values: list[Any]) -> None:
        request = self._open()
        numbers = {self._id(name): number for number, name in enumerate(request.names)}
        chosen = request.take([self._number(numbers, each) for each in ids])
        with self._loop.locked():
            self._runner.tell(chosen, values)
            self._catch_up()
            self._loop.keep({})

    def _id(self, name: Name) -> str:
        batch, position = name
        return f"{str(batch).replace(' at step ', '')}.{position}-{self._mark}"

    def _number(self, numbers: dict[str, int], name: Any) -> int:
        if name in numbers:
            return numbers.pop(name)
        if not isinstance(name, str) or not name.endswith(f"-{self._mark}"):
            raise ValueError(
                f"{name!r} is not the `id` of a question of this search. Use the arguments that it "
                "was asked with, or give a point of your own to `add`."
            )
        raise ValueError(
            f"The question {name!r} is not open: it has its answer, or the search has gone on "
            "without it. To use the value all the same, give it to `add` with its point."
        )

    def _catch_up(self) -> None:
        """Take the steps whose values are all there, and see whether the search is over."""
        runner, loop = self._runner, self._loop
        if not self._is_searching:
            return
        for check in loop.checks(self._campaign.last_step()):
            while runner.steps < check and runner.is_whole():
                loop.records |= runner.step(loop.marks, check)
            if runner.steps < check:
                return
        self._is_searching = False
