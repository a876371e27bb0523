"""Two guesses at the slowest direction, and how often the iterates forgot their place along each.

A flat direction that is spread over many coordinates hardly shows in any one of them.

- If the noise drives it, it shows in the means of long blocks of iterates, where the fast
  directions have averaged out. It is their first principal component: the *widest* direction.
- If the noise spares it, as with nearly collinear features, it is the direction that the steps
  reach least: the *quietest*.

A direction that is chosen for its variance looks slow even if it is not, the more so the more
coordinates there are. So no variance here is measured on the data that chose its direction.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core.precision import matmul
from sajax.intervals.diagnostics.epochs import appended

# Ten blocks reach back to between n/32 and n/23.
_BLOCKS = 10
_SQUARINGS = 3
_COSINES = np.cos(np.pi / _BLOCKS * np.outer(np.arange(_BLOCKS), np.arange(_BLOCKS) + 0.5))
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True)


class Slowest(NamedTuple):
    """What is known of the widest direction and of the quietest, one a row.

    Attributes:
        relaxations: How often the iterates forgot their place along it.
        share: For each coordinate, the direction's share in `between`.
        between: Each coordinate's sum of squares between the blocks, whatever the direction.
    """

    relaxations: jax.Array
    share: jax.Array
    between: jax.Array


class Blocks(NamedTuple):
    """The last few blocks of iterates, oldest first.

    Attributes:
        means: The mean of each closed block.
        closed: For each block and direction, the sums of 1, w, w y, w y² and y's diffusion. Here w
            is the weight, and y the distance from the mean before, along the direction as it was.
        offset: The open block's weighted sum of the distances from the last of `means`.
        sums: The open block's row of `closed`.
        directions: The widest and the quietest, as unit vectors in units of `scale`.
        scale: The length of each coordinate's steps, beside that of the others.
    """

    means: jax.Array
    closed: jax.Array
    offset: jax.Array
    sums: jax.Array
    directions: jax.Array
    scale: jax.Array

    @classmethod
    def start(cls, point: jax.Array) -> "Blocks":
        sums, directions = jnp.zeros((5, 2), point.dtype), jnp.stack([generic_direction(point)] * 2)
        means, closed = (jnp.stack([row] * (_BLOCKS - 1)) for row in (point, sums))
        return cls(means, closed, jnp.zeros_like(point), sums, directions, jnp.ones_like(point))

    def after(
        self, point: jax.Array, kick: jax.Array, steps: jax.Array, weight: jax.Array
    ) -> "Blocks":
        """Take in an iterate that stands for `steps` of them. A diffusion is a `kick` squared."""
        gap, weight, ones = point - self.means[-1], steps * weight, jnp.ones(2, point.dtype)
        y, kick = (jnp.sum(self.directions * (x / self.scale)[None], axis=1) for x in (gap, kick))
        terms = [steps * ones, *(weight * term for term in (ones, y, y**2, kick**2))]
        return self._replace(offset=self.offset + weight * gap, sums=self.sums + jnp.stack(terms))

    def turned(self, scale: jax.Array, quietest: jax.Array) -> "Blocks":
        """Close the open block, and aim the next by two steps of the power method."""
        means, sums = (rows[1:] for rows in self._with_the_open_block())
        widest, path = self.directions[0], _centred(means, sums[:, 1, 0]) / scale[None]
        for _ in range(2):
            along = unit(jnp.sum(path * widest[None], axis=1))
            widest = unit(jnp.sum(path * along[:, None], axis=0))
        widest = jnp.where(jnp.any(widest != 0), widest, self.directions[0])
        offset, empty = jnp.zeros_like(self.offset), jnp.zeros_like(self.sums)
        return Blocks(means, sums, offset, empty, jnp.stack([widest, quietest]), scale)

    def slowest(self) -> Slowest:
        means, sums = self._with_the_open_block()
        steps, weight, first, second, diffusion = sums.swapaxes(0, 1)
        waves = _waves(_centred(means, weight[:, 0]) / self.scale[None], weight[:, 0])
        along = matmul(self.directions, waves.T)
        within = jnp.maximum(second - first**2 / jnp.where(weight > 0, weight, 1), 0)
        between = jnp.stack([_held_out_squares(waves), jnp.sum(along[1] ** 2)])
        squares = jnp.sum(within, axis=0) + between
        return Slowest(
            relaxations=jnp.sum(jnp.sqrt(steps * diffusion), axis=0) ** 2 / (2 * squares),
            share=matmul(jax.vmap(unit)(along), jax.vmap(unit, 1, 1)(waves)) ** 2,
            between=jnp.sum(waves**2, axis=0) * self.scale**2,
        )

    def _with_the_open_block(self) -> tuple[jax.Array, jax.Array]:
        weight = self.sums[1, 0]
        mean = self.means[-1] + self.offset / jnp.where(weight > 0, weight, 1)
        return appended((self.means, self.closed), (mean, self.sums))


def _centred(means: jax.Array, weight: jax.Array) -> jax.Array:
    """Rows whose squares add up to the weighted sum of squares between the blocks."""
    gaps, weight = means - means[-1:], weight[:, None]
    return jnp.sqrt(weight) * (gaps - jnp.sum(weight * gaps, 0, keepdims=True) / jnp.sum(weight))


def _waves(path: jax.Array, weight: jax.Array) -> jax.Array:
    """A centred path as cosine waves, which are nearly independent even where its rows are not."""
    cosines = jnp.asarray(_COSINES, path.dtype)
    waves, level = matmul(cosines, path), matmul(cosines, unit(jnp.sqrt(weight)))
    # Centring made one wave redundant. This reflection empties the first, and keeps the squares.
    return waves[1:] - jnp.outer(level[1:] / (1 + level[0]), waves[0])


def _held_out_squares(waves: jax.Array) -> jax.Array:
    """The sum of each wave's square along the principal component of all the others."""
    gram = matmul(unit(waves), unit(waves).T)

    def held_out(others: jax.Array, row: jax.Array) -> jax.Array:
        power = rest = gram * jnp.outer(others, others)
        for _ in range(_SQUARINGS):
            power = matmul(unit(power), unit(power))
        return jnp.sum(power * jnp.outer(row, row)) / jnp.sum(power * rest)

    shares = jax.vmap(held_out)(1 - jnp.eye(len(gram), dtype=gram.dtype), gram)
    return jnp.nansum(shares) * jnp.sum(waves**2)


def unit(array: jax.Array) -> jax.Array:
    """`array` divided by its length, unless that is 0."""
    squared = jnp.sum(array**2)
    return array * jax.lax.rsqrt(jnp.where(squared > 0, squared, 1))


def generic_direction(like: jax.Array) -> jax.Array:
    """A fixed unit vector with no pattern that a problem could share."""
    return unit(jnp.sin(1.7 * jnp.arange(1, like.size + 1, dtype=like.dtype) ** 1.5))
