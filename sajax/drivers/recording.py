"""When a run records, and what it has recorded."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import trees, validation
from sajax.core.types import pytree, static
from sajax.drivers.plan import Plan

MARKS_A_DECADE = 10
DEFAULT_TRACE_BYTES = 2**27
"""The default marks are thinned to fit in this much memory."""
MOST_TRACE_BYTES = 2**31
"""Chosen marks that need more are refused."""
_FEWEST_USEFUL_MARKS = 4


@pytree
class Trace:
    """What a run recorded.

    Attributes:
        values: The records, stacked. Each leaf has the axes (replications, marks, ...), or
            (marks, ...) in an unreplicated run. None if there are no marks.
        plan: What the steps cost.
    """

    values: Any
    _marks: tuple[int, ...] = static()
    plan: Plan = static()

    @property
    def steps(self) -> np.ndarray:
        """The count of steps at each mark."""
        return np.array(self._marks, np.int64)

    @property
    def observations(self) -> np.ndarray:
        """The count of observations at each mark."""
        return np.array([self.plan.observations(mark) for mark in self._marks], np.int64)

    def __repr__(self) -> str:
        return f"Trace({len(self._marks)} marks, shapes {jax.tree.map(np.shape, self.values)})"

    @classmethod
    def of(cls, records: Any, marks: Sequence[int], plan: Plan, replicated: bool) -> "Trace":
        """From records that are stacked along a leading axis of marks."""
        xp: Any = jnp if trees.is_traced(records) else np
        values = jax.tree.map(lambda leaf: xp.moveaxis(leaf, 0, int(replicated)), records)
        return cls(values, tuple(marks), plan)


def choose_marks(marks: Any, steps: int, record_bytes: int) -> list[int]:
    """The counts of steps at which to record, in order. See `run` for the forms of `marks`."""
    if marks is None:
        return _default_marks(steps, DEFAULT_TRACE_BYTES // max(record_bytes, 1))
    count = validation.integer("marks", marks, least=0) if np.isscalar(marks) else len(marks)
    if min(count, steps + 1) * record_bytes > MOST_TRACE_BYTES:
        raise ValueError(
            f"A trace of {count} marks would take {count * record_bytes / 2**30:.1f} GiB, and the "
            f"limit is {MOST_TRACE_BYTES / 2**30:.0f} GiB. Choose fewer `marks`, or `record` a "
            "summary such as the error."
        )
    if np.isscalar(marks):
        marks = np.geomspace(steps, 1, min(count, steps)).round()
    chosen = sorted(
        {validation.integer("marks", mark, least=0) for mark in np.asarray(marks).tolist()}
    )
    if chosen and chosen[-1] > steps:
        raise ValueError(f"`marks` count steps, and {chosen[-1]} is beyond this run's {steps}.")
    return chosen


def _default_marks(steps: int, room: int) -> list[int]:
    """A longer run has no early mark that a shorter one lacks, so that a trace can be extended."""
    powers = range(math.ceil(MARKS_A_DECADE * math.log10(steps)))
    grid = sorted({round(10 ** (power / MARKS_A_DECADE)) for power in powers} - {steps})
    if room < min(len(grid) + 1, _FEWEST_USEFUL_MARKS):
        return []
    while len(grid) >= room:
        grid = grid[::2]
    return [*grid, steps]


def kept_records(records: dict[int, Any], marks: Sequence[int], count: int) -> dict[int, Any]:
    """Of the records of `count` earlier steps, those that a run with these `marks` goes on with.

    That is the ones an unbroken run would have. If some of them were never taken, it is all.
    """
    wanted = {mark for mark in marks if mark < count or mark in records}
    return {mark: records[mark] for mark in sorted(wanted)} if wanted <= set(records) else records
