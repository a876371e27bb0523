"""Running averages of the iterates."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax

from sajax.core import health, precision, trees, validation
from sajax.core.types import Params, Scalar, Schedule, Transform, as_transform, pytree, static
from sajax.schedules import as_schedule


class RunningSum(NamedTuple):
    """A compensated sum: `value + residual` is good to about twice the precision of either."""

    value: Any
    residual: Any

    @classmethod
    def start(cls, value: Any) -> "RunningSum":
        # A copy, since a caller may donate the parameters and the state together.
        wide = jax.tree.map(lambda leaf: jnp.copy(precision.widen(leaf)), value)
        return cls(wide, precision.working_zeros(value))

    def add(self, increment: Any) -> "RunningSum":
        increment, residual = precision.compensate_tree(self.value, increment, self.residual)
        return RunningSum(jax.tree.map(jnp.add, self.value, increment), residual)

    def distance_to(self, target: Any) -> Any:
        return jax.tree.map(
            lambda x, value, residual: (jnp.asarray(x, value.dtype) - value) - residual,
            target,
            *self,
        )

    def toward(self, target: Any, fraction: jax.Array) -> "RunningSum":
        """Move a fraction of the way to `target`: one step of a running mean."""
        whole = fraction >= 1  # Then land exactly, however far away the target is.
        moved = self.add(
            jax.tree.map(lambda gap: fraction.astype(gap.dtype) * gap, self.distance_to(target))
        )
        return jax.tree.map(lambda a, b: jnp.where(whole, a, b), RunningSum.start(target), moved)


class AverageState(NamedTuple):
    """The count of steps, the average, and the sum of the weights if they follow a schedule."""

    count: jax.Array  # type: ignore[assignment]
    mean: RunningSum
    total_weight: RunningSum | None

    def recommendation(self) -> Params:
        return self.mean.value

    def status_code(self) -> jax.Array:
        return health.finiteness(self.mean.value, batch_axes=jnp.ndim(self.count))


class WholeAverageState(AverageState):
    """An average from the very start, which never forgets a blow-up."""

    def early_share(self) -> jax.Array:
        return 1 / jnp.maximum(self.count, 1).astype(float)


@pytree
class _Average:
    weights: Schedule | None
    degree: Scalar
    start: int = static()
    is_whole: bool = static()

    def init(self, params: Params) -> AverageState:
        validation.require_floats(params, "average")
        total = None if self.weights is None else RunningSum.start(jnp.zeros((), float))
        kind = WholeAverageState if self.is_whole else AverageState
        return kind(jnp.zeros((), jnp.int32), RunningSum.start(params), total)

    def update(
        self, updates: Params, state: AverageState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, AverageState]:
        validation.require_params(params, "average")
        fraction, total = self._share(state)
        mean = state.mean.toward(params, fraction)
        return updates, type(state)(optax.safe_increment(state.count), mean, total)

    def _share(self, state: AverageState) -> tuple[jax.Array, RunningSum | None]:
        """The newest point's share of the weight so far, which is all of it until the start."""
        if self.weights is None or state.total_weight is None:
            earlier = jnp.maximum(state.count - self.start, 0).astype(float)
            degree = jnp.asarray(self.degree, float)
            return (degree + 1) / (earlier + degree + 1), None
        weight = jnp.asarray(self.weights(state.count), state.total_weight.value.dtype)
        if weight.ndim:
            raise ValueError(
                f"An average takes one weight a step, got shape {weight.shape}. With a step size "
                'for each coordinate, give `polyak_ruppert` `weighting="uniform"`.'
            )
        weight = jnp.where(state.count < self.start, 0, weight)
        total = state.total_weight.add(weight)
        started = total.value > 0
        return jnp.where(started, weight / jnp.where(started, total.value, 1), 1), total


def average(
    start: int = 0, *, weights: Scalar | Schedule | None = None, degree: Scalar = 0
) -> Transform:
    """Keep a running average of the parameters, and pass the updates on unchanged.

    After k updates it covers the `params` that they were given, x_start to x_(k-1). Before
    `start` it is the last of them. Read it with `averaged_params`. The sums are compensated, and
    in float32 or wider.

    Args:
        start: How many iterates to leave out. Half of the steps gives the usual tail average.
        weights: A schedule of weights, which are not negative. By default they are equal.
        degree: For a polynomial average: the j-th iterate weighs j (j + 1) ... (j + degree - 1),
            so the start fades without a horizon being known.

    >>> import optax, sajax
    >>> optimizer = optax.chain(optax.adam(1e-2), sajax.average(start=100))
    """
    degree = validation.non_negative("degree", degree)
    if weights is not None and not trees.is_traced(degree) and degree != 0:
        raise ValueError("Give `weights` or `degree`, not both.")
    schedule = None if weights is None else as_schedule("weights", weights)
    start = validation.integer("start", start, least=0)
    is_whole = start == 0 and not trees.is_traced(degree) and bool(degree == 0)
    return as_transform(_Average(schedule, degree, start, is_whole))


def polynomial_average(degree: Scalar = 3) -> Transform:
    """`average(degree=degree)`: the j-th iterate weighs about j^degree, so a bad start fades.

    The price, once the start is forgotten, is `(degree + 1)² / (2 degree + 1)` times the variance
    of the uniform average.

    >>> import optax, sajax
    >>> optimizer = optax.chain(sajax.robbins_monro(0.1), sajax.polynomial_average())
    """
    return average(degree=degree)


class TailAverageState(NamedTuple):
    """The average in use, and a younger one that replaces it whenever the count doubles."""

    average: AverageState
    successor: RunningSum


@pytree
class _TailAverage:
    def init(self, params: Params) -> TailAverageState:
        validation.require_floats(params, "tail_average")
        first = AverageState(jnp.zeros((), jnp.int32), RunningSum.start(params), None)
        return TailAverageState(first, RunningSum.start(params))

    def update(
        self, updates: Params, state: TailAverageState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, TailAverageState]:
        validation.require_params(params, "tail_average")
        count = state.average.count
        power = jnp.minimum(count, jnp.int32(1) << (31 - jax.lax.clz(count | 1)))
        mean = optax.tree.where(count == power, state.successor, state.average.mean)
        mean = mean.toward(params, 1 / ((count - power // 2).astype(float) + 1))
        successor = state.successor.toward(params, 1 / ((count - power).astype(float) + 1))
        in_use = AverageState(optax.safe_increment(count), mean, None)
        return updates, TailAverageState(in_use, successor)


def tail_average() -> Transform:
    """Average the last half to three quarters of the iterates, however many there will be.

    It covers x_s to x_k, where 2s is the largest power of two that is at most k. If the number of
    steps is known, `average(start=steps // 2)` is an exact half, in half the memory.

    >>> import sajax
    >>> optimizer = sajax.tail_average()
    >>> state = optimizer.init(0.0)
    >>> for x in [99.0, 99.0, 1.0, 2.0, 6.0]:
    ...     _, state = optimizer.update(0.0, state, x)
    >>> float(sajax.averaged_params(state))
    3.0
    """
    return as_transform(_TailAverage())


def averaged_params(state: optax.OptState) -> Params:
    """The average that an optimizer's state holds, at any depth, in float32 or wider.

    >>> import sajax
    >>> optimizer = sajax.average()
    >>> state = optimizer.init(0.0)
    >>> for x in [1.0, 2.0, 6.0]:
    ...     _, state = optimizer.update(0.0, state, x)
    >>> float(sajax.averaged_params(state))
    3.0
    """
    averages = trees.find(state, AverageState)
    if not averages:
        raise ValueError(
            "`state` holds no average. Use `sajax.polyak_ruppert`, or chain `sajax.average()`."
        )
    if len(averages) > 1:
        raise ValueError(
            f"`state` holds {len(averages)} averages. Pass the part with the one you want, such "
            "as `state[-1]` of a chain."
        )
    return averages[0].recommendation()


@runtime_checkable
class Recommender(Protocol):
    """A part of an optimizer's state that knows a better answer than the last iterate."""

    def recommendation(self) -> Params: ...


def solution(state: optax.OptState, params: Params) -> Params:
    """What a method recommends, in the dtypes of `params`: its last average, or else `params`.

    It is `result.solution`, for a plain loop.
    """
    parts = trees.find(state, Recommender)  # type: ignore[type-abstract]
    # Under `optax.masked` or `optax.partition`, an average may cover only some of the leaves.
    for part in parts:
        params = jax.tree.map(_prefer, params, part.recommendation())
    return params


def _prefer(leaf: Any, recommended: Any) -> Any:
    masked = isinstance(recommended, optax.MaskedNode)
    return leaf if masked else jnp.asarray(recommended, jnp.result_type(leaf))
