"""From a batch of values to what each line says, with failed and wild lines weighted down."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import repair, sizes
from sajax.methods.adaptive.design import Design

# A line whose misfit is over this many times the usual one is scaled back to that, as in Huber's
# estimator. Normal noise is hardly ever touched, and an outlier or a wall can do little harm.
WILD = 6.0
# The usual misfit may grow by this factor a step. More at once is outliers on most of the lines.
MISFIT_GROWTH = 3.0
# A line's steepness counts this share of its slope, so that a straight line has a width too.
SLOPE_SHARE = 0.01
MISFIT_STEEPNESS = 4.0
PATIENT_AGE = 50.0
ROUNDINGS = 4.0
GRADIENT_SHARE = 0.04


class Lines(NamedTuple):
    """One batch, line by line. The unit of length is the width.

    Attributes:
        centres: The values at the iterate.
        usable: Whether all of a line's values are finite. If not, the fields below are 0.
        weights: 1, or less for a wild line.
        slopes: The terms of `Stencil.slopes`, weighted.
        curvatures: The terms of `Stencil.curvatures`.
        roughness: From `Stencil.roughness`, weighted.
        steepness: How fast the objective leaves its value at the centre, as a curvature.
        misfit: The usual size of a line's highest odd and even terms.
        spread: The usual size of a line's largest difference from its centre.
        rounding: The noise that rounding alone gives a value. It is positive.
        edge: By how much the outermost probes fail more often than the centres do.
    """

    centres: jax.Array
    height: jax.Array
    usable: jax.Array
    weights: jax.Array
    slopes: jax.Array
    curvatures: jax.Array
    roughness: jax.Array
    steepness: jax.Array
    misfit: jax.Array
    misfits: jax.Array
    spread: jax.Array
    rounding: jax.Array
    edges: jax.Array


def differences(values: jax.Array, references: jax.Array) -> jax.Array:
    """Each row less its reference, with 0 for what is not finite."""
    most = float(jnp.finfo(values.dtype).max) ** 0.8  # Leaves room for sums and products.
    heights = jnp.clip(values - references[:, None], -most, most)
    return jnp.where(jnp.isfinite(values) & jnp.isfinite(references)[:, None], heights, 0)


def steepness(curvature: jax.Array, slope: jax.Array) -> jax.Array:
    return jnp.abs(curvature) + SLOPE_SHARE * jnp.abs(slope)


def read_lines(
    design: Design, values: jax.Array, least: jax.Array, last: jax.Array, age: jax.Array
) -> Lines:
    """Read a batch.

    Args:
        design: The design.
        values: A row for each line.
        least: A misfit that is known to be harmless, such as the noise.
        last: The usual misfit of the last batch.
        age: How long the iterate has been averaging.
    """
    stencil, info = design.stencil, jnp.finfo(values.dtype)
    values = values[:, : stencil.nodes.size]
    finite = jnp.isfinite(values)
    levels = jax.vmap(sizes.median)(values, finite)
    heights = differences(values, levels)
    largest = jnp.abs(levels) + jax.vmap(sizes.median)(jnp.abs(heights), finite)
    rounding = float(info.eps) * sizes.median(largest, finite.any(axis=1)) + float(info.tiny) ** 0.8

    usual = sizes.median(repair.misfits(stencil, heights), finite.all(axis=1))
    usual = jnp.maximum(jnp.minimum(usual, MISFIT_GROWTH * last), least + ROUNDINGS * rounding)
    wild = WILD * usual * (1 + age / PATIENT_AGE) ** 0.25
    heights, replaced, usable = repair.repair(stencil, heights, finite, wild)
    misfits = repair.misfits(stencil, heights)
    weights = jnp.where(usable, wild / jnp.maximum(misfits, wild), 0)
    centres, heights = levels + heights[:, 0], heights - heights[:, :1]

    slopes = sizes.dot(heights, stencil.slopes.T)
    curvatures = sizes.dot(heights, stencil.curvatures.T)
    rough = sizes.beyond(misfits, 2 * least) * float(np.linalg.norm(stencil.curvatures[0]))
    distances = np.abs(stencil.nodes)
    outer, inner = distances == distances.max(), distances < min(distances.max(), 1.5)
    edges = sizes.dot(replaced.astype(values.dtype), outer / outer.sum() - inner / inner.sum())
    return Lines(
        centres=values[:, 0],
        height=jnp.where(usable[0], jnp.fmin(centres[0], values[0, 0]), values[0, 0]),
        usable=usable,
        weights=weights,
        slopes=slopes * weights[:, None],
        curvatures=curvatures,
        roughness=sizes.dot(heights, stencil.roughness) * weights,
        steepness=(
            steepness(curvatures[:, 0], slopes[:, 0])
            + MISFIT_STEEPNESS * rough
            + GRADIENT_SHARE * sizes.median(jnp.abs(slopes[:, 0]), usable)
        ),
        edges=edges,
        misfit=usual,
        misfits=misfits * weights,
        spread=sizes.median(jnp.abs(heights).max(axis=1), usable),
        rounding=rounding,
    )
