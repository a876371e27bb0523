"""A folder that holds the latest save of one run or session, and the journal since then."""

import contextlib
import math
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from sajax.core import validation
from sajax.drivers.checkpoint import journal, migrations, storage
from sajax.drivers.checkpoint.snapshot import Snapshot, Value
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.hosts import held_interrupt
from sajax.drivers.plan import Plan

T = TypeVar("T")
Folder: TypeAlias = str | os.PathLike[str]

DEFAULT_INTERVAL = 10.0
"""The seconds between saves."""

_JOURNAL, _LOCK, _QUESTION = "journal", "sajax.lock", "sajax.asked"
_FACTS = "steps", "observations", "identity", "values"


class Checkpoints:
    """Saves into a folder, and touches nothing there that it did not make.

    Anyone may read the folder at any time. Writing is for one who has read the latest, in `locked`.

    Attributes:
        path: The folder.
        has_journal: Whether the latest save is this object's own, so that it can `append`.
    """

    def __init__(self, folder: Folder, interval: float = DEFAULT_INTERVAL) -> None:
        self._interval = interval
        if interval != math.inf:
            self._interval = float(validation.non_negative("checkpoint_interval", interval))
        if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
            raise TypeError(f"`checkpoint` must be the path of a local folder, got {folder!r}.")
        storage.checkpointer().close()  # Without Orbax, fail now and not after the work.
        self.path = Path(folder).expanduser().resolve()
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.R_OK | os.W_OK):
            raise PermissionError(f"`checkpoint` is {self.path}, which cannot be written.")
        self.has_journal, self._number = False, 0
        self._journal_size: float = 0
        self.postpone()

    def load(self, plan: Plan) -> Snapshot | None:
        """The latest save with its journal, if there is one."""
        self._number, snapshot = self._latest(lambda path: self._read(path, plan))
        return snapshot

    def manifest(self) -> dict[str, Any] | None:
        """That of the latest save, if there is one, for what must be known before `load`."""
        with contextlib.suppress(ValueError, OSError):  # `load` reports the damage.
            return self._latest(storage.read_manifest)[1]
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, and refuse if one has been here since `load`."""
        # SQLite's lock is the portable one in Python. It ends with the process, forks or not.
        with contextlib.closing(sqlite3.connect(self.path / _LOCK, timeout=0)) as lock:
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname == "SQLITE_BUSY":  # Else the file system has no locks.
                    raise self._shared("Another run is using") from None
            self._refuse_news()
            yield

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def postpone(self) -> None:
        self._due = time.monotonic() + self._interval

    def save(self, snapshot: Snapshot) -> None:
        """Add a save, and once it has been read back, remove the older ones."""
        self._refuse_news()
        older, self.has_journal = storage.numbers(self.path), False
        facts = {name: getattr(snapshot, name) for name in _FACTS}
        with held_interrupt():
            path = storage.save_path(self.path, self._number + 1)
            try:
                storage.write(path, facts, snapshot.arrays)
            finally:
                if path.exists():  # Even if the last flush failed.
                    self._number, self._journal_size = self._number + 1, 0
            self._journal.touch()
            storage.flush(path)
            self.has_journal = True
            for number in older:
                shutil.rmtree(storage.save_path(self.path, number), ignore_errors=True)

    def append(self, values: Sequence[Value], sync: bool) -> None:
        """Add values to the journal. They outlive the process, and with `sync` a power cut."""
        self._journal_size = math.inf  # If this is cut short, whatever it wrote is no news.
        self._journal_size = journal.append(self._journal, values, sync)

    @property
    def question(self) -> str:
        """Names the batch that was handed out last, so that another process can answer it."""
        path = self.path / _QUESTION
        return path.read_text("ascii", "replace") if path.exists() else ""

    @question.setter
    def question(self, name: str) -> None:
        (self.path / _QUESTION).write_text(name)

    @property
    def _journal(self) -> Path:
        return storage.save_path(self.path, self._number) / _JOURNAL

    def _latest(self, read: Callable[[Path], T]) -> tuple[int, T | None]:
        """The latest save's number and what is read from it, anew if a writer replaces it."""
        while number := storage.latest(self.path):
            try:
                found = read(storage.save_path(self.path, number))
                if storage.latest(self.path) == number:
                    return number, found
            except (ValueError, OSError):
                if storage.latest(self.path) == number:
                    raise
        return 0, None

    def _read(self, path: Path, plan: Plan) -> Snapshot:
        manifest, arrays = storage.read(path)
        if manifest["format"] == 1:
            return migrations.from_format_1(path, manifest, arrays, plan)
        data = (path / _JOURNAL).read_bytes() if (path / _JOURNAL).exists() else b""
        later, self._journal_size = journal.parse(data), len(data)
        return Snapshot(
            f"The checkpoint {path}",
            manifest["identity"],
            manifest["steps"],
            manifest["observations"] + len(later),
            arrays,
            [*(Value(*each) for each in manifest["values"]), *later],
        )

    def _refuse_news(self) -> None:
        number = storage.latest(self.path)
        size = self._journal.stat().st_size if self._journal.exists() else 0
        if number > self._number or size > self._journal_size:
            raise self._shared("Something else has saved to")
        self.has_journal &= number == self._number

    def _shared(self, cause: str) -> CheckpointError:
        return CheckpointError(f"{cause} {self.path}. Give each run a folder of its own.")
