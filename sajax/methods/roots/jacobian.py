"""The mean of the measured Jacobians, and how far it can be inverted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import linalg
from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.metric import Metric
from sajax.methods.roots.moments import Moments, invert_upper


class Slopes(NamedTuple):
    """Jacobians from differences, dealt in turn to a few groups.

    Attributes:
        weights: Of each group.
        means: Of each group.
        size: The mean absolute value of each entry.
    """

    weights: jax.Array
    means: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, like: jax.Array) -> "Slopes":
        means = jnp.zeros((constants.GROUPS, like.size, like.size), like.dtype)
        return cls(means[:, 0, 0], means, means[0])

    @classmethod
    def one(cls, jacobian: jax.Array, turn: jax.Array) -> "Slopes":
        group = jnp.arange(constants.GROUPS, dtype=jnp.int32) == turn % constants.GROUPS
        means = jnp.broadcast_to(jacobian, (constants.GROUPS, *jacobian.shape))
        return cls(group.astype(jacobian.dtype), means, jnp.abs(jacobian))

    @property
    def weight(self) -> jax.Array:
        return self.weights.sum()

    def faded(self, share: jax.Array | float) -> "Slopes":
        return self._replace(weights=share * self.weights)

    def merge(self, other: "Slopes") -> "Slopes":
        weights = self.weights + other.weights
        share = ratio(other.weights, weights)[:, None, None]
        means = (1 - share) * self.means + share * other.means
        part = ratio(other.weight, weights.sum())
        return Slopes(weights, means, (1 - part) * self.size + part * other.size)

    def followed_by(self, new: "Slopes", distance: jax.Array, curvature: jax.Array) -> "Slopes":
        """With those of a point so many widths away. These count as far as they still hold."""
        seen = (new.size > 0) & (new.weight > 0)
        logs = jnp.where(seen, jnp.log(jnp.minimum(ratio(new.size, self.size, 1.0), 2)), 0)
        fall = jnp.exp(ratio(logs.sum(), jnp.sum(seen, dtype=logs.dtype)))
        # Slopes from high on a wall would swamp the new ones.
        kept = constants.FADING * jnp.where(distance > 1, jnp.minimum(2 * fall, 1) ** 2, 1)
        # The slope of one key that jumps says too much of how that of the mean changes.
        drift = jnp.minimum(curvature, 1) * jnp.maximum(distance, 1)
        kept /= 1 + (drift / constants.OUTDATED) ** 2
        return new.merge(self.faded(jnp.where(drift < constants.LINEAR, 1, kept)))


class Shrinkage(NamedTuple):
    """How far the measured Jacobian gives way to a multiple of the noise's covariance.

    For the gradient of a likelihood or of a quantile's loss the two are alike, and each observation
    adds to the covariance, where a Jacobian takes d + 1. So the one is shrunk towards the other as
    far as its own error explains their gap, in the manner of Ledoit and Wolf.

    Attributes:
        multiple: The best one, with an entry for each direction.
        trust: Its weight, which is 1 if the Jacobian is too rough to be inverted.
        supported: Whether the differences show that the multiple is more than chance.
    """

    multiple: jax.Array
    trust: jax.Array
    supported: jax.Array

    @classmethod
    def of(
        cls,
        mean: jax.Array,
        variance: jax.Array,
        prior: jax.Array,
        free: jax.Array,
        few: jax.Array,
        descends: jax.Array,
    ) -> "Shrinkage":
        """From whitened responses to the frame: the measured, their variance, and the prior's."""
        dim = jnp.sum(free, dtype=mean.dtype)
        unit = ratio(jnp.ones_like(dim), jnp.max(jnp.abs(prior)))
        prior, squares = unit * prior, jnp.sum(mean**2, 0)
        multiple = ratio(jnp.sum(mean * prior), jnp.sum(prior**2))
        fitted = jnp.sum((multiple * prior) ** 2, 0)
        # Each direction counts alike, whatever its width.
        gap, noise, agreement = (
            ratio(sums, squares + fitted).sum()
            for sums in (jnp.sum((mean - multiple * prior) ** 2, 0), variance, fitted)
        )
        trust = ratio(noise, noise + jnp.maximum(gap - noise, constants.PRIOR_ERROR * agreement))
        trust *= jnp.minimum(ratio(noise, constants.ROUGH**2 / 2 * dim), 1)

        roughness = jnp.where(free, jnp.minimum(ratio(variance, squares, 1.0), 1), 0).sum()
        rough = few | descends | (roughness > constants.ROUGH * dim)
        # Unless the differences clearly say otherwise, the operator is taken to be monotone.
        supported = dim * agreement > jnp.minimum(0.4 * dim**2, 4)
        sizes = jnp.sum(prior**2, 0)
        common, own = jnp.sqrt(ratio(squares.sum(), sizes.sum())), jnp.sqrt(ratio(squares, sizes))
        # Coordinates in unlike units share no multiple. The best one is that of the flattest.
        least = jnp.where(own.max() > constants.UNLIKE * common, own, common) / 2
        safe = jnp.maximum(jnp.abs(multiple), least)
        safe = jnp.where((multiple < 0) & supported & ~descends, -safe, safe)
        return cls(unit * jnp.where(rough, safe, multiple), jnp.where(rough, 1, trust), supported)


class Inverse(NamedTuple):
    """A Jacobian and its damped inverse, on the coordinates that no bound holds.

    Attributes:
        jacobian: The estimate, in the operator's own units.
        guess: The part of it that comes from the noise's covariance.
        matrix: From an operator's value to the move, in widths, that would cause it.
        root: The triangular factor of the whitened responses to the frame.
        error: The differences' relative error, as a root mean square over the directions.
        stalled: How many directions sixteen half steps would leave unsolved, by the measured
            Jacobian. They are flat, or held back by the shrinkage or the damping.
        unheard: The same, but for those in which the equations have no noise, as when one repeats.
    """

    jacobian: jax.Array
    guess: jax.Array
    matrix: jax.Array
    root: jax.Array
    error: jax.Array
    stalled: jax.Array
    unheard: jax.Array
    shrinkage: Shrinkage

    @property
    def is_rough(self) -> jax.Array:
        return self.shrinkage.trust == 1

    @classmethod
    def of(
        cls,
        slopes: Slopes,
        metric: Metric,
        basis: jax.Array,
        seen: Moments,
        least_damping: jax.Array,
        descends: jax.Array,
    ) -> "Inverse":
        """From the metric of what was `seen`. What error is left in a direction damps it.

        If it `descends`, it is a positive multiple of the noise's covariance.
        """
        free = jnp.diag(basis) != 0
        dim, shares = jnp.sum(free, dtype=basis.dtype), ratio(slopes.weights, slopes.weight)
        groups = jax.vmap(lambda mean: metric.whiten @ (mean @ basis))(slopes.means)
        mean, prior = jnp.tensordot(shares, groups, 1), metric.root @ basis
        scatter = jnp.sum((shares[:, None, None] * (groups - mean[None])) ** 2, (0, 1))
        variance = ratio(scatter, 1 - jnp.sum(shares**2))

        shrinkage = Shrinkage.of(mean, variance, prior, free, slopes.weight < 1.5, descends)
        trust = shrinkage.trust
        # The inverse of a sample's covariance is too large, by about 1 + d / n.
        multiple = trust * shrinkage.multiple * (1 + trust * dim / jnp.maximum(seen.count, 1))
        prior *= multiple[None]
        responses = (1 - trust) * mean + prior
        guess = metric.root.T @ prior @ invert_upper(basis + jnp.diag(~free).astype(basis.dtype))
        jacobian = (1 - trust) * jnp.tensordot(shares, slopes.means, 1) + guess

        rounding = (8 * float(jnp.finfo(basis.dtype).eps)) ** 2 * jnp.sum(responses**2, 0)
        damping = (1 - trust) ** 2 * variance / 2 + rounding + least_damping
        q, root = linalg.qr(jnp.vstack([responses, jnp.diag(jnp.sqrt(damping))]))
        undo = invert_upper(root) @ q[: len(root)].T
        errors = jnp.where(free, jnp.minimum(ratio(variance, jnp.diag(root) ** 2), 4), 0)
        error = jnp.sqrt(ratio(errors.sum(), dim))
        # Half steps converge even where whole ones overshoot, and a trace needs no eigenvalues.
        left = jnp.linalg.matrix_power(jnp.diag(free.astype(dim.dtype)) - mean @ undo / 2, 16)
        noise = metric.whiten @ seen.noise.T
        stalled, unheard = jnp.abs(jnp.trace(left)), jnp.abs(jnp.sum(left @ noise * noise))
        return cls(jacobian, guess, undo @ metric.whiten, root, error, stalled, unheard, shrinkage)
