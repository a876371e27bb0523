"""The mean and the noise of observations, of one round or of several pooled."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import linalg, vectors
from sajax.core.vectors import ratio


def root_of(*rows: jax.Array) -> jax.Array:
    """A triangular R with RᵀR the sum of the rows' outer products.

    Unscaled data often have a condition number whose square is beyond float32, so no sum of
    squares is formed.
    """
    return linalg.qr(jnp.vstack(rows))[1]


def invert_upper(matrix: jax.Array) -> jax.Array:
    return linalg.solve_lower(matrix.T, jnp.eye(len(matrix), dtype=matrix.dtype)).T


def row_lengths(matrix: jax.Array) -> jax.Array:
    return jax.vmap(vectors.length)(matrix)


class Moments(NamedTuple):
    """Observations, and where they were made.

    Attributes:
        count: How many were finite.
        point: The mean of the points.
        mean: The mean of the observations.
        size: The mean of their absolute values.
        root: RᵀR is their scatter, each about the mean of its own round.
        freedom: The degrees of freedom of that scatter.
    """

    count: jax.Array  # type: ignore[assignment]
    point: jax.Array
    mean: jax.Array
    size: jax.Array
    root: jax.Array
    freedom: jax.Array

    @classmethod
    def empty(cls, like: jax.Array) -> "Moments":
        zero, zeros = jnp.zeros((), like.dtype), jnp.zeros_like(like)
        return cls(zero, zeros, zeros, zeros, jnp.diag(zeros), zero)

    @property
    def noise(self) -> jax.Array:
        """RᵀR is the covariance of one observation."""
        return self.root / jnp.sqrt(jnp.maximum(self.freedom, 1))

    def faded(self, share: jax.Array) -> "Moments":
        """The same observations, with a share of their weight."""
        return self._replace(
            count=share * self.count, root=jnp.sqrt(share) * self.root, freedom=share * self.freedom
        )

    def observe(self, point: jax.Array, values: jax.Array, valid: jax.Array) -> "Moments":
        """Add the valid rows of `values`, which were observed at this round's `point`."""
        added = jnp.sum(valid, dtype=values.dtype)
        count = self.count + added
        # Gaps from an observation, so that an equation with no noise gets none from rounding.
        level = jnp.where((self.count == 0) & (added > 0), values[jnp.argmax(valid)], self.mean)
        gaps = jnp.where(valid[:, None], values - level[None], 0)
        shift = ratio(gaps.sum(0), added)
        deviations = jnp.where(valid[:, None], gaps - shift[None], 0)
        between = jnp.sqrt(ratio(self.count, count) * added) * shift
        root = root_of(self.root, deviations, between)
        mean = level + ratio(added, count) * shift
        sizes = jnp.where(valid[:, None], jnp.abs(values) - self.size[None], 0)
        size = self.size + ratio(sizes.sum(0), count)
        return Moments(count, point, mean, size, root, jnp.maximum(count - 1, 0))

    def merge(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share = ratio(self.count, count)
        point = other.point + share * (self.point - other.point)
        mean = other.mean + share * (self.mean - other.mean)
        root = root_of(self.root, other.root)
        size = other.size + share * (self.size - other.size)
        return Moments(count, point, mean, size, root, self.freedom + other.freedom)


class Batches(NamedTuple):
    """Batch means, whose scatter gives the variance of a mean under serial correlation too.

    Attributes:
        open_count: The observations in the batch that is being filled.
        open_mean: Their mean.
        count: The observations in this round's full batches.
        mean: Their mean.
        scatter: Of the batches' means about their round's, weighted by their counts.
        freedom: Its degrees of freedom.
    """

    open_count: jax.Array
    open_mean: jax.Array
    count: jax.Array  # type: ignore[assignment]
    mean: jax.Array
    scatter: jax.Array
    freedom: jax.Array

    @classmethod
    def empty(cls, like: jax.Array) -> "Batches":
        zero, zeros = jnp.zeros((), like.dtype), jnp.zeros_like(like)
        return cls(zero, zeros, zero, zeros, jnp.diag(zeros), zero)

    def observe(self, values: jax.Array, valid: jax.Array, length: jax.Array) -> "Batches":
        """Add the valid rows of `values`, and close the batch if it has `length` observations."""
        size = self.open_count + jnp.sum(valid, dtype=values.dtype)
        gaps = jnp.where(valid[:, None], values - self.open_mean[None], 0)
        mean = self.open_mean + ratio(gaps.sum(0), size)
        closed = jnp.where(size >= jnp.maximum(length, 1), size, 0)
        share, gap = ratio(closed, self.count + closed), mean - self.mean
        spread = jnp.sqrt(self.count * share) * gap
        return Batches(
            open_count=size - closed,
            open_mean=mean,
            count=self.count + closed,
            mean=self.mean + share * gap,
            scatter=self.scatter + jnp.outer(spread, spread),
            freedom=self.freedom + (self.count * closed > 0).astype(size.dtype),
        )

    def next_round(self, keep: jax.Array) -> "Batches":
        scatter, freedom = (jnp.where(keep, x, 0) for x in (self.scatter, self.freedom))
        return Batches.empty(self.mean)._replace(scatter=scatter, freedom=freedom)

    def variances(self, weights: jax.Array) -> jax.Array:
        """For each row of `weights`, n times the variance of a weighted mean of n values."""
        variances = ratio(jnp.sum(weights @ self.scatter * weights, 1), self.freedom)
        return jnp.nan_to_num(variances, posinf=0.0)
