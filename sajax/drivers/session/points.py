"""Flattened points in the form of the start, as a simulator gets them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sajax.core.labels import Labels, labelled
from sajax.core.types import Params


class Form:
    """The structure, the shapes and the labels of the start.

    Args:
        whole: For each leaf, whether it is one whole number, which is handed out as an `int`.
    """

    def __init__(self, start: Params, labels: Labels | None, whole: Sequence[bool] = ()) -> None:
        self._structure: Any = jax.tree.structure(start)
        self._shapes = [leaf.shape for leaf in jax.tree.leaves(start)]
        self._labels, self._whole = labels, whole or [False] * len(self._shapes)
        self._is_array = isinstance(start, jax.Array | np.ndarray) and not labels and not any(whole)

    def points(self, rows: np.ndarray) -> Any:
        """A float64 copy of the points: one array, or a list of pytrees."""
        if self._is_array:
            return rows.astype(np.float64).reshape(len(rows), *self._shapes[0])
        pairs = zip(self._leaves(rows), self._whole, strict=True)
        leaves = [list(map(int, leaf)) if is_whole else leaf for leaf, is_whole in pairs]
        points = map(self._structure.unflatten, zip(*leaves, strict=True))
        return [labelled(point, self._labels) for point in points]

    def stacked(self, rows: np.ndarray) -> Params:
        """One pytree, whose leaves have a leading axis of the points."""
        pairs = zip(self._leaves(rows), self._whole, strict=True)
        leaves = [_as_integers(leaf) if is_whole else leaf for leaf, is_whole in pairs]
        return labelled(self._structure.unflatten(leaves), self._labels)

    def _leaves(self, rows: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        parts = zip(np.split(rows.astype(np.float64), ends[:-1], axis=1), self._shapes, strict=True)
        return [part.reshape(len(rows), *shape) for part, shape in parts]


def _as_integers(values: np.ndarray) -> np.ndarray:
    """In int64 unless that changes one, as a user's own point need not be whole."""
    is_exact = np.all((values == np.round(values)) & (np.abs(values) < 2.0**63))
    return values.astype(np.int64) if is_exact else values


def as_row(point: Params) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(point)])
