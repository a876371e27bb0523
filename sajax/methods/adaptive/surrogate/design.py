"""The probes of a batch: blocks of the iterate and two pairs."""

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate.batch import Forecast
from sajax.methods.adaptive.surrogate.fit import Fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.prior import Sites
from sajax.methods.adaptive.surrogate.region import Bowl
from sajax.methods.adaptive.surrogate.window import Gauge

BLOCK = 5


def streams(blocks: int) -> np.ndarray:
    """The iterate shares a seed with the inner pair, and the outer pair has one of its own.

    A pair's difference then loses the noise that is common to it, and no seed decides so many
    points that noise which changes with the place is averaged much more slowly.
    """
    return (2 * np.arange(blocks)[:, None] + [0, 0, 0, 1, 1]).ravel()


def _blocks(inner: jax.Array, outer: jax.Array) -> jax.Array:
    return jnp.stack([0 * inner, inner, -inner, outer, -outer], 1).reshape(-1, inner.shape[1])


def on_axes(count: jax.Array, blocks: int, dim: int) -> jax.Array:
    """The probes of the first steps, which go through the axes, in the model's coordinates."""
    rows = (2 * blocks * count + jnp.arange(2 * blocks)).reshape(2, blocks)
    return _blocks(*jnp.eye(dim)[rows % dim] * jnp.where(rows < dim, 1, 0.5)[..., None])


def along(
    directions: jax.Array,
    first_block: jax.Array,
    is_resting: jax.Array,
    blur: jax.Array,
    tuning: Tuning,
) -> jax.Array:
    """Probes along two unit rows a block. At rest both pairs take the first, as Fabian's do."""
    outer, other = directions.reshape(2, -1, directions.shape[1])
    # Two radii tell the terms apart, but in much noise it is better to have both pairs far out.
    second = tuning.second + jnp.minimum(2 * blur, 1) * (1 - tuning.second)
    inner = jnp.where(is_resting, tuning.inner * outer, second * other)
    radii = jnp.exp(tuning.jitter * ((first_block + jnp.arange(len(outer))) % 3 - 1))[:, None]
    return _blocks(radii * inner, radii * outer)


def least_known(
    fit: Fit, bowl: Bowl, free: jax.Array, count: int, key: jax.Array, tuning: Tuning
) -> jax.Array:
    """So many orthogonal rows, those along which the slope's error costs most."""
    dim, weights = free.size, bowl.along_axes((bowl.sizes + 0.1) ** -0.5)
    cost = weights @ fit.posterior.slope_covariance @ weights * free * free[:, None]
    draws = jax.random.uniform(key, cost.shape, cost.dtype, -1, 1)
    cost = dim * cost / jnp.trace(cost) + tuning.shuffle * (draws + draws.T) / dim**0.5
    axes = jnp.linalg.eigh(jnp.where(free[:, None] & free, cost, -dim * jnp.eye(dim)))[1]
    return axes.T[::-1][jnp.arange(count) % jnp.maximum(free.sum(), 1)]


def forecast(fit: Fit, frame: Frame, gauge: Gauge, points: jax.Array) -> Forecast:
    """What the model expects at the points, of which the first is the next iterate."""
    posterior, z = fit.posterior, frame.local(points)
    mean = posterior.mean(z)
    rise = mean - jnp.minimum(posterior.fitted.min(), mean.min())
    return Forecast(
        mean=gauge.level + gauge.unit * mean,
        unit=gauge.unit,
        doubt=posterior.variance(z, of_rise=False),
        misfit=Sites(z, rise).misfit(fit.v),
        noise=Sites(z - z[0], rise).noise(fit.v),
        rise=rise,
        lopsided=fit.data.lopsided,
    )
