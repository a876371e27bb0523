"""One step of the method, from a batch of values to a move. It knows of no pytrees or bounds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import noise, order, sizes, step, width
from sajax.methods.adaptive.curvature import read_curvatures
from sajax.methods.adaptive.dense import Dense
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.diagonal import Diagonal
from sajax.methods.adaptive.lines import Lines, read_lines

# A misfit of this share of the last step's gradient cannot spoil the next step.
HARMLESS = 0.05
# A step has gone astray if it raised the objective by this many noises,
ASTRAY = 7.0
# plus this share of what the probes had seen, since it follows a smoothed objective.
ASTRAY_SHARE = 0.3
# The part of such a step that is kept.
RETREAT = 0.25
# From this many times that bar on, less is kept: what a parabola would bring down to it.
FAR_ASTRAY = 100.0
# The factor on the width after a batch with no usable line.
WITHDRAWAL = 1 / 3
# While only noise is seen, each step multiplies the age by this, so that the width grows briskly.
BLIND_AGE = 0.5
# Beyond the problem's scale it grows at this share of the usual rate: it may have passed a feature.
BLIND_GROWTH = 0.5


class Model(NamedTuple):
    """All that the method has learnt. `misfit` and `spread` are those of the last `Lines`."""

    memory: order.Memory
    profile: width.Profile
    pace: step.Pace
    metric: Dense | Diagonal
    misfit: jax.Array
    spread: jax.Array

    @classmethod
    def start(cls, design: Design, widths: jax.Array) -> "Model":
        terms, size = design.stencil.terms, design.blocks * design.span

        def zeros(*shape: int) -> jax.Array:
            return jnp.zeros(shape, widths.dtype)

        return cls(
            order.Memory(zeros(terms, size), zeros(), zeros(terms), zeros(), zeros()),
            width.Profile(zeros(), zeros(), zeros(), zeros()),
            step.Pace.start(design, widths),
            (Dense if design.dense else Diagonal).start(design, widths),
            zeros(),
            zeros(),
        )


class Batch(NamedTuple):
    """What one step observed.

    Attributes:
        basis: The directions.
        values: A row for each line.
        earlier: The value where the last step began, with the noise of the first line.
        wide: Whether the widths were beyond the scale that the start suggests.
    """

    basis: Basis
    values: jax.Array
    earlier: jax.Array
    wide: jax.Array


class Decision(NamedTuple):
    """What to do, in the coordinates of the metric that the batch was taken in.

    Attributes:
        model: What is now known.
        move: The change of the iterate.
        factor: On all the widths.
        stretch: On the metric's shape.
    """

    model: Model
    move: jax.Array
    factor: jax.Array
    stretch: jax.Array

    def carry_out(self, limits: tuple[jax.Array, jax.Array], signs: jax.Array) -> Model:
        """The model in its new metric, with each running mean as the new width would give it.

        Args:
            limits: The least and the largest width of each coordinate.
            signs: −1 for the coordinates that the move has folded over a bound.
        """
        model, factor, pace = self.model, self.factor, self.model.pace
        metric, gradient, last = model.metric.reshaped(
            self.stretch * factor, limits, signs, pace.gradient, pace.step
        )
        return Model(
            model.memory.widened(factor, pace.youth),
            model.profile.widened(factor),
            pace._replace(path=pace.path * jnp.minimum(factor, 1), gradient=gradient, step=last),
            metric,
            model.misfit * jnp.maximum(factor, 1) ** 2,
            model.spread,
        )


def decide(design: Design, model: Model, batch: Batch) -> tuple[Decision, order.Slope, jax.Array]:
    """Learn from a batch. Also returns its slope, and whether it was of use."""
    pace, memory = model.pace, model.memory
    harmless = jnp.minimum(memory.level, noise.BELOW_LEVEL * memory.scatter)
    harmless = harmless + HARMLESS * pace.gain * sizes.rms(pace.gradient)
    last = jnp.where((model.misfit == 0) | model.metric.calibrating, jnp.inf, model.misfit)
    values = batch.values[:, : design.stencil.nodes.size]
    lines = read_lines(design.stencil, values, harmless, last, pace.age)

    bar = (
        ASTRAY * noise.pure(memory.level, memory.scatter)
        + ASTRAY_SHARE * model.spread
        + lines.rounding
    )
    excess = (lines.height - batch.earlier) / bar
    worse = (excess > 1) | ~jnp.isfinite(lines.centres).any()
    astray = jnp.any(worse & (pace.step != 0))
    useful = jnp.any(lines.usable & ~astray)
    advance, slope = _advance(design, model, batch, lines)
    escape = _escape(design, model, batch.basis, values, astray, excess)
    return jax.tree.map(lambda a, b: jnp.where(useful, a, b), advance, escape), slope, useful


def _advance(
    design: Design, model: Model, batch: Batch, lines: Lines
) -> tuple[Decision, order.Slope]:
    basis, gain, calm = batch.basis, model.pace.gain, model.pace.next_calm(design)
    slope, memory = order.estimate_slope(design, model.memory, lines, basis, gain, calm)
    pace, steady = step.follow_path(design, model.pace, slope, basis, calm)
    profile = model.profile.after(lines, slope.noise, gain)
    seen = read_curvatures(design, lines, basis, slope, pace)
    metric: Dense | Diagonal
    if isinstance(model.metric, Dense):
        metric, stretch = model.metric.learn(design, seen)
    else:
        promise, rise = -sizes.dot(pace.gradient, pace.step), lines.height - batch.earlier
        metric, stretch = model.metric.learn(design, seen, batch.values, promise, rise)

    # After an overshoot, go on from the bottom of the last step.
    gradient = basis.embed(slope.gradient)
    kept = step.overshoot(design, pace, gradient, slope.safe_error)
    gradient = kept * gradient + (1 - kept) * pace.gradient
    trust = step.next_trust(design, pace, kept)
    newton = step.confine(metric.newton(gradient), trust)
    # Where neither a slope nor a curvature shows, a step would be a random one.
    error = slope.noise * calm / design.lines**0.5
    sight = jnp.maximum(profile.curvature_seen(design, error), pace.slope_seen)
    forward = gain * sight * newton

    real = jnp.minimum(sizes.ratio(steady, sizes.rms(slope.gradient)), 1) ** 2
    decrease = -design.blocks * real * sizes.dot(newton, gradient)
    change = width.wanted_change(design, profile, slope, error, steady, decrease)
    change = jnp.where(metric.calibrating, 0, jnp.where(kept < 1, jnp.minimum(change, 0), change))
    lost = (sight == 0) & batch.wide & (slope.noise > lines.rounding)
    factor = jnp.exp(
        change * width.rate(design, gain, pace.youth) * jnp.where(lost, BLIND_GROWTH, 1)
    )

    # Readings at another width count for less: they were noisier, or more biased.
    discount = jnp.minimum(factor, 1 / factor) ** pace.youth * jnp.where(sight == 0, BLIND_AGE, 1)
    discount = jnp.where(metric.calibrating, 0, jnp.where(lost, 1, discount))
    move, age = forward - (1 - kept) * pace.step, discount * step.next_age(design, pace, kept)
    pace = pace._replace(age=age, trust=trust, gradient=gradient, step=forward)
    model = Model(memory, profile, pace, metric, lines.misfit, lines.spread)
    return Decision(model, move, factor, stretch), slope


def _escape(
    design: Design,
    model: Model,
    basis: Basis,
    values: jax.Array,
    astray: jax.Array,
    excess: jax.Array,
) -> Decision:
    """Without learning: take back most of a step astray, or else go to the lowest probe."""
    pace, finite = model.pace, jnp.isfinite(values)
    line, node = jnp.divmod(jnp.argmin(jnp.where(finite, values, jnp.inf)), values.shape[1])
    jump = basis.embed(basis.frame[line]) * jnp.asarray(design.stencil.nodes, values.dtype)[node]
    kept = RETREAT * jnp.fmin(1, jnp.sqrt(FAR_ASTRAY / excess))
    move = jnp.where(astray, (kept - 1) * pace.step, jump)
    trust, last = step.next_trust(design, pace, kept), jnp.where(astray, kept * pace.step, 0)
    hemmed_in = finite.any() & ~astray
    model = model._replace(
        pace=pace._replace(trust=trust, step=last),
        profile=model.profile._replace(edge=jnp.where(hemmed_in, 1, model.profile.edge)),
    )
    factor = jnp.where(hemmed_in, WITHDRAWAL, jnp.ones_like(kept))
    return Decision(model, move, factor, model.metric.no_stretch)
