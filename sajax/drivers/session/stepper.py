"""The compiled half of a `Session`: one call takes a step's values and gives the next points.

Everything crosses to the compiled code and back as one vector of words:

    in:  gains and key | carry | whether values are told | observations made | values
    out: carry | seeds | points
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import precision, trees, vectors
from sajax.core.observers import Probes
from sajax.core.types import Params
from sajax.drivers.job import Carry, Outcome, step_with_observer
from sajax.drivers.plan import Plan, trace_plan
from sajax.drivers.session.packing import WORD, Form, is_key, pack
from sajax.drivers.traceable import Traceable

T = TypeVar("T")

SEEDS = 2**31
"""Seeds are below this, and none is used again before all have been."""
MOST_BATCH_BYTES = 2**30
"""A step whose points take more than this, in float64, is refused."""

_TAKES_GRADIENTS = (
    "A `Session` feeds values to a method such as `spsa`, `fabian` or `zeroth_order`, and this "
    "optimizer takes gradients or operators. Wrap it in `sajax.zeroth_order`, or pass the "
    "simulator's own gradients to its `update`."
)


class Turn(NamedTuple):
    """The words of a carry, and the batch that it asks for, with each point flattened."""

    carry: np.ndarray
    seeds: np.ndarray
    points: np.ndarray


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Forms:
    plan: Plan
    settings: Form
    carry: Form
    dtype: np.dtype


class Stepper:
    """Steps an optimizer on told values, in the precision that JAX had when it was built.

    Attributes:
        plan: The cost of each step.
        dtype: That of the values which the method takes.
        first: The words of the carry at the start.
    """

    def __init__(
        self, optimizer: optax.GradientTransformation, params: Params, key: jax.Array
    ) -> None:
        # The start is concrete here, so that a method can check it against its bounds.
        jax.eval_shape(lambda: optimizer.init(params))
        arguments = Traceable.of(optimizer), key, params
        self._forms = _start.eval_shape(*arguments)[0]
        self.plan, self.dtype = self._forms.plan, self._forms.dtype
        self._size, self._x64 = trees.size(params), jnp.result_type(float) == np.float64
        self.check_size(0)
        self._settings, self.first = jax.device_get(_start(*arguments)[1:])
        arguments[0].settle()
        self._programs: dict[int, Callable[[np.ndarray], jax.Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": {}}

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

    def turn(self, stage: int, carry: np.ndarray, spent: int, values: np.ndarray | None) -> Turn:
        """Step on `values`, if there are any, and ask for the batch after `spent` observations."""
        cost = self.plan.costs[stage]
        header = np.array((values is not None, spent % SEEDS), WORD)
        if values is None:
            values = np.zeros(cost, self.dtype)
        words = np.concatenate((self._settings, carry, header, values.view(WORD)))
        program = self._programs.get(stage) or self._prepare(stage)
        with jax.enable_x64(self._x64):
            words = np.asarray(program(words))
        end = len(carry)
        return Turn(words[:end], words[end : end + cost], words[end + cost :].view(self.dtype))

    def outcome(self, carry: np.ndarray) -> Outcome:
        """The carry as a pytree, with its solution and status, in NumPy arrays of their own."""
        with jax.enable_x64(self._x64):
            outcome = _outcome(self._forms.carry, carry)
        return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.array(leaf), outcome)

    def carry_shapes(self) -> Carry:
        """The shape and dtype of each leaf of the carry."""
        return self._forms.carry.structure.unflatten(self._forms.carry.leaves)

    def words(self, carry: Carry) -> np.ndarray:
        """The inverse of `outcome(...).carry`."""
        with jax.enable_x64(self._x64):
            return np.asarray(_pack(carry))

    def _prepare(self, stage: int) -> Callable[[np.ndarray], jax.Array]:
        self.check_size(stage)
        self._programs[stage] = _program(self._forms, stage)
        return self._programs[stage]


_pack = jax.jit(pack)


@jax.jit
def _start(
    traceable: Traceable[optax.GradientTransformation], key: jax.Array, params: Params
) -> tuple[_Forms, jax.Array, jax.Array]:
    plan = trace_plan(traceable.get(), params)
    if plan.keyword != "value_fn":
        raise ValueError(_TAKES_GRADIENTS)
    settings, carry = (traceable, key), Carry.start(traceable.get(), params)
    forms = _Forms(plan, Form.of(settings), Form.of(carry), precision.widest_dtype(params))
    return forms, pack(settings), pack(carry)


@jax.jit
def _outcome(form: Form, words: jax.Array) -> Outcome:
    carry, _ = form.unpack(words)
    return Outcome(carry, carry.solution(), carry.status_code())


@functools.lru_cache(maxsize=256)
def _program(forms: _Forms, stage: int) -> Callable[[np.ndarray], jax.Array]:
    """As a static argument, `forms` would be hashed at every step."""
    return jax.jit(functools.partial(_turn, forms, stage))


def _turn(forms: _Forms, stage: int, words: jax.Array) -> jax.Array:
    (traceable, key), words = forms.settings.unpack(words)
    carry, words = forms.carry.unpack(words)
    told, spent, words = words[0] != 0, _in_this_thread(words[1]), words[2:]
    values, _ = Form.of(np.zeros(forms.plan.costs[stage], forms.dtype)).unpack(words)

    def step(carry: Carry, observer: Any) -> Carry:
        return step_with_observer(traceable.get(), carry, key, observer)

    # The first batch comes from the same program with `told` false, to compile only once.
    carry = optax.tree.where(told, step(carry, _Replayer(stage, values)), carry)
    try:
        step(carry, _Recorder(stage))
    except _Asked as asked:
        points, streams = asked.args[0].map(
            lambda point, stream: (vectors.ravel(point, point), stream)
        )
    seeds = shuffle_seeds(spent + streams.astype(WORD), jax.random.key_data(key))
    return pack((carry, seeds, points))


def _in_this_thread(spent: jax.Array) -> jax.Array:
    """`spent`, by way of a callback that is never reached, as it is always below `SEEDS`.

    JAX's CPU backend hands a call to a worker thread, and waking two threads takes several times
    as long as a small step. It runs a program that holds a callback on the spot.
    """
    if jax.default_backend() != "cpu":
        return spent
    call_back = functools.partial(jax.pure_callback, np.asarray, jax.ShapeDtypeStruct((), WORD))
    return jax.lax.cond(spent < np.uint32(SEEDS), lambda word: word, call_back, spent)


def shuffle_seeds(numbers: jax.Array, secret: jax.Array) -> jax.Array:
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

    def operator(self, params: Params, key: jax.Array) -> NoReturn:
        raise ValueError(_TAKES_GRADIENTS)

    def staged(self, count: Any, starts: Sequence[int], stages: Sequence[Callable[[], T]]) -> T:
        return stages[self.stage]()


@dataclasses.dataclass
class _Replayer(_Recorder):
    told: jax.Array

    def values(self, probes: Probes) -> jax.Array:
        if self.told.size != probes.shape[0] * probes.shape[1]:
            raise ValueError(
                "A `Session` hands out one batch a step, and this optimizer asks for several. "
                "Chain only one method that takes values."
            )
        return self.told.reshape(probes.shape)
