"""Bounds, removed by a change of variables that folds a whole line onto the box.

With one bound, x = lower + z². With two, x = lower + w sin²(z / √w), where w = upper − lower. No
probe can leave the box, and a minimum on a bound becomes a smooth minimum in z, so no other part of
the method knows of bounds. Only offsets in z are ever formed, so a far bound costs no digits.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import sizes


class Fold(NamedTuple):
    """The change of variables, seen from one point.

    Attributes:
        slope: dx/dz there.
        bend: Half of d²x/dz².
        period: √w. Over π/2 times that, z crosses the box.
        clearance: About how far in z the nearest bound is.
    """

    slope: jax.Array
    bend: jax.Array
    period: jax.Array | None
    clearance: jax.Array

    @classmethod
    def absent(cls, x: jax.Array) -> "Fold":
        """For no bounds at all: z is x, and no sine need be compiled."""
        return cls(jnp.ones_like(x), jnp.zeros_like(x), None, jnp.full_like(x, jnp.inf))

    @classmethod
    def at(cls, x: jax.Array, lower: jax.Array, upper: jax.Array) -> "Fold":
        below, above = jnp.maximum(x - lower, 0), jnp.maximum(upper - x, 0)
        near, far = jnp.minimum(below, above), jnp.maximum(below, above)
        free, side = jnp.isinf(near), jnp.where(below <= above, 1, -1).astype(x.dtype)
        balance = jnp.where(free, 1, sizes.ratio(near, far))
        slope = jnp.where(free, 1, 2 * jnp.sqrt(near / (1 + balance)))
        bend = jnp.where(far > 0, side * (1 - balance) / (1 + balance), 0)
        # Any period serves a coordinate that its bounds pin.
        return cls(slope, bend, jnp.where(far > 0, jnp.sqrt(near + far), jnp.inf), jnp.sqrt(near))

    def shift(self, z: jax.Array) -> jax.Array:
        """How far x moves for an offset of `z`."""
        sine, cosine = self._turn(z)
        return sine * (self.slope * cosine + self.bend * sine)

    def orientation(self, z: jax.Array) -> jax.Array:
        """−1 where an offset of `z` has passed a bound, so that x now falls as z rises."""
        sine, cosine = self._turn(z)
        slope = self.slope * (2 * cosine**2 - 1) + 2 * self.bend * sine * cosine
        return jnp.where(slope < 0, -1, 1).astype(z.dtype)

    def extent(self, z: jax.Array) -> jax.Array:
        """About the most that x moves for an offset of up to `z`."""
        return z * (self.slope + jnp.abs(self.bend) * z)

    def offset_for(self, extent: jax.Array) -> jax.Array:
        """The inverse of `extent`, and 1 for a pinned coordinate."""
        speed = self.slope + sizes.hypot(self.slope, 2 * jnp.sqrt(jnp.abs(self.bend) * extent))
        return jnp.where(self.pinned, 1, sizes.ratio(2 * extent, speed))

    @property
    def pinned(self) -> jax.Array:
        return (self.slope == 0) & (self.bend == 0)

    def _turn(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.period is None:
            return z, jnp.ones_like(z)
        angle = z / self.period
        return z * jnp.sinc(angle / jnp.pi), jnp.cos(angle)
