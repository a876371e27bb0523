"""One number along a run, across replications: its mean, its bands and its slope."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from sajax.analysis.tables import Table, by_replication, is_stacked, unstack
from sajax.core import trees
from sajax.core.types import Params
from sajax.drivers.result import RunResult
from sajax.intervals.interface import as_level, normal_quantile


class Statistic(NamedTuple):
    """A figure from replications, its standard error, and how many were used and left out."""

    value: float
    standard_error: float
    used: int
    failed: int

    def __repr__(self) -> str:
        digits = ".3f" if 0.01 <= abs(self.value) < 1000 else ".3g"
        note = failure_note(self.failed, self.used + self.failed)
        return f"{self.value:{digits}} ± {self.standard_error:{digits}}{note}"


def failure_note(failed: int, total: int) -> str:
    """What follows a figure or a label from which replications were left out."""
    return f" ({failed:,} of {total:,} failed)" if failed else ""


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """One number at each mark of each replication. Build it with `error_curve` or `curve`.

    Its statistics leave out the replications that failed, and `failed` counts them. What remains
    then flatters the method. Where too few remain for a statistic, it is NaN.

    Attributes:
        observations: The oracle calls before each mark.
        values: With axes (replications, marks), in float64, the failed ones included.
        ok: Which replications ended with the status ok.
    """

    observations: np.ndarray
    values: np.ndarray
    ok: np.ndarray

    @property
    def usable(self) -> np.ndarray:
        """Which replications are ok, and have finite values throughout."""
        return self.ok & np.isfinite(self.values).all(axis=1)

    @property
    def failed(self) -> int:
        """How many replications are left out."""
        return int(np.sum(~self.usable))

    @property
    def mean(self) -> np.ndarray:
        """The mean at each mark."""
        return self._reduce(np.mean)

    @property
    def standard_error(self) -> np.ndarray:
        """The Monte Carlo error of `mean`."""
        return self._reduce(lambda x, axis: x.std(axis, ddof=1) / len(x) ** 0.5, least=2)

    def quantile(self, fraction: float) -> np.ndarray:
        """The value that this fraction of the replications lie below, at each mark."""
        return self._reduce(lambda x, axis: np.quantile(x, fraction, axis))

    def band(
        self, level: float = 0.8, of: Literal["replications", "mean"] = "replications"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper edge of a band, mark by mark. It describes the algorithm.

        Args:
            level: The band's probability.
            of: "replications" holds that share of them. "mean" is the Monte Carlo uncertainty of
                the mean, by the normal approximation: for its logarithm, if no value is negative.
        """
        tail = (1 - (level := as_level(level))) / 2
        if of == "replications":
            return self.quantile(tail), self.quantile(1 - tail)
        if of != "mean":
            raise ValueError(f'A band is of "replications" or of the "mean", got {of!r}.')
        mean, margin = self.mean, normal_quantile(level) * self.standard_error
        if np.any(self.values[self.usable] < 0):
            return mean - margin, mean + margin
        factor = np.exp(margin / np.where(mean > 0, mean, 1))
        return mean / factor, mean * factor

    def slope(self, start: float | None = None, stop: float | None = None) -> Statistic:
        """The least-squares slope of log mean against log observations.

        The marks of one replication are correlated, so the residuals of the fit say little about
        its error. The standard error is a jackknife over replications. It does not cover a
        transient that is still there after `start`.

        Args:
            start: The fewest observations to fit. By default, the later half of the curve on a
                logarithmic axis.
            stop: The most. By default, the last.
        """
        t = self.observations
        stop = t[-1] if stop is None else stop
        start = np.sqrt(float(t[np.argmax(t > 0)]) * stop) if start is None else start
        fitted = (t > 0) & (t >= start) & (t <= stop)
        if fitted.sum() < 2:
            raise ValueError(
                f"A slope needs two marks between `start` and `stop`, {start:g} and {stop:g} "
                f"observations, and there are {fitted.sum()}."
            )
        if np.any(self.mean[fitted] <= 0):
            raise ValueError("A slope needs a positive mean at every mark from `start` to `stop`.")
        x = np.log(t[fitted]) - np.log(t[fitted]).mean()
        return _jackknife(lambda y: np.log(y) @ x / (x @ x), self.values[:, fitted], self.usable)

    def ratio(self, other: "Curve") -> Statistic:
        """This curve's last mean over another's, with replication r of each taken as a pair."""
        if len(self.ok) != len(other.ok):
            raise ValueError(
                f"Pairs need as many replications of each, got {len(self.ok)} and {len(other.ok)}."
            )
        pairs = np.stack([self.values[:, -1], other.values[:, -1]], axis=1)
        return _jackknife(lambda y: y[..., 0] / y[..., 1], pairs, self.usable & other.usable)

    def summary(self) -> Table:
        """The statistics, with a row for each mark."""
        return Table.from_arrays(
            {
                "observations": self.observations,
                "mean": self.mean,
                "standard_error": self.standard_error,
                "median": self.quantile(0.5),
                "replications": len(self.ok),
                "failed": self.failed,
            }
        )

    def __repr__(self) -> str:
        return (
            f"Curve: {len(self.observations)} marks, mean {self.mean[-1]:.4g} after "
            f"{self.observations[-1]:,} observations{failure_note(self.failed, len(self.ok))}"
        )

    def _reduce(self, statistic: Callable[..., np.ndarray], least: int = 1) -> np.ndarray:
        kept = self.values[self.usable]
        return statistic(kept, axis=0) if len(kept) >= least else np.full(kept.shape[1], np.nan)


def _jackknife(of_means: Callable[[Any], Any], rows: np.ndarray, usable: np.ndarray) -> Statistic:
    """A function of the column means, with the spread that leaving out each row gives it."""
    rows, n = rows[usable], int(usable.sum())
    # Sums from both ends, since the total less one huge row would be all rounding error.
    padded = np.pad(rows, ((1, 1), (0, 0)))
    others = np.cumsum(padded, 0)[:-2] + np.cumsum(padded[::-1], 0)[::-1][2:]
    with np.errstate(divide="ignore", invalid="ignore"):
        value = of_means(rows.sum(0) / n)
        error = np.sqrt((n - 1) * np.var(of_means(others / (n - 1)))) if n > 1 else np.nan
    return Statistic(float(value), float(error), n, len(usable) - n)


def curve(result: RunResult, measure: Callable[[Any], Any] | None = None) -> Any:
    """The curve of one number for each record of a run's trace.

    Args:
        result: From `sajax.run`. One from `jax.vmap` of a replicated run gives a list of curves.
        measure: A JAX function from one record to a number, such as a noise-free objective. By
            default the record is that number.

    >>> import sajax
    >>> result = sajax.run(sajax.robbins_monro(0.5), lambda x, key: x, -8.0, 0, steps=3)
    >>> sajax.analysis.curve(result, abs).mean
    array([4., 2., 1.])
    """
    if is_stacked(result):
        return [curve(each, measure) for each in unstack(result)]
    records, ok = by_replication(result)
    values = records if measure is None else jax.vmap(jax.vmap(measure))(records)
    if getattr(values, "ndim", None) != 2:
        shapes = jax.tree.map(lambda leaf: leaf.shape[2:], values)
        raise ValueError(f"A curve needs one number a record, got {shapes}. Pass a `measure`.")
    return Curve(result.trace.observations, np.asarray(values, np.float64), ok)


def error_curve(result: RunResult, solution: Params) -> Any:
    """The squared distance from a run's trace to the true solution: its mean is the MSE.

    Args:
        result: From `sajax.run`. One from `jax.vmap` of a replicated run gives a list of curves.
        solution: A pytree like the parameters, or one number for all of them.

    >>> import jax, sajax
    >>> def operator(x, key):
    ...     return x - 3.0 + jax.random.normal(key)
    >>> optimizer = sajax.robbins_monro(sajax.power_schedule(1.0, 1.0))
    >>> result = sajax.run(optimizer, operator, 0.0, 0, steps=1000, replications=512)
    >>> round(sajax.analysis.error_curve(result, 3.0).slope(start=10).value, 1)
    -1.0
    """
    if is_stacked(result):
        return [error_curve(each, solution) for each in unstack(result)]
    records, ok = by_replication(result)
    return Curve(result.trace.observations, squared_errors(records, solution), ok)


def squared_errors(points: Params, solution: Params) -> np.ndarray:
    """The squared distances from a solution, in float64, of points with two leading axes."""
    truth = like(solution, jax.tree.map(lambda leaf: leaf[0, 0], points))

    def squares(leaf: np.ndarray, true: np.ndarray) -> np.ndarray:
        return np.sum((leaf.astype(np.float64) - true) ** 2, axis=tuple(range(2, leaf.ndim)))

    with np.errstate(over="ignore"):  # Of replications that have diverged.
        return np.sum(jax.tree.leaves(jax.tree.map(squares, points, truth)), axis=0)


def like(solution: Any, params: Params) -> Params:
    """A solution, in any form that it comes in, as float64 arrays that fit `params`."""
    arrays = trees.map_arrays(lambda leaf: np.asarray(leaf, np.float64), solution)
    if not jax.tree.leaves(arrays):
        raise ValueError(f"`solution` must hold the true solution, got {solution!r}.")
    return jax.tree.map(
        lambda leaf, param: trees.broadcast_like(leaf, param, "solution"),
        trees.spread(arrays, params, "solution"),
        params,
    )
