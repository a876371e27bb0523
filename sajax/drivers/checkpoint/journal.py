"""The values that have come in since the last save: a file that only grows, a line a value.

Each line has a checksum, so one that a kill or a full disk has cut short costs only itself.
"""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from sajax.drivers.checkpoint.snapshot import Value


def append(path: Path, values: Iterable[Value], sync: bool) -> int:
    """Hand the values to the operating system, or with `sync` to the disk. Gives the new size."""
    texts = (json.dumps(value).encode() for value in values)
    with path.open("ab") as stream:
        stream.write(b"".join(b"\n%08x %s" % (zlib.crc32(text), text) for text in texts))
        stream.flush()
        if sync:
            os.fsync(stream.fileno())
        return stream.tell()


def parse(data: bytes) -> list[Value]:
    """The values of the lines that are whole."""
    lines = (line.partition(b" ") for line in data.split(b"\n"))
    whole = (text for checksum, _, text in lines if text and checksum == b"%08x" % zlib.crc32(text))
    return [Value(*json.loads(text)) for text in whole]
