"""Replications taken one by one and a step at a time, as a user's own Python loop would."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core import compiling
from sajax.drivers.carry import Carry, Outcome, replication_keys, start_carry
from sajax.drivers.program import Program
from sajax.drivers.step import Block, step_with_oracle


class EagerReplicas:
    """`Replicas` for `jax.disable_jit` and `jax.debug_nans`, which must see the user's own code."""

    spans_devices = False

    def __init__(self, program: Program, replications: int | None) -> None:
        self._program, self._replications = program, replications
        self._numbers = None if replications is None else jnp.arange(replications, dtype=jnp.int32)
        self._keys = replication_keys(program.key, self._numbers)
        self._carries: list[Carry] = []
        self._steps: dict[int, Any] = {}

    def start(self) -> None:
        program = self._program
        carry = start_carry(program.optimizer, program.params, program.oracle_state)
        self._unstack(carry.replicated(self._numbers))

    def load(self, carry: Carry) -> None:
        carry = jax.device_put(carry)
        self._unstack(carry.replicated(None) if self._replications is None else carry)

    def prepare(self, stage: int, block: Block | None) -> None:
        if stage not in self._steps:
            parts = self._program.optimizer, self._program.given_oracle, self._program.plan
            step = functools.partial(step_with_oracle, *parts, stage)
            self._steps[stage] = jax.jit(step, compiler_options=compiling.cpu_options())

    def advance(
        self,
        stage: int,
        stops: Sequence[int],
        marks: Sequence[int],
        block: Block | None,
        meanwhile: Any,
    ) -> list[Any]:
        self.prepare(stage, block)
        carries, records = self._carries, []
        step = functools.partial(self._steps[stage], block=jax.device_put(block))
        for stop in stops:
            for _ in range(int(carries[0].count), stop):
                carries = list(map(step, carries, self._keys))
            if stop in marks:
                records.append(
                    self._stack([each.recorded(self._program.given_record) for each in carries], np)
                )
        self._carries = carries
        return records

    def outcome(self) -> Outcome:
        return self._stack([each.outcome() for each in self._carries], jnp)

    def _unstack(self, batch: Carry) -> None:
        rows = range(len(self._keys))
        self._carries = [jax.tree.map(lambda leaf, i=i: leaf[i], batch) for i in rows]

    def _stack(self, parts: list[Any], xp: Any) -> Any:
        if self._replications is None:
            return jax.tree.map(xp.asarray, parts[0])
        return jax.tree.map(lambda *leaves: xp.stack(leaves), *parts)
