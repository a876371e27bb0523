"""Telling whether a simulator is the one that gave some stored values, mostly with one call.

Its code cannot be read, and it may ignore its seed. So a stored call is made again, and only if the
answer is further off than noise explains do a few more calls measure the noise and decide.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

KEPT = 8
"""How many of the latest calls are stored."""

_HEARD = 3
# In standard deviations of one value. Noise passes the first about once in 200 times, and then the
# second, whose estimate has three degrees of freedom, about once in 100.
_DOUBT, _PROOF = 4.0, 5.0
_ROUNDING = 1e-5


class Call(NamedTuple):
    """A flattened point, its seed, and the finite value that the simulator gave."""

    point: np.ndarray
    seed: int
    value: Any


def gist(value: float | list[float]) -> float:
    """A value as one number. Unequal weights keep two changes of a vector from cancelling."""
    if isinstance(value, list):
        return sum(entry / math.sqrt(i) for i, entry in enumerate(value, 1))
    return value


def discrepancy(
    calls: Sequence[Call], repeat: Callable[[Sequence[Call]], np.ndarray], noise: float = math.inf
) -> str | None:
    """In words, how the simulator differs from the one that made these calls. None if it does not.

    Args:
        calls: Stored calls, the latest last.
        repeat: Makes some of them again.
        noise: The standard deviation of a value, if it is known better than their spread tells.
    """
    calls = list({(call.seed, call.point.tobytes()): call for call in calls}.values())
    if len(calls) < _HEARD:  # Too few to tell noise from a change.
        return None
    old = np.array([call.value for call in calls])
    with np.errstate(all="ignore"):  # A failed call gives NaN, which proves nothing.
        rounding = _ROUNDING * np.ptp(old) + np.spacing(np.abs(old).max())
        first = repeat(calls[-1:])[0]
        if not abs(first - old[-1]) > _DOUBT * min(np.std(old), noise) + rounding:
            return None
        heard = calls[-_HEARD:]
        new = np.append(repeat((heard * 2)[:-1]), first).reshape(2, _HEARD)
        scatter = math.sqrt(np.mean((new[0] - new[1]) ** 2) / 2)
        shift = np.median(np.abs(new.mean(0) - [call.value for call in heard]))
    if not shift > _PROOF * scatter + rounding:
        return None
    return (
        f"the simulator has changed. At {calls[-1].point}, with seed {calls[-1].seed}, it gave "
        f"{old[-1]:.6g} there, and gives {first:.6g} here"
    )
