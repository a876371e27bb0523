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
    budgets = (2_000, 20_000)
    floor = 1e-12  # Below this regret, rounding decides.
    plausible = None

    @property
    def dim(self):
        return self.x0.size

    @property
    def takes_seed(self):
        return self.seeded_noise is not None

    def start(self, seed):
        return self.x0.copy()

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


@dataclass(frozen=True, eq=False)
class BlackBox:
    """A problem that only NumPy can run. It has the methods of `Problem` that scoring needs.

    Attributes:
        objective: The value without noise: the mean of the observations, or a monotone function
            of it.
        draw: `(x, rng)` to one observation.
        start: From a run's number to its start.
        minimum: The least value of `objective`, or a lower bound.
        floor: A smaller regret counts as this.
        plausible: Where the starts lie: a hint that only the peers get.
        x_min: The minimiser, if there is one alone and it is known.
        takes_seed: Whether the noise follows the seed that an optimizer passes.
    """

    objective: Callable
    draw: Callable
    start: Callable
    minimum: float
    budgets: tuple[int, ...]
    floor: float = 1e-12
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    plausible: tuple | None = None
    x_min: np.ndarray | None = None
    takes_seed: bool = False

    def regret(self, x):
        with np.errstate(all="ignore"):
            gap = float(self.objective(np.asarray(x, dtype=float))) - self.minimum
        return gap if np.isfinite(gap) else np.inf

    def observe(self, x, rng, seed=None):
        source = np.random.default_rng(seed) if self.takes_seed and seed is not None else rng
        with np.errstate(all="ignore"):
            return float(self.draw(np.asarray(x, dtype=float), source))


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
