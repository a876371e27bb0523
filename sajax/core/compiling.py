"""`jax.jit`, as sajax uses it for everything that holds a user's code or sums over data."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from sajax.core import trees

T = TypeVar("T")

# In jaxlib 0.10.2 this pass fuses a matrix product into a sum, and at some shapes gets that wrong.
_UNSOUND_PASS = "dot-library-rewriter"

# They take two thirds off the compiling of a long program whose heavy work is done by libraries.
_LESS_EFFORT: Any = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}

_jitted: dict[Any, Any] = {}


def under_jit() -> bool:
    """Whether a caller's `jit` is tracing this call, even if no argument depends on its own."""
    return trees.is_traced(jax.device_put(np.int32(0)))


def cpu_options(options: Mapping[str, Any] | None = None) -> dict[str, Any] | None:
    """Options for XLA that keep its results right. Only an outermost `jit` can take any."""
    if jax.default_backend() != "cpu" or under_jit():
        return None
    options, name = dict(options or {}), "xla_disable_hlo_passes"
    return options | {name: ",".join(filter(None, (options.get(name), _UNSOUND_PASS)))}


@functools.cache
def less_effort() -> dict[str, Any]:
    """Options with which XLA's CPU compiler is done sooner. One that it has dropped is left out."""

    def is_known(name: str) -> bool:
        try:
            jax.jit(lambda: ()).lower().compile({name: _LESS_EFFORT[name]})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    return {name: value for name, value in _LESS_EFFORT.items() if is_known(name)}


def stored(value: T) -> T:
    """Have `value` computed into memory, once. XLA would fuse across a mere barrier."""
    return marked_call(jax.lax.optimization_barrier, value, inlineable="false")


def marked_call(function: Callable[[T], T], value: T, **attributes: str) -> T:
    """Call a function with attributes for XLA's CPU compiler. Other backends get none."""
    if jax.default_backend() != "cpu":
        return function(value)

    def body(value: T) -> T:  # The attributes are for the call, and not for what is in it.
        with set_xla_metadata(**dict.fromkeys(attributes, "")):
            return function(value)

    with set_xla_metadata(**attributes):
        return jax.jit(body)(value)


@dataclasses.dataclass(frozen=True)
class Jit:
    """A jitted function whose arguments may be `Computation`s. Build it with `jit`."""

    function: Callable[..., Any]
    static_argnums: tuple[int, ...]
    options: tuple[tuple[str, Any], ...]

    def __call__(self, *args: Any) -> Any:
        return self._for(args)(*args)

    def lower(self, *args: Any) -> jax.stages.Lowered:
        return self._for(args).lower(*args)

    def eval_shape(self, *args: Any) -> Any:
        with jax.disable_jit(False):
            return self._for(args).eval_shape(*args)

    def _for(self, args: Any) -> Any:
        """The `jax.jit` to use. One for code that holds a user's data ends with their function."""
        parts = jax.tree.leaves(args, is_leaf=lambda node: bool(_owners(node)))
        owners = [ref() for part in parts for ref in _owners(part)]
        owners = [owner for owner in owners if owner is not None]
        options = None if trees.is_traced(args) else cpu_options(dict(self.options))
        key = self, options is None, *map(id, owners)
        if (jitted := _jitted.get(key)) is None:
            # JAX's caches last as long as the function, so each gets one of its own.
            function = functools.update_wrapper(functools.partial(self.function), self.function)
            jitted = jax.jit(function, static_argnums=self.static_argnums, compiler_options=options)
            _jitted[key] = jitted
            for owner in owners:
                weakref.finalize(owner, _jitted.pop, key, None)
        return jitted


def _owners(node: Any) -> tuple[weakref.ref[Any], ...]:
    """Those of a `Computation`, or of its code."""
    return getattr(getattr(node, "code", node), "owners", ())


def jit(
    function: Callable[..., Any],
    static_argnums: tuple[int, ...] = (),
    options: Mapping[str, Any] | None = None,
) -> Jit:
    """`jax.jit` of a module's function, with any further `options` for XLA's CPU compiler."""
    return Jit(function, static_argnums, tuple((options or {}).items()))
