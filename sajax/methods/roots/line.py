"""A search along a long move, for the point at which the operator that prompted it is gone.

It needs no loss and no units. One number is judged: the share of that operator which is left. Along
a natural gradient it is the slope of the loss, so that a convex loss always falls. Along a Newton
step it is measured in the noise's metric, which serves an operator that rotates too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import vectors
from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.moments import Moments, row_lengths


class LineOrigin(NamedTuple):
    """Where a line starts.

    Attributes:
        point: The parameters there.
        weights: Their product with the operator there is 1.
        deviation: That of the same product, for one observation.
        size: The mean size of each equation's observations.
        deviations: Their standard deviations.
        is_far: Whether the operator there was more than noise.
    """

    point: jax.Array
    weights: jax.Array
    deviation: jax.Array
    size: jax.Array
    deviations: jax.Array
    is_far: jax.Array

    @classmethod
    def of(
        cls, point: jax.Array, mean: jax.Array, weights: jax.Array, seen: Moments, far: jax.Array
    ) -> "LineOrigin":
        product = weights @ mean
        weights = jnp.sign(product) * ratio(weights, jnp.abs(product))
        deviation = vectors.length(seen.noise @ weights)
        return cls(point, weights, deviation, seen.size, row_lengths(seen.noise.T), far)

    def left(self, here: Moments) -> tuple[jax.Array, jax.Array]:
        """The share of the operator that is left, and two standard errors of it."""
        deviation = jnp.maximum(self.deviation, vectors.length(here.noise @ self.weights))
        return self.weights @ here.mean, ratio(2 * deviation, jnp.sqrt(here.count), jnp.inf)

    def is_outgrown(self, here: Moments) -> jax.Array:
        """Whether the observations have grown. A wall shows so, while its noise hides the mean."""
        usual = self.size + ratio(2 * self.deviations, jnp.sqrt(here.count))
        growth = jnp.log(jnp.clip(ratio(here.size, usual, 1.0), 1, 100))
        return jnp.mean(growth) > jnp.log(constants.WORSE)


class Line(NamedTuple):
    """The points `origin.point + t move`.

    Attributes:
        length: Of `move`, in widths.
        at: The t that is on trial.
        short: The largest t that was too short.
        long: The least that was too long.
        crossed: Whether the operator had changed its sign at `long`.
        sharp: Whether it had no noise there, so that the change may be far narrower than a width.
        progress: Whether it had clearly fallen at `short`.
        trials: How many are left.
    """

    origin: LineOrigin
    move: jax.Array
    length: jax.Array
    at: jax.Array
    short: jax.Array
    long: jax.Array
    crossed: jax.Array
    sharp: jax.Array
    progress: jax.Array
    trials: jax.Array

    @classmethod
    def start(cls, origin: LineOrigin, move: jax.Array, length: jax.Array) -> "Line":
        """A move within one width of a point near the zero is taken on trust."""
        zero, no = jnp.zeros_like(length), jnp.array(False)
        is_searched = length > jnp.where(origin.is_far, 0, 1 + zero)
        trials = jnp.where(is_searched, jnp.int32(constants.TRIALS), 0)
        return cls(origin, move, length, zero + 1, zero, zero + jnp.inf, no, no, no, trials)

    @property
    def bracket(self) -> jax.Array:
        """The distance from `short` to `long`, in widths."""
        return (self.long - self.short) * self.length

    def point(self, stretch: float = 1.0) -> jax.Array:
        return self.origin.point + stretch * self.at * self.move

    def judge(
        self, here: Moments, failing: jax.Array, blocked: jax.Array, steps: jax.Array
    ) -> tuple["Line", jax.Array]:
        """The line after the observations at its point, and whether that point has changed.

        Args:
            failing: Whether most of the last observations were not finite.
            blocked: Whether a bound is just ahead.
            steps: How many were taken at the point. One where all calls fail is always left.
        """
        left, doubt = self.origin.left(here)
        too_long = failing | self.origin.is_outgrown(here)
        too_long |= (left < -constants.LEFT - doubt / 2) | (left > 1 + constants.LEFT + doubt)
        may_stretch = self.origin.is_far & ~blocked
        too_short = may_stretch & ~too_long & (left > constants.LEFT + doubt)
        # A stretched move that ends in mere noise has shown nothing.
        is_unproven = (self.at > 1) & (left > 1 - constants.LEFT) & (steps == constants.TRIAL_STEPS)
        too_long |= may_stretch & ~too_short & is_unproven

        tried = self._replace(
            short=jnp.where(too_short, self.at, self.short),
            long=jnp.where(too_long, self.at, self.long),
            crossed=jnp.where(too_long, left < 0, self.crossed),
            sharp=jnp.where(too_long, (left < 0) & (doubt < constants.SHARP * -left), self.sharp),
            progress=jnp.where(too_short, left + doubt / 2 < 1, self.progress),
        )._next(left)
        moves = (steps <= constants.TRIAL_STEPS) & (self.trials > 0) & (too_long | too_short)
        retreats = (here.count == 0) & (self.at * self.length > 0)
        stays = self._replace(at=jnp.where(retreats, self.at / 3, self.at))
        return optax.tree.where(moves, tried, stays), moves | retreats

    def _next(self, left: jax.Array) -> "Line":
        """Stretch by the secant, or narrow the bracket. A search that finds nothing goes back."""
        most, furthest = constants.STRETCH
        further = self.at * jnp.clip(ratio(jnp.ones_like(left), 1 - left, jnp.inf), 1.25, most)
        between = jnp.where(self.short > 0, (self.short + self.long) / 2, self.long / 3)
        at = jnp.where(jnp.isfinite(self.long), between, further)
        enough = jnp.where(self.progress, self.short * self.length / 4, 0)
        enough = jnp.where(self.sharp, enough, jnp.maximum(enough, 0.5))
        is_over = (self.bracket < enough) | (self.trials <= 1)
        is_over |= ~self.progress & ~self.crossed & (at > furthest)
        last = jnp.where(self.progress, self.short, jnp.where(self.crossed, at, 0))
        return self._replace(
            at=jnp.where(is_over, last, at), trials=jnp.where(is_over, 0, self.trials - 1)
        )
