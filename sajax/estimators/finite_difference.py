"""The one estimator behind Kiefer–Wolfowitz, Fabian, SPSA and kernel smoothing."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import precision, trees
from sajax.core.bounds import Bounds, Box, as_box
from sajax.core.masks import Mask, as_mask
from sajax.core.observers import Observer, Probes
from sajax.core.types import Params, pytree, static
from sajax.estimators.directions import Directions, Leaves
from sajax.estimators.placement import Placement
from sajax.estimators.stencils import Staged, Stencil
from sajax.schedules import as_schedule


class Estimate(NamedTuple):
    """A gradient, and what tells whether to trust it.

    Attributes:
        gradient: In the working dtypes.
        size: That of the differences behind it.
        unresolved: Whether its width was too small for the floats of the parameters.
        blur: The size below which differences are lost in the floats of the values.
    """

    gradient: Params
    size: jax.Array
    unresolved: jax.Array
    blur: jax.Array


@pytree
class FiniteDifference:
    """An estimator: directions × stencil × width. Build it with `finite_difference`."""

    directions: Directions
    stencil: Stencil | Staged
    width: Any
    common_noise: bool = static(default=False)
    box: Box | None = None
    mask: Mask = dataclasses.field(default=as_mask(None))

    def with_options(
        self, *, common_noise: bool | None = None, bounds: Bounds | None = None, mask: Any = None
    ) -> "FiniteDifference":
        """A copy with the options that are given replaced."""
        return dataclasses.replace(
            self,
            common_noise=self.common_noise if common_noise is None else bool(common_noise),
            box=self.box if bounds is None else as_box(bounds),
            mask=self.mask if mask is None else as_mask(mask),
        )

    def width_at(self, count: Any) -> Any:
        """The width that is asked for: one number, or a prefix of the parameters."""
        return jax.tree.map(lambda schedule: schedule(count), self.width, is_leaf=callable)

    def estimate(self, observer: Observer, params: Params, key: jax.Array, count: Any) -> Estimate:
        """Estimate the gradient at `params`, with the key of one step."""
        params = jax.tree.map(jnp.asarray, params)
        self.mask.require_free(params)
        estimate = functools.partial(self._estimate, observer, params, key, self.width_at(count))
        if isinstance(self.stencil, Stencil):
            return estimate(self.stencil)
        stages = self.stencil.stages()
        return observer.staged(
            count, list(stages), [functools.partial(estimate, each) for each in stages.values()]
        )

    def _estimate(
        self, observer: Observer, params: Params, key: jax.Array, width: Any, stencil: Stencil
    ) -> Estimate:
        free = self.mask.take(params)
        typical, largest = self.directions.entry_range(trees.size(free))
        placement = Placement.around(
            params, width, self.box, self.mask, (typical * stencil.innermost, largest)
        )
        noise_key, direction_key, node_key = jax.random.split(key, 3)
        lines = _Lines(self, placement, stencil, direction_key, node_key)
        observe = lines.observe_star if stencil.shares_centre else lines.observe_each
        values = observe(observer, noise_key)
        rises, blur = lines.rises(values), placement.blur(values, lines.number)
        gradient = placement.per_width(self.directions.combine(direction_key, rises, free))
        gradient = self.mask.pad(gradient, params)
        return Estimate(gradient, trees.magnitude(rises), placement.unresolved, blur)


@dataclasses.dataclass(frozen=True)
class _Lines:
    """The lines of one step, each a direction with a stencil laid along it."""

    estimator: FiniteDifference
    placement: Placement
    stencil: Stencil
    direction_key: jax.Array
    node_key: jax.Array

    @property
    def number(self) -> int:
        return self.estimator.directions.number(trees.size(self.placement.free))

    def observe_each(self, observer: Observer, key: jax.Array) -> jax.Array:
        """The values at every node of every line."""

        def point(line: jax.Array, node: jax.Array) -> Params:
            direction = self._direction(line)
            return self.placement.point(
                direction, list(map(jnp.abs, direction)), self._table(line)[0][node]
            )

        def stream(line: jax.Array, node: jax.Array) -> jax.Array:
            return line if self.estimator.common_noise else line * self.stencil.size + node

        return observer.values(Probes((self.number, self.stencil.size), point, stream, key))

    def observe_star(self, observer: Observer, key: jax.Array) -> jax.Array:
        """The same, for lines that meet in a centre which is observed once."""
        arms = self.stencil.size - 1
        _, largest = self.estimator.directions.entry_range(trees.size(self.placement.free))

        def point(index: jax.Array, _: jax.Array) -> Params:
            line, arm = jnp.divmod(jnp.maximum(index - 1, 0), arms)
            node = self._table(line)[0][jnp.where(index == 0, 0, arm + 1)]
            return self.placement.point(
                self._direction(line), [largest] * len(self.placement.free), node
            )

        def stream(index: jax.Array, column: jax.Array) -> jax.Array:
            return column if self.estimator.common_noise else index

        values = observer.values(Probes((1 + self.number * arms, 1), point, stream, key))
        centres = jnp.broadcast_to(values[:1], (self.number, 1))
        return jnp.hstack([centres, values[1:].reshape(self.number, arms)])

    def rises(self, values: jax.Array) -> jax.Array:
        """For each line, the slope times the width."""
        _, weights = jax.vmap(self._table)(jnp.arange(self.number, dtype=jnp.int32))
        # The weights sum to 0, but not after rounding: take out a large level before weighing.
        return jnp.sum(weights.astype(values.dtype) * (values - values[:, :1]), axis=1)

    def _direction(self, line: jax.Array) -> Leaves:
        return self.estimator.directions.draw(self.direction_key, line, self.placement.free)

    def _table(self, line: jax.Array) -> tuple[jax.Array, jax.Array]:
        dtype = precision.widest_dtype(self.placement.free)
        return self.stencil.draw(jax.random.fold_in(self.node_key, line), dtype)


def finite_difference(
    directions: Directions,
    stencil: Stencil | Staged,
    width: Any,
    *,
    common_noise: bool = False,
    bounds: Bounds | None = None,
    mask: Any = None,
) -> FiniteDifference:
    """A gradient estimator that lays a stencil along each of some directions.

    Args:
        directions: `coordinates()`, `random_signs()`, `sphere()` or `gaussian()`.
        stencil: `central()`, `one_sided()`, `fabian_design(m)`, `growing_design()` or
            `smoothing_kernel(order)`. Every pairing works.
        width: A number, an array or a schedule; or a pytree of these, one for each leaf.
        common_noise: Whether the points of one difference share a key.
        bounds: `(lower, upper)`, which no probe leaves: the width is capped to fit, and near a
            bound the whole stencil shifts inward.
        mask: Booleans, True for each leaf that is free, or a function of the parameters that
            returns them. Frozen leaves are not probed, and their gradient is 0.

    >>> import sajax
    >>> fourth_order_spsa = sajax.finite_difference(
    ...     sajax.random_signs(), sajax.fabian_design(2), width=0.5
    ... )
    """
    if not isinstance(directions, Directions):
        raise TypeError(
            "`directions` must be `sajax.coordinates()`, `random_signs()`, `sphere()` or "
            f"`gaussian()`, got {directions!r}."
        )
    if not isinstance(stencil, Stencil | Staged):
        raise TypeError(
            "`stencil` must be `sajax.central()`, `one_sided()`, `fabian_design(m)`, "
            f"`growing_design()` or `smoothing_kernel(order)`, got {stencil!r}."
        )
    widths = trees.map_arrays(functools.partial(as_schedule, "width"), width, is_leaf=callable)
    estimator = FiniteDifference(directions, stencil, widths)
    return estimator.with_options(common_noise=common_noise, bounds=bounds, mask=mask)
