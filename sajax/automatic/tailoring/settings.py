"""Options that have a value for each parameter, as flat vectors, and the parameters' names."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import trees
from sajax.core.labels import Labels, aligned, is_labelled
from sajax.core.types import Params


def names(start: Params, labels: Labels | None) -> list[str]:
    """A name for each number of the parameters, such as `rate`, `x[2]` or `layer.bias[0]`."""
    found = []
    for number, (path, leaf) in enumerate(jax.tree.leaves_with_path(start)):
        stem = jax.tree_util.keystr(path, simple=True, separator=".")
        axes = labels.axes[number] if labels else ()
        for index in np.ndindex(np.shape(leaf)):
            place = ", ".join(str(axes[n][i] if axes else i) for n, i in enumerate(index))
            is_named = bool(axes) and not stem
            found.append(place if is_named else (stem or "x") + (f"[{place}]" if index else ""))
    return found


def column(name: str, parameters: list[str]) -> str:
    """The name for a column that stands beside those of the parameters, and must differ."""
    return name + "_" * (name in parameters)


def flags(option: Any, x0: Any, start: Params, name: str) -> np.ndarray:
    """A boolean for each number, from booleans or from the names of those that are True."""
    chosen = [option] if isinstance(option, str) else option
    if isinstance(chosen, list | tuple | set) and all(isinstance(x, str) for x in chosen):
        option = dict.fromkeys(chosen, True) if chosen else False
    vector = for_each(option, x0, start, name, False)
    if trees.is_traced(vector) or not np.isin(vector, (0, 1)).all():
        raise ValueError(
            f"`{name}` takes True or False for each parameter, or their names, got {option!r}."
        )
    return vector.astype(bool)


def for_each(option: Any, x0: Any, start: Params, name: str, default: float) -> Any:
    """One value, an array or a pytree, as a vector. None or a name left out gives `default`."""
    option = aligned(_completed(option, x0, name, default), x0, name)
    option = jax.tree.map(
        lambda x: default if x is None else x, option, is_leaf=lambda x: x is None
    )
    try:
        option = trees.map_arrays(lambda x: x if trees.is_traced(x) else np.array(x, float), option)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold a number for each parameter: {error}.") from error
    return flat(option, start, name)


def flat(tree: Any, start: Params, name: str) -> Any:
    """An option for whole subtrees, as a vector. It is in float64 on the host, unless traced."""
    xp: Any = jnp if trees.is_traced(tree) else np
    pairs = zip(*map(jax.tree.leaves, (trees.spread(tree, start, name), start)), strict=True)
    parts = (
        xp.broadcast_to(xp.asarray(trees.broadcast_like(x, leaf, name), float), np.shape(leaf))
        for x, leaf in pairs
    )
    return xp.concatenate([part.ravel() for part in parts])


def _completed(option: Any, x0: Any, name: str, default: float) -> Any:
    """An option that goes by name, with `default` for the names that it leaves out."""
    if not isinstance(option, Mapping) and not (is_labelled(option) and option.ndim == 1):
        return option
    if is_labelled(x0):
        parts = dict.fromkeys(x0.axes[-1])
    elif isinstance(x0, Mapping):
        parts = dict(x0)
    else:
        return option
    if unknown := [key for key, _ in option.items() if key not in parts]:
        raise ValueError(f"`{name}` names {unknown}, and the parameters are {list(parts)}.")
    return {
        key: _completed(option[key], part, name, default) if key in option else default
        for key, part in parts.items()
    }
