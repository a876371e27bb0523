"""What one batch says of the curvature, in the form that either metric learns from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.lines import Lines
from sajax.methods.adaptive.order import Slope
from sajax.methods.adaptive.step import Pace

# In the typical steepness, no line counts as further from the median than this many e-folds.
MOST_FOLDS = 3.0
# At a saddle, this share of the typical steepness stands for the curvature's size.
SADDLE_SHARE = 0.1
# A line that failed at its outer end counts as this many times steeper, which turns probes away.
FAILED_STEEPNESS = 2.0


class Curvatures(NamedTuple):
    """One batch's evidence on the curvature.

    Attributes:
        directions: Those of the lines, for a full metric.
        gain: The say that this batch has.
        weights: Those of the lines.
        noise: The noise of a value.
        steepness: That of each line, with its standard `error` and its `typical` size.
        local: The curvature at the iterate along each line, at the order of the slope, with its
            standard error `local_error`.
        mean: The mean of those, and `mean_error` the standard error of a running mean of it.
        skew: By what share the curvature changes over a width.
        step: The last step.
        change: The change of the gradient over it, with the size of its error `change_error`.
    """

    directions: jax.Array
    gain: jax.Array
    weights: jax.Array
    noise: jax.Array
    steepness: jax.Array
    error: jax.Array
    typical: jax.Array
    local: jax.Array
    local_error: jax.Array
    mean: jax.Array
    mean_error: jax.Array
    skew: jax.Array
    step: jax.Array
    change: jax.Array
    change_error: jax.Array

    @property
    def unit(self) -> jax.Array:
        """A positive size for the curvature, also at a saddle, where the mean is 0."""
        return jnp.maximum(jnp.abs(self.mean), SADDLE_SHARE * self.typical)


def read_curvatures(
    design: Design, lines: Lines, basis: Basis, slope: Slope, pace: Pace
) -> Curvatures:
    """The evidence, once `pace` has taken in the batch."""
    stencil = design.stencil
    error = slope.noise * stencil.secant_error
    logs = jnp.log(lines.steepness + error)
    middle = sizes.median(logs, lines.usable)
    logs = jnp.clip(logs, middle - MOST_FOLDS, middle + MOST_FOLDS)
    typical = jnp.exp(sizes.mean(logs, lines.usable))

    steepness = lines.steepness * FAILED_STEEPNESS ** jnp.clip(2 * lines.edges, -1, 1)

    local = sizes.dot(lines.curvatures, slope.shares)
    local_error = slope.noise * jnp.linalg.norm(sizes.dot(slope.shares, stencil.curvatures))
    third = min(1, stencil.terms - 1)
    cubic = sizes.rms(lines.slopes[:, third]) / float(np.linalg.norm(stencil.slopes[third]))
    return Curvatures(
        directions=jax.vmap(basis.embed)(basis.frame) if design.dense else basis.frame,
        gain=pace.gain,
        weights=lines.weights,
        noise=slope.noise,
        steepness=jnp.where(lines.usable, steepness, FAILED_STEEPNESS * typical),
        error=error,
        typical=typical,
        local=local,
        local_error=local_error,
        mean=sizes.ratio(jnp.sum(lines.weights * local), lines.weights.sum()),
        mean_error=local_error * pace.calm / design.lines**0.5,
        skew=sizes.beyond(cubic, slope.noise) * stencil.secant_error / typical,
        step=pace.step,
        change=basis.embed(slope.gradient) - pace.gradient,
        change_error=2 * design.span**0.5 * sizes.hypot(2**0.5 * slope.safe_error, slope.bias),
    )
