"""The metric and the Hessian as full matrices, for up to some thirty coordinates.

Each line gives the curvature along one direction. Two quadratic forms are fitted to the recent
ones. The first fits the logarithm of the steepness, and reshapes the probes so that the objective
rises equally in every direction. The second fits the curvature at the iterate, for Newton's step.
They differ wherever the objective is no parabola across the probes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from sajax import vectors
from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.curvature import Curvatures
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.sizes import dot

# The fits use two lines for each entry of the Hessian, but no more than this many.
MOST_LINES = 128
# The relative error of a new line, beside its noise: it keeps the fits well posed.
LEAST_DOUBT = 0.1
# A line's doubt grows by this much a step, and by this multiple of the change in the curvature.
DOUBT_PER_STEP = 0.02
DOUBT_PER_CHANGE = 3.0
# The first lines are the axes, until their widths are right within this factor, or for this long.
AXES_AGREE = 3.0
MOST_AXIS_STEPS = 6
# The most that one step stretches an axis, and later any direction.
MOST_AXIS_STRETCH = 10.0
MOST_STRETCH = 4.0
MOST_AXIS_GROWTH = 3.0
AXIS_ERRORS = 20.0
# No eigenvalue counts as less than this share of their mean, plus this share of the last surprise.
LEAST_EIGENVALUE = 0.015
SURPRISE_SHARE = 0.4
# A negative eigenvalue counts as this share of its size, to leave a saddle quickly.
NEGATIVE_SHARE = 0.3
# The directions are turned by about this angle times gain / (1 − gain).
TURN = 0.75

# Batched LAPACK calls wait on XLA's thread pool, and deadlock if two of them fill it.
_eigh = sequential_vmap(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
_cholesky = sequential_vmap(jnp.linalg.cholesky)
_orthonormal = sequential_vmap(lambda matrix: jnp.linalg.qr(matrix)[0])
_solve_lower = sequential_vmap(lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True))
_solve_positive = sequential_vmap(lambda a, b: jax.scipy.linalg.solve(a, b, assume_a="pos"))


class Window(NamedTuple):
    """The recent lines, newest first, with the relative error `doubt` that each has by now."""

    directions: jax.Array
    steepness: jax.Array
    curvature: jax.Array
    weights: jax.Array
    doubt: jax.Array


class Dense(NamedTuple):
    """A full metric.

    Attributes:
        shape: From the metric's coordinates to offsets. It is triangular, so that it stays
            diagonal for an objective that is a sum over coordinates.
        hessian: In the metric's coordinates.
        inverse: Its safeguarded inverse, times `stiffness`.
        stiffness: The least safeguarded eigenvalue.
        flat: Whether some eigenvalue cannot be told from 0.
        window: The recent lines.
        axis_steps: How many more steps may observe the axes.
    """

    shape: jax.Array
    hessian: jax.Array
    axes: jax.Array
    stiffness: jax.Array
    flat: jax.Array
    window: Window
    axis_steps: jax.Array

    @classmethod
    def start(cls, design: Design, widths: jax.Array) -> "Dense":
        dim, dtype = design.dim, widths.dtype
        rows = min(max(dim * (dim + 1), 2 * design.lines), MOST_LINES)
        window = Window(jnp.zeros((rows, dim), dtype), *(jnp.zeros(rows, dtype) for _ in range(4)))
        hessian, inverse = jnp.zeros((dim, dim), dtype), jnp.eye(dim, dtype=dtype)
        steps = jnp.int32(MOST_AXIS_STEPS)
        return cls(
            jnp.diag(widths), hessian, inverse, jnp.ones(dim, dtype), jnp.array(True), window, steps
        )

    @property
    def widths(self) -> jax.Array:
        return jax.vmap(sizes.length)(self.shape)

    @property
    def calibrating(self) -> jax.Array:
        return self.axis_steps > 0

    def offset(self, step: jax.Array) -> jax.Array:
        return dot(self.shape, step)

    def newton(self, gradient: jax.Array) -> jax.Array:
        return -dot(self.axes, dot(gradient, self.axes) / self.stiffness)

    def response(self, error: jax.Array) -> jax.Array:
        """The error of each coordinate after Newton's step, if the gradient's entries have this."""
        return jax.vmap(sizes.length)(
            dot(self.shape, self.axes) * (error / self.stiffness)[None, :]
        )

    def basis(
        self, design: Design, count: jax.Array, gain: jax.Array, key: jax.Array
    ) -> tuple["Dense", Basis]:
        """Random directions, which tend to signs as the gain falls.

        Signs have the least bias, but cannot tell the diagonal's entries apart.
        """
        dim, dtype = design.dim, self.shape.dtype
        draws, identity = jax.random.normal(key, (dim + 2, dim), dtype), jnp.eye(dim, dtype=dtype)
        gain = gain if dim > 2 else 1.0
        turn = _orthonormal((1 - gain) * identity + TURN * gain * draws[2:] / dim**0.5)
        turn = turn[jnp.argsort(draws[0])] * jnp.copysign(1, draws[1])[None, :]
        axes = np.vstack([np.eye(dim), design.frame[dim:]])
        turn, frame, solver = (
            jnp.where(self.calibrating, jnp.asarray(first, dtype), jnp.asarray(later, dtype))
            for first, later in [
                (identity, turn),
                (axes, design.frame),
                (np.linalg.pinv(axes), np.linalg.pinv(design.frame)),
            ]
        )
        return self, Basis(frame, solver, lambda v: dot(v, turn), lambda v: dot(turn, v))

    def learn(self, design: Design, seen: Curvatures) -> tuple["Dense", jax.Array]:
        """The new Hessian, and the matrix by which the shape should be multiplied."""
        fresh = jnp.full_like(seen.weights, LEAST_DOUBT)
        directions = jax.vmap(seen.basis.embed)(seen.basis.frame)
        change = DOUBT_PER_STEP + DOUBT_PER_CHANGE * seen.skew * jnp.linalg.norm(seen.step)
        window = jax.tree.map(
            lambda new, old: jnp.concatenate([new, old])[: len(old)],
            Window(directions, seen.steepness, seen.local, seen.weights, fresh),
            self.window._replace(doubt=self.window.doubt + change),
        )
        excess, hessian = _fit(window, seen)
        hessian = _meet_secant(sizes.blend(self.hessian, hessian, seen.gain), seen)
        predicted = jnp.sum(dot(directions, self.hessian) * directions, axis=1)
        misses = seen.weights * (
            seen.local - predicted - sizes.mean(seen.local - predicted, seen.weights > 0)
        )
        inverse, stiffness, flat = _invert(hessian, seen.gain * sizes.rms(misses), seen.mean_error)

        axes = (
            0.5
            * (
                jnp.log(jnp.maximum(seen.typical, AXIS_ERRORS * seen.error))
                - jnp.log(seen.steepness + seen.error)
            )[: design.dim]
        )
        again = self.calibrating & (jnp.ptp(axes) > jnp.log(AXES_AGREE))
        limit, axis_limit = jnp.log(MOST_STRETCH), jnp.log(MOST_AXIS_STRETCH)
        logs, turn = _eigh(-0.5 * excess)
        squares = jnp.exp(2 * seen.gain * jnp.clip(logs, -limit, limit))
        stretch = jnp.where(
            self.calibrating,
            jnp.diag(
                jnp.exp(
                    jnp.where(
                        again,
                        jnp.clip(
                            axes,
                            -axis_limit,
                            jnp.log(
                                jnp.where(
                                    seen.steepness[: design.dim] > 3 * seen.error,
                                    MOST_AXIS_GROWTH,
                                    MOST_AXIS_STRETCH,
                                )
                            ),
                        ),
                        axes - axes.mean(),
                    )
                )
            ),
            _cholesky(dot(turn * squares[None, :], turn.T)),
        )
        window = window._replace(directions=jnp.where(again, 0, window.directions))
        steps = jnp.where(again, self.axis_steps - 1, 0)
        return Dense(self.shape, hessian, inverse, stiffness, flat, window, steps), stretch

    @property
    def no_stretch(self) -> jax.Array:
        return jnp.eye(len(self.shape), dtype=self.shape.dtype)

    def reshaped(
        self,
        stretch: jax.Array,
        limits: tuple[jax.Array, jax.Array],
        signs: jax.Array,
        gradient: jax.Array,
        step: jax.Array,
    ) -> tuple["Dense", jax.Array, jax.Array]:
        """The stretched metric, with its widths within limits, and two vectors carried into it."""
        shape = dot(self.shape, stretch)
        widths = jax.vmap(sizes.length)(shape)
        shape = shape * (jnp.clip(widths, *limits) / widths)[:, None]
        forth = _solve_lower(self.shape, shape)
        back = _solve_lower(forth, self.no_stretch)
        metric = self._replace(
            shape=signs[:, None] * shape,
            hessian=dot(forth.T, dot(self.hessian, forth)),
            window=self.window._replace(directions=dot(self.window.directions, back.T)),
        )
        return metric, dot(gradient, forth), dot(back, step)


def _fit(window: Window, seen: Curvatures) -> tuple[jax.Array, jax.Array]:
    """The logarithm of the steepness over the typical one, and the Hessian, as matrices.

    Each is the mean of a normal posterior, whose prior is the same in every direction.
    """
    squares = jnp.sum(window.directions**2, axis=1)
    known = (squares > 1e-8) & (squares < 1e8)  # Others were taken in quite another metric.
    squares = jnp.where(known, squares, 1)
    units = jnp.where(known[:, None], window.directions, 0) / jnp.sqrt(squares)[:, None]
    kernel = dot(units, units.T) ** 2

    def regress(readings: jax.Array, errors: jax.Array) -> jax.Array:
        errors = jnp.minimum(errors, 1e4)
        amounts = _solve_positive(
            kernel + jnp.diag(errors**2), jnp.where(errors < 1e4, readings, 0)
        )
        return dot(units.T * amounts[None, :], units)

    doubt = jnp.where(known, window.doubt, 1)
    expected = jnp.maximum(seen.typical * squares, seen.error)
    logs = jnp.log(window.steepness + seen.error) - jnp.log(expected)
    excess = regress(logs, sizes.hypot(doubt, seen.error / jnp.maximum(window.steepness, expected)))

    unit = jnp.maximum(jnp.abs(seen.mean), 0.1 * seen.typical)
    offsets = (window.curvature / squares - seen.mean) / unit
    errors = sizes.hypot(
        doubt * jnp.where(doubt > LEAST_DOUBT, jnp.sqrt(1 + offsets**2), 1),
        seen.local_error / (unit * squares),
    )
    identity = jnp.eye(units.shape[1], dtype=unit.dtype)
    return excess, seen.mean * identity + unit * regress(offsets, errors / window.weights)


def _meet_secant(hessian: jax.Array, seen: Curvatures) -> jax.Array:
    """Powell's symmetric update, as far as the change of the gradient stands out from its error."""
    length = sizes.length(seen.step)
    unit = sizes.ratio(seen.step, length)
    miss = seen.change - dot(hessian, seen.step)
    expected = length * jnp.maximum(jnp.abs(seen.mean), 0.1 * seen.typical)
    say = seen.gain * (expected / sizes.hypot(expected, seen.change_error)) ** 2
    # Across a wall the gradient changes by more than any Hessian here should.
    say = say * jnp.minimum(1, sizes.ratio(10 * unit.size * expected, sizes.length(miss)))
    miss = sizes.ratio(jnp.where(seen.weights.min() > 0, say, 0) * miss, length)
    half = jnp.outer(miss - dot(miss, unit) * unit / 2, unit)
    return hessian + half + half.T


def _invert(
    hessian: jax.Array, surprise: jax.Array, error: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`inverse`, `stiffness` and `flat` of `Dense`."""
    unit = vectors.largest(hessian)
    values, turn = _eigh(hessian / unit)
    values = values * unit
    least = LEAST_EIGENVALUE * jnp.abs(values).mean() + SURPRISE_SHARE * surprise + error
    safe = jnp.maximum(jnp.maximum(values, -NEGATIVE_SHARE * values), least)
    return turn, safe, values.min() < least + 2 * error
