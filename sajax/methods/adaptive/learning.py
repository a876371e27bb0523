"""One step of the method, from a batch of values to a move. It knows of no pytrees or bounds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import order, sizes, step, width
from sajax.methods.adaptive.curvature import read_curvatures
from sajax.methods.adaptive.dense import Dense
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.diagonal import Diagonal
from sajax.methods.adaptive.lines import Lines, read_lines

# A step that raised the objective by more than the probes had seen, plus this many noises, has left
# the region that they describe.
ASTRAY = 6.0
ASTRAY_SHARE = 0.05
HARMLESS = 0.05
# The part of such a step that is kept.
RETREAT = 0.25
# The factor on the width after a batch with no usable line.
WITHDRAWAL = 1 / 3
# Old readings count for less by these powers of the growth (they were noisier) and of the
# shrinkage (they were more biased).
GROWTH_DISCOUNT = 1.0
SHRINKAGE_DISCOUNT = 1.0
# When nothing but noise is seen at widths beyond the problem's scale, they grow at this share of
# the usual rate: the feature that is sought may be narrower.
BLIND_GROWTH = 0.5
# The width follows the gain to this power.
BLIND_AGE = 0.6
WIDTH_LAG = 0.7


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

        def full(value: float, *shape: int) -> jax.Array:
            return jnp.full(shape, value, widths.dtype)

        pace = step.Pace(
            age=full(0),
            calm=full(1),
            path=full(0, size),
            drift=full(0),
            trust=full(design.stencil.reach),
            gradient=full(0, size),
            step=full(0, size),
        )
        return cls(
            order.Memory(full(0), full(0, terms, size), full(0, terms), full(0), full(0)),
            width.Profile(full(0), full(0), full(0)),
            pace,
            (Dense if design.dense else Diagonal).start(design, widths),
            full(0),
            full(0),
        )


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


def decide(
    design: Design,
    model: Model,
    basis: Basis,
    values: jax.Array,
    earlier: jax.Array,
    wide: jax.Array,
) -> tuple[Decision, order.Slope, jax.Array]:
    """Learn from a batch. Also returns its slope, and whether the batch was of use.

    Args:
        design: The design.
        model: What was known before.
        basis: The directions of the batch.
        values: A row for each line.
        earlier: The value where the last step began, with the noise of the first line.
        wide: Whether the widths are beyond the scale that the start suggests.
    """
    pace, level = model.pace, model.memory.level
    misfit = jnp.where((model.misfit == 0) | model.metric.calibrating, jnp.inf, model.misfit)
    noise = jnp.minimum(level, model.memory.scatter * 2)
    lines = read_lines(
        design, values, noise + HARMLESS * pace.gain * sizes.rms(pace.gradient), misfit, pace.age
    )
    rise = lines.height - earlier
    advance, slope = _advance(design, model, basis, lines, values, rise, wide)
    astray = rise > ASTRAY_SHARE * model.spread + ASTRAY * model.memory.scatter + lines.rounding
    astray = jnp.any((pace.step != 0) & (astray | ~jnp.isfinite(lines.centres).any()))
    useful = jnp.any(lines.usable & ~astray)
    escape = _escape(design, model, basis, values, astray)
    return jax.tree.map(lambda a, b: jnp.where(useful, a, b), advance, escape), slope, useful


def _advance(
    design: Design,
    model: Model,
    basis: Basis,
    lines: Lines,
    values: jax.Array,
    rise: jax.Array,
    wide: jax.Array,
) -> tuple[Decision, order.Slope]:
    gain, calm = model.pace.gain, model.pace.next_calm(design)
    slope, memory = order.estimate_slope(design, model.memory, lines, basis, gain, calm)
    pace, steady_gradient = step.follow_path(design, model.pace, slope, basis, calm)
    profile = model.profile.after(lines, slope.noise, gain)
    seen = read_curvatures(design, lines, basis, slope, pace)
    metric: Dense | Diagonal
    if isinstance(model.metric, Dense):
        metric, stretch = model.metric.learn(design, seen)
    else:
        promise = -sizes.dot(pace.gradient, pace.step)
        metric, stretch = model.metric.learn(design, seen, values, promise, rise)

    # After an overshoot, go on from the bottom of the last step.
    gradient = basis.embed(slope.gradient)
    kept = step.overshoot(design, pace, gradient, slope.error)
    gradient = kept * gradient + (1 - kept) * pace.gradient
    trust = step.next_trust(design, pace, kept)
    newton = step.confine(metric.newton(gradient), trust)
    # Where neither a slope nor a curvature shows, a step would be a random one.
    error = slope.noise * calm / design.lines**0.5
    sight = jnp.maximum(
        width.curvature_seen(design, profile, error), sizes.signal_share(jnp.sqrt(pace.drift), 1)
    )
    forward = gain * sight * newton

    real = jnp.minimum(sizes.ratio(steady_gradient, sizes.rms(slope.gradient)), 1) ** 2
    decrease = -design.blocks * real * sizes.dot(newton, gradient)
    change = width.wanted_change(design, profile, slope, error, steady_gradient, decrease)
    change = jnp.where(kept < 1, jnp.minimum(change, 0), change)
    change = jnp.where(metric.calibrating, 0, change)
    lost = wide & (sight == 0) & (slope.noise > lines.rounding)
    rate = gain**WIDTH_LAG * design.blocks ** (0.75 * gain - 1) * jnp.where(lost, BLIND_GROWTH, 1)
    factor = jnp.exp(rate * change)

    discount = jnp.minimum(factor**-GROWTH_DISCOUNT, factor**SHRINKAGE_DISCOUNT)
    age = step.next_age(design, pace, kept) * jnp.where(lost, 1, discount)
    age = jnp.where(metric.calibrating, 0, jnp.where((sight == 0) & ~wide, BLIND_AGE * age, age))
    move = forward - (1 - kept) * pace.step
    pace = pace._replace(age=age, trust=trust, gradient=gradient, step=forward)
    model = Model(memory, profile, pace, metric, lines.misfit, lines.spread)
    return Decision(model, move, factor, stretch), slope


def _escape(
    design: Design, model: Model, basis: Basis, values: jax.Array, astray: jax.Array
) -> Decision:
    """Without learning: take back most of a step astray, or else go to the lowest probe."""
    pace, nodes = model.pace, jnp.asarray(design.stencil.nodes, values.dtype)
    finite = jnp.isfinite(values[:, : nodes.size])
    lowest = jnp.argmin(jnp.where(finite, values[:, : nodes.size], jnp.inf))
    jump = basis.embed(basis.frame[lowest // nodes.size]) * nodes[lowest % nodes.size]
    kept = jnp.full_like(pace.trust, RETREAT)
    pace = pace._replace(
        trust=step.next_trust(design, pace, kept), step=jnp.where(astray, kept * pace.step, 0)
    )
    move = jnp.where(astray, pace.step - model.pace.step, jump)
    factor = jnp.where(finite.any() & ~astray, WITHDRAWAL, jnp.ones_like(kept))
    edge = jnp.where(factor < 1, 1, model.profile.edge)
    model = model._replace(pace=pace, profile=model.profile._replace(edge=edge))
    return Decision(model, move, factor, model.metric.no_stretch)


def carry_out(decision: Decision, limits: tuple[jax.Array, jax.Array], signs: jax.Array) -> Model:
    """The model in its new metric, with each running mean as the new width would have given it.

    Args:
        decision: From `decide`.
        limits: The least and the largest width of each coordinate.
        signs: −1 for the coordinates that the move has folded over a bound.
    """
    model, factor = decision.model, decision.factor
    memory, pace = model.memory, model.pace
    metric, gradient, last = model.metric.reshaped(
        decision.stretch * factor, limits, signs, pace.gradient, pace.step
    )
    shrinkage, growth = jnp.minimum(factor, 1), jnp.maximum(factor, 1)

    def calmer(scatter: jax.Array) -> jax.Array:
        return jnp.where(scatter > 2 * memory.level, scatter * shrinkage**2, scatter)

    means = memory.means * factor**MEAN_POWER
    return Model(
        order.Memory(
            memory.level,
            means,
            calmer(memory.scatters),
            calmer(memory.scatter),
            calmer(memory.grain),
        ),
        model.profile.widened(factor),
        pace._replace(path=pace.path * shrinkage, gradient=gradient, step=last),
        metric,
        model.misfit * growth**2,
        model.spread,
    )


MEAN_POWER = 1.5
