"""The objective's value at the solution, from observations that the search never saw."""

from typing import Any

import jax

from sajax.core.health import Status
from sajax.core.types import pytree, static


@pytree
class SampleMean:
    """The mean of the finite observations, with its standard error.

    Attributes:
        value: NaN if none was finite.
        error: Infinite if fewer than two were.
        failures: How many were not finite.
        size: How many there were in all.
    """

    value: jax.Array
    error: jax.Array
    failures: jax.Array
    size: int = static()

    @classmethod
    def of(cls, values: Any) -> "SampleMean":
        """From a vector, in its own library (NumPy or JAX) and precision. It may be empty."""
        xp = values.__array_namespace__()
        finite = xp.isfinite(values)
        successes = xp.sum(finite, dtype=xp.int32)
        count = xp.maximum(successes, 1).astype(values.dtype)
        # Without its level and its scale, no sum loses digits and no square overflows.
        level = xp.max(xp.where(finite, values, -xp.inf), initial=-xp.inf)
        level = xp.where(successes > 0, level, xp.nan)
        offsets = xp.where(finite, values - level, 0)
        scale = xp.max(xp.abs(offsets), initial=0)
        offsets = offsets / xp.where(scale > 0, scale, 1)
        mean = xp.sum(offsets) / count
        variance = xp.sum(xp.where(finite, offsets - mean, 0) ** 2) / xp.maximum(count - 1, 1)
        value = level + scale * mean
        rounding = (value - level) - scale * mean  # Up to 32 for a float32 near 1e9.
        error = xp.where(
            successes > 1, xp.hypot(scale * xp.sqrt(variance / count), rounding), xp.inf
        )
        return cls(value, error[()], len(values) - successes, len(values))

    @property
    def is_hopeless(self) -> Any:
        """Whether there were observations, and all failed."""
        return (self.failures == self.size) & (self.failures > 0)

    def status_code(self) -> jax.Array:
        """A solution at which every observation fails is no solution."""
        return self.is_hopeless.astype("int32") * int(Status.NONFINITE)
