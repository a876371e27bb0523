"""Training a Flax NNX model without gradients. Flax is imported only when this is used."""

from collections.abc import Callable
from typing import Any

import jax

from sajax.core.types import Params
from sajax.estimators import gradients
from sajax.estimators.finite_difference import FiniteDifference

__all__ = ["value_and_grad"]


def value_and_grad(
    loss: Callable[..., Any], estimator: FiniteDifference, *, has_aux: bool = False, wrt: Any = None
) -> Callable[..., Any]:
    """Stands where `nnx.value_and_grad` stood, and only ever evaluates the loss.

    All the points of a step start from the model's own state, so they share their dropout masks,
    and a difference is not drowned by them. Then the model moves on by one call: its random streams
    advance once, and its batch statistics become the mean of what the points made of them.

    Args:
        loss: `(model, *args, **kwargs)` to a scalar, or with `has_aux` to a pair `(scalar, aux)`.
        estimator: From `sajax.finite_difference`.
        wrt: A filter for the variables to train. By default, `nnx.Param`.

    Returns:
        A function `(model, *args, key, step, **kwargs)`, which returns what that of
        `sajax.value_and_grad` does. Pass the optimizer's `step`, so that each draws new directions.
    """
    from flax import nnx

    def split(model: Any) -> Any:
        return nnx.split(model, nnx.Param if wrt is None else wrt, ...)

    def estimate(model: Any, *args: Any, key: Any, step: Any, **kwargs: Any) -> Any:
        graph, params, rest = split(model)
        leaves, structure = jax.tree.flatten(rest)

        def value(params: Params, key: jax.Array) -> Any:
            moved = nnx.merge(graph, params, rest, copy=True)
            result = loss(moved, *args, **kwargs)
            scalar, aux = result if has_aux else (result, None)
            # The mean of a number that no point has changed would round it.
            pairs = zip(jax.tree.leaves(split(moved)[2]), leaves, strict=True)
            return scalar, (aux, [None if new is old else new for new, old in pairs])

        count = step[...] if isinstance(step, nnx.Variable) else step
        both = gradients.value_and_grad(value, estimator, has_aux=True)
        (mean, (aux, changed)), gradient = both(params, key, count)
        pairs = zip(changed, leaves, strict=True)
        nnx.update(
            model,
            jax.tree.unflatten(structure, [old if new is None else new for new, old in pairs]),
        )
        return (mean, aux) if has_aux else mean, gradient

    return estimate
