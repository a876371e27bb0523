"""A checksum of the batches that a run has used, by which a folder knows its data."""

import zlib
from typing import NamedTuple

import jax
import numpy as np

from sajax.core import jaxprs
from sajax.drivers.run.data import Columns, Part, Stream


class Checksum(NamedTuple):
    """A CRC-32 for each leaf of the first `count` batches, however they were cut into blocks."""

    count: int  # type: ignore[assignment]
    sums: tuple[int, ...]

    @classmethod
    def of(cls, data: Columns | Stream, steps: int) -> "Checksum":
        """Read unread data as far as `steps`, or its end."""
        checksum = cls(0, (0,) * len(jax.tree.leaves(data.first)))
        while checksum.count < steps and (part := data.part(checksum.count, steps)):
            checksum = checksum.extended(part, min(part.end, steps))
        return checksum

    def extended(self, part: Part, end: int) -> "Checksum":
        assert part.block is not None
        rows = slice(self.count - part.start, end - part.start)
        columns = [jaxprs.contents(x[rows]).data for x in jax.tree.leaves(part.block.rows)]
        return Checksum(end, tuple(map(zlib.crc32, columns, self.sums)))

    def as_array(self) -> np.ndarray:
        return np.array(self.sums, np.uint32)
