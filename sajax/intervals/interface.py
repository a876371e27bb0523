"""What every kind of interval shares: how it is found in a state, reported, and stopped on."""

import enum
import functools
import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import compiling, health, precision, trees, validation
from sajax.core.labels import is_labelled
from sajax.core.types import Params, pytree, static
from sajax.transforms.constraints import Activity

# Each touch of a bound pushes like one step's noise, and n steps of noise add up to √n.
_MOST_TOUCHES = 0.3
_MOST_SHOWN = 12


class Reason(enum.IntEnum):
    """Why an interval is unbounded. Of several that apply, the highest code is reported."""

    NONE = 0
    BIAS = 1
    KINK = 2
    STEP_SIZE = 3
    UNSETTLED = 4
    FLAT = 5
    BOUND = 6
    TOO_SHORT = 7
    NO_HESSIAN = 8
    FAILED = 9

    def __str__(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Reason.NONE: "bounded",
    Reason.BIAS: (
        "the bias of the differences is not under control: the objective does not look smooth "
        "across the width, so use a smaller one"
    ),
    Reason.KINK: (
        "the iterates are not spread normally: there is a kink or a constraint at the solution, or "
        "the steps are too large for so skewed a problem"
    ),
    Reason.STEP_SIZE: "the steps do not shrink as n^-p with 1/2 < p < 1: use `power_schedule`",
    Reason.UNSETTLED: (
        "the iterates have not settled: they drift, circle, or wander along a flat direction. If "
        "the solution is unique, take more steps or larger ones"
    ),
    Reason.FLAT: (
        "some direction is not pinned down. With `minimize` or `solve`, its curvature is not known "
        "well enough: more calls may help, unless it is flat. With other methods it may also be "
        "held by a constraint or free of noise, as when a gradient's coordinates share one draw"
    ),
    Reason.BOUND: "the solution is on or too near a constraint, or its floats are too coarse",
    Reason.TOO_SHORT: "too few steps: run for longer",
    Reason.NO_HESSIAN: "no full Hessian was learnt: there are too many free coordinates",
    Reason.FAILED: "the run's status is not ok",
}


def reason_if(condition: Any, reason: Reason) -> jax.Array:
    """`reason` if the condition holds anywhere, and else `Reason.NONE`."""
    return jnp.any(jnp.asarray(condition, bool)).astype(jnp.int32) * int(reason)


def is_held_back(share: jax.Array, steps: jax.Array) -> jax.Array:
    """Whether a constraint cut short too large a share of so many steps."""
    return share * jnp.sqrt(steps.astype(share.dtype)) > _MOST_TOUCHES


class Margin(NamedTuple):
    """One replication's interval, before rounding.

    Attributes:
        centre: A pytree like the parameters, in float32 or wider.
        half_width: Likewise. It may be infinite for single coordinates.
        reason: A `Reason` as an int32 scalar. Any but `NONE` makes every coordinate unbounded.
        steady_half_width: For a width that is itself noisy, a steadier estimate that errs on the
            wide side. Stopping waits for both, so that it does not pick a lucky moment.
    """

    centre: Params
    half_width: Params
    reason: jax.Array
    steady_half_width: Params = None


@runtime_checkable
class Assessor(Protocol):
    """A part of an optimizer's state that can give an interval.

    Its first leaf is a scalar, such as a count, from which the axes of a batch are told.
    """

    def margin(self, level: float) -> Margin:
        """The interval of one replication. It is traced, but `level` is a Python float."""


@runtime_checkable
class Objector(Protocol):
    """A further part of an optimizer's state, which may know a reason against the interval."""

    def objection(self) -> jax.Array:
        """One replication's `Reason`, as an int32 scalar."""


class Explained:
    """Reads the codes of the reasons, for a class that keeps them in `_code`."""

    _code: jax.Array

    @property
    def reason(self) -> Reason | jax.Array:
        """Why it is unbounded: a `Reason`, or an array with the code of one per replication."""
        return health.as_status(self._code, Reason)

    @property
    def bounded(self) -> Any:
        """Whether the reason is `Reason.NONE`."""
        return health.is_zero(self._code)

    @property
    def message(self) -> str:
        """The reason in words, with the number of replications that have each."""
        return health.describe(self._code, Reason, ":")


@pytree
class Interval(Explained):
    """A confidence interval for each coordinate of the solution. It unpacks as `low, high`.

    Attributes:
        low: A pytree like the parameters, in float32 or wider. Minus infinity if unbounded.
        high: Likewise.
        level: The probability with which each coordinate's interval holds the truth.
    """

    low: Params
    high: Params
    _code: jax.Array
    level: float = static()

    def __iter__(self) -> Iterator[Params]:
        return iter((self.low, self.high))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> Params:
        return (self.low, self.high)[index]

    @property
    def width(self) -> Params:
        return jax.tree.map(lambda low, high: high - low, self.low, self.high)

    def __repr__(self) -> str:
        if trees.is_traced(self):
            return f"Interval({100 * self.level:g}%, traced)"
        low, high = jax.tree.map(_for_print, (self.low, self.high))
        with np.printoptions(threshold=_MOST_SHOWN, edgeitems=2):
            return f"Interval({100 * self.level:g}%, {self.message})\n  low   {low}\n  high  {high}"


def _for_print(leaf: Any) -> Any:
    """A short Series with its labels, and a single number without `array(...)` round it."""
    if is_labelled(leaf) and leaf.ndim == 1 and len(leaf) <= _MOST_SHOWN and leaf.index.is_unique:
        return dict(zip(leaf.index, map(_for_print, leaf.to_numpy()), strict=True))
    values = np.asarray(leaf)
    return values if values.ndim else float(str(values))  # The digits of its own precision.


def interval(state: optax.OptState, level: float = 0.95, params: Params = None) -> Interval:
    """A confidence interval for each coordinate of the solution, from an optimizer's state.

    Where the run gives cause to doubt the theory, the interval is unbounded and says why.

    Args:
        state: One state, or a batch of them. Some part of it must keep an interval, as those of
            `polyak_ruppert(..., intervals=True)`, `fabian(..., intervals=True)` and `confidence`
            do.
        level: The two-sided confidence level.
        params: If given, they must be finite too, as in `sajax.status`.

    Returns:
        An `Interval`, which unpacks as `low, high`.
    """
    level = as_level(level)
    low, high, code = _bounds(state, params, level)
    return Interval(low, high, code, level)


def is_precise(
    state: optax.OptState, tolerance: Any, level: float = 0.95, params: Params = None
) -> jax.Array:
    """Whether to stop, because every coordinate's interval is narrower than `tolerance`.

    Use this and not `interval(state).width`: a width is random, and to stop as soon as it is
    small picks the moments at which it is too small.

    Args:
        state: As in `interval`, and so are `level` and `params`.
        tolerance: The full width, `high - low`: a number, an array, or a pytree of these.

    Returns:
        A boolean for each replication.
    """
    return _is_precise(state, params, as_tolerance(tolerance), as_level(level))


def as_level(level: Any) -> float:
    if trees.is_traced(level):
        raise TypeError("`level` must be a Python number: under `jit`, make it a static argument.")
    if np.ndim(level) or not 0 < float(level) < 1:
        raise ValueError(f"`level` must lie strictly between 0 and 1, such as 0.95, got {level!r}.")
    return float(level)


def normal_quantile(level: float) -> float:
    """The standard errors on each side of a two-sided interval."""
    return statistics.NormalDist().inv_cdf((1 + level) / 2)


def as_tolerance(tolerance: Any) -> Any:
    return trees.map_arrays(functools.partial(validation.positive, "tolerance"), tolerance)


def find_assessor(state: optax.OptState) -> Assessor:
    """The part of a state that gives the interval, or a refusal that names the ways to get one."""
    parts = trees.find(state, Assessor)  # type: ignore[type-abstract]
    if not parts:
        raise ValueError(
            "This optimizer keeps no interval. With gradients, use `polyak_ruppert(step_size, "
            'weighting="uniform", intervals=True)`, or chain `sajax.confidence()` after any '
            "optimizer. With values, use `fabian(..., pairs=2, intervals=True)` or `minimize`."
        )
    if len(parts) > 1:
        raise ValueError(
            f"`state` holds {len(parts)} intervals. Pass the part with the one you want, such as "
            "`state[-1]` of a chain."
        )
    return parts[0]


def for_each_replication(function: Any, state: optax.OptState, params: Params) -> Any:
    """`function(state, params)`, mapped over any leading axes of a batch of states."""
    for _ in range(jnp.ndim(jax.tree.leaves(find_assessor(state))[0])):
        function = jax.vmap(function)
    return function(state, params)


def checked_margin(state: optax.OptState, params: Params, level: float) -> Margin:
    """One replication's margin, with the status of the whole state taken into account."""
    margin = find_assessor(state).margin(level)
    objections = [part.objection() for part in trees.find(state, Objector)]  # type: ignore[type-abstract]
    held = [is_held_back(part.share, part.count) for part in trees.find(state, Activity)]
    failure = reason_if(health.status_code(state, (params, margin.centre)), Reason.FAILED)
    reason = jnp.stack([margin.reason, failure, reason_if(held, Reason.BOUND), *objections]).max()
    undefined = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(margin.half_width)]
    fallback = reason_if(jnp.stack(undefined), Reason.FAILED)
    return margin._replace(reason=jnp.where(reason == 0, fallback, reason))


def _ends(margin: Margin) -> tuple[Params, Params]:
    def end(centre: jax.Array, half_width: jax.Array, sign: int) -> jax.Array:
        # One spacing outward covers the rounding of the centre and that of this sum.
        slack = precision.epsilon(centre) * jnp.abs(centre)
        value = centre + sign * (half_width + slack)
        return jnp.where(margin.reason == 0, value, sign * jnp.inf)

    low, high = (
        jax.tree.map(functools.partial(end, sign=sign), margin.centre, margin.half_width)
        for sign in (-1, 1)
    )
    return low, high


@functools.partial(compiling.jit, static_argnums=(2,))
def _bounds(state: optax.OptState, params: Params, level: float) -> tuple[Params, Params, Any]:
    def one(state: optax.OptState, params: Params) -> tuple[Params, Params, jax.Array]:
        margin = checked_margin(state, params, level)
        return *_ends(margin), margin.reason

    return for_each_replication(one, state, params)


@functools.partial(compiling.jit, static_argnums=(3,))
def _is_precise(state: optax.OptState, params: Params, tolerance: Any, level: float) -> jax.Array:
    def narrow(low: jax.Array, high: jax.Array, steady: jax.Array, most: Any) -> jax.Array:
        most = jnp.asarray(trees.broadcast_like(most, low, "tolerance"), low.dtype)
        return jnp.all((high - low < most) & (2 * steady < most))

    def one(state: optax.OptState, params: Params) -> jax.Array:
        margin = checked_margin(state, params, level)
        steady = margin.half_width if margin.steady_half_width is None else margin.steady_half_width
        most = trees.spread(tolerance, margin.centre, "tolerance")
        return jnp.stack(jax.tree.leaves(jax.tree.map(narrow, *_ends(margin), steady, most))).all()

    return for_each_replication(one, state, params)
