"""Finding a zero of a JAX oracle."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.automatic.implicit import run_implicitly
from sajax.core import precision, trees, validation
from sajax.core.bounds import box_for
from sajax.core.health import Status
from sajax.core.labels import labelled
from sajax.core.masks import as_mask
from sajax.core.types import Oracle, Params, static
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.hosts import where_computed
from sajax.drivers.result import Result, RunResult, attach, result_class
from sajax.intervals.interface import find_assessor, for_each_replication
from sajax.methods.roots import NewtonState, adaptive_gradient, adaptive_newton

MOST_FOR_NEWTON = 200
"""With more free coordinates, `solve` takes the form whose cost is linear."""


@result_class
class SolveResult(Result):
    """A zero, and how far to trust it. Its arrays have a leading axis if it was replicated.

    Attributes:
        limited_by_data: Whether `data`, and not the budget, set the most steps.
    """

    limited_by_data: bool = static(default=False)

    @property
    def message(self) -> str:
        """The status in words, with the number of replications that have each."""
        if self.limited_by_data and np.any(np.asarray(self.status) == Status.UNSOLVED):
            return (
                f"{super().message}. The data ran out at batch {self.steps:,}, and each batch is "
                "one step: split the data into more and smaller batches"
            )
        return super().message

    @property
    def standard_errors(self) -> Params:
        """Those of `solution`. They are infinite where `interval` is unbounded."""

        def errors(state: Any, bounded: jax.Array) -> Params:
            found = find_assessor(state).standard_errors()  # type: ignore[attr-defined]
            return jax.tree.map(lambda leaf: jnp.where(bounded, leaf, jnp.inf), found)

        with where_computed(self.outcome.carry):
            found = for_each_replication(errors, self.state, self.interval().bounded)
        return labelled(found, self.labels)

    @property
    def covariance(self) -> jax.Array:
        """That of the free leaves of `solution`, in the order of `jax.flatten_util.ravel_pytree`.

        Times `effective_observations` it is `J⁻¹ S J⁻ᵀ`, the covariance for one observation.
        """
        root = self._newton("covariance").report.root
        with where_computed(self.outcome.carry):
            matrix = precision.matmul(root, root.mT)
            return jnp.where(jnp.asarray(self.interval().bounded)[..., None, None], matrix, jnp.inf)

    @property
    def effective_observations(self) -> jax.Array:
        """How many the solution rests on. The others went on differences, or on the way there."""
        if isinstance(self.state, NewtonState):
            return self.state.report.count
        return self.state[-1].window.count

    @property
    def failures(self) -> jax.Array:
        """How many observations held NaN or infinity, and were left out."""
        return (self.state if isinstance(self.state, NewtonState) else self.state[0]).failures

    def _newton(self, wanted: str) -> NewtonState:
        if not isinstance(self.state, NewtonState):
            raise ValueError(
                f'`{wanted}` needs `method="newton"`: the linear form keeps no matrix.'
            )
        return self.state

    def _details(self) -> list[str]:
        lines = [f"  interval  {self.interval().message}"]
        if failures := int(np.sum(self.failures)):
            lines.append(f"  failures  {failures:,} observations were not finite")
        return lines


def solve(
    operator: Oracle,
    params: Params,
    key: Any,
    budget: int | None = None,
    bounds: Any = None,
    *,
    replications: int | None = None,
    oracle_state: Any = None,
    data: Any = None,
    mask: Any = None,
    method: str | None = None,
    tolerance: Any = None,
    level: float = 0.95,
    checkpoint: Folder | None = None,
    progress: bool | None = None,
    resume: SolveResult | None = None,
) -> SolveResult:
    """Find where the mean of a noisy operator is 0, with nothing to tune.

    The operator may be `jax.grad` of a loss, a subgradient, a game's field or a set of moment
    equations. Without `tolerance`, `checkpoint` and `resume` it works under `jit` and `vmap`.
    `jax.grad` and `jax.jvp` of the solution give the derivative of the true zero.

    Args:
        operator: `(params, key)` to a noisy pytree like `params`. NaN or infinity stands for a call
            that failed.
        params: The start: any pytree of floats. Integers and lists of numbers are converted.
        key: A PRNG key or an integer.
        budget: The most calls of `operator` for each replication. Optional with `data`.
        bounds: `(lower, upper)`, outside which `operator` is never called. A coordinate whose zero
            lies beyond a bound ends on it, and the other equations are solved.
        replications: How many independent runs to make. If given, results have a leading axis.
        oracle_state: As in `run`. The state moves on with each observation, except that the points
            of a difference all start from the same one.
        data: As in `run`. Newton's method calls `operator` d + 3 times on each batch, and
            needs hundreds of batches. With either of these two the solution has no derivative.
        mask: Booleans as in `optax.masked`. A leaf with False is not moved, and has no equation.
        method: "newton" for `adaptive_newton`, or "gradient" for `adaptive_gradient`, which needs
            the gradient of a loss. By default it is "newton" for up to 200 free coordinates.
        tolerance: Stop once the interval is narrower than this in every coordinate.
            `result.precise` says whether it came to that.
        level: The confidence level of that interval.
        checkpoint: A folder in which to save the search. The same call again continues it, and
            one with a larger `budget` extends it.
        progress: Whether to show a progress bar. By default one appears after three seconds.
        resume: The result of the same call with a smaller `budget`, to extend. Or the `result` of
            an error or a `KeyboardInterrupt`, to go on.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def moment(log_rate, key):  # Which rate gives waits a mean of 250?
    ...     return jax.random.exponential(key) / jnp.exp(log_rate) - 250
    >>> result = sajax.solve(moment, 0.0, jax.random.key(0), budget=20_000)
    >>> round(float(jnp.exp(result.solution)), 3), bool(result.ok)
    (0.004, True)
    """
    validation.require_function("operator", operator, "params, key")
    start, key = validation.as_start(params), validation.as_key(key)
    box: Any = box_for(bounds, params)
    if budget is not None or data is None:
        budget = validation.integer("budget", budget)
    if method is None:
        is_small = trees.size(as_mask(mask).take(start)) <= MOST_FOR_NEWTON
        method = "newton" if is_small else "gradient"
    if method == "newton":
        optimizer = adaptive_newton(box, mask, single=data is not None)
    elif method == "gradient":
        optimizer = adaptive_gradient(box, mask, intervals=True)
    else:
        raise ValueError(f'`method` must be "newton", "gradient" or None, got {method!r}.')
    try:
        search = run_implicitly(
            optimizer,
            operator,
            params,
            key,
            mask=mask,
            minimises=False,
            budget=budget,
            oracle_state=oracle_state,
            data=data,
            replications=replications,
            tolerance=tolerance,
            level=level,
            checkpoint=checkpoint,
            progress=progress,
            resume=resume,
        )
    except (KeyboardInterrupt, OSError, CheckpointError) as error:
        if isinstance(unfinished := vars(error).get("result"), RunResult):
            attach(error, unfinished.extended(SolveResult))
        raise
    limited_by_data = data is not None and _has_budget_left(search, budget)
    return search.extended(SolveResult, limited_by_data=limited_by_data)


def _has_budget_left(search: Result, budget: int | None) -> bool:
    """Whether it would pay for one more step. With data, all steps cost the same."""
    return budget is None or search.observations * (search.steps + 1) <= budget * search.steps
