"""A noisy problem that NumPy's optimizers and JAX's can both be run on.

Each function takes the array module as `xp`, so that one definition serves both.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def gaussian(x, draw, xp):
    return draw()


@dataclass(frozen=True, eq=False)
class Problem:
    """An objective with a known minimum, seen through noise.

    Attributes:
        objective: `(x, xp)` to the value without noise.
        sigma: The scale of `noise`.
        noise: `(x, draw, xp)` to noise of mean 0. `draw(shape)` gives standard normal numbers,
            which are fresh at every observation whatever seed the optimizer passes.
        seeded_noise: Likewise, but its draws depend on that seed alone. It is added as it is.
        bounds: `(lower, upper)`, as arrays.
    """

    objective: Callable
    x0: np.ndarray
    x_min: np.ndarray
    sigma: float
    noise: Callable = gaussian
    seeded_noise: Callable | None = None
    bounds: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def dim(self):
        return self.x0.size

    def value(self, x):
        with np.errstate(all="ignore"):
            return float(self.objective(np.asarray(x, dtype=float), np))

    def regret(self, x):
        """f(x) less the minimum, and infinity where f is not defined."""
        gap = self.value(x) - self.value(self.x_min)
        return gap if np.isfinite(gap) else np.inf

    def observe(self, x, rng, seed=None):
        """One observation in NumPy. With no `seed`, all of its noise is fresh."""
        value = self.value(x) + self.sigma * self.noise(x, rng.standard_normal, np)
        if self.seeded_noise is not None:
            source = rng if seed is None else np.random.default_rng(seed)
            value += self.seeded_noise(x, source.standard_normal, np)
        return float(value)


def noise_source(name, seed):
    """The generator behind the noise of one run of one problem."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def rotation(dim, seed):
    return np.linalg.qr(np.random.RandomState(seed).standard_normal((dim, dim)))[0]


def centred(shape, dim, seed, sigma, *, distance=1.5, x_unit=1.0, f_unit=1.0):
    """`shape`, whose minimum is at 0, moved to a random point and put in other units."""
    rng = np.random.RandomState(seed)
    x_min = x_unit * rng.uniform(-1, 1, dim)
    x0 = x_min + x_unit * distance * rng.choice([-1, 1], dim) * rng.uniform(0.5, 1, dim)
    return Problem(
        lambda x, xp: f_unit * shape((x - x_min) / x_unit, xp), x0, x_min, f_unit * sigma
    )
