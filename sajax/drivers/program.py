"""A run as computations, traced anew for each call of a driver so that none is ever stale."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from sajax.core import compiling, trees
from sajax.core.computation import Computation
from sajax.core.types import Oracle, Params
from sajax.drivers.carry import Carry, start_carry
from sajax.drivers.plan import plan_for
from sajax.drivers.settling import settled
from sajax.drivers.step import Block, checked_call, step_with_oracle

_ONE_BATCH = (
    "The oracle's batch had shape {}. A step takes one item of an iterable, or one row of arrays: "
    "for batches of b rows, reshape those to (steps, b, ...)."
)


class Program:
    """The parts of a run, each traced when it is first needed. Bad input fails in these traces.

    Attributes:
        optimizer: As the user gave it, and so are `given_oracle` and `given_record`.
        params: The start.
        key: The key of the whole run.
        oracle_state: The oracle's first state, or None.
        batch: The first batch of the data, or None.
        settled: The optimizer in a form that cannot go stale, if it has one.
        plan: The observations that the steps make.
        start: From the start and the oracle's state to a `Carry`.
        carry: The shapes of one replication's carry.
    """

    def __init__(
        self,
        optimizer: optax.GradientTransformation,
        oracle: Oracle,
        params: Params,
        key: jax.Array,
        oracle_state: Any = None,
        batch: Any = None,
        record: Callable[..., Any] | None = None,
    ) -> None:
        self.optimizer, self.given_oracle, self.given_record = optimizer, oracle, record
        self.params, self.key, self.oracle_state, self.batch = params, key, oracle_state, batch
        self.settled = None if is_eager() else settled(optimizer)
        self._optimizer = optimizer if self.settled is None else self.settled
        self.plan = plan_for(self._optimizer, params)
        if oracle_state is not None:
            self.plan.require_direct()
        start = Partial(start_carry, self._optimizer)
        self.start = Computation.of(start, params, oracle_state, name="optimizer")
        self.carry: Carry = self.start.shapes(params, oracle_state)
        self._oracles: dict[Any, Computation] = {}
        self._steps: dict[Any, Computation] = {}

    def oracle(self, batch: Any) -> Computation:
        """The oracle for batches of this shape, with what it returns checked."""
        if (form := form_of(batch)) not in self._oracles:
            kinds = self.plan.keyword == "value_fn", self.oracle_state is not None
            inputs = [part for part in (self.oracle_state, batch) if part is not None]
            call = Partial(checked_call, self.given_oracle, *kinds)
            try:
                self._oracles[form] = Computation.of(call, self.params, self.key, *inputs)
            except Exception as error:
                if batch is not None:
                    error.add_note(_ONE_BATCH.format(jax.tree.map(np.shape, batch)))
                raise
        return self._oracles[form]

    @functools.cached_property
    def first_block(self) -> Block | None:
        """A block that holds only the first batch."""
        if self.batch is None:
            return None
        return Block(jax.tree.map(lambda leaf: leaf[None], self.batch), np.int32(0))

    @functools.cached_property
    def record(self) -> Computation:
        """From a carry to what goes into the trace."""
        recorded = Partial(_recorded, self.given_record)
        return Computation.of(recorded, self.carry, name="`record` function")

    @functools.cached_property
    def record_bytes(self) -> int:
        """The size of one replication's record."""
        return trees.nbytes(self.record.shapes(self.carry))

    def step(self, stage: int, block: Block | None, through: Any = None) -> Computation:
        """From a carry, its replication's key and a block of this shape to the next carry.

        Given `through`, the oracle is called as `through(oracle, *args)`.
        """
        if (form := (stage, form_of(block), through)) in self._steps:
            return self._steps[form]
        oracle = self.oracle(None if block is None else jax.tree.map(_row_shape, block.rows))
        call = oracle if through is None else Partial(through, oracle)
        whole = Partial(step_with_oracle, self._optimizer, call, self.plan, stage)
        # Only a trace shows the rules by which the oracle is differentiated.
        trace = self.plan.differentiates and oracle.has_custom_rules
        step = Computation.of(whole, self.carry, self.key, block, name="optimizer", trace=trace)
        return self._steps.setdefault(form, step)

    @property
    def is_traced(self) -> bool:
        """Whether it is part of a caller's `jit`, `vmap` or `grad`."""
        functions = self.optimizer, self.given_oracle, self.given_record
        arrays = self.params, self.key, self.oracle_state, self.batch
        if compiling.under_jit() or trees.is_traced((functions, arrays)):
            return True
        return not is_eager() and trees.is_traced(
            (self.start, self.step(0, self.first_block), self.record)
        )


def form_of(tree: Any) -> tuple[Any, ...]:
    """The shapes and dtypes of a pytree's leaves, as JAX will take them."""
    return tuple((x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in jax.tree.leaves(tree))


def _row_shape(rows: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(rows.shape[1:], jax.dtypes.canonicalize_dtype(rows.dtype))


def is_eager() -> bool:
    """Whether JAX is set to show each operation as it happens, for debugging."""
    config: Any = jax.config
    return config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs


def _recorded(record: Any, carry: Carry) -> Any:
    return carry.recorded(record)
