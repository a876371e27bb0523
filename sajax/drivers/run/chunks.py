"""Cutting a run into chunks, between which the host can show progress, save, or be interrupted."""

import bisect
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sajax.drivers.engine.replicas import Replicas
from sajax.drivers.plan import Plan

CHUNK_SECONDS = 0.25
# Nothing is known of an oracle's speed at first, so chunks start short.
_FIRST_CHUNK_STEPS = 8
_MOST_GROWTH = 32


class Chunk(NamedTuple):
    """The count of steps at the end of a chunk, and the record at each of its marks."""

    end: int
    records: dict[int, Any]


def chunks(
    replicas: Replicas,
    plan: Plan,
    count: int,
    steps: int,
    marks: Sequence[int],
    agree: Callable[[float], float],
) -> Iterator[Chunk]:
    """Advance from `count` to `steps`, and record at the sorted `marks`, none before `count`.

    Where the chunks end depends on the machine's speed. The results do not. Hosts `agree` on
    how long a chunk took, and so end the next one together.
    """
    length, first_mark = _FIRST_CHUNK_STEPS, 0
    while count < steps or first_mark < len(marks):
        stage = plan.stage(count)
        end = min(count + length, steps, *plan.starts[stage + 1 :])
        next_mark = bisect.bisect_right(marks, end)
        passed = marks[first_mark:next_mark]
        replicas.prepare(stage)
        began = time.perf_counter()
        records = replicas.advance(stage, sorted({*passed, end}), passed)
        growth = min(CHUNK_SECONDS / agree(time.perf_counter() - began), _MOST_GROWTH)
        length, count, first_mark = max(int((end - count) * growth), 1), end, next_mark
        yield Chunk(count, dict(zip(passed, records, strict=True)))
