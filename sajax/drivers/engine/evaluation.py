"""Running a graph's operations on a batch, its loops and branches included.

Under `vmap` every member takes every branch. Here a branch that no member takes is skipped, and
the members that are only carried along keep no inner loop going.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import compiling, jaxprs
from sajax.drivers.engine import hints
from sajax.drivers.engine.batches import Batched, Batcher, Words, as_words, is_batch
from sajax.drivers.engine.graph import Graph, Operation, Values


@dataclasses.dataclass(frozen=True)
class Evaluator(Batcher):
    """Evaluates operations, with every batch along one axis.

    Attributes:
        active: For each member, whether a plain loop would be here. None if all would.
    """

    active: jax.Array | None = None

    def evaluate(self, operations: Sequence[Operation], values: Values) -> Values:
        """`values` and the results of the operations. Keys may come back as `Words`."""
        values = dict(values)
        for operation in operations:
            args = [values[name] for name in operation.inputs]
            apply = getattr(self, f"_{operation.kind}") if operation.parts else self.apply
            results = apply(operation, args)
            if hints.may_be_miscompiled(operation):
                results = compiling.stored(results)
            values |= zip(operation.outputs, results, strict=True)
        return values

    def fixed(self, value: Any, like: Any, batched: bool) -> Any:
        """A value in the one form that a loop can carry, or that each branch can give."""
        if isinstance(value := as_words(value), Words):
            word = jax.ShapeDtypeStruct(like.shape, jnp.uint32)
            return Words(*(self.fixed(each, word, batched) for each in value))
        value = jax.tree.map(lambda x: jnp.asarray(x, like.dtype), value)
        return Batched(self.spread(value, like.shape)) if batched else value

    def call(self, graph: Graph, args: list[Any]) -> list[Any]:
        return graph.call(args, self.evaluate)

    def _within(self, which: jax.Array | None) -> "Evaluator":
        return dataclasses.replace(self, active=which)

    def _where(self, which: jax.Array, new: Any, old: Any) -> Any:
        def select(new: jax.Array, old: jax.Array) -> jax.Array:
            spread = jax.lax.broadcast_in_dim(which, old.shape, [self.axis % old.ndim])
            return jax.lax.select(spread, new, old)

        return jax.tree.map(select, new, old)

    def _scan(self, operation: Operation, args: list[Any]) -> list[Any]:
        (body,), params = operation.parts, operation.equation.params
        fixed, start, rows = operation.scan_groups(list(map(as_words, args)))
        carried = operation.scan_groups(body.inputs)[1]
        batched = _batched_in(body, args, carried)
        fix = functools.partial(self._fixed_all, operation.results, [x in batched for x in carried])

        def loop(start: list[Any]) -> Any:
            def one_round(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
                results = self.call(body, fixed + carry + row)
                pairs = zip(results, params["jaxpr"].out_avals, strict=True)
                kept = [self.fixed(x, like, is_batch(x)) for x, like in pairs]
                return fix(results), kept[len(carry) :]

            order = {"length": params["length"], "reverse": params["reverse"]}
            carry, results = jax.lax.scan(one_round, start, self._rounds_first(rows), **order)
            return carry + self._rounds_first(results)

        return hints.as_one_kernel(loop, fix(start), self.control)

    def _rounds_first(self, rows: list[Any]) -> list[Any]:
        """Exchange the axis of a scan's rounds with that of a leading batch."""
        if self.axis:
            return rows
        return [jax.tree.map(lambda x: x.swapaxes(0, 1), x) if is_batch(x) else x for x in rows]

    def _while(self, operation: Operation, args: list[Any]) -> list[Any]:
        test, body = operation.parts
        for_test, for_body, start = operation.while_groups(list(map(as_words, args)))
        carried = body.inputs[len(for_body) :]
        batched = _batched_in(body, for_body + start, carried)
        flags = [*map(is_batch, for_test), *(name in batched for name in carried)]
        sources = [name for name, flag in zip(test.inputs, flags, strict=True) if flag]
        is_ragged = test.outputs[0] in test.downstream(sources)
        flags = [is_ragged or name in batched for name in carried]
        fix = functools.partial(self._fixed_all, operation.results, flags)

        def loop(start: list[Any]) -> Any:
            def tested(carry: list[Any], among: jax.Array | None) -> tuple[Any, list[Any]]:
                (goes_on,) = self._within(among).call(test, for_test + carry)
                goes_on = self.spread(goes_on, ()) if is_ragged else jnp.asarray(goes_on)
                if among is not None:
                    goes_on &= among if is_ragged else among.any()
                return goes_on, carry

            def again(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
                among, carry = state[0] if is_ragged else self.active, state[1]
                moved = fix(self._within(among).call(body, for_body + carry))
                return tested(self._where(state[0], moved, carry) if is_ragged else moved, among)

            return jax.lax.while_loop(lambda x: x[0].any(), again, tested(start, self.active))[1]

        return hints.as_one_kernel(loop, fix(start), self.control)

    def _cond(self, operation: Operation, args: list[Any]) -> list[Any]:
        index, *args = map(as_words, args)
        flags = [is_batch(index)] * len(operation.outputs)
        for branch in operation.parts:
            batched = _batched_in(branch, args, [])
            flags = [x or name in batched for x, name in zip(flags, branch.outputs, strict=True)]
        fix = functools.partial(self._fixed_all, operation.results, flags)
        if not is_batch(index):
            branches = [lambda part=part: fix(self.call(part, args)) for part in operation.parts]
            return jax.lax.switch(index, branches)

        def take(branch: Graph, which: jax.Array, results: list[Any]) -> list[Any]:
            return self._where(which, fix(self._within(which).call(branch, args)), results)

        results = fix([jax.lax.full(x.shape, 0, x.dtype) for x in operation.results])
        for i, written in enumerate(operation.equation.params["branches"]):
            which = (index.array == i) & (True if self.active is None else self.active)
            taken = functools.partial(take, operation.parts[i], which)
            if jaxprs.is_costly(written):
                results = jax.lax.cond(which.any(), taken, lambda results: results, results)
            else:
                results = taken(results)
        return results

    def _fixed_all(self, likes: list[Any], flags: list[bool], values: list[Any]) -> list[Any]:
        """The first of the values, one for each flag, as `fixed` has them."""
        return list(map(self.fixed, values, likes, flags))


def _batched_in(body: Graph, args: list[Any], carried: list[int]) -> set[int]:
    """All that is a batch in any round of a loop."""
    sources = [name for name, arg in zip(body.inputs, args, strict=True) if is_batch(arg)]
    following = dict(zip(carried, body.outputs, strict=False))
    return body.ever_downstream(following, sources)
