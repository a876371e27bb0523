"""The transform: where a step observes, and what its state tells the rest of sajax."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import trees, validation
from sajax.core.bounds import Bounds, Box, as_box
from sajax.core.coordinates import FreeCoordinates
from sajax.core.health import Status, code_if
from sajax.core.masks import Mask, as_mask
from sajax.core.observers import Probes, observer_from, spare_key, step_key
from sajax.core.types import Params, Transform, as_transform, pytree, static
from sajax.intervals.interface import Margin, normal_quantile
from sajax.methods.roots import constants
from sajax.methods.roots.attempt import Attempt
from sajax.methods.roots.differences import Differences
from sajax.methods.roots.frame import resolution
from sajax.methods.roots.report import NewtonReport
from sajax.methods.roots.search import NewtonSearch

MOST_COORDINATES = 1000
"""The state holds about 30 d² numbers, and a step takes as many times d operations."""


def step_cost(dim: int) -> int:
    """The calls of one step: d + 3 for the differences, and about as many without."""
    return max(2 * (dim + 2), 12)


class NewtonState(NamedTuple):
    """The state of `adaptive_newton`.

    Attributes:
        count: The steps taken.
        code: Its `Status`.
        failures: How many observations were not finite.
        report: The solution, and how good it is.
    """

    count: jax.Array  # type: ignore[assignment]
    code: jax.Array
    failures: jax.Array
    report: NewtonReport
    search: NewtonSearch
    attempt: Attempt

    @property
    def is_bulky(self) -> bool:
        return True

    def recommendation(self) -> Params:
        return self.report.solution

    def status_code(self) -> jax.Array:
        return self.code

    def standard_errors(self) -> Params:
        """They are 0 for a coordinate that a bound clearly holds."""
        errors, slack = self.report.errors, self.report.slack
        return jax.tree.map(lambda error, gap: jnp.maximum(error - gap / 2, 0), errors, slack)

    def margin(self, level: float) -> Margin:
        quantile, report = normal_quantile(level), self.report
        half_width = jax.tree.map(
            lambda error, slack: jnp.maximum(quantile * error - slack, 0),
            report.errors,
            report.slack,
        )
        return Margin(report.solution, half_width, report.reason)


@pytree
class _Newton:
    box: Box | None
    mask: Mask = static()
    single: bool = static(default=False)

    def init(self, params: Params) -> NewtonState:
        validation.require_floats(params, "adaptive_newton", self.mask.is_free(params))
        space = FreeCoordinates(params, self.mask, self.box)
        dim = trees.size(self.mask.require_free(params))
        if dim > MOST_COORDINATES:
            raise ValueError(
                f"`adaptive_newton` is for at most {MOST_COORDINATES:,} parameters, and there are "
                f"{dim:,}. The cost of `adaptive_gradient` is linear."
            )
        if self.box is not None:
            self.box.check_start(params)
        x, zero = space.vector, jnp.zeros((), jnp.int32)
        report = _as_trees(NewtonReport.first(x), space)
        search = NewtonSearch.start(x, space.limits)
        state = NewtonState(zero, zero, zero, report, search, Attempt.first(x))
        return jax.tree.map(jnp.copy, state)  # A caller may donate each array.

    def update(
        self,
        updates: Params,
        state: NewtonState,
        params: Params = None,
        *,
        key: jax.Array,
        **extra_args: Any,
    ) -> tuple[Params, NewtonState]:
        validation.require_params(params, "adaptive_newton")
        space = FreeCoordinates(jax.tree.map(jnp.asarray, params), self.mask, self.box)
        limits, given = space.limits, space.vector
        x, dim = limits.clip(given), given.size
        points, streams, halved = _design(state.search, x, space)
        if self.single:
            points, streams = points[: dim + 3], jnp.zeros(dim + 3, jnp.int32)
        back, repeated = jnp.divmod(streams[0], len(points))
        probes = Probes(
            (1, len(points)),
            lambda _, index: space.point(points[index]),
            lambda _, index: streams[index],
            step_key(key, state.count),
            in_order=True,
            earlier=jax.random.fold_in(step_key(key, state.count + back), repeated),
        )
        observed = observer_from(extra_args, "operator_fn").operators(probes)
        values = jax.vmap(space.ravel)(jax.tree.map(lambda leaf: leaf[0], observed))
        # A value whose square overflows is no more use than an infinite one.
        values = jnp.where(jnp.abs(values) < float(jnp.finfo(x.dtype).max) ** 0.47, values, jnp.nan)
        finite = jnp.isfinite(values).all(1)

        differences = Differences(
            offsets=(points[1 : dim + 1] - x[None]).T,
            changes=(values[1 : dim + 1] - values[:1]).T,
            unshared=jnp.nan_to_num(values[dim + 1] - values[0]),
            base=values[0],
            halfway=values[dim + 2] - values[0],
            halved=halved,
            weight=jnp.where(streams[0] < 0, state.search.candidate.weight, 1),
        )
        plain = (streams > 0).at[0].set(streams[0] == 0)
        with jax.default_matmul_precision("highest"):
            search, point, report, found = state.search.advance(
                x, values, streams, plain, differences, limits, spare_key(probes.key)
            )
        code = jnp.where(
            (report.count == 0) & (search.line.length == 0),
            jnp.int32(Status.NONFINITE),
            # A few observations cannot tell their own mean from noise.
            code_if(~found | (report.count < constants.WITNESSES + dim), Status.UNSOLVED),
        )
        attempt = state.attempt.after(jnp.sum(plain, dtype=x.dtype), state.search.here, found)
        afresh = NewtonSearch.start(start := attempt.start, limits, descends=~search.descends)
        search, point, report, attempt = optax.tree.where(
            attempt.is_stuck(search.pool.moments) | ~jnp.isfinite(point).all(),
            (afresh, start, NewtonReport.first(start), attempt.next()),
            (search, point, report, attempt),
        )
        failures = state.failures + jnp.sum(~finite, dtype=jnp.int32)
        count, report = optax.safe_increment(state.count), _as_trees(report, space)
        state = NewtonState(count, code, failures, report, search, attempt)
        return space.updates(point - given), state


def _design(
    search: NewtonSearch, x: jax.Array, space: FreeCoordinates
) -> tuple[jax.Array, jax.Array, tuple[jax.Array, jax.Array]]:
    """A step's points, their streams, which never fall, and which probe is halved.

    With differences, the first stream has `x`, a probe for each direction, a point next to `x`, and
    one halfway to a probe. Every other point is `x`, with a stream of its own. The first stream is
    negative if it repeats an earlier one.
    """
    limits, dim, cost = space.limits, x.size, step_cost(x.size)
    probes = search.frame.offsets(x, limits, forwards=search.turn % 2 == 0).T
    beside = jnp.sign(jnp.diag(probes)) * resolution(x, limits) / 16
    sign = search.turn % 2
    suspect = search.frame.bends.suspect(sign, search.side == 0)
    halfway = (limits.clip(x + probes[suspect]) - x) / 2
    offsets = jnp.pad(jnp.vstack([probes, beside, halfway]), ((1, cost - dim - 3), (0, 0)))
    offsets = jnp.where(search.wants_differences, offsets, 0)
    points = jax.vmap(lambda offset: space.rounded(limits.clip(x + offset)))(offsets)
    streams = jnp.arange(cost, dtype=jnp.int32)
    is_shared = search.wants_differences & (streams < dim + 3)
    return points, jnp.where(is_shared, search.candidate.choice, streams), (suspect, sign)


def _as_trees(report: NewtonReport, space: FreeCoordinates) -> NewtonReport:
    return report._replace(
        solution=space.spread(report.solution, frozen=space.params),
        errors=space.spread(report.errors),
        slack=space.spread(report.slack),
    )


def adaptive_newton(
    bounds: Bounds | None = None, mask: Any = None, *, single: bool = False
) -> Transform:
    """Find a zero of a noisy operator, with nothing to tune. It is the method behind `solve`.

    It measures the operator's Jacobian by differences under a shared key, takes Newton steps, and
    pools the observations once the zero is near. The operator need be neither a gradient nor
    smooth. A step makes `2d + 4` observations, and at least 12. One that is not finite is left out.

    Call it as `update(None, state, params, operator_fn=A, key=key)`, last in any chain, and read it
    with `sajax.solution`, `sajax.interval` and `sajax.status`. It also drives a `Session`.
    Pass the same `key` to every step: only then can it repeat the noise of a rare observation.

    Args:
        bounds: `(lower, upper)`, outside which the operator is never called. A coordinate whose
            zero lies beyond a bound ends on it, and the other equations are solved.
        mask: Booleans as in `optax.masked`. A leaf with False is not moved, and has no equation.
        single: Whether a step makes only the `d + 3` observations that share a key. That is for
            `data=`, where all of a step's observations see one batch.

    >>> import jax, sajax
    >>> def above(x, key):
    ...     return jax.numpy.where(x > 100 * jax.random.normal(key), 0.1, -0.9)
    >>> result = sajax.run(sajax.adaptive_newton(), above, 0.0, jax.random.key(0), budget=20_000)
    >>> round(float(result.solution), -1)  # The 90% quantile is 128.
    130.0
    """
    return as_transform(_Newton(as_box(bounds), as_mask(mask), single))
