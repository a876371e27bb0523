"""Chain members that keep the iterates feasible. They stand after the step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, trees, validation
from sajax.core.bounds import Box, as_box
from sajax.core.types import ConstraintRule, Params, Transform, as_transform, pytree


def refuse_look_ahead(extra_args: dict[str, Any], name: str) -> None:
    """Refuse to constrain a method whose observations would escape the constraint."""
    if "operator_fn" in extra_args:
        raise ValueError(
            f"`{name}` cannot follow a method that calls the operator itself: it would leave the "
            "look-ahead unconstrained, which converges to a wrong point. Give that method "
            "`bounds=`, or give `extragradient` its `projection=` or `prox=`."
        )


def landing(updates: Params, params: Params) -> Params:
    """Where `optax.apply_updates` will land, in the working dtypes."""

    def land(update: Any, leaf: Any) -> jax.Array:
        start = precision.widen(leaf)
        return precision.round_like(start + jnp.asarray(update, start.dtype), leaf)

    return jax.tree.map(land, updates, params)


def confine(updates: Params, params: Params, lower: Params, upper: Params) -> Params:
    """Cut `updates` short, to land between limits that are in the working dtypes."""
    return Box((lower, upper), (lower, upper)).confine(updates, params)


def call_leniently(function: Callable[..., Params], point: Params, *args: Any) -> Params:
    """Call a projection or a prox, and return its result in the dtypes of `point`."""
    # Those of optax mix integers with floats, which strict promotion would refuse.
    with jax.numpy_dtype_promotion("standard"):
        result = function(point, *args)
    if jax.tree.map(jnp.shape, result) != jax.tree.map(jnp.shape, point):
        raise ValueError(
            "A `projection` or a `prox` must return a pytree like the parameters, of shape "
            f"{jax.tree.map(jnp.shape, point)}, got {jax.tree.map(jnp.shape, result)}."
        )
    return trees.cast_like(result, point)


class Activity(NamedTuple):
    """The count of steps, and the share of the recent ones that a constraint cut short.

    The iterates alone do not show a curved boundary, and an interval has to know of it.
    """

    count: jax.Array  # type: ignore[assignment]
    share: jax.Array

    @classmethod
    def start(cls) -> "Activity":
        return cls(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32))

    def after(self, free: Params, held: Params) -> "Activity":
        """Take in a step that led to `free`, and that the constraint moved on to `held`."""

        def is_moved(x: jax.Array, to: jax.Array) -> jax.Array:
            return jnp.any(jnp.abs(to - x) > 4 * precision.epsilon(x) * jnp.abs(x))

        moved = jnp.array(jax.tree.leaves(jax.tree.map(is_moved, free, held)), bool).any()
        fraction = 3 / (self.count.astype(jnp.float32) + 3)  # Weights j², so that the start fades.
        share = self.share + fraction * (moved.astype(jnp.float32) - self.share)
        return Activity(optax.safe_increment(self.count), share)


@pytree
class _ProjectBox(ConstraintRule):
    box: Box

    def init(self, params: Params) -> optax.EmptyState:
        self.box.check_start(params)
        return optax.EmptyState()

    def update(
        self, updates: Params, state: optax.EmptyState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, optax.EmptyState]:
        validation.require_params(params, "project_box")
        refuse_look_ahead(extra_args, "project_box")
        return self.box.confine(updates, params), state


def project_box(lower: Any, upper: Any) -> Transform:
    """Cut the updates short, so that the iterates stay in a box, rounding included.

    It constrains iterates only. To keep a method's probes inside too, give the method `bounds`.

    Args:
        lower: A number, an array, or a pytree like the parameters. None is no limit.
        upper: Likewise.

    >>> import optax, sajax
    >>> optimizer = optax.chain(optax.adam(1e-2), sajax.project_box(0.0, 1.0))
    """
    box = as_box((lower, upper))
    assert box is not None
    return as_transform(_ProjectBox(box))


@pytree
class _Project(ConstraintRule):
    projection: Callable[[Params], Params]

    def init(self, params: Params) -> Activity:
        return Activity.start()

    def update(
        self, updates: Params, state: Activity, params: Params = None, **extra_args: Any
    ) -> tuple[Params, Activity]:
        validation.require_params(params, "project")
        refuse_look_ahead(extra_args, "project")
        free = landing(updates, params)
        target = call_leniently(self.projection, free)
        # Each coordinate goes at least as far as the projection took it, so rounding errs inward.
        lower = jax.tree.map(lambda x, to: jnp.where(to <= x, -jnp.inf, to), free, target)
        upper = jax.tree.map(lambda x, to: jnp.where(to >= x, jnp.inf, to), free, target)
        return confine(updates, params, lower, upper), state.after(free, target)


def project(projection: Callable[[Params], Params]) -> Transform:
    """Change the updates, so that each new iterate is `projection(params + updates)`.

    It stands after the step, and constrains iterates only. The start need not be in the set.

    Args:
        projection: From parameters to the nearest point of a set: any of `optax.projections`,
            with its other arguments bound by `functools.partial`.

    >>> import jax.numpy as jnp, optax, sajax
    >>> onto_simplex = sajax.project(optax.projections.projection_simplex)
    >>> optimizer, x = sajax.chain(sajax.robbins_monro(1.0), onto_simplex), jnp.array([0.5, 0.5])
    >>> updates, _ = optimizer.update(jnp.array([0.5, 0.0]), optimizer.init(x), x)
    >>> optax.apply_updates(x, updates).tolist()
    [0.25, 0.75]
    """
    if not callable(projection):
        raise TypeError(
            "`projection` must be a function of the parameters, such as "
            f"`optax.projections.projection_simplex`, got {projection!r}."
        )
    return as_transform(_Project(projection))
