"""The history behind an interval, from format 1, which kept every epoch as raw sums."""

import functools

import jax
import numpy as np

from sajax.intervals.diagnostics.history import Epoch

_OLD_MARK = ".history.closed.moments"
# Format 1 had first, second, third, travel, diffusion and jolt. Its diffusion is the jitter too.
_MOMENTS = [0, 1, 2, 3, 4, 5, 4]


def migrated_intervals(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a save, with every such history in the present form."""
    arrays = dict(arrays)
    for path in [path for path in arrays if path.endswith(_OLD_MARK)]:
        root = path.removesuffix(".closed.moments")
        closed, newest = (_take_epoch(arrays, f"{root}.{name}") for name in ("closed", "epoch"))
        summarise = functools.reduce(
            lambda f, _: jax.vmap(f), closed.tally.shape[:-1], Epoch.summary
        )
        with jax.enable_x64(closed.anchor.dtype == np.float64):
            summary = jax.device_get(summarise(closed))
        mean = summary.mean + (closed.anchor - newest.anchor[..., None, :])
        for name, parts in (("closed", summary._replace(mean=mean)), ("epoch", newest)):
            arrays |= {f"{root}.{name}.{field}": x for field, x in parts._asdict().items()}
        del arrays[f"{root}.pace"]
    return arrays


def _take_epoch(arrays: dict[str, np.ndarray], path: str) -> Epoch:
    anchor, tally, moments = (arrays.pop(f"{path}.{field}") for field in Epoch._fields)
    # A lag of 16 is long enough to leave the old steps with no persistence.
    tally = np.concatenate([tally, 16 * tally[..., :1]], axis=-1)
    return Epoch(anchor, tally, moments[..., _MOMENTS, :])  # type: ignore[arg-type]
