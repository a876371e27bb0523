"""How a method gets its observations without knowing who supplies them.

A method asks an `Observer`. In a plain optax loop that is an `OracleObserver` round the `value_fn`
or `operator_fn` given to `update`. A driver passes its own as `observe=`, which reaches the method
through any chain: to count the observations, or to hand the points to an outside simulator.
"""

import abc
import bisect
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import batching, precision, trees, validation
from sajax.core.types import Oracle, Params

T = TypeVar("T")
Bind: TypeAlias = Callable[[Oracle], Oracle]
"""Gives an oracle its further arguments, so that it takes only `(params, key)`."""

VALUE_SIGNATURE = "a value oracle `f(params, key) -> scalar`"
OPERATOR_SIGNATURE = "an operator oracle `A(params, key) -> pytree like params`"
_HOW_CALLED = (
    "sajax called this as `oracle(params, key)`, followed by any state and batch, with traced "
    "arrays and a JAX key. For a simulator `(x, seed)` that uses NumPy, see `sajax.Session` or "
    "`sajax.minimize_external`."
)
UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
"""What JAX raises when Python or NumPy code tries to read a traced value."""


@dataclasses.dataclass(frozen=True)
class Probes:
    """A grid of points at which a method wants one value each.

    The points are built on demand, so that they need never be in memory together.

    Attributes:
        shape: The number of rows and of columns. Work that depends on the row alone is done
            once for the row.
        point: From a row and a column to parameters.
        stream: From a row and a column to an integer below rows × columns. Points share their
            noise if and only if they share a stream.
        key: The source of all the streams.
        absolute: Whether the method compares values across steps. It then gets them as they are,
            in float64 where JAX and their source have that. Otherwise they may all be shifted.
        in_order: Whether the streams never fall along the grid, and each is a new observation. An
            oracle's state then moves on with each stream, and not once for them all.
        earlier: The key of a stream -k, which repeats the noise of the kth stream before this
            step's first. Each step counts for as many streams as it has points. An oracle with a
            state gets new noise instead, as its chain must not repeat itself.
    """

    shape: tuple[int, int]
    point: Callable[[jax.Array, jax.Array], Params]
    stream: Callable[[jax.Array, jax.Array], jax.Array]
    key: jax.Array
    absolute: bool = False
    in_order: bool = False
    earlier: jax.Array | None = None

    def __post_init__(self) -> None:
        if self.shape[0] * self.shape[1] >= 2**31:
            raise ValueError(
                f"One step would take {self.shape[0] * self.shape[1]:,} observations, and the "
                "limit is 2³¹. Use random directions, as `spsa` does."
            )

    def example(self) -> Params:
        """The shapes and dtypes of one point."""
        return jax.eval_shape(self.point, jnp.int32(0), jnp.int32(0))

    def observe(self, oracle: Oracle) -> Any:
        """Stack `oracle(point, key)` over the grid, with the key of each point's stream."""
        return self.map(lambda point, stream: oracle(point, self._key_of(stream)))

    def _key_of(self, stream: jax.Array) -> jax.Array:
        key = jax.random.fold_in(self.key, stream)
        return key if self.earlier is None else jax.lax.select(stream < 0, self.earlier, key)

    def map(self, visit: Callable[[Params, jax.Array], Any]) -> Any:
        """Stack `visit(point, stream)` over the grid, in bounded memory."""
        rows, columns = self.shape
        size = trees.size(self.example())

        def probe(row: jax.Array, column: jax.Array) -> tuple[Params, jax.Array]:
            return self.point(row, column), self.stream(row, column)

        def over_grid(item: Callable[[jax.Array, jax.Array], Any]) -> Any:
            def over_row(row: jax.Array) -> Any:
                return batching.map_range(functools.partial(item, row), columns, size)

            return batching.map_range(over_row, rows, columns * size)

        if columns * size > batching.BATCH_SCALARS:
            # One flat loop, so that nothing as large as a point is kept from one to the next.
            flat = batching.map_range(
                lambda index: visit(*probe(*jnp.divmod(index, columns))), rows * columns, size
            )
        elif rows > 1 and rows * columns * size <= batching.BATCH_SCALARS:
            # One long axis vectorises better than two short ones.
            flat = jax.vmap(visit)(
                *jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), over_grid(probe))
            )
        else:
            return over_grid(lambda row, column: visit(*probe(row, column)))
        return jax.tree.map(lambda leaf: leaf.reshape(rows, columns, *leaf.shape[1:]), flat)


class Observer(Protocol):
    """The source of a method's observations."""

    def values(self, probes: Probes) -> jax.Array:
        """One value for each probe. Unless they are `absolute`, use only their differences."""

    def operator(self, params: Params, key: jax.Array) -> Params:
        """One observation of the operator."""

    def operators(self, probes: Probes) -> Params:
        """One observation of the operator for each probe, with the grid's axes first."""

    def staged(self, count: Any, starts: Sequence[int], stages: Sequence[Callable[[], T]]) -> T:
        """Run the last stage whose start is at most `count`: for a cost that changes with it."""


@dataclasses.dataclass(frozen=True)
class OracleObserver:
    """Observes by calling a JAX oracle.

    Attributes:
        oracle: The function to call.
        stage: Which stage applies, if the caller knows. Then no other is compiled.
    """

    oracle: Oracle
    stage: int | None = None

    def values(self, probes: Probes) -> jax.Array:
        return probes.observe(functools.partial(observe_value, self.oracle))

    def operator(self, params: Params, key: jax.Array) -> Params:
        return observe_operator(self.oracle, params, key)

    def operators(self, probes: Probes) -> Params:
        return probes.observe(self.operator)

    def staged(self, count: Any, starts: Sequence[int], stages: Sequence[Callable[[], T]]) -> T:
        if self.stage is not None:
            return stages[self.stage]()
        if not trees.is_traced(count):
            return stages[bisect.bisect_right(starts, int(count)) - 1]()
        return jax.lax.switch(jnp.sum(count >= jnp.asarray(starts[1:], count.dtype)), stages)


class ObserverSource(abc.ABC):
    """Stands in the place of an oracle, and brings an observer of its own."""

    @abc.abstractmethod
    def observer(self, bind: Bind) -> Observer:
        """The observer for one `update`."""


def observer_from(extra_args: Mapping[str, Any], keyword: str) -> Observer:
    """The observer for one `update`: the driver's, or else one round the oracle `keyword`.

    The oracle also gets those of the other keyword arguments that its signature names. The rest
    are meant for other members of the chain.
    """
    if "observe" in extra_args:
        return extra_args["observe"]
    if not callable(oracle := extra_args.get(keyword)) and not isinstance(oracle, ObserverSource):
        raise TypeError(
            "This method calls the oracle itself: use "
            f"`update(None, state, params, {keyword}=oracle, key=key)`. Where no keywords can be "
            "passed, as in Flax's `TrainState`, take gradients from `sajax.grad`."
        )
    bind = functools.partial(_with_keywords, {n: x for n, x in extra_args.items() if n != keyword})
    return (
        oracle.observer(bind)
        if isinstance(oracle, ObserverSource)
        else OracleObserver(bind(oracle))
    )


def _with_keywords(keywords: dict[str, Any], oracle: Oracle) -> Oracle:
    if not keywords:
        return oracle
    parameters = inspect.signature(oracle).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        keywords = {name: value for name, value in keywords.items() if name in list(parameters)[2:]}
    return jax.tree_util.Partial(oracle, **keywords)


def step_key(key: Any, count: jax.Array) -> jax.Array:
    """The key of one step. It is fresh even if the caller passes the same `key` every time."""
    return jax.random.fold_in(validation.as_key(key), count)


def spare_key(key: jax.Array) -> jax.Array:
    """A key apart from those of all steps, and from all that an oracle splits off `key`."""
    return jax.random.fold_in(key, np.uint32(2**32 - 1))


def observe_value(oracle: Oracle, params: Params, key: jax.Array) -> jax.Array:
    """Call a value oracle, and check what it returns."""
    value = _call(oracle, params, key, VALUE_SIGNATURE)
    is_array = isinstance(value, jax.Array | np.ndarray | np.generic | float | int)
    if not is_array or np.size(value) != 1 or jnp.iscomplexobj(value):
        raise ValueError(
            f"This method needs {VALUE_SIGNATURE}, but the oracle returned {_shapes(value)}. "
            "Return one real number, with no auxiliary data. For gradients or operators use "
            "`robbins_monro`, `polyak_ruppert` or an optax optimizer."
        )
    return precision.widen(value).reshape(())


def observe_operator(oracle: Oracle, params: Params, key: jax.Array) -> Params:
    """Call an operator oracle, and check what it returns."""
    value = _call(oracle, params, key, OPERATOR_SIGNATURE)
    if isinstance(params, jax.Array) and params.ndim and _stacks(value):
        value = jnp.asarray(value)
    if not trees.same_structure(value, params) or _shapes(value) != _shapes(params):
        raise ValueError(
            f"This optimizer needs {OPERATOR_SIGNATURE}, but for parameters of {_shapes(params)} "
            f"the oracle returned {_shapes(value)}. If it is an objective, pass `jax.grad` of it, "
            "or use a method for values such as `spsa` or `fabian`. Return no auxiliary data."
        )
    return value


def require_whole(params: Params) -> None:
    """Refuse a point from which `optax.masked` or `optax.partition` has taken leaves."""
    if trees.find(params, optax.MaskedNode):
        raise ValueError(
            "`optax.masked` and `optax.partition` hide parameters that the oracle needs. Freeze "
            "leaves with the method's own `mask=`, give it a step size for each leaf, or put them "
            "inside, as in `sajax.zeroth_order(estimator, optax.partition(...))`."
        )


def _stacks(value: Any) -> bool:
    """Whether a value is a sequence of parts of one shape, which stands for one array."""
    return isinstance(value, list | tuple) and len(set(map(_shapes, value))) == 1


def _call(oracle: Oracle, params: Params, key: jax.Array, wanted: str) -> Any:
    try:
        return oracle(params, key)
    except UNTRACEABLE as error:
        raise TypeError(
            "JAX cannot trace the oracle. Write it with `jax.numpy` and `jax.lax`, or keep it as "
            "it is and use `sajax.Session` or `sajax.minimize_external`."
        ) from error
    except TypeError as error:
        require_whole(params)
        error.add_note(_HOW_CALLED)
        if accepts(oracle, params, key):
            raise
        raise TypeError(
            f"Expected {wanted}, but calling it so failed: {error}. An oracle takes the key even "
            "if it has no noise, and a state or a batch only with `oracle_state=` or `data=`."
        ) from error


def accepts(function: Any, *args: Any) -> bool:
    """Whether a function's signature takes so many arguments."""
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        return False
    except ValueError:  # It has no signature to tell by.
        pass
    return True


def _shapes(tree: Any) -> str:
    if tree is None:
        return "None"
    is_complex = any(map(jnp.iscomplexobj, jax.tree.leaves(tree)))
    return f"{'complex numbers of ' * is_complex}shape {jax.tree.map(np.shape, tree)}"
