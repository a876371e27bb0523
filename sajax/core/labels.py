"""Parameters in a pandas Series or DataFrame. JAX sees their numbers, and the user their labels."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sajax.core import trees


def is_labelled(node: Any) -> bool:
    is_pandas = any(kind.__module__.startswith("pandas") for kind in type(node).__mro__)
    return is_pandas and hasattr(node, "axes")


@dataclasses.dataclass(frozen=True)
class Labels:
    """The labels of a pytree, to put back on others with its structure. Build it with `of`.

    Attributes:
        axes: For each leaf, the labels along each of its axes. Empty for a plain array.
        models: For each leaf, a pandas object with those labels, or None.
    """

    axes: tuple[Any, ...]
    models: tuple[Any, ...] = dataclasses.field(compare=False)

    @classmethod
    def of(cls, tree: Any) -> "Labels | None":
        """None if no leaf has any."""
        leaves = jax.tree.leaves(trees.map_arrays(lambda x: x if is_labelled(x) else 0, tree))
        models = tuple(leaf.copy() if is_labelled(leaf) else None for leaf in leaves)
        axes = tuple(() if x is None else tuple(map(tuple, x.axes)) for x in models)
        return cls(axes, models) if any(axes) else None


def labelled(tree: Any, labels: Labels | None) -> Any:
    """`tree` with the labels. A Series with a leading axis becomes the rows of a DataFrame."""
    if labels is None or trees.is_traced(tree):
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, list(map(_like, labels.models, leaves)))


def _like(model: Any, leaf: Any) -> Any:
    import pandas  # Whoever gave labels has it.

    if model is None or np.ndim(leaf) > 2:
        return leaf
    if np.ndim(leaf) == 1:
        return pandas.Series(np.array(leaf), model.index, name=model.name)
    rows = model.index if model.ndim == 2 else None
    return pandas.DataFrame(np.array(leaf), rows, model.axes[-1])


def aligned(option: Any, start: Any, name: str) -> Any:
    """An option for each parameter, with whatever goes by label put in the order of `start`."""
    if is_labelled(start):
        return _in_order(option, start, name)
    if isinstance(start, Mapping) and (isinstance(option, Mapping) or is_labelled(option)):
        parts = {key: aligned(part, start.get(key), name) for key, part in option.items()}
        is_same = isinstance(option, Mapping) and all(parts[key] is option[key] for key in parts)
        return option if is_same else parts
    if type(start) is type(option) and isinstance(start, list | tuple) and Labels.of(start):
        items = [aligned(*pair, name) for pair in zip(option, start, strict=False)]
        return type(start)(*items) if hasattr(start, "_fields") else type(start)(items)
    return option


def _in_order(option: Any, start: Any, name: str) -> Any:
    import pandas

    if isinstance(option, Mapping):
        option = pandas.Series(option)
    if not is_labelled(option):
        return option
    # As pandas broadcasts, a Series goes with the columns of a DataFrame.
    pairs = zip(option.axes, start.axes[-option.ndim :], strict=False)
    for axis, (given, wanted) in enumerate(pairs):
        if given.equals(wanted):
            continue
        if not given.is_unique or set(given) != set(wanted):
            raise ValueError(
                f"`{name}` has the labels {list(given)}, and the parameters have {list(wanted)}."
            )
        option = option.take(given.get_indexer(wanted), axis=axis)
    return option.to_numpy()
