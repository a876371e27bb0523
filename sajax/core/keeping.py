"""Oracles that return something beside their observation: a state, or auxiliary data.

A method sees only the observations. Its observer keeps the rest, for the caller of `update`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, trees
from sajax.core.observers import (
    Bind,
    Observer,
    ObserverSource,
    OracleObserver,
    Probes,
    observe_operator,
    observe_value,
)
from sajax.core.types import Oracle, Params

T = TypeVar("T")

# With more scalars than this in the states of all a step's points, one call is made again instead.
_MOST_STACKED = 2**24


class Kept(NamedTuple):
    """What a step's first request gave: its mean observation, and the rest of the result."""

    observation: Any
    extra: Any


def observe_pair(
    observe: Callable[..., Any], oracle: Oracle, params: Params, key: jax.Array
) -> tuple[Any, Any]:
    """Call an oracle that returns a pair, and check its first part with `observe`."""
    extras = []

    @functools.wraps(oracle, assigned=(), updated=())  # So that its signature can be checked.
    def first(params: Params, key: jax.Array) -> Any:
        result = oracle(params, key)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError(
                "With `oracle_state` the oracle must return `(observation, state)`, and with "
                f"`has_aux` `(value, aux)`. It returned {jax.tree.map(jnp.shape, result)}."
            )
        extras.append(result[1])
        return result[0]

    return observe(first, params, key), extras[0]


@dataclasses.dataclass
class KeepingObserver:
    """Observes an oracle that returns pairs.

    Attributes:
        averages: Whether to keep the mean of the floats over a grid. Else its first point's.
        stage: As for `OracleObserver`.
    """

    oracle: Oracle
    averages: bool
    stage: int | None = None
    kept: Kept | None = None

    def values(self, probes: Probes) -> jax.Array:
        return self._over(probes, observe_value)

    def operators(self, probes: Probes) -> Params:
        return self._over(probes, observe_operator)

    def operator(self, params: Params, key: jax.Array) -> Params:
        observation, extra = observe_pair(observe_operator, self.oracle, params, key)
        self.kept = self.kept or Kept(observation, extra)
        return observation

    def staged(self, count: Any, starts: Sequence[int], stages: Sequence[Callable[[], T]]) -> T:
        def keeping(stage: Callable[[], T], before: Kept | None = self.kept) -> Any:
            self.kept = before
            return stage(), self.kept

        branches = [functools.partial(keeping, stage) for stage in stages]
        result, self.kept = OracleObserver(self.oracle, self.stage).staged(count, starts, branches)
        return result

    def _over(self, probes: Probes, observe: Callable[..., Any]) -> Any:
        call = functools.partial(observe_pair, observe, self.oracle)

        def at_the_first() -> Any:
            first = jnp.int32(0), jnp.int32(0)
            key = jax.random.fold_in(probes.key, probes.stream(*first))
            return call(probes.point(*first), key)[1]

        most = _MOST_STACKED // math.prod(probes.shape)
        if not self.averages and trees.size(jax.eval_shape(at_the_first)) > most:
            observations, extra = probes.observe(lambda *probe: call(*probe)[0]), at_the_first()
        else:
            observations, extras = probes.observe(call)
            extra = jax.tree.map(_mean if self.averages else lambda leaf: leaf[0, 0], extras)
        self.kept = self.kept or Kept(jax.tree.map(_mean, observations), extra)
        return observations


class StateObserver(KeepingObserver):
    """Keeps the next state of an oracle, which `given(state)` turns into one of `(params, key)`."""

    def __init__(self, given: Callable[[Any], Oracle], state: Any, stage: int) -> None:
        super().__init__(given(state), averages=False, stage=stage)
        self._given, self._state = given, state

    def _over(self, probes: Probes, observe: Callable[..., Any]) -> Any:
        if not probes.in_order:
            return super()._over(probes, observe)

        def visit(carry: Any, index: jax.Array) -> tuple[Any, Any]:
            start, following, last_stream = carry
            at = jnp.divmod(index, probes.shape[1])
            stream = probes.stream(*at)
            choose = functools.partial(optax.tree.where, stream != last_stream)
            start, key = choose(following, start), jax.random.fold_in(probes.key, stream)
            observation, state = observe_pair(observe, self._given(start), probes.point(*at), key)
            return (start, choose(state, following), stream), observation

        indices = jnp.arange(math.prod(probes.shape), dtype=jnp.int32)
        before_any = jnp.int32(jnp.iinfo(jnp.int32).min)  # Streams may be negative.
        (_, state, _), flat = jax.lax.scan(visit, (self._state, self._state, before_any), indices)
        self.kept = self.kept or Kept(None, state)
        return jax.tree.map(lambda leaf: leaf.reshape(probes.shape + leaf.shape[1:]), flat)


def _mean(grid: jax.Array) -> jax.Array:
    """A count or a key has no mean, and is taken from the first point."""
    if not jnp.issubdtype(grid.dtype, jnp.floating):
        return grid[0, 0]
    return precision.widen(grid).mean((0, 1)).astype(grid.dtype)


def linearize(observer: Observer, params: Params, key: jax.Array) -> tuple[Params, Any]:
    """`jax.linearize` of one observation. What the observer keeps of it comes out too."""

    def observe(point: Params) -> tuple[Params, Any]:
        return observer.operator(point, key), getattr(observer, "kept", None)

    observation, derivative, kept = jax.linearize(observe, params, has_aux=True)
    if isinstance(observer, KeepingObserver):
        observer.kept = kept
    return observation, derivative


class Observed(ObserverSource):
    """An oracle for `update`, from which the step's loss can be read afterwards at no cost.

    Under `jit`, read it in the function that calls `update`.

    Args:
        oracle: As for `value_fn` or `operator_fn`.
        has_aux: Whether it returns a pair `(observation, aux)`.

    >>> import jax.numpy as jnp, sajax
    >>> optimizer, x = sajax.spsa(0.1, 0.5), jnp.array(2.0)
    >>> loss = sajax.Observed(lambda x, key: (x**2, {"x": x}), has_aux=True)
    >>> updates, state = optimizer.update(None, optimizer.init(x), x, value_fn=loss, key=0)
    >>> float(loss.value), float(loss.aux["x"])
    (4.25, 2.0)
    """

    def __init__(self, oracle: Oracle, has_aux: bool = False) -> None:
        self._oracle, self._has_aux = oracle, has_aux
        self._observer: KeepingObserver | None = None

    def observer(self, bind: Bind) -> KeepingObserver:
        oracle = bind(self._oracle)

        @functools.wraps(oracle, assigned=(), updated=())
        def with_no_aux(params: Params, key: jax.Array) -> tuple[Any, None]:
            return oracle(params, key), None

        self._observer = KeepingObserver(oracle if self._has_aux else with_no_aux, averages=True)
        return self._observer

    @property
    def value(self) -> Any:
        """The mean of the last step's values. For an operator, its first observation."""
        return self._kept().observation

    @property
    def aux(self) -> Any:
        """The mean of its floats likewise. Any other leaf is that of the first point."""
        return self._kept().extra

    def _kept(self) -> Kept:
        if self._observer is None or self._observer.kept is None:
            raise ValueError("Nothing has been observed yet: pass this to `update` as `value_fn`.")
        return self._observer.kept
