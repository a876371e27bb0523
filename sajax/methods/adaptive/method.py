"""The adaptive method as an optax transform: its state, its probes and its first widths."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax import arguments, precision, trees, vectors
from sajax.base import Params, Transform, as_transform, pytree, static
from sajax.bounds import Bounds, Box, as_box
from sajax.health import Status, code_if
from sajax.intervals.interface import Reason
from sajax.masks import Mask, as_mask
from sajax.methods.adaptive import interval, learning, sizes
from sajax.methods.adaptive.design import Basis, Design, choose_design
from sajax.methods.adaptive.diagonal import Diagonal
from sajax.methods.adaptive.fold import Fold
from sajax.observers import Probes, observer_from, step_key

# The first width of a coordinate, as a share of its scale.
FIRST_WIDTH = 0.15
# Coordinates share one scale, the start's, except those that start over this many times smaller.
NEGLIGIBLE = 1e-7
CHANCE_SPREAD = 1.4
# Widths count as wide from this share of the scale, or of 1 if that is more.
WIDE = 0.45
# No width is over this many times the scale, or 1 if that is more,
MOST_WIDTH = 3e3
RUNAWAY = 1e6
# or under this many times epsilon × |x|, below which the probes would differ by their rounding.
LEAST_WIDTH = 4.0
# After this many useless batches on end, the status says that the objective fails.
PATIENCE = 3
FOLD_REACH = 0.55
FOLD_SHARE = 0.015


class AdaptiveState(NamedTuple):
    """The state of `adaptive`. The iterate itself is the solution.

    Attributes:
        count: The steps taken.
        failures: How many observations were NaN or infinite.
        widths: How far the inner probes lie from the iterate, as a pytree like the parameters.
        accuracy: What `sajax.interval` reads.
        model: What has been learnt of the objective.
        scales: The scale of each free coordinate, as the start suggests it.
        error: The standard error of each, in the folded coordinates.
        residual: The part of the last move that rounding lost.
        setbacks: How many batches on end were of no use.
    """

    count: jax.Array  # type: ignore[assignment]
    failures: jax.Array
    widths: Params
    accuracy: interval.Accuracy
    model: learning.Model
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
        failing = (self.failures > 0) & (self.setbacks >= jnp.minimum(self.count, PATIENCE))
        running = code_if(self.far & ~self.settled, Status.DIVERGED)
        return jnp.maximum(code_if(failing, Status.NONFINITE), running)


@pytree
class _Adaptive:
    box: Box | None
    mask: Mask = static()
    budget: int | None = static()

    def init(self, params: Params) -> AdaptiveState:
        if self.box is not None:
            self.box.check_start(params)
        design, (lower, upper) = self._design(params), self._limits(params)
        x = self._flatten(params)
        scales = jnp.minimum(_scales(x), upper - lower)
        fold = Fold.at(_inward(x, scales, lower, upper), lower, upper)
        widths = fold.offset_for(FIRST_WIDTH * scales)
        centre = jax.tree.map(precision.widen, params)
        zeros = [precision.working_zeros(params) for _ in range(2)]
        return AdaptiveState(
            count=jnp.int32(0),
            failures=jnp.int32(0),
            widths=self._pad(fold.extent(widths), params),
            accuracy=interval.Accuracy(jnp.int32(Reason.TOO_SHORT), centre, *zeros),
            model=learning.Model.start(design, widths * design.dim**0.5),
            scales=scales,
            error=jnp.zeros_like(x),
            residual=precision.working_zeros(self.mask.take(params)),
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
        arguments.require_params(params, "adaptive")
        design, limits, given = self._design(params), self._limits(params), self._flatten(params)
        x = jnp.where(state.count == 0, _inward(given, state.scales, *limits), given)
        fold, root = Fold.at(x, *limits), design.dim**0.5

        basis_key, noise_key = jax.random.split(step_key(key, state.count))
        gain = state.model.pace.gain
        metric, basis = state.model.metric.basis(design, state.count, gain, basis_key)
        model = state.model._replace(metric=metric)

        def place(offset: jax.Array) -> Params:
            point = jnp.clip(x + self._shift(fold, metric.offset(offset)), *limits)
            free = self.mask.take(params)
            return self.mask.put(trees.cast_like(vectors.unravel(point, free), free), params)

        probes = _probes(design, model, basis, place, noise_key)
        values = observer_from(extra_args, "value_fn").values(probes).ravel()
        values = _narrow(values, x.dtype)

        widths, usual = fold.extent(metric.widths / root), jnp.maximum(state.scales, 1)
        wide = sizes.mean(jnp.log(widths / (WIDE * usual)), ~fold.pinned) > 0
        grid = values[:-1].reshape(design.lines, -1)
        decision, slope, useful = learning.decide(design, model, basis, grid, values[-1], wide)
        move = metric.offset(decision.move)
        shift = x - given + self._shift(fold, move)
        updates, residual = self._updates(shift, state.residual, params)

        after = Fold.at(given + shift, *limits)
        least = (
            self._resolution(params)
            * LEAST_WIDTH
            * (jnp.abs(x) + self._resolution(params) * state.scales)
        )
        most = jnp.maximum(
            after.clearance * FOLD_REACH / design.stencil.reach, jnp.sqrt(FOLD_SHARE * state.scales)
        )
        most = jnp.where(
            after.pinned,
            1,
            jnp.minimum(
                after.offset_for(MOST_WIDTH * usual + jnp.minimum(jnp.abs(x), 1e9 * usual)), most
            ),
        )
        width_limits = root * jnp.minimum(after.offset_for(least), most), root * most
        error = jnp.where(
            useful, interval.next_error(state.error, decision.model, slope, gain), state.error
        )
        bias, reason = interval.assess(design, decision.model, slope, error, after)
        centre = jax.tree.map(precision.widen, optax.apply_updates(params, updates))
        spreads = (self._pad(after.extent(size), params) for size in (error, bias))
        return updates, AdaptiveState(
            count=optax.safe_increment(state.count),
            failures=state.failures + jnp.sum(~jnp.isfinite(values), dtype=jnp.int32),
            widths=self._pad(widths, params),
            accuracy=interval.Accuracy(reason, centre, *spreads),
            model=learning.carry_out(decision, width_limits, fold.orientation(move)),
            scales=state.scales,
            error=error,
            residual=residual,
            setbacks=jnp.where(useful, 0, state.setbacks + 1),
            far=jnp.any(jnp.abs(x) > RUNAWAY * usual),
        )

    def _design(self, params: Params) -> Design:
        dim = trees.size(self.mask.take(params))
        if dim == 0:
            raise ValueError("`mask` leaves no parameter free.")
        return choose_design(dim, self.budget)

    def _flatten(self, params: Params) -> jax.Array:
        return vectors.ravel(self.mask.take(params), self.mask.take(params))

    def _pad(self, vector: jax.Array, params: Params) -> Params:
        free = vectors.unravel(vector, self.mask.take(params))
        return self.mask.put(free, precision.working_zeros(params))

    def _limits(self, params: Params) -> tuple[jax.Array, jax.Array]:
        free = self.mask.take(params)
        if self.box is None:
            lower, upper = [-jnp.inf] * len(free), [jnp.inf] * len(free)
        else:
            lower, upper = map(self.mask.take, self.box.limits(params))
        return vectors.ravel(lower, free), vectors.ravel(upper, free)

    def _resolution(self, params: Params) -> jax.Array:
        free = self.mask.take(params)
        return vectors.ravel([precision.epsilon(leaf) for leaf in free], free)

    def _shift(self, fold: Fold, offset: jax.Array) -> jax.Array:
        return offset if self.box is None else fold.shift(offset)

    def _updates(
        self, shift: jax.Array, residual: list[jax.Array], params: Params
    ) -> tuple[Params, list[jax.Array]]:
        free = self.mask.take(params)
        moves, residual = precision.compensate_tree(free, vectors.unravel(shift, free), residual)
        updates = self.mask.pad(moves, params)
        return updates if self.box is None else self.box.confine(updates, params), residual


def _scales(x: jax.Array) -> jax.Array:
    """A first guess of each coordinate's scale. A 0 says nothing, and nor does a small accident."""
    telling = jnp.abs(x) > NEGLIGIBLE * jnp.abs(x).max()
    logs = jnp.log(jnp.where(telling, jnp.abs(x), 1))
    offsets = jnp.where(telling, logs - sizes.mean(logs, telling), 0)
    share = sizes.signal_share(jnp.sqrt(sizes.mean(offsets**2, telling)), CHANCE_SPREAD)
    scales = jnp.exp(sizes.mean(logs, telling) + share * offsets)
    return jnp.where(telling.any(), jnp.maximum(1.3 * scales, jnp.abs(x) / 3), 1)


def _inward(x: jax.Array, scales: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    """The start, moved off the bounds: on a fold, every slope is 0."""
    return jnp.clip(x, lower + FIRST_WIDTH * scales, upper - FIRST_WIDTH * scales)


def _narrow(values: jax.Array, dtype: Any) -> jax.Array:
    """The values in `dtype`. If they come in a wider one, their common level is taken out first."""
    if values.dtype.itemsize > dtype.itemsize:
        values = values - values[jnp.nanargmin(jnp.abs(values))]
    return values.astype(dtype)


def _probes(
    design: Design, model: learning.Model, basis: Basis, place: Any, key: jax.Array
) -> Probes:
    """The lines, each with a stream of its own, and then the point where the last step began."""
    nodes = jnp.asarray(design.stencil.nodes, basis.frame.dtype)

    def stream(index: jax.Array, _: jax.Array) -> jax.Array:
        return index // design.columns % design.lines

    def point(index: jax.Array, _: jax.Array) -> Params:
        line, column = stream(index, _), index % design.columns
        offset = basis.embed(basis.frame[line]) * nodes[column % nodes.size]
        if isinstance(model.metric, Diagonal):
            axis = model.metric.axis(design, line)
            offset = jnp.where(column < nodes.size, offset, jnp.where(column % 2, axis, -axis))
        return place(jnp.where(index == design.cost - 1, -model.pace.step, offset))

    return Probes((design.cost, 1), point, stream, key)


def adaptive(
    bounds: Bounds | None = None, mask: Any = None, budget: int | None = None
) -> Transform:
    """Minimise from noisy values, with nothing to tune. It is the method behind `minimize`.

    Each step observes a few lines through the iterate, at up to three radii. It takes the slope
    along each at the order that the evidence calls for, and moves by

        x ← x − gain · H⁻¹ g,    gain = 1.6 / (1.6 + steps since the iterate last drifted).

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
    budget = None if budget is None else arguments.integer("budget", budget)
    return as_transform(_Adaptive(as_box(bounds), as_mask(mask), budget))
