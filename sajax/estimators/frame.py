"""Placing probes round a point: at offsets that the floats resolve, and inside the bounds."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from sajax import precision, trees
from sajax.base import Params
from sajax.bounds import Box
from sajax.estimators.directions import Leaves
from sajax.masks import Mask

# The least offset, in units of epsilon × |x|: two to four spacings of the floats.
_RESOLUTION = 2.0


@dataclasses.dataclass(frozen=True)
class Frame:
    """The free leaves of a point, with the width and the limits of each coordinate.

    Attributes:
        params: The point.
        mask: Which of its leaves are free.
        widths: The widths in use, which may differ from those asked for.
        limits: The lower and the upper limit of each free leaf, if there are bounds.
        unresolved: Whether a width had to grow for the floats to resolve it.
    """

    params: Params
    mask: Mask
    widths: Leaves
    limits: list[tuple[jax.Array, jax.Array]] | None
    unresolved: jax.Array

    @classmethod
    def around(
        cls, params: Params, width: Any, box: Box | None, mask: Mask, span: tuple[float, float]
    ) -> "Frame":
        """Fit `width` to a point, for offsets of between `span[0]` and `span[1]` widths."""
        leaves = mask.take(params)
        asked = [
            jnp.asarray(trees.broadcast_like(w, leaf, "width"), precision.working_dtype(leaf))
            for leaf, w in zip(leaves, mask.take(trees.spread(width, params, "width")), strict=True)
        ]
        fitted = [_resolve(leaf, w, span[0]) for leaf, w in zip(leaves, asked, strict=True)]
        widths, limits = [w for w, _ in fitted], None
        if box is not None:
            limits = list(zip(*map(mask.take, box.limits(params)), strict=True))
            caps = [(upper - lower) / (2 * span[1]) for lower, upper in limits]
            widths = list(map(jnp.minimum, widths, caps))
        unresolved = functools.reduce(jnp.logical_or, [too_small for _, too_small in fitted])
        return cls(params, mask, widths, limits, unresolved)

    def point(self, offsets: Leaves, extents: Leaves | list[float]) -> Params:
        """The point at `offsets` widths from the centre of a stencil that spans ± `extents`.

        Near a bound the whole stencil shifts inward. Clipping one probe would bias the slope.
        """
        moved = []
        for i, leaf in enumerate(self.mask.take(self.params)):
            centre, width = precision.widen(leaf), self.widths[i]
            if self.limits is None:
                probe = centre + width * offsets[i]
            else:
                (lower, upper), margin = self.limits[i], width * extents[i]
                centre = jnp.clip(centre, lower + margin, upper - margin)
                probe = jnp.clip(centre + width * offsets[i], lower, upper)  # Against rounding.
            moved.append(probe.astype(leaf.dtype))
        return self.mask.put(moved, self.params)

    def per_width(self, rises: Leaves) -> Leaves:
        """Turn rises over one width into slopes. A coordinate that its bounds pin has none."""
        if self.limits is None:
            return list(map(jnp.divide, rises, self.widths))
        return [
            rise / jnp.where(width > 0, width, jnp.inf)
            for rise, width in zip(rises, self.widths, strict=True)
        ]


def _resolve(leaf: jax.Array, width: jax.Array, smallest: float) -> tuple[jax.Array, jax.Array]:
    """The nearest width whose smallest offset is exact in floats, and whether it had to grow."""
    size = jnp.abs(leaf)
    least = _RESOLUTION * precision.epsilon(leaf) * precision.widen(size)
    offset = smallest * width
    exact = precision.realised(size, jnp.maximum(offset, least))
    return exact / smallest, jnp.any(offset < least)
