"""What an outside simulator returns, checked and brought to the method's precision."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from sajax.core import trees
from sajax.core.labels import Labels, aligned, labelled


class Told(NamedTuple):
    """A batch's values in both forms that `Probes` can ask for. A step reads one of them."""

    differences: Any
    values: Any

    @classmethod
    def of(cls, values: np.ndarray, working: np.dtype, widest: np.dtype) -> "Told":
        with np.errstate(over="ignore"):
            differences = centred(values) if values.ndim == 1 else values
            return cls(differences.astype(working), values.astype(widest))


def as_value(value: Any) -> float:
    """One real number, from any type that holds exactly one."""
    if isinstance(value, float):
        return value
    if isinstance(value, list) and len(value) == 1:
        return as_value(value[0])
    items = np.ravel(value).tolist() if hasattr(value, "__array__") else [value]
    if len(items) != 1 or isinstance(items[0], complex) or not hasattr(items[0], "__float__"):
        raise TypeError(f"An observation must be one real number, or NaN, got {value!r}.")
    return float(items[0])


def as_vector(like: Any, labels: Labels | None, value: Any) -> list[float]:
    """The entries of an operator's value, with the shapes of `like`. One NaN stands for all."""
    if isinstance(value, float) and not math.isfinite(value):
        return [value] * trees.size(like)
    try:
        ordered = aligned(value, labelled(like, labels), "the observation")
        structure: Any = jax.tree.structure(like)
        parts = zip(jax.tree.leaves(like), structure.flatten_up_to(ordered), strict=True)
        arrays = [np.asarray(part).reshape(leaf.shape) for leaf, part in parts]
        return np.concatenate(arrays, axis=None, dtype=np.float64).tolist()
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"An observation must be real numbers with the shapes {jax.tree.map(np.shape, like)} "
            f"of the parameters, or NaN, got {value!r}."
        ) from error


def as_values(
    values: Any, count: int, read: Callable[[Any], Any] = as_value, who: str = "`tell`"
) -> np.ndarray:
    """The `count` values of a batch, in float64."""
    if not isinstance(values, list):
        if isinstance(values, dict | set | str | bytes) or not np.iterable(values):
            raise TypeError(f"{who} takes a sequence of {count} values, got {values!r}.")
        values = np.asarray(values).tolist() if hasattr(values, "__array__") else list(values)
    if len(values) != count:
        raise ValueError(f"{who} needs {count} values, one for each point, got {len(values)}.")
    return np.array(list(map(read, values)))


def centred(values: np.ndarray) -> np.ndarray:
    """The values less the finite one that is nearest to 0, so that a cast keeps their differences.

    That takes out a level which all share, and unlike a mean or a median, it costs no value its
    digits when others are huge penalties.
    """
    level = values[np.abs(values).argmin()]  # NaN if there is one.
    if not math.isfinite(level):
        level = min(filter(math.isfinite, values), key=abs, default=0.0)
    return values - level
