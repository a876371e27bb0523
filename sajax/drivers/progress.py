"""A progress bar that appears only once the work has proved long."""

import contextlib
import time
from collections.abc import Callable, Iterator

PATIENCE_SECONDS = 3.0


@contextlib.contextmanager
def progress_bar(total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that reports the observations so far. `show=None` waits, then shows."""
    bar = due = None

    def report(done: int) -> None:
        nonlocal bar, due
        due = due or time.monotonic() + PATIENCE_SECONDS  # From now: compiling is not the work.
        if bar is not None:
            bar.update(done - bar.n)
        elif show or (show is None and done < total and time.monotonic() >= due):
            from tqdm import tqdm  # Here, to keep `import sajax` light.

            bar = tqdm(total=total, initial=done, unit="obs", unit_scale=True, leave=False)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
