"""The full covariance `H⁻¹ S H⁻ᵀ / n` of the uniform average, by plugging in H and S.

The path of a run pins H down only to about √(2 / N) after N relaxations, and batch means do worse.
Fresh observations at the solution give H and S to a few per cent, whatever the steps were.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from sajax.core import batching, compiling, linalg, precision, trees, validation, vectors
from sajax.core.computation import Computation
from sajax.core.observers import observe_operator
from sajax.core.types import Oracle, Params, pytree
from sajax.intervals.confidence import ConfidenceState
from sajax.intervals.diagnostics.smoothness import SmoothnessState
from sajax.intervals.interface import (
    Explained,
    Reason,
    as_level,
    checked_margin,
    find_assessor,
    for_each_replication,
    reason_if,
)

MOST_PARAMETERS = 1000
SAMPLES = 50_000
# Differences span this many of the iterates' standard deviations, over which the mean operator is
# nearly linear. A derivative would be 0 for a subgradient that is piecewise constant.
_WIDTH = 2.0


@pytree
class Covariance(Explained):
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
        function = functools.partial(_squared_distance, point=validation.as_floats(point))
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
    centre, errors = covariance.centre, vectors.ravel(covariance.standard_errors)
    shapes = jax.tree.map(jnp.shape, point), jax.tree.map(jnp.shape, centre)
    if shapes[0] != shapes[1]:
        raise ValueError(f"`point` has the shapes {shapes[0]}, and the parameters {shapes[1]}.")
    gap = (vectors.ravel(point, centre) - vectors.ravel(centre)) / errors
    return jnp.sum(gap * linalg.solve(covariance.matrix / jnp.outer(errors, errors), gap))


def covariance(
    state: optax.OptState, oracle: Oracle, key: Any, samples: int = SAMPLES, params: Params = None
) -> Covariance:
    """The covariance of the average, for standard errors and joint regions.

    It describes the optimizer's error after n steps. If each step drew b of N rows of data, then
    `n b / N` times it is the usual robust covariance of the fit to those data. It takes O(d²)
    memory and `(2d + 1) samples` further observations, and costs the run itself nothing.

    Args:
        state: One state or a batch, of `polyak_ruppert(..., intervals=True)` or of a chain with
            `confidence`.
        oracle: The operator oracle that the run observed.
        key: For the further observations. The states of a batch share them.
        samples: How often to observe each point. S is the covariance of the observations at the
            average, and H their central differences, whose two sides share a key.
        params: If given, they must be finite too, as in `sajax.status`.
    """
    average = find_assessor(state)
    if not isinstance(average, ConfidenceState) or trees.find(state, SmoothnessState):
        raise ValueError(
            "A covariance needs a run on gradients: use `polyak_ruppert(step_size, "
            'weighting="uniform", intervals=True)`, or chain `sajax.confidence()`.'
        )
    if len(jax.tree.leaves(average.free)) != len(jax.tree.leaves(average.average.mean.value)):
        raise ValueError("A covariance takes no `mask`: leave frozen leaves out of the parameters.")
    if (size := average.history.point.shape[-1]) > MOST_PARAMETERS:
        raise ValueError(
            f"A full covariance is for at most {MOST_PARAMETERS:,} parameters, and there are "
            f"{size:,}. `interval` gives each one an interval in O(d) memory."
        )
    validation.require_function("oracle", oracle, "params, key")
    samples = validation.integer("samples", samples, least=10 * size)
    axes, key = jnp.ndim(average.average.count), validation.as_key(key)
    like = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), average.average.mean.value
    )
    operator = Computation.of(Partial(observe_operator, oracle), like, key)
    return compiling.jit(_covariances, static_argnums=(2,))(operator, key, samples, state, params)


def _covariances(
    oracle: Oracle, key: jax.Array, samples: int, state: optax.OptState, params: Params
) -> Covariance:
    return for_each_replication(functools.partial(_covariance, oracle, key, samples), state, params)


def _covariance(
    oracle: Oracle, key: jax.Array, samples: int, state: optax.OptState, params: Params
) -> Covariance:
    margin, average = checked_margin(state, params, 0.95), find_assessor(state)
    assert isinstance(average, ConfidenceState)

    def operator(point: jax.Array, key: jax.Array) -> jax.Array:
        value = oracle(vectors.restore(point, margin.centre), key)
        return vectors.ravel(value).astype(point.dtype)

    centre = vectors.ravel(margin.centre)
    width = precision.realised(centre, _WIDTH * average.diagnosis().deviation, outward=True)
    matrix = _sandwich(operator, centre, width, key, samples) / average.taken.astype(centre.dtype)
    singular = reason_if(~(jnp.isfinite(matrix).all() & (jnp.diag(matrix) > 0).all()), Reason.FLAT)
    reason = jnp.where(margin.reason == 0, singular, margin.reason)
    matrix = jnp.where(reason == 0, matrix, jnp.inf)
    errors = vectors.restore(jnp.sqrt(jnp.diag(matrix)), margin.centre)
    return Covariance(margin.centre, errors, matrix, reason)


def _sandwich(
    operator: Oracle, centre: jax.Array, width: jax.Array, key: jax.Array, samples: int
) -> jax.Array:
    """`H⁻¹ S H⁻ᵀ`, worked out in units of `width` so that the coordinates' own do not matter."""

    def observe(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        at = functools.partial(operator, key=jax.random.fold_in(key, index))
        rises = jax.vmap(lambda offset: (at(centre + offset) - at(centre - offset)) / 2, 0, 1)
        noise = at(centre)
        return rises(jnp.diag(width)), jnp.outer(noise, noise)

    slope, noise = batching.sum_range(observe, samples, centre.size**2)
    scale = jnp.sqrt(jnp.diag(noise))
    slope, noise = slope / scale[:, None], noise / jnp.outer(scale, scale)
    result = linalg.solve(slope, linalg.solve(slope, noise).T)
    return samples * (result + result.T) / 2 * jnp.outer(width, width)
