"""Passing optimizers and oracles to `jit`, although they mix arrays with functions."""

import dataclasses
from typing import Any, Generic, TypeVar

import jax
import numpy as np

T = TypeVar("T")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Traceable(Generic[T]):
    """A pytree whose arrays are traced, and whose other leaves are part of the cache key."""

    arrays: list[Any]
    rest: tuple[Any, tuple["_Static | None", ...]] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: T) -> "Traceable[T]":
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if _is_array(leaf) else _Static(leaf) for leaf in leaves)
        return cls(list(filter(_is_array, leaves)), (structure, others))

    def get(self) -> T:
        structure, others = self.rest
        arrays = iter(self.arrays)
        return structure.unflatten(next(arrays) if x is None else x.value for x in others)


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
