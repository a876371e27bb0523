"""Whether the iterates look as the theory of averaging says that they must.

Near a regular solution with curvature h, steps of size η and noise σ, a coordinate takes steps of
length η σ, has the variance η σ² / (2h), and forgets where it was after 1 / (η h) steps. Under
Markov noise that holds with the long-run σ, once the steps are averaged over a lag. Each check
tests one consequence. `docs/benchmarks/intervals.md` gives their power and their false alarms.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.intervals.diagnostics.epochs import epoch_edges
from sajax.intervals.diagnostics.history import History, Tally
from sajax.intervals.diagnostics.slowest import Slowest
from sajax.intervals.interface import Reason, bound_if_touched, reason_if

FEWEST_STEPS = 500
# A random walk seems to relax 5 times, however long it is, and 17 times in one run of 40.
_FEWEST_RELAXATIONS = 17.0
# The quietest direction is feared for a drift, which shows far fewer. Down to this it only widens.
_FEWEST_QUIET_RELAXATIONS = 10.0
_SPURIOUS, _PLENTY = 15.0, 50.0
# Random scaling covers a bias that decays as n^-p from about p = 0.4 on.
_EXPONENTS = 0.4, 0.92
_SIGMAS = 4.0
# Steps that outlast the lag are a drift, a rotation, or noise whose memory is too long for the run.
_MOST_PERSISTENCE = 0.55
_LEAST_REACH = 1e-4
# Those of `_shares_its_noise`: of the steps' squares, of the distance covered, and of the pull.
_MOST_DISCORD, _LEAST_PULL, _MOST_DRIFT = 0.05, 0.01, 0.1


class Window(NamedTuple):
    """The last three epochs, one a row, as means over their steps. See `Summary`."""

    edges: jax.Array
    tally: Tally
    persistence: jax.Array
    mean: jax.Array
    variance: jax.Array
    skewness: jax.Array
    pace: jax.Array
    diffusion: jax.Array
    shares_its_noise: jax.Array
    slowest: Slowest

    @classmethod
    def of(cls, history: History, count: jax.Array) -> "Window":
        tallies, *means = history.epochs
        tally, edges = Tally(*tallies.T), epoch_edges(count, tallies.dtype)
        shares_its_noise = _shares_its_noise(history, tally, jnp.diff(edges))
        slowest = history.blocks.slowest()
        moot = shares_its_noise & jnp.array([False, True])  # No noise drives the quietest.
        counts = jnp.where(moot, jnp.inf, slowest.relaxations)
        least = jnp.where(counts[1] >= _FEWEST_QUIET_RELAXATIONS, _FEWEST_RELAXATIONS, 0)
        slowest = slowest._replace(relaxations=counts.at[1].max(least))
        return cls._make([edges, tally, *means, shares_its_noise, slowest])

    @property
    def lengths(self) -> jax.Array:
        return jnp.diff(self.edges)

    def total(self, means: jax.Array) -> jax.Array:
        """The sum over the window's steps."""
        return jnp.sum(self.lengths[:, None] * means, axis=0)

    def _squares(self) -> jax.Array:
        """The weighted sum of the squared distances from the window's mean."""
        weight = self.tally.weight[:, None]
        centre = self.total(weight * self.mean) / self.total(weight)
        return self.total(self.variance + weight * (self.mean - centre[None]) ** 2)

    def relaxations(self) -> jax.Array:
        """For each coordinate, how often it forgot where it was: an estimate of h Σ η."""
        return self.total(jnp.sqrt(self.diffusion)) ** 2 / (2 * self._squares())

    def independent_samples(self) -> jax.Array:
        """The relaxations behind each epoch's moments of each coordinate, erring low.

        Neither rounding nor momentum inflates them. A coordinate that takes part in a slow
        direction has few, however lively the rest of it is.
        """
        diffusion = jnp.minimum(self.diffusion, jnp.pi / 2 * self.pace**2)
        counts = self.lengths[:, None] * diffusion / (2 * self.variance)
        # The part of a variance that lies between the blocks may rest on as few as four samples.
        most = 4 * (self._squares() / self.slowest.between) ** 2
        most = jnp.maximum(most, jnp.min(self.slowest.relaxations))
        return counts * jnp.fmin(most / self.relaxations(), 1)[None]

    def noise_to_curvature(self) -> jax.Array:
        """For each coordinate, an estimate of σ / h, which is √n times the standard error."""
        return 2 * self._squares() / self.total(jnp.sqrt(self.diffusion))

    def last_two(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The last two rows, or the two before if the newest epoch has barely begun."""
        grown = self.edges[3] >= 1.5 * self.edges[2]
        return jnp.where(grown, rows[1], rows[0]), jnp.where(grown, rows[2], rows[1])


def doubt(window: Window, start: jax.Array) -> jax.Array:
    """The weightiest `Reason` not to trust the interval. The window's clock began at `start`."""
    lengths = window.lengths[1:]
    reasons = [
        reason_if(window.edges[-1] < FEWEST_STEPS, Reason.TOO_SHORT),
        bound_if_touched(jnp.average(window.tally.touches[1:], weights=lengths), jnp.sum(lengths)),
        reason_if(_is_confined(window), Reason.FLAT),
        reason_if(~_has_relaxed(window, _FEWEST_RELAXATIONS), Reason.UNSETTLED),
        reason_if(_has_wrong_steps(window, start), Reason.STEP_SIZE),
        reason_if(_is_at_a_kink(window) | _is_lopsided(window), Reason.KINK),
    ]
    return functools.reduce(jnp.maximum, reasons)


def widening(window: Window) -> jax.Array:
    """A factor for each coordinate's width: 1 from 50 relaxations on, and larger below.

    The error is inversely proportional to the count of relaxations, and a part of that may be
    spurious. So the interval widens smoothly on its way to being unbounded. The slowest direction
    widens the share of each coordinate's variance that is due to it.
    """

    def factor(relaxations: jax.Array) -> jax.Array:
        return jnp.maximum((1 - _SPURIOUS / _PLENTY) / (1 - _SPURIOUS / relaxations), 1)

    excess = window.slowest.share * (factor(window.slowest.relaxations)[:, None] ** 2 - 1)
    return jnp.maximum(factor(window.relaxations()), jnp.sqrt(1 + jnp.max(excess, axis=0)))


def is_well_mixed(window: Window) -> jax.Array:
    """A stricter test than `doubt`'s, for a caller who looks many times and acts on one pass."""
    return _has_relaxed(window, _PLENTY)


def _has_relaxed(window: Window, times: float) -> jax.Array:
    relaxations = jnp.append(window.relaxations(), window.slowest.relaxations)
    return jnp.all(relaxations >= times) & (
        window.last_two(window.persistence)[1] < _MOST_PERSISTENCE
    )


def _is_confined(window: Window) -> jax.Array:
    """Whether a coordinate stands still, or the steps keep to a subspace."""
    _, pace = window.last_two(window.pace)
    _, reach = window.last_two(window.tally.reach)
    drifts = jnp.any(window.relaxations() < _FEWEST_RELAXATIONS)  # That keeps to a line too.
    in_a_subspace = (reach * pace.size < _LEAST_REACH) & ~drifts
    return jnp.any(pace == 0) | (in_a_subspace & ~window.shares_its_noise)


def _shares_its_noise(history: History, tally: Tally, lengths: jax.Array) -> jax.Array:
    """Whether the coordinates move as one because one draw of noise is added to them all.

    Collinear features move them as one too, but from the start, and nearly collinear ones never
    stop drifting apart. Here they were pulled into line, and have stayed there.
    """
    pace, means = history.pace[None], history.blocks.means
    reached = (jnp.stack([history.lowest, history.highest]) - history.origin[None]) / pace
    recent = (means - means[-1:]) / pace
    pull, drift = (jnp.ptp(moves, axis=1).max() for moves in (reached, recent))
    in_line = jnp.sum(lengths * tally.discord) < _MOST_DISCORD * jnp.sum(lengths)
    return in_line & (pull > _LEAST_PULL * jnp.abs(reached).max()) & (drift < _MOST_DRIFT * pull)


def _has_wrong_steps(window: Window, start: jax.Array) -> jax.Array:
    """Whether the steps' lengths decay too slowly for the bias, or too fast for averaging."""
    roots = jnp.sqrt(window.edges + start.astype(window.edges.dtype))
    then, now = window.last_two(((roots[:-1] + roots[1:]) / 2) ** 2)
    earlier, later = window.last_two(window.pace)
    share = jnp.mean(earlier / (earlier + later))
    exponent = jnp.log(share / (1 - share)) / jnp.log(now / then)
    # Steps that persist say no more than fewer independent ones.
    samples = window.lengths / jnp.maximum(2 * window.tally.lag * window.persistence, 1)
    slack = 2 * jnp.sqrt(sum(1 / n for n in window.last_two(samples))) / jnp.log(now / then)
    return (exponent < _EXPONENTS[0] - slack) | (exponent > _EXPONENTS[1] + slack)


def _is_at_a_kink(window: Window) -> jax.Array:
    """Whether a variance falls as the square of the steps' length, and not in proportion."""

    def log_ratio(rows: jax.Array) -> jax.Array:
        earlier, later = window.last_two(rows)
        return jnp.log(later / earlier)

    # Rounding distorts the squares of the steps, and an outlier the mean of their lengths.
    decay = jnp.minimum(log_ratio(window.pace), log_ratio(window.diffusion) / 2)
    excess = decay - log_ratio(window.variance)
    error = jnp.sqrt(sum(window.last_two(2 / window.independent_samples())))
    return (excess > -decay / 2) & (excess > _sigmas(excess) * error)


def _is_lopsided(window: Window) -> jax.Array:
    """Whether the iterates are so skewed that their mean is standard errors from their mode."""
    relaxations = jnp.where(window.variance[1:] > 0, window.independent_samples()[1:], 0)
    # Over N relaxations, the skewness of a Gaussian process has the variance 4 / N.
    score = jnp.sum(relaxations * window.skewness[1:], axis=0)
    return jnp.abs(score) > _sigmas(score) * 2 * jnp.sqrt(jnp.sum(relaxations, axis=0))


def _sigmas(tests: jax.Array) -> float:
    """A threshold whose false alarms do not grow with the number of tests."""
    return math.sqrt(_SIGMAS**2 + 2 * math.log(tests.size))
