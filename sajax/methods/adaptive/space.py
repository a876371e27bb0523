"""The coordinates that the method works in, and what is known of their range."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from sajax.core.coordinates import FreeCoordinates
from sajax.core.types import Params, pytree, static
from sajax.methods.adaptive import constants

# Twice the variance of log |Z| for a normal Z: so much spread among the entries may be chance.
_CHANCE_SPREAD = math.pi**2 / 4
# The scale of an entry that is 0, unless the others are smaller.
_SCALE_OF_ZERO = 2.5
# That of an entry between two bounds, as a share of their distance, and at most of its own size.
_SHARE_OF_RANGE, _MOST_OF_SIZE = 0.5, 20.0


@contextlib.contextmanager
def own_arithmetic() -> Iterator[None]:
    """NumPy's broadcasting and exact products, whatever the caller has set for its own code."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


class Grid(Protocol):
    """A pytree that knows which coordinates take only some values, such as whole numbers."""

    def snap(self, u: jax.Array) -> jax.Array:
        """The point that is observed in place of `u`."""

    def steps(self, u: jax.Array) -> jax.Array:
        """The distance between two such values near `u`, or 0."""

    def given_whole(self, u: jax.Array, spread: jax.Array) -> jax.Array:
        """The best other coordinates at `snap(u)`, in a bowl at `u` with this inverse Hessian."""


@pytree
class Domain:
    """What is known of each coordinate before any observation.

    Attributes:
        start: The first point.
        scale: A guess at how far it may have to move.
        lower: The bounds, which may be infinite, and so is `upper`.
        spacing: The spacing of its floats at 1.
        is_bounded: Whether any bounds were given.
        grid: If not all coordinates are continuous.
        keep_off: The share of its distance from a bound that a step leaves. It is 0 until a
            value on a bound has been wild, as 1 / x is near 0.
    """

    start: jax.Array
    scale: jax.Array
    lower: jax.Array
    upper: jax.Array
    spacing: jax.Array
    is_bounded: bool = static()
    grid: Grid | None = None
    keep_off: jax.Array | float = 0.0

    @property
    def is_free(self) -> jax.Array:
        return self.lower < self.upper

    @property
    def usual(self) -> jax.Array:
        """The scale, or 1 if that is more: a small start may be near 0 by chance."""
        return jnp.maximum(self.scale, 1)

    def clip(self, x: jax.Array) -> jax.Array:
        return jnp.clip(x, self.lower, self.upper)

    def clearance(self, x: jax.Array) -> jax.Array:
        """The distance to the nearer bound."""
        return jnp.minimum(x - self.lower, self.upper - x)

    def narrowest(self, x: jax.Array) -> jax.Array:
        """Probes nearer to `x` than this would differ from it by their rounding."""
        least = 8 * self.spacing * (jnp.abs(x) + self.spacing * self.scale)
        return least if self.grid is None else jnp.maximum(least, self.grid.steps(x) / 2)

    def widest(self, x: jax.Array, scales: jax.Array) -> jax.Array:
        """So many usual scales or a share of the way come, but no more than the bounds hold."""
        travelled = jnp.minimum(jnp.abs(x - self.start), constants.RUNAWAY * self.usual)
        across = math.sqrt(x.size) / 2 * (self.upper - self.lower)
        wanted = jnp.maximum(scales * self.usual, travelled / 3)
        return jnp.where(self.is_free, jnp.minimum(wanted, across), wanted)

    def is_far(self, x: jax.Array) -> jax.Array:
        return jnp.any(jnp.abs(x - self.start) > constants.RUNAWAY * self.usual)


@jax.jit
def guess_scale(x: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    """The size of each entry, drawn to the common size as far as chance explains their spread."""
    telling = x != 0
    count = jnp.maximum(telling.sum(), 1)
    logs = jnp.log(jnp.where(telling, jnp.abs(x), 1))
    middle = logs.sum() / count
    offsets = jnp.where(telling, logs - middle, 0)
    own = jnp.maximum(1 - _CHANCE_SPREAD * (count - 1) / (offsets @ offsets + 1e-9), 0)
    common = jnp.sqrt(jnp.sum(telling * jnp.exp(2 * (1 - own) * offsets)) / count)
    sizes = jnp.where(telling, common * jnp.exp(middle + own * offsets), 0)
    of_zero = jnp.minimum(jnp.where(telling.any(), sizes.max(), jnp.inf), _SCALE_OF_ZERO)
    span = upper - lower
    between = jnp.minimum(_SHARE_OF_RANGE * span, _MOST_OF_SIZE * jnp.where(telling, sizes, 1e2))
    return jnp.where((span > 0) & (span < jnp.inf), between, jnp.where(telling, sizes, of_zero))


@dataclasses.dataclass(frozen=True)
class Space(FreeCoordinates):
    """The coordinates that the method works in, round the given parameters.

    They are in JAX's widest floats, whatever the parameters' are, as a fit needs the digits.
    """

    grid: Grid | None = None

    def join(self, free_leaves: list[Any]) -> jax.Array:
        return super().join(free_leaves).astype(float)

    def domain(self, start: jax.Array, scale: jax.Array) -> Domain:
        return Domain(start, scale, *self.limits, self.box is not None, self.grid)

    def point(self, x: jax.Array) -> Params:
        """The parameters at `x`, which rounding cannot put outside the bounds."""
        return super().point(self.limits.clip(x))

    def rounded(self, x: jax.Array) -> jax.Array:
        return super().rounded(self.limits.clip(x if self.grid is None else self.grid.snap(x)))
