"""How replications are shared among cores or devices, and cut into tiles that fit a cache."""

import dataclasses
import math
import os

import jax
import numpy as np

from sajax.base import Params

AXIS = "replications"

# The scalars in the widest array of one tile's step: a part of a core's cache, or of a card.
_TILE_SCALARS = {"cpu": 2**16}
_ACCELERATOR_TILE_SCALARS = 2**26
# With less in a step than this, a second thread costs more than it brings.
_THREAD_SCALARS = 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """Each of `threads` calls gives every device of `mesh` `tiles` tiles of `tile` replications."""

    tile: int
    tiles: int = 1
    threads: int = 1
    mesh: jax.sharding.Mesh | None = None

    @property
    def per_call(self) -> int:
        return self.tile * self.tiles * (self.mesh.size if self.mesh else 1)

    @classmethod
    def choose(cls, replications: int, step_scalars: int, params: Params) -> "Layout":
        """A layout for at least so many replications, whose steps each hold so many scalars."""
        if replications == 1 or _is_placed(params):
            return cls(replications)
        devices = jax.devices()[:replications] if jax.process_count() == 1 else jax.devices()
        mesh = jax.sharding.Mesh(np.array(devices), (AXIS,)) if len(devices) > 1 else None
        platform, threads = devices[0].platform, 1
        if mesh is None and platform == "cpu":
            threads = min(_cores(), replications, replications * step_scalars // _THREAD_SCALARS)
            threads = max(threads, 1)
        share = math.ceil(replications / (threads * len(devices)))
        room = _TILE_SCALARS.get(platform, _ACCELERATOR_TILE_SCALARS)
        tiles = math.ceil(share / max(room // step_scalars, 1))
        return cls(math.ceil(share / tiles), tiles, threads, mesh)


def _is_placed(params: Params) -> bool:
    """Whether the user has put the parameters somewhere else than on the default device."""
    default = {jax.local_devices()[0]}
    return any(leaf.sharding.device_set != default for leaf in jax.tree.leaves(params))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
