"""The adaptive method as an optax transform."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from sajax.core import precision, validation
from sajax.core.bounds import Bounds, Box, as_box
from sajax.core.health import Status, code_if, code_if_stuck
from sajax.core.masks import Mask, as_mask
from sajax.core.observers import Probes, observer_from, step_key
from sajax.core.types import Params, Transform, as_transform, pytree, static
from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.lines import LineSearch
from sajax.methods.adaptive.report import Report
from sajax.methods.adaptive.space import Grid, Space, guess_scale, own_arithmetic
from sajax.methods.adaptive.surrogate.search import SurrogateSearch


class AdaptiveState(NamedTuple):
    """The state of `adaptive`.

    Attributes:
        count: The steps taken.
        failures: How many observations were NaN or infinite.
        setbacks: How many steps on end had no other.
        far: Whether the iterate is very far from the start.
        start: The free coordinates of the start.
        scale: A guess at the scale of each.
        search: What the search has learnt.
        report: What `sajax.solution` and `sajax.interval` read.
    """

    count: jax.Array  # type: ignore[assignment]
    failures: jax.Array
    setbacks: jax.Array
    far: jax.Array
    start: jax.Array
    scale: jax.Array
    search: Any
    report: Report

    @property
    def noise(self) -> jax.Array:
        """The standard deviation of one observation at the iterate."""
        return self.report.noise

    @property
    def widths(self) -> Params:
        """How far the probes lie from the iterate, as a pytree like the parameters."""
        return self.report.widths

    @property
    def settled(self) -> jax.Array:
        """Whether the iterate has stopped descending, and is averaging out the noise."""
        return self.report.settled

    def status_code(self) -> jax.Array:
        failing = code_if_stuck(self.setbacks, self.count, constants.FAILURES)
        return jnp.maximum(failing, code_if(self.far, Status.DIVERGED))


@pytree
class _Adaptive:
    box: Box | None
    mask: Mask = static()
    # Neither says whose work a checkpoint is.
    budget: int | None = static(compare=False)
    tuning: Tuning = static(compare=False, default=Tuning())
    scale: jax.Array | None = None
    grid: Grid | None = None

    def init(self, params: Params) -> AdaptiveState:
        space = Space(params, self.mask, self.box, self.grid)
        self.mask.require_free(params)
        if self.box is not None:
            self.box.check_start(params)
        with own_arithmetic():
            x, (lower, upper, _) = space.vector, space.limits
            scale = guess_scale(x, lower, upper) if self.scale is None else self.scale
            domain = space.domain(x, scale)
            search, report = self._searcher(x.size).start(domain)
            zero, report = jnp.int32(0), _as_trees(report, space)
            return AdaptiveState(
                zero, zero, zero, jnp.array(False), x, domain.scale, search, report
            )

    def update(
        self,
        updates: Params,
        state: AdaptiveState,
        params: Params = None,
        *,
        key: jax.Array,
        **extra_args: Any,
    ) -> tuple[Params, AdaptiveState]:
        validation.require_params(params, "adaptive")
        space, searcher = (
            Space(params, self.mask, self.box, self.grid),
            self._searcher(state.start.size),
        )
        own_key, noise_key = jax.random.split(step_key(key, state.count))
        x, streams = space.vector, jnp.asarray(searcher.streams, jnp.int32)

        def point(index: jax.Array, _: jax.Array) -> Params:
            return space.point(x + searcher.offset(state.search, index, own_key))

        probes = Probes((streams.size, 1), point, lambda i, _: streams[i], noise_key, absolute=True)
        values = observer_from(extra_args, "value_fn").values(probes).ravel().astype(x.dtype)
        with own_arithmetic():
            domain, failed = space.domain(state.start, state.scale), ~jnp.isfinite(values)
            search, move, report = searcher.learn(
                state.search, _as_vectors(state.report, space), space, domain, values, own_key
            )
            far = domain.is_far(x) & ~report.settled
            return space.updates(jnp.where(far, 0, move)), state._replace(
                count=state.count + 1,
                failures=state.failures + failed.sum(dtype=jnp.int32),
                setbacks=jnp.where(failed.all(), state.setbacks + 1, 0),
                far=far,
                search=search,
                report=_as_trees(report, space),
            )

    def _searcher(self, dim: int) -> SurrogateSearch | LineSearch:
        if dim > constants.MOST_MODELLED:
            return LineSearch(dim, self.tuning)
        return SurrogateSearch(dim, self.budget or math.inf, self.tuning)


def _as_trees(report: Report, space: Space) -> Report:
    solution = jax.tree.map(precision.widen, space.point(report.solution))
    error, lag, widths = map(space.spread, (report.error, report.lag, report.widths))
    return report._replace(solution=solution, error=error, lag=lag, widths=widths)


def _as_vectors(report: Report, space: Space) -> Report:
    names = ("solution", "error", "lag", "widths")
    return report._replace(**{name: space.ravel(getattr(report, name)) for name in names})


def adaptive(
    bounds: Bounds | None = None, mask: Any = None, budget: int | None = None
) -> Transform:
    """Minimise from noisy values, with nothing to tune. It is the method behind `minimize`.

    Each step observes the iterate and a few pairs of points round it. One Bayesian Taylor model of
    all nearby observations then gives the next iterate, the directions and the width of the next
    probes, and how often to repeat them. Far from the minimum that is a trust-region method. Near
    it, the pairs lie on common lines and are averaged, as in Fabian's design. Above 64 free
    coordinates, it takes averaged steps along random lines, at a cost that is linear in them.

    The two points of a pair share a key. Values that are NaN or infinite are counted and avoided.

    Call it as `update(None, state, params, value_fn=f, key=key)`, and read the answer with
    `sajax.solution(state, params)`. The state has `noise`, `widths`, `failures` and `settled`, and
    `sajax.interval` reads it.

    Args:
        bounds: `(lower, upper)`. Neither the iterates nor the probes leave them.
        mask: Which leaves are free, as in `optax.masked`. The others are not probed or moved.
        budget: About how many observations the run will have. The model then keeps no room for
            more points than that, which makes a very short run faster.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def f(x, key):
    ...     return jnp.sum(jnp.exp(x) - x) + 0.01 * jax.random.normal(key)
    >>> result = sajax.run(sajax.adaptive(), f, jnp.ones(2), jax.random.key(0), budget=2000)
    >>> bool(jnp.abs(result.solution).max() < 0.01)
    True
    """
    budget = None if budget is None else validation.integer("budget", budget)
    return as_transform(_Adaptive(as_box(bounds), as_mask(mask), budget))
