"""From a batch of values to what each line says, with failed and wild lines weighted down."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Design

# A line whose misfit is over this many times the usual one is scaled back to that, as in Huber's
# estimator. Normal noise is hardly ever touched, and an outlier or a wall can do little harm.
WILD = 4.0
# The usual misfit may grow by this factor a step. More at once is outliers on most of the lines.
MISFIT_GROWTH = 3.0
# A misfit below this share of the last gradient is never wild: it cannot spoil the step.
HARMLESS = 0.03
# A line's steepness counts this share of its slope, so that a straight line has a width too.
SLOPE_SHARE = 0.05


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
    usable: jax.Array
    weights: jax.Array
    slopes: jax.Array
    curvatures: jax.Array
    roughness: jax.Array
    steepness: jax.Array
    misfit: jax.Array
    spread: jax.Array
    rounding: jax.Array
    edge: jax.Array


def rises(values: jax.Array, centres: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row less its centre, or 0 if it has a failed value, and which rows have none."""
    usable = jnp.isfinite(values).all(axis=1) & jnp.isfinite(centres)
    most = float(jnp.finfo(values.dtype).max) ** 0.8  # Leaves room for sums and products.
    return jnp.where(usable[:, None], jnp.clip(values - centres[:, None], -most, most), 0), usable


def steepness(curvature: jax.Array, slope: jax.Array) -> jax.Array:
    return jnp.abs(curvature) + SLOPE_SHARE * jnp.abs(slope)


def read_lines(
    design: Design, values: jax.Array, noise: jax.Array, misfit: jax.Array, gradient: jax.Array
) -> Lines:
    """Read `values`, a row for each line, given the last step's noise, misfit and gradient size."""
    stencil, info = design.stencil, jnp.finfo(values.dtype)
    values, centres = values[:, : stencil.nodes.size], values[:, 0]
    heights, usable = rises(values, centres)
    slopes = sizes.dot(heights, stencil.slopes.T)
    curvatures = sizes.dot(heights, stencil.curvatures.T)
    roughness = sizes.dot(heights, stencil.roughness)

    spread = sizes.median(jnp.abs(heights).max(axis=1), usable)
    level = sizes.median(jnp.abs(centres), usable)
    rounding = float(info.eps) * (level + spread) + float(info.tiny) ** 0.8

    misfits = jnp.hypot(roughness, slopes[:, -1] / float(np.linalg.norm(stencil.slopes[-1])))
    usual = jnp.minimum(sizes.median(misfits, usable), MISFIT_GROWTH * misfit)
    usual = jnp.maximum(jnp.maximum(usual, noise), HARMLESS * gradient + rounding)
    weights = jnp.where(usable, WILD * usual / jnp.maximum(misfits, WILD * usual), 0)

    failed = (~jnp.isfinite(values)).astype(values.dtype).mean(axis=0)
    edge = (failed[stencil.nodes.argmax()] + failed[stencil.nodes.argmin()]) / 2 - failed[0]
    return Lines(
        centres=centres,
        usable=usable,
        weights=weights,
        slopes=slopes * weights[:, None],
        curvatures=curvatures,
        roughness=roughness * weights,
        steepness=steepness(curvatures[:, 0], slopes[:, 0]),
        misfit=usual,
        spread=spread,
        rounding=rounding,
        edge=edge,
    )
