"""How replications are shared among cores or devices, and cut into tiles that fit a cache."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from sajax.core import trees
from sajax.core.types import Params
from sajax.drivers.engine import costs, hints, loop
from sajax.drivers.engine.profile import Profile, profile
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
# An array, and a product, that take longer than it does to wake XLA's threads.
_PARALLEL_SCALARS, _PARALLEL_TERMS = 2**19, 2**24
# A call costs as much as hundreds of short steps, so one call serves many marks if they are small.
_MOST_SLOTS, _CALL_BYTES = 16, 2**20


class Tiling(NamedTuple):
    """The replications of one core or device, as `tiles` batches of `tile` along `axis`."""

    tile: int
    tiles: int
    axis: int = 0

    @classmethod
    def within(cls, share: int, largest: int) -> "Tiling":
        tiles = math.ceil(share / max(largest, 1))
        return cls(math.ceil(share / tiles), tiles)

    @classmethod
    def for_cpu(cls, needs: Profile, share: int, is_plain: bool = False) -> "Tiling":
        # A plain step dispatches each operation, and a batch shares that cost.
        if (math.inf if is_plain else share) <= needs.most_alone:
            return cls(1, share)
        wanted = max(_CPU_TILE_SCALARS // needs.step_scalars, _CPU_LEAST_TILE)
        largest = min(wanted, _CPU_MOST_TILE_SCALARS // needs.step_scalars)
        largest = min(largest, costs.LANES) if needs.skips_work else largest
        tile, tiles, _ = cls.within(share, largest)
        if costs.best_axis(needs.gain_of_lanes, tile) == 0:
            return cls(tile, tiles)
        # Spare replications fill the vectors, as a few left over would take longer than those.
        lanes = min(costs.LANES, 1 << (tile - 1).bit_length())
        tile = math.ceil(tile / lanes) * lanes
        return cls(tile, math.ceil(share / tile), -1)

    def options(self, control: hints.Control) -> loop.Options:
        steps = 1024 if self.tiles == 1 else max(128 // self.tile, 32)
        return loop.Options(self.axis, control, block_steps=steps)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Each of `threads` calls gives every device of `mesh` the replications of a `tiling`.

    A call stops to record up to `slots` times. If `is_plain`, the steps are not rewritten,
    though their oracle is if it `rewrites_oracle`. `needs` are those of one replication.
    """

    tiling: Tiling
    threads: int
    mesh: jax.sharding.Mesh | None
    slots: int
    needs: Profile
    is_plain: bool
    rewrites_oracle: bool
    is_on_cpu: bool

    @property
    def per_call(self) -> int:
        return self.tiling.tile * self.tiling.tiles * (self.mesh.size if self.mesh else 1)

    @property
    def control(self) -> hints.Control:
        """Large work on one thread is left to XLA, which may share it out as in a plain loop."""
        is_large = self.tiling.tile * self.needs.step_scalars >= _PARALLEL_SCALARS
        is_large |= self.tiling.tile * self.needs.product_terms >= _PARALLEL_TERMS
        return hints.Control.KERNELS if is_large and self.threads == 1 else hints.Control.OPTIONS

    @classmethod
    def choose(cls, program: Program, replications: int, plain: bool = False) -> "Layout":
        """A layout for at least so many replications."""
        _check_size(replications, trees.nbytes(program.carry))
        needs, home = profile(program), _devices_of(program.params)
        slots = min(max(_CALL_BYTES // max(replications * program.record_bytes, 1), 1), _MOST_SLOTS)
        is_on_cpu = all(device.platform == "cpu" for device in home)
        # Reordering a step would lose track of how the user has sharded its arrays.
        plain, is_bulky = plain or needs.is_sharded, program.plan.is_bulky
        is_barred = plain or not is_on_cpu or needs.calls_out or program.plan.differentiates
        work = slots, needs, plain or is_bulky, is_bulky and not is_barred, is_on_cpu
        is_placed = home != {jax.local_devices()[0]}
        # An oracle that calls Python would show the replications that only pad a layout.
        if replications == 1 or needs.calls_out or needs.is_sharded or is_placed:
            axis = costs.best_axis(needs.gain_of_lanes, replications)
            return cls(Tiling(replications, 1, axis), 1, None, *work)
        cores = _cores()
        devices = jax.devices()[:replications] if jax.process_count() == 1 else jax.devices()
        if needs.uses_threads and is_on_cpu and jax.process_count() == 1:
            devices, cores = devices[:1], 1
        mesh = jax.sharding.Mesh(np.array(devices), (AXIS,)) if len(devices) > 1 else None
        threads = 1
        if mesh is None and is_on_cpu:
            threads = min(cores, replications, replications * needs.step_scalars // _THREAD_SCALARS)
            threads = max(threads, 1)
        share = math.ceil(replications / (threads * len(devices)))
        if is_on_cpu:
            return cls(Tiling.for_cpu(needs, share, plain or is_bulky), threads, mesh, *work)
        return cls(Tiling.within(share, _LARGE_TILE_SCALARS // needs.step_scalars), 1, mesh, *work)


def _check_size(replications: int, carry_bytes: int) -> None:
    if replications > 1 and replications * carry_bytes > MOST_STATE_BYTES * jax.device_count():
        raise ValueError(
            f"{replications:,} `replications` would hold {replications * carry_bytes / 2**30:.0f} "
            f"GiB of state, and the limit is {MOST_STATE_BYTES / 2**30:.0f} GiB a device. Split "
            "them over several runs with different keys."
        )


def _devices_of(params: Params) -> set[Any]:
    return set().union(*(leaf.sharding.device_set for leaf in jax.tree.leaves(params)))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
