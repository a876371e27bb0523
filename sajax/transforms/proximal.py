"""Proximal steps, for a term of the objective that is known exactly but is not smooth."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax

from sajax.core import precision, trees, validation
from sajax.core.types import (
    ConstraintRule,
    Params,
    Scalar,
    Schedule,
    Transform,
    as_transform,
    pytree,
)
from sajax.schedules import ByLeaf, as_schedule
from sajax.transforms.constraints import Activity, call_leniently, landing, refuse_look_ahead

Prox: TypeAlias = Callable[[Params, Scalar], Params]
"""`(x, η)` to the minimum over y of `g(y) + ‖y - x‖² / (2η)`."""

_MAGNIFICATION = 256.0
_LEVELS = 2


class ProximalState(NamedTuple):
    """The count of steps, what rounding has kept of the pull, and how often it hit a wall."""

    count: jax.Array  # type: ignore[assignment]
    residual: Params
    activity: Activity


@pytree
class _Proximal(ConstraintRule):
    prox: Prox
    step_size: Schedule

    def init(self, params: Params) -> ProximalState:
        residual = precision.working_zeros(params)
        return ProximalState(jnp.zeros((), jnp.int32), residual, Activity.start())

    def update(
        self, updates: Params, state: ProximalState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, ProximalState]:
        validation.require_params(params, "proximal")
        refuse_look_ahead(extra_args, "proximal")
        step_size = jnp.asarray(self.step_size(state.count), precision.widest_dtype(params))
        free = landing(updates, params)
        target = call_leniently(self.prox, free, step_size)
        pull = self._pull(free, target, step_size)
        rounded = trees.cast_like(free, params)
        pull, residual = precision.compensate_tree(rounded, pull, state.residual)
        updates = jax.tree.map(_update_to, landing(pull, rounded), target, params)
        # A pull that a longer step does not lengthen has ended at a constraint or a kink.
        farther = call_leniently(self.prox, free, _MAGNIFICATION * step_size)
        held = jax.tree.map(lambda x, to, far: jnp.where(far == to, to, x), free, target, farther)
        activity = state.activity.after(free, held)
        return updates, ProximalState(optax.safe_increment(state.count), residual, activity)

    def _pull(self, point: Params, target: Params, step_size: jax.Array) -> Params:
        """`target - point`, to well below the spacing of the floats.

        Late in a run the prox moves a point by less than that spacing, and the term would drop
        out of the problem. A longer step, scaled back, shows the digits that were lost. It is
        believed only where it agrees with the shorter one up to rounding.
        """
        pull = optax.tree.sub(target, point)
        for level in range(1, _LEVELS + 1):
            farther = call_leniently(self.prox, point, _MAGNIFICATION**level * step_size)
            pull = jax.tree.map(functools.partial(_refine, level), pull, point, farther)
        return pull


def _refine(level: int, coarse: jax.Array, point: jax.Array, farther: jax.Array) -> jax.Array:
    fine = (farther - point) / _MAGNIFICATION**level
    rounding = 2 * precision.epsilon(point) * jnp.abs(point) / _MAGNIFICATION ** (level - 1)
    return jnp.where(jnp.abs(fine - coarse) <= rounding, fine, coarse)


def _update_to(reached: jax.Array, target: jax.Array, leaf: Any) -> jax.Array:
    exact = jnp.where(target == 0, target, reached)  # No residual may spoil a zero.
    return (exact - precision.widen(leaf)).astype(jnp.result_type(leaf))


def proximal(prox: Prox, step_size: Scalar | Schedule) -> Transform:
    """Change the updates, so that each new iterate is `prox(params + updates, η)`.

    After a gradient step on f with the same η, it minimises f + g. Rounding is compensated, which
    takes three calls of `prox` a step. For a constraint, use `project`.

    Args:
        prox: `(x, η)` to the minimum over y of `g(y) + ‖y - x‖² / (2η)`, such as `prox_l1(λ)`.
        step_size: η, a number or a schedule: that of the step which it follows.

    >>> import sajax
    >>> eta = sajax.power_schedule(0.1, 0.6)
    >>> sparse_spsa = sajax.chain(sajax.spsa(eta, 0.1), sajax.proximal(sajax.prox_l1(0.5), eta))
    """
    if not callable(prox):
        raise TypeError(
            "`prox` must be a function `(params, step_size)`, such as `sajax.prox_l1(0.1)`, got "
            f"{prox!r}."
        )
    if isinstance(step_size, ByLeaf):
        raise TypeError("A prox takes one `step_size` for all leaves.")
    return as_transform(_Proximal(prox, as_schedule("step_size", step_size)))


@pytree
class _SoftThreshold:
    strength: Any

    def __call__(self, params: Params, step_size: Scalar) -> Params:
        def shrink(leaf: Any, strength: Any) -> jax.Array:
            dtype = jnp.result_type(leaf)
            strength = jnp.asarray(trees.broadcast_like(strength, leaf, "strength"), dtype)
            threshold = jnp.asarray(step_size, dtype) * strength
            return leaf - jnp.clip(leaf, -threshold, threshold)

        return jax.tree.map(shrink, params, trees.spread(self.strength, params, "strength"))


def prox_l1(strength: Any) -> Prox:
    """The prox of `g(x) = λ ‖x‖₁`, which moves each entry ηλ towards 0 and stops there.

    Args:
        strength: λ, a number or an array; or a pytree of these, one for each leaf.

    >>> import jax.numpy as jnp, sajax
    >>> sajax.prox_l1(2.0)(jnp.array([3.0, 0.5, -2.0]), 0.5).tolist()
    [2.0, 0.0, -1.0]
    """
    return _SoftThreshold(
        trees.map_arrays(lambda x: validation.non_negative("strength", x), strength)
    )
