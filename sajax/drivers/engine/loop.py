"""Many steps of many replications, with the gains and the draws computed for a block at a time.

Drawn step by step, random numbers come in short vectors and cost several times more. Drawn ahead,
they come in long ones, and the loop over the steps is left with little to do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import compiling, jaxprs, trees
from sajax.drivers.carry import Carry
from sajax.drivers.engine import costs, hints, opening
from sajax.drivers.engine.batches import Batched, Words, as_keys, as_words, is_batch
from sajax.drivers.engine.evaluation import Evaluator
from sajax.drivers.engine.graph import Graph, Values, kinds, widest
from sajax.drivers.engine.stages import Stages

Step = Callable[[Carry, jax.Array], Carry]

# A batch goes round a `while` until its last member is done.
_MOST_LOOPING = 64


class Options(NamedTuple):
    """How to build the loop.

    Attributes:
        axis: Where the batch of replications lies in a step's arrays, 0 or -1.
        control: How much say sajax has in the compiling.
        block_steps: The most steps in a block. What a mark cuts off was drawn in vain.
        block_scalars: The widest array of a block's draws. The default stays in a core's cache.
    """

    axis: int
    control: hints.Control
    block_steps: int
    block_scalars: int = 2**15


def advance(step: Step, carry: Carry, keys: jax.Array, steps: jax.Array, options: Options) -> Carry:
    """Take `steps` steps from a batch of carries, each with its own key."""
    block = _Block(step, carry, keys, options)

    def take_block(index: jax.Array, state: tuple[Values, Values]) -> tuple[Values, Values]:
        return block.take(*state, jnp.minimum(steps - index * block.length, block.length))

    blocks = jnp.where(steps > 0, (steps - 1) // block.length + 1, 0)
    clock, rest = jax.lax.fori_loop(jnp.int32(0), blocks, take_block, block.unpack(carry))
    return block.pack(clock | rest, carry)


def stages_of(graph: Graph, carry: Carry) -> Stages:
    """Those of the graph of `step(carry, key) -> carry`."""
    *state, key = graph.inputs
    leaves = zip(state, jax.tree.leaves(carry), strict=True)
    counters = {name for name, leaf in leaves if _is_counter(leaf)}
    return Stages.of(graph, dict(zip(state, graph.outputs, strict=False)), counters, [key])


class _Block:
    """A block of `length` steps."""

    def __init__(self, step: Step, carry: Carry, keys: jax.Array, options: Options) -> None:
        one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), carry)
        graph = opening.trace(step, one, keys[0])
        *state, self.key = graph.inputs
        self.following = dict(zip(state, graph.outputs, strict=True))
        self.likes = dict(zip(state, jax.tree.leaves(one), strict=True))
        self.constants, self.keys, self.control = graph.constants, keys, options.control
        self.stages = stages = stages_of(graph, one)

        params = jax.tree.leaves(jax.tree.unflatten(jax.tree.structure(one), state).params)
        own = [self.key, *params, *(name for name in state if _may_be_key(self.likes[name]))]
        self.varying = graph.ever_downstream(
            self.following, own, lambda op: jaxprs.calls_out(op.equation)
        )
        keyed = graph.downstream([self.key])
        self.gains = [op for op in stages.early if op.outputs[0] not in keyed]
        self.draws = [op for op in stages.early if op.outputs[0] in keyed]

        self.length = self._length(options)
        lanes = self.length * len(keys)
        draw_axis = costs.best_axis(costs.gain_of_lanes(self.draws), lanes)
        self.drawer = Evaluator(draw_axis, lanes, options.control)
        self.mover = Evaluator(options.axis, len(keys), options.control)

    def _length(self, options: Options) -> int:
        size, found = len(self.keys), kinds(self.draws)
        room = options.block_scalars / max(widest(self.draws) * size, widest(self.gains))
        if found & {"scan", "while"}:  # A chain of keys is vectorised only across the block.
            room = max(room, min(costs.LANES / size, 8 * room))
        if "while" in found:
            room = min(room, _MOST_LOOPING / size)
        return 2 ** int(math.log2(min(max(room, 1), options.block_steps)))

    def unpack(self, carry: Carry) -> tuple[Values, Values]:
        """The clock and the rest. What all replications share is kept once."""
        values = {
            name: self._as_batch(as_words(Batched(leaf)), 0) if name in self.varying else leaf[0]
            for name, leaf in zip(self.following, jax.tree.leaves(carry), strict=True)
        }
        return {name: values.pop(name) for name in self.stages.clock}, values

    def pack(self, values: Values, like: Carry) -> Carry:
        batches = (self.mover.fixed(values[name], x, True) for name, x in self.likes.items())
        leaves = [jnp.moveaxis(as_keys(x).array, self.mover.axis, 0) for x in batches]
        return jax.tree.unflatten(jax.tree.structure(like), leaves)

    def take(self, clock: Values, rest: Values, count: jax.Array) -> tuple[Values, Values]:
        """Take the first `count` steps of the block that starts at `clock`."""
        stages, mover = self.stages, self.mover
        clocks = self._clocks(clock, count)
        gains = Evaluator(0, self.length).evaluate(
            self.gains, self.constants | jax.tree.map(Batched, clocks)
        )
        draws = self._draw(gains)

        def move(i: jax.Array, rest: Values) -> Values:
            now = {
                name: _of_step(gains[name], i) if name in gains else self._drawn(draws[name], i)
                for name in stages.ahead
            }
            values = mover.evaluate(stages.move, self.constants | now | self._shaped(rest))
            moved = {
                name: mover.fixed(values[self.following[name]], self.likes[name], is_batch(old))
                for name, old in rest.items()
            }
            return self._shaped(moved, flat=True)

        moves = functools.partial(jax.lax.fori_loop, jnp.int32(0), count, move)
        rest = hints.as_one_kernel(moves, self._shaped(rest, flat=True), self.control)
        last = {name: _of_step(Batched(counts), count - 1) for name, counts in clocks.items()}
        return self._tick(last), self._shaped(rest)

    def _shaped(self, rest: Values, flat: bool = False) -> Values:
        """A matrix with short rows is carried flat, so that it is updated in full vectors."""

        def shaped(value: Any, like: Any) -> Any:
            if like.ndim < 2 or like.shape[-1] >= costs.LANES or isinstance(value, Words):
                return value
            return self.mover.reshaped(value, (like.size,) if flat else like.shape)

        return {name: shaped(value, self.likes[name]) for name, value in rest.items()}

    def _tick(self, clock: Values) -> Values:
        values = Evaluator(0, 1).evaluate(self.stages.tick, self.constants | clock)
        return {name: values[self.following[name]] for name in clock}

    def _clocks(self, clock: Values, count: jax.Array) -> Values:
        """The clock at each step. It stops at the last, as a later step's loop may be endless."""

        def tick(now: Values, i: jax.Array) -> tuple[Values, Values]:
            return self._tick(now), now

        steps = jnp.arange(self.length, dtype=jnp.int32)
        _, clocks = hints.as_one_kernel(lambda x: jax.lax.scan(tick, x, steps), clock, self.control)
        return {n: jnp.where(steps < count, x, x[0]) for n, x in clocks.items()}

    def _draw(self, gains: Values) -> Values:
        """The draws, with the steps and the replications flattened into one long batch."""

        def repeated(array: jax.Array) -> jax.Array:
            return jnp.moveaxis(jnp.repeat(array, len(self.keys), axis=0), 0, self.drawer.axis)

        keys = jnp.broadcast_to(self.keys[None], (self.length, len(self.keys)))
        inputs = {name: gains[name] for op in self.draws for name in op.inputs if name in gains}
        batches = {name: jax.tree.map(repeated, x) for name, x in inputs.items() if is_batch(x)}
        batches[self.key] = as_words(Batched(keys.reshape(-1)))
        # Fused into the draws, the index arithmetic of a repeat would keep them from vectorising.
        return self.drawer.evaluate(self.draws, inputs | compiling.stored(batches))

    def _drawn(self, draw: Any, i: jax.Array) -> Any:
        size, axis = len(self.keys), self.drawer.axis

        def part(array: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(
                array, i * size, size, axis % array.ndim, allow_negative_indices=False
            )

        return self._as_batch(jax.tree.map(part, draw), axis) if is_batch(draw) else draw

    def _as_batch(self, value: Any, axis: int) -> Any:
        """A batch of the replications, as the move takes it."""
        if isinstance(value, Words):
            return Words(*(self._as_batch(word, axis) for word in value))
        if len(self.keys) == 1:
            return value.array.squeeze(axis)
        return Batched(jnp.moveaxis(value.array, axis, self.mover.axis))


def _of_step(value: Any, i: jax.Array) -> Any:
    if isinstance(value, Words):
        return Words(*(_of_step(word, i) for word in value))
    if not isinstance(value, Batched):
        return value
    return jax.lax.dynamic_index_in_dim(value.array, i, 0, False, allow_negative_indices=False)


def _is_counter(leaf: Any) -> bool:
    return leaf.shape == () and jnp.issubdtype(leaf.dtype, jnp.signedinteger)


def _may_be_key(leaf: Any) -> bool:
    """Such a leaf may differ between replications from the start."""
    return leaf.dtype == jnp.uint32 or trees.is_key(leaf)
