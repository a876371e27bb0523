"""The search itself: observe the batch, and once it is complete, advance, with a model or not."""

import dataclasses
from typing import Any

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
from sajax.methods.adaptive.surrogate import design, prior, region
from sajax.methods.adaptive.surrogate.advance import Outcome, Scene, advance
from sajax.methods.adaptive.surrogate.batch import Batch, Forecast
from sajax.methods.adaptive.surrogate.departure import Departure
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.progress import Incumbent, Milestones, Moves
from sajax.methods.adaptive.surrogate.state import Surrogate
from sajax.methods.adaptive.surrogate.warp import Warp
from sajax.methods.adaptive.surrogate.window import Gauge, Window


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
        x = domain.start
        size = np.clip(constants.WINDOW_A_COORDINATE * self.dim, *constants.WINDOW_LIMITS)
        size = max(min(size, self.budget), (self.sweep + 1) * self.streams.size)
        widths = self.first_width * domain.scale
        zero, count, shape = jnp.zeros((), float), jnp.int32(0), jnp.diag(widths)
        state = Surrogate(
            count=count,
            fits=count,
            batch=self._on_axes(shape, count),
            window=Window.empty(int(size), x),
            variances=prior.first_variances(self.dim),
            unit=zero,
            shape=shape,
            moves=Moves.at(x),
            milestones=Milestones.at(x),
            incumbent=Incumbent(x, shape, zero + jnp.inf, zero),
            trimmed=jnp.zeros(2, float),
            roughness=zero,
            warp=Warp.none(),
            own_noise=zero,
            keep_off=zero,
            departure=Departure.first(),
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
        x, batch = space.vector, state.batch.observed(state.warp(values), self.tuning)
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
        domain = dataclasses.replace(domain, keep_off=state.keep_off)
        frame = Frame.at(x, state.shape, domain)
        state, live = self._remember(state, frame, points)
        gauge = state.window.gauge(live, state.unit)
        is_ready = (state.count >= self.sweep) & (live.sum() >= 3) & (gauge.unit > 0)
        is_ready &= ~state.departure.has_failed
        unfitted = self._without_model(state, frame, report, live)
        fitted = jax.lax.cond(
            is_ready, lambda: self._with_model(state, frame, live, gauge, key), lambda: unfitted
        )
        after, _, told = fitted
        planned = after.batch.offsets, after.batch.forecast.noise, after.variances, told.solution
        return optax.tree.where(jnp.isfinite(sum(map(jnp.sum, planned))), fitted, unfitted)

    def _remember(
        self, state: Surrogate, frame: Frame, points: jax.Array
    ) -> tuple[Surrogate, jax.Array]:
        """Take the batch into the window, on the scale that suits it. Which points are live?"""
        tuning, streams = self.tuning, jnp.asarray(self.streams, jnp.int32)
        new = state.batch.as_window(points, points[0], streams, tuning)
        window = state.window.with_points(new, frame)
        state = state._replace(
            window=window,
            trimmed=state.trimmed + ~state.is_lopsided() * state.batch.trimmed(),
            departure=state.departure.judged(window, frame, tuning),
        )
        live = window.live(frame, state.variances, tuning)
        noise = state.departure.credible(state.own_noise)
        warp = state.warp.revised(window.values, live, noise, state.moves.is_resting, tuning)
        return state.under(warp), live

    def _without_model(
        self, state: Surrogate, frame: Frame, report: Report, live: jax.Array
    ) -> Outcome:
        """Go through the axes again: wider if all values are the same, and else narrower."""
        values, tuning = state.window.values, self.tuning
        is_level = (live.sum() >= 3) & (
            jnp.ptp(jnp.where(live, values, values[live.argmax()])) == 0
        )
        factor = jnp.where(is_level, tuning.leap, 1 / tuning.leap)
        factor = jnp.where(state.count % self.sweep == 0, factor, 1)
        shape = jnp.where(state.departure.has_failed, tuning.leap**-2, factor) * state.shape
        target = jnp.where(is_level, frame.origin, state.incumbent.point)
        shape = Frame.confined(target, shape, frame.domain, self._patience(state)).shape
        state = state._replace(
            batch=self._on_axes(shape, state.count % self.sweep),
            unit=0 * state.unit,
            own_noise=0 * state.unit,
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
        self, state: Surrogate, frame: Frame, live: jax.Array, gauge: Gauge, key: jax.Array
    ) -> Outcome:
        scene = Scene.of(state, frame, live, gauge, self.tuning)
        earned = self.first_width * region.room(scene.model, self.tuning)
        scales = jnp.maximum(earned, self._patience(state))
        # How the chance of rare events changes with the place shows too late to vouch for more.
        # And on a logarithmic scale, a wall looks harmless however far up the probes go.
        is_wary = state.is_lopsided() | state.warp.is_on
        scales = jnp.where(is_wary, self.first_width * self.tuning.blind, scales)
        return advance(state, scene, scales, key, self.tuning)
