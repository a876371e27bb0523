"""Running one operation on a batch whose axis stays where it is put.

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
from sajax.drivers.engine import draws, forms
from sajax.drivers.engine.graph import Operation
from sajax.drivers.engine.hints import Control
from sajax.drivers.engine.primitives import BROADCASTING, HASHING, REARRANGING, SELF_CONTAINED

_MOST_SHARED_TERMS = 2**10


class Batched(NamedTuple):
    """A value with a batch axis. Values that are not wrapped are the same for the whole batch."""

    array: jax.Array


class Words(NamedTuple):
    """Keys as their two words. A real key array would have those on its last axis."""

    first: Any
    second: Any


def is_batch(value: Any) -> bool:
    return isinstance(value.first if isinstance(value, Words) else value, Batched)


def as_words(value: Any) -> Any:
    """Any value, with keys of the default generator taken apart."""
    if not draws.is_default_key(value.array if isinstance(value, Batched) else value):
        return value
    return Words(
        *(jax.tree.map(lambda k, i=i: jax.random.key_data(k)[..., i], value) for i in (0, 1))
    )


def as_keys(value: Any) -> Any:
    if not isinstance(value, Words):
        return value
    return jax.tree.map(
        lambda *words: jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl=GENERATOR), *value
    )


@dataclasses.dataclass(frozen=True)
class Batcher:
    """Applies operations to values of which some are batches of `size` along `axis`, 0 or -1."""

    axis: int
    size: int
    control: Control = Control.NONE

    def apply(self, operation: Operation, args: list[Any]) -> list[Any]:
        kind = operation.kind
        if kind in HASHING and _is_default(operation):
            return [self._hash(operation, as_words(args[0]), *args[1:])]
        if kind in {"select_n", *REARRANGING} and draws.is_default_key(operation.results[0]):
            args = list(map(as_words, args))
            halves = ([x[i] if isinstance(x, Words) else x for x in args] for i in (0, 1))
            return list(map(Words, *(self._on_arrays(operation, half) for half in halves)))
        args = list(map(as_keys, args))
        if kind == "erf_inv" and operation.operands[0].dtype == jnp.float32:
            return [jax.tree.map(draws.erf_inv, args[0])]
        return self._on_arrays(operation, args)

    def spread(self, value: Any, shape: tuple[int, ...], axes: Sequence[int] | None = None) -> Any:
        """Broadcast a value to a batch of `shape`. Its axes become `axes`, or the leading ones."""
        batched = isinstance(value, Batched)
        array = value.array if batched else value
        axes = range(jnp.ndim(array) - batched) if axes is None else axes
        axes = [self._moved(axis) for axis in axes]
        if batched:
            axes = self._with_batch(axes, self.axis % (len(shape) + 1))
        return jax.lax.broadcast_in_dim(array, self._with_batch(shape, self.size), axes)

    def _on_arrays(self, operation: Operation, args: list[Any]) -> list[Any]:
        kind, params = operation.kind, operation.equation.params
        if kind in forms.REDUCTIONS:
            return [self._reduced(kind, args[0], params["axes"])]
        if not any(map(is_batch, args)):
            return (self._form(operation) or operation.apply)(*args)
        if kind in BROADCASTING:
            return [Batched(*operation.apply(*(self.spread(x, operation.shape) for x in args)))]
        if kind == "broadcast_in_dim":
            return [Batched(self.spread(args[0], operation.shape, params["broadcast_dimensions"]))]
        if kind == "reshape" and params["dimensions"] is None:
            return [self.reshaped(args[0], operation.shape)]
        if kind in ("concatenate", "stack"):
            axis = self._moved(params["axis" if kind == "stack" else "dimension"])
            parts = [self.spread(x, y.shape) for x, y in zip(args, operation.operands, strict=True)]
            return [Batched(getattr(jnp, kind)(parts, axis))]
        if kind == "dot_general" and self.axis:
            sizes = forms.product_sizes(operation.equation)
            # A matrix that all members share makes one large product, which suits a library.
            is_apt = all(map(is_batch, args)) or math.prod(sizes) <= _MOST_SHARED_TERMS
            if is_apt and sizes[1] <= forms.MOST_WRITTEN_TERMS:
                return [self._product(operation, *args)]
        return self._vmap(operation, args)

    def _form(self, operation: Operation) -> Any:
        return forms.form_of(operation.equation, self.control is Control.OPTIONS)

    def _vmap(self, operation: Operation, args: list[Any]) -> list[Any]:
        axes = tuple(self.axis if isinstance(arg, Batched) else None for arg in args)
        arrays = [arg.array if isinstance(arg, Batched) else arg for arg in args]
        if operation.kind == "sort" and (form := self._form(operation)):
            return list(map(Batched, jax.vmap(form, axes, self.axis)(*arrays)))
        if operation.kind in SELF_CONTAINED and len(operation.outputs) == 1:
            return list(map(Batched, jax.vmap(operation.apply, axes, self.axis)(*arrays)))
        # Some results are the same for the whole batch, and Equinox's `error_if` relies on that.
        varies: list[bool] = []

        def apply(*args: Any) -> list[Any]:
            results = operation.apply(*args)
            _note_batched(varies, results, args[axes.index(self.axis)])
            return results

        return [
            Batched(result) if batched else jnp.take(result, 0, self.axis)
            for result, batched in zip(
                jax.vmap(apply, axes, self.axis)(*arrays), varies, strict=True
            )
        ]

    def _moved(self, axis: int) -> int:
        return axis + (self.axis == 0)

    def _with_batch(self, others: Sequence[int], batch: int) -> tuple[int, ...]:
        return (batch, *others) if self.axis == 0 else (*others, batch)

    def reshaped(self, value: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(value, Batched):
            return jnp.reshape(value, shape)
        return Batched(value.array.reshape(self._with_batch(shape, self.size)))

    def _product(self, operation: Operation, *factors: Any) -> Batched:
        """A product as a sum of terms. A library would take the members one at a time."""
        summed, paired = operation.equation.params["dimension_numbers"]
        dtype = operation.results[0].dtype
        arrays = [x.array if is_batch(x) else jnp.expand_dims(x, -1) for x in factors]
        stored = compiling.stored([array.astype(dtype) for array in arrays])
        first, second = map(functools.partial(forms.grouped, kept=1), stored, paired, summed)
        terms = first[:, :, :, None] * second[:, :, None]
        return self.reshaped(self._reduced("reduce_sum", Batched(terms), [1]), operation.shape)

    def _reduced(self, kind: str, terms: Any, axes: Sequence[int]) -> Any:
        in_place = self.control is Control.OPTIONS
        if not isinstance(terms, Batched):
            return forms.reduced(kind, jnp.asarray(terms), axes, in_place)
        # Fused into what follows, as newer XLA would have it, the reduction is not vectorised.
        total = forms.reduced(kind, terms.array, list(map(self._moved, axes)), in_place)
        return Batched(compiling.stored(total))

    def _hash(self, operation: Operation, words: Words, data: Any = None) -> Any:
        """Each of the three primitives hashes counters under a key."""
        params, key_shape = operation.equation.params, operation.operands[0].shape
        count = math.prod(params.get("shape", ()))
        if count > 2:
            words = compiling.stored(words)  # Or XLA derives a key for each counter.
        if data is None:  # On one axis, however short the last one of the result is.
            shape, axes = (*key_shape, count), [len(key_shape)]
            data = jax.lax.iota(jnp.uint32, count)
        else:
            shape, axes = operation.shape, None
        batched = is_batch(words) or is_batch(data)
        spread = self.spread if batched else _broadcast
        counters = spread(data, shape, axes).astype(jnp.uint32)
        high, low = draws.threefry(*(spread(word, shape) for word in words), counters)

        def result(array: jax.Array) -> Any:
            return self.reshaped(Batched(array) if batched else array, operation.shape)

        if operation.kind != "random_bits":
            return Words(*map(result, draws.stored_together(high, low)))
        if params["bit_width"] == 64:
            return result((high.astype(jnp.uint64) << 32) | low.astype(jnp.uint64))
        # Stored, because one consumer that XLA cannot vectorise would slow down the whole hash.
        return result(compiling.stored((high ^ low).astype(f"uint{params['bit_width']}")))


def _broadcast(value: Any, shape: tuple[int, ...], axes: Sequence[int] | None = None) -> jax.Array:
    return jax.lax.broadcast_in_dim(value, shape, range(jnp.ndim(value)) if axes is None else axes)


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
    return partitionable and draws.is_default_key(operation.operands[0])
