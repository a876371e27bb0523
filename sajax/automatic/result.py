"""What `minimize` and `minimize_external` return."""

from typing import Any, ClassVar

import jax
import numpy as np

from sajax.automatic.estimate import Estimate
from sajax.core import health, trees
from sajax.core.health import Status
from sajax.core.types import Params, pytree
from sajax.drivers.recording import Trace
from sajax.drivers.result import RunResult
from sajax.intervals.interface import Interval, interval
from sajax.methods.adaptive import AdaptiveState


@pytree
class MinimizeResult:
    """A minimum, and how far to trust it. Its arrays have a leading axis if it was replicated."""

    _search: RunResult
    _estimate: Estimate
    # What `resume=` goes on from. It is no part of the pytree.
    _source: ClassVar[Any] = None

    @property
    def solution(self) -> Params:
        """The estimate of the minimiser."""
        return self._search.solution

    @property
    def params(self) -> Params:
        """The last iterate, which is noisier than `solution`."""
        return self._search.params

    @property
    def value(self) -> Any:
        """The objective at `solution`: the mean of fresh observations, less those that failed."""
        return self._estimate.value

    @property
    def value_error(self) -> Any:
        """The standard error of `value`."""
        return self._estimate.error

    @property
    def status(self) -> Status | jax.Array:
        """A `Status`, or an array with the code of one for each replication."""
        return health.as_status(self._code)

    @property
    def ok(self) -> Any:
        """Whether the status is `Status.OK`. How close the solution is, `interval` says."""
        return self._code == int(Status.OK)

    @property
    def message(self) -> str:
        """The status in words, and whether it `settled`, with the replications of each kind."""
        text = health.describe(self._code)
        if descending := np.sum(self.ok & ~np.asarray(self.settled)):
            who = f"; {descending:,}" if np.ndim(self.ok) else ", but"
            text += f"{who} still descending at the end"
        return text

    @property
    def settled(self) -> Any:
        """Whether the search had stopped descending. If not, a larger budget gets further."""
        return self.state.settled

    @property
    def precise(self) -> Any:
        """Whether the `tolerance` was met before the budget ran out. None if there was none."""
        return self._search.precise

    @property
    def steps(self) -> int:
        """The steps of the search. For replications with a `tolerance`, the most that any took."""
        return self._search.steps

    @property
    def stopped_at(self) -> jax.Array:
        """The steps that each replication took. They differ only if there was a `tolerance`."""
        return self._search.stopped_at

    @property
    def observations(self) -> int:
        """All the calls that each replication made, those behind `value` included."""
        return self._search.observations + self._estimate.size

    @property
    def failures(self) -> Any:
        """How many of those gave NaN or infinity."""
        return self.state.failures + self._estimate.failures

    @property
    def widths(self) -> Params:
        """How far the last inner probes lay from the iterate, along each coordinate."""
        return self.state.widths

    @property
    def noise(self) -> Any:
        """The standard deviation of one observation, as the search found it."""
        return self.state.noise[()]

    @property
    def trace(self) -> Trace:
        """The solution on the way, at about ten marks a decade."""
        return self._search.trace

    @property
    def state(self) -> AdaptiveState:
        """The adaptive method's last state."""
        state: Any = self._search.state
        return state

    def interval(self, level: float = 0.95) -> Interval:
        """A confidence interval for each coordinate of the minimiser: see `sajax.interval`."""
        arguments = (self.state, self._estimate), level, self.params
        if trees.is_traced(self) or all(x.dtype != np.float64 for x in jax.tree.leaves(self)):
            return interval(*arguments)
        with jax.enable_x64(True):  # The state may be in float64 although JAX is not.
            return jax.tree.map(np.array, interval(*arguments))

    def __repr__(self) -> str:
        if trees.is_traced(self):
            return f"MinimizeResult({self.observations:,} observations, traced)"
        _, _, *rest, _ = repr(self._search).splitlines()
        runs = f" in each of {np.size(self.ok):,} replications" if np.ndim(self.ok) else ""
        lines = [f"MinimizeResult: {self.observations:,} observations{runs}"]
        lines += [f"  status    {self.message}", *rest]
        if not runs:
            lines.append(f"  value     {_with_error(float(self.value), float(self.value_error))}")
        if failures := int(np.sum(self.failures)):
            lines.append(f"  failures  {failures:,} observations were not finite")
        return "\n".join(lines)

    @property
    def _code(self) -> Any:
        codes = self._search._outcome.status, self._estimate.status_code()
        return jax.numpy.maximum(*codes) if trees.is_traced(codes) else np.maximum(*codes)


def resumable(result: MinimizeResult, source: Any) -> MinimizeResult:
    """The result, now able to give `source` back to `source_of`."""
    object.__setattr__(result, "_source", source)
    return result


def source_of(resume: Any, kind: type) -> Any:
    """What the same function left in an earlier result, or None for None."""
    if resume is None:
        return None
    if not isinstance(resume, MinimizeResult) or not isinstance(resume._source, kind):
        raise TypeError(
            "`resume` must be the `result` of an error that this same function raised, got a "
            f"{type(resume).__name__}."
        )
    return resume._source


def attach(error: BaseException, result: MinimizeResult) -> None:
    """Let an error carry the work that was done before it."""
    # Through `vars`, as an exception may be frozen.
    notes = [note for note in vars(error).get("__notes__", []) if "`resume=`" not in note]
    notes.append("Its `result` holds what was done: repeat the call with that as `resume=`.")
    vars(error).update(result=result, __notes__=notes)


def _with_error(value: float, error: float) -> str:
    """The value, to the digits that its error leaves meaningful."""
    digits = 6
    if 0 < error < np.inf:
        leading, last = np.floor(np.log10([max(abs(value), error), error]))
        digits = min(int(leading - last) + 2, 17)
    return f"{value:.{digits}g} ± {error:.2g}"
