"""Reading what earlier releases saved. Each function here takes a format to the next one."""

from pathlib import Path
from typing import Any

import numpy as np

from sajax.drivers.checkpoint import storage
from sajax.drivers.checkpoint.interval_migration import migrated_intervals
from sajax.drivers.checkpoint.snapshot import Snapshot, Value
from sajax.drivers.plan import Plan


def from_format_1(
    path: Path, manifest: dict[str, Any], arrays: dict[str, np.ndarray], plan: Plan
) -> Snapshot:
    """The save at `path`, for a method that now has this plan.

    A change to a method's state is one more function from a `Snapshot` to a `Snapshot`, called at
    the end for the saves whose `identity["optimizer"]` names that method.
    """
    steps = manifest["steps"]
    values = _values(steps, arrays.pop("received_indices", ()), arrays.pop("received_values", ()))
    arrays.setdefault("marks", np.zeros(0, np.int64))
    # `minimize_external` kept its trace and its final observations in a second checkpoint.
    if number := storage.latest(path.parent / "minimize"):
        _, extras = storage.read(storage.save_path(path.parent / "minimize", number))
        values += _values(f"value at step {steps}", extras.pop("indices"), extras.pop("values"))
        arrays |= extras
    arrays = migrated_intervals(arrays)
    observations = plan.observations(steps) + len(values)
    return Snapshot(
        f"The checkpoint {path}", manifest["identity"], steps, observations, arrays, values
    )


def _values(batch: int | str, positions: Any, values: Any) -> list[Value]:
    return [Value(batch, int(i), float(x)) for i, x in zip(positions, values, strict=True)]
