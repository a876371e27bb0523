"""The full covariance `H⁻¹ S H⁻ᵀ / n` of the uniform average, by regressing gradients on iterates.

Near the solution a gradient is `H (x - x*)` plus noise, so the regression's slope estimates H and
its residuals S. It needs no derivative of the oracle, and so serves quantile regression too.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax import arguments, trees
from sajax.base import Params, Transform, as_transform, pytree
from sajax.intervals.confidence import ConfidenceState, as_tree, as_vector
from sajax.intervals.epochs import epoch_edges, epoch_start, stack
from sajax.intervals.interface import (
    Verdict,
    as_level,
    checked_margin,
    find_assessor,
    for_each_replication,
)
from sajax.transforms.averaging import RunningSum

MOST_PARAMETERS = 1000

_product = functools.partial(jnp.matmul, precision="highest")


class Moments(NamedTuple):
    """The mean and the covariance over one epoch, of an iterate and its gradient end to end."""

    mean: Any
    covariance: Any


class SandwichState(NamedTuple):
    """The count of steps, the moments of the last two whole epochs, and those of the newest."""

    count: jax.Array  # type: ignore[assignment]
    closed: tuple[Moments, Moments]
    newest: Moments

    def epochs(self) -> tuple[Moments, Moments, Moments]:
        return *self.closed, Moments(self.newest.mean.value, self.newest.covariance.value)

    def sandwich(self) -> jax.Array:
        """`H⁻¹ S H⁻ᵀ`, from the last three epochs."""
        means, covariances = stack(self.epochs())
        lengths = jnp.diff(epoch_edges(self.count, means.dtype))
        shares, means = lengths / jnp.sum(lengths), means - means[-1:]
        gaps = means - _product(shares, means)[None]
        pooled = jnp.sum(
            shares[:, None, None] * (covariances + gaps[:, :, None] * gaps[:, None]), 0
        )
        # Solve with correlations, so that the coordinates' units do not matter.
        scale, size = jnp.sqrt(jnp.diag(pooled)), len(pooled) // 2
        pooled = pooled / jnp.outer(scale, scale)
        xx, xg, gg = pooled[:size, :size], pooled[:size, size:], pooled[size:, size:]
        slope = jnp.linalg.solve(xx, xg).T
        noise = gg - _product(slope, xg)
        result = jnp.linalg.solve(slope, jnp.linalg.solve(slope, noise).T)
        return (result + result.T) / 2 * jnp.outer(scale[:size], scale[:size])


@pytree
class _TrackCovariance:
    def init(self, params: Params) -> SandwichState:
        size = trees.size(params)
        if size > MOST_PARAMETERS:
            raise ValueError(
                f"A full covariance is kept for at most {MOST_PARAMETERS:,} parameters, and there "
                f"are {size:,}. `intervals=True` alone gives each one an interval in O(d) memory."
            )
        dtype = as_vector(params).dtype

        def empty() -> Moments:
            return Moments(jnp.zeros(2 * size, dtype), jnp.zeros((2 * size, 2 * size), dtype))

        newest = Moments(*map(RunningSum.start, empty()))
        return SandwichState(jnp.zeros((), jnp.int32), (empty(), empty()), newest)

    def update(
        self, updates: Params, state: SandwichState, params: Params = None, **extra_args: Any
    ) -> tuple[Params, SandwichState]:
        arguments.require_params(params, "track_covariance")
        start = epoch_start(state.count)
        closed = jax.lax.cond(
            state.count == start, lambda s: s.epochs()[1:], lambda s: s.closed, state
        )
        pair, (mean, covariance) = as_vector((params, updates)), state.newest
        pair = pair.astype(mean.value.dtype)
        fraction = 1 / (jnp.maximum(state.count - start, 0).astype(pair.dtype) + 1)
        gap = mean.distance_to(pair)
        square = (1 - fraction) * jnp.outer(gap, gap)
        newest = Moments(mean.toward(pair, fraction), covariance.toward(square, fraction))
        return updates, SandwichState(optax.safe_increment(state.count), closed, newest)


def track_covariance() -> Transform:
    """Keep what `sajax.covariance` needs, in O(d²) memory and time a step.

    It passes the gradients on unchanged, and must see them: chain it first, with `confidence`
    last. `polyak_ruppert(..., covariance=True)` is such a chain.

    >>> import optax, sajax
    >>> from sajax.intervals.confidence import confidence
    >>> sgd = optax.sgd(sajax.power_schedule(0.5, 0.6))
    >>> optimizer = optax.chain(track_covariance(), sgd, confidence())
    """
    return as_transform(_TrackCovariance())


@pytree
class Covariance(Verdict):
    """The covariance of the average about the solution. It is infinite where intervals are.

    Attributes:
        centre: The average.
        standard_errors: A pytree like the parameters.
        matrix: Over their entries, in the order of `jax.flatten_util.ravel_pytree`.
    """

    centre: Params
    standard_errors: Params
    matrix: jax.Array
    _code: jax.Array

    def contains(self, point: Params, level: float = 0.95) -> jax.Array:
        """Whether a point is in the joint region `(x - x̄)ᵀ C⁻¹ (x - x̄) ≤ χ²_d(level)`."""
        from scipy import stats

        radius = float(stats.chi2.ppf(as_level(level), self.matrix.shape[-1]))
        function = functools.partial(_squared_distance, point=arguments.as_floats(point))
        for _ in range(np.ndim(self._code)):
            function = jax.vmap(function)  # type: ignore[assignment]
        return (self._code != 0) | (function(self) <= radius)

    def __repr__(self) -> str:
        if trees.is_traced(self):
            return "Covariance(traced)"
        errors = jax.tree.map(np.asarray, self.standard_errors)
        with np.printoptions(threshold=12, edgeitems=2):
            return f"Covariance({self.message})\n  standard errors  {errors}"


def _squared_distance(covariance: Covariance, point: Params) -> jax.Array:
    centre, errors = covariance.centre, as_vector(covariance.standard_errors)
    shapes = jax.tree.map(jnp.shape, point), jax.tree.map(jnp.shape, centre)
    if shapes[0] != shapes[1]:
        raise ValueError(f"`point` has the shapes {shapes[0]}, and the parameters {shapes[1]}.")
    gap = (as_vector(trees.cast_like(point, centre)) - as_vector(centre)) / errors
    return jnp.sum(gap * jnp.linalg.solve(covariance.matrix / jnp.outer(errors, errors), gap))


def covariance(state: optax.OptState, params: Params = None) -> Covariance:
    """The covariance of the average, for standard errors and joint regions.

    It describes the optimizer's error after n steps. If each step drew b of N rows of data, then
    `n b / N` times it is the usual robust covariance of the fit to those data.

    Args:
        state: One state or a batch, of `polyak_ruppert(..., covariance=True)`, or of a chain with
            `track_covariance` and `confidence`.
        params: If given, they must be finite too, as in `sajax.status`.
    """
    if len(trees.find(state, SandwichState)) != 1 or len(trees.find(state, ConfidenceState)) != 1:
        raise ValueError(
            "This optimizer keeps no covariance, or several. Use `polyak_ruppert(step_size, "
            'weighting="uniform", covariance=True)`, or chain `sajax.track_covariance()`, an '
            "optimizer and `sajax.confidence()`."
        )
    return _covariance(state, params)


@jax.jit
def _covariance(state: optax.OptState, params: Params) -> Covariance:
    def one(state: optax.OptState, params: Params) -> Covariance:
        margin, average = checked_margin(state, params, 0.95), find_assessor(state)
        assert isinstance(average, ConfidenceState)
        if average.history.point.size != trees.size(margin.centre):
            raise ValueError("A covariance takes no `mask`: leave frozen leaves out of `params`.")
        matrix = trees.find(state, SandwichState)[0].sandwich()
        matrix = jnp.where(margin.reason == 0, matrix / average.taken.astype(matrix.dtype), jnp.inf)
        errors = as_tree(jnp.sqrt(jnp.diag(matrix)), margin.centre)
        return Covariance(margin.centre, errors, matrix, margin.reason)

    return for_each_replication(one, state, params)
