"""Many steps of many replications, with the gains and the draws computed for a block at a time.

Drawn step by step, random numbers come in short vectors and cost several times more. Drawn ahead,
they come in long ones, and the loop over the steps is left with little to do.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from sajax.core import compiling
from sajax.drivers.engine import hints
from sajax.drivers.engine.batches import Batch, evaluate
from sajax.drivers.engine.graph import Name, widest
from sajax.drivers.engine.stages import Stages, Step
from sajax.drivers.job import Carry

T = TypeVar("T")
Values: TypeAlias = dict[Name, Any]

_MOST_BLOCK_STEPS = 256
# XLA vectorises the last axis. Unless the parameters have one this long, the batch goes there.
_LONG_AXIS = 32


class Options(NamedTuple):
    """How to build the loop.

    Attributes:
        block_scalars: The widest array of a block's draws. The default stays in a core's cache.
        most_steps: A static bound on the steps, which lets reverse mode through the loop.
        one_kernel: Whether the steps may be compiled as `hints.one_kernel`.
    """

    block_scalars: int = 2**15
    most_steps: int | None = None
    one_kernel: bool = False


def advance(
    step: Step,
    carry: Carry,
    keys: jax.Array,
    steps: jax.Array,
    options: Options,
) -> Carry:
    """Take `steps` steps from a batch of carries, each with its own key."""
    stages = Stages.of(step, jax.tree.map(lambda leaf: leaf[0], carry), keys[0])
    block = _Block.fit(stages, carry, keys, options)

    def take_block(index: jax.Array, state: tuple[Values, Values]) -> tuple[Values, Values]:
        count = jnp.minimum(steps - index * block.length, block.length)
        return block.take(*state, count)

    blocks = jnp.where(steps > 0, (steps - 1) // block.length + 1, 0)
    most_blocks = options.most_steps and math.ceil(options.most_steps / block.length)
    clock, rest = _repeat(blocks, take_block, block.unpack(carry), most_blocks)
    return block.pack(clock | rest, carry)


def plain(
    step: Step, carry: Carry, keys: jax.Array, steps: jax.Array, most_steps: int | None = None
) -> Carry:
    """The same, one whole step after another. One replication is not put under `vmap`."""
    if len(keys) > 1:
        return _repeat(steps, lambda _, carry: jax.vmap(step)(carry, keys), carry, most_steps)
    only = jax.tree.map(lambda leaf: leaf[0], carry)
    return _repeat(steps, lambda _, one: step(one, keys[0]), only, most_steps).replicated(None)


def _repeat(count: jax.Array, body: Callable[[jax.Array, T], T], state: T, most: int | None) -> T:
    if most is None:
        return jax.lax.fori_loop(jnp.int32(0), count, body, state)

    def maybe(state: T, i: jax.Array) -> tuple[T, None]:
        return jax.lax.cond(i < count, body, lambda _, state: state, i, state), None

    return jax.lax.scan(maybe, state, jnp.arange(most, dtype=jnp.int32))[0]


@dataclasses.dataclass(frozen=True)
class _Block:
    """A block of `length` steps. The batch is along `draw_axis` in draws, `move_axis` in moves."""

    stages: Stages
    keys: jax.Array
    options: Options
    length: int
    draw_axis: int
    move_axis: int

    @classmethod
    def fit(cls, stages: Stages, carry: Carry, keys: jax.Array, options: Options) -> "_Block":
        scalars = max(widest(stages.draws) * len(keys), widest(stages.gains))
        room = max(options.block_scalars // scalars, 1)
        length = 2 ** int(math.log2(min(room, options.most_steps or room, _MOST_BLOCK_STEPS)))
        longest = max((1, *leaf.shape[1:])[-1] for leaf in jax.tree.leaves(carry.params))
        draw_axis = 0 if longest >= _LONG_AXIS else -1
        move_axis = 0 if longest >= min(_LONG_AXIS, len(keys)) else -1
        return cls(stages, keys, options, length, draw_axis, move_axis)

    def unpack(self, carry: Carry) -> tuple[Values, Values]:
        """The clock and the rest. What all replications share is kept once."""
        values = {
            name: self._as_batch(leaf, 0) if name in self.stages.varying else leaf[0]
            for name, leaf in zip(self.stages.following, jax.tree.leaves(carry), strict=True)
        }
        return {name: values.pop(name) for name in self.stages.clock}, values

    def pack(self, values: Values, like: Carry) -> Carry:
        leaves = [
            jnp.moveaxis(self._widened(values[name]).array, self.move_axis, 0)
            for name in self.stages.following
        ]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def take(self, clock: Values, rest: Values, count: jax.Array) -> tuple[Values, Values]:
        """Take the first `count` steps of the block that starts at `clock`."""
        stages = self.stages
        _, clocks = jax.lax.scan(lambda now, _: (self._tick(now), now), clock, length=self.length)
        gains = evaluate(stages.gains, stages.constants | jax.tree.map(Batch, clocks), 0)
        draws = self._draw(gains)

        def move(i: jax.Array, rest: Values) -> Values:
            now = {
                name: _row(gains[name].array, i) if name in gains else self._drawn(draws[name], i)
                for name in stages.ahead
            }
            values = evaluate(stages.move, stages.constants | now | rest, self.move_axis)
            moved = {name: values[stages.following[name]] for name in rest}
            return {
                n: self._widened(x) if isinstance(rest[n], Batch) else x for n, x in moved.items()
            }

        last = {name: _row(counts, count - 1) for name, counts in clocks.items()}
        moves = functools.partial(
            _repeat, count, move, most=self.options.most_steps and self.length
        )
        if self.options.one_kernel and hints.fits_one_kernel(stages.move, len(self.keys)):
            return self._tick(last), hints.one_kernel(moves, rest)
        return self._tick(last), moves(rest)

    def _tick(self, clock: Values) -> Values:
        values = evaluate(self.stages.tick, self.stages.constants | clock, 0)
        return {name: values[self.stages.following[name]] for name in clock}

    def _draw(self, gains: Values) -> Values:
        """The draws, with the steps and the replications flattened into one long batch."""
        keys = jnp.broadcast_to(self.keys[None], (self.length, len(self.keys)))
        inputs = {self.stages.key: Batch(keys.reshape(-1))}
        for name in gains.keys() & {name for op in self.stages.draws for name in op.inputs}:
            inputs[name] = gains[name]
            if isinstance(gains[name], Batch):
                repeated = jnp.repeat(gains[name].array, len(self.keys), axis=0)
                inputs[name] = Batch(jnp.moveaxis(repeated, 0, self.draw_axis))
        # Fused into the draws, the index arithmetic of a repeat would keep them from vectorising.
        batches = {name: value for name, value in inputs.items() if isinstance(value, Batch)}
        inputs |= compiling.stored(batches)
        return evaluate(self.stages.draws, inputs, self.draw_axis)

    def _drawn(self, draw: Batch, i: jax.Array) -> Any:
        size = len(self.keys)
        axis = self.draw_axis % draw.array.ndim
        part = jax.lax.dynamic_slice_in_dim(
            draw.array, i * size, size, axis, allow_negative_indices=False
        )
        return self._as_batch(part, axis)

    def _as_batch(self, array: jax.Array, axis: int) -> Any:
        if len(self.keys) == 1:
            return array.squeeze(axis)
        return Batch(jnp.moveaxis(array, axis, self.move_axis))

    def _widened(self, value: Any) -> Batch:
        if isinstance(value, Batch):
            return value
        return Batch(jax.vmap(lambda: value, out_axes=self.move_axis, axis_size=len(self.keys))())


def _row(array: jax.Array, i: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)
