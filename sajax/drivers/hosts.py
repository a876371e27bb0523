"""Decisions that the processes of `jax.distributed` must take together, Ctrl-C among them."""

import contextlib
import dataclasses
import signal
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Hosts:
    """The processes that share a piece of work: all of them if `several`, or else this one."""

    several: bool = False

    @property
    def leads(self) -> bool:
        """Whether this process acts for all."""
        return not self.several or jax.process_index() == 0

    def most(self, number: float) -> float:
        """The largest of the hosts' numbers. Of booleans, whether any is true."""
        return float(_gather(np.float32(number)).max()) if self.several else number

    def same(self, text: str) -> bool:
        """Whether every host has this text."""
        return not self.several or len(set(_gather(np.uint32(zlib.crc32(text.encode()))))) == 1

    @contextlib.contextmanager
    def failing_together(self, message: str) -> Iterator[None]:
        """If the block fails on one host, raise on the others, which would wait for it for ever."""
        try:
            yield
        except Exception:
            self.most(True)
            raise
        if self.most(False):
            raise RuntimeError(message)


def _gather(value: Any) -> np.ndarray:
    from jax.experimental import multihost_utils  # Here, to keep `import sajax` light.

    return multihost_utils.process_allgather(value).ravel()


@contextlib.contextmanager
def held_interrupt() -> Iterator[list[Any]]:
    """Put off Ctrl-C to the end of the block, and yield a list that is not empty once it came.

    A second Ctrl-C acts at once.
    """
    held: list[Any] = []
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield held
        return

    def hold(*arguments: Any) -> None:
        held.append(arguments)
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, hold)
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, previous)
    if held:
        previous(*held[0])
