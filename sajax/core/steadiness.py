"""Refusing a function that gives something else each time that it is traced."""

import collections
import pickle
import random
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from sajax.core import jaxprs, trees

# A draw among few values can repeat by chance, so a new function is traced several times.
_MOST_RETRACES, _RETRACE_SECONDS = 24, 0.05
_SAMPLE_BYTES = 2**12
_steady: collections.deque[int] = collections.deque(maxlen=1024)

_CHANGES = (
    "The {} changes each time it is traced, as it does if it draws from NumPy or `random`, or "
    "reads an iterator or a counter. Compiling would freeze one draw. Draw from its key with "
    "`jax.random`, and pass batches to `run` as `data=`. To keep it as it is, call `run` under "
    "`jax.disable_jit()`, or for values use `sajax.Session` or `sajax.minimize_external`."
)


class Reading(NamedTuple):
    """What one trace gave: the text of its fingerprint, and its constants."""

    text: Hashable
    constants: list[Any]


def require_steady(first: Reading, again: Callable[[], Reading], source: Any, name: str) -> None:
    """Trace `again`, unless the same `source` has passed with the same reading before."""
    token = hash((first.text, source, *map(_sample, first.constants)))
    if token in _steady:
        return
    deadline, states = time.perf_counter() + _RETRACE_SECONDS, [_global_generators()]
    while len(states) == 1 or (len(states) <= _MOST_RETRACES and time.perf_counter() < deadline):
        try:
            text, constants = again()
        except StopIteration as error:
            raise TypeError(_CHANGES.format(name)) from error
        if text != first.text or not all(map(_is_same, first.constants, constants)):
            raise TypeError(_CHANGES.format(name))
        states.append(_global_generators())
    if len(set(states)) == len(states):  # Every trace drew, if only to decide on a rare event.
        raise TypeError(_CHANGES.format(name))
    _steady.append(token)


def _global_generators() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))


def _is_readable(constant: Any) -> bool:
    if trees.is_traced(constant):
        return False
    return isinstance(constant, np.ndarray) or getattr(constant, "is_fully_addressable", False)


def _sample(constant: Any) -> Any:
    on_host = _is_readable(constant) and getattr(constant.device, "platform", "cpu") == "cpu"
    return jaxprs.contents(constant)[:_SAMPLE_BYTES].tobytes() if on_host else id(constant)


def _is_same(first: Any, second: Any) -> bool:
    if first is second or not (_is_readable(first) and _is_readable(second)):
        return True
    return np.array_equal(jaxprs.contents(first), jaxprs.contents(second))
