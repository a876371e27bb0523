"""What is kept of the iterates, in O(d) memory, to check the assumptions behind an interval."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.intervals.diagnostics.epochs import appended, epoch_start, starts_a_block
from sajax.intervals.diagnostics.slowest import Blocks, generic_direction, unit

# Long epochs are thinned, so that their plain sums stay accurate in float32.
_LOG2_FEWEST_SAMPLES = 16
# Short steps say little of their direction: they are rounding, or lack their main part by chance.
_LEAST_SQUARED_STEP = 0.5
# `unreached` turns by this times √(d / n) of a projection: fast at first, and steadily later.
_TURN = 3.0
# The steps are averaged over this share of the run: long beside the memory of the noise, or of a
# momentum, and short beside that of iterates which have relaxed only a few dozen times.
_LAG_SHARE = 1 / 256


class Tally(NamedTuple):
    """The numbers that are summed over an epoch's steps.

    Attributes:
        samples: 1.
        weight: The step's weight.
        touches: Whether a constraint cut it short.
        reach: Its squared cosine with `History.unreached`.
        discord: Its squared sine with the diagonal, along which all coordinates move as one.
        lag: Over how many steps `History.velocity` was averaged.
    """

    samples: jax.Array
    weight: jax.Array
    touches: jax.Array
    reach: jax.Array
    discord: jax.Array
    lag: jax.Array


class Moments(NamedTuple):
    """The vectors that are summed over an epoch's steps, with their weights.

    Attributes:
        first: The distance from the epoch's first point.
        second: Its square.
        third: Its cube.
        travel: The step's length.
        jitter: Its square.
        jolt: Its cube.
        diffusion: The growth of the variance that it brings, once correlation is allowed for.
    """

    first: jax.Array
    second: jax.Array
    third: jax.Array
    travel: jax.Array
    jitter: jax.Array
    jolt: jax.Array
    diffusion: jax.Array


class Summary(NamedTuple):
    """An epoch, as means over its steps.

    Attributes:
        tally: The stacked means of `Tally`.
        persistence: The largest share of a coordinate's steps that outlasts the lag.
        mean: The distance from the newest epoch's first point.
        variance: The weighted square of the distance from that mean.
        skewness: That of the iterates, beyond what skewed noise explains.
        pace: The step's length.
        diffusion: As in `Moments`. Over a lag, the pull back to the solution hides a part of it,
            so it counts as no less than the jitter.
    """

    tally: jax.Array
    persistence: jax.Array
    mean: jax.Array
    variance: jax.Array
    skewness: jax.Array
    pace: jax.Array
    diffusion: jax.Array


class Epoch(NamedTuple):
    """An epoch's first point, and its sums of `Tally` and of `Moments`, each stacked."""

    anchor: jax.Array
    tally: jax.Array
    moments: jax.Array

    @classmethod
    def start(cls, point: jax.Array) -> "Epoch":
        tally = jnp.zeros(len(Tally._fields), point.dtype)
        moments = jnp.zeros((len(Moments._fields), point.size), point.dtype)
        return cls(jnp.copy(point), tally, moments)

    def summary(self) -> Summary:
        samples = jnp.maximum(self.tally[0], 1)
        tally, means = Tally(*self.tally / samples), Moments(*self.moments / samples)
        weight = jnp.where(tally.weight > 0, tally.weight, 1)
        mean, jitter = means.first / weight, jnp.where(means.jitter > 0, means.jitter, jnp.inf)
        second = jnp.maximum(means.second / weight - mean**2, 0)
        third = means.third / weight - 3 * mean * second - mean**3
        diffusion = jnp.maximum(means.diffusion, means.jitter)
        # Skewed noise skews the iterates too, by this much, and biases nothing.
        third -= 2 / 3 * second * (means.jolt / jitter) * (diffusion / jitter)
        return Summary(
            tally=self.tally / samples,
            persistence=jnp.max(means.diffusion / jitter) / jnp.maximum(2 * tally.lag, 1),
            mean=mean,
            variance=weight * second,
            skewness=jnp.where(second > 0, third / second / jnp.sqrt(second), 0),
            pace=means.travel,
            diffusion=diffusion,
        )


class History(NamedTuple):
    """The last three epochs, the last blocks, and what it takes to go on.

    Attributes:
        closed: The two older epochs, stacked.
        epoch: The newest.
        blocks: They find the slowest direction.
        origin: The first iterate.
        point: The last.
        aim: Where the last update led, before anything later in the chain changed it.
        lowest: The least value of each coordinate so far.
        highest: The greatest.
        velocity: A moving average of the steps.
        unreached: A unit vector, in units of `pace`, that turns away from every step. If the steps
            keep to a subspace, it ends up normal to that.
    """

    closed: Summary
    epoch: Epoch
    blocks: Blocks
    origin: jax.Array
    point: jax.Array
    aim: jax.Array
    lowest: jax.Array
    highest: jax.Array
    velocity: jax.Array
    unreached: jax.Array

    @classmethod
    def start(cls, point: jax.Array) -> "History":
        epoch, blocks = Epoch.start(point), Blocks.start(point)
        closed = jax.tree.map(lambda part: jnp.stack([part, part]), epoch.summary())
        # Copies, since a caller may donate the state.
        points = {name: jnp.copy(point) for name in ("origin", "point", "aim", "lowest", "highest")}
        velocity, unreached = jnp.zeros_like(point), generic_direction(point)
        return cls(closed, epoch, blocks, **points, velocity=velocity, unreached=unreached)

    @property
    def epochs(self) -> Summary:
        """All three, stacked, oldest first."""
        return appended(self.closed, self.epoch.summary())

    @property
    def pace(self) -> jax.Array:
        """The mean length of each coordinate's steps in the last whole epoch, or 1."""
        return jnp.where(self.closed.pace[-1] > 0, self.closed.pace[-1], 1)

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
            memory: The least lag.
        """
        start = epoch_start(count)
        now = jax.lax.cond(
            starts_a_block(count), History._turned, lambda same, _: same, self, count == start
        )
        step, gap = point - now.point, point - now.epoch.anchor
        lag = jnp.maximum(_LAG_SHARE * count.astype(point.dtype), memory)
        velocity = now.velocity + (step - now.velocity) / lag
        kick = jnp.sqrt(2 * lag - 1) * velocity
        unreached, reach, discord = _bearings(step / now.pace, now.unreached, count)
        touches = now._touches(point, epsilon).astype(weight.dtype)
        tally = Tally(jnp.ones_like(weight), weight, touches, reach, discord, lag)
        travel = jnp.abs(step) / jnp.sqrt(weight)
        moments = Moments(gap, gap**2, gap**3, travel, step**2, step**3, kick**2)
        stride = jnp.maximum(start >> _LOG2_FEWEST_SAMPLES, 1)
        sampled = (count & (stride - 1) == 0).astype(weight.dtype)
        return now._replace(
            epoch=now.epoch._replace(
                tally=now.epoch.tally + sampled * jnp.stack(tally),
                moments=now.epoch.moments + sampled * weight * jnp.stack(moments),
            ),
            blocks=now.blocks.after(point, kick, sampled * stride.astype(weight.dtype), weight),
            point=point,
            aim=point + update,
            lowest=jnp.minimum(now.lowest, point),
            highest=jnp.maximum(now.highest, point),
            velocity=velocity,
            unreached=unreached,
        )

    def _touches(self, point: jax.Array, epsilon: jax.Array) -> jax.Array:
        """Whether the last step was changed later in the chain, or ended on an old extreme.

        Only a bound makes a coordinate land on its record exactly, again and again.
        """
        rounding = 2 * epsilon * (jnp.abs(self.point) + jnp.abs(point))
        on_record = (point == self.lowest) | (point == self.highest)
        return jnp.any((jnp.abs(point - self.aim) > rounding) | (on_record & (point != self.point)))

    def _turned(self, ends_an_epoch: jax.Array) -> "History":
        """Open the next block, and perhaps the next epoch."""
        now = jax.lax.cond(ends_an_epoch, History._in_the_next_epoch, lambda same: same, self)
        travel = jnp.sum(now.epochs.pace[1:], axis=0)
        scale = jnp.where(travel > 0, travel / jnp.mean(travel), 1)
        return now._replace(blocks=now.blocks.turned(scale, unit(now.unreached * scale / now.pace)))

    def _in_the_next_epoch(self) -> "History":
        closed = jax.tree.map(lambda rows: rows[1:], self.epochs)
        closed = closed._replace(mean=closed.mean - (self.point - self.epoch.anchor)[None])
        later = self._replace(closed=closed, epoch=Epoch.start(self.point))
        return later._replace(unreached=unit(self.unreached * (later.pace / self.pace)))


def _bearings(step: jax.Array, unreached: jax.Array, count: jax.Array) -> tuple[jax.Array, ...]:
    """`unreached` after a part of Kaczmarz's projection, and the step's reach and discord."""
    squared, along = jnp.sum(step**2), jnp.sum(step * unreached)
    length = jnp.maximum(squared, _LEAST_SQUARED_STEP * step.size)
    discord = (squared - jnp.sum(step) ** 2 / step.size) / length
    part = jnp.minimum(_TURN * jnp.sqrt(step.size / count.astype(step.dtype)), 0.5)
    return unit(unreached - part * along / length * step), along**2 / length, discord
