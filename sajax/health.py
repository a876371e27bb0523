"""Whether a run can be trusted, as data that survives `jit` and `vmap`."""

import enum
import functools
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax import trees
from sajax.base import Params


class Status(enum.IntEnum):
    """How a run stands. Of several that apply, the one with the highest code is reported."""

    OK = 0
    UNRESOLVED = 1
    DIVERGED = 2
    NONFINITE = 3

    def __str__(self) -> str:
        return _REASONS[self]


_REASONS = {
    Status.OK: "ok",
    Status.UNRESOLVED: (
        "the width is below the resolution of the floats here: use a larger width, centre the "
        "problem, or use float64"
    ),
    Status.DIVERGED: "diverged: the gradients keep growing, so use a smaller step size",
    Status.NONFINITE: (
        "met NaN or infinity: check the oracle, and whether the step size is too large"
    ),
}


@runtime_checkable
class Reporter(Protocol):
    """A part of an optimizer's state that has a say in `status`."""

    def status_code(self) -> jax.Array: ...


def code_if(condition: Any, code: Status) -> jax.Array:
    """`code` where the condition holds, and `Status.OK` elsewhere."""
    return jnp.asarray(condition, jnp.int32) * int(code)


# Divergence is told from noise by its shape. Noise, or a first gradient that happens to be tiny,
# gives one or two tenfold records. Divergence gives one after another, and stays up there.
_LEAP = 10.0
_LEAPS_TO_DIVERGE = 4
_REFERENCE_LEAP = 2
_FAR_ABOVE = 30.0


class Health(NamedTuple):
    """Follows the size of the gradients, to notice divergence while they are still finite.

    Attributes:
        figures: Four numbers, in one array because each array of a state costs time in every
            call. The *record* is the size at the last leap, a step that beat it tenfold; it is
            NaN for good once a size was not finite. Then come the number of *leaps*, and the
            *reference*: the size at the second leap, as the first can be small by chance. The
            *streak* counts the steps on end that were far above the reference.
    """

    figures: jax.Array

    @classmethod
    def start(cls) -> "Health":
        return cls(jnp.zeros(4, jnp.float32))

    def after(self, size: jax.Array) -> "Health":
        """The health after one more gradient, whose `trees.magnitude` is `size`."""
        record, leaps, reference, streak = jnp.unstack(self.figures)
        size = jax.lax.stop_gradient(size)
        leapt = size > _LEAP * record
        record = jnp.where(jnp.isfinite(size), jnp.where(leapt, size, record), jnp.nan)
        reference = jnp.where(leapt & (leaps < _REFERENCE_LEAP), size, reference)
        # A size of 0 says nothing: SPSA gives it whenever its direction is level.
        streak = jnp.where(size > _FAR_ABOVE * reference, streak + 1, jnp.where(size, 0, streak))
        return Health(jnp.stack([record, jnp.where(leapt, leaps + 1, leaps), reference, streak]))

    def status_code(self) -> jax.Array:
        record, leaps, _, streak = jnp.unstack(self.figures, axis=-1)
        diverged = (leaps >= _LEAPS_TO_DIVERGE) & (streak > 1)
        return jnp.maximum(
            code_if(diverged, Status.DIVERGED), code_if(jnp.isnan(record), Status.NONFINITE)
        )


def finiteness(tree: Any, batch_axes: int = 0) -> jax.Array:
    """`Status.NONFINITE` if any entry is not finite, for each index of the leading axes."""
    faults = [
        jnp.any(~jnp.isfinite(leaf), axis=tuple(range(batch_axes, jnp.ndim(leaf))))
        for leaf in jax.tree.leaves(tree)
    ]
    return code_if(functools.reduce(jnp.logical_or, faults, jnp.array(False)), Status.NONFINITE)


def status(state: optax.OptState, params: Params = None) -> Status | jax.Array:
    """The status of an optimizer's state, as `result.status` gives it for `sajax.run`.

    Args:
        state: The state of a sajax transform, or of a chain that has one in it.
        params: If given, they must be finite too.

    Returns:
        A `Status`. Under `jit`, or for a batch of states, an array of their integer codes.

    >>> import jax.numpy as jnp, sajax
    >>> optimizer, x = sajax.robbins_monro(0.1), jnp.ones(2)
    >>> _, state = optimizer.update(jnp.array([1.0, jnp.nan]), optimizer.init(x), x)
    >>> sajax.status(state)
    <Status.NONFINITE: 3>
    """
    codes = [part.status_code() for part in trees.find(state, Reporter)]  # type: ignore[type-abstract]
    if not codes:
        raise ValueError("`state` holds no sajax transform, so it has no status.")
    codes.append(finiteness(params, batch_axes=jnp.ndim(codes[0])))
    return as_status(functools.reduce(jnp.maximum, codes))


def as_status(code: jax.Array) -> Status | jax.Array:
    """One concrete code as a `Status`, and any others as they are."""
    return code if trees.is_traced(code) or np.ndim(code) else Status(int(code))


def describe(codes: Any) -> str:
    """The reasons behind one status or an array of them, in words."""
    if np.ndim(codes) == 0:
        return str(Status(int(codes)))
    kinds, counts = np.unique(codes, return_counts=True)
    total = np.size(codes)
    return "; ".join(f"{n} of {total} {Status(k)!s}" for k, n in zip(kinds, counts, strict=True))
