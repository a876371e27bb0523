"""What every driver returns."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np
import optax

from sajax.core import health, trees
from sajax.core.health import Status
from sajax.core.labels import Labels, labelled
from sajax.core.types import Oracle, Params, static
from sajax.drivers.carry import Outcome
from sajax.drivers.checkpoint.snapshot import Origin
from sajax.drivers.hosts import where_computed
from sajax.drivers.recording import Trace
from sajax.intervals.interface import Interval, interval
from sajax.intervals.sandwich import SAMPLES, Covariance, covariance

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def result_class(cls: type[T]) -> type[T]:
    """`pytree` for a `Result`. Without `origin`, results of different runs have one structure."""
    kind: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    fields = [field for field in dataclasses.fields(kind) if field.name != "origin"]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    data = [field.name for field in fields if field.name not in fixed]

    # By hand, as the `drop_fields` of `register_dataclass` fails in JAX 0.8.
    def flatten(result: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(result, name)) for name in data]
        return children, tuple(getattr(result, name) for name in fixed)

    def unflatten(values: tuple[Any, ...], children: Any) -> Any:
        return kind(**dict(zip((*fixed, *data), (*values, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
    return kind


class Summary:
    """What every result and a `Session` say of their `outcome`."""

    outcome: Outcome
    labels: Labels | None

    @property
    def params(self) -> Params:
        """The last iterate."""
        return labelled(self.outcome.carry.params, self.labels)

    @property
    def solution(self) -> Params:
        """What the method recommends: its average if it keeps one, and else the last iterate."""
        return labelled(self.outcome.solution, self.labels)

    @property
    def state(self) -> Any:
        """The optimizer's last state."""
        return self.outcome.carry.state

    @property
    def status(self) -> Status | jax.Array:
        """A `Status`, or an array with the code of one for each replication."""
        return health.as_status(self._status_code())

    @property
    def ok(self) -> Any:
        """Whether the status is `Status.OK`. How close the solution is, `interval` says."""
        return health.is_zero(self._status_code())

    @property
    def message(self) -> str:
        """The status in words, with the number of replications that have each."""
        return health.describe(self._status_code())

    @property
    def stopped_at(self) -> jax.Array:
        """The steps that each replication took. They differ only if there was a `tolerance`."""
        return self.outcome.carry.count

    def interval(self, level: float = 0.95) -> Interval:
        """A confidence interval for the solution, from each replication: see `sajax.interval`."""
        carry = self.outcome.carry
        with where_computed(carry):
            found = interval(self._evidence(), level, carry.params)
        if not isinstance(carry.count, jax.Array):
            found = jax.tree.map(np.array, found)
        low, high = (labelled(end, self.labels) for end in found)
        return dataclasses.replace(found, low=low, high=high)

    def _status_code(self) -> Any:
        return self.outcome.status

    def _evidence(self) -> optax.OptState:
        """All that has a say in the interval."""
        carry = self.outcome.carry
        return carry.state, carry.health


@result_class
class Result(Summary):
    """The base of every result: a pytree, whose arrays have a leading axis if it was replicated.

    Attributes:
        outcome: Where the replications stand.
        trace: What was recorded on the way.
        steps: The steps that each replication took. With a `tolerance`, the most that any took.
        observations: All the calls that each replication made, likewise.
        replications: As given.
        precise: For each replication, whether its interval met the `tolerance`: if False, the
            steps or the budget ran out first. None if there was no tolerance.
        origin: What `resume=` needs beside those. Pytree functions drop it.
        labels: Those of a start from pandas, which the solution and its interval get too.
    """

    outcome: Outcome
    trace: Trace
    steps: int = static()
    observations: int = static()
    replications: int | None = static()
    precise: Any = None
    origin: Origin | None = None
    labels: Labels | None = static(default=None)

    @property
    def oracle_state(self) -> Any:
        """The oracle's last state, if it has one."""
        return self.outcome.carry.oracle_state

    def extended(self, kind: type[T], **changes: Any) -> T:
        """This result as a subclass, given the fields that it adds or changes."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Result)}
        return kind(**(fields | changes))

    def __repr__(self) -> str:
        name, work = (
            type(self).__name__,
            f"{self.steps:,} steps, {self.observations:,} observations",
        )
        if trees.is_traced(self):
            return f"{name}({work}, traced)"
        runs = f" in each of {np.size(self.ok):,} replications" if np.ndim(self.ok) else ""
        lines = [
            f"{name}: {work}{runs}",
            f"  status    {self.message}",
            *_describe_precision(self.precise),
            *_describe_solution(self.outcome.solution, self.labels, np.asarray(self.ok)),
            *self._details(),
        ]
        return "\n".join(lines)

    def _details(self) -> list[str]:
        """The last lines of the `repr`."""
        return [f"  trace     {len(self.trace.steps)} marks"]


@result_class
class RunResult(Result):
    """The result of `run`."""

    def covariance(self, oracle: Oracle, key: Any, samples: int = SAMPLES) -> Covariance:
        """The covariance of each replication's solution: see `sajax.covariance`."""
        if self.oracle_state is not None:
            raise ValueError(
                "A covariance takes the noise to have no memory, and this oracle has a state. Use "
                "`interval`, which holds under Markov noise."
            )
        return covariance(self._evidence(), oracle, key, samples, self.outcome.carry.params)


def attach(error: BaseException, result: Any = None, note: str | None = None) -> None:
    """Let an error carry the work that was done before it, or a note."""
    fields = vars(error)  # An exception may be frozen.
    if result is not None:
        fields["result"] = result
        how = "repeat the call with that as `resume=`" if isinstance(result, Result) else "run that"
        note = f"Its `result` holds what was done. To go on, {how}."
    if note not in fields.setdefault("__notes__", []):
        fields["__notes__"].append(note)


def _describe_precision(precise: Any) -> list[str]:
    if precise is None:
        return []
    if np.ndim(precise) == 0:
        return [f"  tolerance {'met' if precise else 'not met: the budget ran out first'}"]
    return [f"  tolerance met by {np.sum(precise):,} of {np.size(precise):,} within the budget"]


_MOST_PARTS_SHOWN = 12


def _named_parts(solution: Params, labels: Labels | None) -> list[tuple[str, Any]]:
    """Each leaf under its path, and each entry of a Series under its label."""
    parts: list[tuple[str, Any]] = []
    for number, (path, leaf) in enumerate(jax.tree.leaves_with_path(solution)):
        stem = f"solution{jax.tree_util.keystr(path)}"
        axes: Any = labels.axes[number] if labels else ()
        if len(axes) == 1:
            names = (f"{stem}[{name!r}]" for name in axes[0])
            parts += zip(names, np.moveaxis(np.asarray(leaf), -1, 0), strict=True)
        else:
            parts.append((stem, leaf))
    return parts


def _describe_solution(solution: Params, labels: Labels | None, ok: np.ndarray) -> list[str]:
    parts, lines = _named_parts(solution, labels), []
    for label, part in parts[:_MOST_PARTS_SHOWN]:
        values = np.asarray(part, np.float64)
        if ok.ndim == 0:
            lines.append(f"  {label}  {_brief(values)}")
        elif ok.any():
            mean, spread = _brief(values[ok].mean(0)), _brief(values[ok].std(0))
            lines.append(f"  {label}  mean {mean}, sd {spread} over the {ok.sum():,} that are ok")
    if len(parts) > _MOST_PARTS_SHOWN:
        lines.append(f"            and {len(parts) - _MOST_PARTS_SHOWN:,} more")
    return lines


def _brief(values: np.ndarray) -> str:
    digits: Any = {"float_kind": "{:.4g}".format}
    flat = values.ravel() if np.ndim(values) else np.asarray(values)
    return np.array2string(flat, threshold=4, edgeitems=2, formatter=digits)
