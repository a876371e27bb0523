"""How replications are shared among cores or devices, and cut into tiles that fit a cache."""

import dataclasses
import math
import os

import jax
import numpy as np

from sajax.core import trees
from sajax.core.types import Params
from sajax.drivers.engine.profile import profile
from sajax.drivers.program import Program

AXIS = "replications"
MOST_STATE_BYTES = 2**32
"""The parameters and states of all replications on one device. A run holds a few copies."""

# The scalars in the widest array of one tile's step: a part of a core's cache, or of a card.
_CPU_TILE_SCALARS = 2**13
_LARGE_TILE_SCALARS = 2**26
# Matrix libraries, and vector units across replications, want more than a few at a time.
_CPU_LEAST_TILE, _CPU_MOST_TILE_SCALARS = 32, 2**18
# With less in a step than this, a second thread costs more than it brings.
_THREAD_SCALARS = 32
# A call costs as much as hundreds of short steps, so one call serves many marks if they are small.
_MOST_SLOTS, _CALL_BYTES = 16, 2**20


@dataclasses.dataclass(frozen=True)
class Layout:
    """Each of `threads` calls gives every device of `mesh` `tiles` tiles of `tile` replications.

    A call stops to record up to `slots` times. If `is_plain`, the steps are not rewritten. The
    other attributes are those of the `Profile`.
    """

    tile: int
    tiles: int
    threads: int
    mesh: jax.sharding.Mesh | None
    slots: int
    step_scalars: int
    multiplies_matrices: bool
    is_plain: bool

    @property
    def per_call(self) -> int:
        return self.tile * self.tiles * (self.mesh.size if self.mesh else 1)

    @classmethod
    def choose(cls, program: Program, replications: int, plain: bool = False) -> "Layout":
        """A layout for at least so many replications."""
        _check_size(replications, trees.nbytes(program.carry))
        needs, params = profile(program), program.params
        slots = min(max(_CALL_BYTES // max(replications * program.record_bytes, 1), 1), _MOST_SLOTS)
        step_scalars = needs.step_scalars
        # Reordering a step would lose track of how the user has sharded its arrays.
        work = slots, step_scalars, needs.multiplies_matrices, plain or needs.is_sharded
        # An oracle that calls Python would show the replications that only pad a layout.
        if replications == 1 or needs.calls_out or needs.is_sharded or _is_placed(params):
            return cls(replications, 1, 1, None, *work)
        cores = _cores()
        devices = jax.devices()[:replications] if jax.process_count() == 1 else jax.devices()
        if needs.uses_threads and devices[0].platform == "cpu" and jax.process_count() == 1:
            devices, cores = devices[:1], 1
        mesh = jax.sharding.Mesh(np.array(devices), (AXIS,)) if len(devices) > 1 else None
        platform, threads = devices[0].platform, 1
        if mesh is None and platform == "cpu":
            threads = min(cores, replications, replications * step_scalars // _THREAD_SCALARS)
            threads = max(threads, 1)
        share = math.ceil(replications / (threads * len(devices)))
        tiles = math.ceil(share / _largest_tile(platform, step_scalars))
        return cls(math.ceil(share / tiles), tiles, threads, mesh, *work)


def _check_size(replications: int, carry_bytes: int) -> None:
    if replications > 1 and replications * carry_bytes > MOST_STATE_BYTES * jax.device_count():
        raise ValueError(
            f"{replications:,} `replications` would hold {replications * carry_bytes / 2**30:.0f} "
            f"GiB of state, and the limit is {MOST_STATE_BYTES / 2**30:.0f} GiB a device. Split "
            "them over several runs with different keys."
        )


def _largest_tile(platform: str, step_scalars: int) -> int:
    if platform != "cpu":
        return max(_LARGE_TILE_SCALARS // step_scalars, 1)
    wanted = max(_CPU_TILE_SCALARS // step_scalars, _CPU_LEAST_TILE)
    return max(min(wanted, _CPU_MOST_TILE_SCALARS // step_scalars), 1)


def _is_placed(params: Params) -> bool:
    """Whether the user has put the parameters somewhere else than on the default device."""
    default = {jax.local_devices()[0]}
    return any(leaf.sharding.device_set != default for leaf in jax.tree.leaves(params))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
