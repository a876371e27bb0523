"""Placing probes round a point: at offsets that the floats resolve, and inside the bounds."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import precision, trees, vectors
from sajax.core.bounds import Box
from sajax.core.masks import Mask
from sajax.core.types import Params
from sajax.estimators.directions import Leaves

# The least offset, in units of epsilon × |x|: two to four spacings of the floats.
_RESOLUTION = 2.0
# A rise of fewer than so many times epsilon × |f| has hardly one digit.
_LEAST_RISE = 16.0


@dataclasses.dataclass(frozen=True)
class Placement:
    """The free leaves of a point, with the width and the limits of each coordinate.

    Attributes:
        params: The point.
        mask: Which of its leaves are free.
        asked: The width that was asked for, for each free leaf.
        limits: The lower and the upper limit of each free leaf, if there are bounds.
        span: The smallest and the largest offset that will be taken, in widths.
    """

    params: Params
    mask: Mask
    asked: Leaves
    limits: list[tuple[jax.Array, jax.Array]] | None
    span: tuple[float, float]

    @classmethod
    def around(
        cls, params: Params, width: Any, box: Box | None, mask: Mask, span: tuple[float, float]
    ) -> "Placement":
        widths = mask.take(trees.spread(width, params, "width"), params)
        asked = [
            jnp.asarray(trees.broadcast_like(w, leaf, "width"), precision.working_dtype(leaf))
            for leaf, w in zip(mask.take(params), widths, strict=True)
        ]
        limits = None
        if box is not None:
            lower, upper = (mask.take(side, params) for side in box.limits(params))
            limits = list(zip(lower, upper, strict=True))
        return cls(params, mask, asked, limits, span)

    @property
    def free(self) -> Leaves:
        return self.mask.take(self.params)

    @property
    def widths(self) -> Leaves:
        """The widths in use. They are computed where they are needed, and so take no memory."""
        smallest, largest = self.span
        widths = [
            # An offset that is exact in floats, or the slope would be off by its rounding.
            precision.realised(leaf, jnp.maximum(smallest * w, _least(leaf)), outward=True)
            / smallest
            for leaf, w in zip(self.free, self.asked, strict=True)
        ]
        if self.limits is None:
            return widths
        caps = [(upper - lower) / (2 * largest) for lower, upper in self.limits]
        return list(map(jnp.minimum, widths, caps))

    @property
    def unresolved(self) -> jax.Array:
        """Whether a width had to grow for the floats to resolve it."""
        too_small = [
            jnp.any(self.span[0] * w < _least(leaf))
            for leaf, w in zip(self.free, self.asked, strict=True)
        ]
        return functools.reduce(jnp.logical_or, too_small)

    def blur(self, values: jax.Array, lines: int) -> jax.Array:
        """The size below which the rises along so many lines drown in the rounding of `values`.

        Values also agree at a symmetric minimum, and no more can be told from them there. So the
        rounding counts only where it would hide a move of one width on a bowl of unit curvature.
        """
        rounding = precision.epsilon(values) * jnp.abs(values[0, 0])
        widest = functools.reduce(
            jnp.maximum, (jnp.max(w, initial=0).astype(values.dtype) for w in self.asked)
        )
        blur = jnp.where(rounding > widest**2, _LEAST_RISE * lines * rounding, 0)
        return trees.magnitude(blur)

    def point(self, direction: Leaves, extents: Leaves | list[float], node: Any = 1) -> Params:
        """The point at `node × direction` widths from the centre of a stencil of ± `extents`.

        Near a bound the whole stencil shifts inward. Clipping one probe would bias the slope.
        """
        # Tied to the node, the widths cannot be lifted out of a loop over probes and kept.
        params, node = jax.lax.optimization_barrier((self.params, jnp.asarray(node)))
        offsets = [node.astype(z.dtype) * z for z in direction]
        here, moved = dataclasses.replace(self, params=params), []
        for i, (leaf, width) in enumerate(zip(here.free, here.widths, strict=True)):
            centre = precision.widen(leaf)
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
        return list(map(jnp.divide if self.limits is None else vectors.ratio, rises, self.widths))


def _least(leaf: jax.Array) -> jax.Array:
    return _RESOLUTION * precision.epsilon(leaf) * jnp.abs(precision.widen(leaf))
