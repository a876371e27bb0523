"""Chain members that keep the iterates feasible. They stand after the step."""

from typing import Any

import optax

from sajax import arguments
from sajax.base import Params, Transform, as_transform, pytree
from sajax.bounds import Box, as_box


def _refuse_look_ahead(extra_args: dict[str, Any], name: str) -> None:
    if "operator_fn" in extra_args:
        raise ValueError(
            f"`{name}` cannot follow a method that calls the operator itself: it would leave the "
            "look-ahead unconstrained, which converges to a wrong point. Give that method "
            "`bounds=` or `projection=`."
        )


@pytree
class _ProjectBox:
    box: Box

    def init(self, params: Params) -> optax.EmptyState:
        self.box.check_start(params)
        return optax.EmptyState()

    def update(
        self, updates: Params, state: optax.EmptyState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, optax.EmptyState]:
        arguments.require_params(params, "project_box")
        _refuse_look_ahead(extra_args, "project_box")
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
