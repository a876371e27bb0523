"""What a search says of where it stands."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.intervals.interface import Margin, Reason, normal_quantile, reason_if


class Report(NamedTuple):
    """The solution, and how far to trust it. A search has vectors here, and the state pytrees.

    Attributes:
        reason: Why no interval holds, as the code of a `Reason`.
        doubt: The standard error of the Hessian, as a share of the Hessian.
        noise: The standard deviation of one observation at the iterate.
        settled: Whether the iterate has stopped descending, and is averaging out the noise.
        solution: The best estimate of the minimiser.
        error: Its standard error.
        lag: How far caution keeps it from the model's own minimum.
        widths: How far the probes lie from the iterate along each coordinate.
    """

    reason: jax.Array
    doubt: jax.Array
    noise: jax.Array
    settled: jax.Array
    solution: Any
    error: Any
    lag: Any
    widths: Any

    @classmethod
    def first(cls, x: jax.Array, widths: jax.Array, reason: Reason) -> "Report":
        zero, zeros = jnp.zeros((), x.dtype), jnp.zeros_like(x)
        return cls(jnp.int32(reason), zero, zero, jnp.array(False), x, zeros, zeros, widths)

    def recommendation(self) -> Any:
        return self.solution

    def margin(self, level: float) -> Margin:
        """The slope's interval over the least curvature that may hold, unless that may be 0."""
        quantile = normal_quantile(level)
        firmness = 1 - quantile * self.doubt

        def half_width(error: jax.Array, lag: jax.Array) -> jax.Array:
            factor = quantile / jnp.where(firmness > 0, firmness, 1)
            return jnp.hypot(factor.astype(error.dtype) * error, quantile * lag)

        reason = jnp.maximum(self.reason, reason_if(~(firmness > 0), Reason.FLAT))
        return Margin(self.solution, jax.tree.map(half_width, self.error, self.lag), reason)
