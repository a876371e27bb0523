"""Types, and transforms that are pytrees."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar, dataclass_transform, runtime_checkable

import jax
import optax
from jax.tree_util import Partial

from sajax.core import trees

Params: TypeAlias = Any
"""Any pytree of floating-point arrays."""
Oracle: TypeAlias = Callable[..., Any]
"""`(params, key)` to a noisy scalar (a value oracle) or a pytree like `params` (an operator)."""
Schedule: TypeAlias = Callable[[Any], Any]
"""From the count of earlier steps to a gain, as in optax."""
Scalar: TypeAlias = Any
"""A number, concrete or traced."""
Transform: TypeAlias = optax.GradientTransformationExtraArgs

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Mark a field of a `pytree` class as structure, which is compiled in, and not data."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree, so that its numbers can be traced."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


class Rule(Protocol):
    """A `pytree` class that holds an algorithm's settings and has optax's two methods."""

    @property
    def init(self) -> Callable[..., Any]: ...

    @property
    def update(self) -> Callable[..., Any]: ...


class StepRule:
    """Marks a rule that turns gradients into moves."""


class ConstraintRule:
    """Marks a rule that corrects moves, and so is of no use before a `StepRule`."""


@runtime_checkable
class Bulky(Protocol):
    """A part of a state whose step is a long program. Drivers compile it as written, and fast."""

    @property
    def is_bulky(self) -> bool: ...


def as_transform(rule: Rule) -> Transform:
    """Export a rule as an optax transform that is also a pytree.

    A transform made of closures compiles anew each time it is built. This one has its gains as
    leaves, so new gains reuse the compiled code.
    """
    cls: Any = type(rule)
    return Transform(Partial(cls.init, rule), Partial(cls.update, rule))


def with_keywords(optimizer: Any) -> Transform:
    """The transform, taking any keywords. A plain one gets `key` if its `update` names that."""
    if (
        isinstance(optimizer, optax.GradientTransformationExtraArgs)
        or "key" not in inspect.signature(optimizer.update).parameters
    ):
        return optax.with_extra_args_support(optimizer)

    def update(updates: Params, state: Any, params: Params = None, **extra_args: Any) -> Any:
        named = {"key": extra_args["key"]} if "key" in extra_args else {}
        return optimizer.update(updates, state, params, **named)

    return Transform(optimizer.init, update)


@pytree
class _Chain:
    members: tuple[optax.GradientTransformation, ...]

    def init(self, params: Params) -> optax.OptState:
        return optax.chain(*self.members).init(params)

    def update(
        self, updates: Params, state: optax.OptState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, optax.OptState]:
        return optax.chain(*map(with_keywords, self.members)).update(
            updates, state, params, **extra_args
        )


def chain(*members: optax.GradientTransformation) -> Transform:
    """`optax.chain`, but a pytree: new gains in its sajax members compile nothing.

    >>> import sajax
    >>> optimizer = sajax.chain(sajax.robbins_monro(0.1), sajax.project_box(0.0, 1.0))
    """
    is_constrained = False
    for member in members:
        if is_constrained and trees.find(member, StepRule):
            raise ValueError(
                "A projection or a prox corrects a step, and before it would constrain nothing. "
                "Put it after the optimizer: `chain(robbins_monro(0.1), project_box(0, 1))`."
            )
        is_constrained |= bool(trees.find(member, ConstraintRule))
    return as_transform(_Chain(members))
