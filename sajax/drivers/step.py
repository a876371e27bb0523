"""One step of one replication, which every driver takes through the same code."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, trees
from sajax.core.keeping import StateObserver, observe_pair
from sajax.core.observers import (
    Observer,
    OracleObserver,
    observe_operator,
    observe_value,
    spare_key,
    step_key,
)
from sajax.core.types import Oracle, Params, with_keywords
from sajax.drivers.carry import Carry
from sajax.drivers.plan import Plan


class Block(NamedTuple):
    """The batches of some steps, stacked, and the count of steps before the first of them."""

    rows: Any
    start: Any

    def batch(self, count: jax.Array) -> Any:
        """That of the step which follows `count` others."""
        row = functools.partial(
            jax.lax.dynamic_index_in_dim,
            index=count - self.start,
            keepdims=False,
            allow_negative_indices=False,
        )
        return jax.tree.map(row, self.rows)


def step_with_oracle(
    optimizer: optax.GradientTransformation,
    oracle: Oracle,
    plan: Plan,
    stage: int,
    carry: Carry,
    key: jax.Array,
    block: Block | None = None,
) -> Carry:
    """All the oracle's calls get the same state and batch. The first call's state goes on."""
    state, batch = carry.oracle_state, None if block is None else block.batch(carry.count)
    given = functools.partial(bound, oracle, batch=batch)
    observer: Any = OracleObserver(given(state), stage)
    if state is not None:
        observer = StateObserver(given, state, stage)
    if plan.keyword is None:
        carry = _step_on_gradient(optimizer, carry, step_key(key, carry.count), observer)
    else:
        named = {plan.keyword: given(state)}
        carry = step_with_observer(optimizer, plan, carry, key, observer, **named)
    if state is None:
        return carry
    return carry._replace(oracle_state=_as_state(observer.kept.extra, state))


def step_with_observer(
    optimizer: optax.GradientTransformation,
    plan: Plan,
    carry: Carry,
    key: jax.Array,
    observer: Observer,
    **extra_args: Any,
) -> Carry:
    """One step of a method that asks for its own observations."""
    if plan.fresh_keys:  # A method folds the count in itself, but others in its chain may not.
        key = spare_key(step_key(key, carry.count))
    zeros = optax.tree.zeros_like(carry.params)
    updates, state = optimizer.update(
        zeros, carry.state, carry.params, key=key, observe=observer, **extra_args
    )
    return _moved(carry, updates, state)


def _step_on_gradient(
    optimizer: optax.GradientTransformation, carry: Carry, key: jax.Array, observer: Observer
) -> Carry:
    gradient = jax.tree.map(_as_gradient, observer.operator(carry.params, key), carry.params)
    if carry.health is not None:
        carry = carry._replace(health=carry.health.after_skippable(trees.magnitude(gradient)))
    update = with_keywords(optimizer).update
    return _moved(carry, *update(gradient, carry.state, carry.params, key=spare_key(key)))


def _moved(carry: Carry, updates: Params, state: optax.OptState) -> Carry:
    params = optax.apply_updates(carry.params, trees.cast_like(updates, carry.params))
    # A loop needs fixed dtypes, and some optax states start narrower than they go on.
    state = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), state, carry.state)
    return carry._replace(count=optax.safe_increment(carry.count), params=params, state=state)


def _as_gradient(observed: Any, leaf: jax.Array) -> jax.Array:
    """Never cast down to float16, where a gradient would underflow or overflow."""
    is_alike = jnp.result_type(observed) == leaf.dtype
    return jnp.asarray(observed, leaf.dtype if is_alike else precision.working_dtype(leaf))


def bound(oracle: Oracle, state: Any = None, batch: Any = None) -> Oracle:
    """An oracle of `(params, key)`, given whichever of its state and its batch are not None."""
    inputs = [part for part in (state, batch) if part is not None]
    return (lambda params, key: oracle(params, key, *inputs)) if inputs else oracle


def checked_call(
    oracle: Oracle,
    takes_values: bool,
    has_state: bool,
    params: Params,
    key: jax.Array,
    *inputs: Any,
) -> Any:
    """One call of an oracle, with what it returns checked."""
    observe = observe_value if takes_values else observe_operator
    call = bound(oracle, *inputs)
    if not has_state:
        return observe(call, params, key)
    observation, state = observe_pair(observe, call, params, key)
    return observation, _as_state(state, inputs[0])


def _as_state(new: Any, old: Any) -> Any:
    """The oracle's next state, in the dtypes of the last."""
    shapes = [jax.tree.map(jnp.shape, state) for state in (old, new)]
    if not trees.same_structure(old, new) or jax.tree.leaves(shapes[0]) != jax.tree.leaves(
        shapes[1]
    ):
        raise ValueError(
            f"The oracle must return a state like `oracle_state`, of shape {shapes[0]}, and it "
            f"returned {shapes[1]}."
        )

    def cast(new: Any, old: jax.Array) -> jax.Array:
        if trees.is_key(old):
            return new
        if jnp.issubdtype(jnp.result_type(new), jnp.inexact) > jnp.issubdtype(
            old.dtype, jnp.inexact
        ):
            raise TypeError(
                f"`oracle_state` has {old.dtype} where the oracle returns floats. Write 0.0 for 0."
            )
        return jnp.asarray(new, old.dtype)

    return jax.tree.map(cast, new, old)
