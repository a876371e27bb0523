"""Step sizes and widths as functions of the count of earlier steps."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from sajax.core import trees, validation
from sajax.core.types import Scalar, Schedule, pytree


@pytree
class Constant:
    value: Scalar

    def __call__(self, count: Any) -> Scalar:
        return self.value


@pytree
class PowerSchedule:
    scale: Scalar
    exponent: Scalar
    offset: Scalar

    def __call__(self, count: Any) -> jax.Array:
        # Floats throughout: integers overflow near the end of int32, and sooner under a power.
        n, scale, exponent, offset = (
            jnp.asarray(x, float) for x in (count, self.scale, self.exponent, self.offset)
        )
        return scale * (n + 1 + offset) ** -exponent


def power_schedule(scale: Scalar, exponent: Scalar, offset: Scalar = 0) -> Schedule:
    """The schedule `scale / (count + 1 + offset)**exponent`, where `count` starts at 0.

    As a step size, with an exponent in (1/2, 1], it meets the conditions of Robbins and Monro:
    the steps sum to infinity and their squares do not.

    Args:
        scale: The first value, if `offset` is 0.
        exponent: The rate of decay.
        offset: Damps the first values, and leaves the late ones almost as they are.

    >>> import sajax
    >>> float(sajax.power_schedule(1.0, 0.5)(3))
    0.5
    """
    return PowerSchedule(
        validation.positive("scale", scale),
        validation.finite("exponent", exponent),
        validation.non_negative("offset", offset),
    )


@pytree
class ByLeaf:
    """A schedule whose value is a pytree: a prefix of the parameters."""

    schedules: Any

    def __call__(self, count: Any) -> Any:
        return jax.tree.map(lambda schedule: schedule(count), self.schedules, is_leaf=callable)


def as_leaf_schedule(name: str, gain: Any) -> Schedule:
    """`as_schedule`, for a gain that may be a pytree of numbers, arrays and schedules."""
    schedules = trees.map_arrays(functools.partial(as_schedule, name), gain, is_leaf=callable)
    if not jax.tree.leaves(schedules, is_leaf=callable):
        raise TypeError(f"`{name}` must be a number or a schedule, got {gain!r}.")
    return schedules if callable(schedules) else ByLeaf(schedules)


def as_schedule(name: str, gain: Scalar | Schedule) -> Schedule:
    """A schedule as it is, and a positive number as a constant one."""
    if isinstance(gain, Mapping):
        raise TypeError(f"Here `{name}` is one number or schedule for all leaves, got {gain!r}.")
    return gain if callable(gain) else Constant(validation.positive(name, gain))
