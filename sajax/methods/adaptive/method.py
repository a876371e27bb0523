"""The adaptive method as an optax transform: its state and its probes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, validation
from sajax.core.bounds import Bounds, Box, as_box
from sajax.core.health import Status, code_if
from sajax.core.masks import Mask, as_mask
from sajax.core.observers import Probes, observer_from, step_key
from sajax.core.types import Params, Transform, as_transform, pytree, static
from sajax.intervals.interface import Reason
from sajax.methods.adaptive import interval, scales
from sajax.methods.adaptive.design import Basis, Design, choose_design
from sajax.methods.adaptive.diagonal import Diagonal
from sajax.methods.adaptive.learning import Batch, Model, decide
from sajax.methods.adaptive.space import Space

# After this many useless batches on end, the status says that the objective fails.
PATIENCE = 3


class AdaptiveState(NamedTuple):
    """The state of `adaptive`. The iterate itself is the solution.

    Attributes:
        count: The steps taken.
        failures: How many observations were NaN or infinite.
        widths: How far the inner probes lay from the iterate, as a pytree like the parameters.
        accuracy: What `sajax.interval` reads.
        model: What has been learnt of the objective.
        scales: The scale of each free coordinate, as the start suggests it.
        error: The standard error of each, in the folded coordinates.
        residual: The part of the last move that rounding lost.
        setbacks: How many batches on end had failed values and were of no use.
        far: Whether the iterate is far beyond those scales.
    """

    count: jax.Array  # type: ignore[assignment]
    failures: jax.Array
    widths: Params
    accuracy: interval.Accuracy
    model: Model
    scales: jax.Array
    error: jax.Array
    residual: list[jax.Array]
    setbacks: jax.Array
    far: jax.Array

    @property
    def noise(self) -> jax.Array:
        """The standard deviation of one observation at the iterate."""
        return self.model.memory.level

    @property
    def settled(self) -> jax.Array:
        """Whether the iterate has stopped descending, and is averaging out the noise."""
        return (self.model.pace.drift <= 1) & (self.model.pace.age > 0)

    def status_code(self) -> jax.Array:
        failing = self.setbacks >= jnp.clip(self.count, 1, PATIENCE)
        running = self.far & ~self.settled
        return jnp.maximum(code_if(failing, Status.NONFINITE), code_if(running, Status.DIVERGED))


@pytree
class _Adaptive:
    box: Box | None
    mask: Mask = static()
    budget: int | None = static()

    def init(self, params: Params) -> AdaptiveState:
        space = Space(params, self.mask, self.box)
        if space.dim == 0:
            raise ValueError("`mask` leaves no parameter free.")
        if self.box is not None:
            self.box.check_start(params)
        design, guess = (
            choose_design(space.dim, self.budget),
            scales.guess(space.vector, *space.limits),
        )
        fold = space.fold(scales.inward(space.vector, guess, *space.limits))
        widths = scales.first_widths(design, fold, guess)
        centre = jax.tree.map(precision.widen, params)
        zeros = (precision.working_zeros(params) for _ in range(2))
        return AdaptiveState(
            count=jnp.int32(0),
            failures=jnp.int32(0),
            widths=space.spread(scales.distances(design, fold, widths)),
            accuracy=interval.Accuracy(jnp.int32(Reason.TOO_SHORT), centre, *zeros),
            model=Model.start(design, widths),
            scales=guess,
            error=jnp.zeros_like(guess),
            residual=precision.working_zeros(space.free),
            setbacks=jnp.int32(0),
            far=jnp.array(False),
        )

    def update(
        self,
        updates: Params,
        state: AdaptiveState,
        params: Params = None,
        *,
        key: jax.Array,
        **extra_args: Any,
    ) -> tuple[Params, AdaptiveState]:
        validation.require_params(params, "adaptive")
        space = Space(params, self.mask, self.box)
        design, given = choose_design(space.dim, self.budget), space.vector
        x = jnp.where(state.count == 0, scales.inward(given, state.scales, *space.limits), given)
        fold, gain = space.fold(x), state.model.pace.gain
        basis_key, noise_key = jax.random.split(step_key(key, state.count))
        metric, basis = state.model.metric.basis(design, state.count, gain, basis_key)
        model = state.model._replace(metric=metric)

        def place(step: jax.Array) -> Params:
            return space.point(x + fold.shift(metric.offset(step)))

        probes = _probes(design, model, basis, place, noise_key)
        values = _narrow(observer_from(extra_args, "value_fn").values(probes).ravel(), x.dtype)
        failures = jnp.sum(~jnp.isfinite(values), dtype=jnp.int32)

        distances = scales.distances(design, fold, metric.widths)
        wide = scales.are_wide(distances, state.scales)
        batch = Batch(basis, values[:-1].reshape(design.lines, -1), values[-1], wide)
        decision, slope, useful = decide(design, model, batch)
        move = metric.offset(decision.move)
        shift = x - given + fold.shift(move)
        updates, residual = space.updates(shift, state.residual)

        x = given + shift
        signs, fold = fold.orientation(move), space.fold(x)
        limits = scales.width_limits(design, fold, x, state.scales, space.epsilon)
        error = interval.next_error(state.error, decision.model, slope, gain)
        error = jnp.where(useful, error, state.error)
        vague = scales.is_vague(fold.extent(error), x, state.scales)
        bias, reason = interval.assess(design, decision.model, slope, error, fold, vague)
        centre = jax.tree.map(precision.widen, optax.apply_updates(params, updates))
        margins = (space.spread(fold.extent(size)) for size in (error, bias))
        accuracy = interval.Accuracy(reason, centre, *margins)
        return updates, AdaptiveState(
            count=optax.safe_increment(state.count),
            failures=state.failures + failures,
            widths=space.spread(distances),
            # A batch of no use says nothing new of the accuracy.
            accuracy=jax.tree.map(lambda a, b: jnp.where(useful, a, b), accuracy, state.accuracy),
            model=decision.carry_out(limits, signs),
            scales=state.scales,
            error=error,
            residual=residual,
            setbacks=jnp.where(useful | (failures == 0), 0, state.setbacks + 1),
            far=scales.is_far(x, state.scales),
        )


def _narrow(values: jax.Array, dtype: Any) -> jax.Array:
    """The values in `dtype`. If they come in a wider one, their common level is taken out first."""
    if values.dtype.itemsize > dtype.itemsize:
        values = values - values[jnp.nanargmin(jnp.abs(values))]
    return values.astype(dtype)


def _probes(
    design: Design, model: Model, basis: Basis, place: Callable[[jax.Array], Params], key: jax.Array
) -> Probes:
    """The lines, each with a stream of its own, and then the point where the last step began."""
    nodes = jnp.asarray(design.stencil.nodes, basis.frame.dtype)

    def stream(index: jax.Array, _: jax.Array) -> jax.Array:
        return index // design.columns % design.lines

    def point(index: jax.Array, _: jax.Array) -> Params:
        line, column = stream(index, _), index % design.columns
        step = basis.embed(basis.frame[line]) * nodes[column % nodes.size]
        if isinstance(model.metric, Diagonal) and design.axes:
            axis = model.metric.axis(design, line)
            step = jnp.where(column < nodes.size, step, jnp.where(column % 2, axis, -axis))
        return place(jnp.where(index == design.cost - 1, -model.pace.step, step))

    return Probes((design.cost, 1), point, stream, key)


def adaptive(
    bounds: Bounds | None = None, mask: Any = None, budget: int | None = None
) -> Transform:
    """Minimise from noisy values, with nothing to tune. It is the method behind `minimize`.

    Each step observes a few lines through the iterate, at up to three radii. It takes the slope
    along each at the order that the evidence calls for, and moves by

        x ← x − gain · H⁻¹ g,    gain = 1.4 / (1.4 + steps since the iterate last drifted).

    The probes are as wide as they can be before the bias shows, and shaped so that the objective
    rises equally in every direction. The points of a line share a key, which helps if the oracle
    honours it and does no harm if not. Values that are NaN or infinite are counted and avoided.

    Call it as `update(None, state, params, value_fn=f, key=key)`. The iterate is the solution. The
    state has `noise`, `widths`, `failures` and `settled`, and `sajax.interval` reads it.

    Args:
        bounds: `(lower, upper)`. Neither the iterates nor the probes leave them.
        mask: Which leaves are free, as in `optax.masked`. The others are not probed or moved.
        budget: About how many observations the run will have. It only sets the size of a step,
            and a run may stop sooner or go on for longer. None stands for 500 a coordinate.

    >>> import jax, jax.numpy as jnp, sajax
    >>> from sajax.methods.adaptive import adaptive
    >>> def f(x, key):
    ...     return jnp.sum(jnp.exp(x) - x) + 0.01 * jax.random.normal(key)
    >>> result = sajax.run(adaptive(), f, jnp.ones(2), jax.random.key(0), budget=2000)
    >>> bool(jnp.abs(result.solution).max() < 0.01)
    True
    """
    if budget is not None:  # Rounded to half octaves, so that similar budgets compile once.
        budget = round(2 ** (round(2 * math.log2(validation.integer("budget", budget))) / 2))
    return as_transform(_Adaptive(as_box(bounds), as_mask(mask), budget))
