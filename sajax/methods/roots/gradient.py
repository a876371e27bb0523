"""The form whose cost is linear: normalised steps, whose length each coordinate finds for itself.

Over a window of steps, compare how far a coordinate has moved with how far the same steps would
have taken it at random. It has moved further if it drifts, and then its steps are too short. It has
moved less if something holds it, and then they are longer than it needs. So the ratio sets the next
window's step, with no units and no loss. Windows grow with the run, and steps shrink with them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, validation, vectors
from sajax.core.bounds import Bounds, Box, as_box
from sajax.core.health import code_if_stuck
from sajax.core.masks import Mask, as_mask
from sajax.core.types import Params, StepRule, Transform, as_transform, chain, pytree, static
from sajax.core.vectors import ratio
from sajax.methods.roots.tail import TailInterval
from sajax.transforms.averaging import tail_average

# Of a leaf's root mean square, or of 1 if that is 0: too short to do harm, and soon outgrown.
_FIRST_STEP = 1e-3
# The fewest steps in a window, and its share of the steps so far. The iterate then forgets within
# about a window, which is a small part of the run that is averaged.
_WINDOW = (8, 32)
# The gradient's size is the root mean square of about so many windows.
_MEMORY = 4.0
# The weight of a window in a coordinate's mean ratio, and the power of that mean by which its step
# changes. One ratio is a χ² with one degree of freedom, so neither can be large.
_SMOOTHING, _RESPONSE = 0.5, 0.25
# A coordinate goes by its leaf's ratio, which is far steadier, unless its own is beyond these.
_OWN = (1 / 64, 4.0)
# The least that the leaf's ratio counts for. Steps then fall as n^-0.6, which suits an average.
_LEAST = 1 - 0.6 / (_RESPONSE * _WINDOW[1])
# A window shortens by this factor a step whose random walk would outrun the way come so far. In a
# network, longer steps give larger gradients, and no ratio would ever stop their growth.
_FALL = 0.9


class LeafPace(NamedTuple):
    """For each entry of a leaf.

    Attributes:
        step: The length of a step for a gradient of the usual size.
        size: That usual size.
        drift: The sum of this window's steps, in units of `step`.
        squares: The sum of their squares.
        ratio: The mean of `drift² / squares` over recent windows.
        travel: How far it is from its start.
    """

    step: jax.Array
    size: jax.Array
    drift: jax.Array
    squares: jax.Array
    ratio: jax.Array
    travel: jax.Array

    @classmethod
    def start(cls, leaf: Any) -> "LeafPace":
        leaf = precision.widen(leaf)
        scale = jnp.sqrt(jnp.sum(leaf**2) / max(leaf.size, 1))
        step = jnp.full_like(leaf, _FIRST_STEP * jnp.where(scale > 0, scale, 1))
        size, drift, squares, travel = (jnp.zeros_like(leaf) for _ in range(4))
        return cls(step, size, drift, squares, jnp.ones_like(leaf), travel)

    def measured(self, gradient: jax.Array, weight: jax.Array) -> "LeafPace":
        weight = weight.astype(gradient.dtype)
        size = jnp.hypot(jnp.sqrt(1 - weight) * self.size, jnp.sqrt(weight) * gradient)
        return self._replace(size=size)

    def moved(self, move: jax.Array, closes: jax.Array, count: jax.Array) -> "LeafPace":
        """After a move, as bounds and rounding left it. It may be the window's last."""
        unit = move / self.step
        drift, squares = self.drift + unit, self.squares + unit**2
        mean = self.ratio + _SMOOTHING * (ratio(drift**2, squares, 1.0) - self.ratio)
        active = squares > 0
        common = ratio(jnp.sum(jnp.where(active, mean, 0)), jnp.sum(active, dtype=mean.dtype), 1.0)
        is_own = (mean < _OWN[0]) | (mean > _OWN[1])
        factor = jnp.where(is_own, mean, jnp.clip(common, _LEAST, _OWN[1]))
        factor = jnp.where(active, jnp.clip(factor, 1 / 16, 16) ** _RESPONSE, 1)
        travel = self.travel + move
        usual = vectors.length(travel) / max(travel.size, 1) ** 0.5 if travel.size else 0
        longest = jnp.maximum(jnp.abs(travel), usual) / jnp.sqrt(count.astype(move.dtype))
        step = jnp.minimum(self.step * factor, jnp.maximum(longest, _FALL * self.step))
        info = jnp.finfo(move.dtype)
        step = jnp.clip(step, float(info.tiny) ** 0.5, float(info.max) ** 0.4)
        closed = LeafPace(step, self.size, 0 * drift, 0 * squares, mean, travel)
        unclosed = self._replace(drift=drift, squares=squares, travel=travel)
        return optax.tree.where(closes, closed, unclosed)


class GradientState(NamedTuple):
    """The state of `adaptive_gradient`'s steps.

    Attributes:
        count: The steps taken.
        closes_at: The count at which this window ends.
        failures: How many gradients were not finite.
        skips: How many of the last ones on end.
        paces: One for each free leaf.
        residuals: What rounding has kept each free leaf from moving.
    """

    count: jax.Array  # type: ignore[assignment]
    closes_at: jax.Array
    failures: jax.Array
    skips: jax.Array
    paces: list[LeafPace]
    residuals: list[jax.Array]

    def status_code(self) -> jax.Array:
        return code_if_stuck(self.skips, self.count)


@pytree
class _Gradient(StepRule):
    box: Box | None
    mask: Mask = static()

    def init(self, params: Params) -> GradientState:
        validation.require_floats(params, "adaptive_gradient", self.mask.is_free(params))
        free = self.mask.require_free(params)
        if self.box is not None:
            self.box.check_start(params)
        count, closes_at, failures, skips = (jnp.array(n, jnp.int32) for n in (0, _WINDOW[0], 0, 0))
        paces, residuals = list(map(LeafPace.start, free)), precision.working_zeros(free)
        return GradientState(count, closes_at, failures, skips, paces, residuals)

    def update(
        self, updates: Params, state: GradientState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, GradientState]:
        validation.require_params(params, "adaptive_gradient")
        free, count = self.mask.take(params), optax.safe_increment(state.count)
        window, closes = jnp.maximum(count // _WINDOW[1], _WINDOW[0]), count >= state.closes_at
        weight = 1 / jnp.minimum(count.astype(float), _MEMORY * window.astype(float))
        gradients = [
            jnp.asarray(gradient, pace.size.dtype)
            for gradient, pace in zip(self.mask.take(updates, params), state.paces, strict=True)
        ]
        finite = jnp.stack([jnp.isfinite(gradient).all() for gradient in gradients]).all()
        gradients = [jnp.where(finite, gradient, 0) for gradient in gradients]

        pairs = list(zip(state.paces, gradients, strict=True))
        paces = [pace.measured(gradient, jnp.where(finite, weight, 0)) for pace, gradient in pairs]
        wanted = [-new.step * ratio(g, new.size) for new, g in zip(paces, gradients, strict=True)]
        moves, residuals = precision.compensate_tree(free, wanted, state.residuals)
        updates = self.mask.pad(moves, params)
        if self.box is not None:
            updates = self.box.confine(updates, params)
        taken = zip(paces, free, self.mask.take(updates, params), strict=True)
        paces = [
            pace.moved(precision.realised(leaf, precision.widen(move)), closes, count)
            for pace, leaf, move in taken
        ]
        return updates, GradientState(
            count=count,
            closes_at=jnp.where(closes, count + window, state.closes_at),
            failures=state.failures + (~finite).astype(jnp.int32),
            skips=jnp.where(finite, 0, optax.safe_increment(state.skips)),
            paces=paces,
            residuals=residuals,
        )


def adaptive_gradient(
    bounds: Bounds | None = None, mask: Any = None, *, intervals: bool = False
) -> Transform:
    """Descend on noisy gradients, with no step size, at a cost that is linear in the parameters.

    It is an ordinary optax optimizer: `update(gradients, state, params)`. It needs no schedule and
    no number of steps. `sajax.solution(state, params)` is the average of the last half to three
    quarters of the iterates, which is better than the last one. A gradient that is not finite is
    skipped. It learns a scale for each coordinate, and nothing of how they are correlated.

    Args:
        bounds: `(lower, upper)`, which no iterate leaves.
        mask: Booleans as in `optax.masked`. A leaf with False is not moved.
        intervals: Whether to keep an interval for `sajax.interval`, and to say in `sajax.status`
            if the iterates still drift. It takes twice the memory.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def gradient(x, key):
    ...     return x - jnp.array([0.01, 300.0]) + jnp.array([0.01, 10.0]) * jax.random.normal(key)
    >>> result = sajax.run(sajax.adaptive_gradient(), gradient, jnp.zeros(2), 0, steps=5000)
    >>> [float(f"{x:.1g}") for x in result.solution]
    [0.01, 300.0]
    """
    average = as_transform(TailInterval()) if intervals else tail_average()
    return chain(as_transform(_Gradient(as_box(bounds), as_mask(mask))), average)
