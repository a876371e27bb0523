"""The compiled half of a `Session`: one call takes a step's values and gives the next points.

It runs on the CPU, as a step is small and waits for the host. The state stays with JAX.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from sajax.core import compiling, precision, trees, validation, vectors
from sajax.core.computation import Computation
from sajax.core.observers import Probes
from sajax.core.types import Params
from sajax.drivers.carry import Carry, Outcome, start_carry
from sajax.drivers.checkpoint.migrations import present_carry
from sajax.drivers.checkpoint.snapshot import Snapshot
from sajax.drivers.hosts import cpu, on_cpu
from sajax.drivers.plan import Plan, plan_for
from sajax.drivers.session.values import Told
from sajax.drivers.step import step_with_observer

T = TypeVar("T")
Leaves: TypeAlias = list[Any]
"""The leaves of a pytree. A compiled call takes a list faster than it takes the tree."""

Foresight: TypeAlias = Callable[[Any], tuple[jax.Array, Callable[[jax.Array], Any]]]
"""Reads from a state which probes its next steps will ask for, whatever their values.

For each batch that is planned, it gives how many steps on end will observe it. With that comes a
function from a batch's number to a state that asks for it. The probes must be `absolute`, and have
the same streams in every step.
"""

MOST_FORESEEN = 128
"""The most steps that one compiled call hands out, or takes."""
SEEDS = 2**31
"""Seeds are below this, and none is used again before all have been."""
MOST_BATCH_BYTES = 2**30
"""A step whose points take more than this, in float64, is refused."""

_TAKES_GRADIENTS = (
    "A `Session` feeds values to a method such as `spsa`, `fabian` or `zeroth_order`, or vectors "
    "to `adaptive_newton`, and this optimizer takes gradients or operators one at a time. "
    "Wrap it in `sajax.zeroth_order`, or pass the simulator's own gradients to its `update`."
)


class SeededPoints(NamedTuple):
    """Points, each flattened to a row, and a seed for each."""

    points: np.ndarray
    seeds: np.ndarray

    def take(self, numbers: Any) -> "SeededPoints":
        return SeededPoints(self.points[numbers], self.seeds[numbers])


class Stepper:
    """Steps an optimizer on told values, in the precision that JAX had when it was built.

    Attributes:
        plan: The cost of each step.
        first: The carry at the start.
        shapes: The shape and dtype of each leaf of a carry.
        batches: How many batches the optimizer plans ahead, once a turn has shown it.
    """

    def __init__(
        self,
        optimizer: optax.GradientTransformation,
        params: Params,
        key: jax.Array,
        foresight: Foresight | None = None,
    ) -> None:
        self._size, self._x64 = trees.size(params), jnp.result_type(float) == np.float64
        self._dtypes = precision.widest_dtype(params), np.dtype(jnp.result_type(float))
        self._secret = np.asarray(jax.random.key_data(key))
        self._optimizer, self._foresight, self.batches = optimizer, foresight, 1
        with on_cpu(self._x64):
            self.plan = plan_for(optimizer, params)
            if self.plan.keyword is None or not self.plan.is_batched:
                raise ValueError(_TAKES_GRADIENTS)
            self.plan.require_direct()
            self.check_size(0)
            start = Computation.of(Partial(start_carry, optimizer), params, name="optimizer")
            self.shapes = start.shapes(params)
            arguments = jax.device_put((start, params), cpu())
            self._options = compiling.less_effort() if self.plan.is_bulky else None
            first = compiling.jit(Computation.__call__, options=self._options)(*arguments)
            self.first = self.to_device(to_host(first))
        self._programs: dict[int, Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # JAX would unpickle its own float64 arrays as float32.
        return vars(self) | {"first": to_host(self.first), "_programs": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.first = self.to_device(self.first)

    def check_size(self, stage: int) -> None:
        """Refuse a stage whose batch would not fit in memory."""
        cost = self.plan.costs[stage]
        if (size := 8 * cost * self._size) > MOST_BATCH_BYTES:
            raise ValueError(
                f"One step of this method asks for {cost:,} points of {self._size:,} numbers, "
                f"{size / 2**30:,.1f} GiB, and a `Session` hands out {MOST_BATCH_BYTES // 2**30} "
                "GiB at most. Use fewer directions, as `spsa` does, or `sajax.run`, which never "
                "holds a step's points together."
            )

    def turn(
        self, stage: int, carry: Leaves, spent: int, values: np.ndarray | None
    ) -> tuple[Leaves, SeededPoints]:
        """Take the steps that `values` answer, and ask for the calls after `spent` observations."""
        cost, room = self.plan.costs[stage], MOST_FORESEEN if self._foresight else 1
        count = 0 if values is None else len(values)
        if values is None or count < room * cost:
            entries = (self._size,) if self.plan.keyword == "operator_fn" else ()
            padding = np.zeros((room * cost - count, *entries))
            values = padding if values is None else np.concatenate([values, padding])
        header = np.array((count // cost, spent % SEEDS), np.uint32)
        told = Told.of(values, *self._dtypes)
        program = self._programs.get(stage) or self._prepare(stage, carry, header, told)
        with jax.enable_x64(self._x64):
            carry, points, seeds, repeats = program(carry, header, told)
        points, seeds = np.asarray(points), np.asarray(seeds)
        if repeats is not None:
            self.batches = len(points)
            planned = np.repeat(np.arange(len(points)), np.minimum(np.asarray(repeats), room))
            points = points[planned[:room]].reshape(-1, self._size)
        return carry, SeededPoints(points, seeds[: len(points)])

    def seeds(self, first: int, count: int) -> np.ndarray:
        """The seeds of so many observations with no common noise, from the number `first` on."""
        return shuffle_seeds(((first + np.arange(count)) % SEEDS).astype(np.uint32), self._secret)

    def outcome(self, carry: Leaves) -> Outcome:
        """The carry as a pytree, with its solution and status, in NumPy arrays of their own."""
        tree = self._as_carry(carry)
        with on_cpu(self._x64):
            return to_host(Outcome(tree, *_verdict(tree)))

    def solution(self, carry: Leaves) -> Params:
        """The same as `outcome(carry).solution`, with no copy of the state."""
        with on_cpu(self._x64):
            return to_host(_verdict(self._as_carry(carry))[0])

    def load(self, snapshot: Snapshot) -> Leaves:
        """The carry that a snapshot holds."""
        with on_cpu(self._x64):
            return self.to_device(present_carry(snapshot, self._optimizer, self.shapes))

    def with_state(self, change: Callable[..., Any], carry: Leaves) -> Leaves:
        """The carry with `change(state, params)` as its state."""
        tree = self._as_carry(carry)
        with on_cpu(self._x64):
            change = Computation.of(change, tree.state, tree.params)
            state = compiling.jit(Computation.__call__, (), self._options)(
                change, tree.state, tree.params
            )
        return self.to_device(to_host(tree._replace(state=state)))

    def to_device(self, tree: Any) -> Leaves:
        with on_cpu(self._x64):
            return jax.device_put(jax.tree.leaves(tree), cpu())

    def _as_carry(self, leaves: Leaves) -> Carry:
        return jax.tree.unflatten(jax.tree.structure(self.shapes), leaves)

    def _prepare(self, stage: int, carry: Leaves, *told: Any) -> Callable[..., Any]:
        """Compile ahead, or the structures would be compared at every step."""
        self.check_size(stage)
        with on_cpu(self._x64):
            # Without `init`, whose arrays would make another program of the same step.
            update = optax.GradientTransformationExtraArgs(None, self._optimizer.update)  # type: ignore[arg-type]
            step = Partial(_turn, update, self._foresight, self._secret, self.plan, stage)
            turn = Computation.of(step, self.shapes, *told, name="optimizer")
            arrays, structure = self.to_device(to_host(turn)), jax.tree.structure(self.shapes)
            flat = compiling.jit(_flat_turn, (0, 1), self._options)
            compiled = flat.lower(turn.code, structure, arrays, carry, *told).compile()
        self._programs[stage] = functools.partial(compiled, arrays)
        return self._programs[stage]


def to_host(tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf if trees.is_key(leaf) else np.array(leaf), tree)


@jax.jit
def _verdict(carry: Carry) -> tuple[Params, jax.Array]:
    return carry.solution(), carry.status_code()


def _flat_turn(code: Any, structure: Any, arrays: Leaves, carry: Leaves, *told: Any) -> Any:
    return Computation(arrays, code)(structure.unflatten(carry), *told)


def _turn(
    optimizer: Any,
    foresight: Foresight | None,
    secret: jax.Array,
    plan: Plan,
    stage: int,
    carry: Carry,
    header: jax.Array,
    told: Told,
) -> tuple[Leaves, jax.Array, jax.Array, jax.Array | None]:
    key, cost = jax.random.wrap_key_data(secret, impl=validation.GENERATOR), plan.costs[stage]

    def step(observer: Any, carry: Carry) -> Carry:
        return step_with_observer(optimizer, plan, carry, key, observer)

    def answer(number: jax.Array, carry: Carry) -> Carry:
        part = (jax.lax.dynamic_slice_in_dim(x, number * cost, cost) for x in told)
        return step(_Replayer(stage, Told(*part)), carry)

    def ask(carry: Carry) -> tuple[jax.Array, jax.Array]:
        try:
            step(_Recorder(stage), carry)
        except _Asked as asked:
            points, streams = asked.args[0].map(lambda x, stream: (vectors.ravel(x), stream))
        return points.reshape(streams.size, -1), streams.astype(np.uint32).ravel()

    # A first batch comes from the same program with nothing told, so that it rounds alike.
    carry = jax.lax.fori_loop(np.uint32(0), header[0], answer, carry)
    if foresight is None:
        (points, streams), repeats = ask(carry), None
    else:
        repeats, turned = foresight(carry.state)
        numbers = jnp.arange(len(repeats))
        points, streams = jax.vmap(lambda n: ask(carry._replace(state=turned(n))))(numbers)
        streams = (
            jnp.arange(MOST_FORESEEN, dtype=jnp.uint32)[:, None] * cost + streams[:1]
        ).ravel()
    return jax.tree.leaves(carry), points, shuffle_seeds(header[1] + streams, secret), repeats


def shuffle_seeds(numbers: Any, secret: Any) -> Any:
    """A permutation of the integers below `SEEDS`, chosen by two words.

    Adding, multiplying by an odd number and `x ^ (x >> k)` can each be undone, so distinct numbers
    give distinct seeds. Consecutive seeds would clash in a simulator that also uses `seed + 1`.
    """
    for word in (secret[0], secret[1], secret[0]):
        numbers = ((numbers + word) * np.uint32(0x9E3779B1)) & np.uint32(SEEDS - 1)
        numbers ^= numbers >> 15
    return numbers


class _Asked(Exception):
    """Carries the probes out of `update`, the rest of which need not be traced."""


@dataclasses.dataclass
class _Recorder:
    stage: int

    def values(self, probes: Probes) -> jax.Array:
        raise _Asked(probes)

    def operators(self, probes: Probes) -> Params:
        raise _Asked(probes)

    def operator(self, params: Params, key: jax.Array) -> NoReturn:
        raise ValueError(_TAKES_GRADIENTS)

    def staged(self, count: Any, starts: Sequence[int], stages: Sequence[Callable[[], T]]) -> T:
        return stages[self.stage]()


@dataclasses.dataclass
class _Replayer(_Recorder):
    told: Told

    def values(self, probes: Probes) -> jax.Array:
        self._check(probes)
        told = self.told.values if probes.absolute else self.told.differences
        return told.reshape(probes.shape)

    def operators(self, probes: Probes) -> Params:
        self._check(probes)
        as_tree = functools.partial(vectors.unravel, like=optax.tree.zeros_like(probes.example()))
        return jax.vmap(jax.vmap(as_tree))(self.told.differences.reshape(*probes.shape, -1))

    def _check(self, probes: Probes) -> None:
        if len(self.told.values) != probes.shape[0] * probes.shape[1]:
            raise ValueError(
                "A `Session` hands out one batch a step, and this optimizer asks for several. "
                "Chain only one method that takes values."
            )
