"""What one compiled call does: it takes tile after tile of replications through some stops."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.core.computation import Computation
from sajax.drivers.carry import Carry, replication_keys
from sajax.drivers.engine.loop import Step
from sajax.drivers.step import Block

Advance = Callable[[Step, Carry, jax.Array, jax.Array], Carry]
"""From a step, a batch of carries, their keys and a number of steps to the carries after those."""


class Share(NamedTuple):
    """The replications of one call, with their numbers. An unreplicated run has no number."""

    carry: Carry
    numbers: Any


class Shared(NamedTuple):
    """What all replications have in common."""

    step: Computation
    record: Callable[[Carry], Any]
    key: jax.Array
    block: Block | None

    def take_step(self, carry: Carry, key: jax.Array) -> Carry:
        return self.step(carry, key, self.block)


def visit_stops(
    advance: Advance, tiles: int, shared: Shared, share: Share, stops: jax.Array
) -> tuple[Carry, Any]:
    """Advance to each stop that is not -1, and record in its slot, the second axis."""
    record = jax.vmap(shared.record)

    def advance_tile(tile: Share) -> tuple[Carry, Any]:
        keys = replication_keys(shared.key, tile.numbers)

        def visit(slot: jax.Array, state: tuple[Carry, Any]) -> tuple[Carry, Any]:
            carry = advance(shared.take_step, state[0], keys, stops[slot] - state[0].count[0])
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=slot, axis=1)
            return carry, jax.tree.map(put, state[1], record(carry))

        every_slot = jax.vmap(lambda: record(tile.carry), out_axes=1, axis_size=len(stops))
        records = jax.tree.map(jnp.zeros_like, jax.eval_shape(every_slot))
        return jax.lax.fori_loop(0, jnp.sum(stops >= 0), visit, (tile.carry, records))

    if tiles == 1:
        return advance_tile(share)
    tiled = jax.tree.map(lambda x: x.reshape(tiles, len(x) // tiles, *x.shape[1:]), share)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.lax.map(advance_tile, tiled))
