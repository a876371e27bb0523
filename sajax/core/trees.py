"""What sajax needs of pytrees beyond `jax.tree` and `optax.tree`."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

_HUGE = 1e34  # Thousands of these still add up in float32.


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value Python cannot read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_key(leaf: Any) -> bool:
    """Whether it is a typed PRNG key, or the shape of one."""
    return jnp.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def holds_numbers(array: np.ndarray) -> bool:
    """Whether JAX can take a NumPy array: no objects, text, times or records."""
    return array.dtype.kind not in "OSUMm" and not array.dtype.names


def as_numpy(leaf: Any) -> np.ndarray:
    """A concrete leaf on the host. A typed key gives its data."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def size(tree: Any) -> int:
    """The number of scalars in a pytree. Unlike `optax.tree.size`, it takes mere shapes too."""
    return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(tree))


def nbytes(tree: Any) -> int:
    """The memory that a pytree of arrays, or of their shapes, takes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def magnitude(tree: Any) -> jax.Array:
    """The sum of absolute values, in float32. It is not finite if any entry is not."""
    return sum(map(_magnitude, jax.tree.leaves(tree)), jnp.zeros((), jnp.float32))


def _magnitude(leaf: Any) -> jax.Array:
    if jnp.result_type(leaf) != np.float64:
        return jnp.sum(jnp.abs(jnp.asarray(leaf, jnp.float32)))
    total = jnp.sum(jnp.abs(leaf))  # Beyond float32's range, it is finite all the same.
    return jnp.where(jnp.isfinite(total), jnp.minimum(total, _HUGE), total).astype(jnp.float32)


def same_structure(first: Any, second: Any) -> bool:
    structure: Any = jax.tree.structure(first)
    return structure == jax.tree.structure(second)


def find(tree: Any, kind: type[T]) -> list[T]:
    """Every node of a given class, at any depth, outermost first."""
    found: list[Any] = []
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind)):
        if isinstance(node, kind):
            found += [node, *find(tuple(node), kind)] if isinstance(node, tuple) else [node]
    return found


def map_nodes(kind: type[T], function: Callable[[T], Any], tree: Any) -> Any:
    """`tree`, with `function` of each outermost node of a given class."""
    return jax.tree.map(
        lambda node: function(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )


def spread(prefix: Any, params: Any, name: str) -> Any:
    """Repeat each leaf of `prefix`, an option given for whole subtrees, over those of `params`."""

    def over(value: Any, subtree: Any) -> Any:
        # `map_arrays` has made one array of a list of numbers, which may be one for each item.
        if type(subtree) in (list, tuple) and np.shape(value)[:1] == (len(subtree),):
            return type(subtree)(map(over, value, subtree))
        return jax.tree.map(lambda _: value, subtree)

    try:
        return jax.tree.map(over, prefix, params)
    except ValueError as error:
        raise ValueError(
            f"`{name}` must be one value, or a pytree like the parameters. It has the structure "
            f"{jax.tree.structure(prefix)}, and they have {jax.tree.structure(params)}."
        ) from error


def broadcast_like(value: Any, leaf: Any, name: str) -> Any:
    """Broadcast an option to a leaf of the parameters. A scalar stays one."""
    if np.ndim(value) == 0:
        return value
    module: Any = np if isinstance(value, np.ndarray) else jnp
    try:
        return module.broadcast_to(value, np.shape(leaf))
    except ValueError as error:
        raise ValueError(
            f"`{name}` has shape {np.shape(value)}, which does not fit parameters of shape "
            f"{np.shape(leaf)}."
        ) from error


def cast_like(tree: Any, params: Any) -> Any:
    """`tree` in the dtypes of `params`. Unlike optax's, it takes Python numbers in either."""
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, jnp.result_type(like)), tree, params)


def map_arrays(
    convert: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] = lambda _: False
) -> Any:
    """`jax.tree.map`, taking a list of numbers, or a bare tuple of them, for one array."""
    if type(tree) is tuple and is_number_list(list(tree)):
        return convert(tree)
    return jax.tree.map(convert, tree, is_leaf=lambda x: is_leaf(x) or is_number_list(x))


def is_number_list(node: Any) -> bool:
    """Whether it is a list of numbers, or of such lists, which stands for one array."""
    if not isinstance(node, list) or not node:
        return False
    if all(isinstance(item, int | float | np.number) for item in node):
        return True
    return all(map(is_number_list, node)) and len(set(map(np.shape, node))) == 1
