"""Noticing that something which a function reads has changed since it was compiled.

JAX knows a function by its identity, and compiles in the globals and closures that it reads. A
second run after `sigma = 2` would silently use the first one's sigma. So a function has a version,
which is part of the cache key, and which changes with what it can reach.
"""

import collections
import dataclasses
import dis
import functools
import itertools
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = tuple[Any, ...]

# Every run looks at so many objects at most, and into NumPy arrays of up to so many bytes.
_MOST_NODES, _MOST_BYTES = 2**12, 2**28
_SCALARS = (int, float, complex, str, bytes, types.NoneType, np.generic)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OPAQUE_PACKAGES = ("builtins", "jax", "jaxlib", "logging", "threading")
_versions = itertools.count()


@dataclasses.dataclass
class Captures:
    """What a function could reach when it was last looked at.

    Attributes:
        version: A number that no other function or state of this one has.
        seen: A token for the value at each path.
        outputs: The paths that the function itself changes, such as a count of its calls.
    """

    version: int = dataclasses.field(default_factory=lambda: next(_versions))
    seen: dict[Path, Any] = dataclasses.field(default_factory=dict)
    outputs: set[Path] = dataclasses.field(default_factory=set)

    def before_use(self, function: Any) -> int:
        """The version of the function as it is now."""
        if self._changes(function):
            self.version = next(_versions)
        return self.version

    def after_use(self, function: Any) -> None:
        """Take what has changed since `before_use` for the function's own doing."""
        self.outputs |= self._changes(function)

    def _changes(self, function: Any) -> set[Path]:
        before, self.seen = self.seen, dict(_tokens(function, self.outputs))
        return {path for path in before.keys() & self.seen if before[path] != self.seen[path]}


def _tokens(root: Any, skipped: set[Path]) -> Iterator[tuple[Path, Any]]:
    """A token for each value within reach, the nearest first."""
    queue: collections.deque[tuple[Path, Any]] = collections.deque([((), root)])
    opened: dict[int, Any] = {}
    while queue and len(opened) < _MOST_NODES:
        path, node = queue.popleft()
        if path in skipped:
            continue
        yield path, _token(node)
        if not isinstance(node, _SCALARS) and id(node) not in opened:
            opened[id(node)] = node
            parts = itertools.islice(_parts(node), _MOST_NODES)
            queue.extend(((*path, name), part) for name, part in parts)


def _token(node: Any) -> Any:
    if isinstance(node, _SCALARS):
        return type(node), repr(node)
    if isinstance(node, np.ndarray) and not node.dtype.hasobject and node.nbytes <= _MOST_BYTES:
        return node.shape, node.dtype, zlib.crc32(np.ravel(node).view(np.uint8).data)
    if isinstance(node, list | tuple | set | dict):
        return [item if isinstance(item, _SCALARS) else None for item in node]
    if isinstance(node, types.FunctionType):
        return node.__code__
    if isinstance(node, types.MethodType | functools.partial):
        return type(node)  # These are made anew at each use, and are known by their parts.
    return id(node), node  # Holding the object keeps any other from taking its id.


def _parts(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, types.FunctionType):
        yield from _read_by(node)
    elif isinstance(node, types.MethodType):
        yield from enumerate((node.__func__, node.__self__))
    elif isinstance(node, functools.partial):
        yield from enumerate((node.func, node.args, node.keywords))
    elif isinstance(node, list | tuple):
        yield from (pair for pair in enumerate(node) if not isinstance(pair[1], _SCALARS))
    elif isinstance(node, dict):
        yield from ((repr(name), value) for name, value in node.items())
    elif isinstance(node, type):
        yield from _public(vars(node)) if _is_users(node.__module__) else ()
    elif type(node).__module__.partition(".")[0] not in _OPAQUE_PACKAGES:
        yield from [("__class__", type(node)), *getattr(node, "__dict__", {}).items()]


def _read_by(function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
    """Its closure, and for a user's function its defaults and the globals that it names."""
    for i, cell in enumerate(function.__closure__ or ()):
        try:
            yield i, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    if not _is_users(function.__globals__.get("__name__")):
        return
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    global_names, attributes = _names(function.__code__)
    for name in filter(function.__globals__.__contains__, sorted(global_names)):
        yield name, (value := function.__globals__[name])
        if isinstance(value, types.ModuleType) and _is_users(value.__name__):
            yield from (((name, n), x) for n, x in vars(value).items() if n in attributes)


@functools.lru_cache(maxsize=_MOST_NODES)
def _names(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The globals that some code loads, and all its names, which include attributes."""
    loads = (each for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    global_names, names = {each.argval for each in loads}, set(code.co_names)
    for inner in (_names(c) for c in code.co_consts if isinstance(c, types.CodeType)):
        global_names |= inner[0]
        names |= inner[1]
    return global_names, names


def _public(attributes: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((n, x) for n, x in attributes.items() if n == "__call__" or not n.startswith("__"))


@functools.cache
def _is_users(module: str | None) -> bool:
    """Whether a module is no part of Python, of an installed package, or of sajax."""
    package = (module or "").partition(".")[0]
    if package == "sajax" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "__main__" or not file.startswith(_LIBRARIES)
