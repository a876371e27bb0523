"""What is kept of the iterates, in O(d) memory, to check the assumptions behind an interval."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.intervals.epochs import epoch_start

# Long epochs are thinned, so that their plain sums stay accurate in float32.
_LOG2_FEWEST_SAMPLES = 16
# Steps far shorter than usual are mostly rounding, and say little of their direction.
_LEAST_SQUARED_STEP = 1e-2
# How much the last epoch's slow direction counts beside the newest evidence.
_INERTIA = 0.5


class Epoch(NamedTuple):
    """Sums over one epoch. Vectors have the d coordinates, then the two `History.directions`.

    Attributes:
        samples: How many steps the sums cover.
        weight: The sum of their weights.
        anchor: The first point.
        first: The weighted sum of the distances from the anchor.
        second: That of their squares.
        third: That of their cubes.
        cross: That of their products with the distance along the slow direction.
        travel: The sum of the steps' lengths.
        diffusion: The sum of the steps' squares, after momentum is allowed for.
        jolt: The sum of the steps' cubes.
        touches: How many steps a constraint cut short.
        reach: How much of the steps lay along `History.unreached`.
    """

    samples: jax.Array
    weight: jax.Array
    anchor: jax.Array
    first: jax.Array
    second: jax.Array
    third: jax.Array
    cross: jax.Array
    travel: jax.Array
    diffusion: jax.Array
    jolt: jax.Array
    touches: jax.Array
    reach: jax.Array

    @classmethod
    def start(cls, point: jax.Array) -> "Epoch":
        anchor = jnp.pad(point, (0, 2))
        samples, weight, touches, reach = (jnp.zeros((), point.dtype) for _ in range(4))
        vectors = [jnp.zeros_like(anchor) for _ in range(7)]
        return cls._make([samples, weight, anchor, *vectors, touches, reach])

    @property
    def mean(self) -> jax.Array:
        return self.anchor + self.first / jnp.where(self.weight > 0, self.weight, 1)


class History(NamedTuple):
    """The last three epochs, oldest first, and what it takes to go on.

    Attributes:
        epochs: Their sums.
        point: The last iterate.
        aim: Where the last update led, before anything later in the chain changed it.
        lowest: The least value of each coordinate so far.
        highest: The greatest.
        velocity: A moving average of the steps, as long as `Epoch`'s vectors.
        pace: The mean length of each coordinate's steps in the last whole epoch.
        directions: A guess at the slowest direction, and one across it, in units of `pace`. They
            are fixed before the epoch that they are measured in, so choosing them biases nothing.
        unreached: A unit vector that turns away from every step. If the steps keep to a subspace,
            it ends up normal to that.
    """

    epochs: tuple[Epoch, Epoch, Epoch]
    point: jax.Array
    aim: jax.Array
    lowest: jax.Array
    highest: jax.Array
    velocity: jax.Array
    pace: jax.Array
    directions: jax.Array
    unreached: jax.Array

    @classmethod
    def start(cls, point: jax.Array) -> "History":
        epochs = Epoch.start(point), Epoch.start(point), Epoch.start(point)
        last, aim, lowest, highest = (jnp.copy(point) for _ in range(4))
        velocity, pace = jnp.zeros_like(epochs[0].anchor), jnp.ones_like(point)
        directions, unreached = jnp.zeros((2, point.size), point.dtype), _generic(point)
        return cls(epochs, last, aim, lowest, highest, velocity, pace, directions, unreached)

    def after(
        self,
        count: jax.Array,
        point: jax.Array,
        update: jax.Array,
        *,
        weight: jax.Array,
        epsilon: jax.Array,
        memory: int,
    ) -> "History":
        """Take in an iterate and its update.

        Args:
            count: How many were taken in before.
            point: The iterate.
            update: The step from it.
            weight: The inverse of the noise's variance at this step, up to a constant.
            epsilon: The spacing at 1 of each coordinate's floats.
            memory: For about how many steps the optimizer's momentum lasts.
        """
        start = epoch_start(count)
        now = jax.lax.cond(count == start, History._turned, lambda history: history, self)
        step = now._extended(point - now.point)
        velocity = now.velocity + (step - now.velocity) / memory
        gap = now._extended(point - now.epochs[-1].anchor[:-2])
        unreached, reach = now._turned_away(step[:-2])
        terms = Epoch(
            samples=jnp.ones_like(weight),
            weight=weight,
            anchor=jnp.zeros_like(gap),
            first=weight * gap,
            second=weight * gap**2,
            third=weight * gap**3,
            cross=weight * gap * gap[-2],
            travel=jnp.sqrt(weight) * jnp.abs(step),
            diffusion=(2 * memory - 1) * weight * velocity**2,
            jolt=weight * step**3,
            touches=now._touches(point, epsilon).astype(weight.dtype),
            reach=reach,
        )
        stride = jnp.maximum(start >> _LOG2_FEWEST_SAMPLES, 1)
        sampled = (count & (stride - 1) == 0).astype(weight.dtype)
        newest = jax.tree.map(lambda total, term: total + sampled * term, now.epochs[-1], terms)
        return now._replace(
            epochs=(*now.epochs[:2], newest),
            point=point,
            aim=point + update,
            lowest=jnp.minimum(now.lowest, point),
            highest=jnp.maximum(now.highest, point),
            velocity=velocity,
            unreached=unreached,
        )

    def _extended(self, offset: jax.Array) -> jax.Array:
        """An offset in the coordinates, and then along the two directions."""
        along = jnp.sum(self.directions * (offset / self.pace)[None], axis=1)
        return jnp.concatenate([offset, along])

    def _touches(self, point: jax.Array, epsilon: jax.Array) -> jax.Array:
        """Whether the last step was changed later in the chain, or ended on an old extreme.

        Only a bound makes a coordinate land on its record exactly, again and again.
        """
        rounding = 2 * epsilon * (jnp.abs(self.point) + jnp.abs(point))
        on_record = (point == self.lowest) | (point == self.highest)
        return jnp.any((jnp.abs(point - self.aim) > rounding) | (on_record & (point != self.point)))

    def _turned_away(self, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Half of Kaczmarz's projection, and the squared cosine that it acted on."""
        step = step / self.pace
        length = jnp.maximum(jnp.sum(step**2), _LEAST_SQUARED_STEP * step.size)
        along = jnp.sum(step * self.unreached)
        return _unit(self.unreached - 0.5 * along / length * step), along**2 / length

    def _turned(self) -> "History":
        """Close the newest epoch, and open the next."""
        _, earlier, closed = self.epochs
        pace = closed.travel[:-2] / jnp.maximum(closed.samples, 1)
        pace = jnp.where(pace > 0, pace, self.pace)
        # A mean moves furthest, for the size of its steps, where the least holds it back.
        moved, before = _unit((closed.mean - earlier.mean)[:-2] / pace), self.directions[0]
        slow = _unit(moved + jnp.where(jnp.sum(moved * before) < 0, -_INERTIA, _INERTIA) * before)
        across = _generic(slow) - jnp.sum(_generic(slow) * slow) * slow
        return self._replace(
            epochs=(earlier, closed, Epoch.start(self.point)),
            velocity=self.velocity.at[-2:].set(0),
            pace=pace,
            directions=jnp.stack([slow, across]),
            unreached=_unit(self.unreached * (pace / self.pace)),
        )


def _unit(vector: jax.Array) -> jax.Array:
    squared = jnp.sum(vector**2)
    return vector * jax.lax.rsqrt(jnp.where(squared > 0, squared, 1))


def _generic(like: jax.Array) -> jax.Array:
    """A fixed unit vector with no pattern that a problem could share."""
    return _unit(jnp.sin(1.7 * jnp.arange(1, like.size + 1, dtype=like.dtype) ** 1.5))
