"""The arithmetic of JAX's random draws, in forms that XLA's CPU backend vectorises well.

They give the same bits, and the same normals up to rounding.
"""

import jax
import jax.numpy as jnp
import numpy as np

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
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
