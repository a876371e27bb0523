"""A running quadratic model of a function, from four values a pair of random directions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import vectors
from sajax.core.observers import Observer, Probes
from sajax.core.precision import matmul
from sajax.estimators.directions import Directions, Leaves
from sajax.estimators.placement import Placement

REACH = 2.0
"""How many widths a probe can lie from the centre."""

# The signs of the two directions at the four corners.
_CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
# After k steps, the first estimate's weight has fallen as k to the minus this.
_FORGETTING = 4.0
# The share of the fastest stable rate at which the model's gradient follows the slopes.
_TRACKING = 1 / 3


class Corners(NamedTuple):
    """What one step saw at the points `centre + widths (± Δ ± Δ')`, as flat vectors.

    Attributes:
        centre: The iterate, shifted inward if it is near a bound.
        widths: The width of each coordinate, which is 0 if its bounds pin it.
        directions: Δ and Δ', with the axes (2, pairs, coordinates).
        rises: The slopes along them, over one width, with the axes (2, pairs).
        bends: For each pair, `Δᵀ H Δ'` in units of the widths.
        blur: The size below which those are lost in the floats of the values.
    """

    centre: jax.Array
    widths: jax.Array
    directions: jax.Array
    rises: jax.Array
    bends: jax.Array
    blur: jax.Array


def observe_corners(
    observer: Observer, placement: Placement, signs: Directions, key: jax.Array, common_noise: bool
) -> Corners:
    """Observe the four corners that each of `signs.count` pairs of directions spans."""
    like, pairs = placement.widths, signs.count or 1
    noise_key, direction_key = (jax.random.fold_in(key, i) for i in range(2))
    extents = [REACH] * len(like)

    def draw(pair: jax.Array) -> list[Leaves]:
        return [signs.draw(direction_key, 2 * pair + i, like) for i in range(2)]

    def point(pair: jax.Array, corner: jax.Array) -> Leaves:
        a, b = jnp.asarray(_CORNERS)[corner]
        both = zip(*draw(pair), strict=True)
        return placement.point(
            [a.astype(u.dtype) * u + b.astype(v.dtype) * v for u, v in both], extents
        )

    def stream(pair: jax.Array, corner: jax.Array) -> jax.Array:
        return pair if common_noise else 4 * pair + corner

    def flat_pair(pair: jax.Array) -> jax.Array:
        return jnp.stack([vectors.ravel(direction, like) for direction in draw(pair)])

    widths = vectors.ravel(like)
    values = observer.values(Probes((pairs, 4), point, stream, noise_key))
    blur = placement.blur(values, 2 * pairs)
    values = (values - values[:, :1]).astype(widths.dtype)
    weights = np.vstack([_CORNERS.T, _CORNERS.prod(axis=1)]) / 4
    contrasts = matmul(weights, values.T)
    centre = placement.mask.take(placement.point(list(map(jnp.zeros_like, like)), extents))
    directions = jax.vmap(flat_pair, out_axes=1)(jnp.arange(pairs, dtype=jnp.int32))
    flat_centre = vectors.ravel(centre, like)
    return Corners(flat_centre, widths, directions, contrasts[:2], contrasts[2], blur)


class QuadraticModel(NamedTuple):
    """A gradient and a Hessian, over the free parameters end to end.

    Each difference corrects the model by what the model failed to predict of it. So the scatter
    that random directions add fades as the model improves, where a plain mean would keep it.

    Attributes:
        anchor: The point at which `gradient` holds.
        gradient: A smoothed estimate.
        hessian: A weighted mean of estimates: symmetric, but not always positive.
        misfit: The root mean square of the errors in predicting the bends.
    """

    anchor: jax.Array
    gradient: jax.Array
    hessian: jax.Array
    misfit: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> "QuadraticModel":
        hessian = jnp.zeros((x.size, x.size), x.dtype)
        return cls(jnp.copy(x), jnp.zeros_like(x), hessian, jnp.zeros((), x.dtype))

    def scaled_hessian(self, widths: jax.Array) -> jax.Array:
        """The Hessian in units of the widths."""
        return widths[:, None] * self.hessian * widths[None, :]

    def gradient_at(self, x: jax.Array) -> jax.Array:
        return self.gradient + matmul(self.hessian, x - self.anchor)

    def gradient_error(self, seen: Corners) -> jax.Array:
        """An unbiased estimate of what the model's gradient lacks at the centre."""
        lines = seen.directions.reshape(-1, seen.widths.size)
        errors = seen.rises.ravel() - matmul(lines, seen.widths * self.gradient_at(seen.centre))
        return vectors.ratio(1, seen.widths) * matmul(errors, lines) / len(lines)

    def hessian_error(self, seen: Corners, count: jax.Array) -> jax.Array:
        """About how far off an eigenvalue of the scaled Hessian may be, after `count` steps."""
        pairs, dimension = seen.directions.shape[1:]
        return jnp.sqrt(2 * dimension * _gain(seen, count) / pairs) * self.misfit

    def after(self, seen: Corners, count: jax.Array) -> "QuadraticModel":
        """The model after the differences of the step that follows `count` others."""
        first, second = seen.directions
        (pairs, dimension), gain = first.shape, _gain(seen, count)
        per_width = vectors.ratio(1, seen.widths)
        errors = seen.bends - jnp.sum(matmul(first, self.scaled_hessian(seen.widths)) * second, 1)
        outer = matmul(first.T, errors[:, None] * second) / pairs
        correction = per_width[:, None] * (outer + outer.T) / 2 * per_width[None, :]
        tracking = _TRACKING / (1 + dimension / (2 * pairs))
        gradient = self.gradient_at(seen.centre) + tracking * self.gradient_error(seen)
        share = jnp.maximum(gain, 1 / (count.astype(gain.dtype) + 1))
        misfit = vectors.length(
            jnp.append(jnp.sqrt(share / pairs) * errors, jnp.sqrt(1 - share) * self.misfit)
        )
        return QuadraticModel(seen.centre, gradient, self.hessian + gain * correction, misfit)


def _gain(seen: Corners, count: jax.Array) -> jax.Array:
    """The weight of a new estimate. The first ones share theirs among all the unknown entries."""
    pairs, dimension = seen.directions.shape[1:]
    unknowns = dimension * (dimension + 1) / 2
    return 1 / (1 + unknowns / pairs + count.astype(seen.widths.dtype) / _FORGETTING)
