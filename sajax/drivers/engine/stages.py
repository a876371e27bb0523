"""Sorting the operations of a step by what they have to wait for.

Gains depend on the step count alone, and draws on the key too. Only the rest, the move, has to
wait for the step before.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import jaxprs
from sajax.drivers.engine.graph import Graph, Name, Operation
from sajax.drivers.job import Carry

Step = Callable[[Carry, jax.Array], Carry]


@dataclasses.dataclass(frozen=True)
class Stages:
    """The operations of `step(carry, key) -> carry`, by kind.

    Attributes:
        constants: The values that are the same in every step.
        key: The name of the key.
        following: For each leaf of the carry, the name of its next value.
        clock: The leaves that are counters, and depend on nothing else.
        varying: All that can differ between replications.
        tick: Advances the clock.
        gains: Depend on the clock alone.
        draws: Depend on the clock and the key.
        move: The rest.
        ahead: What `move` takes from the clock, `gains` and `draws`.
    """

    constants: dict[Name, Any]
    key: Name
    following: dict[Name, Name]
    clock: list[Name]
    varying: set[Name]
    tick: list[Operation]
    gains: list[Operation]
    draws: list[Operation]
    move: list[Operation]
    ahead: list[Name]

    @classmethod
    def of(cls, step: Step, carry: Carry, key: jax.Array) -> "Stages":
        graph = Graph.trace(step, carry, key)
        *state, key_name = graph.inputs
        following = dict(zip(state, graph.outputs, strict=True))
        leaves, structure = jax.tree.flatten(carry)
        params = jax.tree.leaves(jax.tree.unflatten(structure, state).params)
        counters = {name for name, leaf in zip(state, leaves, strict=True) if _is_counter(leaf)}
        keys = {name for name, leaf in zip(state, leaves, strict=True) if _may_be_key(leaf)}

        varying = _ever_downstream(graph, following, {key_name, *params, *keys})
        clock = counters - _ever_downstream(graph, following, {key_name, *state} - counters)
        waiting = graph.downstream(set(state) - clock, lambda op: op.must_wait)
        early = graph.downstream([key_name, *clock]) - waiting
        keyed = graph.downstream([key_name])

        move, touched = graph.upstream(
            [following[name] for name in state if name not in clock],
            known=lambda op: op.outputs[0] in early and not _is_free(op),
            effects=True,
        )
        ahead = sorted((touched & early).difference(*(op.outputs for op in move)))
        before, _ = graph.upstream(ahead)
        return cls(
            constants=graph.constants,
            key=key_name,
            following=following,
            clock=sorted(clock),
            varying=varying,
            tick=graph.upstream([following[name] for name in clock])[0],
            gains=[op for op in before if op.outputs[0] not in keyed],
            draws=[op for op in before if op.outputs[0] in keyed],
            move=move,
            ahead=ahead,
        )


def _ever_downstream(graph: Graph, following: dict[Name, Name], sources: set[Name]) -> set[Name]:
    """All that depends on `sources`, in this step or through the carry in a later one."""
    found = graph.downstream(sources, lambda op: jaxprs.calls_out(op.equation))
    more = {name for name, after in following.items() if after in found} - found
    return _ever_downstream(graph, following, found | more) if more else found


def _is_counter(leaf: Any) -> bool:
    return leaf.shape == () and jnp.issubdtype(leaf.dtype, jnp.signedinteger)


def _may_be_key(leaf: Any) -> bool:
    """Such a leaf may differ between replications from the start."""
    return leaf.dtype == jnp.uint32 or jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_free(operation: Operation) -> bool:
    """Whether XLA does it while reading, so that storing its result would be a waste."""
    return operation.equation.primitive is jax.lax.broadcast_in_dim_p
