"""All that the search remembers from step to step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.surrogate.batch import Batch
from sajax.methods.adaptive.surrogate.departure import Departure
from sajax.methods.adaptive.surrogate.progress import Incumbent, Milestones, Moves
from sajax.methods.adaptive.surrogate.warp import Warp
from sajax.methods.adaptive.surrogate.window import Window


class Surrogate(NamedTuple):
    """Where the search stands.

    Attributes:
        count: The steps taken.
        fits: How many of them ended in a fit.
        batch: The current probes.
        window: The earlier ones.
        variances: Of each `Term`, in `unit`.
        unit: The size of the objective's changes across the probes, or 0 if there is no model.
        shape: Of the `Frame`.
        moves: The recent moves.
        milestones: Former solutions.
        incumbent: The best iterate so far.
        trimmed: The sums of `Batch.trimmed`, which stand still once they have proved lopsided.
        roughness: See `accuracy.roughness`.
        warp: The scale that all these values are on.
        own_noise: The standard deviation of one plain value that no shared seed cancels.
        keep_off: See `Domain`.
        departure: How leaving the start has gone.
    """

    count: jax.Array  # type: ignore[assignment]
    fits: jax.Array
    batch: Batch
    window: Window
    variances: jax.Array
    unit: jax.Array
    shape: jax.Array
    moves: Moves
    milestones: Milestones
    incumbent: Incumbent
    trimmed: jax.Array
    roughness: jax.Array
    warp: Warp
    own_noise: jax.Array
    keep_off: jax.Array
    departure: Departure

    @property
    def is_bulky(self) -> bool:
        return True

    def is_lopsided(self, errors: float = constants.SURE) -> jax.Array:
        """Whether outliers lie to one side. Then weighting them down would miss the mean."""
        return self.trimmed[0] ** 2 > errors**2 * self.trimmed[1]

    def under(self, warp: Warp) -> "Surrogate":
        """With this warp. On a new scale, the model starts afresh from the same observations."""
        values, scatter = warp.of_means(*self.warp.plain(self.window.values, self.window.scatter))
        # A mean of logarithms tells little of the plain mean, so then any iterate may take over.
        value, error = warp.of_means(self.incumbent.value, self.incumbent.error)
        value = jnp.where(warp.is_on, value, jnp.inf)
        afresh = self._replace(
            window=self.window._replace(values=values, scatter=scatter),
            unit=0 * self.unit,
            incumbent=self.incumbent._replace(value=value, error=error),
            trimmed=0 * self.trimmed,
        )
        return optax.tree.where(warp.is_on != self.warp.is_on, afresh, self)._replace(warp=warp)
