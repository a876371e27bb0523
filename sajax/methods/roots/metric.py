"""The measure of an operator's value: its noise, where that is all there is to go by."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.roots.moments import Moments, invert_upper, root_of, row_lengths


class Metric(NamedTuple):
    """The noise's covariance, made regular, on the equations whose coordinates no bound holds.

    Attributes:
        root: Its triangular factor.
        whiten: The inverse of `rootᵀ`, with zeros for each equation that is left out.
        size: The mean size of each equation's observations, and 0 if it is left out.
        extent: Their root mean square, and infinity if it is left out.
    """

    root: jax.Array
    whiten: jax.Array
    size: jax.Array
    extent: jax.Array

    @classmethod
    def of(cls, moments: Moments, mean: jax.Array, floor: jax.Array, free: jax.Array) -> "Metric":
        """At a point where the operator is `mean`.

        An equation that has no noise of its own gets the `floor`. One that is further from 0 than
        its noise gets that distance too: noise would else call for far more care than a step needs.
        """
        info, noise = jnp.finfo(mean.dtype), moments.noise
        deviation, distance = row_lengths(noise.T), jnp.abs(mean)
        exact = jnp.abs(jnp.diag(noise)) <= 100 * float(info.eps) * (deviation + distance)
        floor = jnp.where(exact, floor + deviation / 100, 0)
        ridge = floor + jnp.maximum(distance - deviation, 0)
        used = free & (deviation + ridge > float(info.tiny) ** 0.5)
        root = root_of(jnp.where(used[None], noise, 0), jnp.diag(jnp.where(used, ridge, 1)))
        both = used[:, None] & used[None]
        return cls(
            root=jnp.where(both, root, 0),
            whiten=jnp.where(both, invert_upper(root).T, 0),
            size=jnp.where(used, moments.size + floor, 0),
            extent=jnp.where(used, deviation + distance + floor, jnp.inf),
        )

    def square(self, value: jax.Array) -> jax.Array:
        """The squared length of a value, or the sum of those of a matrix's columns."""
        return jnp.sum((self.whiten @ value) ** 2)
