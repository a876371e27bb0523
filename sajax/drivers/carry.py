"""Where the replications of a run stand."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import health, trees
from sajax.core.health import Health
from sajax.core.observers import accepts
from sajax.core.types import Params
from sajax.transforms.averaging import solution


class Carry(NamedTuple):
    """Where one replication stands.

    Attributes:
        count: The steps taken.
        params: The iterate.
        state: The optimizer's state.
        health: Kept here for an optimizer that is given gradients and does not watch them.
        oracle_state: What the oracle remembers, if anything.
    """

    count: jax.Array  # type: ignore[assignment]
    params: Params
    state: optax.OptState
    health: Health | None
    oracle_state: Any = None

    def replicated(self, numbers: jax.Array | None) -> "Carry":
        """A carry for each numbered replication, or a batch of this one for an unreplicated run.

        A key that is kept in the state, as in `optax.noisy_sgd`, gets the number folded in.
        """
        if numbers is None:
            return jax.vmap(lambda: self, axis_size=1)()
        return jax.vmap(lambda n: jax.tree.map_with_path(functools.partial(_own, n), self))(numbers)

    def solution(self) -> Params:
        return solution(self.state, self.params)

    def recorded(self, record: Callable[..., Any] | None) -> Any:
        """What goes into the trace. `record` gets the oracle's state too if it takes that."""
        if record is None:
            return self.solution()
        parts = self.params, self.state, self.oracle_state
        takes_all = self.oracle_state is not None and accepts(record, *parts)
        return record(*parts) if takes_all else record(*parts[:2])

    def status_code(self) -> jax.Array:
        return health.status_code((self.state, self.health), self.params)

    def outcome(self) -> "Outcome":
        return Outcome(self, self.solution(), self.status_code())


def start_carry(
    optimizer: optax.GradientTransformation, params: Params, oracle_state: Any = None
) -> Carry:
    state = optimizer.init(params)
    own_health = None if trees.find(state, Health) else Health.start()
    return Carry(jnp.zeros((), jnp.int32), params, state, own_health, oracle_state)


def _own(number: jax.Array, path: Any, leaf: jax.Array) -> jax.Array:
    """A replication's own copy of a leaf. A raw key can be told only by its name."""
    if trees.is_key(leaf):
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
        outcome = jax.vmap(Carry.outcome)(batch)
        rows = 0 if replications is None else slice(replications)
        return jax.tree.map(lambda leaf: leaf[rows], outcome)


def replication_keys(key: jax.Array, numbers: jax.Array | None) -> jax.Array:
    """A key for each replication, whatever their total. An unreplicated run takes `key` itself."""
    return key[None] if numbers is None else jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
