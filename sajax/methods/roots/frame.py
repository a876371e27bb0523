"""The directions and the widths of the differences, which are also the measure of a move.

The directions are those along which the operator's responses are uncorrelated. The widths go by the
size of those responses, and a probe is shorter than its width where the operator bends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.coordinates import Limits
from sajax.methods.roots import constants
from sajax.methods.roots.bends import Bends
from sajax.methods.roots.differences import Differences, Responses
from sajax.methods.roots.metric import Metric
from sajax.methods.roots.moments import invert_upper


def resolution(x: jax.Array, limits: Limits) -> jax.Array:
    """The least change of each coordinate that is not mostly rounding."""
    least = float(jnp.finfo(x.dtype).tiny) ** 0.5
    return jnp.maximum(constants.RESOLUTION * limits.epsilon * jnp.abs(x), least)


class DifferenceFrame(NamedTuple):
    """A direction and a width for each coordinate.

    Attributes:
        directions: The columns of a triangular matrix with a unit diagonal.
        widths: In the units of the coordinates.
        tried: The same, but none wider than has been observed.
        peak: The largest size that each equation has had.
    """

    directions: jax.Array
    widths: jax.Array
    tried: jax.Array
    peak: jax.Array
    responses: Responses
    bends: Bends

    @classmethod
    def start(cls, x: jax.Array, limits: Limits) -> "DifferenceFrame":
        size = jnp.minimum(jnp.maximum(jnp.abs(x), 1), limits.upper - limits.lower)
        widths = constants.FIRST_WIDTH * jnp.where(size > 0, size, 1)
        widths, zeros = jnp.maximum(widths, resolution(x, limits)), jnp.zeros_like(x)
        return cls(jnp.diag(zeros + 1), widths, widths, zeros, Responses.empty(x), Bends.start(x))

    def basis(self, free: jax.Array) -> jax.Array:
        """From a move in widths to one of the coordinates, of which only the `free` change."""
        return jnp.where(free[:, None] & free[None], self.directions * self.tried[None], 0)

    def offsets(self, x: jax.Array, limits: Limits, forwards: jax.Array) -> jax.Array:
        """A column for each probe: forwards or backwards, but away from a bound that is near."""
        above, below = limits.upper - x, x - limits.lower
        ahead, behind = jnp.where(forwards, above, below), jnp.where(forwards, below, above)
        spans = jnp.minimum(self.widths, jnp.maximum(self.bends.ceilings, resolution(x, limits)))
        turns = (ahead < spans) & (behind > ahead)
        lengths = jnp.minimum(spans, jnp.where(turns, behind, ahead))
        return self.directions * jnp.where(turns == forwards, -lengths, lengths)[None]

    def at_wall(self, seen: Differences, metric: Metric, narrowest: jax.Array) -> jax.Array:
        """Which probes went too far to tell a slope. A first change after none may be a jump."""
        wall = constants.WALL * (metric.extent + jnp.abs(seen.base))
        steep = (jnp.abs(seen.changes) > wall[:, None]).any(0) & (self.widths > 2 * narrowest)
        was_flat = (self.responses.count > 0) & ~self.responses.change.any(0)
        return (steep & ~was_flat) | ~jnp.isfinite(seen.changes).all(0)

    def after(
        self,
        seen: Differences,
        metric: Metric,
        guess: jax.Array,
        lost: jax.Array,
        x: jax.Array,
        limits: Limits,
    ) -> "DifferenceFrame":
        """The frame after more differences.

        Args:
            guess: A Jacobian whose slopes are taken to be there, even if no difference saw them.
            lost: Whether the operator is not 0, and no slope that was seen accounts for that.
        """
        narrowest, ones = resolution(x, limits), jnp.ones_like(x)
        at_wall = self.at_wall(seen, metric, narrowest)
        spans = jnp.abs(jnp.diag(seen.offsets))
        spans = jnp.where(spans > 0, spans, self.widths)
        old, new = self.responses.faded(jnp.where(lost, 0.5, ones)), Responses.of(seen, spans)
        responses = jax.tree.map(jnp.add, old, new).faded(jnp.where(at_wall, 0, ones))
        bends = self.bends.left_behind(lost).after(seen, metric, spans, self.widths)

        fast, slow = constants.WIDENING
        widest = jnp.where(lost | seen.changes.any(0), fast * self.widths, slow * self.widths)
        usual = jnp.maximum(constants.WIDEST * jnp.maximum(jnp.abs(x), 1), self.widths)
        cap = jnp.where(lost, float(jnp.finfo(x.dtype).max) ** 0.4, usual)
        room = jnp.where(limits.upper > limits.lower, limits.upper - limits.lower, 1)
        widest = jnp.minimum(widest, jnp.minimum(cap, room))
        widest = jnp.minimum(widest, constants.BEYOND_BEND * bends.ceilings)
        widths = responses.wanted(self.widths, metric.size, self.peak, guess @ self.directions)
        widths = jnp.minimum(jnp.maximum(widths, self.widths / 2), widest)
        widths = jnp.maximum(jnp.where(at_wall, spans / constants.WALL, widths), narrowest)
        tried, peak = jnp.minimum(widths, self.widths), jnp.maximum(self.peak, metric.size)
        return DifferenceFrame(self.directions, widths, tried, peak, responses, bends)

    def halved(self) -> "DifferenceFrame":
        forgotten = Responses.empty(self.widths)
        return self._replace(widths=self.widths / 2, tried=self.tried / 2, responses=forgotten)

    def turned(self, root: jax.Array, free: jax.Array, kept: jax.Array) -> "DifferenceFrame":
        """For a new round, given the R of the responses to `basis`, and the pool's share `kept`."""
        basis = self.basis(free) @ invert_upper(root / jnp.diag(root)[:, None])
        directions, identity = basis / self.tried[None], jnp.diag(jnp.ones_like(self.widths))
        usable = free[:, None] & free[None] & jnp.isfinite(directions).all()
        return self._replace(
            directions=jnp.where(usable, directions, identity),
            responses=self.responses.faded(jnp.maximum(kept * constants.FADING, 0.5)),
            bends=self.bends.left_behind(kept < 1 / 3),
        )
