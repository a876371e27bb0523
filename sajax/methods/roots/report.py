"""What a search says of its solution."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.coordinates import Limits
from sajax.core.vectors import ratio
from sajax.intervals.interface import Reason, reason_if
from sajax.methods.roots import constants
from sajax.methods.roots.jacobian import Inverse
from sajax.methods.roots.metric import Metric
from sajax.methods.roots.moments import Batches, Moments, row_lengths
from sajax.methods.roots.step import Step

# Beyond this the plug-in covariance is more than about a third off.
_MOST_ERROR = 0.6
# A covariance of d equations from fewer observations than this, plus 10 d, is a guess.
_FEWEST = 30
# The batch means are used where they exceed the plain variance by this many of their own errors.
_CORRELATED = 2.5


class NewtonReport(NamedTuple):
    """The solution, with the sandwich covariance `J⁻¹ S J⁻ᵀ / n`.

    Attributes:
        reason: Why there is no interval, as a `Reason`.
        errors: The standard errors. For a coordinate on a bound, that which it would have if free.
        slack: How far beyond its bound such a coordinate would lie, and 0 for the others.
        root: `root rootᵀ` is the covariance.
        weights: The inverse Jacobian, with zeros for the coordinates on a bound.
        count: The independent observations that the solution rests on.
    """

    reason: jax.Array
    solution: Any
    errors: Any
    slack: Any
    root: jax.Array
    weights: jax.Array
    count: jax.Array  # type: ignore[assignment]

    @classmethod
    def first(cls, x: jax.Array) -> "NewtonReport":
        zeros, square = jnp.zeros_like(x), jnp.zeros((x.size, x.size), x.dtype)
        return cls(jnp.int32(Reason.TOO_SHORT), x, zeros, zeros, square, square, zeros[0])

    @classmethod
    def of(
        cls,
        step: Step,
        inverse: Inverse,
        seen: Moments,
        metric: Metric,
        batches: Batches,
        limits: Limits,
        share: jax.Array,
    ) -> "NewtonReport":
        """From what was `seen` in this `share` of the steps."""
        held = (step.side != 0) & ~step.weights.any(1)
        left_over = jnp.diag(jnp.ones_like(step.base)) - inverse.jacobian @ step.weights
        could_move = held & (limits.lower < limits.upper)
        give = jnp.where(could_move, ratio(1.0, jnp.abs(step.stiffness)), 0)
        weights = jnp.where(held[:, None], give[:, None] * left_over, step.weights)

        root = weights @ seen.noise.T
        inflation = ratio(jnp.sqrt(jnp.abs(batches.variances(weights))), row_lengths(root), 1.0)
        chance = 1 + _CORRELATED * jnp.sqrt(ratio(2.0, batches.freedom, jnp.inf))
        inflation = jnp.where(inflation**2 > chance, inflation, 1)
        # The Jacobian's error counts too, over the way from the mean point to the solution.
        way = seen.count * ratio(metric.square(seen.mean), jnp.sum(~held, dtype=root.dtype))
        inflation *= jnp.sqrt(1 + inverse.error**2 * way)
        root = root * (inflation / jnp.sqrt(jnp.maximum(seen.count, 1)))[:, None]

        is_moving = ~held.all()
        rough = is_moving & (inverse.is_rough | (inverse.error > _MOST_ERROR))
        rough |= (inverse.stalled > constants.STALLED[0]) | (seen.count < _FEWEST + 10 * held.size)
        rough |= share < constants.SETTLED[1]
        is_flat = inverse.stalled > constants.STALLED[2]
        reason = jnp.where(is_flat, jnp.int32(Reason.FLAT), reason_if(rough, Reason.TOO_SHORT))
        errors, slack = row_lengths(root), give * jnp.abs(step.remainder)
        root = jnp.where(held[:, None], 0, root)
        return cls(reason, step.target, errors, slack, root, step.weights, seen.count)
