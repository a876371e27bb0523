"""Failed and wild values, replaced by what the rest of their line suggests.

A line has more nodes than a quartic has coefficients. So one or two values can be left out, and the
choice that leaves the best fit names them: an outlier, a NaN, or a probe that hit a wall.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Stencil

# More would leave too few nodes to check the fit by.
MOST_REPAIRS = 2
# A replacement may be at most this many times noisier than an observation.
MOST_NOISE_GAIN = 12.0


def _size(stencil: Stencil) -> int:
    """The coefficients of the fit: a quartic's for three radii, and else a parabola's."""
    return max(2 * stencil.terms - 1, 3)


@functools.cache
def _choices(stencil: Stencil) -> tuple[np.ndarray, np.ndarray]:
    """For each choice, which nodes it keeps, and the matrix from the values to its fit."""
    size = stencil.nodes.size
    powers = np.vander(stencil.nodes, _size(stencil), increasing=True)
    keeps, fits = [], []
    for dropped in range(max(min(MOST_REPAIRS, size - powers.shape[1] - 1), 0) + 1):
        for nodes in itertools.combinations(range(size), dropped):
            keep = ~np.isin(np.arange(size), nodes)
            fit = powers @ np.linalg.pinv(powers * keep[:, None]) * keep
            if np.linalg.norm(fit, axis=1).max() <= MOST_NOISE_GAIN:
                keeps.append(keep)
                fits.append(fit)
    return np.array(keeps), np.array(fits)


def misfits(stencil: Stencil, heights: jax.Array) -> jax.Array:
    """The standard deviation of each line about its fit."""
    residual = np.eye(stencil.nodes.size) - _choices(stencil)[1][0]
    scale = (len(residual) / max(float(np.trace(residual)), 1)) ** 0.5
    return jax.vmap(sizes.rms)(sizes.dot(heights, residual)) * scale


def repair(
    stencil: Stencil, heights: jax.Array, finite: jax.Array, wild: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Repair each row of `heights`, whose failed entries are 0.

    A value is replaced if it failed, or if that lowers the sum of squared residuals by `wild²`.

    Returns:
        The new rows, which of their entries were replaced, and which rows have no failure left.
    """
    keeps, fits = _choices(stencil)
    fitted = sizes.dot(heights, fits.reshape(-1, fits.shape[-1]).T).reshape(-1, *keeps.shape)
    residuals = jnp.where(keeps[None], heights[:, None] - fitted, 0) / wild
    costs = jnp.minimum(jnp.sum(residuals**2, axis=-1), 1e30)
    costs = costs + jnp.asarray((~keeps).sum(axis=-1), costs.dtype)[None]
    # A fit through just as many nodes as it has coefficients is perfect, and proves nothing.
    proven = np.array([len(set(stencil.nodes[keep])) > _size(stencil) for keep in keeps])
    forced = jnp.all(keeps[None] == finite[:, None], axis=-1)
    costs = jnp.where(proven[None] | forced, costs, jnp.inf)
    costs = jnp.where(jnp.any(keeps[None] & ~finite[:, None], axis=-1), jnp.inf, costs)
    best = jnp.argmin(costs, axis=1)
    keep, usable = jnp.asarray(keeps)[best], jnp.isfinite(costs.min(axis=1))
    repaired = jnp.where(keep, heights, fitted[jnp.arange(len(best)), best])
    return jnp.where(usable[:, None], repaired, 0), ~keep | ~finite, usable
