"""What `minimize` and `minimize_external` return."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from sajax.automatic.sample_mean import SampleMean
from sajax.core import trees
from sajax.core.labels import labelled
from sajax.core.types import Params
from sajax.drivers.result import Result, result_class


@result_class
class MinimizeResult(Result):
    """A minimum, and how far to trust it. Its arrays have a leading axis if it was replicated.

    Attributes:
        fresh: The observations at the solution that the search never saw.
    """

    fresh: SampleMean = dataclasses.field(kw_only=True)

    @property
    def value(self) -> Any:
        """The objective at `solution`: the mean of fresh observations, less those that failed."""
        return self.fresh.value

    @property
    def value_error(self) -> Any:
        """The standard error of `value`."""
        return self.fresh.error

    @property
    def message(self) -> str:
        """The status in words, and whether it `settled`, with the replications of each kind."""
        text = super().message
        if descending := np.sum(self.ok & ~np.asarray(self.settled)):
            who = f"; {descending:,}" if np.ndim(self.ok) else ", but"
            text += f"{who} still descending at the end"
        return text

    @property
    def settled(self) -> Any:
        """Whether the search had stopped descending. If not, a larger budget gets further."""
        return self.state.settled

    @property
    def failures(self) -> Any:
        """How many observations gave NaN or infinity."""
        return self.state.failures + self.fresh.failures

    @property
    def widths(self) -> Params:
        """How far the last inner probes lay from the iterate, along each coordinate."""
        return labelled(self.state.widths, self.labels)

    @property
    def noise(self) -> Any:
        """The standard deviation of one observation, as the search found it."""
        return self.state.noise[()]

    def _status_code(self) -> Any:
        codes = self.outcome.status, self.fresh.status_code()
        return jnp.maximum(*codes) if trees.is_traced(codes) else np.maximum(*codes)

    def _evidence(self) -> optax.OptState:
        return self.state, self.fresh

    def _details(self) -> list[str]:
        lines = []
        if not np.ndim(self.ok):
            lines.append(f"  value     {_with_error(float(self.value), float(self.value_error))}")
        if failures := int(np.sum(self.failures)):
            lines.append(f"  failures  {failures:,} observations were not finite")
        return lines


def _with_error(value: float, error: float) -> str:
    """The value, to the digits that its error leaves meaningful."""
    digits = 6
    if 0 < error < np.inf:
        leading, last = np.floor(np.log10([max(abs(value), error), error]))
        digits = min(int(leading - last) + 2, 17)
    return f"{value:.{digits}g} ± {error:.2g}"
