"""Whether a run can be trusted, as data that survives `jit` and `vmap`."""

import enum
import functools
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import trees
from sajax.core.types import Params


class Status(enum.IntEnum):
    """How a run stands. Of several that apply, the one with the highest code is reported."""

    OK = 0
    UNRESOLVED = 1
    DIVERGED = 2
    NONFINITE = 3
    UNSOLVED = 4

    def __str__(self) -> str:
        return _REASONS[self]


_REASONS = {
    Status.OK: "ok",
    Status.UNRESOLVED: (
        "differences are below the resolution of the floats: use a larger width, take any large "
        "constant off the parameters or the values, or use float64"
    ),
    Status.DIVERGED: (
        "diverged: use a smaller step size, and check that there is a solution to be found"
    ),
    Status.NONFINITE: (
        "met NaN or infinity: check the oracle, and whether the step size is too large (a "
        "schedule's count starts at 0)"
    ),
    Status.UNSOLVED: (
        "found no zero: the operator is still more than noise. There may be none, or it takes "
        "more calls or a nearer start"
    ),
}


@runtime_checkable
class Reporter(Protocol):
    """A part of an optimizer's state that has a say in `status`."""

    def status_code(self) -> jax.Array: ...


@runtime_checkable
class Memory(Protocol):
    """A part of an optimizer's state that does not forget the early iterates."""

    def early_share(self) -> jax.Array:
        """The least share that one of them has in the solution."""


def code_if(condition: Any, code: Status) -> jax.Array:
    """`code` where the condition holds, and `Status.OK` elsewhere."""
    return jnp.asarray(condition, jnp.int32) * int(code)


# Divergence is told from noise by its shape. Noise, or a first gradient that happens to be tiny,
# gives a leap or two, so the early ones count as only tenfold. Divergence goes on and stays up,
# or sets a new peak at every step, which noise does k times on end with a chance of 1 / k! at most.
_LEAP, _EARLY = 10.0, 90.0
_BLOW_UP, _FAR_ABOVE = 3000.0, 100.0
# So many new peaks on end are divergence too, given so much growth in all.
_CLIMBS = {4: 900.0, 9: 10.0}
# A run that ends on so many skipped steps is stuck where its oracle fails.
_MOST_SKIPS = 20


def code_if_stuck(skips: jax.Array, count: jax.Array, most: int = _MOST_SKIPS) -> jax.Array:
    """`Status.NONFINITE` after the `most` skipped steps on end, or if all so far were skipped."""
    return code_if(skips >= jnp.clip(count, 1, most), Status.NONFINITE)


class Health(NamedTuple):
    """Follows the size of the gradients, to notice divergence while they are still finite.

    Attributes:
        figures: Four numbers, in one array because each array of a state costs time in every
            call. The *peak* is the largest size so far, and NaN for good once one was not finite.
            The *reference* is the first size, times what the early leaps had beyond tenfold. The
            *climb* counts the steps on end that set a new peak, and the *streak* those that
            were far above the reference. A climb below 0 counts skipped steps on end.
    """

    figures: jax.Array

    @classmethod
    def start(cls) -> "Health":
        return cls(jnp.zeros(4, jnp.float32))

    @property
    def peak(self) -> jax.Array:
        return self.figures[..., 0]

    def after(self, size: jax.Array) -> "Health":
        """The health after one more gradient, whose `trees.magnitude` is `size`."""
        peak, reference, climb, streak = jnp.unstack(self.figures)
        size = jax.lax.stop_gradient(size)

        def counted(steps: jax.Array, goes_on: jax.Array) -> jax.Array:
            # A size of 0 says nothing: SPSA gives it whenever its direction is level.
            return jnp.where(goes_on, steps + 1, jnp.where(size, 0, steps))

        raised = size * jnp.where(peak > 0, reference / (_LEAP * peak), 1)
        leapt = (size > _LEAP * peak) & (peak <= _EARLY * reference)
        reference = jnp.where(leapt, raised, reference)
        climb, streak = counted(climb, size > peak), counted(streak, size > _FAR_ABOVE * reference)
        peak = jnp.where(jnp.isfinite(size), jnp.where(size > peak, size, peak), jnp.nan)
        return Health(jnp.stack([peak, reference, climb, streak]))

    def after_skippable(self, size: jax.Array) -> "Health":
        """The same for an optimizer that may skip a gradient which is not finite.

        One that takes it in spoils the parameters, and that shows by itself.
        """
        peak, reference, climb, streak = jnp.unstack(self.figures)
        taken = Health(jnp.stack([peak, reference, jnp.maximum(climb, 0), streak])).after(size)
        skipped = jnp.stack([peak, reference, jnp.minimum(climb, 0) - 1, streak])
        return Health(jnp.where(jnp.isfinite(size), taken.figures, skipped))

    def status_code(self) -> jax.Array:
        peak, reference, climb, streak = jnp.unstack(self.figures, axis=-1)
        stuck = (climb <= -_MOST_SKIPS) | ((climb < 0) & (peak == 0))
        diverged = (peak > _BLOW_UP * reference) & (streak > 1)
        for steps, growth in _CLIMBS.items():
            diverged |= (climb >= steps) & (peak > growth * reference)
        return jnp.maximum(
            code_if(diverged, Status.DIVERGED), code_if(jnp.isnan(peak) | stuck, Status.NONFINITE)
        )

    def spoils(self, share: jax.Array) -> jax.Array:
        """Whether there was a blow-up, of which this share is still far above the reference."""
        peak, reference, _, _ = jnp.unstack(self.figures, axis=-1)
        left = peak * share.astype(peak.dtype)
        return (peak > _BLOW_UP * reference) & (left > _FAR_ABOVE * reference)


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
    if not trees.find(state, Reporter):  # type: ignore[type-abstract]
        raise ValueError("`state` holds no sajax transform, so it has no status.")
    return as_status(status_code(state, params))


def status_code(state: optax.OptState, params: Params) -> jax.Array:
    """The code of `status`. A state with no say in it is ok if the parameters are finite."""
    codes = [part.status_code() for part in trees.find(state, Reporter)]  # type: ignore[type-abstract]
    # The iterate may come back from a blow-up, but an average that has it in is spoilt.
    for memory in trees.find(state, Memory):  # type: ignore[type-abstract]
        spoilt = (health.spoils(memory.early_share()) for health in trees.find(state, Health))
        codes += [code_if(each, Status.DIVERGED) for each in spoilt]
    codes.append(finiteness(params, batch_axes=jnp.ndim(codes[0]) if codes else 0))
    return functools.reduce(jnp.maximum, codes)


def as_status(code: jax.Array, kind: Any = Status) -> Any:
    """One concrete code as a `Status`, or another `kind` of enum, and any others as they are."""
    return code if trees.is_traced(code) or np.ndim(code) else kind(int(code))


def is_zero(codes: Any) -> Any:
    """Whether all is well: in NumPy, unless the codes are traced."""
    return (codes if trees.is_traced(codes) else np.asarray(codes)) == 0


def describe(codes: Any, kind: Any = Status, colon: str = "") -> str:
    """The reasons behind one code or an array of them, in words."""
    if np.ndim(codes) == 0:
        return str(kind(int(codes)))
    pairs = zip(*np.unique(codes, return_counts=True), strict=True)
    return "; ".join(f"{n:,} of {np.size(codes):,}{colon} {kind(code)!s}" for code, n in pairs)
