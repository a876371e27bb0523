"""`minimize_external` as a custom method of `scipy.optimize.minimize`."""

import functools
import inspect
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from sajax.automatic.budget import search_budget
from sajax.automatic.campaign import Campaign
from sajax.automatic.result import Ending, MinimizeResult
from sajax.core import trees, validation
from sajax.core.bounds import as_box, from_scipy
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.session.runner import SimulatorRunner
from sajax.drivers.session.simulations import Simulator
from sajax.drivers.session.values import as_value

DEFAULT_CALLS_A_COORDINATE = 1000

_SUCCESS, _AT_A_LIMIT, _FAILED = 0, 1, 2
_STOPPED = 99  # As in SciPy's own methods.


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    tol: Any = None,
    budget: int | None = None,
    maxfev: int | None = None,
    maxiter: int | None = None,
    seed: Any = 0,
    level: float = 0.95,
    executor: Executor | None = None,
    workers: int | None = None,
    batched: bool = False,
    checkpoint: Folder | None = None,
    disp: bool | None = None,
    **unknown: Any,
) -> Any:
    """Pass this as `method=` to `scipy.optimize.minimize`, for a `fun(x, *args)` with noise.

    Args:
        fun: As in SciPy, and so are `x0`, `args` and `bounds`. Derivatives are not used, and
            `constraints` are refused. A start outside the bounds is moved inside.
        callback: Is called after each step, and may raise `StopIteration`. It gets the solution so
            far, or if its one argument is named `intermediate_result`, an `OptimizeResult`. The
            `fun` of that is one fresh observation, which is paid from the budget.
        tol: Stop once the confidence interval is narrower than this in every coordinate.
        budget: An option, as the rest are: the most calls of `fun`. By default 1,000 for
            each coordinate.
        maxfev: SciPy's name for `budget`.
        maxiter: The most steps, each of which takes several calls. To stop there is no success.
        seed: As in `minimize_external`, and so are `level`, `executor`, `workers` and `checkpoint`.
        batched: Whether `fun` takes a matrix with a point in each row, and gives a value for each.
        disp: Whether to show a progress bar. By default one appears after three seconds.

    Returns:
        An `OptimizeResult` with `x`, `fun`, `success`, `status`, `message`, `nfev` and `nit`. Its
        `fun_error` is the standard error of `fun`, and `details` is the `MinimizeResult`.

    >>> import numpy as np, sajax, scipy.optimize
    >>> rng = np.random.default_rng(0)
    >>> def fun(x):
    ...     return np.sum(np.exp(x - 1) - x) + rng.normal(0, 0.01)
    >>> result = scipy.optimize.minimize(fun, [0.0, 3.0], method=sajax.scipy_method)
    >>> result.x.round(1).tolist(), result.success
    ([1.0, 1.0], True)
    """
    _check(constraints, unknown)
    validation.require_function("fun", fun, "x, *args")
    x0 = np.atleast_1d(np.asarray(x0, np.float64))
    if bounds is not None:
        bounds = from_scipy(bounds)
        x0 = _moved_inside(x0, as_box(bounds))
    # For `jac=True`, SciPy wraps `fun` in a cache, which would repeat one draw of the noise.
    is_cached = jac is not None and getattr(jac, "__self__", None) is fun and hasattr(fun, "fun")
    simulate = functools.partial(_simulate, vars(fun)["fun"] if is_cached else fun, args, is_cached)
    given = {"budget": budget, "maxfev": maxfev}
    limits = [validation.integer(name, limit) for name, limit in given.items() if limit is not None]
    budget = min(limits, default=DEFAULT_CALLS_A_COORDINATE * x0.size)
    simulator = Simulator(simulate, executor, is_batched=bool(batched))
    campaign = Campaign(
        x0,
        seed,
        budget,
        bounds,
        simulator=simulator,
        workers=workers,
        tolerance=tol,
        level=level,
        checkpoint=checkpoint,
    )
    watcher = _Watcher(campaign.runner, simulator, callback, maxiter, budget)
    watch = None if callback is None else watcher
    return _report(campaign.finish(simulator, disp, None, watch, watcher.last_step), watcher)


def _moved_inside(x0: np.ndarray, box: Any) -> np.ndarray:
    """SciPy's methods do this too, and `basinhopping` relies on it."""
    return np.clip(x0, *(trees.broadcast_like(side, x0, "bounds") for side in box.exact))


def _check(constraints: Any, unknown: dict[str, Any]) -> None:
    from scipy.optimize import OptimizeWarning  # Here, to keep `import sajax` light.

    if constraints:
        raise ValueError(
            "This method takes `bounds`, and no `constraints`. Add a penalty to `fun`, or change "
            "variables so that the constraints become bounds."
        )
    # SciPy's protocol lets later versions pass further arguments, so these cannot be an error.
    if names := ", ".join(name for name, value in unknown.items() if value is not None):
        warnings.warn(f"Unknown solver options: {names}", OptimizeWarning, stacklevel=4)


def _simulate(fun: Any, args: tuple[Any, ...], has_gradient: bool, x: Any, seed: int) -> Any:
    return fun(x, *args)[0] if has_gradient else fun(x, *args)


class _Watcher:
    """Calls a SciPy callback after each step, and says whether to stop."""

    def __init__(
        self,
        runner: SimulatorRunner,
        simulator: Simulator,
        callback: Any,
        maxiter: Any,
        budget: int,
    ) -> None:
        self._runner, self._simulator, self._callback = runner, simulator, callback
        self.maxiter = MOST_STEPS if maxiter is None else validation.integer("maxiter", maxiter)
        self._observes = callback is not None and _names(callback) == {"intermediate_result"}
        self.budget, self.calls = budget, 0
        self._allowed = search_budget(budget)
        self.last_step = self.maxiter
        if self._observes:  # Each step then costs one call more.
            left = self._allowed - runner.plan.observations(runner.steps) - runner.set_aside
            self.last_step = min(self.maxiter, max(runner.steps + left // (runner.cost + 1), 1))

    def __call__(self) -> bool:
        try:
            if self._observes:
                self._callback(intermediate_result=self._so_far())
            else:
                self._callback(self._runner.solution())
        except StopIteration:
            return True
        return False

    def _spent(self) -> int:
        return self._runner.work().observations + self.calls

    def _so_far(self) -> Any:
        from scipy.optimize import OptimizeResult

        x = self._runner.solution()
        value = np.nan  # If the whole budget went on the first step.
        if self._spent() < self._allowed:
            call = (x[None].copy(), [0]) if self._simulator.is_batched else (x.copy(), 0)
            value = as_value(self._simulator.simulate(*call))
            self.calls += 1
        return OptimizeResult(x=x, fun=value, nit=self._runner.steps, nfev=self._spent())


def _names(callback: Any) -> set[str]:
    try:
        return set(inspect.signature(callback).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return set()


def _report(result: MinimizeResult, watcher: _Watcher) -> Any:
    from scipy.optimize import OptimizeResult

    if not result.ok:
        status, message = _FAILED, result.message
    elif result.ending is Ending.CALLBACK:
        status, message = _STOPPED, "`callback` raised `StopIteration`."
    elif result.precise:
        status, message = _SUCCESS, "The confidence interval is narrower than `tol`."
    elif result.steps >= watcher.maxiter:
        status, message = _AT_A_LIMIT, f"It stopped at `maxiter={watcher.maxiter}`."
    elif result.precise is not None:
        status, message = (
            _AT_A_LIMIT,
            f"The budget of {watcher.budget} ran out before `tol` was met.",
        )
    else:
        status = _SUCCESS if result.settled else _AT_A_LIMIT
        message = f"It spent its budget of {watcher.budget}: {result.message}."
    return OptimizeResult(
        x=result.solution,
        fun=float(result.value),
        fun_error=float(result.value_error),
        success=status == _SUCCESS,
        status=status,
        message=message,
        nfev=result.observations + watcher.calls,
        nit=result.steps,
        details=result,
    )
