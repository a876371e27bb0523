"""Bounds as SciPy writes them, and how to tell those from `(lower, upper)`."""

from typing import Any

import jax
import numpy as np

from sajax import trees
from sajax.base import Params
from sajax.bounds import Bounds


def from_scipy(bounds: Any) -> Bounds | None:
    """`(lower, upper)`, from a `scipy.optimize.Bounds` or a `(low, high)` for each coordinate."""
    if bounds is None:
        return None
    if hasattr(bounds, "lb"):
        # SciPy keeps a limit for all coordinates as an array of one.
        lower, upper = (x.item() if np.size(x) == 1 else x for x in (bounds.lb, bounds.ub))
        return lower, upper
    pairs = list(bounds) if np.iterable(bounds) else []
    if not _are_pairs(pairs):
        raise ValueError(
            "`bounds` must be a `scipy.optimize.Bounds`, or a `(low, high)` pair for each "
            f"coordinate, got {bounds!r}."
        )
    return _filled(*zip(*pairs, strict=True))


def as_sides(bounds: Any, start: Params) -> Bounds | None:
    """`(lower, upper)`, from that or from either of SciPy's forms.

    For a vector of two, the two layouts have one shape. A tuple of two lists or arrays is then
    `(lower, upper)`. Any other spelling is refused unless only one reading makes sense.
    """
    if hasattr(bounds, "lb"):
        return from_scipy(bounds)
    is_vector = isinstance(start, jax.Array) and start.ndim <= 1
    if not (is_vector and _are_pairs(bounds) and len(bounds) == start.size):
        return bounds
    if start.size != 2:
        lower, upper = (np.reshape(side, start.shape) for side in from_scipy(bounds) or ())
        return lower, upper
    if isinstance(bounds, tuple) and not any(isinstance(side, tuple) for side in bounds):
        return bounds
    return _sensible_reading(bounds, start)


def _sensible_reading(bounds: Any, start: jax.Array) -> Bounds:
    if not trees.is_traced(bounds):
        sides, pairs = _filled(*bounds), _filled(*zip(*bounds, strict=True))
        likely, other = (sides, pairs) if isinstance(bounds, tuple) else (pairs, sides)
        if np.array_equal(sides, pairs) or not _holds(other, start):
            return likely
        # If the likely reading is a proper box, the mistake may lie in the start.
        if not _holds(likely, start) and not np.all(likely[0] < likely[1]):
            return other
    raise ValueError(
        f"`bounds` is {bounds!r}, which may be (lower, upper) or a (low, high) pair for each "
        "coordinate. Pass `(np.array(lower), np.array(upper))` or `scipy.optimize.Bounds`."
    )


def _holds(box: Bounds, start: jax.Array) -> bool:
    """Whether the box is more than a point, and may have the start in it."""
    lower, upper = box
    if not (np.all(lower <= upper) and np.any(lower < upper)):
        return False
    if trees.is_traced(start):
        return True
    point = np.asarray(start)
    with np.errstate(over="ignore"):
        lower, upper = lower.astype(point.dtype), upper.astype(point.dtype)
    return bool(np.all((lower <= point) & (point <= upper)))


def _are_pairs(rows: Any) -> bool:
    def is_sequence(x: Any) -> bool:
        return isinstance(x, tuple | list) or np.ndim(x) > 0

    def is_pair(row: Any) -> bool:
        return is_sequence(row) and len(row) == 2 and not any(map(is_sequence, row))

    return is_sequence(rows) and len(rows) > 0 and all(map(is_pair, rows))


def _filled(lower: Any, upper: Any) -> Bounds:
    def fill(side: Any, no_limit: float) -> np.ndarray:
        return np.array([no_limit if limit is None else limit for limit in side], np.float64)

    return fill(lower, -np.inf), fill(upper, np.inf)
