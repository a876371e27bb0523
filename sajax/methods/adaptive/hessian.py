"""Quadratic forms, fitted to the curvatures along the recent lines.

One fits the logarithm of the steepness, and shapes the probes. The other fits the curvature at the
iterate, for Newton's step. They differ wherever the objective is no parabola across the probes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from sajax.core import vectors
from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.curvature import Curvatures
from sajax.methods.adaptive.design import Design
from sajax.methods.adaptive.sizes import dot

# The fits use two lines for each entry of the Hessian, but no more than this many.
MOST_LINES = 128
# The relative error of a new line, beside its noise. It keeps the fits well posed.
LEAST_DOUBT = 0.1
# A line's doubt grows by this much a step, and by this multiple of the change in the curvature.
DOUBT_PER_STEP = 0.025
DOUBT_PER_CHANGE = 3.0
# A line is dropped when its error, or its length in today's metric, is off by this factor.
USELESS = 1e4
# A change of the gradient over this many times d the expected one comes from a wall.
WALL = 10.0
# While descending, no eigenvalue counts as less than this share of their mean size,
LEAST_EIGENVALUE = 0.015
# plus this share of the amount by which the last Hessian missed the new lines.
SURPRISE_SHARE = 0.25
# A negative eigenvalue counts as this share of its size, so that a saddle is left quickly.
NEGATIVE_SHARE = 0.3
# An eigenvalue is told from 0 when it is this many standard errors above.
FLAT_ERRORS = 4.0
# While averaging, any other counts as this share of the mean, or noise would push the iterate far.
FLAT_SHARE = 0.3

# Batched LAPACK calls wait on XLA's thread pool, and deadlock if two of them fill it.
eigh = sequential_vmap(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_solve = sequential_vmap(lambda a, b: jax.scipy.linalg.solve(a, b, assume_a="pos"))


class Window(NamedTuple):
    """The recent lines, newest first, with the relative error `doubt` that each has by now."""

    directions: jax.Array
    steepness: jax.Array
    curvature: jax.Array
    weights: jax.Array
    doubt: jax.Array

    @classmethod
    def empty(cls, design: Design, like: jax.Array) -> "Window":
        rows = min(max(design.dim * (design.dim + 1), 2 * design.lines), MOST_LINES)
        columns = (jnp.zeros(rows, like.dtype) for _ in cls._fields[1:])
        return cls(jnp.zeros((rows, design.dim), like.dtype), *columns)

    def after(self, seen: Curvatures) -> "Window":
        fresh = jnp.full_like(seen.weights, LEAST_DOUBT)
        change = DOUBT_PER_STEP + DOUBT_PER_CHANGE * seen.skew * jnp.linalg.norm(seen.step)
        return jax.tree.map(
            lambda new, old: jnp.concatenate([new, old])[: len(old)],
            Window(seen.directions, seen.steepness, seen.local, seen.weights, fresh),
            self._replace(doubt=self.doubt + change),
        )

    def log_steepness(self, seen: Curvatures) -> jax.Array:
        """The matrix whose form is the logarithm of the steepness over the typical one."""
        units, squares = self._units()
        expected = jnp.maximum(seen.typical * squares, seen.error)
        logs = jnp.log(self.steepness + seen.error) - jnp.log(expected)
        errors = sizes.hypot(self.doubt, seen.error / jnp.maximum(self.steepness, expected))
        return _regress(units, logs, errors)

    def hessian(self, seen: Curvatures, prior: jax.Array) -> jax.Array:
        """The Hessian that is nearest to `prior` and agrees with the lines."""
        units, squares = self._units()
        misses = (self.curvature / squares - _along(prior, units)) / seen.unit
        # An old line that disagrees by much is more likely out of date than right.
        doubt = self.doubt * jnp.where(self.doubt > LEAST_DOUBT, jnp.sqrt(1 + misses**2), 1)
        errors = sizes.hypot(doubt, seen.local_error / (seen.unit * squares))
        return prior + seen.unit * _regress(units, misses, errors / self.weights)

    def _units(self) -> tuple[jax.Array, jax.Array]:
        squares = jnp.sum(self.directions**2, axis=1)
        known = (squares > USELESS**-2) & (squares < USELESS**2)
        squares = jnp.where(known, squares, 1)
        return jnp.where(known[:, None], self.directions, 0) / jnp.sqrt(squares)[:, None], squares


class Hessian(NamedTuple):
    """The Hessian, in the metric's coordinates.

    Attributes:
        matrix: The running estimate.
        axes: Its eigenvectors.
        stiffness: Its eigenvalues, raised to what is safe to divide by.
        flat: For what share of the recent steps one of them could not be told from 0.
    """

    matrix: jax.Array
    axes: jax.Array
    stiffness: jax.Array
    flat: jax.Array

    @classmethod
    def unknown(cls, like: jax.Array) -> "Hessian":
        zeros, identity = jnp.diag(0 * like), jnp.eye(like.size, dtype=like.dtype)
        return cls(zeros, identity, jnp.ones_like(like), jnp.ones((), like.dtype))

    def after(self, window: Window, seen: Curvatures) -> "Hessian":
        # While descending the last estimate is soon out of date, and the prior is a sphere.
        dim = len(self.matrix)
        identity = jnp.eye(dim, dtype=self.matrix.dtype)
        old = sizes.fresh(self.matrix, seen.unit / dim**0.5)
        shape = old - jnp.trace(old) / dim * identity
        fit = window.hessian(seen, seen.mean * identity + (1 - seen.gain) * shape)
        matrix = _meet_secant(old + seen.gain * (fit - old), seen)

        unit = vectors.largest(matrix)
        values, axes = eigh(matrix / unit)
        values = values * unit
        misses = seen.local - seen.mean - _along(shape, seen.directions)
        surprise = sizes.rms(seen.weights * misses)
        error = seen.mean_error * dim**0.5
        doubt = seen.gain * (LEAST_EIGENVALUE * jnp.abs(values).mean() + SURPRISE_SHARE * surprise)
        flat = values < doubt + FLAT_ERRORS * error
        least = doubt + error + jnp.where(flat, (1 - seen.gain) * FLAT_SHARE * seen.unit, 0)
        stiffness = jnp.maximum(jnp.maximum(values, -NEGATIVE_SHARE * values), least)
        return Hessian(
            matrix,
            axes,
            stiffness,
            self.flat + seen.gain * (flat.any().astype(unit.dtype) - self.flat),
        )

    def solve(self, gradient: jax.Array) -> jax.Array:
        return dot(self.axes, dot(gradient, self.axes) / self.stiffness)


def _along(matrix: jax.Array, directions: jax.Array) -> jax.Array:
    return jnp.sum(dot(directions, matrix) * directions, axis=1)


def _regress(units: jax.Array, readings: jax.Array, errors: jax.Array) -> jax.Array:
    """The posterior mean of a matrix M, from a standard normal prior and readings of uᵀMu."""
    useful = (errors < USELESS) & jnp.any(units != 0, axis=1)
    variances = jnp.diag(jnp.where(useful, errors, USELESS) ** 2)
    amounts = _solve(dot(units, units.T) ** 2 + variances, jnp.where(useful, readings, 0))
    return dot(units.T * amounts[None, :], units)


def _meet_secant(matrix: jax.Array, seen: Curvatures) -> jax.Array:
    """Powell's symmetric update, as far as the change of the gradient stands out from its error."""
    length = sizes.length(seen.step)
    direction, expected = sizes.ratio(seen.step, length), length * seen.unit
    predicted = dot(matrix, seen.step)
    miss, signal = seen.change - predicted, sizes.length(predicted)
    # A step follows the noise of the gradient before it, so a noisy change would look too steep.
    say = seen.gain * sizes.signal_share(signal, seen.change_error)
    say = say * jnp.minimum(1, sizes.ratio(WALL * len(matrix) * expected, sizes.length(miss)))
    miss = sizes.ratio(jnp.where(seen.weights.min() > 0, say, 0) * miss, length)
    half = jnp.outer(miss - dot(miss, direction) * direction / 2, direction)
    return matrix + half + half.T
