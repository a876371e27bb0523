"""A grid of gains, run in one compiled call."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from sajax.analysis.curves import Curve
from sajax.analysis.scoring import Error, match, scorer
from sajax.analysis.tables import Table, status_names
from sajax.core import compiling, trees, validation
from sajax.core.computation import Computation
from sajax.core.health import Status
from sajax.core.types import Params
from sajax.drivers.recording import choose_marks
from sajax.drivers.result import RunResult
from sajax.drivers.run.entry import run


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The result of `sweep`. It shows as its `summary`.

    Attributes:
        grid: The values of each gain.
        errors: The last error, with an axis for each gain and then one of replications.
        status: The status codes, likewise.
        observations: The oracle calls of each replication.
        curves: The errors along the way: an array with an axis for each gain, each entry a `Curve`.
    """

    grid: dict[str, np.ndarray]
    errors: np.ndarray
    status: np.ndarray
    observations: int
    curves: np.ndarray | None = None

    def curve(self, **gains: float) -> Curve:
        """The curve at one point of the grid, such as `curve(**swept.best)`."""
        if self.curves is None or gains.keys() != self.grid.keys():
            raise ValueError(f"A curve needs a value for each of {list(self.grid)}, got {gains}.")
        index = [
            np.flatnonzero(np.isclose(axis, gains[name], atol=0))
            for name, axis in self.grid.items()
        ]
        if not all(map(len, index)):
            raise ValueError(f"{gains} is not on the grid, {self.grid}.")
        return self.curves[tuple(found[0] for found in index)]

    @property
    def mean(self) -> np.ndarray:
        """The mean error at each point of the grid, without the replications that failed."""
        return np.reshape([cell.mean for cell in self._cells()], self.errors.shape[:-1])

    @property
    def failed(self) -> np.ndarray:
        """How many replications failed at each point."""
        return np.reshape([cell.failed for cell in self._cells()], self.errors.shape[:-1])

    @property
    def best(self) -> dict[str, float]:
        """The gains with the least mean error, of those at which the fewest replications failed.

        Their error here is biased low, being the least of many: measure it with another key.
        """
        if np.isnan(self.mean).all():
            raise ValueError("Every replication failed at every point of the grid.")
        index = np.lexsort((self.mean.ravel(), self.failed.ravel()))[0]
        return {name: float(column[index]) for name, column in _points(self.grid).items()}

    def summary(self) -> Table:
        """The statistics, with a row for each point of the grid."""
        return Table(_points(self.grid) | Table.from_rows(cell.summary() for cell in self._cells()))

    def table(self) -> Table:
        """Every error, with a row for each point and replication."""
        replications = self.errors.shape[-1]
        return Table(
            _points(self.grid | {"replication": np.arange(replications)})
            | Table.from_arrays({"status": status_names(self.status), "error": self.errors})
        )

    def _cells(self) -> list[Curve]:
        return [
            Curve(
                np.array([self.observations]), self.errors[i][:, None], self.status[i] == Status.OK
            )
            for i in np.ndindex(self.errors.shape[:-1])
        ]

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def sweep(
    method: Callable[..., optax.GradientTransformation],
    grid: Mapping[str, Sequence[float]],
    problem: Any,
    key: Any,
    *,
    budget: int,
    replications: int = 64,
    error: Error = "squared_error",
) -> Sweep:
    """Run a method at every point of a grid of gains, by `jax.vmap` of `run`, with one key.

    Args:
        method: From the gains, as keywords, to an optimizer.
        grid: The values of each gain. For options that set shapes, such as `pairs`, use `compare`.
        problem: As in `compare`, and so are the other arguments.

    >>> import sajax
    >>> bowl = sajax.problems.with_noise(lambda x: (x**2).sum(), [4.0], [0.0], sigma=0.0)
    >>> grid = {"step_size": [0.25, 0.5, 1.0]}
    >>> swept = sajax.analysis.sweep(sajax.robbins_monro, grid, bowl, 0, budget=1)
    >>> swept.mean, swept.best
    (array([ 4.,  0., 16.]), {'step_size': 0.5})
    """
    if not callable(method):
        raise TypeError("`method` must build an optimizer from the gains, as `sajax.spsa` does.")
    axes, score = _axes(grid), scorer(problem, error)
    first = {name: values[0] for name, values in axes.items()}
    oracle, plan = match(method(**first), problem)
    start = validation.as_start(problem.x0)
    # Under `vmap` the gains are traced, and the method can no longer check them.
    for name, values in axes.items():
        for value in values:
            method(**first | {name: value})

    sizes = validation.integer("budget", budget), validation.integer("replications", replications)
    points, steps = math.prod(map(len, axes.values())), plan.steps_within(sizes[0])
    marks = choose_marks(None, steps, points * sizes[1] * trees.nbytes(start))
    arguments = dict(_points(axes)), start, validation.as_key(key)
    whole = Computation.of(Partial(_run_points, method, oracle, *sizes, tuple(marks)), *arguments)
    result = compiling.jit(Computation.__call__)(whole, *arguments)
    shape = (*map(len, axes.values()), -1)
    errors = score(jax.device_get(result.solution)).reshape(shape)
    curves = np.empty(shape[:-1], object)
    for i, index in enumerate(np.ndindex(curves.shape)):
        observations, values = np.array([result.observations]), errors[index][:, None]
        if marks:  # Or the records would have been too large.
            records = jax.tree.map(lambda leaf, i=i: np.asarray(leaf)[i], result.trace.values)
            observations, values = result.trace.observations, score(records)
        curves[index] = Curve(observations, values, result.ok[i])
    status = np.asarray(result.status).reshape(shape)
    return Sweep(axes, errors, status, result.observations, curves)


def _run_points(
    method: Any,
    oracle: Any,
    budget: int,
    replications: int,
    marks: tuple[int, ...],
    points: Any,
    start: Params,
    key: jax.Array,
) -> RunResult:
    def run_point(gains: dict[str, jax.Array]) -> RunResult:
        optimizer = method(**gains)
        return run(
            optimizer, oracle, start, key, budget=budget, replications=replications, marks=marks
        )

    return jax.vmap(run_point)(points)


def _axes(grid: Any) -> dict[str, np.ndarray]:
    if not isinstance(grid, Mapping) or not grid:
        raise TypeError(f"`grid` must be a dictionary from each gain to its values, got {grid!r}.")
    axes = {name: np.atleast_1d(validation.finite(name, values)) for name, values in grid.items()}
    for name, values in axes.items():
        if values.ndim != 1 or not values.size:
            raise ValueError(f"`grid` needs a list of values for `{name}`, got {grid[name]!r}.")
    return axes


def _points(axes: Mapping[str, np.ndarray]) -> Table:
    """A row for each point of a grid, the last axis varying fastest."""
    return Table.from_arrays(dict(zip(axes, np.ix_(*axes.values()), strict=True)))
