"""Evaluations that the method did not ask for: earlier ones, and a user's own points."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.automatic.tailoring import settings
from sajax.core import linalg, trees
from sajax.core.labels import Labels, aligned, is_labelled
from sajax.core.types import Params
from sajax.drivers.session.values import as_value
from sajax.methods.adaptive import AdaptiveState, constants
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.progress import Incumbent
from sajax.methods.adaptive.surrogate.state import Surrogate
from sajax.methods.adaptive.surrogate.window import Window

# Earlier evaluations take at most this share of the model's window, and leave the rest to probes.
_SHARE_OF_WINDOW = 0.8
# The kinds of a history's rows that lack a point or a value.
_NO_EVALUATION = "unused", "skipped"


def as_rows(points: Any, x0: Any, start: Params, name: str) -> np.ndarray:
    """Points like the start, or a table of them, with each flattened to a row in float64."""
    size, columns = trees.size(start), settings.names(start, Labels.of(x0))
    if is_labelled(points) and points.ndim == 2:
        named = {str(column): column for column in points.columns}
        if set(columns) <= set(named):
            return _checked(points[[named[x] for x in columns]].to_numpy(float), name)
        if not isinstance(start, np.ndarray | jax.Array) or is_labelled(x0):
            raise ValueError(f"`{name}` has the columns {list(named)}, and needs {columns}.")
        points = points.to_numpy()
    if isinstance(points, Mapping):  # The leaves have a leading axis, as in a `History`.
        leaves, structure = jax.tree.flatten(trees.map_arrays(np.asarray, dict(points)))
        points = map(structure.unflatten, zip(*leaves, strict=True))  # type: ignore[attr-defined]
    rows = []
    for point in points:
        try:
            leaves = jax.tree.structure(start).flatten_up_to(aligned(point, x0, name))  # type: ignore[attr-defined]
            pairs = zip(leaves, jax.tree.leaves(start), strict=True)
            rows.append(np.hstack([np.asarray(x, float).reshape(np.size(y)) for x, y in pairs]))
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` holds {point!r}, which is no point like `x0`.") from error
    return _checked(np.reshape(rows, (len(rows), size)), name)


def as_evaluations(observed: Any, x0: Any, start: Params) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the values of `observed=`."""
    names = settings.names(start, Labels.of(x0))
    if is_labelled(observed) and observed.ndim == 2:
        observed = _split_table(observed, names)
    observed = getattr(observed, "history", observed)
    if hasattr(observed, "kinds"):
        known = ~np.isin(observed.kinds, _NO_EVALUATION)
        if observed.names != names:
            raise ValueError(f"`observed` is the history of other parameters: {observed.names}.")
        return observed.rows[known], observed.values[known]
    if not isinstance(observed, tuple | list) or len(observed) != 2:
        raise ValueError(
            "`observed` must be a pair `(points, values)`, a table with a column `value`, or a "
            "result of `minimize_external` or its `history`."
        )
    rows, values = as_rows(observed[0], x0, start, "observed"), list(map(as_value, observed[1]))
    if len(rows) != len(values):
        raise ValueError(f"`observed` has {len(rows)} points and {len(values)} values.")
    return rows, np.array(values, float)


def _split_table(table: Any, names: list[str]) -> tuple[Any, Any]:
    """The points and the values of a table with columns as in `History.to_frame`."""
    value, kind = (settings.column(name, names) for name in ("value", "kind"))
    if value not in table.columns:
        raise ValueError(
            f"`observed` has the columns {list(table.columns)}, and needs `{value}`. For values "
            "under another name, pass `(table, table[name])`."
        )
    if kind in table.columns:
        table = table[~table[kind].isin(_NO_EVALUATION)]
    return table.drop(columns=value), table[value]


def _checked(rows: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(rows).all():
        raise ValueError(f"A point of `{name}` holds NaN or infinity.")
    return rows


class Evidence(NamedTuple):
    """Distinct points, and the mean, the count and the standard deviation of their values."""

    points: Any
    values: Any
    counts: Any
    scatter: Any

    @classmethod
    def of(cls, points: np.ndarray, values: np.ndarray) -> "Evidence":
        points, index, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        means = np.bincount(index.ravel(), values) / counts
        squares = np.bincount(index.ravel(), (values - means[index.ravel()]) ** 2)
        return cls(
            points, means, counts.astype(float), np.sqrt(squares / np.maximum(counts - 1, 1))
        )


def absorbed(state: AdaptiveState, x: jax.Array, evidence: Evidence) -> AdaptiveState:
    """The state at the iterate `x`, with the evidence in its model, if it has one.

    The search goes to the best of the points once it proves better than the iterate.
    """

    def with_evidence(search: Surrogate) -> Surrogate:
        frame = linalg.one_at_a_time(Frame.at)(x, search.shape, None)
        room = min(int(_SHARE_OF_WINDOW * len(search.window.values)), len(evidence.values))
        nearest = jax.lax.top_k(-frame.distance(evidence.points), room)[1]
        values, scatter = search.warp.of_means(evidence.values, evidence.scatter)
        near = Evidence(
            *(part[nearest] for part in (evidence.points, values, evidence.counts, scatter))
        )
        new = Window.empty(room, x)._replace(
            **near._asdict(),
            anchors=near.points,
            streams=jnp.arange(room, dtype=jnp.int32),
            ages=jnp.full(room, 2.0 * x.size + 2, x.dtype),  # They are no part of the last batch.
        )
        errors = search.warp.of_means(evidence.values, state.noise / jnp.sqrt(evidence.counts))[1]
        best = jnp.argmin(values + constants.SIGNIFICANT * errors)
        rival = Incumbent(evidence.points[best], search.shape, values[best], errors[best])
        is_better = (rival.ceiling < search.incumbent.ceiling) & (rival.point != x).any()
        # Only a model can come back from a rival whose value proves wrong.
        has_left = search.departure.has_left | is_better
        return search._replace(
            window=search.window.with_points(new, frame),
            departure=search.departure._replace(has_left=has_left),
            incumbent=optax.tree.where(is_better, rival, search.incumbent),
        )

    return trees.map_nodes(Surrogate, with_evidence, state)
