"""Checks and conversions of what users pass. Traced values cannot be read, and pass unchecked."""

import itertools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import trees
from sajax.core.types import Params, Scalar

GENERATOR = "threefry2x32"


def number(name: str, value: Any, wanted: str, holds: Callable[[Any], Any]) -> Scalar:
    """Return `value` as a NumPy float, which drivers trace, if it is finite and `holds`."""
    if trees.is_traced(value):
        return value
    array = np.asarray(value)
    if not jnp.issubdtype(array.dtype, jnp.number):
        raise TypeError(f"`{name}` must be a number, got {value!r}.")
    array = array.astype(np.float64)
    if not np.all(np.isfinite(array) & holds(array)):
        raise ValueError(f"`{name}` must be {wanted}, got {value}.")
    return array[()]


def finite(name: str, value: Any) -> Scalar:
    return number(name, value, "finite", lambda _: True)


def positive(name: str, value: Any) -> Scalar:
    return number(name, value, "positive and finite", lambda x: x > 0)


def non_negative(name: str, value: Any) -> Scalar:
    return number(name, value, "finite and not negative", lambda x: x >= 0)


def integer(name: str, value: Any, least: int = 1) -> int:
    """Return `value` as a Python integer. A whole float such as 1e6 counts as one."""
    if trees.is_traced(value):
        raise TypeError(
            f"`{name}` sets shapes or loop lengths, so it must be static under `jit`. With "
            f'`optax.inject_hyperparams`, pass `static_args="{name}"`.'
        )
    scalar = np.asarray(value).item() if np.ndim(value) == 0 else None
    whole = isinstance(scalar, numbers.Real) and not isinstance(scalar, bool) and scalar % 1 == 0
    if not whole or value < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, got {value!r}.")
    return int(value)


def as_key(key: Any) -> jax.Array:
    """One typed Threefry key, from a typed key, a raw key or an integer seed."""
    if isinstance(key, int | np.integer):
        return _seeded_key(int(key))
    if getattr(key, "dtype", None) == np.uint32 and key.ndim:
        key = jax.random.wrap_key_data(key)
    elif not trees.is_key(key):
        raise TypeError(f"`key` must be a PRNG key such as `jax.random.key(0)`, got {key!r}.")
    if key.shape:
        raise ValueError(
            f"`key` must be one key, got an array of shape {key.shape}. For many runs, pass "
            "`replications=` to `sajax.run`, or use `jax.vmap`."
        )
    if jax.random.key_impl(key) == GENERATOR:
        return key
    # Under `vmap`, the draws of an `rbg` key depend on the other keys of the batch.
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=GENERATOR)


def _seeded_key(seed: int) -> jax.Array:
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"A seed must fit in 64 bits, got {seed}. Take it modulo 2**64.")
    # Without 64-bit types, `jax.random.key` drops the high word, and 2**32 would be seed 0.
    words = np.array(divmod(seed % 2**64, 2**32), np.uint32)
    return jax.random.wrap_key_data(jax.device_put(words), impl=GENERATOR)


def as_floats(params: Any) -> Params:
    """Parameters as a pytree of floating-point JAX arrays, from any form that they come in."""
    return trees.map_arrays(_as_float_array, params)


def _as_float_array(leaf: Any) -> jax.Array:
    array = leaf if isinstance(leaf, jax.Array) else np.array(leaf)  # A copy: JAX may alias it.
    if jnp.issubdtype(array.dtype, jnp.integer):
        array = array.astype(float)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"`params` must hold real numbers, got {leaf!r}. It comes before the key.")
    if isinstance(array, np.ndarray):
        return jax.device_put(array)
    return array.astype(array.dtype) if array.weak_type else array


def as_start(params: Any) -> Params:
    """`as_floats`, for the point at which a driver starts."""
    params = as_floats(params)
    if trees.size(params) == 0:
        raise ValueError("`params` holds no numbers.")
    for leaf in jax.tree.leaves(params):
        if not trees.is_traced(leaf) and leaf.is_fully_addressable and not np.isfinite(leaf).all():
            raise ValueError("`params`, the starting point x0, holds NaN or infinity.")
    return params


def as_oracle_state(state: Any) -> Any:
    """A pytree of JAX arrays that keep their kinds. Python's numbers get the default dtypes."""

    def as_array(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array):
            return leaf.astype(leaf.dtype) if getattr(leaf, "weak_type", False) else leaf
        if not trees.holds_numbers(array := np.array(leaf)):
            raise TypeError(f"`oracle_state` must be a pytree of arrays and numbers, got {leaf!r}.")
        return jax.device_put(narrowed("oracle_state", array))

    return jax.tree.map(as_array, state)


def narrowed(name: str, array: Any) -> Any:
    """NumPy's integers in the dtype that JAX gives them, refusing any that would wrap round."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu":
        return array
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrow is not array and (lost := array[narrow != array]).size:
        raise ValueError(
            f"`{name}` holds {lost[0]}, which {narrow.dtype} cannot. Rescale it, convert it to a "
            "float, or enable JAX's 64-bit types."
        )
    return narrow


def require_params(params: Params, method: str) -> None:
    if params is None:
        raise ValueError(f"`{method}` needs the parameters: call `update(updates, state, params)`.")


def require_floats(params: Params, method: str, free: list[bool] | None = None) -> None:
    """Refuse a leaf, such as a count or a key, whose average would mean nothing."""
    leaves = jax.tree.leaves_with_path(params)
    for path, leaf in leaves if free is None else itertools.compress(leaves, free):
        if not jnp.issubdtype(dtype := jnp.result_type(leaf), jnp.floating):
            raise TypeError(
                f"`{method}` takes floats, and `params{jax.tree_util.keystr(path)}` is {dtype}. "
                "Write 1.0 for 1, or leave that leaf out with `optax.masked`."
            )


def require_function(name: str, value: Any, arguments: str) -> None:
    if not callable(value):
        raise TypeError(f"`{name}` must be a function `({arguments})`, got {value!r}.")


def count_rows(data: Any) -> int:
    """The length that the arrays of `data` share."""
    lengths = {column.shape[:1] for column in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(
            "`data` must hold arrays with the same, positive number of rows, got shapes "
            f"{jax.tree.map(lambda column: column.shape, data)}."
        )
    return lengths.pop()[0]


def require_optimizer(optimizer: Any) -> None:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            "`optimizer` must be a transform with `init` and `update`, such as "
            f"`sajax.spsa(0.1, 0.1)` or `optax.adam(1e-2)`, got {optimizer!r}."
        )
