"""The model's coordinates, in which the probes lie about 1 from the iterate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive.space import Domain

# A bound that is nearer than so many widths may always be reached.
_TOUCHING = 0.01
# The scales that the probes may span across a bound that the iterate lies on.
_AT_BOUND = 0.3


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
        # Much wider probes would all be cut short at a bound, but one must be able to leave it.
        unclipped = (1 - domain.keep_off) * origin.size**0.5 * domain.clearance(origin)
        unclipped = jnp.where(
            domain.keep_off > 0, unclipped.clip(_AT_BOUND * domain.scale), jnp.inf
        )
        relative = shape / jnp.minimum(domain.widest(origin, scales), unclipped)[:, None]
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
        return jnp.clip(self.origin + z @ self.shape.T, *self.reachable)

    @property
    def reachable(self) -> tuple[jax.Array, jax.Array]:
        """The bounds of a step or a probe. Once a pole has shown, it only closes in on them."""

        def short_of(bound: jax.Array) -> jax.Array:
            gap, keep_off = bound - self.origin, self.domain.keep_off
            is_near = jnp.abs(gap) < _TOUCHING * self.widths
            return jnp.where(is_near | (keep_off == 0), bound, self.origin + (1 - keep_off) * gap)

        return short_of(self.domain.lower), short_of(self.domain.upper)

    def inside(self, z: jax.Array) -> jax.Array:
        """`z`, moved into the bounds."""
        return self.local(self.point(z)) if self.domain.is_bounded else z

    def blocked(self, z: jax.Array, slope: jax.Array) -> jax.Array:
        """The projection on the directions in which a bound at `z` holds up the descent."""
        if not self.domain.is_bounded:
            return jnp.zeros_like(self.shape)
        x, push = self.origin + self.shape @ z, slope @ self.inverse
        slack = 1e-4 * self.widths + self.domain.narrowest(x)
        lower, upper = self.reachable
        low, high = x <= lower + slack, x >= upper - slack
        active = low & (push > 0) | high & (push < 0) | ~self.domain.is_free
        normals = self.shape * (active / self.widths)[:, None]
        return normals.T @ jnp.linalg.solve(normals @ normals.T + jnp.diag(~active + 1e-6), normals)
