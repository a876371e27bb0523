"""A Newton step within bounds, and the covariance of the point that it leads to."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import vectors
from sajax.core.coordinates import Limits
from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.jacobian import Inverse
from sajax.methods.roots.moments import Moments


def held_at_bounds(x: jax.Array, side: jax.Array, limits: Limits) -> jax.Array:
    """`x`, with each coordinate whose `side` is -1 or 1 on its lower or upper bound."""
    return jnp.where(side == 0, x, jnp.where(side < 0, limits.lower, limits.upper))


class Step(NamedTuple):
    """Where a linear model of the operator has its zero.

    Attributes:
        base: The round's point, with the coordinates that are held on their bounds.
        residual: The model's operator there.
        remainder: What a whole step would leave of that. Bounds push back with it.
        target: The point after the step, which may be cut short.
        length: The step's, in widths.
        weights: The inverse Jacobian, with zeros for the coordinates that are held.
        stiffness: For those, the slope of the own equation while the free ones stay solved.
        side: Which bound should hold each coordinate next.
    """

    base: jax.Array
    residual: jax.Array
    remainder: jax.Array
    target: jax.Array
    length: jax.Array
    weights: jax.Array
    stiffness: jax.Array
    side: jax.Array

    @classmethod
    def of(
        cls,
        seen: Moments,
        inverse: Inverse,
        basis: jax.Array,
        base: jax.Array,
        side: jax.Array,
        limits: Limits,
        is_sure: jax.Array,
    ) -> "Step":
        """From the mean point and the mean observation. It is one turn of an active-set method.

        Unless the model `is_sure`, a bound holds a coordinate only once a search has led there.
        """
        jacobian, weights = inverse.jacobian, basis @ inverse.matrix
        residual = seen.mean + jacobian @ (base - seen.point)
        whole = jnp.nan_to_num(-inverse.matrix @ residual, posinf=0.0, neginf=0.0)
        length = jnp.minimum(vectors.length(whole), constants.REACH)
        reached = base + basis @ (ratio(length, vectors.length(whole)) * whole)
        target, remainder = limits.clip(reached), residual + jacobian @ (basis @ whole)

        # Going by the sign of the stiffness, an equation may be written either way round.
        stiffness = jnp.diag(jacobian) - jnp.sum(jacobian @ weights * jacobian.T, 1)
        outwards = jnp.where(stiffness < 0, remainder, -remainder) * side >= 0
        stays = outwards | (limits.lower == limits.upper)
        meets = jnp.where(is_sure | (target == base), jnp.sign(reached - target), 0)
        side = jnp.where(side == 0, meets, jnp.where(stays, side, 0))
        return cls(base, residual, remainder, target, length, weights, stiffness, side)
