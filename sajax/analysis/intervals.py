"""How often confidence intervals hold the true solution."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sajax.analysis.curves import like
from sajax.analysis.tables import Table, is_stacked, stacked_table
from sajax.core.types import Params

_Z_95 = 1.959964


def coverage(
    result: Any, solution: Params, levels: float | Sequence[float] = (0.8, 0.9, 0.95, 0.99)
) -> Table:
    """The share of intervals that hold the solution, over replications and coordinates.

    Args:
        result: A replicated result that has `interval(level)`.
        solution: A pytree like the parameters, or one number for all of them.
        levels: The nominal levels.

    Returns:
        A row for each `level`, with its `coverage`, Wilson's 95% limits `low` and `high` for that
        figure, the intervals' median `width`, and the share that are `unbounded` and so cover for
        nothing. The limits count a replication as one trial, since its coordinates are
        correlated. Failed replications are left out, and counted.
    """
    if is_stacked(result):
        return stacked_table(result, lambda each: coverage(each, solution, levels))
    ok = np.asarray(result.ok)
    if ok.ndim != 1:
        raise ValueError("Coverage needs a run with `replications`.")
    if not ok.any():
        raise ValueError(f"All {len(ok)} replications failed, so there is no coverage to measure.")
    rows = []
    for level in np.atleast_1d(levels).tolist():
        low, high = result.interval(level)
        below, above = _margins(low, solution)[ok], _margins(high, solution)[ok]
        share = np.mean((below <= 0) & (above >= 0))
        rows.append(
            {"level": level, "coverage": share}
            | dict(zip(("low", "high"), _wilson(share, ok.sum()), strict=True))
            | {"width": np.median(above - below), "unbounded": np.isinf(above - below).mean()}
            | {"replications": len(ok), "failed": np.sum(~ok)}
        )
    return Table.from_rows(rows)


def _margins(ends: Params, solution: Params) -> np.ndarray:
    """How far the ends lie above the solution, with axes (replications, coordinates)."""
    ends = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), ends)
    gaps = jax.tree.map(np.subtract, ends, like(solution, jax.tree.map(lambda x: x[0], ends)))
    return np.hstack([gap.reshape(len(gap), -1) for gap in jax.tree.leaves(gaps)])


def _wilson(share: float, trials: int) -> tuple[float, float]:
    """Limits for a proportion that stay honest when it is near 1."""
    prior = _Z_95**2 / trials
    margin = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return (share + prior / 2 - margin) / (1 + prior), (share + prior / 2 + margin) / (1 + prior)
