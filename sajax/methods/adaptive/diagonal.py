"""A width for each coordinate and one curvature, in time and memory linear in the dimension.

The coordinates are laid out as a table, with a row for each step of a sweep. A step moves whole
columns, with the signs of one row of Sylvester's matrix. So every line moves every coordinate, and
the steps of a sweep are orthogonal. Signs cannot tell the coordinates' scales apart, so each line
brings a pair of points on one axis, and a sweep visits every axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.curvature import FAILED_STEEPNESS, Curvatures
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.lines import SLOPE_STEEPNESS, differences

# A pair on an axis lies far enough out to rise by this many noises, if the lines reach that far.
AXIS_RISE = 30.0
# An axis is left alone while its steepness is right within this many e-folds: the curvature at one
# point of the way is a poor guide to that at the end.
AXIS_SLACK = 0.5
# The most that one visit stretches an axis.
MOST_STRETCH = 12.0
# Steps meet more curvature than random lines do, or less. The factor stays within these limits,
LEAST_CORRECTION = 0.5
MOST_CORRECTION = 30.0
# and a step has this say in it, if it promised a decrease of well over this many noises.
CORRECTION_SAY = 0.5
PROMISE_NOISES = 4.0
# Otherwise it fades towards 1, by this power a sweep.
CORRECTION_FADING = 0.9


class Diagonal(NamedTuple):
    """A diagonal metric.

    Attributes:
        shape: The width of each coordinate, up to its sign.
        signs: The random signs of this sweep, for the whole table.
        row: The step within the sweep.
        curvature: The running mean over the lines.
        correction: The curvature that the last steps met, over that.
        stiffness: The curvature in use.
        radius: Of the pairs on the axes.
    """

    shape: jax.Array
    signs: jax.Array
    row: jax.Array
    curvature: jax.Array
    correction: jax.Array
    stiffness: jax.Array
    radius: jax.Array

    @classmethod
    def start(cls, design: Design, widths: jax.Array) -> "Diagonal":
        signs, one = jnp.ones(design.blocks * design.span, widths.dtype), jnp.ones((), widths.dtype)
        radius = one * design.stencil.reach / design.dim**0.25
        return cls(widths, signs, jnp.int32(0), 0 * one, one, one, radius)

    @property
    def widths(self) -> jax.Array:
        return jnp.abs(self.shape)

    @property
    def calibrating(self) -> jax.Array:
        return jnp.array(False)

    def offset(self, step: jax.Array) -> jax.Array:
        return self.shape * step[: self.shape.size]

    def newton(self, gradient: jax.Array) -> jax.Array:
        return -gradient / self.stiffness

    def basis(
        self, design: Design, count: jax.Array, gain: jax.Array, key: jax.Array
    ) -> tuple["Diagonal", Basis]:
        """The next block of the sweep."""
        dtype, row = self.shape.dtype, count % design.blocks
        signs = jnp.where(row == 0, jax.random.rademacher(key, self.signs.shape, dtype), self.signs)
        parity = jax.lax.population_count(jnp.arange(design.blocks, dtype=row.dtype) & row) % 2
        table = signs.reshape(design.blocks, -1) * (1 - 2 * parity).astype(dtype)[:, None]
        table = table / design.blocks**0.5
        return self._replace(signs=signs, row=row), Basis(
            jnp.asarray(design.frame, dtype),
            jnp.asarray(np.linalg.pinv(design.frame), dtype),
            lambda v: (table * v[None, :]).ravel(),
            lambda v: jnp.sum(table * v.reshape(table.shape), axis=0),
        )

    def axis(self, design: Design, line: jax.Array) -> jax.Array:
        """The positive point of the pair that goes with a line."""
        index = self.row * design.span + line % design.span
        return jnp.where(jnp.arange(self.signs.size, dtype=index.dtype) == index, self.radius, 0)

    def learn(
        self,
        design: Design,
        seen: Curvatures,
        values: jax.Array,
        promise: jax.Array,
        rise: jax.Array,
    ) -> tuple["Diagonal", jax.Array]:
        """The new curvature, and the factors by which the widths should be multiplied.

        The last step raised the objective by `rise`, where its slope promised `-promise`.
        """
        curvature = sizes.blend(self.curvature, seen.mean, seen.gain, seen.local_error)
        base = jnp.maximum(jnp.maximum(curvature, seen.typical / 2), seen.mean_error)
        met = sizes.ratio(2 * (rise + promise), base * jnp.sum(seen.step**2))
        met = jnp.clip(jnp.where(jnp.isfinite(met), met, 1), LEAST_CORRECTION, MOST_CORRECTION)
        say = CORRECTION_SAY * sizes.signal_share(promise, PROMISE_NOISES * seen.noise)
        correction = (
            self.correction ** ((1 - say) * CORRECTION_FADING ** (1 / design.blocks)) * met**say
        )
        reach = design.stencil.reach
        radius = jnp.clip(
            jnp.sqrt(AXIS_RISE * seen.noise / seen.typical), reach / design.dim**0.5, reach
        )
        metric = self._replace(
            curvature=curvature, correction=correction, stiffness=base * correction, radius=radius
        )
        if not design.axes:
            return metric, self.no_stretch
        return metric, self._stretch(design, seen, values[: design.span])

    def _stretch(self, design: Design, seen: Curvatures, values: jax.Array) -> jax.Array:
        """Bring this step's axes towards the lines' steepness, as far as the noise allows."""
        pairs = differences(values[:, -2:], values[:, 0])
        usable = jnp.isfinite(values[:, -2:] - values[:, :1]).all(axis=1)
        error, expected = 6**0.5 * seen.noise, seen.typical * self.radius**2
        found = jnp.abs(pairs.sum(axis=1)) + SLOPE_STEEPNESS * jnp.abs(jnp.diff(pairs)[:, 0]) / 2
        found = jnp.where(usable, found, FAILED_STEEPNESS * expected)
        logs = jnp.log(expected + error) - jnp.log(found + error)
        logs = logs / (1 + (2 * error / jnp.maximum(found, expected)) ** 2)
        logs = (logs - jnp.clip(logs, -AXIS_SLACK, AXIS_SLACK)) / 2
        logs = seen.gain * jnp.clip(logs, -jnp.log(MOST_STRETCH), jnp.log(MOST_STRETCH))
        return self.no_stretch.reshape(design.blocks, -1).at[self.row].set(jnp.exp(logs)).ravel()

    @property
    def no_stretch(self) -> jax.Array:
        return jnp.ones_like(self.signs)

    def reshaped(
        self,
        stretch: jax.Array,
        limits: tuple[jax.Array, jax.Array],
        signs: jax.Array,
        gradient: jax.Array,
        step: jax.Array,
    ) -> tuple["Diagonal", jax.Array, jax.Array]:
        """The stretched metric, with its widths within limits, and two vectors carried into it."""
        dim = self.shape.size
        stretch = stretch.at[:dim].set(jnp.clip(self.widths * stretch[:dim], *limits) / self.widths)
        metric = self._replace(
            shape=signs * self.shape * stretch[:dim],
            curvature=self.curvature * jnp.exp(2 * jnp.log(stretch).mean()),
        )
        return metric, gradient * stretch, step / stretch
