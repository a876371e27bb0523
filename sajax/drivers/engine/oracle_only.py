"""An oracle rewritten by itself, for a step that is too long to be worth rewriting as a whole."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import jaxprs
from sajax.core.computation import Computation
from sajax.drivers.engine import costs, hints, opening
from sajax.drivers.engine.batches import Batched, as_keys, as_words
from sajax.drivers.engine.evaluation import Evaluator
from sajax.drivers.engine.graph import Graph


def call(oracle: Computation, *args: Any) -> Any:
    """`oracle(*args)`, on a CPU. It takes `vmap`, and no derivative."""
    if not jaxprs.is_costly(jax.make_jaxpr(Computation.__call__)(oracle, *args)):
        return oracle(*args)
    graph = opening.trace(Computation.__call__, oracle, *args)
    leaves = jax.tree.leaves((oracle, args))
    results = _on_batch(graph, 1, [False] * len(leaves), leaves)
    return jax.tree.unflatten(jax.tree.structure(oracle.shapes(*args)), (x[0] for x in results))


def _on_batch(graph: Graph, size: int, flags: list[bool], leaves: list[Any]) -> list[jax.Array]:
    """The flagged leaves, and all results, have the batch first. A `vmap` only lengthens it."""
    evaluate = jax.custom_batching.custom_vmap(functools.partial(_evaluate, graph, size, flags))

    @evaluate.def_vmap
    def rule(outer: int, are_batched: list[Any], leaves: list[Any]) -> Any:
        def merged(leaf: Any, has_outer: bool, has_inner: bool) -> Any:
            if not (has_outer or has_inner):
                return leaf
            leaf = leaf if has_outer else leaf[None]
            leaf = leaf if has_inner else leaf[:, None]
            return jax.lax.collapse(jnp.broadcast_to(leaf, (outer, size, *leaf.shape[2:])), 0, 2)

        either = list(map(max, are_batched[0], flags))
        whole = list(map(merged, leaves, are_batched[0], flags))
        results = _on_batch(graph, outer * size, either, whole)
        return [x.reshape(outer, size, *x.shape[1:]) for x in results], [True] * len(results)

    return evaluate(leaves)


def _evaluate(graph: Graph, size: int, flags: list[bool], leaves: list[Any]) -> list[jax.Array]:
    axis = costs.best_axis(costs.gain_of_lanes(graph.operations), size)
    evaluator = Evaluator(axis, size, hints.Control.KERNELS)

    def as_input(leaf: Any, is_batched: bool) -> Any:
        if not is_batched or size == 1:
            return leaf[0] if is_batched else leaf
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), as_words(Batched(leaf)))

    def as_result(value: Any) -> jax.Array:
        if isinstance(value := as_keys(value), Batched):
            return jnp.moveaxis(value.array, axis, 0)
        return jnp.broadcast_to(value, (size, *jnp.shape(value)))

    return list(map(as_result, evaluator.call(graph, list(map(as_input, leaves, flags)))))
