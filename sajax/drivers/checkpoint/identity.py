"""What makes one run the same as another, in a form that holds in any process.

An identity maps the path of each setting, such as `optimizer.estimator.width.value`, to its value.
Two are compared on the paths that both have, so a release may add a setting and still read old
checkpoints. A user's own function is known by what it computes when it is traced. A dataclass field
with `compare=False`, for a setting that changes no step, is left out.
"""

import dataclasses
import enum
import functools
import hashlib
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import jaxprs, precision, release, trees
from sajax.core.computation import Computation
from sajax.core.observers import OracleObserver
from sajax.core.types import Params, with_keywords
from sajax.drivers.settling import settled

Identity: TypeAlias = dict[str, Any]

_NAMED_PACKAGES = ("builtins", "functools", "jax", "jaxlib", "logging", "numpy", "scipy")
_OPTIMIZER_PACKAGES = ("optax", "sajax")
# Another release may trace the same function to other operations.
_RELEASES = f"jax {jax.__version__}, optax {optax.__version__}, sajax {release.__version__}"
MEASURED_TOLERANCE = 1e-3
"""How far a number that is computed anew may be from its stored self, as a share."""
# What users call the settings that a method keeps under other names.
_AS_TYPED = {
    r".*\.box\.exact\[0\].*": "the lower side of `bounds`",
    r".*\.box\.exact\[1\].*": "the upper side of `bounds`",
    r".*\.box\b.*": "`bounds`",
    r"problem\.(.*)": r"`\1`",
    r".*\.mask\b.*": "`mask`",
    r"key": "`key`, or `seed`,",
}


def identify(
    params: Params, key: jax.Array, traced: Mapping[str, Any] | None = None, **settings: Any
) -> Identity:
    """The identity of a run as its settings stand now. They include its `optimizer`.

    Args:
        traced: For a setting's name, a pytree with the user's code in it as `Computation`s. The
            optimizer may be left out, and is then traced here.
    """
    leaves = jax.tree.leaves_with_path(params)
    shapes = (f"{jax.tree_util.keystr(at)}{x.dtype}{list(x.shape)}" for at, x in leaves)
    identity = {"shape of params": ", ".join(shapes), "key": _array(key)}
    nodes = [each for name, value in settings.items() for each in _describe(value, name, ())]
    identity |= {path: label for path, label, _ in nodes}
    for at, leaf in leaves:
        if leaf.is_fully_addressable:
            identity[f"start{jax.tree_util.keystr(at)}"] = _array(leaf)
    owners = {re.split(r"\W", path)[0] for path, _, is_users in nodes if is_users}
    for name in sorted(owners):
        form = (traced or {}).get(name) or _traced(settings[name], params, key)
        where = f"{_RELEASES}, {jnp.result_type(float)}"
        identity[f"{name} traced ({where})"] = _computed(form)
    return identity


def difference(saved: Identity, wanted: Identity) -> str | None:
    """The first setting that differs, in words. Lists are measurements, and may be a little off."""
    for path, value in wanted.items():
        if path not in saved or saved[path] == value:
            continue
        name = path.split()[0]
        if path == "the start of data":
            return (
                "`data` begins with another batch. Pass it from its start: what was used is skipped"
            )
        if path == "the start of oracle_state":
            return "`oracle_state` differs. Pass the first one: the run goes on from its own last"
        kind = "the method or its gains differ, as " if name.startswith("optimizer") else ""
        if path.startswith(f"{name} traced"):
            return f"{kind}a function of yours in `{name}` computes something else there"
        if not isinstance(value, list):
            name = next(
                (
                    re.sub(at, x, path, count=1)
                    for at, x in _AS_TYPED.items()
                    if re.fullmatch(at, path)
                ),
                f"`{path}`",
            )
            there, here = (_as_seed(x) if path == "key" else x for x in (saved[path], value))
            return f"{kind}{name} is {there} there, and {here} here"
        tolerance = MEASURED_TOLERANCE * np.abs(value).max()
        if np.abs(np.subtract(saved[path], value)).max() > tolerance:
            return f"`{name}` gives other values at the start than it gave there"
    return None


def digest(tree: Any) -> str:
    """A few words that tell one pytree of arrays from another."""
    return _digest(repr(list(map(_array, jax.tree.leaves(tree)))).encode())


def _as_seed(words: str) -> str:
    return re.sub(r"^\[0, (\d+)\]$", r"\1", words)


def _describe(node: Any, path: str, within: tuple[int, ...]) -> Iterator[tuple[str, str, bool]]:
    """The path and the label of a node and of all its parts, and whether each is a user's code."""
    if id(node) in within:
        return
    rule = _rule(node)
    while hasattr(rule, "__wrapped__") and not isinstance(rule, types.FunctionType | type):
        rule = rule.__wrapped__
    label, parts = _take_apart(rule)
    yield path, label, _is_users(rule)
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
    if _package(type(node)) in _NAMED_PACKAGES:
        return getattr(node, "__name__", type(node).__name__), {}
    return type(node).__name__, {f".{name}": value for name, value in _fields(node).items()}


def _fields(node: Any) -> Mapping[str, Any]:
    if _is_users(node) and jax.tree_util.all_leaves([node]):
        return {}  # It may hold much else, such as the budget. The trace shows what counts.
    if dataclasses.is_dataclass(node):
        return {x.name: getattr(node, x.name) for x in dataclasses.fields(node) if x.compare}
    return node._asdict() if hasattr(node, "_asdict") else getattr(node, "__dict__", {})


def _take_function_apart(function: types.FunctionType) -> tuple[str, dict[str, Any]]:
    if _package(function) in _NAMED_PACKAGES:
        return function.__name__, {}
    if _is_users(function):
        return "a function", {}
    # optax keeps its gains in closures.
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    gains = {f".{name}": cell.cell_contents for name, cell in cells if cell != types.CellType()}
    return function.__qualname__.split(".<")[0], gains


def _is_users(node: Any) -> bool:
    """Whether a node is code that its name and its fields do not pin down."""
    if isinstance(node, types.FunctionType):
        is_wrapper = _package(node) in _NAMED_PACKAGES and node.__closure__ is not None
        return is_wrapper or _package(node) not in _NAMED_PACKAGES + _OPTIMIZER_PACKAGES
    if isinstance(node, types.BuiltinMethodType):
        return True
    return _package(type(node)) not in _NAMED_PACKAGES + _OPTIMIZER_PACKAGES


class _StandIn(OracleObserver):
    """Observes something that depends on every probe, of values and of operators alike."""

    def operator(self, params: Params, key: jax.Array) -> Params:
        return params


def _step(optimizer: Any, params: Params, key: jax.Array) -> Any:
    def value(point: Params, key: jax.Array) -> jax.Array:
        return jnp.asarray(optax.tree.sum(point), precision.widest_dtype(point))

    update = with_keywords(optimizer).update
    return update(params, optimizer.init(params), params, key=key, observe=_StandIn(value))


def _traced(optimizer: Any, params: Params, key: jax.Array) -> Any:
    """An optimizer's schedules, or its whole step if it has other code of the user's."""
    if (form := settled(optimizer)) is not None:
        return form
    with jax.disable_jit(False):
        return jax.make_jaxpr(functools.partial(_step, optimizer))(params, key)


def _computed(form: Any) -> str:
    """A digest of what a jaxpr or some computations compute, with every constant that they read."""
    parts = [(x.fingerprint, digest(x.arrays)) for x in trees.find(form, Computation)]
    if hasattr(form, "eqns"):
        parts = [(jaxprs.fingerprint(form), "")]
    texts = [(x and (x.text, [y for y in x.objects if not callable(y)]), data) for x, data in parts]
    return _digest(re.sub(r" at 0x[0-9a-f]+", "", repr(texts)).encode())


def _package(definition: Any) -> str:
    return (definition.__module__ or "").partition(".")[0]


def _array(value: Any) -> str:
    if not getattr(value, "is_fully_addressable", True):
        return f"an array {list(value.shape)} on several hosts"
    array = trees.as_numpy(value)
    if array.size <= 2 or array.dtype == object:
        return str(array.tolist())
    return f"an array {list(array.shape)} with digest {_digest(array.tobytes())}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
