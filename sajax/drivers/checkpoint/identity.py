"""What makes one run the same as another, in a form that holds in any process.

An identity maps the path of each setting, such as `optimizer.estimator.width.value`, to its value.
Two are compared on the paths that both have, so a release may add a setting and still read old
checkpoints.
"""

import dataclasses
import enum
import functools
import hashlib
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from sajax.core.types import Params
from sajax.drivers.session.packing import is_key

Identity: TypeAlias = dict[str, Any]

# The functions of these packages are known by name, as their code changes with each release.
_OPAQUE_PACKAGES = ("builtins", "functools", "jax", "jaxlib", "logging", "numpy", "scipy")
_OPTIMIZER_PACKAGES = ("optax", "sajax")
_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_MEASURED_TOLERANCE = 1e-3


@dataclasses.dataclass
class Origin:
    """The arguments of a run. Describing them takes time, so it waits until it is needed."""

    params: Params
    key: jax.Array
    settings: dict[str, Any]

    @functools.cached_property
    def identity(self) -> Identity:
        leaves = jax.tree.leaves_with_path(self.params)
        shapes = (f"{jax.tree_util.keystr(at)}{x.dtype}{list(x.shape)}" for at, x in leaves)
        identity = {"shape of params": ", ".join(shapes), "key": _array(self.key)}
        for name, value in self.settings.items():
            identity.update(_describe(value, name, ()))
        for at, leaf in leaves:
            if leaf.is_fully_addressable:
                identity[f"start{jax.tree_util.keystr(at)}"] = _array(leaf)
        return identity

    def __getstate__(self) -> dict[str, Any]:
        return {"identity": self.identity}  # An optimizer's closures cannot be pickled.


def difference(saved: Identity, wanted: Identity) -> str | None:
    """The first setting that differs, in words. Lists are measurements, and may be a little off."""
    for path, value in wanted.items():
        if path not in saved or saved[path] == value:
            continue
        if not isinstance(value, list):
            kind = "the method or its gains differ, as " if path.startswith("optimizer") else ""
            return f"{kind}`{path}` is {saved[path]} there, and {value} here"
        tolerance = _MEASURED_TOLERANCE * np.abs(value).max()
        if np.abs(np.subtract(saved[path], value)).max() > tolerance:
            return f"`{path.split()[0]}` gives other values at the start than it gave there"
    return None


def _describe(node: Any, path: str, within: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    if id(node) in within:
        return
    label, parts = _take_apart(_rule(node))
    yield path, label
    for name, part in parts.items():
        yield from _describe(part, path + name, (*within, id(node)))


def _rule(node: Any) -> Any:
    """The settings behind a transform from `as_transform`, and anything else as it is."""
    update = getattr(node, "update", None) if isinstance(node, tuple) else None
    is_rule = isinstance(update, jax.tree_util.Partial) and len(update.args) == 1
    return update.args[0] if is_rule else node  # type: ignore[union-attr]


def _take_apart(node: Any) -> tuple[str, dict[str, Any]]:
    """A label for a node, and its parts under the names that they add to its path."""
    if isinstance(node, jax.Array | np.ndarray | np.number | int | float):
        return _array(node), {}
    if node is None or isinstance(node, str | bytes | enum.Enum | np.dtype | np.bool_):
        return str(node), {}
    if isinstance(node, type | types.ModuleType):
        return node.__name__, {}
    if isinstance(node, types.FunctionType):
        return _take_function_apart(node)
    if isinstance(node, types.MethodType):
        return "a method", {".function": node.__func__, ".self": node.__self__}
    if isinstance(node, functools.partial):
        return "a partial", {".func": node.func, ".args": node.args, ".keywords": node.keywords}
    if isinstance(node, Mapping):
        names = sorted(repr(name) for name in node if isinstance(name, str | int | float))
        return f"keys {', '.join(names)}", {f"[{k!r}]": node[k] for k in node if repr(k) in names}
    if isinstance(node, tuple | list) and not hasattr(node, "_fields"):
        return f"{len(node)} items", {f"[{i}]": item for i, item in enumerate(node)}
    if hasattr(node, "__wrapped__"):
        return _take_apart(node.__wrapped__)
    if _package(type(node)) in _OPAQUE_PACKAGES:
        return getattr(node, "__name__", type(node).__name__), {}
    return type(node).__name__, {f".{name}": value for name, value in _fields(node).items()}


def _fields(node: Any) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return node._asdict() if hasattr(node, "_asdict") else getattr(node, "__dict__", {})


def _take_function_apart(function: types.FunctionType) -> tuple[str, dict[str, Any]]:
    """optax keeps its gains in closures, and a user's schedule may have them anywhere."""
    if _package(function) in _OPAQUE_PACKAGES:
        return function.__name__, {}
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    seen = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    if _package(function) in _OPTIMIZER_PACKAGES:
        return function.__qualname__.split(".<")[0], {f".{name}": x for name, x in seen.items()}
    pieces = list(_pieces(code))
    words = {piece for piece in pieces if isinstance(piece, str)}
    seen |= {name: function.__globals__[name] for name in sorted(words & set(function.__globals__))}
    seen |= {"defaults": (function.__defaults__, function.__kwdefaults__)}
    parts = {f".code ({_PYTHON})": _digest(repr(pieces).encode())}
    for name, value in seen.items():
        parts |= _used_parts(f".{name}", value, words)
    return "a function", parts


def _used_parts(name: str, value: Any, words: set[str]) -> dict[str, Any]:
    """Of a configuration, only what a function names: it may hold the budget too."""
    if isinstance(value, list | types.ModuleType):
        return {}
    if callable(value) or isinstance(value, tuple | jax.Array):
        return {name: value}
    fields = value if isinstance(value, Mapping) else _fields(value)
    if not fields:
        return {name: value}
    return {f"{name}.{word}": fields[word] for word in sorted(words) if word in fields}


def _pieces(code: types.CodeType) -> Iterator[Any]:
    """The instructions, names and constants of some code, without its file and line numbers."""
    yield from (code.co_code, *code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _pieces(constant)
        else:
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _package(definition: Any) -> str:
    return (definition.__module__ or "").partition(".")[0]


def _array(value: Any) -> str:
    if isinstance(value, jax.Array) and is_key(value):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.size <= 2 or array.dtype == object:
        return str(array.tolist())
    return f"an array {list(array.shape)} with digest {_digest(array.tobytes())}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
