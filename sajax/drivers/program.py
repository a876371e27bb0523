"""A job as computations, traced anew for each call of a driver so that none is ever stale."""

import functools
from typing import Any

import jax
from jax.tree_util import Partial

from sajax.core import compiling, trees
from sajax.core.computation import Computation
from sajax.core.observers import observe_operator, observe_value
from sajax.core.types import Params
from sajax.drivers.job import Carry, Job, start_carry
from sajax.drivers.plan import plan_for


class Program:
    """The parts of a job, each traced when it is first needed. Bad input fails in these traces.

    Attributes:
        job: The job as the user gave it.
        params: The start.
        key: The key of the whole run.
        plan: The observations that the steps make.
        start: From the start to a `Carry`.
        carry: The shapes of one replication's carry.
    """

    def __init__(self, job: Job, params: Params, key: jax.Array) -> None:
        self.job, self.params, self.key = job, params, key
        self.plan = plan_for(job.optimizer, params)
        self.start = Computation.of(Partial(start_carry, job.optimizer), params, name="optimizer")
        self.carry: Carry = self.start.shapes(params)
        self._steps: dict[int, Computation] = {}

    @functools.cached_property
    def oracle(self) -> Computation:
        """The oracle, with what it returns checked."""
        observe = observe_value if self.plan.keyword == "value_fn" else observe_operator
        return Computation.of(Partial(observe, self.job.oracle), self.params, self.key)

    @functools.cached_property
    def record(self) -> Computation:
        """From a carry to what goes into the trace."""
        recorded = Partial(_recorded, self.job.record)
        return Computation.of(recorded, self.carry, name="`record` function")

    @functools.cached_property
    def record_bytes(self) -> int:
        """The size of one replication's record."""
        return trees.nbytes(self.record.shapes(self.carry))

    def step(self, stage: int) -> Computation:
        """From a carry and its replication's key to the next carry."""
        if stage not in self._steps:
            job = self.job._replace(oracle=self.oracle, record=None)
            step = Partial(Job.step, job, self.plan, stage)
            # Such a method may differentiate the oracle, and only a trace shows the rules it uses.
            trace = self.plan.keyword == "operator_fn" and self.oracle.has_custom_rules
            self._steps[stage] = Computation.of(
                step, self.carry, self.key, name="optimizer", trace=trace
            )
        return self._steps[stage]

    @property
    def is_traced(self) -> bool:
        """Whether it is part of a caller's `jit`, `vmap` or `grad`."""
        if compiling.under_jit() or trees.is_traced((self.job, self.params, self.key)):
            return True
        return not is_eager() and trees.is_traced((self.start, self.step(0), self.record))


def is_eager() -> bool:
    """Whether JAX is set to show each operation as it happens, for debugging."""
    config: Any = jax.config
    return config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs


def _recorded(record: Any, carry: Carry) -> Any:
    return carry.recorded(record)
