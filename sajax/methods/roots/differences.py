"""One set of differences, and the widths that recent sets call for.

A width is right when the observations change, on average, by a fixed share of their own size. That
has no units, and it holds for an operator that jumps as for one that is smooth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.moments import invert_upper


class Differences(NamedTuple):
    """Observations that share a key, less the one at the round's point.

    Attributes:
        offsets: A column for each probe. The matrix is triangular.
        changes: Likewise, a column for each.
        unshared: The change across almost no width: the noise that the key does not fix.
        halfway: The change across the first half of one probe.
        halved: The direction of that probe, and 0 if it went forwards or else 1.
        base: The observation at the round's point.
        weight: It makes up for how the key was chosen.
    """

    offsets: jax.Array
    changes: jax.Array
    unshared: jax.Array
    halfway: jax.Array
    halved: tuple[jax.Array, jax.Array]
    base: jax.Array
    weight: jax.Array

    def jacobian(self) -> jax.Array:
        """That of this key. As all columns share it, it is the same in any linear coordinates."""
        fixed = (jnp.diag(self.offsets) == 0).astype(self.offsets.dtype)
        return self.changes @ invert_upper(self.offsets + jnp.diag(fixed))


class Responses(NamedTuple):
    """Sums over recent differences, with a column for each direction, which can forget alone.

    Attributes:
        count: Of the differences.
        span: Of their lengths, and `squares` of those squared.
        still: Of those that saw no change at all.
        change: Of the size of each equation's change.
        products: Of each change times its offset.
        base: Of the size of the observation that it changed from.
        unshared: Of the size of its change across almost no width.
    """

    count: jax.Array  # type: ignore[assignment]
    span: jax.Array
    squares: jax.Array
    still: jax.Array
    change: jax.Array
    products: jax.Array
    base: jax.Array
    unshared: jax.Array

    @classmethod
    def empty(cls, x: jax.Array) -> "Responses":
        return cls(*(jnp.zeros_like(x),) * 4, *(jnp.zeros((x.size, x.size), x.dtype),) * 4)

    @classmethod
    def of(cls, seen: Differences, spans: jax.Array) -> "Responses":
        ones, products = jnp.ones_like(spans), seen.changes * jnp.diag(seen.offsets)[None]
        base, unshared = (jnp.outer(jnp.abs(each), ones) for each in (seen.base, seen.unshared))
        still = jnp.where(seen.changes.any(0), 0, ones)
        sums = cls(ones, spans, spans**2, still, jnp.abs(seen.changes), products, base, unshared)
        return sums.faded(seen.weight)

    def faded(self, share: jax.Array) -> "Responses":
        def fade(sums: jax.Array) -> jax.Array:
            shares = jnp.broadcast_to(share, sums.shape)
            return jnp.where(shares > 0, shares * sums, 0)

        return jax.tree.map(fade, self)

    def wanted(
        self, widths: jax.Array, size: jax.Array, peak: jax.Array, least_slopes: jax.Array
    ) -> jax.Array:
        """The widest widths at which no equation changes by more than its share of its `size`.

        Args:
            widths: The present ones.
            peak: The largest size that each equation has had anywhere.
            least_slopes: They are taken to be there, even if no difference saw them.
        """
        count = jnp.maximum(self.count, 1)[None]
        start, power = constants.NARROWING
        narrowing, unshared = jnp.minimum(start / count, 1) ** power, self.unshared / count
        # A rare feature that happens to be among few differences must not narrow them.
        sizes = jnp.maximum(size[:, None], self.base / count)
        # Only rare changes are worth a wider width's bias.
        share = constants.RESPONSE * narrowing * (1 + (self.still[None] / count) ** 8)
        margin = constants.UNSHARED[0] + constants.UNSHARED[1] / jnp.sqrt(count)
        slopes = jnp.maximum(ratio(self.change, self.span[None]), jnp.abs(least_slopes))
        wanted = ratio(share * sizes + margin * unshared, slopes, jnp.inf)

        # A bounded operator never outgrows unshared noise, so its mean change has a limit too.
        most = jnp.maximum(constants.SATURATED * sizes, constants.RESPONSE * peak[:, None])
        slope = ratio(jnp.abs(self.products), self.squares[None])
        error = ratio(unshared, jnp.sqrt(self.squares)[None])
        low, high = (ratio(narrowing * most, slope + k * error, jnp.inf) for k in constants.DOUBT)
        wanted = jnp.minimum(wanted, jnp.clip(widths[None], low, high))
        return jnp.min(jnp.where(size[:, None] > 0, wanted, jnp.inf), 0)
