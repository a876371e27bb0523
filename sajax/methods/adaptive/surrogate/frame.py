"""The model's coordinates, in which the probes lie about 1 from the iterate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive.space import Domain


class Frame(NamedTuple):
    """x = origin + shape @ z.

    Attributes:
        origin: The iterate.
        shape: Its columns span the probes.
        inverse: The inverse of that.
        domain: The range of x.
    """

    origin: jax.Array
    shape: jax.Array
    inverse: jax.Array
    domain: Domain

    @classmethod
    def at(cls, origin: jax.Array, shape: jax.Array, domain: Domain) -> "Frame":
        units = jnp.abs(shape).max(axis=1)  # The coordinates' own may differ by any factor.
        return cls(origin, shape, jnp.linalg.inv(shape / units[:, None]) / units, domain)

    @classmethod
    def confined(
        cls, origin: jax.Array, shape: jax.Array, domain: Domain, scales: jax.Array
    ) -> "Frame":
        """With the shape cut down to so many scales, and raised to what the floats resolve."""
        free = domain.is_free
        shape = jnp.where(free[:, None] & free, shape, jnp.diag(~free * domain.scale))
        relative = shape / domain.widest(origin, scales)[:, None]
        squares, axes = jnp.linalg.eigh(relative.T @ relative)
        frame = cls.at(origin, shape @ (axes / jnp.maximum(squares, 1) ** 0.5) @ axes.T, domain)
        if domain.grid is not None:  # Rounding must not undo a probe, nor throw it far off.
            steps = jnp.linalg.norm(frame.inverse, axis=0) * domain.grid.steps(origin)
            frame = cls.at(origin, frame.shape * jnp.maximum(steps, 1)[:, None], domain)
        least = jnp.max(free * jnp.abs(frame.inverse * domain.narrowest(origin)), initial=1)
        return frame._replace(shape=frame.shape * least, inverse=frame.inverse / least)

    @property
    def widths(self) -> jax.Array:
        """About how far the probes reach along each coordinate."""
        return jnp.abs(self.shape).max(axis=1)

    def local(self, x: jax.Array) -> jax.Array:
        return (x - self.origin) @ self.inverse.T

    def distance(self, x: jax.Array) -> jax.Array:
        return jnp.linalg.norm(self.local(x), axis=-1)

    def point(self, z: jax.Array) -> jax.Array:
        return self.domain.clip(self.origin + z @ self.shape.T)

    def inside(self, z: jax.Array) -> jax.Array:
        """`z`, moved into the bounds."""
        return self.local(self.point(z)) if self.domain.is_bounded else z

    def blocked(self, z: jax.Array, slope: jax.Array) -> jax.Array:
        """The projection on the directions in which a bound at `z` holds up the descent."""
        if not self.domain.is_bounded:
            return jnp.zeros_like(self.shape)
        x, push = self.origin + self.shape @ z, slope @ self.inverse
        slack = 1e-4 * self.widths + self.domain.narrowest(x)
        low, high = x <= self.domain.lower + slack, x >= self.domain.upper - slack
        active = low & (push > 0) | high & (push < 0) | ~self.domain.is_free
        normals = self.shape * (active / self.widths)[:, None]
        return normals.T @ jnp.linalg.solve(normals @ normals.T + jnp.diag(~active + 1e-6), normals)
