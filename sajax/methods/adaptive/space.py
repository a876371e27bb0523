"""The free leaves of the parameters as one vector, with their bounds, and the way back."""

import dataclasses

import jax
import jax.numpy as jnp

from sajax.core import precision, trees, vectors
from sajax.core.bounds import Box
from sajax.core.masks import Mask
from sajax.core.types import Params
from sajax.methods.adaptive.fold import Fold


@dataclasses.dataclass(frozen=True)
class Space:
    """The coordinates that the method works in, round the given parameters."""

    params: Params
    mask: Mask
    box: Box | None

    @property
    def free(self) -> list[jax.Array]:
        return self.mask.take(self.params)

    @property
    def dim(self) -> int:
        return trees.size(self.free)

    @property
    def vector(self) -> jax.Array:
        return vectors.ravel(self.free, self.free)

    @property
    def epsilon(self) -> jax.Array:
        """The spacing of each coordinate's floats at 1."""
        return vectors.ravel([precision.epsilon(leaf) for leaf in self.free], self.free)

    @property
    def limits(self) -> tuple[jax.Array, jax.Array]:
        if self.box is None:
            return jnp.full_like(self.vector, -jnp.inf), jnp.full_like(self.vector, jnp.inf)
        lower, upper = map(self.mask.take, self.box.limits(self.params))
        return vectors.ravel(lower, self.free), vectors.ravel(upper, self.free)

    def fold(self, x: jax.Array) -> Fold:
        return Fold.absent(x) if self.box is None else Fold.at(x, *self.limits)

    def point(self, x: jax.Array) -> Params:
        """The parameters at `x`, which rounding cannot put outside the bounds."""
        leaves = vectors.unravel(jnp.clip(x, *self.limits), self.free)
        return self.mask.put(trees.cast_like(leaves, self.free), self.params)

    def spread(self, vector: jax.Array) -> Params:
        """A pytree like the parameters, in float32 or wider, that is 0 on the frozen leaves."""
        zeros = precision.working_zeros(self.params)
        return self.mask.put(vectors.unravel(vector, self.free), zeros)

    def updates(
        self, shift: jax.Array, residual: list[jax.Array]
    ) -> tuple[Params, list[jax.Array]]:
        """The updates that move by `shift`, and the part of it that rounding leaves for later."""
        shifts = vectors.unravel(shift, self.free)
        moves, residual = precision.compensate_tree(self.free, shifts, residual)
        updates = self.mask.pad(moves, self.params)
        return updates if self.box is None else self.box.confine(updates, self.params), residual
