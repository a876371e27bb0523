"""The observations that the search remembers, in the user's coordinates and units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate import prior
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.posterior import Data

# Where this share of the values are one and the same, the others are outcomes and no outliers.
_TIED = 0.4
# Further out, float32 would lose the near points among the far ones' sixth powers.
_MOST_VALID = 30


class Gauge(NamedTuple):
    """A value is `level + unit * y`, with y in the model."""

    level: jax.Array
    unit: jax.Array

    def ratio(self, difference: jax.Array) -> jax.Array:
        return jnp.clip(difference / self.unit, -constants.LARGEST, constants.LARGEST)


class Window(NamedTuple):
    """A fixed number of points. One with a count of 0 is empty, or failed.

    Attributes:
        points: Where they lie.
        anchors: The iterate round which each was a probe.
        values: The mean of its observations.
        counts: How many those are.
        scatter: Their standard deviation.
        streams: Points with the same number had the same seeds.
        ages: How many points came after its batch.
        inflation: What the last fit made of it, and so is `rise`: see `Data`.
    """

    points: jax.Array
    anchors: jax.Array
    values: jax.Array
    counts: jax.Array
    scatter: jax.Array
    streams: jax.Array
    ages: jax.Array
    inflation: jax.Array
    rise: jax.Array

    @classmethod
    def empty(cls, size: int, x: jax.Array) -> "Window":
        points, zeros = jnp.tile(x, (size, 1)), jnp.zeros(size, x.dtype)
        streams = jnp.zeros(size, jnp.int32)
        return cls(points, points, zeros, zeros, zeros, streams, zeros + size, zeros + 1, zeros)

    def with_points(self, new: "Window", frame: Frame) -> "Window":
        """With `new` in place of the points that say least about the objective at the iterate."""
        count, radius, drift = len(new.values), *map(frame.distance, (self.points, self.anchors))
        worth = self.counts / jnp.maximum(radius / 2, 1) ** 4 / (1 + drift**2)
        slots = jax.lax.top_k(-worth / (1 + self.ages / (3 * worth.size)), count)[1]
        new = new._replace(streams=new.streams + self.streams.max() + 1)
        aged = self._replace(ages=self.ages + count)
        return jax.tree.map(lambda old, part: old.at[slots].set(part), aged, new)

    def live(self, frame: Frame, variances: jax.Array, tuning: Tuning) -> jax.Array:
        """Which points to model: the near ones, and enough of the latest to have a quadratic."""
        dim, radius = frame.origin.size, frame.distance(self.points)
        reach = jnp.where(
            self.ages < tuning.memory * ((dim + 1) * (dim + 2) + 5), constants.FARTHEST, tuning.near
        )
        valid = jnp.minimum(tuning.validity * prior.quadratic_radius(variances), _MOST_VALID)
        reach = jnp.maximum(reach, valid)
        return (self.counts > 0) & (radius < jnp.where(self.ages < 2 * dim + 2, 3 * reach, reach))

    def evidence(self, frame: Frame, tuning: Tuning) -> jax.Array:
        """The observations a point that are about as telling as fresh probes would be."""
        reach = jnp.linalg.norm((self.points - self.anchors) @ frame.inverse.T, axis=1)
        telling = jnp.minimum(2 * reach, 1) ** 2 * (reach < tuning.near)
        return jnp.mean(self.counts * telling * jnp.exp(-(frame.distance(self.anchors) ** 2)))

    def gauge(self, live: jax.Array, unit: jax.Array) -> Gauge:
        """A low level among the live values. If `unit` is 0, their spread is the new one."""
        ordered, count = jnp.sort(jnp.where(live, self.values, jnp.inf)), live.sum()
        above = (ordered > ordered[0]) & jnp.isfinite(ordered)
        spread = jnp.where(above.any(), ordered[count - 1 - above.sum() // 2] - ordered[0], 0)
        level, floats = ordered[count // 4], jnp.finfo(unit.dtype)
        unit = jnp.maximum(jnp.where(unit > 0, unit, spread), floats.eps * jnp.abs(level))
        return Gauge(level, jnp.where(spread > floats.tiny, unit, 0))

    def as_data(
        self, live: jax.Array, frame: Frame, gauge: Gauge, lopsided: jax.Array, is_first: jax.Array
    ) -> Data:
        y, rise, scatter = (
            jnp.where(live, gauge.ratio(each), 0)
            for each in (self.values - gauge.level, self.rise, self.scatter)
        )
        # Before any fit, the values themselves must say which are high and which are wild.
        rise = jnp.where(is_first, jnp.clip(y, 0, 10), jnp.minimum(rise, constants.LARGEST**0.5))
        inflation = jnp.where(is_first, jnp.maximum(y * y / 100, 1), self.inflation)
        z = jnp.where(live[:, None], frame.local(self.points), 0)
        tied = jnp.mean(y == 0, where=live) > _TIED
        return Data(
            sites=prior.Sites(z, rise),
            kernels=prior.each_kernel(z),
            y=y,
            counts=jnp.where(live, self.counts, 1),
            scatter=scatter**2,
            streams=self.streams,
            inflation=jnp.where(live, inflation, 1),
            live=live,
            rounding=jnp.finfo(y.dtype).eps * jnp.abs(gauge.level) / gauge.unit,
            lopsided=lopsided | tied,
            tied=tied,
        )

    def after(self, data: Data, gauge: Gauge) -> "Window":
        """With what a fit made of the points."""
        return self._replace(
            inflation=jnp.where(data.live, data.inflation, self.inflation),
            rise=jnp.where(data.live, gauge.unit * data.sites.rise, self.rise),
        )
