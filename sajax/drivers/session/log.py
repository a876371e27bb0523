"""Every call of a simulator, as the rows of a matrix that grows to a limit."""

import enum
from typing import Any, NamedTuple

import numpy as np

MOST_BYTES = 2**25
"""Beyond this size, only the calls of every second step are kept, then every fourth, and so on."""

STEP, KIND, SEED, VALUE, POINT = 0, 1, 2, 3, slice(4, None)
"""The columns."""
NO_SEED = -1


class Kind(enum.IntEnum):
    """Why a point was evaluated. After one count of steps, they come in this order."""

    GIVEN = 0
    UNUSED = 1
    TRIAL = 2
    SEARCH = 3
    SKIPPED = 4


def log_rows(steps: Any, kind: Kind, seeds: Any, values: Any, points: np.ndarray) -> np.ndarray:
    """A call whose value is None was skipped, whatever it was for, and gets NaN."""
    rows = np.empty((len(points), POINT.start + points.shape[1]))
    rows[:, STEP], rows[:, KIND], rows[:, SEED], rows[:, VALUE] = steps, kind, seeds, values
    rows[:, POINT] = points
    rows[np.equal(values, None), KIND] = Kind.SKIPPED  # type: ignore[call-overload]
    return rows


class Log(NamedTuple):
    """The first `size` rows of a buffer. They never change, so results can share them."""

    buffer: np.ndarray
    size: int = 0
    stride: int = 1

    @property
    def rows(self) -> np.ndarray:
        return self.buffer[: self.size]

    def plus(self, rows: np.ndarray) -> "Log":
        """With more rows. How they were split over calls of this makes no difference."""
        rows = _thinned(rows, self.stride)
        buffer, size = self.buffer, self.size + len(rows)
        if size > len(buffer):
            buffer = np.concatenate([self.rows, np.empty((size + len(rows), rows.shape[1]))])
        buffer[self.size : size] = rows
        log = Log(buffer, size, self.stride)
        while log._is_too_large():
            kept = _thinned(log.rows, 2 * log.stride)
            log = Log(kept, len(kept), 2 * log.stride)
        return log

    def _is_too_large(self) -> bool:
        """What the user gave does not count, and the first step stays whatever its size."""
        if self.rows.nbytes <= MOST_BYTES:
            return False
        steps = self.rows[self.rows[:, KIND] == Kind.SEARCH, STEP]
        return steps.nbytes * self.rows.shape[1] > MOST_BYTES and bool(steps.any())


def _thinned(rows: np.ndarray, stride: int) -> np.ndarray:
    if stride == 1:
        return rows
    return rows[(rows[:, STEP] % stride == 0) | (rows[:, KIND] != Kind.SEARCH)]
