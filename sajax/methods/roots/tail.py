"""The average of the later iterates, with an interval by random scaling, in linear memory."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, validation, vectors
from sajax.core.health import Status, code_if
from sajax.core.types import Params, pytree
from sajax.core.vectors import ratio
from sajax.intervals.interface import Margin, Reason, reason_if
from sajax.intervals.scaling import RandomScaling, critical_value
from sajax.transforms.averaging import RunningSum

# A coordinate's squared distance over the sum of its squared steps is 1 for a random walk, and
# twice the share of the window that it takes to forget for one that is held. These limit its mean
# for an interval and for a zero, and the largest for a zero.
_MIXED, _SETTLED, _MOST = 0.15, 3.0, 49.0
_FEWEST = 100
# The mean square of random scaling's scale, in variances of the average.
_SCALE_SQUARED = 1 / 6


class TailWindow(NamedTuple):
    """The iterates since some step, each as one vector.

    Attributes:
        distance: The sum of the steps, and `squares` that of their squares.
    """

    count: jax.Array  # type: ignore[assignment]
    mean: RunningSum
    scaling: RandomScaling
    distance: jax.Array
    squares: jax.Array

    @classmethod
    def start(cls, x: jax.Array) -> "TailWindow":
        sums = jnp.zeros_like(x), jnp.zeros_like(x)
        return cls(jnp.zeros((), jnp.int32), RunningSum.start(x), RandomScaling.start(x), *sums)

    @property
    def share(self) -> jax.Array:
        return 1 / jnp.maximum(self.count, 1).astype(self.distance.dtype)

    def after(self, x: jax.Array, step: jax.Array) -> "TailWindow":
        count = optax.safe_increment(self.count)
        share = 1 / count.astype(x.dtype)
        scaling = self.scaling.after(share * self.mean.distance_to(x), share)
        mean = self.mean.toward(x, share)
        return TailWindow(count, mean, scaling, self.distance + step, self.squares + step**2)

    def drifts(self) -> tuple[jax.Array, jax.Array]:
        """The mean and the largest ratio, over the coordinates that moved by more than rounding."""
        least = 16 * precision.epsilon(self.distance) * jnp.abs(self.mean.value)
        ratios = jnp.where(jnp.abs(self.distance) > least, ratio(self.distance**2, self.squares), 0)
        return ratio(ratios.sum(), jnp.sum(self.squares > 0, dtype=ratios.dtype)), ratios.max()


class TailState(NamedTuple):
    """The window in use, and a younger one that replaces it whenever the count doubles."""

    count: jax.Array  # type: ignore[assignment]
    code: jax.Array
    solution: Params
    window: TailWindow
    successor: TailWindow

    def recommendation(self) -> Params:
        return self.solution

    def status_code(self) -> jax.Array:
        return self.code

    def standard_errors(self) -> Params:
        """Each is right on average, and by itself good to about a half."""
        scale = self.window.scaling.scale(self.window.share)
        return vectors.unravel(scale / _SCALE_SQUARED**0.5, self.solution)

    def margin(self, level: float) -> Margin:
        factor = critical_value(level) * _SCALE_SQUARED**0.5
        half_width = jax.tree.map(lambda error: factor * error, self.standard_errors())
        reason = jnp.maximum(
            reason_if(self.window.drifts()[0] > _MIXED, Reason.UNSETTLED),
            reason_if(self.window.count < _FEWEST, Reason.TOO_SHORT),
        )
        return Margin(self.solution, half_width, reason)


@pytree
class TailInterval:
    """As `tail_average`, with an interval and a status."""

    def init(self, params: Params) -> TailState:
        x = vectors.ravel(params)
        count, code = (jnp.zeros((), jnp.int32) for _ in range(2))
        return TailState(
            count, code, vectors.unravel(x, params), TailWindow.start(x), TailWindow.start(x)
        )

    def update(
        self, updates: Params, state: TailState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, TailState]:
        validation.require_params(params, "adaptive_gradient")
        x, step = vectors.ravel(params), vectors.ravel(updates, params)
        doubles = state.count & (state.count - 1) == 0
        windows = (state.successor, TailWindow.start(x)), (state.window, state.successor)
        window, successor = (each.after(x, step) for each in optax.tree.where(doubles, *windows))
        mean, most = window.drifts()
        code = code_if((mean > _SETTLED) | (most > _MOST), Status.UNSOLVED)
        solution = vectors.unravel(window.mean.value, params)
        return updates, TailState(
            optax.safe_increment(state.count), code, solution, window, successor
        )
