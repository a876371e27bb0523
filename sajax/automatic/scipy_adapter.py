"""`minimize_external` as a custom method of `scipy.optimize.minimize`."""

import functools
import inspect
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from sajax.automatic.budget import search_budget
from sajax.automatic.result import MinimizeResult
from sajax.automatic.search import Search
from sajax.core import validation
from sajax.core.bounds import from_scipy
from sajax.drivers.checkpoint.folder import Folder
from sajax.drivers.session.simulations import check_simulator
from sajax.drivers.session.values import as_value

DEFAULT_CALLS_A_COORDINATE = 1000

_SUCCESS, _TOLERANCE_NOT_MET, _FAILED = 0, 1, 2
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
    checkpoint: Folder | None = None,
    disp: bool | None = None,
    **unknown: Any,
) -> Any:
    """Pass this as `method=` to `scipy.optimize.minimize`, for a `fun(x, *args)` with noise.

    Args:
        fun: As in SciPy, and so are `x0`, `args` and `bounds`. Derivatives are not used, and
            `constraints` are refused.
        callback: Is called after each step, and may raise `StopIteration`. It gets the solution so
            far, or if its one argument is named `intermediate_result`, an `OptimizeResult`. The
            `fun` of that is one fresh observation, which is paid from the budget.
        tol: Stop once the confidence interval is narrower than this in every coordinate.
        budget: An option, as the rest are: the most calls of `fun`. By default 1,000 for
            each coordinate.
        maxfev: SciPy's name for `budget`.
        maxiter: The most steps, each of which takes ten calls or more.
        seed: As in `minimize_external`, and so are `level`, `executor` and `checkpoint`.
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
    check_simulator(fun, executor)
    x0 = np.atleast_1d(np.asarray(x0, np.float64))
    bounds = None if bounds is None else from_scipy(bounds)
    # For `jac=True`, SciPy wraps `fun` in a cache, which would repeat one draw of the noise.
    is_cached = jac is not None and getattr(jac, "__self__", None) is fun and hasattr(fun, "fun")
    simulate = functools.partial(_simulate, vars(fun)["fun"] if is_cached else fun, args, is_cached)
    given = {"budget": budget, "maxfev": maxfev}
    limits = [validation.integer(name, limit) for name, limit in given.items() if limit is not None]
    budget = min(limits, default=DEFAULT_CALLS_A_COORDINATE * x0.size)
    watcher = _Watcher(simulate, callback, maxiter, search_budget(budget))
    search = Search(x0, seed, budget, bounds, tolerance=tol, level=level, checkpoint=checkpoint)
    return _report(search.finish(simulate, executor, disp, watcher), watcher)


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
    """Calls a SciPy callback after each step, and stops when that says so or at a limit."""

    def __init__(self, simulate: Any, callback: Any, maxiter: int | None, budget: int) -> None:
        self._simulate, self._callback, self._budget = simulate, callback, budget
        self._most_steps = np.inf if maxiter is None else validation.integer("maxiter", maxiter)
        self._observes = callback is not None and _names(callback) == {"intermediate_result"}
        self.calls, self.was_stopped = 0, False

    def __call__(self, search: Search) -> bool:
        try:
            if self._observes:
                self._callback(intermediate_result=self._so_far(search))
            elif self._callback is not None:
                self._callback(search.solution)
        except StopIteration:
            self.was_stopped = True
        cost = search.observations // search.steps + self._observes
        is_spent = search.observations + self.calls + cost > self._budget
        return self.was_stopped or is_spent or search.steps >= self._most_steps

    def _so_far(self, search: Search) -> Any:
        from scipy.optimize import OptimizeResult

        x = search.solution
        value = np.nan  # If the whole budget went on the first step.
        if search.observations + self.calls < self._budget:
            value = as_value(self._simulate(x.copy(), 0))
            self.calls += 1
        spent = search.observations + self.calls
        return OptimizeResult(x=x, fun=value, nit=search.steps, nfev=spent)


def _names(callback: Any) -> set[str]:
    try:
        return set(inspect.signature(callback).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return set()


def _report(result: MinimizeResult, watcher: _Watcher) -> Any:
    from scipy.optimize import OptimizeResult

    if not result.ok:
        status, message = _FAILED, result.message
    elif watcher.was_stopped:
        status, message = _STOPPED, "`callback` raised `StopIteration`."
    elif result.precise is None:
        status, message = _SUCCESS, f"It stopped at its limit: {result.message}."
    elif result.precise:
        status, message = _SUCCESS, "The confidence interval is narrower than `tol`."
    else:
        status, message = _TOLERANCE_NOT_MET, "The budget ran out before `tol` was met."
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
