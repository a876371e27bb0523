"""Steps as they are written, one after another. Accelerators and derivatives get these loops.

On a GPU, XLA copies a loop's test to the host in each round unless the count of rounds is static.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from sajax.drivers.carry import Carry
from sajax.drivers.engine.loop import Step

STATIC_STEPS = 64


def advance(step: Step, carry: Carry, keys: jax.Array, steps: jax.Array) -> Carry:
    """Take `steps` steps from a batch of carries, each with its own key."""
    whole = _for_all(step, keys)
    return jax.lax.fori_loop(jnp.int32(0), steps, lambda _, carry: whole(carry), carry)


def advance_in_rounds(step: Step, carry: Carry, keys: jax.Array, steps: jax.Array) -> Carry:
    """The same in static loops of `STATIC_STEPS`. Only the steps left over are counted singly."""
    whole = _for_all(step, keys)

    def one_round(_: jax.Array, carry: Carry) -> Carry:
        return jax.lax.fori_loop(0, STATIC_STEPS, lambda _, carry: whole(carry), carry)

    rounds, rest = jnp.divmod(steps, STATIC_STEPS)
    return advance(step, jax.lax.fori_loop(jnp.int32(0), rounds, one_round, carry), keys, rest)


def advance_at_most(
    step: Step, carry: Carry, keys: jax.Array, steps: jax.Array, most: int, calls_out: bool
) -> Carry:
    """The same in a static loop of `most` rounds, which reverse mode can go through.

    The spare rounds come first and drop their results, so each is a step that is about to be taken.
    Only a step that calls Python, and so would show, is put in a branch.
    """
    whole = _for_all(step, keys)

    def maybe(carry: Carry, left: jax.Array) -> tuple[Carry, None]:
        if calls_out:
            return jax.lax.cond(left <= steps, whole, lambda carry: carry, carry), None
        pairs = whole(carry), carry
        return jax.tree.map(lambda new, old: jax.lax.select(left <= steps, new, old), *pairs), None

    return jax.lax.scan(maybe, carry, jnp.arange(most, 0, -1, dtype=jnp.int32))[0]


def _for_all(step: Step, keys: jax.Array) -> Callable[[Carry], Carry]:
    """One replication is not put under `vmap`, which would make it take every branch."""
    if len(keys) > 1:
        return lambda carry: jax.vmap(step)(carry, keys)
    return lambda carry: step(jax.tree.map(lambda leaf: leaf[0], carry), keys[0]).replicated(None)
