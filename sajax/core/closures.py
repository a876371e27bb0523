"""optax's closures as pytrees, so that an optimizer made of them is known without a trace.

optax's code, like sajax's, reads only its arguments and the settings that it closes over. So two of
its functions do the same if their code and settings are the same. No code of a user's is judged so.
"""

import dataclasses
import sys
import types
from typing import Any

import jax
import numpy as np

from sajax.core import trees
from sajax.core.types import pytree, static

_SCALARS = (int, float, str, np.number, np.bool_, np.dtype, types.NoneType)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    """A setting that is never traced, as optax may branch on it. Its `text` tells 1 from 1.0."""

    text: str
    value: Any


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class _Cells:
    """The values that a function closes over, each under its name."""

    names: tuple[str, ...]
    values: tuple[Any, ...]

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        keys = map(jax.tree_util.GetAttrKey, self.names)
        return list(zip(keys, self.values, strict=True)), self.names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Any) -> "_Cells":
        return cls(names, tuple(values))


@pytree
class _Closure:
    """One of optax's functions, which is put together again for each call."""

    cells: _Cells
    defaults: Any
    code: types.CodeType = static()
    module: str = static()

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.function()(*args, **keywords)

    def function(self) -> types.FunctionType:
        values, (positional, named) = _closed((self.cells.values, self.defaults))
        scope, cells = vars(sys.modules[self.module]), tuple(map(types.CellType, values))
        function = types.FunctionType(self.code, scope, None, positional, cells)
        function.__kwdefaults__ = dict(named)
        return function


class _OpaqueError(Exception):
    """A function holds something that would not be the same after a trip through `jit`."""


def opened(tree: Any, within: tuple[Any, ...] = ()) -> Any:
    """`tree`, with a callable pytree for each function of optax's that can be one."""
    return jax.tree.map(lambda leaf: _open(leaf, within), tree)


def _open(leaf: Any, within: tuple[Any, ...]) -> Any:
    if not isinstance(leaf, types.FunctionType) or any(leaf is each for each in within):
        return leaf
    # Its `__module__` would not do, as `functools.wraps` copies that to a user's function.
    module = leaf.__globals__.get("__name__", "")
    if not module.startswith("optax."):
        return leaf
    defaults = leaf.__defaults__, tuple((leaf.__kwdefaults__ or {}).items())
    try:
        values = tuple(cell.cell_contents for cell in leaf.__closure__ or ())
        values, defaults = _setting((values, defaults), (*within, leaf))
    except (ValueError, _OpaqueError):  # An empty cell raises the first.
        return leaf
    return _Closure(_Cells(leaf.__code__.co_freevars, values), defaults, leaf.__code__, module)


def _setting(value: Any, within: tuple[Any, ...]) -> Any:
    if isinstance(value, _SCALARS):
        return _Constant(repr(value), value)
    if type(value) in (tuple, list):
        return type(value)(_setting(item, within) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_setting(item, within) for item in value)
    if not callable(value):  # An array would be traced, and a dictionary sorted.
        raise _OpaqueError
    return opened(value, within)


def _closed(tree: Any) -> Any:
    def close(node: _Closure | _Constant) -> Any:
        return node.function() if isinstance(node, _Closure) else node.value

    return trees.map_nodes(_Closure | _Constant, close, tree)  # type: ignore[arg-type]
