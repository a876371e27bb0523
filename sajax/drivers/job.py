"""One replication of a run: where it stands, and its step."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import health, precision, trees
from sajax.core.health import Health
from sajax.core.observers import Observer, OracleObserver, observe_operator, step_key
from sajax.core.types import Oracle, Params
from sajax.drivers.plan import Plan
from sajax.transforms.averaging import solution


class Carry(NamedTuple):
    """Where one replication stands.

    Attributes:
        count: The steps taken.
        params: The iterate.
        state: The optimizer's state.
        health: Kept here for an optimizer that is given gradients and does not watch them.
    """

    count: jax.Array  # type: ignore[assignment]
    params: Params
    state: optax.OptState
    health: Health | None

    def replicated(self, numbers: jax.Array | None) -> "Carry":
        """A carry for each numbered replication, or a batch of this one for an unreplicated run.

        A key that is kept in the state, as in `optax.noisy_sgd`, gets the number folded in.
        """
        if numbers is None:
            return jax.vmap(lambda: self, axis_size=1)()
        return jax.vmap(lambda n: jax.tree.map_with_path(functools.partial(_own, n), self))(numbers)

    def solution(self) -> Params:
        return solution(self.state, self.params)

    def recorded(self, record: Callable[[Params, optax.OptState], Any] | None) -> Any:
        """What goes into the trace."""
        return self.solution() if record is None else record(self.params, self.state)

    def status_code(self) -> jax.Array:
        return health.status_code((self.state, self.health), self.params)


def start_carry(optimizer: optax.GradientTransformation, params: Params) -> Carry:
    state = optimizer.init(params)
    own_health = None if trees.find(state, Health) else Health.start()
    return Carry(jnp.zeros((), jnp.int32), params, state, own_health)


def _own(number: jax.Array, path: Any, leaf: jax.Array) -> jax.Array:
    """A replication's own copy of a leaf. A raw key can be told only by its name."""
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.vmap(jax.random.fold_in, (0, None))(leaf.ravel(), number).reshape(leaf.shape)
    is_named = any(word in jax.tree_util.keystr(path).lower() for word in ("key", "rng"))
    is_raw = is_named and (leaf.dtype, leaf.shape) == (jnp.uint32, (2,))
    return jax.random.fold_in(leaf, number) if is_raw else leaf


class Outcome(NamedTuple):
    """Where the replications stand, what they recommend, and their status codes."""

    carry: Carry
    solution: Params
    status: jax.Array

    @classmethod
    def of(cls, batch: Carry, replications: int | None) -> "Outcome":
        """From a batch of carries that may be padded. With no `replications`, without the axis."""
        outcome = jax.vmap(lambda carry: cls(carry, carry.solution(), carry.status_code()))(batch)
        rows = 0 if replications is None else slice(replications)
        return jax.tree.map(lambda leaf: leaf[rows], outcome)


def replication_keys(key: jax.Array, numbers: jax.Array | None) -> jax.Array:
    """A key for each replication, whatever their total. An unreplicated run takes `key` itself."""
    return key[None] if numbers is None else jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)


def step_with_observer(
    optimizer: optax.GradientTransformation,
    carry: Carry,
    key: jax.Array,
    observer: Observer,
    **extra_args: Any,
) -> Carry:
    """One step of a method that asks for its own observations."""
    zeros = optax.tree.zeros_like(carry.params)
    updates, state = optimizer.update(
        zeros, carry.state, carry.params, key=key, observe=observer, **extra_args
    )
    return _moved(carry, updates, state)


def _moved(carry: Carry, updates: Params, state: optax.OptState) -> Carry:
    params = optax.apply_updates(carry.params, trees.cast_like(updates, carry.params))
    # A loop needs fixed dtypes, and some optax states start narrower than they go on.
    state = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), state, carry.state)
    return Carry(optax.safe_increment(carry.count), params, state, carry.health)


def _as_gradient(observed: Any, leaf: jax.Array) -> jax.Array:
    """Never cast down to float16, where a gradient would underflow or overflow."""
    is_alike = jnp.result_type(observed) == leaf.dtype
    return jnp.asarray(observed, leaf.dtype if is_alike else precision.working_dtype(leaf))


class Job(NamedTuple):
    """What a run does, apart from where it starts and how long it takes."""

    optimizer: optax.GradientTransformation
    oracle: Oracle
    record: Callable[[Params, optax.OptState], Any] | None

    def step(self, plan: Plan, stage: int, carry: Carry, key: jax.Array) -> Carry:
        if plan.keyword is not None:
            observer = OracleObserver(self.oracle, stage)
            oracle = {plan.keyword: self.oracle}
            return step_with_observer(self.optimizer, carry, key, observer, **oracle)
        gradient = observe_operator(self.oracle, carry.params, step_key(key, carry.count))
        gradient = jax.tree.map(_as_gradient, gradient, carry.params)
        if carry.health is not None:
            carry = carry._replace(health=carry.health.after_skippable(trees.magnitude(gradient)))
        return _moved(carry, *self.optimizer.update(gradient, carry.state, carry.params))
