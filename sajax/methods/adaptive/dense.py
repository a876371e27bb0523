"""A full metric, for up to 31 coordinates.

It shapes the probes so that the objective rises equally in every direction. The first steps observe
the axes, which finds each coordinate's unit whatever the others' are. The later ones observe turned
lines, which finds the couplings.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.curvature import Curvatures
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.hessian import Hessian, Window, eigh
from sajax.methods.adaptive.sizes import dot

# The lines are the axes until their widths agree within this factor, or for this many steps.
AXES_AGREE = 3.0
MOST_AXIS_STEPS = 6
# Meanwhile each axis heads for the typical steepness, or this many standard errors if that is more.
AXIS_ERRORS = 20.0
# One step stretches or shrinks an axis by at most this factor.
MOST_AXIS_STRETCH = 8.0
# If its steepness is seen, at this many standard errors, a wall may be near, and it grows by less.
SEEN_ERRORS = 3.0
MOST_SEEN_STRETCH = 3.0
# Later, one step stretches or shrinks any direction by at most this factor.
MOST_STRETCH = 4.0
# The directions are turned away from signs by about this angle times gain / (1 − gain).
TURN = 0.75

# One matrix at a time, as in `hessian`.
_cholesky = sequential_vmap(jnp.linalg.cholesky)
_orthonormal = sequential_vmap(lambda matrix: jnp.linalg.qr(matrix)[0])
_solve_lower = sequential_vmap(lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True))


class Dense(NamedTuple):
    """A full metric.

    Attributes:
        shape: From the metric's coordinates to offsets. It is triangular, so that it stays
            diagonal for an objective that is a sum over coordinates.
        hessian: In the metric's coordinates.
        window: The recent lines.
        axis_steps: How many more steps may observe the axes.
    """

    shape: jax.Array
    hessian: Hessian
    window: Window
    axis_steps: jax.Array

    @classmethod
    def start(cls, design: Design, widths: jax.Array) -> "Dense":
        window = Window.empty(design, widths)
        return cls(jnp.diag(widths), Hessian.unknown(widths), window, jnp.int32(MOST_AXIS_STEPS))

    @property
    def widths(self) -> jax.Array:
        return jax.vmap(sizes.length)(self.shape)

    @property
    def calibrating(self) -> jax.Array:
        return self.axis_steps > 0

    @property
    def no_stretch(self) -> jax.Array:
        return jnp.eye(len(self.shape), dtype=self.shape.dtype)

    def offset(self, step: jax.Array) -> jax.Array:
        return dot(self.shape, step)

    def newton(self, gradient: jax.Array) -> jax.Array:
        return -self.hessian.solve(gradient)

    def response(self, error: jax.Array) -> jax.Array:
        """The error of each coordinate after Newton's step, if the gradient's entries have this."""
        errors = error / self.hessian.stiffness
        return jax.vmap(sizes.length)(dot(self.shape, self.hessian.axes) * errors[None, :])

    def basis(
        self, design: Design, count: jax.Array, gain: jax.Array, key: jax.Array
    ) -> tuple["Dense", Basis]:
        """Random directions, which tend to signs as the gain falls.

        Signs have the least bias, but cannot tell the Hessian's diagonal entries apart.
        """
        dim, dtype, identity = design.dim, self.shape.dtype, self.no_stretch
        draws, mix = jax.random.normal(key, (dim + 2, dim), dtype), gain if dim > 2 else 1.0
        turn = _orthonormal((1 - mix) * identity + TURN * mix * draws[2:] / dim**0.5)
        turn = turn[jnp.argsort(draws[0])] * jnp.copysign(1, draws[1])[None, :]
        turn = jnp.where(self.calibrating, identity, turn)
        frames = np.stack([design.frame, np.vstack([np.eye(dim), design.frame[dim:]])])
        frame, solver = (
            jnp.asarray(tables, dtype)[self.calibrating.astype(jnp.int32)]
            for tables in (frames, np.linalg.pinv(frames))
        )
        return self, Basis(frame, solver, lambda v: dot(v, turn), lambda v: dot(turn, v))

    def learn(self, design: Design, seen: Curvatures) -> tuple["Dense", jax.Array]:
        """The new Hessian, and the matrix by which the shape should be multiplied."""
        window = self.window.after(seen)
        hessian = self.hessian.after(window, seen)
        logs, axes = eigh(-0.5 * window.log_steepness(seen))
        logs = seen.gain * jnp.clip(logs, -jnp.log(MOST_STRETCH), jnp.log(MOST_STRETCH))
        stretch = _cholesky(dot(axes * jnp.exp(2 * logs)[None, :], axes.T))

        factors, agree = _axis_factors(seen, design.dim)
        stretch = jnp.where(self.calibrating, jnp.diag(factors), stretch)
        again = self.calibrating & ~agree
        window = window._replace(directions=jnp.where(again, 0, window.directions))
        return Dense(self.shape, hessian, window, jnp.where(again, self.axis_steps - 1, 0)), stretch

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
            hessian=self.hessian._replace(matrix=dot(forth.T, dot(self.hessian.matrix, forth))),
            window=self.window._replace(directions=dot(self.window.directions, back.T)),
        )
        return metric, dot(gradient, forth), dot(back, step)


def _axis_factors(seen: Curvatures, dim: int) -> tuple[jax.Array, jax.Array]:
    """The factors on the widths when the first lines were the axes, and whether those agree."""
    steepness, target = seen.steepness[:dim], jnp.maximum(seen.typical, AXIS_ERRORS * seen.error)
    logs = (jnp.log(target) - jnp.log(steepness + seen.error)) / 2
    agree = jnp.ptp(logs) <= jnp.log(AXES_AGREE)
    most = jnp.where(steepness > SEEN_ERRORS * seen.error, MOST_SEEN_STRETCH, MOST_AXIS_STRETCH)
    limited = jnp.clip(logs, -jnp.log(MOST_AXIS_STRETCH), jnp.log(most))
    # Once they agree, their common size is for `width` to set.
    return jnp.exp(jnp.where(agree, logs - logs.mean(), limited)), agree
