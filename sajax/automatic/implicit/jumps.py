"""The part of a mean's slope that comes from jumps, where each sample's derivative misses it.

The derivative of `x > θ Z` is 0, and that of its mean is not. Differences under a shared key see
it. They are noisy and a little biased, so they are used only where the samples do jump.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import batching
from sajax.core.vectors import ratio
from sajax.methods.roots.constants import RESPONSE

Curve = Callable[[jax.Array, jax.Array], jax.Array]
"""`(t, key)` to one observation of some equations, a distance t along a line."""

_AT_ONCE = 256
# Up to so many keys, a difference takes the whole span.
_WIDEST_SAMPLE = 5000
# Across a sixteenth of the width, the root mean square of what a derivative misses falls to 1/4 for
# jumps, or 1/16 where their rate is least. It falls to 1/64 for kinks, and not at all for rounding.
_NARROWER, _FALL = 16, (1 / 32, 0.6)
# The range of widths that is searched, in powers of 2 of a value's size, and the halvings of it.
_EXPONENTS, _HALVINGS = (-40.0, 24.0), 8


@dataclasses.dataclass(frozen=True)
class Sample:
    """A number of keys, over which means are taken in bounded memory, forwards and backwards."""

    key: jax.Array
    size: int

    def mean(self, term: Callable[[jax.Array], Any]) -> Any:
        at_once = min(self.size, _AT_ONCE)
        batches = self.size // at_once

        @jax.checkpoint
        def batch(index: jax.Array) -> Any:
            keys = jax.random.split(jax.random.fold_in(self.key, index), at_once)
            return jax.tree.map(lambda terms: terms.mean(0), jax.vmap(term)(keys))

        total = batching.sum_range(batch, batches, batching.BATCH_SCALARS)
        return jax.tree.map(lambda leaf: leaf / batches, total)

    def part(self) -> "Sample":
        """Enough of it to find a scale."""
        return Sample(self.key, max(self.size // 16, min(self.size, _AT_ONCE)))

    def spread(self, term: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """The mean distance from the mean, and 0 where that is mere rounding."""
        centre = self.mean(term)
        spread = self.mean(lambda key: jnp.abs(term(key) - centre))
        return jnp.where(
            spread > 64 * float(jnp.finfo(centre.dtype).eps) * jnp.abs(centre), spread, 0
        )


def missed_by_derivative(
    curve: Curve, low: jax.Array, high: jax.Array, sample: Sample
) -> tuple[jax.Array, jax.Array]:
    """The mean change from `low` ≤ 0 to `high` ≥ 0 that derivatives miss, and whether by jumps."""

    def missed(key: jax.Array, part: jax.Array) -> tuple[jax.Array, jax.Array]:
        points = part * jnp.stack([low, (low + high) / 2, high])
        along = jax.vmap(lambda t: curve(t, key))
        values, rises = jax.jvp(along, (points,), (jnp.full_like(points, part * (high - low)),))
        gap = values[2] - values[0] - rises[1]
        return gap, gap**2

    parts = jnp.array([1, 1 / _NARROWER], low.dtype)
    means, squares = sample.mean(lambda key: jax.vmap(missed, (None, 0))(key, parts))
    fall = jnp.sqrt(ratio(squares[1], squares[0]))
    return means[0], (_FALL[0] < fall) & (fall < _FALL[1])


def span(
    curve: Curve, value: jax.Array, room: tuple[Any, Any], size: jax.Array, sample: Sample
) -> tuple[jax.Array, jax.Array]:
    """The t on either side of 0 between which no equation changes by more than a share of `size`.

    Args:
        value: That of the quantity which t is added to.
        room: The least and the largest t.
        size: That of each equation's noise.
    """

    def ends(exponent: jax.Array) -> tuple[jax.Array, jax.Array]:
        width = jnp.maximum(jnp.abs(value), 1) * 2**exponent
        return jnp.maximum(-width, room[0]), jnp.minimum(width, room[1])

    def halve(_: Any, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (bracket[0] + bracket[1]) / 2
        low, high = ends(middle)
        change = sample.part().mean(lambda key: jnp.abs(curve(high, key) - curve(low, key)))
        fits = jnp.all(jnp.where(size > 0, change <= 2 * RESPONSE * size, jnp.isfinite(change)))
        return jnp.where(fits, middle, bracket[0]), jnp.where(fits, bracket[1], middle)

    first, last = (jnp.asarray(exponent, value.dtype) for exponent in _EXPONENTS)
    return ends(jax.lax.fori_loop(0, _HALVINGS, halve, (first, last))[0])


def slope_of_jumps(
    curve: Curve, value: jax.Array, room: tuple[Any, Any], size: jax.Array, sample: Sample
) -> jax.Array:
    """What to add to each equation's mean derivative at t = 0. The arguments are `span`'s."""
    # A difference's squared bias and its variance balance at a width that falls as this power.
    share = min(_WIDEST_SAMPLE / sample.size, 1) ** 0.2
    low, high = (share * end for end in span(curve, value, room, size, sample))
    is_resolved = high - low > 64 * float(jnp.finfo(value.dtype).eps) * jnp.abs(value)
    missed, jumps = missed_by_derivative(curve, low, high, sample)
    return jnp.where(is_resolved & (size > 0) & jumps, ratio(missed, high - low), 0)
