"""The step itself, and a watch on the gradients that go into it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax import precision, trees
from sajax.base import Params, Scalar, Schedule, Transform, as_transform, pytree
from sajax.health import Health
from sajax.schedules import as_schedule


class DescendState(NamedTuple):
    """The count of steps, and what rounding has kept out of the parameters so far."""

    count: jax.Array  # type: ignore[assignment]
    residual: Params


@pytree
class _Descend:
    step_size: Schedule

    def init(self, params: Params) -> DescendState:
        return DescendState(jnp.zeros((), jnp.int32), precision.working_zeros(params))

    def update(
        self, updates: Params, state: DescendState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, DescendState]:
        _require_gradients(updates)
        step_size = self.step_size(state.count)
        steps = jax.tree.map(
            lambda g, r: -jnp.asarray(step_size, r.dtype) * jnp.asarray(g, r.dtype),
            updates,
            state.residual,
        )
        count = optax.safe_increment(state.count)
        if params is None:
            return trees.cast_like(steps, updates), state._replace(count=count)
        steps, residual = precision.compensate_tree(params, steps, state.residual)
        return steps, DescendState(count, residual)


def descend(step_size: Scalar | Schedule) -> Transform:
    """Turn a gradient g into the update `-step_size * g`, with compensated rounding.

    Given `params`, it carries what each addition to them loses into the next update. So steps
    far below the spacing of their floats still add up, in float32 and in bfloat16.

    >>> import optax, sajax
    >>> compensated_adam = optax.chain(optax.scale_by_adam(), sajax.descend(1e-3))
    """
    return as_transform(_Descend(as_schedule("step_size", step_size)))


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


def _require_gradients(updates: Params) -> None:
    if updates is None:
        raise TypeError(
            "This method is given its observations: call `update(oracle(params, key), state, "
            "params)`. Only methods that call the oracle themselves take None."
        )
