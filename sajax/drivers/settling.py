"""An optimizer in a form that cannot go stale, so that the trace of its step comes from a cache."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sajax.core import closures
from sajax.core.computation import Computation, is_own
from sajax.core.observers import UNTRACEABLE

# The names under which sajax and optax keep a function of the step count.
_SCHEDULE_FIELDS = {"step_size", "width", "weights", "radius", "schedules"}
_SCHEDULE_FIELDS |= {"learning_rate", "step_size_fn"}


def settled(optimizer: Any) -> Any | None:
    """The optimizer with optax's closures opened, and any schedules of the user's traced.

    None if it holds other code of theirs. Then only a trace of its whole step shows what it does.
    """
    if is_own(optimizer) or is_own(optimizer := closures.opened(optimizer)):
        return optimizer
    leaves, structure = jax.tree.flatten_with_path(optimizer)
    schedules = {id(leaf): leaf for path, leaf in leaves if _is_schedule(path, leaf)}

    def replaced(convert: Callable[[int], Any]) -> Any:
        parts = [convert(id(x)) if _is_schedule(path, x) else x for path, x in leaves]
        return jax.tree.unflatten(structure, parts)

    if not is_own(replaced(lambda _: None)):
        return None
    try:  # A schedule is in the tree once for each use of it, and is traced once.
        traced = {i: Computation.of(x, np.int32(0), name="schedule") for i, x in schedules.items()}
    except UNTRACEABLE:
        return None  # Its plan fails too, and says why.
    return replaced(traced.__getitem__)


def _is_schedule(path: Any, leaf: Any) -> bool:
    if not callable(leaf):
        return False
    fields = [part.name for part in path if isinstance(part, jax.tree_util.GetAttrKey)]
    return bool(fields) and fields[-1] in _SCHEDULE_FIELDS
