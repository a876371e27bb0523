"""Whether the iterates look as the theory of averaging says that they must.

Near a regular solution with curvature h, steps of size η and noise σ, a coordinate takes steps of
length η σ, has the variance η σ² / (2h), and forgets where it was after 1 / (η h) steps. Each check
tests one consequence of this. `docs/intervals.md` gives their power and their false alarms.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.intervals.epochs import epoch_edges, stack
from sajax.intervals.history import History
from sajax.intervals.interface import Reason, reason_if

FEWEST_STEPS = 500
# A random walk seems to relax 5 times, however long it is, and 17 times in one run of 40. Along a
# direction each epoch is centred by itself, which adds to the count.
_FEWEST_RELAXATIONS = 17.0
_EXTRA_FOR_A_DIRECTION = 2.0
# Beside a direction that has relaxed far more often, a slow one is more likely to be flat.
_SHARE_OF_THE_FASTEST = 0.25
_ENOUGH_RELAXATIONS = 21.0
_SPURIOUS, _PLENTY = 15.0, 50.0
# Random scaling covers a bias that decays as n^-p from about p = 0.4 on.
_EXPONENTS = 0.4, 0.92
_SIGMAS = 4.0
# Each touch of a bound pushes like one step's noise, and n steps of noise add up to √n.
_MOST_TOUCHES = 0.3
_LEAST_REACH = 1e-4


class Window(NamedTuple):
    """The last three epochs, one a row. Vectors are as in `Epoch`, and are means over steps.

    `slow_part` is the share of each variance that the slow direction explains.
    """

    edges: jax.Array
    weight: jax.Array
    mean: jax.Array
    variance: jax.Array
    skewness: jax.Array
    pace: jax.Array
    diffusion: jax.Array
    touches: jax.Array
    reach: jax.Array
    slow_part: jax.Array

    @classmethod
    def of(cls, history: History, count: jax.Array) -> "Window":
        sums = stack(history.epochs)
        samples = jnp.maximum(sums.samples, 1)
        weight = jnp.where(sums.weight > 0, sums.weight, 1)[:, None]
        offset = sums.first / weight
        second = jnp.maximum(sums.second / weight - offset**2, 0)
        third = sums.third / weight - 3 * offset * second - offset**3
        cross = sums.cross / weight - offset * offset[:, -2:-1]
        # Skewed noise skews the iterates too, by this much, and biases nothing.
        third -= 2 / 3 * second * (sums.jolt / sums.diffusion)
        return cls(
            edges=epoch_edges(count, samples.dtype),
            weight=sums.weight / samples,
            mean=(sums.anchor - sums.anchor[-1:]) + offset,
            variance=second * weight / samples[:, None],
            skewness=jnp.where(
                (sums.diffusion > 0) & (second > 0), third / second / jnp.sqrt(second), 0
            ),
            pace=sums.travel / samples[:, None],
            diffusion=sums.diffusion / samples[:, None],
            touches=sums.touches / samples,
            reach=sums.reach / samples,
            slow_part=(cross / second) * (cross / second[:, -2:-1]),
        )

    @property
    def lengths(self) -> jax.Array:
        return jnp.diff(self.edges)

    def total(self, means: jax.Array) -> jax.Array:
        """The sum over the window's steps."""
        return jnp.sum(self.lengths[:, None] * means, axis=0)

    def _squares(self) -> jax.Array:
        """The weighted sum of the squared distances from the window's mean."""
        weight = self.weight[:, None]
        centre = self.total(weight * self.mean) / self.total(weight)
        return self.total(self.variance + weight * (self.mean - centre[None]) ** 2)

    def relaxations(self) -> jax.Array:
        """For each coordinate, how often it forgot where it was: an estimate of h Σ η."""
        return (self.total(jnp.sqrt(self.diffusion)) ** 2 / (2 * self._squares()))[:-2]

    def relaxations_along(self) -> jax.Array:
        """The same for the two directions, which change from one epoch to the next."""
        diffusion, variance = self.diffusion[:, -2:], self.variance[:, -2:]
        # Each epoch's estimate of the reciprocal counts as its steps do, in proportion to √length.
        lengths = self.lengths[:, None] * (variance > 0).astype(variance.dtype)
        shares = jnp.sqrt(lengths) / jnp.sum(jnp.sqrt(lengths), axis=0, keepdims=True)
        parts = jnp.where(lengths > 0, 2 * variance / (lengths * diffusion), 0)
        return 1 / jnp.sum(shares**2 * parts, axis=0)

    def independent_samples(self) -> jax.Array:
        """The relaxations behind each epoch's moments of each coordinate, erring low.

        Neither rounding nor momentum inflates them. A coordinate that takes part in a slow
        direction has few, however lively the rest of it is.
        """
        diffusion = jnp.minimum(self.diffusion, jnp.pi / 2 * self.pace**2)
        counts = self.lengths[:, None] * diffusion / (2 * self.variance)
        return jnp.fmin(counts, counts[:, -2:-1] / self.slow_part)[:, :-2]

    def noise_to_curvature(self) -> jax.Array:
        """For each coordinate, an estimate of σ / h, which is √n times the standard error."""
        return (2 * self._squares() / self.total(jnp.sqrt(self.diffusion)))[:-2]

    def last_two(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The last two rows, or the two before if the newest epoch has barely begun."""
        grown = self.edges[3] >= 1.5 * self.edges[2]
        return jnp.where(grown, rows[1], rows[0]), jnp.where(grown, rows[2], rows[1])


def doubt(window: Window, start: jax.Array) -> jax.Array:
    """The weightiest `Reason` not to trust the interval. The window's clock began at `start`."""
    reasons = [
        reason_if(window.edges[-1] < FEWEST_STEPS, Reason.TOO_SHORT),
        reason_if(_is_on_a_bound(window), Reason.BOUND),
        reason_if(_is_confined(window), Reason.FLAT),
        reason_if(_is_unsettled(window), Reason.UNSETTLED),
        reason_if(_has_wrong_steps(window, start), Reason.STEP_SIZE),
        reason_if(_is_at_a_kink(window) | _is_lopsided(window), Reason.KINK),
    ]
    return functools.reduce(jnp.maximum, reasons)


def widening(window: Window) -> jax.Array:
    """A factor for each coordinate's width: 1 from 50 relaxations on, and larger below.

    The error is inversely proportional to the count of relaxations, and a part of that may be
    spurious. So the interval widens smoothly on its way to being unbounded.
    """
    return jnp.maximum((1 - _SPURIOUS / _PLENTY) / (1 - _SPURIOUS / window.relaxations()), 1)


def is_well_mixed(window: Window) -> jax.Array:
    """A stricter test than `doubt`'s, for a caller who looks many times and acts on one pass."""
    return jnp.all(window.relaxations() >= _PLENTY)


def _is_on_a_bound(window: Window) -> jax.Array:
    lengths = window.lengths[1:]
    return jnp.sum(lengths * window.touches[1:]) > _MOST_TOUCHES * jnp.sqrt(jnp.sum(lengths))


def _is_confined(window: Window) -> jax.Array:
    """Whether a coordinate stands still, or the steps keep to a subspace."""
    _, diffusion = window.last_two(window.diffusion[:, :-2])
    _, reach = window.last_two(window.reach)
    return jnp.any(diffusion == 0) | (reach * diffusion.size < _LEAST_REACH)


def _is_unsettled(window: Window) -> jax.Array:
    relaxations, (slow, across) = window.relaxations(), window.relaxations_along()
    if relaxations.size == 1:
        return ~(relaxations[0] >= _FEWEST_RELAXATIONS)
    fastest = jnp.fmax(jnp.max(relaxations), across)
    fewest = jnp.clip(_SHARE_OF_THE_FASTEST * fastest, _FEWEST_RELAXATIONS, _ENOUGH_RELAXATIONS)
    return ~jnp.all(relaxations >= fewest) | (slow < fewest + _EXTRA_FOR_A_DIRECTION)


def _has_wrong_steps(window: Window, start: jax.Array) -> jax.Array:
    """Whether the steps' lengths decay too slowly for the bias, or too fast for averaging."""
    roots = jnp.sqrt(window.edges + start.astype(window.edges.dtype))
    then, now = window.last_two(((roots[:-1] + roots[1:]) / 2) ** 2)
    earlier, later = window.last_two(window.pace[:, :-2])
    share = jnp.mean(earlier / (earlier + later))
    exponent = jnp.log(share / (1 - share)) / jnp.log(now / then)
    slack = 2 * jnp.sqrt(sum(1 / n for n in window.last_two(window.lengths))) / jnp.log(now / then)
    return (exponent < _EXPONENTS[0] - slack) | (exponent > _EXPONENTS[1] + slack)


def _is_at_a_kink(window: Window) -> jax.Array:
    """Whether a variance falls as the square of the steps' length, and not in proportion."""

    def log_ratio(rows: jax.Array) -> jax.Array:
        earlier, later = window.last_two(rows[:, :-2])
        return jnp.log(later / earlier)

    # Rounding distorts the squares of the steps, and an outlier the mean of their lengths.
    decay = jnp.minimum(log_ratio(window.pace), log_ratio(window.diffusion) / 2)
    excess = decay - log_ratio(window.variance)
    error = jnp.sqrt(sum(window.last_two(2 / window.independent_samples())))
    return (excess > -decay / 2) & (excess > _sigmas(excess) * error)


def _is_lopsided(window: Window) -> jax.Array:
    """Whether the iterates are so skewed that their mean is standard errors from their mode."""
    relaxations = jnp.where(window.variance[1:, :-2] > 0, window.independent_samples()[1:], 0)
    # Over N relaxations, the skewness of a Gaussian process has the variance 4 / N.
    score = jnp.sum(relaxations * window.skewness[1:, :-2], axis=0)
    return jnp.abs(score) > _sigmas(score) * 2 * jnp.sqrt(jnp.sum(relaxations, axis=0))


def _sigmas(tests: jax.Array) -> float:
    """A threshold whose false alarms do not grow with the number of tests."""
    return math.sqrt(_SIGMAS**2 + 2 * math.log(tests.size))
