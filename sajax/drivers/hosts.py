"""The host: its CPU, its Ctrl-C, and what the processes of `jax.distributed` decide together."""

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


def cpu() -> Any:
    """This process's first CPU device."""
    return jax.local_devices(backend="cpu")[0]


@contextlib.contextmanager
def on_cpu(x64: bool) -> Iterator[None]:
    """Compute on the CPU and in this precision, whatever JAX's defaults are."""
    with jax.default_device(cpu()), jax.enable_x64(x64):
        yield


def where_computed(tree: Any) -> contextlib.AbstractContextManager[None]:
    """For work on a state. A session's is in NumPy arrays, in float64 even if JAX is not."""
    leaves = jax.tree.leaves(tree)
    if not isinstance(leaves[0], np.ndarray | np.generic):
        return contextlib.nullcontext()
    return on_cpu(any(leaf.dtype == np.float64 for leaf in leaves))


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
