"""Figures of what `sajax.analysis` computes. Most take a Matplotlib `ax`, and return it.

Without `ax`, a new figure is made. Matplotlib is imported only then.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import jax
import numpy as np

from sajax.analysis import Comparison, Curve, Statistic, Sweep, Table
from sajax.analysis.curves import failure_note
from sajax.analysis.slices import slices
from sajax.analysis.tables import by_replication
from sajax.automatic.result import MinimizeResult
from sajax.core import validation
from sajax.drivers.result import Result
from sajax.drivers.session.session import Session

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

T = TypeVar("T")
Named: TypeAlias = T | Mapping[str, T]
"""One thing to draw, or several under their labels."""

_GUIDE: dict[str, Any] = {"color": "0.25", "linestyle": "--", "linewidth": 0.8}
_CONTOUR_POINTS = 101
_MOST_SLICES = 23

__all__ = ["coverage", "errors", "heat_map", "paths", "search", "slopes", "solvability"]


def errors(
    curves: Named[Curve],
    *,
    theory: Named[float] | None = None,
    band: Literal["replications", "mean"] | None = "replications",
    level: float = 0.8,
    ax: Axes | None = None,
) -> Axes:
    """Mean errors against observations, with bands, on logarithmic axes.

    Args:
        curves: A curve, or several by label. The legend counts any failed replications.
        theory: A slope, or one for some of the labels. It is dashed, just below the curve's end.
        band: What the bands are of, as in `Curve.band`, and so is `level`. None draws none.
    """
    ax, named = _axes(ax), _named(curves, Curve)
    slopes = _by_label(theory, named)
    for label, curve in named.items():
        shown = curve.observations > 0
        t, mean = curve.observations[shown], curve.mean[shown]
        (line,) = ax.plot(t, mean, label=_label(label, curve.failed, len(curve.ok)))
        if band is not None:
            _fill(ax, line, t, np.array(curve.band(level, band))[:, shown])
        if label in slopes:
            ends = t[-1] * np.array([(t[0] / t[-1]) ** 0.4, 1])
            guide = 0.8 * mean[-1] * (ends / t[-1]) ** slopes[label]
            ax.plot(ends, guide, **_GUIDE)[0].set_color(line.get_color())
    if slopes:
        ax.plot([], [], label="slope in theory", **_GUIDE)
    if not any(np.any(curve.mean > 0) for curve in named.values()):
        ax.plot(t, np.ones(len(t)), linestyle="none")  # A logarithmic axis needs some range.
    ax.set(xscale="log", yscale="log", xlabel="observations", ylabel="mean error")
    return _with_legend(ax)


def slopes(
    fits: Named[Statistic], *, theory: Named[float] | None = None, ax: Axes | None = None
) -> Axes:
    """Fitted slopes from `Curve.slope`, with bars of two standard errors, beside the theory."""
    ax, named = _axes(ax), _named(fits, Statistic)
    expected = _by_label(theory, named)
    for place, fit in enumerate(named.values()):
        ax.errorbar(place, fit.value, 2 * fit.standard_error, fmt="o", capsize=3, markersize=4)
    if expected:
        places = np.array([list(named).index(label) for label in expected])
        ax.hlines(list(expected.values()), places - 0.35, places + 0.35, label="theory", **_GUIDE)
    labels = [_label(label, x.failed, x.used + x.failed, "\n") for label, x in named.items()]
    ax.set_xticks(range(len(named)), labels)
    ax.set(xlim=(-0.6, len(named) - 0.4), ylabel="fitted slope ± 2 standard errors")
    return _with_legend(ax)


def paths(
    results: Named[Result | Session],
    objective: Callable[[Any], Any] | None = None,
    *,
    solution: Any = None,
    count: int = 1,
    ax: Axes | None = None,
) -> Axes:
    """The traces of runs in the plane, over the contours of an objective.

    Args:
        results: Any result or session, or several by label, whose records hold two numbers. For a
            whole path, give `run` `marks=range(steps + 1)`.
        objective: A JAX function of a vector of those two numbers.
        solution: A point to mark.
        count: How many replications of each run to draw. Failed ones are counted, not drawn.
    """
    ax, count = _axes(ax), validation.integer("count", count)
    for label, result in _named(results, Result, Session).items():
        records, ok = by_replication(result)
        leaves = [leaf.reshape(*leaf.shape[:2], -1) for leaf in jax.tree.leaves(records)]
        points = np.concatenate(leaves, axis=-1, dtype=np.float64, casting="unsafe")
        if points.shape[-1] != 2:
            raise ValueError(
                f"A path needs two numbers a record, got {points.shape[-1]}. Give `run` a `record` "
                "that picks two."
            )
        (key,) = ax.plot([], [], label=_label(label, int(np.sum(~ok)), len(ok)))
        for path in points[ok][:count]:
            ax.plot(*path.T, "o-", color=key.get_color(), linewidth=1, markevery=[-1], markersize=4)
    if solution is not None:
        ax.plot(*np.hstack(jax.tree.leaves(solution)), "k*", markersize=8, label="solution")
    if objective is not None:
        _contours(ax, objective)
    ax.set(xlabel="$x_1$", ylabel="$x_2$")
    return _with_legend(ax)


def _contours(ax: Axes, objective: Callable[[Any], Any]) -> None:
    x, y = (np.linspace(*limits, _CONTOUR_POINTS) for limits in (ax.get_xlim(), ax.get_ylim()))
    heights = np.asarray(jax.vmap(jax.vmap(objective))(np.stack(np.meshgrid(x, y), axis=-1)))
    # Levels at quantiles are evenly spread over the picture, however steep the objective is.
    levels = np.unique(np.nanquantile(heights, np.linspace(0.05, 0.95, 12) ** 2))
    ax.contour(x, y, heights, levels, colors="0.8", linewidths=0.7, linestyles="solid", zorder=0)


def heat_map(sweep: Sweep, *, ax: Axes | None = None) -> Axes:
    """The mean error over a grid of one or two gains. A star marks `sweep.best`.

    A cell in which replications failed says how many, and is blank if all did.
    """
    if len(sweep.grid) > 2:
        raise ValueError(
            f"A heat map shows one or two gains, and this sweep has {len(sweep.grid)}."
        )
    ax = _axes(ax)
    mean, failed = np.atleast_2d(sweep.mean.T, sweep.failed.T)
    scale = "log" if np.nanmin(mean, initial=np.inf) > 0 and np.isfinite(mean).any() else "linear"
    image = ax.imshow(mean, origin="lower", aspect="auto", cmap="viridis_r", norm=scale)
    ax.figure.colorbar(image, ax=ax, label="mean error")
    ax.set_yticks([])
    best = sweep.best if np.isfinite(mean).any() else {}
    star = [0, 0]
    for i, (name, values) in enumerate(sweep.grid.items()):
        axis = (ax.xaxis, ax.yaxis)[i]
        axis.set_ticks(range(len(values)), [f"{value:.3g}" for value in values])
        axis.set_label_text(name)
        star[i] = int(np.argmax(values == best.get(name)))
    if best:
        ax.plot(*star, "w*", markeredgecolor="k", markersize=11)
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    for row, column in np.argwhere(failed):
        text = f"{failed[row, column]}\nfailed"
        ax.text(column, row, text, ha="center", va="center", fontsize="x-small", bbox=box)
    return ax


def coverage(tables: Named[Table], *, ax: Axes | None = None) -> Axes:
    """Measured against nominal coverage, with 95% limits, from `analysis.coverage`."""
    ax = _axes(ax)
    for label, table in _named(tables, Table).items():
        share = table["coverage"]
        margins = np.abs([share - table["low"], table["high"] - share])
        label = _label(label, table["failed"][0], table["replications"][0])
        if unbounded := table["unbounded"].max():
            label = f"{label} ({100 * unbounded:.3g}% unbounded)".strip()
        ax.errorbar(table["level"], share, margins, fmt="o-", capsize=3, markersize=4, label=label)
    ax.axline((1, 1), slope=1, label="exact", **_GUIDE)
    ax.set(xlabel="nominal level", ylabel="coverage")
    return _with_legend(ax)


def solvability(comparison: Comparison, tolerance: float = 0.1, *, ax: Axes | None = None) -> Axes:
    """`Comparison.solvability` for each method, with a 95% band for the mean.

    Failed replications count as unsolved, and the legend says how many there were.
    """
    ax = _axes(ax)
    for method, profile in comparison.solvability(tolerance).items():
        failed = sum(row[method].failed for row in comparison.curves.values())
        label = _label(method, failed, len(profile.ok) * len(comparison.curves))
        t = profile.observations[1:]
        (line,) = ax.step(t, profile.mean[1:], where="post", label=label)
        _fill(ax, line, t, np.clip(profile.band(0.95, "mean"), 0, 1)[:, 1:], step="post")
    ax.set(xscale="log", xlabel="observations", ylim=(-0.02, 1.02))
    ax.set_ylabel(f"share solved to {tolerance:g} of the first error")
    return _with_legend(ax)


def search(result: MinimizeResult, *, figure: Figure | None = None) -> Figure:
    """The progress of a search, and the objective along each parameter, with the observations.

    Each curve is a quadratic fit near the solution, which the dashed line marks. An observation is
    the paler, the further its other parameters were from there.

    Args:
        result: That of `minimize_external` or of a `Search`. The first 23 parameters are shown.
        figure: An empty one to draw in.
    """
    history, shown = result.history, slices(result)[:_MOST_SLICES]
    columns = min(len(shown) + 1, 4)
    rows = len(shown) // columns + 1
    if figure is None:
        figure = _pyplot().figure(figsize=(3.2 * columns, 2.8 * rows), layout="constrained")
    progress = figure.add_subplot(rows, columns, 1, xlabel="call", ylabel="value")
    for kind in dict.fromkeys(history.kinds.tolist()):
        (calls,) = np.nonzero(history.kinds == kind)
        progress.plot(calls + 1, history.values[calls], ".", markersize=3, label=kind)
    for name, style in {"start_value": ":", "value": "--"}.items():
        if np.isfinite(value := getattr(result, name)):
            progress.axhline(value, color="0.25", ls=style, lw=0.8, label=name.replace("_", " "))
    _with_legend(progress)
    for place, each in enumerate(shown, 2):
        ax = figure.add_subplot(rows, columns, place, xlabel=each.name)
        if len(history):
            ax.scatter(each.observed, history.values, 8, alpha=0.1 + 0.8 * each.closeness, lw=0)
        ax.plot(*each.curve, color="C3")
        ax.axvline(each.solution, **_GUIDE)
        ax.set_xscale("log" if each.is_log else "linear")
        # A few early values far above the rest would flatten the curve.
        near = history.values[np.isfinite(history.values) & (each.closeness > 0.2)]
        span = np.r_[np.quantile(near, [0.02, 0.98]) if near.size else [], each.curve[1]]
        if (span := span[np.isfinite(span)]).size and (height := np.ptp(span)) > 0:
            ax.set_ylim(span.min() - 0.2 * height, span.max() + 0.2 * height)
    return figure


def _axes(ax: Axes | None) -> Axes:
    return _pyplot().subplots(layout="constrained")[1] if ax is None else ax


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("`sajax.plot` needs Matplotlib: `pip install matplotlib`.") from error
    return pyplot


def _named(things: Any, kind: type[T], *others: type) -> dict[str, T]:
    named: Any = {"": things} if isinstance(things, (kind, *others)) else things
    if not (isinstance(named, Mapping) and named) or not all(
        isinstance(thing, (kind, *others)) for thing in named.values()
    ):
        raise TypeError(
            f"This plot takes a {kind.__name__}, or a dictionary of them by label, got a "
            f"{type(things).__name__}. See `sajax.analysis`."
        )
    return dict(named)


def _by_label(theory: Named[float] | None, named: Mapping[str, Any]) -> Mapping[str, float]:
    if not isinstance(theory, Mapping):
        return {} if theory is None else dict.fromkeys(named, theory)
    if unknown := [label for label in theory if label not in named]:
        raise ValueError(f"`theory` has the labels {unknown}, which are not among {list(named)}.")
    return theory


def _label(label: Any, failed: int, total: int, gap: str = " ") -> str:
    return f"{label}{gap}{failure_note(failed, total).strip()}".strip()


def _fill(ax: Axes, line: Any, x: Any, edges: Any, step: Any = None) -> None:
    ax.fill_between(
        x, edges[0], edges[1], step=step, color=line.get_color(), alpha=0.18, linewidth=0
    )


def _with_legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax
