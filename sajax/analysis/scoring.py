"""What comparisons and sweeps ask of a problem: the right oracle, and the error of a point."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax
import numpy as np

from sajax.analysis.curves import squared_errors
from sajax.core import validation
from sajax.core.types import Oracle, Params
from sajax.drivers.plan import Plan, plan_for

Error: TypeAlias = Literal["squared_error", "regret"] | Callable[[Any, Params], Any]
"""The squared distance from the solution, the objective's excess, or `(problem, params)` to any."""


def match(optimizer: Any, problem: Any) -> tuple[Oracle, Plan]:
    """The problem's oracle of the kind that an optimizer takes, and what its steps cost there."""
    validation.require_optimizer(optimizer)
    plan = plan_for(optimizer, validation.as_start(_part(problem, "x0")))
    return _part(problem, "value" if plan.keyword == "value_fn" else "operator"), plan


def scorer(problem: Any, error: Error) -> Callable[[Params], np.ndarray]:
    """From points with two leading axes to their errors. A problem that has none fails here."""
    if callable(error):
        measure = jax.vmap(jax.vmap(functools.partial(error, problem)))
        return lambda points: np.asarray(measure(points), np.float64).reshape(_leading(points))
    if error == "squared_error":
        return functools.partial(squared_errors, solution=_part(problem, "solution"))
    if error != "regret":
        raise ValueError(
            '`error` must be "squared_error", "regret" or a function `(problem, params)`, got '
            f"{error!r}."
        )
    _part(problem, "objective")
    return _part(problem, "regret")


def _leading(points: Params) -> tuple[int, ...]:
    return jax.tree.leaves(points)[0].shape[:2]


def _part(problem: Any, name: str) -> Any:
    part = getattr(problem, name, None)
    if part is None:
        raise ValueError(
            f"This needs a problem with `{name}`, and {problem!r} has none. See "
            "`sajax.problems.Problem`."
        )
    return part
