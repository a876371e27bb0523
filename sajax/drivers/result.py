"""What `run` returns."""

from typing import Any, ClassVar

import jax
import numpy as np
import optax

from sajax.core import health, trees
from sajax.core.health import Status
from sajax.core.types import Oracle, Params, pytree, static
from sajax.drivers.checkpoint.identity import Origin
from sajax.drivers.job import Outcome
from sajax.drivers.recording import Trace
from sajax.intervals.interface import Interval, interval
from sajax.intervals.sandwich import SAMPLES, Covariance, covariance


@pytree
class RunResult:
    """The result of `run`: a pytree, whose arrays have a leading axis if it was replicated.

    Attributes:
        trace: What was recorded on the way.
        steps: The steps that each replication took. With a `tolerance`, the most that any took.
        observations: The oracle calls that each replication made, likewise.
        replications: As given to `run`.
        precise: For each replication, whether its interval met the `tolerance`: if False, the
            steps or the budget ran out first. None if there was no tolerance.
    """

    _outcome: Outcome
    trace: Trace
    steps: int = static()
    observations: int = static()
    replications: int | None = static()
    precise: Any = None
    # For `resume=`. It is no part of the pytree, so results of different runs have one structure.
    _origin: ClassVar[Origin | None] = None

    @property
    def params(self) -> Params:
        """The last iterate."""
        return self._outcome.carry.params

    @property
    def solution(self) -> Params:
        """What the method recommends: its average if it keeps one, and else the last iterate."""
        return self._outcome.solution

    @property
    def state(self) -> optax.OptState:
        """The optimizer's last state."""
        return self._outcome.carry.state

    @property
    def status(self) -> Status | jax.Array:
        """A `Status`, or an array with the code of one for each replication."""
        return health.as_status(self._outcome.status)

    @property
    def ok(self) -> Any:
        """Whether the status is `Status.OK`."""
        code = self._outcome.status
        return (code if trees.is_traced(code) else np.asarray(code)) == int(Status.OK)

    @property
    def message(self) -> str:
        """The status in words, with the number of replications that have each."""
        return health.describe(self._outcome.status)

    @property
    def stopped_at(self) -> jax.Array:
        """The steps that each replication took. They differ only if there was a `tolerance`."""
        return self._outcome.carry.count

    def interval(self, level: float = 0.95) -> Interval:
        """A confidence interval for the solution, from each replication: see `sajax.interval`."""
        return interval((self.state, self._outcome.carry.health), level, self.params)

    def covariance(self, oracle: Oracle, key: Any, samples: int = SAMPLES) -> Covariance:
        """The covariance of each replication's solution: see `sajax.covariance`."""
        state = self.state, self._outcome.carry.health
        return covariance(state, oracle, key, samples, self.params)

    def __repr__(self) -> str:
        work = f"{self.steps:,} steps, {self.observations:,} observations"
        if trees.is_traced(self):
            return f"RunResult({work}, traced)"
        runs = np.size(self.ok)
        lines = [
            f"RunResult: {work}"
            + (f" in each of {runs:,} replications" if np.ndim(self.ok) else ""),
            f"  status    {self.message}",
            *_describe_precision(self.precise),
            *_describe_solution(self.solution, np.asarray(self.ok)),
            f"  trace     {len(self.trace.steps)} marks",
        ]
        return "\n".join(lines)


def _describe_precision(precise: Any) -> list[str]:
    if precise is None:
        return []
    if np.ndim(precise) == 0:
        return [f"  tolerance {'met' if precise else 'not met: the budget ran out first'}"]
    return [f"  tolerance met by {np.sum(precise):,} of {np.size(precise):,} within the budget"]


_MOST_LEAVES_SHOWN = 4


def _describe_solution(solution: Params, ok: np.ndarray) -> list[str]:
    leaves = jax.tree.leaves_with_path(solution)
    lines = []
    for path, leaf in leaves[:_MOST_LEAVES_SHOWN]:
        label, values = f"solution{jax.tree_util.keystr(path)}", np.asarray(leaf, np.float64)
        if ok.ndim == 0:
            lines.append(f"  {label}  {_brief(values)}")
        elif ok.any():
            mean, spread = _brief(values[ok].mean(0)), _brief(values[ok].std(0))
            lines.append(f"  {label}  mean {mean}, sd {spread} over the {ok.sum():,} that are ok")
    if len(leaves) > _MOST_LEAVES_SHOWN:
        lines.append(f"            and {len(leaves) - _MOST_LEAVES_SHOWN} more leaves")
    return lines


def _brief(values: np.ndarray) -> str:
    digits: Any = {"float_kind": "{:.4g}".format}
    flat = values.ravel() if np.ndim(values) else np.asarray(values)
    return np.array2string(flat, threshold=4, edgeitems=2, formatter=digits)
