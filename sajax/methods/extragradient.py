"""Extragradient, plain and double-step."""

from collections.abc import Callable

import jax
import optax

from sajax.core import trees
from sajax.core.bounds import Bounds
from sajax.core.types import Params, Scalar, Schedule, Transform, chain, pytree
from sajax.methods.operator_method import Observe, operator_method, within, zero_unless_finite
from sajax.schedules import as_leaf_schedule
from sajax.transforms.constraints import project
from sajax.transforms.proximal import Prox, proximal
from sajax.transforms.steps import descend


@pytree
class _LookAhead:
    step: Transform

    def init(self, params: Params) -> optax.OptState:
        return self.step.init(params)

    def direction(
        self, observe: Observe, state: optax.OptState, params: Params, count: jax.Array
    ) -> tuple[Params, Params, optax.OptState]:
        here = observe(params, 0)
        usable = zero_unless_finite(trees.magnitude(here), here)
        updates, state = self.step.update(usable, state, params)
        return here, observe(optax.apply_updates(params, updates), 1), state


def extragradient(
    step_size: Scalar | Schedule,
    lookahead_step_size: Scalar | Schedule | None = None,
    *,
    bounds: Bounds | None = None,
    projection: Callable[[Params], Params] | None = None,
    prox: Prox | None = None,
) -> Transform:
    """Look ahead to `y = P(x - γ A(x))`, then step to `P(x - η A(y))`.

    It makes two independent observations a step. Call it as
    `update(None, state, params, operator_fn=A, key=key)`, first in any chain. Further keywords
    that `A` names are passed on to it. A step with an observation that is not finite takes it for
    0, and `sajax.status` reports it from then on.

    With noise and equal steps, the last iterate need not converge on a bilinear game. It does
    with a longer look-ahead, such as γ ∝ n^(-1/3) and η ∝ n^(-2/3).

    Args:
        step_size: η, as in `descend`.
        lookahead_step_size: γ, which should be below 1 / L for an operator that is L-Lipschitz.
            By default it is η.
        bounds: `(lower, upper)`, which no iterate or look-ahead leaves.
        projection: P for any other convex set, as in `project`.
        prox: P for a term that is not smooth, as in `proximal`. With `bounds` too, the term must
            be a sum over coordinates.

    >>> import jax, sajax
    >>> from sajax import problems
    >>> game = problems.rotation(sigma=0.1)
    >>> eta, gamma = sajax.power_schedule(1.0, 2 / 3), sajax.power_schedule(1.0, 1 / 3)
    >>> optimizer = sajax.extragradient(eta, gamma)
    >>> result = sajax.run(optimizer, game.operator, game.x0, jax.random.key(0), steps=1000)
    >>> result.observations, bool(game.squared_error(result.params) < 0.05)
    (2000, True)
    """
    if projection is not None and (bounds is not None or prox is not None):
        raise ValueError(
            "Give `projection` without `bounds` or `prox`: one after the other is not the nearest "
            "point of both. Write one `projection` or `prox` that covers them all."
        )

    def step(size: Schedule) -> Transform:
        members = [descend(size)]
        if prox is not None:
            members.append(proximal(prox, size))
        if projection is not None:
            members.append(project(projection))
        return chain(*members)

    eta = gamma = as_leaf_schedule("step_size", step_size)
    if lookahead_step_size is not None:
        gamma = as_leaf_schedule("lookahead_step_size", lookahead_step_size)
    return operator_method(
        "extragradient", _LookAhead(within(bounds, step(gamma))), step(eta), bounds
    )
