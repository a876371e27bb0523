"""`data=`: arrays or an iterable, read once and in order into blocks of a fixed size."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sajax.core import trees, validation
from sajax.drivers.step import Block

_BLOCK_BYTES, _MOST_BLOCK_STEPS = 2**22, 2**16
# A slow source hands over what it has after this long, so that the run can save and be stopped.
_READ_SECONDS = 0.25
# Each shape of batch is compiled for.
_MOST_SHAPES = 16


class Part(NamedTuple):
    """A block, and the count of steps at which its rows end."""

    block: Block | None
    end: int

    @property
    def start(self) -> int:
        return 0 if self.block is None else int(self.block.start)


class Columns:
    """Arrays with a row for each step. Only the rows in use are read, so they may be on disk.

    Attributes:
        steps: How many steps the data allows.
        first: The batch of the first step.
    """

    def __init__(self, columns: Any) -> None:
        self.columns, self.steps = columns, validation.count_rows(columns)
        self.first = jax.tree.map(lambda leaf: _numbers(leaf[0]), columns)
        self._capacity = _capacity(self.first)
        self._parts: dict[int, Part] = {}

    def part(self, count: int, steps: int) -> Part | None:
        """The part that holds the step after `count` others, or None if the data has ended."""
        if count >= self.steps:
            return None
        start = count - count % self._capacity
        if start not in self._parts:
            end = min(start + self._capacity, self.steps)

            def rows(column: Any, like: np.ndarray) -> np.ndarray:
                block = _empty(self._capacity, like)
                block[: end - start] = _numbers(column[start:end])
                return _finished(block, end - start)

            block = Block(jax.tree.map(rows, self.columns, self.first), np.int32(start))
            self._parts = dict(list(self._parts.items())[-1:]) | {start: Part(block, end)}
        return self._parts[start]

    def read_ahead(self, count: int, steps: int) -> None:
        if count < steps:
            self.part(count, steps)


class Stream:
    """The batches of an iterable. It is read in the caller's thread, and no further than `steps`.

    Attributes:
        source: The iterable.
        first: The batch of the first step.
        is_paced: Whether a block may end early because the source is slow.
    """

    steps = None

    def __init__(self, source: Any) -> None:
        self.source, self.is_paced = source, True
        self._items: Iterator[Any] = iter(source)
        try:
            item = next(self._items)
        except StopIteration:
            raise ValueError("`data` is empty. An iterator can be read only once.") from None
        self._structure: Any
        leaves, self._structure = jax.tree.flatten(item, is_leaf=trees.is_number_list)
        self._next: list[np.ndarray] | None = [_numbers(leaf).copy() for leaf in leaves]
        self.first = self._structure.unflatten(self._next)
        self._parts: list[Part] = []
        self._shapes: set[Any] = set()
        self._read = 0
        self._failure: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # An iterator goes on only in its own process.

    @property
    def has_begun(self) -> bool:
        return self._read > 0

    def can_go_on(self, source: Any, count: int) -> bool:
        """Whether `source` is this stream's own iterator, of which it holds what is left."""
        if source is not self.source or source is not self._items:
            return False
        start = self._parts[0].start if self._parts else self._read
        if self._failure is not None or count < start:
            raise ValueError(
                "`data` is an iterator that has failed, or has been read past that result. Make "
                "it anew: the batches that were used are skipped."
            )
        return True

    def part(self, count: int, steps: int) -> Part | None:
        """The part that holds the step after `count` others, or None if the data has ended."""
        self._parts = [part for part in self._parts if part.end > count]
        self.read_ahead(count, steps)
        if not self._parts and self._failure is not None:
            raise self._failure
        return self._parts[0] if self._parts else None

    def read_ahead(self, count: int, steps: int) -> None:
        """Read on from `count`. An error waits until the batches before it have been used."""
        if self._failure is not None or not self._read <= count < steps:
            return
        try:
            self._skip(count - self._read)
            self._fill(steps - count)
        except BaseException as error:
            self._failure = error
            if not isinstance(error, Exception):
                raise

    def _skip(self, number: int) -> None:
        if number and self._next is not None:
            self._next, self._read, number = None, self._read + 1, number - 1
        skipped = sum(1 for _ in itertools.islice(self._items, number))
        self._read += skipped
        if skipped < number:
            raise ValueError(
                f"`data` ended after {self._read:,} batches, short of the work that is resumed. "
                "Pass it from its start."
            )

    def _fill(self, most: int) -> None:
        """Add a block of batches of one shape."""
        batches = map(self._structure.flatten_up_to, self._items)
        first = self._next or next(batches, None)
        if first is None:
            return
        first, self._next = list(map(_numbers, first)), None
        self._note_shape(first)
        capacity, clock, count = _capacity(first), time.perf_counter, 0
        blocks = [_empty(capacity, leaf) for leaf in first]
        columns = [(i, blocks[i], leaf.shape, leaf.dtype) for i, leaf in enumerate(first)]
        deadline, ndarray = clock() + (_READ_SECONDS if self.is_paced else np.inf), np.ndarray
        try:
            # This loop bounds the speed of a pass. It copies, as a source may reuse its arrays.
            for batch in itertools.islice(itertools.chain([first], batches), min(capacity, most)):
                for i, block, shape, dtype in columns:
                    leaf = batch[i]
                    is_alike = type(leaf) is ndarray and leaf.dtype is dtype and leaf.shape == shape
                    if not (is_alike or _fits(leaf, shape, dtype)):
                        self._next = list(map(np.array, batch))
                        return
                    block[count] = leaf
                count += 1
                if clock() > deadline:
                    return
        finally:
            rows = self._structure.unflatten(_finished(block, count) for block in blocks)
            self._parts.append(Part(Block(rows, np.int32(self._read)), self._read + count))
            self._read += count

    def _note_shape(self, leaves: list[np.ndarray]) -> None:
        self._shapes.add(tuple((leaf.shape, leaf.dtype) for leaf in leaves))
        if len(self._shapes) > _MOST_SHAPES:
            raise ValueError(
                f"`data` has batches of more than {_MOST_SHAPES} shapes, and each would be "
                "compiled for. Pad them to one shape, with a mask."
            )


def as_data(data: Any) -> Columns | Stream:
    """Arrays, alone or in a tuple or a dictionary, are columns. Anything else yields batches."""
    is_text = isinstance(data, str | bytes)
    if not is_text and _are_columns(data):
        return Columns(jax.tree.map(_as_column, data, is_leaf=trees.is_number_list))
    if is_text or not np.iterable(data):
        advice = " Pass what it returns." if callable(data) else ""
        raise TypeError(f"`data` must be arrays or an iterable of batches, got {data!r}.{advice}")
    return Stream(data)


def _are_columns(data: Any) -> bool:
    if isinstance(data, list):  # As in `[features, targets]`, whose items no one step could take.
        shapes = [getattr(item, "shape", ()) for item in data[:_MOST_SHAPES]]
        return len({shape[:1] for shape in shapes}) == 1 and len(set(shapes)) > 1
    if isinstance(data, tuple) and all(map(np.isscalar, data)):
        return False
    is_array = hasattr(data, "shape") and hasattr(data, "__getitem__")
    return is_array or not jax.tree_util.all_leaves([data])


def _as_column(leaf: Any) -> Any:
    """An array that NumPy can slice. One that reads from disk, as HDF5's does, stays as it is."""
    if trees.is_traced(leaf):
        return leaf
    is_lazy = isinstance(getattr(leaf, "dtype", None), np.dtype) and not hasattr(leaf, "iloc")
    return leaf if is_lazy and not isinstance(leaf, jax.Array) else np.asarray(leaf)


def _numbers(leaf: Any) -> Any:
    if trees.is_traced(leaf):
        return leaf
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise ValueError("`data` has masked entries, and JAX has no masks. Drop or fill them.")
    array = np.asarray(leaf)
    if not trees.holds_numbers(array):
        raise TypeError(f"`data` must hold numbers, got {array.dtype}: {leaf!r:.200}")
    return array


def _capacity(batch: Any) -> int:
    return min(max(_BLOCK_BYTES // max(trees.nbytes(batch), 1), 1), _MOST_BLOCK_STEPS)


def _empty(capacity: int, like: np.ndarray) -> np.ndarray:
    """A block that starts on a multiple of 64 bytes, which JAX takes on a CPU with no copy."""
    is_integer = like.dtype.kind in "iu"  # Those are narrowed afterwards, with a check.
    dtype = like.dtype if is_integer else np.dtype(jax.dtypes.canonicalize_dtype(like.dtype))
    size = capacity * like.size * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(capacity, *like.shape)


def _finished(block: np.ndarray, count: int) -> np.ndarray:
    block[count:] = 0
    return validation.narrowed("data", block)


def _fits(leaf: Any, shape: tuple[int, ...], dtype: np.dtype) -> bool:
    leaf = _numbers(leaf)
    return leaf.shape == shape and (leaf.dtype == dtype or np.can_cast(leaf.dtype, dtype))
