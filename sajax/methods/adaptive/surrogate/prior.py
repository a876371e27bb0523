"""The objective as a random polynomial, and the noise as a function of its height.

Each kind of term has a variance of its own. The data choose them, and so the order of the
differences: a term that is not there costs nothing, and one that is there is cancelled.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Term(enum.IntEnum):
    """Where each variance stands in their vector. z is a point, and m its rise above the least."""

    # Few enough to have coefficients of their own.
    SLOPE = 0
    AXES = enum.auto()  # z_i² for each i
    SKEW = enum.auto()  # z_i |z|², the cubic that biases a slope in all directions alike
    BOWL = enum.auto()  # |z|²
    BOWL_SQUARED = enum.auto()
    CUSP = enum.auto()  # |z|, which only a kink or a plateau calls for
    # Too many for that, and known by their kernels.
    QUADRATIC = enum.auto()
    SPLINE = enum.auto()  # a bend in one place, which no polynomial has
    CUBIC = enum.auto()
    QUARTIC = enum.auto()
    QUINTIC = enum.auto()
    REMAINDER = enum.auto()
    # What no polynomial explains, and repeating does not remove: a constant, |z|² and |z|⁶.
    ROUGH = enum.auto()
    ROUGH_KINK = enum.auto()
    ROUGH_WALL = enum.auto()
    # Noise of each call: a constant, m and m².
    NOISE = enum.auto()
    NOISE_LINEAR = enum.auto()
    NOISE_SQUARE = enum.auto()
    # Noise that a seed decides: a level, a factor and a tilt.
    LEVEL = enum.auto()
    FACTOR = enum.auto()
    TILT = enum.auto()


DEGREE = np.array([1, 2, 3, 2, 4, 1, 2, 2.5, 3, 4, 5, 6, 0, 1, 3, 0, 0, 0, 0, 0, 1])
"""The power of z in each term."""
RISE_DEGREE = np.array([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 2, 0])
"""The power of m in each variance."""
_INDEX = np.arange(len(Term))
KERNELS = slice(Term.QUADRATIC, Term.ROUGH)
MISFIT = (_INDEX >= Term.REMAINDER) & (_INDEX < Term.NOISE)
OWN = (_INDEX >= Term.NOISE) & (_INDEX < Term.LEVEL)
NOISES = _INDEX >= Term.NOISE
# The deviation of two values is this many times too small about once in twenty.
_CHANCE = 17


def first_variances(dim: int) -> jax.Array:
    """For values whose spread is 1."""
    explicit, kernels = [1, 0.1, 1e-2, 1, 1e-2, 1e-3], [0.1, 1e-2, 1e-2, 1e-2, 1e-3, 1e-3 / dim]
    misfit, noises = [1e-5, 1e-3, 1e-3], [0.2, 1e-3, 1e-3, 1e-3, 1e-4, 1e-4]
    return jnp.array([*explicit, *kernels, *misfit, *noises], float)


def most_noise(values: jax.Array, where: jax.Array) -> jax.Array:
    """The largest standard deviation that a few values at one point leave room for."""
    freedom = where.sum() - 1
    most = jnp.std(values, where=where, ddof=1) * _CHANCE ** (1 / freedom)
    return jnp.where(freedom > 0, most, jnp.inf)


def rescaled(v: jax.Array, widening: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The variances for a width that is so many times larger, and the unit that they are now in."""
    v = v * widening ** (2 * DEGREE)
    unit = jnp.sqrt(v @ (RISE_DEGREE == 0))
    return v * unit ** (RISE_DEGREE - 2), unit


def features(z: jax.Array) -> jax.Array:
    """For each point: 1, and the terms that have coefficients."""
    square = jnp.sum(z * z, axis=-1, keepdims=True)
    radial = [square, square**2, square**0.5]
    return jnp.concatenate([jnp.ones_like(square), z, z * z, z * square, *radial], -1)


def feature_terms(dim: int) -> np.ndarray:
    """The `Term` of each feature but the first."""
    return np.repeat(np.arange(Term.QUADRATIC), [dim, dim, dim, 1, 1, 1])


def kernel(v: jax.Array, dot: jax.Array, a2: jax.Array, b2: jax.Array, dim: int) -> jax.Array:
    """The covariance of the other terms at a and b, from a·b and |a|²|b|².

    The higher degrees have a part that grows with the radius alone. Real functions have one as
    large as the rest, and it is the part that averaging over directions leaves as a bias.
    """
    radial = a2 * b2
    mixed = dot * dot + radial
    higher = v[Term.CUBIC] * dot + mixed * (v[Term.QUARTIC] + dot * v[Term.QUINTIC])
    outer = v[Term.QUINTIC] * dot + v[Term.REMAINDER] * radial * (dim + dot)
    polynomial = dot * dot * (v[Term.QUADRATIC] + higher) + radial * radial * outer
    return polynomial + v[Term.SPLINE] * _spline(dot, a2, b2)


def _spline(dot: jax.Array, a2: jax.Array, b2: jax.Array) -> jax.Array:
    """The kernel -|a - b|⁵ of a process from which its Taylor quadratic at 0 is taken away."""

    def taylor(own: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.sqrt(own + 1e-12) * (own * (own - 5 * dot + 2.5 * other) + 7.5 * dot * dot)

    gap = jnp.maximum(a2 + b2 - 2 * dot, 0)
    return (taylor(a2, b2) + taylor(b2, a2) - gap * gap * jnp.sqrt(gap + 1e-12)) / 12


def between(v: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """`kernel` for each row of `a` and each row of `b`."""
    return kernel(v, a @ b.T, jnp.sum(a * a, 1)[:, None], jnp.sum(b * b, 1), a.shape[1])


def each_kernel(z: jax.Array) -> jax.Array:
    """`between` the points and themselves, for each of the `KERNELS` with a variance of 1."""
    return jax.vmap(between, (0, None, None))(jnp.eye(len(Term))[KERNELS], z, z)


def of_degree(v: jax.Array, *degrees: float) -> jax.Array:
    """The variance of the objective's own terms of these degrees."""
    return v @ (np.isin(DEGREE, degrees) & (_INDEX < Term.ROUGH))


def quadratic_radius(v: jax.Array) -> jax.Array:
    """The radius at which the terms of degree 3 or of degree 4 grow as large as the quadratic."""
    second = of_degree(v, 2)
    return jnp.minimum((second / of_degree(v, 2.5, 3)) ** 0.5, (second / of_degree(v, 4)) ** 0.25)


class Sites(NamedTuple):
    """Points, as the noise sees them.

    Attributes:
        z: Their coordinates.
        rise: How far the objective there lies above the least nearby.
    """

    z: jax.Array
    rise: jax.Array

    def by_term(self) -> jax.Array:
        """How each variance grows with the radius and the rise, in a row for each point."""
        square, rise = jnp.sum(self.z**2, -1), self.rise
        powers = zip(DEGREE.tolist(), RISE_DEGREE.tolist(), strict=True)
        return jnp.stack([square**k * rise**j for k, j in powers], -1)

    def misfit(self, v: jax.Array) -> jax.Array:
        """The variance of what the polynomial leaves out."""
        return self.by_term() @ (v * MISFIT)

    def own_noise(self, v: jax.Array) -> jax.Array:
        return self.by_term() @ (v * OWN)

    def shared_noise(self, v: jax.Array) -> jax.Array:
        """The covariance that each two would have if they had one seed."""
        parts = jnp.column_stack([jnp.ones_like(self.rise), self.rise, self.z])
        return parts * v[np.r_[Term.LEVEL, Term.FACTOR, [Term.TILT] * self.z.shape[1]]] @ parts.T

    def noise(self, v: jax.Array) -> jax.Array:
        """The variance of one observation."""
        return self.by_term() @ (v * NOISES)
