"""One save on disk: Orbax's arrays, and a manifest that vouches for every byte.

The layout is described in docs/checkpoints.md. A change to it needs a new `FORMAT`, and a
migration from the old one.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

FORMAT = 2
_MANIFEST, _MANIFEST_DIGEST, _ARRAYS = "manifest.json", "manifest.sha256", "arrays"


class CheckpointError(ValueError):
    """A checkpoint is damaged, in use, or another run's. It is left as it was."""


def save_path(folder: Path, number: int) -> Path:
    return folder / f"sajax-{number:09d}"


def numbers(folder: Path) -> list[int]:
    """The numbers of the whole saves in a folder."""
    matches = (re.fullmatch(r"sajax-(\d{9})", entry.name) for entry in folder.glob("sajax-*"))
    return [int(match[1]) for match in matches if match and int(match[1])]


def latest(folder: Path) -> int:
    """The number of the save that counts, or 0."""
    return max(numbers(folder), default=0)


def write(path: Path, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Create the save `path`, whole and readable or not at all. `facts` go into its manifest."""
    draft = path.with_name(f"{path.name}.partial")
    if draft.exists():
        shutil.rmtree(draft)
    draft.mkdir()
    with checkpointer() as orbax, _plainly_named(draft) as plain:
        # Orbax refuses empty arrays, and the manifest says all there is to say of them.
        orbax.save(plain / _ARRAYS, {str(i): x for i, x in enumerate(arrays.values()) if x.size})
    for marker in draft.rglob("commit_success.txt"):
        marker.write_text("")  # It names the draft's path, which nobody need see in a shared save.
    listed = [{"name": name, "shape": x.shape, "dtype": x.dtype.name} for name, x in arrays.items()]
    files = sorted(file for file in draft.rglob("*") if file.is_file())
    digests = {file.relative_to(draft).as_posix(): _digest(file) for file in files}
    manifest = {"format": FORMAT, **facts, "arrays": listed, "files": digests}
    (draft / _MANIFEST).write_text(json.dumps(manifest, indent=1))
    (draft / _MANIFEST_DIGEST).write_text(_digest(draft / _MANIFEST))
    for entry in (*draft.rglob("*"), draft):
        flush(entry)
    _, restored = read(draft)
    if any(restored[name].tobytes() != array.tobytes() for name, array in arrays.items()):
        raise CheckpointError(f"The checkpoint {draft} does not read back as it was written.")
    draft.rename(path)
    flush(path.parent)


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The manifest and the arrays of a save, once every file has been checked."""
    manifest = read_manifest(path)
    for name, digest in manifest["files"].items():
        _verify(path, name, digest)
    with checkpointer() as orbax, _plainly_named(path) as plain:
        stored = orbax.restore(plain / _ARRAYS)
    return manifest, {
        each["name"]: np.asarray(stored.get(str(i), ()), each["dtype"]).reshape(each["shape"])
        for i, each in enumerate(manifest["arrays"])
    }


def checkpointer() -> Any:
    """An Orbax checkpointer that waits for no other process."""
    try:
        import orbax.checkpoint as ocp  # Here, to keep `import sajax` light.
    except ImportError as error:
        raise ImportError(
            "Checkpoints need Orbax: install sajax's `checkpoint` extra, or `orbax-checkpoint`."
        ) from error
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it if Orbax would take its path for a pattern or a URL."""
    if not re.search(r"[*?[\\:]|\.__lock", "/".join(folder.parts[1:])):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "save")).symlink_to(folder, target_is_directory=True)
        yield link


def read_manifest(path: Path) -> dict[str, Any]:
    """The manifest of a save, once it has been checked."""
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        is_newer = manifest["format"] > FORMAT
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, f"{_MANIFEST} cannot be read") from error
    if is_newer:
        raise CheckpointError(
            f"The checkpoint {path} has format {manifest['format']}, and this release reads up to "
            f"{FORMAT}. Upgrade sajax."
        )
    if not (path / _MANIFEST_DIGEST).is_file():
        raise _damaged(path, f"{_MANIFEST_DIGEST} is missing")
    _verify(path, _MANIFEST, (path / _MANIFEST_DIGEST).read_text("ascii", "replace"))
    return manifest


def _verify(path: Path, name: str, digest: str) -> None:
    if not (path / name).is_file():
        raise _damaged(path, f"{name} is missing")
    if _digest(path / name) != digest:
        raise _damaged(path, f"{name} does not match its checksum")


def _damaged(path: Path, cause: str) -> CheckpointError:
    return CheckpointError(
        f"The checkpoint {path} is damaged: {cause}. Restore it from a copy, or start anew in "
        "another folder."
    )


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def flush(path: Path) -> None:
    """Or after a power cut, the old save could be gone and the new one not yet on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
