"""A folder that holds the latest save of one run or session."""

import math
import os
import re
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import validation
from sajax.drivers.checkpoint import storage
from sajax.drivers.checkpoint.identity import Identity, difference
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.hosts import held_interrupt
from sajax.drivers.session.packing import generator, is_key

Folder: TypeAlias = str | os.PathLike[str]

DEFAULT_INTERVAL = 10.0
"""The seconds between saves."""

_SAVE_NAME = re.compile(r"sajax-(\d{9})")


class Snapshot(NamedTuple):
    """Work that was done.

    Attributes:
        source: What to call it in an error.
        identity: Whose work it is.
        steps: How far it got.
        arrays: Its arrays, by their paths. Typed keys are held as their data.
    """

    source: str
    identity: Identity
    steps: int
    arrays: dict[str, np.ndarray]

    def check(self, identity: Identity, steps: int) -> None:
        """Refuse to go on, unless it is the same work and has not passed `steps`."""
        if cause := difference(self.identity, identity):
            raise self._foreign(cause)
        if self.steps > steps:
            raise CheckpointError(
                f"{self.source} has taken {self.steps:,} steps, and `steps` or `budget` allows "
                f"{steps:,}. They count from the very start, so ask for at least as many."
            )

    def tree(self, name: str, like: Any, axes: tuple[int, ...] = ()) -> Any:
        """The pytree saved under `name`, whose leaves must be `like`'s with these leading axes."""
        leaves, structure = jax.tree.flatten_with_path(like)
        wanted = {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        if odd := {path for path in self.arrays if path.startswith(name)} ^ set(wanted):
            raise self._foreign(f"only one of the two has `{min(odd)}`")
        return jax.tree.unflatten(structure, [self._leaf(*each, axes) for each in wanted.items()])

    def _leaf(self, path: str, like: Any, axes: tuple[int, ...]) -> Any:
        array: Any = self.arrays[path]
        plain = jax.eval_shape(jax.random.key_data, like) if is_key(like) else like
        if (array.dtype, array.shape) != (plain.dtype, (*axes, *plain.shape)):
            raise self._foreign(
                f"`{path}` is {array.dtype}{list(array.shape)} there, and "
                f"{plain.dtype}{[*axes, *plain.shape]} here"
            )
        if is_key(like):
            return jax.random.wrap_key_data(array, impl=generator(jnp.zeros((), like.dtype)))
        return array

    def _foreign(self, cause: str) -> CheckpointError:
        return CheckpointError(
            f"{self.source} is from another run: {cause}. Pass the arguments that made it, or "
            "start anew without it."
        )


def named_arrays(**parts: Any) -> dict[str, np.ndarray]:
    """The leaves of some pytrees, as a `Snapshot` holds them."""
    return {
        name + jax.tree_util.keystr(path): np.asarray(jax.random.key_data(x) if is_key(x) else x)
        for name, tree in parts.items()
        for path, x in jax.tree.leaves_with_path(tree)
    }


class Checkpoints:
    """Saves into a folder, and touches nothing there but its own numbered subfolders."""

    def __init__(self, folder: Folder, interval: float) -> None:
        self._interval = interval
        if interval != math.inf:
            self._interval = float(validation.non_negative("checkpoint_interval", interval))
        if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
            raise TypeError(f"`checkpoint` must be the path of a local folder, got {folder!r}.")
        storage.checkpointer().close()  # Without Orbax, fail now and not after the work.
        self.folder = Path(folder).expanduser().resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.R_OK | os.W_OK):
            raise PermissionError(f"`checkpoint` is {self.folder}, which cannot be written.")
        self._number = max(self._numbers(), default=0)
        self.postpone()

    def load(self) -> Snapshot | None:
        """The latest save, if there is one."""
        if not self._number:
            return None
        manifest, arrays = storage.read(path := self._path(self._number))
        return Snapshot(f"The checkpoint {path}", manifest["identity"], manifest["steps"], arrays)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def postpone(self) -> None:
        self._due = time.monotonic() + self._interval

    def save(self, identity: Identity, steps: int, arrays: dict[str, np.ndarray]) -> None:
        """Add a save, and once it is whole, remove the older ones."""
        older = self._numbers()
        if max(older, default=0) > self._number:
            raise CheckpointError(
                f"Something else has saved to {self.folder} since this run began. Give each run a "
                "folder of its own."
            )
        with held_interrupt():
            facts = {"steps": steps, "identity": identity}
            storage.write(self._path(self._number + 1), facts, arrays)
            self._number += 1
            for number in older:
                shutil.rmtree(self._path(number))
            self.postpone()

    def _numbers(self) -> list[int]:
        matches = (_SAVE_NAME.fullmatch(entry.name) for entry in self.folder.glob("sajax-*"))
        return [int(match[1]) for match in matches if match and int(match[1])]

    def _path(self, number: int) -> Path:
        return self.folder / f"sajax-{number:09d}"
