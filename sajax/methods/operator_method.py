"""What the methods that call the operator themselves have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import optax

from sajax import arguments, trees
from sajax.base import Params, Transform, as_transform, pytree, static
from sajax.bounds import Bounds, as_box
from sajax.health import Health
from sajax.observers import observer_from, step_key
from sajax.transforms.constraints import project_box

Observe: TypeAlias = Callable[[Params, int], Params]
"""`(point, stream)` to one observation. Those of a step share noise if they share a stream."""


class Search(Protocol):
    """A `pytree` class that observes the operator near a point, and finds a direction there."""

    def init(self, params: Params) -> optax.OptState: ...

    def direction(
        self, observe: Observe, state: optax.OptState, params: Params, count: jax.Array
    ) -> tuple[Params, optax.OptState]:
        """What to use in place of `A(params)`. It must not be finite if the search failed."""


class OperatorMethodState(NamedTuple):
    """The count of steps, how the directions look, and the states of the search and the step."""

    count: jax.Array  # type: ignore[assignment]
    health: Health
    search: optax.OptState
    step: optax.OptState


@pytree
class _OperatorMethod:
    name: str = static()
    search: Search
    step: Transform

    def init(self, params: Params) -> OperatorMethodState:
        parts = self.search.init(params), self.step.init(params)
        return OperatorMethodState(jnp.zeros((), jnp.int32), Health.start(), *parts)

    def update(
        self,
        updates: Params,
        state: OperatorMethodState,
        params: Params = None,
        *,
        key: jax.Array,
        **extra_args: Any,
    ) -> tuple[Params, OperatorMethodState]:
        arguments.require_params(params, self.name)
        params = jax.tree.map(jnp.asarray, params)
        observer, key = observer_from(extra_args, "operator_fn"), step_key(key, state.count)

        def observe(point: Params, stream: int) -> Params:
            return observer.operator(point, jax.random.fold_in(key, stream))

        direction, search = self.search.direction(observe, state.search, params, state.count)
        updates, step = self.step.update(finite_or_zero(direction), state.step, params)
        health = state.health.after(trees.magnitude(direction))
        return updates, OperatorMethodState(optax.safe_increment(state.count), health, search, step)


def operator_method(name: str, search: Search, step: Transform) -> Transform:
    """Feed `step` the directions that `search` finds. One that is not finite is reported."""
    return as_transform(_OperatorMethod(name, search, step))


def finite_or_zero(direction: Params) -> Params:
    """The direction, or zeros if any entry is not finite."""
    usable = jnp.isfinite(trees.magnitude(direction))
    return jax.tree.map(lambda leaf: jnp.where(usable, leaf, 0), direction)


def within(bounds: Bounds | None) -> list[Transform]:
    """The members that keep a chain's steps inside `bounds`."""
    box = as_box(bounds)
    return [] if box is None else [project_box(*box.exact)]
