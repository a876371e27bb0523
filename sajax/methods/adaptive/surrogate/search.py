"""The search itself: observe the batch, and when it is complete, fit, move and plan the next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import linalg
from sajax.core.types import pytree, static
from sajax.intervals.interface import Reason
from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.report import Report
from sajax.methods.adaptive.space import Domain, Space, own_arithmetic
from sajax.methods.adaptive.surrogate import accuracy, design, prior, region
from sajax.methods.adaptive.surrogate.batch import Batch, Forecast
from sajax.methods.adaptive.surrogate.fit import Fit, fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.progress import Incumbent, Pace
from sajax.methods.adaptive.surrogate.step import Choice, choose_step
from sajax.methods.adaptive.surrogate.window import Units, Window

# A probe is wild if its value is too high, and its variance had to be raised by this factor.
_WILD = 10
# From so many standard errors on, outliers may be lopsided, and no interval is given.
_SUSPECT = 2**0.5


class Surrogate(NamedTuple):
    """Where the search stands.

    Attributes:
        count: The steps taken.
        fits: How many of them ended in a fit.
        batch: The current probes.
        window: The earlier ones.
        variances: Of each `Term`, in `unit`.
        unit: The size of the objective's changes across the probes, or 0 if there is no model.
        shape: Of the `Frame`.
        pace: The recent moves.
        incumbent: The best iterate so far.
        trimmed: The sums of `Batch.trimmed`, which stand still once they have proved lopsided.
        roughness: See `accuracy.roughness`.
    """

    count: jax.Array  # type: ignore[assignment]
    fits: jax.Array
    batch: Batch
    window: Window
    variances: jax.Array
    unit: jax.Array
    shape: jax.Array
    pace: Pace
    incumbent: Incumbent
    trimmed: jax.Array
    roughness: jax.Array

    @property
    def is_bulky(self) -> bool:
        return True

    def is_lopsided(self, errors: float = constants.SURE) -> jax.Array:
        """Whether outliers lie to one side. Then weighting them down would miss the mean."""
        return self.trimmed[0] ** 2 > errors**2 * self.trimmed[1]


Outcome = tuple[Surrogate, jax.Array, Report]
"""The next state, the move, and the report."""


@pytree
class SurrogateSearch:
    """The search's settings."""

    dim: int = static()
    budget: float = static()
    tuning: Tuning

    @property
    def blocks(self) -> int:
        return max(round(self.dim / constants.COORDINATES_A_BLOCK), 1)

    @property
    def streams(self) -> np.ndarray:
        return design.streams(self.blocks)

    @property
    def sweep(self) -> int:
        """The steps that probe each axis once, before the first fit."""
        return -(-self.dim // (2 * self.blocks))

    @property
    def first_width(self) -> float:
        """In scales."""
        return self.tuning.first_width * self.dim**self.tuning.width_power

    @jax.jit
    def start(self, domain: Domain) -> tuple[Surrogate, Report]:
        x, tuning = domain.start, self.tuning
        size = np.clip(constants.WINDOW_A_COORDINATE * self.dim, *constants.WINDOW_LIMITS)
        size = max(min(size, self.budget), (self.sweep + 1) * self.streams.size)
        widths = self.first_width * domain.scale
        zero, count, shape = jnp.zeros((), float), jnp.int32(0), jnp.diag(widths)
        state = Surrogate(
            count=count,
            fits=count,
            batch=self._on_axes(shape, count),
            window=Window.empty(int(size), x),
            variances=prior.first_variances(self.dim, tuning.first_noise),
            unit=zero,
            shape=shape,
            pace=Pace(zero + 1, x, x, count, jnp.array(False)),
            incumbent=Incumbent(x, shape, zero + jnp.inf, zero),
            trimmed=jnp.zeros(2, float),
            roughness=zero,
        )
        return state, Report.first(x, widths * domain.is_free, Reason.TOO_SHORT)

    def offset(self, state: Surrogate, index: jax.Array, key: jax.Array) -> jax.Array:
        return state.batch.offsets[index]

    def learn(
        self,
        state: Surrogate,
        report: Report,
        space: Space,
        domain: Domain,
        values: jax.Array,
        key: jax.Array,
    ) -> Outcome:
        x, batch = space.vector, state.batch.observed(values, self.tuning)
        points = jax.vmap(space.rounded)(x + batch.offsets)

        @own_arithmetic()  # `vmap` may call it again, long after `update` has returned.
        def if_complete(state: Surrogate, x: jax.Array, report: Report, *rest: Any) -> Outcome:
            return jax.lax.cond(
                state.batch.left > 0,
                lambda: (state, 0 * x, report),
                lambda: self._complete(state, x, report, *rest),
            )

        # Under `vmap` a `cond` takes both branches, and every step would pay for a fit.
        state = state._replace(count=state.count + 1, batch=batch)
        return linalg.one_at_a_time(if_complete)(state, x, report, points, domain, key)

    @jax.jit  # So that all its callers share one trace.
    def _complete(
        self,
        state: Surrogate,
        x: jax.Array,
        report: Report,
        points: jax.Array,
        domain: Domain,
        key: jax.Array,
    ) -> Outcome:
        frame, streams = Frame.at(x, state.shape, domain), jnp.asarray(self.streams, jnp.int32)
        new = state.batch.as_window(points, points[0], streams, self.tuning)
        state = state._replace(
            window=state.window.with_points(new, frame),
            trimmed=state.trimmed + ~state.is_lopsided() * state.batch.trimmed(),
        )
        live = state.window.live(frame, self.tuning)
        units = state.window.units(live, state.unit)
        is_ready = (state.count >= self.sweep) & (live.sum() >= 3) & (units.unit > 0)
        unfitted = self._without_model(state, frame, report, live)
        fitted = jax.lax.cond(
            is_ready, lambda: self._with_model(state, frame, live, units, key), lambda: unfitted
        )
        planned = fitted[0].batch.offsets, fitted[0].batch.forecast.noise, fitted[0].variances
        return optax.tree.where(jnp.isfinite(sum(map(jnp.sum, planned))), fitted, unfitted)

    def _without_model(
        self, state: Surrogate, frame: Frame, report: Report, live: jax.Array
    ) -> Outcome:
        """Go through the axes again: wider if all values are the same, and else narrower."""
        values, tuning = state.window.values, self.tuning
        is_level = (live.sum() >= 3) & (
            jnp.ptp(jnp.where(live, values, values[live.argmax()])) == 0
        )
        factor = jnp.where(is_level, tuning.leap, 1 / tuning.leap)
        shape = jnp.where(state.count % self.sweep == 0, factor, 1) * state.shape
        target = jnp.where(is_level, frame.origin, state.incumbent.point)
        shape = Frame.confined(target, shape, frame.domain, self._patience(state)).shape
        state = state._replace(
            batch=self._on_axes(shape, state.count % self.sweep),
            variances=prior.first_variances(self.dim, tuning.first_noise),
            unit=0 * state.unit,
            shape=shape,
        )
        reason = jnp.int32(jnp.where(is_level, Reason.FLAT, Reason.TOO_SHORT))
        report = report._replace(reason=reason, settled=is_level, solution=target)
        return state, target - frame.origin, report

    def _on_axes(self, shape: jax.Array, count: jax.Array) -> Batch:
        offsets = design.on_axes(count, self.blocks, self.dim) @ shape.T
        return Batch.of(offsets, jnp.int32(1), Forecast.vague(len(offsets)))

    def _patience(self, state: Surrogate) -> jax.Array:
        """The scales that probes may span while they see next to nothing."""
        waited = state.count * (self.streams.size / (self.tuning.patience * self.dim))
        return self.first_width * (self.tuning.blind + waited)

    def _with_model(
        self, state: Surrogate, frame: Frame, live: jax.Array, units: Units, key: jax.Array
    ) -> Outcome:
        tuning, is_first = self.tuning, state.unit == 0
        data = state.window.as_data(live, frame, units, state.is_lopsided(), is_first)
        rounds = constants.ROUNDS + 3 * is_first
        model = fit(data, state.variances, rounds, state.pace.is_resting, tuning)
        bowl, wild = region.Bowl.of(model, frame, tuning), self._wild(state.window, model)
        state, choice, back = self._move(state, model, frame, units, wild)
        state = self._take_stock(state, model, bowl)

        walls = wild[:, None] * frame.local(state.window.points)
        shape = region.next_shape(model, bowl, frame, walls, state.pace.reach, tuning)
        shape = jnp.where(back, state.incumbent.shape, shape)
        scales = jnp.maximum(self.first_width * region.room(model, tuning), self._patience(state))
        ahead = Frame.confined(frame.point(choice.step), shape, frame.domain, scales)

        doubts = state.roughness, ~data.lopsided & state.is_lopsided(_SUSPECT)
        report = accuracy.assess(model, bowl, frame, choice.solution, state.pace, *doubts, units)
        widening = bowl.widening(frame, ahead)
        variances, unit = prior.rescaled(model.v, widening)
        state = state._replace(
            fits=state.fits + 1,
            batch=self._plan(state, model, bowl, frame, ahead, units, key),
            window=state.window.after(model.data, units),
            variances=variances,
            unit=units.unit * unit,
            shape=ahead.shape,
            pace=state.pace._replace(reach=state.pace.reach / widening),
        )
        return state, ahead.origin - frame.origin, report

    def _take_stock(self, state: Surrogate, model: Fit, bowl: region.Bowl) -> Surrogate:
        """Note whether the search is at rest, and how smooth the objective looks there."""
        blur = model.data.slope_noise(model.v) / jnp.abs(bowl.curvatures).mean()
        is_resting = jnp.maximum(state.pace.reach, blur) < self.tuning.resting
        return state._replace(
            pace=state.pace._replace(is_resting=is_resting),
            roughness=accuracy.roughness(model, state.roughness, is_resting),
        )

    def _wild(self, window: Window, model: Fit) -> jax.Array:
        """The probes of the last batch that failed, or came out far too high."""
        too_high = (model.data.inflation > _WILD) & (model.posterior.weights > 0)
        return (window.ages == 0) & ((window.counts == 0) | too_high)

    def _move(
        self, state: Surrogate, model: Fit, frame: Frame, units: Units, wild: jax.Array
    ) -> tuple[Surrogate, Choice, jax.Array]:
        """Step on the model, or back to the incumbent, and say which."""
        posterior, window = model.posterior, state.window
        value = units.level + units.unit * posterior.coefficients[0]
        error = units.unit * jnp.linalg.norm(posterior.root[0])
        is_iterate = (window.ages == 0) & (window.points == window.anchors).all(1)
        is_lost = (wild | ~is_iterate).all() & (2 * wild.sum() > self.streams.size)
        here = Incumbent(frame.origin, frame.shape, value, error)
        incumbent, back = state.incumbent.challenged(here, frame, is_lost, self.tuning)
        choice = choose_step(posterior, model.data, frame, state.pace.reach, self.tuning)
        choice = optax.tree.where(back, Choice(*[frame.local(incumbent.point)] * 2), choice)
        pace = state.pace.after(choice.step, frame, back, state.count)
        return state._replace(incumbent=incumbent, pace=pace), choice, back

    def _plan(
        self,
        state: Surrogate,
        model: Fit,
        bowl: region.Bowl,
        frame: Frame,
        ahead: Frame,
        units: Units,
        key: jax.Array,
    ) -> Batch:
        tuning, domain = self.tuning, frame.domain
        directions = design.least_known(model, bowl, domain.is_free, 2 * self.blocks, key, tuning)
        offsets = (
            design.along(directions, state.fits * self.blocks, state.pace.is_resting, tuning)
            @ ahead.shape.T
        )
        forecast = design.forecast(model, frame, units, domain.clip(ahead.origin + offsets))
        # Repeats grow while the window's points stay useful, so that it holds most of what is paid.
        repeats = jnp.floor(tuning.replication * state.window.evidence(ahead, tuning) + 0.3)
        least = 1 + state.count // constants.FITS_A_DOUBLING
        return Batch.of(offsets, jnp.maximum(repeats, least), forecast)
