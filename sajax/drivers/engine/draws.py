"""The arithmetic of JAX's random draws, in forms that XLA's CPU backend vectorises well.

They give the same bits, and the same normals and gammas up to rounding.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

from sajax.core import compiling
from sajax.core.validation import GENERATOR
from sajax.drivers.engine.graph import Operation

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_LEAST_STORED = 64
_KEY_PARITY = np.uint32(0x1BD11BDA)

# M. Giles's polynomials for erfinv(x) / x, in w = -log(1 - x²): the ones that XLA uses.
_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 2.1858087e-04,
           -1.25372503e-03, -4.17768164e-03, 0.246640727, 1.50140941)  # fmt: skip
_TAIL = (-2.00214257e-04, 1.00950558e-04, 1.34934322e-03, -3.67342844e-03, 5.73950773e-03,
         -7.6224613e-03, 9.43887047e-03, 1.00167406, 2.83297682)  # fmt: skip


@jax.jit
def threefry(key0: jax.Array, key1: jax.Array, counter: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 of (0, counter), with its 20 rounds written out. JAX's is a loop on CPU."""
    schedule = key0, key1, key0 ^ key1 ^ _KEY_PARITY
    x, y = key0, counter + key1
    for i in range(1, 6):
        for rotation in _ROTATIONS[(i - 1) % 2]:
            x = x + y
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        x, y = x + schedule[i % 3], y + schedule[(i + 1) % 3] + i
    return x, y


def stored_together(first: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The two words of a hash, computed into memory in one pass. Each would repeat the hash.

    In a loop that holds a single hash, a core works on several vectors at once.
    """
    if first.size < _LEAST_STORED:
        return first, second
    is_first = jax.lax.broadcasted_iota(jnp.int32, (*first.shape, 2), first.ndim) == 0
    both = compiling.stored(jnp.where(is_first, first[..., None], second[..., None]))
    return both[..., 0], both[..., 1]


@jax.jit
def erf_inv(x: jax.Array) -> jax.Array:
    """XLA's own form spends most of a normal draw in `log1p`, whose accuracy it does not need."""
    w = -jnp.log((1 - x) * (1 + x))
    central = w < 5
    t = jnp.where(central, w - 2.5, jnp.sqrt(jnp.maximum(w, 5)) - 3)
    ratio = jnp.zeros_like(x)
    for centre, tail in zip(_CENTRE, _TAIL, strict=True):
        ratio = ratio * t + jnp.where(central, np.float32(centre), np.float32(tail))
    return x * jnp.where(jnp.abs(x) == 1, jnp.inf, ratio)


def is_default_key(value: Any) -> bool:
    """Whether an array, or its description, holds keys of JAX's default generator."""
    return getattr(value, "dtype", None) == _default_key_dtype()


@functools.cache
def _default_key_dtype() -> Any:
    return jax.eval_shape(lambda: random.key(0, impl=GENERATOR)).dtype


def gamma_for(operation: Operation) -> Callable[..., Any] | None:
    """JAX hides this sampler's loop in a primitive, where its hashes could not be replaced."""
    keys, shapes = operation.operands
    if not is_default_key(keys) or not shapes.size:
        return None
    draw = functools.partial(_gamma, in_logs=operation.equation.params["log_space"])

    def gamma(keys: jax.Array, shapes: jax.Array) -> jax.Array:
        each = jax.vmap(lambda key: random.split(key, shapes.size // keys.size))(keys.ravel())
        return jax.vmap(draw)(each.ravel(), shapes.ravel()).reshape(shapes.shape)

    return gamma


def _gamma(key: jax.Array, shape: jax.Array, in_logs: bool) -> jax.Array:
    """Marsaglia and Tsang's method, which spends its keys in the order that JAX does."""
    dtype, is_small = shape.dtype, ~(shape >= 1)
    d = jnp.where(is_small, shape + 1, shape) - 1 / 3
    c = (1 / 3) / jnp.sqrt(d)

    def propose(keys: jax.Array, normal_key: jax.Array) -> tuple[Any, ...]:
        normal_key, subkey = random.split(normal_key)
        x, u = random.normal(subkey, (), dtype), random.uniform(keys[2], (), dtype)
        root = 1 + x * c
        square, cube = x * x, root * root * root
        fails_squeeze = u >= 1 - 0.0331 * (square * square)
        fails = fails_squeeze & (jnp.log(u) >= square * 0.5 + d * (1 - cube + jnp.log(cube)))
        return (root <= 0) | fails, root <= 0, cube, keys, normal_key

    def again(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, was_negative, _, keys, normal_key = state  # A negative root takes only a new normal.
        keys = jnp.where(was_negative, keys, random.split(keys[0], 3))
        return propose(keys, jnp.where(was_negative, normal_key, keys[1]))

    key, boost_key = random.split(key)
    start = jnp.array(True), jnp.array(False), d, jnp.broadcast_to(key, (3,)), key
    cube = jax.lax.while_loop(lambda state: state[0], again, start)[2]
    # A shape below 1 was raised by 1, which a uniform to the power of its inverse undoes.
    log_uniform = jnp.log(1 - random.uniform(boost_key, (), dtype))
    boost = jnp.where(is_small & (log_uniform != 0), log_uniform / shape, 0)
    return jnp.log(d) + jnp.log(cube) + boost if in_logs else d * cube * jnp.exp(boost)
