"""Tidy tables: dictionaries of columns, which `pandas.DataFrame` reads as they are."""

import html
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from sajax.core import trees
from sajax.core.health import Status
from sajax.drivers.result import RunResult

_MOST_ROWS_SHOWN = 40
_MOST_COLUMNS = 10_000


class Table(dict[str, np.ndarray]):
    """Columns of equal length. It prints aligned, and shows as HTML in a notebook.

    >>> from sajax.analysis import Table
    >>> Table.from_rows([{"pairs": 1, "slope": -2 / 3}, {"pairs": 2, "slope": -0.8}])
    pairs    slope
        1  -0.6667
        2     -0.8
    """

    @classmethod
    def from_arrays(cls, columns: Mapping[str, Any]) -> "Table":
        """From arrays that broadcast together, with a row for each entry."""
        arrays = np.broadcast_arrays(*columns.values())
        return cls(zip(columns, (array.flatten() for array in arrays), strict=True))

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> "Table":
        """From rows, or blocks of rows, with the same keys."""
        blocks = [cls.from_arrays(row) for row in rows]
        return cls({name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})

    def __repr__(self) -> str:
        rows, footer = self._shown()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([*lines, footer]).rstrip()

    def _repr_html_(self) -> str:
        rows, footer = self._shown()

        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(x)}</{tag}>" for x in cells) + "</tr>"

        body = "".join(line("td", row) for row in rows[1:])
        return f"<table><thead>{line('th', rows[0])}</thead><tbody>{body}</tbody></table>{footer}"

    def _shown(self) -> tuple[list[list[str]], str]:
        """The heading and the first rows as text, and a line about any that are left off."""
        columns = [map(_cell, column[:_MOST_ROWS_SHOWN]) for column in self.values()]
        hidden = max(map(len, self.values()), default=0) - _MOST_ROWS_SHOWN
        rows = [list(self), *map(list, zip(*columns, strict=True))]
        return rows, f"and {hidden:,} more rows" if hidden > 0 else ""


def _cell(value: Any) -> str:
    if isinstance(value, np.floating):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, np.integer) else str(value)


def unstack(result: Any) -> list[Any]:
    """The results along the leading axis of one that has come out of `jax.vmap`."""
    if np.ndim(result.ok) == (result.replications is not None):
        raise ValueError("This result has no axis from `vmap`.")
    return [jax.tree.map(operator.itemgetter(i), result) for i in range(len(result.ok))]


def is_stacked(result: Any) -> bool:
    """Whether `vmap` has put axes before the replications. A single axis counts as these."""
    return hasattr(result, "ok") and not trees.is_traced(result) and np.ndim(result.ok) > 1


def stacked_table(result: Any, tabulate: Callable[[Any], Table]) -> Table:
    """The tables of a stacked result's runs, with a column `run` for the index of each."""
    axes = np.shape(result.ok)[:-1]
    runs = (jax.tree.map(operator.itemgetter(index), result) for index in np.ndindex(axes))
    return Table.from_rows({"run": i} | tabulate(each) for i, each in enumerate(runs))


def by_replication(result: Any) -> tuple[Any, np.ndarray]:
    """A run's records, on the host with axes (replications, marks, ...), and which runs are ok."""
    if not hasattr(result, "trace"):
        raise TypeError(f"Expected the result of `sajax.run`, got a {type(result).__name__}.")
    if trees.is_traced(result):
        raise ValueError("Analysis takes a concrete result: return it from `jit` or `vmap` first.")
    if np.ndim(result.ok) > 1:
        raise ValueError("This takes one run. Pick it from `sajax.analysis.unstack(result)`.")
    if not len(result.trace.steps):
        raise ValueError("This run has no trace. Give `run` some `marks`, or a smaller `record`.")
    rows = ... if np.ndim(result.ok) else None
    records = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], result.trace.values)
    return records, np.atleast_1d(result.ok)


def status_names(codes: Any) -> np.ndarray:
    """Status codes as words: "ok", "diverged" and so on."""
    return np.vectorize(lambda code: Status(code).name.lower(), otypes=[str])(np.asarray(codes))


def table(result: RunResult) -> Table:
    """A run's trace, with a row for each replication and mark, and a column for each number.

    Failed replications stay in. The column `status` is the one with which they ended.

    >>> import sajax
    >>> result = sajax.run(sajax.robbins_monro(0.5), lambda x, key: x, [4, 8], 0, steps=2)
    >>> sajax.analysis.table(result)
    replication  step  observations  status  value[0]  value[1]
              0     1             1      ok         2         4
              0     2             2      ok         1         2
    """
    if is_stacked(result):
        return stacked_table(result, table)
    records, ok = by_replication(result)
    numbers = trees.size(jax.tree.map(lambda leaf: leaf[0, 0], records))
    if numbers > _MOST_COLUMNS:
        raise ValueError(
            f"Each record holds {numbers:,} numbers, and a table has at most {_MOST_COLUMNS:,} "
            "columns. Give `run` a `record` that picks or summarises them."
        )
    columns = {
        "replication": np.arange(len(ok))[:, None],
        "step": result.trace.steps,
        "observations": result.trace.observations,
        "status": status_names(result.status).reshape(-1, 1),
    }
    for path, leaf in jax.tree.leaves_with_path(records):
        name = jax.tree_util.keystr(path, simple=True, separator=".") or "value"
        name = f"value.{name}" if name in columns else name
        if leaf.dtype.kind == "V":  # bfloat16, which pandas lacks.
            leaf = leaf.astype(np.float32)
        for index in np.ndindex(leaf.shape[2:]):
            columns[f"{name}{list(index) or ''}"] = leaf[:, :, *index]
    return Table.from_arrays(columns)
