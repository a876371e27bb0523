"""Several methods on several problems, at equal budgets and with paired keys."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sajax.analysis.curves import Curve
from sajax.analysis.scoring import Error, match, scorer
from sajax.analysis.tables import Table, status_names
from sajax.core import validation
from sajax.drivers.plan import Plan
from sajax.drivers.recording import MARKS_A_DECADE
from sajax.drivers.result import RunResult
from sajax.drivers.run.entry import run


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. It shows as its `summary`.

    Attributes:
        curves: The errors, as `curves[problem][method]`.
        results: The runs, likewise.
        budgets: The budgets at which every run was recorded, from 0.
    """

    curves: dict[str, dict[str, Curve]]
    results: dict[str, dict[str, RunResult]]
    budgets: np.ndarray

    def summary(self) -> Table:
        """The last error, with a row for each problem and method."""
        return Table.from_rows(
            {"problem": problem, "method": method}
            | {name: column[-1] for name, column in curve.summary().items()}
            for problem, method, curve in self._cells()
        )

    def table(self) -> Table:
        """Every error, with a row for each problem, method, replication and mark."""
        return Table.from_rows(
            {
                "problem": problem,
                "method": method,
                "replication": np.arange(len(curve.ok))[:, None],
                "observations": curve.observations,
                "status": status_names(self.results[problem][method].status)[:, None],
                "error": curve.values,
            }
            for problem, method, curve in self._cells()
        )

    def solvability(self, tolerance: float = 0.1) -> dict[str, Curve]:
        """For each method, the share of the problems that it has solved within each budget.

        As in SimOpt, a replication solves a problem at the first mark where its error is at most
        `tolerance` times that of the start. One that fails never solves it, and is not left out.
        """
        tolerance = validation.positive("tolerance", tolerance)
        solved: dict[str, list[np.ndarray]] = {}
        for _, method, curve in self._cells():
            near = (curve.values <= tolerance * curve.values[:, :1]) & curve.usable[:, None]
            last_marks = np.searchsorted(curve.observations, self.budgets, side="right") - 1
            solved.setdefault(method, []).append(np.logical_or.accumulate(near, 1)[:, last_marks])
        return {
            method: Curve(self.budgets, np.mean(each, axis=0), np.ones(len(each[0]), bool))
            for method, each in solved.items()
        }

    def _cells(self) -> list[tuple[str, str, Curve]]:
        return [(problem, *cell) for problem, row in self.curves.items() for cell in row.items()]

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def compare(
    methods: Mapping[str, Any],
    problems: Mapping[str, Any],
    key: Any,
    *,
    budget: int,
    replications: int = 64,
    error: Error = "squared_error",
) -> Comparison:
    """Run every method on every problem, with the same budget of observations and the same key.

    Replication r of one method is thus paired with replication r of another. Methods that ask for
    their observations alike see the same noise, which `Curve.ratio` turns into a sharper figure.

    Args:
        methods: By name, each an optimizer, or a function from a problem to one. Use the latter
            to pass on a problem's `bounds`.
        problems: By name, each a `sajax.problems.Problem`, or any object with `x0`, `solution`
            and the oracle that a method takes, `value` or `operator`.
        key: A PRNG key.
        budget: The most oracle calls for each replication.
        replications: For each method and problem.
        error: "squared_error", "regret", or a JAX function `(problem, params)` to a number.

    >>> import sajax
    >>> bowl = sajax.problems.with_noise(lambda x: (x**2).sum(), [4.0], [0.0], sigma=0.0)
    >>> methods = {"short": sajax.robbins_monro(0.125), "long": sajax.robbins_monro(0.25)}
    >>> sajax.analysis.compare(methods, {"bowl": bowl}, 0, budget=1, replications=2)
    problem  method  observations  mean  standard_error  median  replications  failed
       bowl   short             1     9               0       9             2       0
       bowl    long             1     4               0       4             2       0
    """
    for name, named in (("methods", methods), ("problems", problems)):
        if not isinstance(named, Mapping) or not named:
            raise TypeError(f"`{name}` must be a dictionary by name, and not empty, got {named!r}.")
    budget = validation.integer("budget", budget)
    replications = validation.integer("replications", replications)
    grid = np.geomspace(budget, 1, math.ceil(MARKS_A_DECADE * math.log10(budget)) + 1)
    budgets = np.unique([0, *grid.round()]).astype(np.int64)

    # Every pairing is checked before the first is run.
    scorers = {name: scorer(problem, error) for name, problem in problems.items()}
    cells = []
    for (name, problem), (label, method) in itertools.product(problems.items(), methods.items()):
        optimizer = method(problem) if callable(method) else method
        oracle, plan = match(optimizer, problem)
        cells.append((name, label, (optimizer, oracle, problem.x0), _marks(plan, budgets)))

    done = Comparison({name: {} for name in problems}, {name: {} for name in problems}, budgets)
    for name, label, arguments, marks in cells:
        result = run(*arguments, key, budget=budget, replications=replications, marks=marks)
        errors = scorers[name](result.trace.values)
        done.results[name][label] = result
        done.curves[name][label] = Curve(result.trace.observations, errors, result.ok)
    return done


def _marks(plan: Plan, budgets: np.ndarray) -> list[int]:
    """The steps that each budget pays for. The last must pay for one."""
    paying = [budget for budget in budgets[:-1] if budget >= plan.costs[0]]
    return [0, *map(plan.steps_within, [*paying, budgets[-1]])]
