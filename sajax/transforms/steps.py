"""The step itself, and a watch on the gradients that go into it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, trees
from sajax.core.health import Health
from sajax.core.types import Params, Scalar, Schedule, StepRule, Transform, as_transform, pytree
from sajax.schedules import as_leaf_schedule


class DescendState(NamedTuple):
    """The count of steps, and what rounding has kept out of the parameters so far.

    With None for that, steps are dithered, which takes no memory.
    """

    count: jax.Array  # type: ignore[assignment]
    residual: Params


@pytree
class _Descend(StepRule):
    step_size: Schedule

    def init(self, params: Params) -> DescendState:
        return DescendState(jnp.zeros((), jnp.int32), precision.working_zeros(params))

    def update(
        self, updates: Params, state: DescendState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, DescendState]:
        _require_gradients(updates)
        like = precision.working_zeros(updates) if state.residual is None else state.residual
        _require_same_shapes(updates, like)
        sizes = trees.spread(self.step_size(state.count), like, "step_size")

        def step(gradient: Any, like: jax.Array, step_size: Any) -> jax.Array:
            size = trees.broadcast_like(jnp.asarray(step_size, like.dtype), like, "step_size")
            return -size * jnp.asarray(gradient, like.dtype)

        steps = jax.tree.map(step, updates, like, sizes)
        count = optax.safe_increment(state.count)
        if params is None:
            return trees.cast_like(steps, updates), state._replace(count=count)
        if state.residual is None:
            rounded = jax.tree.map(functools.partial(precision.dither, count), params, steps)
            return rounded, DescendState(count, None)
        steps, residual = precision.compensate_tree(params, steps, state.residual)
        return steps, DescendState(count, residual)


def descend(step_size: Scalar | Schedule) -> Transform:
    """Turn a gradient g into the update `-step_size * g`, with compensated rounding.

    Given `params`, it carries what each addition to them loses into the next update. So steps
    far below the spacing of their floats still add up, in float32 and in bfloat16. Inside
    `zeroth_order`, above 131,072 parameters, it saves that memory and is right on average.

    Args:
        step_size: A number, an array or a schedule; or a pytree of these, one for each leaf.

    >>> import optax, sajax
    >>> compensated_adam = optax.chain(optax.scale_by_adam(), sajax.descend(1e-3))
    """
    return as_transform(_Descend(as_leaf_schedule("step_size", step_size)))


@pytree
class _Watch:
    def init(self, params: Params) -> Health:
        return Health.start()

    def update(
        self, updates: Params, state: Health, params: Params = None, **extra_args: Any
    ) -> tuple[Params, Health]:
        _require_gradients(updates)
        return updates, state.after(trees.magnitude(updates))


def watch() -> Transform:
    """Pass gradients on unchanged, and tell `sajax.status` if they diverge or are not finite.

    >>> import optax, sajax
    >>> watched_adam = optax.chain(sajax.watch(), optax.adam(1e-3))
    """
    return as_transform(_Watch())


def _require_same_shapes(updates: Params, params: Params) -> None:
    """Or a scalar that was passed for a gradient would be broadcast without a word."""
    given, wanted = (jax.tree.map(jnp.shape, tree) for tree in (updates, params))
    if given != wanted:
        raise ValueError(
            f"`update` takes a gradient or an operator like the parameters, of shape {wanted}, got "
            f"{given}. For an objective, pass `jax.grad` of it."
        )


def _require_gradients(updates: Params) -> None:
    if updates is None:
        raise TypeError(
            "This method is given its observations: call `update(oracle(params, key), state, "
            "params)`. Only methods that call the oracle themselves take None."
        )
