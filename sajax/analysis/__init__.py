"""Error curves, slopes, coverage, comparisons and sweeps, as arrays. `sajax.plot` draws them."""

from sajax.analysis.comparisons import Comparison, compare
from sajax.analysis.curves import Curve, Statistic, curve, error_curve
from sajax.analysis.intervals import coverage
from sajax.analysis.sweeps import Sweep, sweep
from sajax.analysis.tables import Table, table, unstack

__all__ = [
    "Comparison",
    "Curve",
    "Statistic",
    "Sweep",
    "Table",
    "compare",
    "coverage",
    "curve",
    "error_curve",
    "sweep",
    "table",
    "unstack",
]
