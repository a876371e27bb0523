"""Functions as they are now, in a form that `jit` can take as an argument.

`jit` knows a function by its identity, and compiles in whatever that read at its first call. A
`Computation` is traced when it is made, as the body of `lax.scan` is. So an edit to anything that
the function reads takes effect, compiled code is reused only for the same operations, and the
arrays that it closes over are arguments, which no cache keeps alive.

    oracle = Computation.of(oracle, params, key)
    compiling.jit(lambda oracle, params, key: oracle(params, key))(oracle, params, key)
"""

import contextlib
import dataclasses
import enum
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.tree_util import Partial, PyTreeDef

from sajax.core import compiling, jaxprs, linalg, steadiness, trees


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Computation:
    """A callable pytree. Its leaves are a function's arrays, and its structure is the rest."""

    arrays: list[Any]
    code: "_Code" = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls, function: Callable[..., Any], *examples: Any, name: str = "oracle", trace: bool = False
    ) -> "Computation":
        """The function as it is now, for arguments with the shapes and dtypes of `examples`.

        Args:
            function: Any callable. The arrays among its leaves, as in a `Partial`, are traced.
            name: What to call it, if it must be refused for changing from one trace to the next.
            trace: Whether to trace it even if it is all sajax's own code, which cannot change.
        """
        leaves, structure = jax.tree.flatten(function)
        arrays, foreign = (
            [_as_it_is_now(x) for x in leaves if _is_array(x)],
            list(_foreign(function)),
        )
        others = tuple(None if _is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
        owners = [owner for part in trees.find(function, cls) for owner in part.code.owners]
        untraced = _Untraced(structure, others, tuple(owners))
        if not foreign and not trace:
            return cls(arrays, untraced)
        with jax.disable_jit(False):
            code, constants = _trace_steadily(untraced, arrays, examples, foreign, name)
        if code.fingerprint.holds_data:
            code.belong_to([*(ref() for ref in owners), *foreign])
        return cls([*constants, *arrays], code)

    def __call__(self, *args: Any) -> Any:
        return self.code(self.arrays, *args)

    def shapes(self, *examples: Any) -> Any:
        """The shapes and dtypes of the result, which cost no further trace once they are known."""
        if isinstance(self.code, _Traced):
            return self.code.result
        return compiling.jit(Computation.__call__).eval_shape(self, *examples)

    @property
    def fingerprint(self) -> jaxprs.Fingerprint | None:
        """That of its operations, if it was traced."""
        return self.code.fingerprint if isinstance(self.code, _Traced) else None

    @property
    def has_custom_rules(self) -> bool:
        """Whether it has derivative rules. They run only when used, so edits to them are unseen."""
        found = jaxprs.equations(self.code.jaxpr.eqns if isinstance(self.code, _Traced) else ())
        return any(equation.primitive.name in jaxprs.CUSTOM_RULES for equation in found)


@dataclasses.dataclass(frozen=True)
class _Untraced:
    """A callable pytree without its arrays."""

    structure: Any
    others: tuple[Any, ...]
    owners: tuple[weakref.ref[Any], ...] = dataclasses.field(compare=False)

    def __call__(self, arrays: list[Any], *args: Any) -> Any:
        rest = iter(arrays)
        return self.structure.unflatten(x[1] if x else next(rest) for x in self.others)(*args)


class _Traced:
    """A jaxpr that takes its constants first.

    Attributes:
        owners: If it holds data, the functions whose end should be that of its compiled code.
    """

    def __init__(self, closed: Any, result: Any) -> None:
        jaxpr = closed.jaxpr
        names = jaxpr.debug_info.with_unknown_names()
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        self.jaxpr = core.ClosedJaxpr(
            jaxpr.replace(constvars=[], invars=inputs, debug_info=names), []
        )
        self.result, self.fingerprint = result, jaxprs.fingerprint(self.jaxpr)
        self.owners: tuple[weakref.ref[Any], ...] = ()
        self._key = self.fingerprint, jax.tree.structure(result)
        self._hash = hash(self._key)

    def belong_to(self, functions: list[Any]) -> None:
        """Let go of the jaxpr when one of these goes. Some of JAX's caches keep their keys long."""
        release = functools.partial(_release, weakref.ref(self))
        for function in functions:
            with contextlib.suppress(TypeError):  # It takes no weak reference.
                self.owners += (weakref.ref(function, release),)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Traced) and self._key == other._key

    def __call__(self, arrays: list[Any], *args: Any) -> Any:
        inputs = [*arrays, *jax.tree.leaves(args)]
        inputs = [_fit(*pair) for pair in zip(inputs, self.jaxpr.in_avals, strict=True)]
        # A result that is a literal comes back as a Python number.
        return jax.tree.unflatten(self._key[1], map(jnp.asarray, self._function(*inputs)))

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        self.jaxpr = jaxprs.detached(self.jaxpr)  # It is called only on its way into a cache.
        function = core.jaxpr_as_fun(self.jaxpr)
        return function if self._takes_vmap() else linalg.one_at_a_time(function)

    def _takes_vmap(self) -> bool:
        """Whether a batch of calls would run only what each call would run by itself."""
        guards = jaxprs.guards(self.jaxpr.eqns)
        if not guards and not any(map(jaxprs.calls_out, self.jaxpr.eqns)):
            return True
        batch = [jax.ShapeDtypeStruct((2, *x.shape), x.dtype) for x in self.jaxpr.in_avals]
        try:
            batched = jax.make_jaxpr(jax.vmap(core.jaxpr_as_fun(self.jaxpr)))(*batch)
        except (NotImplementedError, ValueError):  # A callback that has no rule for it.
            return False
        return jaxprs.guards(batched.eqns) >= guards


_Code = _Untraced | _Traced
_PLAIN = (
    *(int, float, str, types.NoneType, np.generic, np.dtype, enum.Enum),
    *(types.CodeType, Computation, PyTreeDef),
)


def _release(reference: weakref.ref[_Traced], _: Any) -> None:
    if (code := reference()) is not None:
        code.__dict__ = {"_hash": code._hash, "_key": object(), "owners": ()}


def _fit(value: Any, like: Any) -> Any:
    if jnp.shape(value) != like.shape:
        raise ValueError(f"A function traced for shape {like.shape} got {jnp.shape(value)}.")
    return value if jax.typeof(value).dtype == like.dtype else jnp.asarray(value, like.dtype)


def _is_array(leaf: Any) -> bool:
    is_numpy = isinstance(leaf, np.ndarray) and trees.holds_numbers(leaf)
    return is_numpy or isinstance(leaf, jax.Array | np.floating)


def _as_it_is_now(array: Any) -> Any:
    """JAX may answer its own cast of a NumPy array with an earlier one: see `jaxprs.detached`."""
    if not isinstance(array, np.ndarray):
        return array
    return np.asarray(array, jax.dtypes.canonicalize_dtype(array.dtype))


def is_own(tree: Any) -> bool:
    """Whether a pytree holds only plain data and sajax's own code, and so cannot go stale."""
    return next(_foreign(tree), None) is None


def _foreign(node: Any) -> Iterator[Any]:
    """The parts of a callable pytree that are neither plain data nor sajax's own code."""
    if isinstance(node, _PLAIN) or _is_array(node):
        return
    if isinstance(node, Partial):
        parts = [node.func, node.args, node.keywords]
    elif isinstance(node, types.MethodType):
        parts = [node.__func__, node.__self__]
        if _is_sajaxs(node.__func__):  # As one leaf it would hide its object's arrays from `jit`.
            yield node.__self__
    elif isinstance(node, types.FunctionType) and _is_sajaxs(node) and not node.__closure__:
        parts = []
    elif isinstance(node, tuple | list | dict) and not callable(node):
        parts = list(node.values() if isinstance(node, dict) else node)
    elif _is_sajaxs(type(node)) and hasattr(node, "__dict__"):
        parts = list(vars(node).values())
    else:
        yield node
        return
    for part in parts:
        yield from _foreign(part)


def _is_sajaxs(definition: Any) -> bool:
    return (getattr(definition, "__module__", None) or "").startswith("sajax.")


def _trace(function: _Untraced, arrays: list[Any], examples: Any) -> tuple[_Traced, list[Any]]:
    # A new function each time, as JAX would answer from its cache for one that it has seen.
    trace = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)
    closed, result = trace(arrays, *examples)
    constants = [np.asarray(x) if _is_numpy_like(x) else x for x in closed.consts]
    return _Traced(closed, result), constants


def _is_numpy_like(constant: Any) -> bool:
    return not isinstance(constant, jax.Array) and hasattr(constant, "__array__")


def _trace_steadily(
    function: _Untraced, arrays: list[Any], examples: Any, foreign: list[Any], name: str
) -> tuple[_Traced, list[Any]]:
    """Trace a function, and refuse one that would give something else if it were traced again."""

    def again() -> steadiness.Reading:
        code, constants = _trace(function, arrays, examples)
        return steadiness.Reading(code.fingerprint.text, constants)

    code, constants = _trace(function, arrays, examples)
    source = tuple(getattr(each, "__code__", type(each)) for each in foreign)
    steadiness.require_steady(
        steadiness.Reading(code.fingerprint.text, constants), again, source, name
    )
    return code, constants
