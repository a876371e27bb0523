"""The check that the operator is straight across each probe, so that a difference is its slope.

One probe of each set of differences is repeated at half its distance, under the same key. The *gap*
is the first half of its change less the second. Where the mean operator is straight the gaps have a
mean of 0, even if the samples jump. The *bend* is the mean gap as a share of the mean change.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import vectors
from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.differences import Differences
from sajax.methods.roots.metric import Metric


class Gaps(NamedTuple):
    """Sums over the halved probes of one direction and sign, in units of the noise.

    Attributes:
        count: Of the probes.
        change: Of their changes.
        gap: Of their gaps.
        squares: Of the gaps' squared lengths.
    """

    count: jax.Array  # type: ignore[assignment]
    change: jax.Array
    gap: jax.Array
    squares: jax.Array

    @property
    def bend(self) -> tuple[jax.Array, jax.Array]:
        """The bend, which is at most 1, and a cautious standard error."""
        gap, change = jnp.sum(self.gap**2, -1), jnp.sum(self.change**2, -1)
        whole, scatter = jnp.maximum(change, gap), self.squares - ratio(gap, self.count)
        caution = 1 + ratio(3.0, self.count - 1)
        return jnp.sqrt(ratio(gap, whole)), jnp.sqrt(caution * ratio(jnp.abs(scatter), whole))

    @property
    def look_bent(self) -> jax.Array:
        (bend, error), (most, errors) = self.bend, constants.BEND
        return bend - errors * error > most

    @property
    def are_bent(self) -> jax.Array:
        """A few gaps can agree by chance, most of all those of jumps, whose bend is 1."""
        return self.look_bent & (self.count > 2 + 5 * self.bend[0] ** 2)

    def cleared(self, directions: jax.Array) -> "Gaps":
        return jax.tree.map(
            lambda sums: jax.vmap(jnp.where, (0, None, 0))(directions, 0, sums), self
        )


class Bends(NamedTuple):
    """What the halved probes have shown.

    Attributes:
        gaps: For each direction, forwards and backwards.
        ceilings: For each direction, the longest probe that is not known to bend.
        lengths: The sums of all the gaps' lengths, scaled to a whole width, and of the changes'.
    """

    gaps: Gaps
    ceilings: jax.Array
    lengths: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> "Bends":
        zeros, rows = jnp.zeros((x.size, 2), x.dtype), jnp.zeros((x.size, 2, x.size), x.dtype)
        return cls(Gaps(zeros, rows, rows, zeros), jnp.full_like(x, jnp.inf), zeros[0])

    @property
    def curvature(self) -> jax.Array:
        """By what share one key's slope changes across a width. It is 0 for a linear operator."""
        return 4 * ratio(self.lengths[0], self.lengths[1], 1.0)

    def suspect(self, sign: jax.Array, free: jax.Array) -> jax.Array:
        """The direction to halve next: one that looks bent, or else the one that may bend most."""
        (bend, error), untried = self.gaps.bend, ratio(0.3, self.gaps.count, 10.0)
        doubt = jnp.where(self.gaps.look_bent, jnp.inf, bend + error + untried)
        return jnp.argmax(jnp.where(free, doubt[:, sign], -1))

    def after(
        self, seen: Differences, metric: Metric, spans: jax.Array, widths: jax.Array
    ) -> "Bends":
        """With more differences, whose probes had the lengths `spans`."""
        direction = seen.halved[0]
        whiten = jnp.sign(jnp.diag(metric.whiten))[:, None] * metric.whiten  # QR's signs vary.
        whiten *= seen.weight
        change = whiten @ seen.changes[:, direction]
        gap = 2 * whiten @ seen.halfway - change
        new = Gaps(jnp.ones((), gap.dtype), change, gap, gap @ gap)
        gaps = jax.tree.map(lambda sums, term: sums.at[seen.halved].add(term), self.gaps, new)
        worst = jnp.max(jnp.where(gaps.are_bent, gaps.bend[0], 0), 1)
        narrower = spans * jnp.clip(ratio(constants.BEND[0] / 2, worst), 1 / 4, 1 / 2)
        scaled = vectors.length(gap) * widths[direction] / spans[direction]
        bends = Bends(
            gaps.cleared(worst > 0),
            jnp.where(worst > 0, narrower, self.ceilings),
            self.lengths + jnp.stack([scaled, vectors.length(change)]),
        )
        return optax.tree.where(jnp.isfinite(new.squares + change @ change), bends, self)

    def left_behind(self, is_far: jax.Array) -> "Bends":
        """If the search has gone far, what may still hold there."""
        gaps = optax.tree.zeros_like(self.gaps)
        return optax.tree.where(is_far, Bends(gaps, 2 * self.ceilings, self.lengths / 2), self)
