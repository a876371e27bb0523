"""What a search says of its solution."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.intervals.interface import Reason, reason_if
from sajax.methods.roots.jacobian import Inverse
from sajax.methods.roots.moments import Batches, Moments, ratio, row_lengths
from sajax.methods.roots.step import Step

# Beyond these the plug-in covariance is more than about a third off.
_MOST_ERROR, _MOST_DAMPED = 0.6, 0.5
# A covariance of d equations from fewer observations than this, plus 10 d, is a guess.
_FEWEST = 30
# The batch means are used where they exceed the plain variance by this many of their own errors.
_CORRELATED = 2.5


class Report(NamedTuple):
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
    def first(cls, x: jax.Array) -> "Report":
        zeros, square = jnp.zeros_like(x), jnp.zeros((x.size, x.size), x.dtype)
        return cls(jnp.int32(Reason.TOO_SHORT), x, zeros, zeros, square, square, zeros[0])

    @classmethod
    def of(
        cls, step: Step, inverse: Inverse, seen: Moments, batches: Batches, limits_apart: jax.Array
    ) -> "Report":
        held = (step.side != 0) & ~step.weights.any(1)
        left_over = jnp.diag(jnp.ones_like(step.base)) - inverse.jacobian @ step.weights
        give = jnp.where(held & limits_apart, ratio(1.0, jnp.abs(step.stiffness)), 0)
        weights = jnp.where(held[:, None], give[:, None] * left_over, step.weights)

        root = weights @ seen.noise.T
        inflation = ratio(jnp.sqrt(jnp.abs(batches.variances(weights))), row_lengths(root), 1.0)
        chance = 1 + _CORRELATED * jnp.sqrt(ratio(2.0, batches.freedom, jnp.inf))
        inflation = jnp.where(inflation**2 > chance, inflation, 1)
        root = root * (inflation / jnp.sqrt(jnp.maximum(seen.count, 1)))[:, None]

        is_moving = ~held.all()
        rough = is_moving & (inverse.is_rough | (inverse.error > _MOST_ERROR))
        reason = jnp.maximum(
            reason_if(rough | (seen.count < _FEWEST + 10 * held.size), Reason.TOO_SHORT)
            * (inverse.damped <= _MOST_DAMPED).astype(jnp.int32),
            reason_if(inverse.damped > _MOST_DAMPED, Reason.FLAT),
        )
        errors, slack = row_lengths(root), give * jnp.abs(step.remainder)
        root = jnp.where(held[:, None], 0, root)
        return cls(reason, step.target, errors, slack, root, step.weights, seen.count)
