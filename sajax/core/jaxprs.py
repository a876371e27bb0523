"""Reading a jaxpr: what is nested in it, and whether it is the same as another."""

import dataclasses
import hashlib
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from sajax.core import trees

CUSTOM_RULES = {"custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
"""Primitives whose Python parameters are rules for transformations, and no part of the result."""
_SMALL_BYTES = 2**12
_COSTLY_BRANCH = 2**11


def equations(outermost: Iterable[core.JaxprEqn]) -> Iterator[core.JaxprEqn]:
    """Some equations, and all that are nested in them."""
    for equation in outermost:
        yield equation
        for param in jax.tree.leaves(list(equation.params.values())):
            yield from equations(getattr(param, "eqns", ()))


def calls_out(equation: core.JaxprEqn) -> bool:
    """Whether it has side effects or calls Python."""
    return bool(equation.effects) or _has(equation, "pure_callback")


def is_costly(branch: Any) -> bool:
    """Whether a branch is to be skipped if it is not taken. Only a CPU gains by skipping work."""
    work = _work(branch)
    return work == math.inf or (work > _COSTLY_BRANCH and jax.default_backend() == "cpu")


def _work(jaxpr: Any) -> float:
    """Roughly how many scalars a jaxpr computes. A `while` may never end."""
    total = 0.0
    for equation in jaxpr.eqns:
        parts = [x for x in jax.tree.leaves(list(equation.params.values())) if hasattr(x, "eqns")]
        if equation.primitive.name in ("while", "random_gamma"):
            return math.inf
        if parts:
            total += max(equation.params.get("length", 1), 1) * sum(map(_work, parts))
        elif equation.primitive.name not in ("gather", "dynamic_slice"):
            total += max([0, *(getattr(x.aval, "size", 0) for x in equation.invars)])
    return total


def guards(outermost: Iterable[core.JaxprEqn]) -> int:
    """How many branches and loops hold back a callback, a loop that may never end, or much work.

    Under `vmap`, one whose predicate is batched runs for the whole batch, and guards nothing.
    """

    def is_guard(equation: core.JaxprEqn) -> bool:
        params = equation.params
        if equation.primitive.name == "cond":
            return calls_out(equation) or any(map(is_costly, params["branches"]))
        if equation.primitive.name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            return any(calls_out(x) or _has(x, "while") for x in params["body_jaxpr"].eqns)
        return False

    return sum(map(is_guard, equations(outermost)))


def draws_from_first_alone(jaxpr: Any) -> bool:
    """Whether some random draw depends on the first input, and on no other."""
    first, others = {jaxpr.invars[0]}, set(jaxpr.invars[1:])
    for equation in jaxpr.eqns:
        inputs = {atom for atom in equation.invars if not isinstance(atom, core.Literal)}
        if inputs & others:
            others.update(equation.outvars)
        elif inputs & first:
            if _has(equation, "random_bits", "random_gamma"):
                return True
            first.update(equation.outvars)
    return False


def _has(equation: core.JaxprEqn, *names: str) -> bool:
    return any(each.primitive.name in names for each in equations([equation]))


def contents(array: Any) -> np.ndarray:
    """The bytes of a concrete array, in one dimension."""
    return trees.as_numpy(array).ravel().view(np.uint8)


def detached(part: Any) -> Any:
    """A jaxpr, or a parameter of an equation, with copies of any NumPy constants in it.

    While JAX's float32 copy of a NumPy array is alive, every trace gets that copy, however the
    array has been edited. So nothing that is kept may hold it.
    """
    if isinstance(part, tuple) and any(hasattr(item, "eqns") for item in part):
        return jax.tree.map(detached, part)
    if not hasattr(part, "eqns") or not fingerprint(part).has_constants:
        return part
    jaxpr = getattr(part, "jaxpr", part)
    eqns = [x.replace(params={k: detached(v) for k, v in x.params.items()}) for x in jaxpr.eqns]
    if not hasattr(part, "consts"):
        return jaxpr.replace(eqns=eqns)
    constants = [x if isinstance(x, jax.Array) else np.array(x) for x in part.consts]
    return core.ClosedJaxpr(jaxpr.replace(eqns=eqns), constants)


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Equal for two jaxprs only if they compute the same from the same inputs.

    Attributes:
        text: The operations, with their shapes, literals and plain parameters.
        objects: The other parameters, such as callbacks. A function may make these anew each time.
        holds_data: Whether the jaxpr may keep its maker's data alive, in a closure or a constant.
        has_constants: Whether it or a jaxpr in it has any.
    """

    text: tuple[Any, ...]
    objects: tuple[Any, ...]
    holds_data: bool
    has_constants: bool


# JAX returns the same jaxpr for each call of a jitted function, such as those of `jax.numpy`.
_known: "weakref.WeakKeyDictionary[Any, Fingerprint]" = weakref.WeakKeyDictionary()


def fingerprint(jaxpr: Any) -> Fingerprint:
    """The fingerprint of an open or a closed jaxpr, with the values of any constants in it."""
    if jaxpr not in _known:
        reader = _Reader()
        text, objects = reader.read(jaxpr), tuple(reader.objects)
        _known[jaxpr] = Fingerprint(text, objects, reader.holds_data, reader.has_constants)
    return _known[jaxpr]


class _Reader:
    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.holds_data = self.has_constants = False
        self._numbers: dict[Any, int] = {}

    def read(self, closed: Any) -> tuple[Any, ...]:
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = getattr(closed, "consts", ())
        self.has_constants = bool(constants)
        return (
            tuple(map(self._array, constants)),
            tuple((self._atom(var), var.aval) for var in (*jaxpr.constvars, *jaxpr.invars)),
            tuple(map(self._equation, jaxpr.eqns)),
            tuple(map(self._atom, jaxpr.outvars)),
        )

    def _equation(self, equation: core.JaxprEqn) -> tuple[Any, ...]:
        params = equation.params
        if equation.primitive.name in CUSTOM_RULES:
            self.holds_data |= bool(params.get("num_consts"))
            params = {name: value for name, value in params.items() if hasattr(value, "eqns")}
        atoms = tuple(map(self._atom, (*equation.invars, *equation.outvars)))
        return equation.primitive, equation.ctx, atoms, self._param(tuple(sorted(params.items())))

    def _atom(self, atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            return atom.aval, self._array(atom.val)
        return self._numbers.setdefault(atom, len(self._numbers))

    def _array(self, array: Any) -> bytes:
        data = contents(array)
        if data.size <= _SMALL_BYTES:
            return data.tobytes()
        self.holds_data = True
        return hashlib.sha256(data.data).digest()

    def _param(self, value: Any) -> Any:
        if value is None or isinstance(value, int | str | np.dtype):
            return value
        if isinstance(value, float | np.number):
            return repr(value)
        if isinstance(value, tuple | list):
            return tuple(map(self._param, value))
        if hasattr(value, "eqns"):
            inner = fingerprint(value)
            self.objects += inner.objects
            self.holds_data |= inner.holds_data
            self.has_constants |= inner.has_constants
            return inner.text
        self.objects.append(value)
        self.holds_data |= callable(value) and not isinstance(value, jax.sharding.Mesh)
        return type(value)
