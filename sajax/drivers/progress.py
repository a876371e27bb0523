"""A progress bar that appears only once the work has proved long."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

PATIENCE_SECONDS = 3.0


@contextlib.contextmanager
def progress_bar(total: float, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports the observations so far.

    With `show=None`, the bar appears after a while, and only in a terminal or a notebook.
    """
    bar = due = None
    if show is None and not _is_watched(sys.stderr):
        show = False

    def report(done: int) -> None:
        nonlocal bar, due
        due = due or time.monotonic() + PATIENCE_SECONDS  # From now: compiling is not the work.
        if bar is not None:
            bar.update(done - bar.n)
        elif show or (show is None and done < total and time.monotonic() >= due):
            from tqdm import tqdm  # Here, to keep `import sajax` light.

            bar = tqdm(
                total=total if total < math.inf else None,
                initial=done,
                unit="obs",
                unit_scale=True,
                leave=False,
            )

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()


def _is_watched(stream: Any) -> bool:
    is_notebook = any(kind.__module__.startswith("ipykernel") for kind in type(stream).__mro__)
    return is_notebook or (hasattr(stream, "isatty") and stream.isatty())
