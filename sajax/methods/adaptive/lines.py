"""From a batch of values to what each line says, with failed and wild values made harmless."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import repair, sizes
from sajax.methods.adaptive.design import Stencil

# A value is wild if it misses its line by this many times the usual misfit. Normal noise never is.
WILD = 6.0
# That bar rises with the fourth root of the age from about here on, so that in the long run rare
# large costs count in full, and it is the mean that is minimised.
PATIENT_AGE = 50.0
# The usual misfit may grow by this factor a step. More at once is outliers on most of the lines.
MISFIT_GROWTH = 2.5
# A misfit of this many roundings is never wild.
ROUNDINGS = 4.0
# A line's steepness counts this multiple of its misfit, so that rough directions get narrow probes,
MISFIT_STEEPNESS = 3.0
# and this share of the usual slope, so that straight ones do not get endless probes.
SLOPE_STEEPNESS = 0.07


class Lines(NamedTuple):
    """One batch, line by line. The unit of length is the width.

    Attributes:
        centres: The values at the iterate, as they were observed.
        height: The first of them, or what its line suggests if that is lower.
        usable: Whether a line has no failed value left after repair. If not, its terms are 0.
        weights: 1, or less for a line that is still wild, as in Huber's estimator.
        slopes: The terms of `Stencil.slopes`, weighted.
        curvatures: The terms of `Stencil.curvatures`.
        roughness: From `Stencil.roughness`, weighted.
        misfits: The standard deviation of a line about its fit, weighted.
        steepness: How fast the objective leaves its value at the centre, as a curvature.
        edges: The share of a line's outermost values that were replaced, less that of its inner
            ones. Its mean is 0 for failures at random, and positive near a wall.
        misfit: The usual misfit.
        spread: The usual change over one width, on the side of a line that changes less.
        rounding: The noise that rounding alone gives a value. It is positive.
    """

    centres: jax.Array
    height: jax.Array
    usable: jax.Array
    weights: jax.Array
    slopes: jax.Array
    curvatures: jax.Array
    roughness: jax.Array
    misfits: jax.Array
    steepness: jax.Array
    edges: jax.Array
    misfit: jax.Array
    spread: jax.Array
    rounding: jax.Array


def differences(values: jax.Array, references: jax.Array) -> jax.Array:
    """Each row less its reference, with 0 for what is not finite."""
    most = float(jnp.finfo(values.dtype).max) ** 0.8  # Leaves room for sums and products.
    heights = values - references[:, None]
    return jnp.where(jnp.isfinite(heights), jnp.clip(heights, -most, most), 0)


def read_lines(
    stencil: Stencil, values: jax.Array, harmless: jax.Array, last: jax.Array, age: jax.Array
) -> Lines:
    """Read a batch.

    Args:
        stencil: The nodes.
        values: A row for each line, and a column for each node.
        harmless: A misfit that is no cause for doubt, such as the noise.
        last: The usual misfit of the last batch.
        age: How long the iterate has been averaging.
    """
    finite, info = jnp.isfinite(values), jnp.finfo(values.dtype)
    levels = jax.vmap(sizes.median)(values, finite)
    heights = differences(values, levels)
    typical = sizes.median(jnp.abs(values[:, 1]), finite[:, 1])
    rounding = float(info.eps) * typical + float(info.tiny) ** 0.8

    usual = sizes.median(repair.misfits(stencil, heights), finite.all(axis=1))
    usual = jnp.maximum(jnp.minimum(usual, MISFIT_GROWTH * last), harmless + ROUNDINGS * rounding)
    wild = WILD * usual * (1 + age / PATIENT_AGE) ** 0.25
    heights, replaced, usable = repair.repair(stencil, heights, finite, wild)
    misfits = repair.misfits(stencil, heights)
    weights = jnp.where(usable, wild / jnp.maximum(misfits, wild), 0)
    first, heights = levels[0] + heights[0, 0], heights - heights[:, :1]

    slopes = sizes.dot(heights, stencil.slopes.T)
    curvatures = sizes.dot(heights, stencil.curvatures.T)
    spread = sizes.median(
        jnp.minimum(jnp.abs(heights[:, 1]), jnp.abs(heights[:, len(stencil.nodes) // 2 + 1])),
        usable,
    )
    steepness = (
        jnp.abs(curvatures[:, 0])
        + MISFIT_STEEPNESS * stencil.secant_error * sizes.beyond(misfits, 2 * harmless)
        + SLOPE_STEEPNESS * sizes.median(jnp.abs(slopes[:, 0]), usable)
    )
    return Lines(
        centres=values[:, 0],
        height=jnp.where(usable[0], jnp.fmin(first, values[0, 0]), values[0, 0]),
        usable=usable,
        weights=weights,
        slopes=slopes * weights[:, None],
        curvatures=curvatures,
        roughness=sizes.dot(heights, stencil.roughness) * weights,
        misfits=misfits * weights,
        steepness=steepness,
        edges=sizes.dot(replaced.astype(values.dtype), _outer_less_inner(stencil)),
        misfit=usual,
        spread=spread,
        rounding=rounding + float(info.eps) * sizes.median(jnp.abs(heights).max(axis=1), usable),
    )


def _outer_less_inner(stencil: Stencil) -> np.ndarray:
    radii = np.abs(stencil.nodes)
    outer = radii == stencil.reach
    inner = ~outer & (radii <= 1)
    return outer / outer.sum() - inner / inner.sum()
