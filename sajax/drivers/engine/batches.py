"""Running a graph's operations on a batch whose axis stays where it is put.

XLA vectorises the last axis of an array, so that is where a batch of short vectors belongs.
`vmap` moves it to the front at every broadcast, so the commonest operations are batched here.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import compiling
from sajax.core.validation import GENERATOR
from sajax.drivers.engine import draws, hints
from sajax.drivers.engine.graph import Name, Operation
from sajax.drivers.engine.primitives import BROADCASTING, REARRANGING, SELF_CONTAINED


class Batch(NamedTuple):
    """A value with a batch axis. Values that are not wrapped are the same for the whole batch."""

    array: jax.Array


class _Words(NamedTuple):
    """Keys as their two words. A real key array would have those on its last axis."""

    first: Any
    second: Any


def evaluate(
    operations: Sequence[Operation], values: dict[Name, Any], axis: int
) -> dict[Name, Any]:
    """`values` and the results of the operations, with every batch along `axis`, 0 or -1."""
    values = dict(values)
    for operation in operations:
        args = [values[name] for name in operation.inputs]
        batched = jax.tree.leaves([arg for arg in args if isinstance(arg, Batch | _Words)])
        if batched:
            results = _Batcher(axis, batched[0].shape[axis]).apply(operation, args)
        else:
            results = operation.apply(*args)
        if hints.may_be_miscompiled(operation):
            results = compiling.stored(results)
        values |= zip(operation.outputs, results, strict=True)
    return {name: _as_keys(value) for name, value in values.items()}


def _as_keys(value: Any) -> Any:
    if not isinstance(value, _Words):
        return value
    words = jnp.stack(jax.tree.leaves(value), axis=-1)
    return Batch(jax.random.wrap_key_data(words, impl=GENERATOR))


@dataclasses.dataclass(frozen=True)
class _Batcher:
    axis: int
    size: int

    def apply(self, operation: Operation, args: list[Any]) -> list[Any]:
        kind, first = operation.kind, args[0]
        if kind in ("random_fold_in", "random_split", "random_bits") and _is_default(operation):
            return [self._random(operation, *args)]
        if isinstance(first, _Words) and kind in REARRANGING and len(args) == 1:
            return list(map(_Words, *(self.apply(operation, [word]) for word in first)))
        args = list(map(_as_keys, args))
        if kind in BROADCASTING:
            return [Batch(*operation.apply(*(self._spread(x, operation.shape) for x in args)))]
        if kind == "broadcast_in_dim":
            dimensions = operation.equation.params["broadcast_dimensions"]
            return [Batch(self._spread(first, operation.shape, dimensions))]
        if kind == "reshape" and operation.equation.params["dimensions"] is None:
            return [Batch(first.array.reshape(self._with_batch(operation.shape, self.size)))]
        if kind in ("concatenate", "stack"):
            params = operation.equation.params
            axis = params["axis" if kind == "stack" else "dimension"] + (self.axis == 0)
            shapes = (var.aval.shape for var in operation.equation.invars)  # type: ignore[attr-defined]
            return [Batch(getattr(jnp, kind)(list(map(self._spread, args, shapes)), axis))]
        if kind == "erf_inv" and first.array.dtype == jnp.float32:
            return [Batch(draws.erf_inv(first.array))]
        return self._vmap(operation, args)

    def _vmap(self, operation: Operation, args: list[Any]) -> list[Any]:
        axes = tuple(self.axis if isinstance(arg, Batch) else None for arg in args)
        arrays = [arg.array if isinstance(arg, Batch) else arg for arg in args]
        if operation.kind in SELF_CONTAINED and len(operation.outputs) == 1:
            return list(map(Batch, jax.vmap(operation.apply, axes, self.axis)(*arrays)))
        # Some results are the same for the whole batch, and Equinox's `error_if` relies on that.
        varies: list[bool] = []

        def apply(*args: Any) -> list[Any]:
            results = operation.apply(*args)
            _note_batched(varies, results, args[axes.index(self.axis)])
            return results

        return [
            Batch(result) if batched else jnp.take(result, 0, self.axis)
            for result, batched in zip(
                jax.vmap(apply, axes, self.axis)(*arrays), varies, strict=True
            )
        ]

    def _with_batch(self, others: Sequence[int], batch: int) -> tuple[int, ...]:
        return (batch, *others) if self.axis == 0 else (*others, batch)

    def _spread(self, value: Any, shape: tuple[int, ...], axes: Sequence[int] | None = None) -> Any:
        """Broadcast a value to a batch of `shape`. Its axes become `axes`, or the leading ones."""
        batched = isinstance(value, Batch)
        array = value.array if batched else value
        axes = range(jnp.ndim(array) - batched) if axes is None else axes
        axes = [axis + (self.axis == 0) for axis in axes]
        if batched:
            axes = self._with_batch(axes, self.axis % (len(shape) + 1))
        return jax.lax.broadcast_in_dim(array, self._with_batch(shape, self.size), axes)

    def _random(self, operation: Operation, keys: Any, data: Any = None) -> Any:
        """Each of the three primitives hashes counters under a key."""
        shape, params = operation.shape, operation.equation.params
        key_shape = operation.operand.shape
        words = keys if isinstance(keys, _Words) else _words(keys)
        if math.prod(shape) > 2 * math.prod(key_shape):
            words = compiling.stored(words)  # Or XLA derives a key for each counter.
        if data is None:
            indices = jax.lax.iota(jnp.uint32, math.prod(params["shape"])).reshape(params["shape"])
            counters = self._spread(indices, shape, range(len(key_shape), len(shape)))
        else:
            counters = self._spread(data, shape).astype(jnp.uint32)
        high, low = draws.threefry(*(self._spread(word, shape) for word in words), counters)
        if operation.kind != "random_bits":
            return _Words(Batch(high), Batch(low))
        if params["bit_width"] == 64:
            return Batch((high.astype(jnp.uint64) << 32) | low.astype(jnp.uint64))
        # Stored, because one consumer that XLA cannot vectorise would slow down the whole hash.
        return Batch(compiling.stored((high ^ low).astype(f"uint{params['bit_width']}")))


def _note_batched(flags: list[bool], values: list[Any], batched_value: Any) -> None:
    """Under `vmap`, add to `flags` whether each of the values is batched."""
    probe = jax.custom_batching.custom_vmap(lambda *_: ())

    @probe.def_vmap
    def rule(size: int, are_batched: list[Any], *_: Any) -> tuple[tuple[()], tuple[()]]:
        flags.extend(are_batched[0])
        return (), ()

    probe(values, batched_value)  # The rule runs only if something is batched.


def _is_default(operation: Operation) -> bool:
    """Whether a random primitive uses JAX's default generator, in its default form."""
    with operation.equation.ctx.manager:
        partitionable = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    return partitionable and operation.operand.dtype == _default_key_dtype()


@functools.cache
def _default_key_dtype() -> Any:
    return jax.eval_shape(lambda: jax.random.key(0, impl=GENERATOR)).dtype


def _words(keys: Any) -> _Words:
    return _Words(
        *(jax.tree.map(lambda k, i=i: jax.random.key_data(k)[..., i], keys) for i in (0, 1))
    )
