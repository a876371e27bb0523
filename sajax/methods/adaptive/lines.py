"""A search along random lines, whose time and memory are linear in the coordinates.

A step observes pairs of points in fresh directions, and moves down each one's slope. One line has
the iterate, a second pair and a far pair too. From it come running means that tell the slopes from
their noise and their bias, and so set the gain and the width. The solution averages the iterates.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import batching
from sajax.intervals.interface import Reason
from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.report import Report
from sajax.methods.adaptive.space import Domain, Space

_LINES, _FAR = 8, 3.0
# For each probe: its line, its place on that line, and its stream.
_LINE = np.r_[0, 0, np.repeat(np.arange(_LINES), 2), 0, 0, 0]
_PLACE = np.r_[np.tile([1.0, -1.0], _LINES + 1), _FAR, -_FAR, 0]
_STREAM = np.r_[np.repeat(np.arange(_LINES + 2), 2), 0]
# A difference counts as this many typical ones at most, which bounds what an outlier can do.
_MOST_SIZES = 4.0
# The power of the sweeps by which the gain falls, as Polyak and Ruppert's averaging needs.
_DECAY = 0.6
# While steps are longer than so many widths, the width grows.
_LONG_STEP = 0.35


class LineMeans(NamedTuple):
    """Running means, in units. Slopes are per width, and rises per squared width.

    Attributes:
        signal: The product of the slopes from the first two pairs, which lie on one line.
        noise: Half the square of their difference.
        bias: The square of the bias of such a slope, from how far the far pair's differs.
        scatter: The variance of the near pairs' rises.
        rise: How far the first pair lies above the iterate, whose seed it shares.
        far_rise: Likewise for the far pair.
    """

    signal: jax.Array
    noise: jax.Array
    bias: jax.Array
    scatter: jax.Array
    rise: jax.Array
    far_rise: jax.Array

    @property
    def curvature(self) -> jax.Array:
        return 2 * jnp.maximum(jnp.maximum(self.rise, self.far_rise), 0)

    def rescaled(self, unit: jax.Array, widening: jax.Array) -> "LineMeans":
        powers = zip(self, (2, 0, 6, 0, 2, 2), (2, 2, 2, 2, 1, 1), strict=True)
        return LineMeans(*(each * widening**j / unit**k for each, j, k in powers))


class Lines(NamedTuple):
    """Where the search stands.

    Attributes:
        count: The steps taken.
        age: About how many of them the noise has ruled.
        widths: How far a probe moves each coordinate.
        unit: The size of a typical slope, or 0 before the first.
        moments: What the probes have shown.
    """

    count: jax.Array  # type: ignore[assignment]
    age: jax.Array
    widths: jax.Array
    unit: jax.Array
    moments: LineMeans


@dataclasses.dataclass(frozen=True)
class LineSearch:
    """The search's settings, all of which are known while tracing."""

    dim: int
    tuning: Tuning
    streams = _STREAM

    @property
    def sweep(self) -> float:
        """The steps that take as many lines as there are coordinates."""
        return self.dim / _LINES

    def start(self, domain: Domain) -> tuple[Lines, Report]:
        zero, widths = jnp.zeros((), float), self.tuning.line_width * domain.scale * domain.is_free
        state = Lines(jnp.int32(0), zero, widths, zero, LineMeans(*[zero] * len(LineMeans._fields)))
        return state, Report.first(domain.start, widths, Reason.NO_HESSIAN)

    def offset(self, state: Lines, index: jax.Array, key: jax.Array) -> jax.Array:
        place, line = jnp.asarray(_PLACE, float)[index], jnp.asarray(_LINE, jnp.int32)[index]
        return place * state.widths * self._direction(key, line)

    def learn(
        self,
        state: Lines,
        report: Report,
        space: Space,
        domain: Domain,
        values: jax.Array,
        key: jax.Array,
    ) -> tuple[Lines, jax.Array, Report]:
        x, tuning = space.vector, self.tuning
        horizon = jnp.minimum(state.count + 1, 4 + (self.sweep + state.age) / 4)
        slopes, rises, unit, seen = _read(state, values)
        moments = jax.tree.map(lambda old, new: old + (new - old) / horizon, state.moments, seen)
        signal, noise = jnp.maximum(moments.signal, 0), moments.noise + 1e-30
        # The share of the slopes that is surely signal is the best gain for the next step alone.
        sure = jnp.maximum(signal - noise / jnp.sqrt(horizon), 0) / (signal + noise)
        age = (state.age + 1) * (1 - sure**2 / self.sweep)
        gain = jnp.maximum(sure, tuning.line_gain * jnp.minimum((age / self.sweep) ** -_DECAY, 1))
        # So noise moves the iterate by about one width in a sweep, at most.
        damping = 0.5 + (1 - sure) ** 2 * jnp.sqrt(self.dim * gain)
        steps = -gain * slopes / (moments.curvature + damping)

        # A line that rises more than the others narrows the coordinates that it leans on.
        spread = jnp.sqrt(moments.scatter + 8 / self.dim * moments.curvature**2 + 1e-30)
        excess = jnp.clip((rises - rises.mean()) / spread, -_MOST_SIZES, _MOST_SIZES)
        move, stretch = self._along(
            key, steps, -tuning.line_rate * jnp.sqrt(gain / self.dim) * excess
        )
        target = domain.clip(x + state.widths * move)
        state = Lines(state.count + 1, age, state.widths, state.unit, moments)
        growth = self._growth(state, steps, horizon) - jnp.mean(~jnp.isfinite(values)) / 2
        widths = self._confined(state, state.widths * jnp.exp(growth + stretch), target, domain)

        widening = jnp.mean(widths / (state.widths + ~domain.is_free), where=domain.is_free)
        change = jnp.sqrt(1 + (jnp.mean(slopes**2) - 1) / jnp.minimum(horizon, 8) + 1e-6)
        share = jnp.minimum(jnp.maximum(3 / (age + 1), sure**2), 1)
        report = report._replace(
            noise=unit * jnp.sqrt(2 * noise),
            settled=(sure < 0.3) & (age > 3 * self.sweep),
            solution=report.solution + share * (target - report.solution),
            widths=widths,
        )
        unit = jnp.where(slopes.any(), unit * change, state.unit)
        moments = moments.rescaled(change, widening)
        return state._replace(widths=widths, unit=unit, moments=moments), target - x, report

    def _direction(self, key: jax.Array, line: jax.Array) -> jax.Array:
        draws = jax.random.normal(jax.random.fold_in(key, line), (self.dim,), float)
        return draws * jax.lax.rsqrt(jnp.mean(draws**2))

    def _along(self, key: jax.Array, steps: jax.Array, stretches: jax.Array) -> list[jax.Array]:
        """The sum of the steps along the lines, and that of the stretches of the coordinates."""

        def one(line: jax.Array) -> list[jax.Array]:
            direction = self._direction(key, line)
            return [steps[line] * direction, stretches[line] * (direction**2 - 1)]

        return batching.sum_range(one, _LINES, self.dim)

    def _growth(self, state: Lines, steps: jax.Array, horizon: jax.Array) -> jax.Array:
        """The logarithm of the factor on the width, which balances the bias against the noise."""
        moments = state.moments
        error = moments.noise / (1 + state.age / self.sweep) + jnp.abs(moments.signal) / 300
        excess = moments.bias / (self.tuning.line_bias * error + 1e-30)
        rises = moments.rise > constants.SIGNIFICANT * jnp.sqrt(moments.scatter / horizon)
        levels_off = rises & (moments.far_rise < moments.rise / 2)
        growth = jnp.where(levels_off, -1, jnp.clip(1 - excess, -2, 1)) / (2 * horizon)
        return jnp.where(jnp.abs(steps).mean() > _LONG_STEP, 0.1, growth)

    def _confined(self, state: Lines, widths: jax.Array, x: jax.Array, domain: Domain) -> jax.Array:
        """Only a curvature far above the noise earns widths far beyond the first."""
        tuning, moments, root = self.tuning, state.moments, math.sqrt(self.dim)
        earned = tuning.room * moments.curvature / jnp.sqrt(moments.noise + 1e-30) / self.dim
        patient = tuning.line_width * jnp.sqrt(1 + state.count / (10 * self.sweep))
        scales = jnp.maximum(jnp.minimum(earned, tuning.line_width * constants.MOST_ROOM), patient)
        widest = domain.widest(x, root * scales) / root
        return jnp.clip(widths, domain.narrowest(x), widest) * domain.is_free


def _read(state: Lines, values: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, LineMeans]:
    """Each line's slope and rise, the unit that they are in, and what they add to the moments."""
    pairs, centre, far, old = values[:-3].reshape(-1, 2), values[-1], values[-3:-1], state.moments
    slopes = (pairs[:, 0] - pairs[:, 1]) / 2
    telling = jnp.where(jnp.isfinite(slopes) & (slopes != 0), jnp.abs(slopes), jnp.nan)
    typical = jnp.nan_to_num(jnp.nanmedian(telling))
    unit = jnp.where(state.unit > 0, state.unit, typical) + jnp.finfo(values.dtype).tiny

    def tamed(difference: jax.Array, usual: jax.Array | float, most: jax.Array) -> jax.Array:
        within = jnp.clip(difference / unit, usual - most, usual + most)
        return jnp.where(jnp.isfinite(difference), within, usual)

    steep = _MOST_SIZES * jnp.clip(typical / unit, 1, constants.LARGEST**0.5)
    high = _MOST_SIZES * (jnp.abs(old.rise) + jnp.sqrt(old.scatter) + 1)
    high = jnp.where(state.count == 0, constants.LARGEST**0.5, high)
    slopes, rises = tamed(slopes, 0, steep), tamed((pairs - centre).mean(1), old.rise, high)
    far_slope = tamed((far[0] - far[1]) / (2 * _FAR), 0, _MOST_SIZES * steep)
    far_rise = tamed((far - centre).mean() / _FAR**2, old.far_rise, _MOST_SIZES * high)
    near, noise = slopes[:2].mean(), (slopes[0] - slopes[1]) ** 2 / 2
    # A bias that grows as the square of the distance is `_FAR² - 1` times larger in the gap.
    bias = ((far_slope - near) ** 2 - noise * (1 / 2 + 1 / _FAR**2)) / (_FAR**2 - 1) ** 2
    seen = LineMeans(slopes[0] * slopes[1], noise, bias, jnp.var(rises), rises[0], far_rise)
    return slopes[1:].at[0].set(near), rises[1:], unit, seen
