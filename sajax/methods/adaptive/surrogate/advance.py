"""What follows a complete batch: fit the model, move on it, report, and plan the next batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.report import Report
from sajax.methods.adaptive.surrogate import accuracy, design, prior, region
from sajax.methods.adaptive.surrogate.batch import Batch
from sajax.methods.adaptive.surrogate.fit import Fit, first_variances, fit
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.progress import Incumbent
from sajax.methods.adaptive.surrogate.state import Surrogate
from sajax.methods.adaptive.surrogate.step import Choice, choose_step, push
from sajax.methods.adaptive.surrogate.window import Gauge

Outcome = tuple[Surrogate, jax.Array, Report]
"""The next state, the move, and the report."""


class Scene(NamedTuple):
    """A fitted model, and what its coordinates and values stand for."""

    model: Fit
    bowl: region.Bowl
    frame: Frame
    gauge: Gauge

    @classmethod
    def of(
        cls, state: Surrogate, frame: Frame, live: jax.Array, gauge: Gauge, tuning: Tuning
    ) -> "Scene":
        is_first = state.unit == 0
        data = state.window.as_data(live, frame, gauge, state.is_lopsided(), is_first)
        variances = jnp.where(is_first, first_variances(data), state.variances)
        rounds = constants.ROUNDS + 3 * is_first
        model = fit(data, variances, rounds, state.moves.is_resting, tuning)
        return cls(model, region.Bowl.of(model, frame, tuning), frame, gauge)

    @property
    def blur(self) -> jax.Array:
        """About the length of the error that the noise leaves in a Newton step."""
        return self.model.data.slope_noise(self.model.v) / jnp.abs(self.bowl.curvatures).mean()


def advance(
    state: Surrogate, scene: Scene, scales: jax.Array, key: jax.Array, tuning: Tuning
) -> Outcome:
    """The next probes span at most so many `scales`."""
    model, bowl, frame, gauge = scene
    state, wild = _note_walls(state, scene, tuning)
    state, choice, back = _move(state, scene, wild, tuning)
    own_noise = gauge.unit * jnp.sqrt(model.iterate.own_noise(model.v))
    state = state._replace(
        roughness=accuracy.roughness(model, state.roughness),
        own_noise=state.warp.plain(gauge.level, own_noise)[1],
    )
    report = accuracy.assess(model, bowl, frame, gauge, choice.solution, state)

    walls = wild[:, None] * frame.local(state.window.points)
    shape = region.next_shape(model, bowl, frame, walls, state.moves, tuning)
    shape = jnp.where(back, state.incumbent.shape, shape)
    ahead = Frame.confined(frame.point(choice.step), shape, frame.domain, scales)
    widening = bowl.widening(frame, ahead)
    variances, unit = prior.rescaled(model.v, widening)
    state = state._replace(
        fits=state.fits + 1,
        milestones=state.milestones.after(frame.point(choice.solution), report.error, state.count),
        batch=_plan(state, scene, ahead, key, tuning),
        window=state.window.after(model.data, gauge),
        variances=variances,
        unit=gauge.unit * unit,
        shape=ahead.shape,
        moves=state.moves._replace(reach=state.moves.reach / widening),
    )
    return state, ahead.origin - frame.origin, report


def _note_walls(state: Surrogate, scene: Scene, tuning: Tuning) -> tuple[Surrogate, jax.Array]:
    """Which of the window's points are new and wild. One on a bound is taken for a pole."""
    model, domain, window = scene.model, scene.frame.domain, state.window
    wild = (window.ages == 0) & ((window.counts == 0) | (model.wild > 0))
    on_bound = (
        domain.clearance(window.points) <= domain.narrowest(scene.frame.origin)
    ) @ domain.is_free
    keep_off = jnp.where(jnp.any(wild & on_bound), tuning.wall, state.keep_off)
    return state._replace(keep_off=keep_off), wild


def _move(
    state: Surrogate, scene: Scene, wild: jax.Array, tuning: Tuning
) -> tuple[Surrogate, Choice, jax.Array]:
    """Step on the model, or back to the incumbent, and say which."""
    (model, _, frame, gauge), window = scene, state.window
    value = gauge.level + gauge.unit * model.posterior.coefficients[0]
    error = gauge.unit * jnp.linalg.norm(model.posterior.root[0])
    is_iterate = (window.ages == 0) & (window.points == window.anchors).all(1)
    is_lost = (wild | ~is_iterate).all() & (2 * wild.sum() > len(state.batch.offsets))
    here = Incumbent(frame.origin, frame.shape, value, error)
    incumbent, back = state.incumbent.challenged(here, frame, is_lost, tuning)

    belief = jnp.maximum(model.significance(frame.domain.is_free), tuning.creep)
    anchor = state.moves.anchor + belief * (frame.origin - state.moves.anchor)
    tie = frame.local(anchor)
    step, solution = choose_step(model.posterior, model.data, frame, state.moves.reach, tie, tuning)
    step = frame.inside(
        step + push(model.posterior, step, frame.inverse @ state.moves.path, tuning)
    )
    onward = Choice(step, tie + belief * (solution - tie))
    choice = optax.tree.where(back, Choice(*[frame.local(incumbent.point)] * 2), onward)
    moves = state.moves.after(choice.step, frame, back)
    moves = moves._replace(
        anchor=jnp.where(back, incumbent.point, anchor),
        is_resting=jnp.maximum(moves.unrest, scene.blur) < tuning.resting,
    )
    return state._replace(incumbent=incumbent, moves=moves), choice, back


def _plan(state: Surrogate, scene: Scene, ahead: Frame, key: jax.Array, tuning: Tuning) -> Batch:
    model, bowl, frame, gauge = scene
    blocks = len(state.batch.offsets) // design.BLOCK
    directions = design.least_known(model, bowl, frame.domain.is_free, 2 * blocks, key, tuning)
    probes = design.along(
        directions, state.fits * blocks, state.moves.is_resting, scene.blur, tuning
    )
    offsets = probes @ ahead.shape.T
    offsets = jnp.clip(offsets, *(bound - ahead.origin for bound in ahead.reachable))
    forecast = design.forecast(model, frame, gauge, frame.domain.clip(ahead.origin + offsets))
    return Batch.of(offsets, _repeats(state, model, ahead, tuning), forecast)


def _repeats(state: Surrogate, model: Fit, ahead: Frame, tuning: Tuning) -> jax.Array:
    """They grow while the window's points stay useful, so that it holds most of what is paid for.

    Repeating does not remove misfit, but it takes two observations to tell that from noise, or a
    wall from outliers that lie to one side.
    """
    wanted = tuning.replication * state.window.evidence(ahead, tuning)
    useful = wanted * jnp.minimum(model.slope_shares @ prior.NOISES / 0.6, 1)
    one_sided = model.wild.sum() ** 2 > constants.SURE**2 * jnp.abs(model.wild).sum()
    least = jnp.where(one_sided, 2, jnp.minimum(wanted, 2))
    repeats = jnp.floor(jnp.maximum(useful, least) + 0.3)
    return jnp.maximum(repeats, 1 + state.count // constants.FITS_A_DOUBLING)
