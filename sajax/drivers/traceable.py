"""Passing optimizers and oracles to `jit`, although they mix arrays with functions."""

import dataclasses
import functools
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax.tree_util import Partial

from sajax.drivers.captures import Captures

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traceable(Generic[T]):
    """A pytree whose arrays are traced, and whose other leaves are part of the cache key."""

    arrays: list[Any]
    rest: tuple[Any, tuple["_Static | None", ...]] = dataclasses.field(metadata={"static": True})
    versions: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: T) -> "Traceable[T]":
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if _is_array(leaf) else _Static(leaf) for leaf in leaves)
        versions = tuple(_captures(_Static(f)).before_use(f) for f in _functions(tree))
        return cls(list(filter(_is_array, leaves)), (structure, others), versions)

    def settle(self) -> None:
        """Call this after use, or a function that counts its own calls is compiled every time."""
        for function in _functions(self.get()):
            _captures(_Static(function)).after_use(function)

    def get(self) -> T:
        structure, others = self.rest
        arrays = iter(self.arrays)
        return structure.unflatten(next(arrays) if x is None else x.value for x in others)


def _functions(tree: Any) -> list[Any]:
    """The functions that a pytree may call: its leaves, those of partials, and its nodes' own."""
    found = []

    def note(node: Any) -> bool:
        if isinstance(node, Partial):
            found.append(node.func)
        elif callable(node):
            found.append(node if jax.tree_util.all_leaves([node]) else type(node))
        return False

    jax.tree.leaves(tree, is_leaf=note)
    return found


@functools.lru_cache(maxsize=1024)
def _captures(function: "_Static") -> Captures:
    return Captures()


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.floating)


class _Static:
    """Compares by value where that can be hashed, and by identity otherwise."""

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            self._key: Any = hash(value), type(value), value
        except TypeError:
            self._key = id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key
