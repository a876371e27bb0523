"""The one style of every experiment's figures, and the folder that they go to.

```
with figures.figure("rates", columns=2) as (left, right):
    left.plot(...)
```
"""

import contextlib
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

FOLDER = Path("figures")
# Okabe and Ito's palette, which survives colour blindness.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY, GREY = COLORS = (
    "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#555555",
)  # fmt: skip
STYLE = {
    "axes.prop_cycle": mpl.cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 130,
}


@contextlib.contextmanager
def figure(name, columns=1, rows=1, panel=(4.4, 3.3), **subplot_options):
    """Yield axes as `plt.subplots` does, in the style, and save them as `figures/<name>.png`.

    `panel` is the size of one panel in inches. A PDF is saved beside the PNG.
    """
    with mpl.rc_context(STYLE):
        canvas = Figure(figsize=(panel[0] * columns, panel[1] * rows), layout="constrained")
        yield canvas.subplots(rows, columns, **subplot_options)
        FOLDER.mkdir(exist_ok=True)
        for suffix in ("png", "pdf"):
            canvas.savefig(FOLDER / f"{name}.{suffix}")
    print(f"Figure: {FOLDER / name}.png")
