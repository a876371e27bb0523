"""Any pytree of arrays as one vector of 32-bit words, bit for bit.

A compiled call costs about a microsecond for each array that goes in or out, which is more than a
small step's arithmetic. Words also mean the same whether or not JAX has 64-bit types enabled.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

WORD = np.dtype(np.uint32)


def pack(tree: Any) -> jax.Array:
    """The words of every leaf, end to end."""
    return jnp.concatenate([_to_words(jnp.asarray(leaf)).ravel() for leaf in jax.tree.leaves(tree)])


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Form:
    """The structure, shapes and dtypes of a pytree: what `pack` leaves out."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    generators: tuple[Any, ...]

    @classmethod
    def of(cls, tree: Any) -> "Form":
        leaves, structure = jax.tree.flatten(tree)
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in map(jax.typeof, leaves))
        return cls(structure, shapes, tuple(map(generator, leaves)))

    def unpack(self, words: jax.Array) -> tuple[Any, jax.Array]:
        """The pytree at the head of `words`, and the words after it."""
        leaves, start = [], 0
        for like, impl in zip(self.leaves, self.generators, strict=True):
            shape = jax.eval_shape(_to_words, like).shape
            end = start + math.prod(shape)
            leaves.append(_from_words(words[start:end].reshape(shape), like.dtype, impl))
            start = end
        return self.structure.unflatten(leaves), words[start:]


def is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def generator(leaf: Any) -> Any:
    """The kind of a typed key, and None for any other array."""
    return jax.random.key_impl(leaf) if is_key(leaf) else None


def _to_words(leaf: jax.Array) -> jax.Array:
    if is_key(leaf):
        return jax.random.key_data(leaf)
    if leaf.dtype == bool:
        return leaf.astype(WORD)
    return jax.lax.bitcast_convert_type(leaf, _unsigned(leaf.dtype)).astype(WORD)


def _from_words(words: jax.Array, dtype: Any, impl: Any) -> jax.Array:
    if impl is not None:
        return jax.random.wrap_key_data(words, impl=impl)
    if dtype == np.bool_:
        return words != 0
    return jax.lax.bitcast_convert_type(words.astype(_unsigned(dtype)), dtype)


def _unsigned(dtype: Any) -> np.dtype:
    """The integers that hold a dtype's bits. A 64-bit number takes two."""
    return np.dtype(f"u{min(dtype.itemsize, WORD.itemsize)}")
