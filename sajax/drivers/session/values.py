"""What an outside simulator returns, checked and brought to the method's precision."""

import math
from typing import Any

import numpy as np

_SAFE_IN_FLOAT32 = 1e38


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


def as_values(values: Any, count: int) -> np.ndarray:
    """The `count` values of a batch, in float64."""
    if not isinstance(values, list):
        if isinstance(values, dict | set | str | bytes) or not np.iterable(values):
            raise TypeError(f"`tell` takes a sequence of {count} values, got {values!r}.")
        values = np.asarray(values).tolist() if hasattr(values, "__array__") else list(values)
    if len(values) != count:
        raise ValueError(f"`tell` needs {count} values, one for each point, got {len(values)}.")
    return np.array([value if isinstance(value, float) else as_value(value) for value in values])


def centred(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values less a reference, in `dtype`: methods use only differences within a batch.

    The reference is the finite value nearest to 0. That takes out a level which all share, and
    unlike a mean or a median, it costs no value its digits when others are huge penalties. A
    difference beyond the range of `dtype` becomes infinite, which the status reports.
    """
    sizes = np.abs(values)
    if sizes[sizes.argmax()] < _SAFE_IN_FLOAT32:  # False for NaN too.
        return (values - values[sizes.argmin()]).astype(dtype)
    reference = min(filter(math.isfinite, values), key=abs, default=0.0)
    with np.errstate(over="ignore"):
        return (values - reference).astype(dtype)
