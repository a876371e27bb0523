"""The current probes, which are observed once in each step until there is enough for a fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate.fit import inflation
from sajax.methods.adaptive.surrogate.window import Gauge, Window


class Forecast(NamedTuple):
    """What the model expects at each probe.

    Attributes:
        mean: The value.
        unit: That of the others.
        doubt: The variance of the mean.
        misfit: The variance that the model leaves out.
        noise: The variance of one observation.
        rise: How far the value lies above the least nearby.
        lopsided: Whether outliers belong to the mean.
    """

    mean: jax.Array
    unit: jax.Array
    doubt: jax.Array
    misfit: jax.Array
    noise: jax.Array
    rise: jax.Array
    lopsided: jax.Array

    @classmethod
    def vague(cls, size: int) -> "Forecast":
        zeros, one = jnp.zeros(size, float), jnp.ones((), float)
        return cls(zeros, one, zeros + constants.LARGEST**2, zeros, zeros + 1, zeros, one > 0)

    def in_units(self, difference: jax.Array) -> jax.Array:
        return Gauge(self.mean, self.unit).ratio(difference)


class Batch(NamedTuple):
    """Probes, and running means of the finite values at them.

    The means have two rows. In the first each value has the weight 1, and in the second outliers
    have less.

    Attributes:
        offsets: Where the probes lie, from the iterate.
        left: How many more steps will observe them.
        forecast: What the model expects.
        weight: The sum of the weights.
        heaviest: The largest of them.
        mean: The weighted mean.
        squares: The weighted sum of the squares about it, in the forecast's units.
    """

    offsets: jax.Array
    left: jax.Array
    forecast: Forecast
    weight: jax.Array
    heaviest: jax.Array
    mean: jax.Array
    squares: jax.Array

    @classmethod
    def of(cls, offsets: jax.Array, repeats: jax.Array, forecast: Forecast) -> "Batch":
        zeros = jnp.zeros((2, len(offsets)), offsets.dtype)
        return cls(offsets, repeats.astype(jnp.int32), forecast, zeros, zeros, zeros, zeros)

    def observed(self, values: jax.Array, tuning: Tuning) -> "Batch":
        finite, forecast = jnp.isfinite(values), self.forecast
        values = jnp.where(finite, values, 0)
        residuals, rest = (
            forecast.in_units(values - forecast.mean),
            forecast.doubt + forecast.misfit,
        )
        robust = 1 / inflation(residuals, rest, forecast.noise, jnp.array(False), tuning)
        weights = finite * jnp.stack([jnp.ones_like(robust), robust])
        total = self.weight + weights
        old, new = (each / jnp.where(total > 0, total, 1) for each in (self.weight, weights))
        # From the heavier of the two, so that a huge outlier costs no digits.
        gap = values - self.mean
        mean = jnp.where(old >= new, self.mean + new * gap, values - old * gap)
        heaviest = jnp.maximum(self.heaviest, weights)
        # Outliers are weighted down once more, or they would hold up the noise among exact values.
        share = jnp.minimum(weights, self.heaviest) / (heaviest + 1e-30)
        return self._replace(
            left=self.left - 1,
            weight=total,
            heaviest=heaviest,
            mean=jnp.where(self.weight > 0, mean, values),
            squares=self.squares + share * old * weights * forecast.in_units(gap) ** 2,
        )

    def trimmed(self) -> jax.Array:
        """The sum of what the weights take off the outliers, in noises, and that of its squares."""
        noise = jnp.sqrt(self.forecast.noise)
        excess = self.forecast.in_units(self.weight[0] * (self.mean[0] - self.mean[1]) / noise)
        excess = jnp.where(jnp.abs(excess) > constants.SIGNIFICANT, excess, 0)
        return jnp.stack([excess.sum(), excess @ excess])

    def as_window(
        self, points: jax.Array, anchor: jax.Array, streams: jax.Array, tuning: Tuning
    ) -> Window:
        forecast = self.forecast
        weight, heaviest, mean, squares = (
            jnp.where(forecast.lopsided, rows[0], rows[1])
            for rows in (self.weight, self.heaviest, self.mean, self.squares)
        )
        counts, squares = (each / jnp.where(weight > 0, heaviest, 1) for each in (weight, squares))
        own = forecast.misfit + forecast.noise / jnp.maximum(counts, 1)
        # Half the residual, since a forecast is less sure than it says. The fit then decides.
        surprise = forecast.in_units(mean - forecast.mean) / 2
        return Window(
            points=points,
            anchors=jnp.broadcast_to(anchor, points.shape),
            values=mean,
            counts=counts,
            scatter=forecast.unit * jnp.sqrt(squares / jnp.maximum(counts - 1, 1)),
            streams=streams,
            ages=jnp.zeros_like(mean),
            inflation=inflation(surprise, forecast.doubt, own, forecast.lopsided, tuning),
            rise=forecast.unit * forecast.rise,
        )
