"""All the replications of a run, advanced from the host."""

import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from sajax.core import compiling
from sajax.core.computation import Computation
from sajax.core.types import Params
from sajax.drivers.carry import Carry, Outcome
from sajax.drivers.engine import hints, loop, oracle_only, plain
from sajax.drivers.engine.eager import EagerReplicas
from sajax.drivers.engine.layout import AXIS, Layout
from sajax.drivers.engine.tiles import Share, Shared, visit_stops
from sajax.drivers.program import Program, form_of, is_eager
from sajax.drivers.step import Block

_SMALL_ARRAY = 2**10


class Replicas:
    """Holds the replications where a `Layout` puts them, and moves them on together.

    Results have a leading axis of replications, unless `replications` is None.
    """

    def __init__(self, program: Program, replications: int | None, layout: Layout) -> None:
        self._program, self._replications, self._layout = program, replications, layout
        self._key = self._place(program.key, PartitionSpec())
        self._shares: list[Share] = []
        self._stages: dict[Any, Callable[..., Any]] = {}

    @property
    def spans_devices(self) -> bool:
        return self._layout.mesh is not None

    def start(self) -> None:
        """Put every replication at the start."""
        program, first = self._program, compiling.jit(_start, static_argnums=(4,))
        parts = self._place((program.start, program.params, program.oracle_state), PartitionSpec())
        self._shares = [
            Share(first(*parts, numbers, self._layout), numbers) for numbers in self._numbers()
        ]

    def load(self, carry: Carry) -> None:
        """Put the replications where an earlier `outcome().carry` has them."""
        carry = self._place(carry, PartitionSpec())
        self._shares = [
            Share(_cut(carry, numbers, self._layout), numbers) for numbers in self._numbers()
        ]

    def prepare(self, stage: int, block: Block | None) -> Callable[..., Any]:
        """Compile the steps of a stage, here and not in a thread, which lacks JAX's settings."""
        if (form := (stage, form_of(block))) not in self._stages:
            program, layout = self._program, self._layout
            through = oracle_only.call if layout.rewrites_oracle else None
            parts = program.step(stage, block, through), program.record, self._key
            *parts, block = self._place((*parts, block), PartitionSpec())  # type: ignore[assignment]
            options = hints.compiler_options(layout.control)
            options |= compiling.less_effort() if program.plan.is_bulky else {}
            advance = compiling.jit(_advance, static_argnums=(6,), options=options)
            lowered = advance.lower(*parts, block, self._shares[0], self._calls([0])[0], layout)
            self._stages[form] = functools.partial(lowered.compile(), *parts)
        return self._stages[form]

    def advance(
        self,
        stage: int,
        stops: Sequence[int],
        marks: Sequence[int],
        block: Block | None,
        meanwhile: Callable[[], None] | None,
    ) -> list[Any]:
        """Step on to each of `stops`, and return the record at those that are `marks`.

        `meanwhile` is called in this thread while they work. If anything is interrupted, the
        replications stay where they were.
        """
        compiled, calls = self.prepare(stage, block), self._calls(stops)
        x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
        if self.spans_devices:
            block = self._place(block, PartitionSpec())

        def advance_share(share: Share, meanwhile: Any = None) -> tuple[Share, list[Any]]:
            records = []
            for some_stops in calls:
                with jax.enable_x64(x64):  # The caller's setting may be local to its thread.
                    carry, record = compiled(block, share, some_stops)
                share = Share(carry, share.numbers)
                records.append(record)
            if meanwhile is not None:  # The calls have only been started.
                meanwhile()
            return jax.block_until_ready(share), records

        others = [_threads().submit(advance_share, share) for share in self._shares[1:]]
        done = [advance_share(self._shares[0], meanwhile), *(future.result() for future in others)]
        records = []
        for some_stops, *parts in zip(calls, *(each for _, each in done), strict=True):
            if slots := [slot for slot, stop in enumerate(some_stops.tolist()) if stop in marks]:
                whole = jax.tree.map(self._fetch, *parts)
                records += [jax.tree.map(operator.itemgetter(slot), whole) for slot in slots]
        self._shares = [share for share, _ in done]
        return records

    def outcome(self) -> Outcome:
        """Where the replications stand. With several hosts, each gets them all."""
        carries = [share.carry for share in self._shares]
        return _join(carries, self._replications, self._layout)

    def _calls(self, stops: Sequence[int]) -> np.ndarray:
        """The stops, with a row for each compiled call. The slots left over hold -1."""
        slots = self._layout.slots
        return np.array([*stops, *[-1] * (-len(stops) % slots)], np.int32).reshape(-1, slots)

    def _numbers(self) -> list[Any]:
        if self._replications is None:
            return [None]
        numbers = np.arange(self._layout.threads * self._layout.per_call, dtype=np.int32)
        return self._place(np.split(numbers, self._layout.threads), PartitionSpec(AXIS))

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        if self._layout.mesh is not None:
            sharding = NamedSharding(self._layout.mesh, spec)
            return jax.tree.map(functools.partial(_spread, sharding), tree)
        # A compiled call takes a small NumPy array faster than `device_put` does.
        return jax.tree.map(lambda x: jax.device_put(x) if x.size > _SMALL_ARRAY else x, tree)

    def _fetch(self, *parts: jax.Array) -> np.ndarray:
        """One leaf of a call's records from every share, with the slots first."""
        if not parts[0].is_fully_addressable:
            parts = (_everywhere(parts[0], self._layout),)
        whole = np.concatenate([np.asarray(part) for part in parts])
        whole = whole.swapaxes(0, 1)
        return whole[:, 0] if self._replications is None else whole[:, : self._replications]


def replicas_of(
    program: Program, replications: int | None, is_plain: bool = False
) -> Replicas | EagerReplicas:
    """What advances the replications of a program, under JAX's present settings."""
    if is_eager():
        return EagerReplicas(program, replications)
    return Replicas(program, replications, Layout.choose(program, replications or 1, is_plain))


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """Compiled calls release the GIL, so threads use every core of one CPU device."""
    return ThreadPoolExecutor(thread_name_prefix="sajax")


def _spread(sharding: NamedSharding, leaf: Any) -> jax.Array:
    """Place an array of which every host has a copy."""
    if sharding.is_fully_addressable or not getattr(leaf, "is_fully_addressable", True):
        return jax.device_put(leaf, sharding)
    # `device_put` would compare the hosts' copies, and refuse NaN, or float64 that it had rounded.
    return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])


def _constrain(tree: Any, layout: Layout, spec: PartitionSpec) -> Any:
    if layout.mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(layout.mesh, spec))


@functools.partial(jax.jit, static_argnums=1)
def _everywhere(tree: Any, layout: Layout) -> Any:
    return _constrain(tree, layout, PartitionSpec())


def _start(
    start: Computation, params: Params, oracle_state: Any, numbers: jax.Array | None, layout: Layout
) -> Carry:
    return _constrain(start(params, oracle_state).replicated(numbers), layout, PartitionSpec(AXIS))


@functools.partial(jax.jit, static_argnums=2)
def _cut(carry: Carry, numbers: jax.Array | None, layout: Layout) -> Carry:
    if numbers is None:
        return carry.replicated(None)
    rows = jnp.minimum(numbers, len(carry.count) - 1)  # The padding copies the last one.
    return _constrain(jax.tree.map(lambda leaf: leaf[rows], carry), layout, PartitionSpec(AXIS))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _join(carries: list[Carry], replications: int | None, layout: Layout) -> Outcome:
    carry = jax.tree.map(lambda *parts: jnp.concatenate(parts), *carries)
    return _everywhere(Outcome.of(carry, replications), layout)


def _advance(
    step: Computation,
    record: Computation,
    key: jax.Array,
    block: Block | None,
    share: Share,
    stops: jax.Array,
    layout: Layout,
) -> tuple[Carry, Any]:
    options = layout.tiling.options(layout.control)
    advance: Any = (
        plain.advance if layout.is_plain else functools.partial(loop.advance, options=options)
    )
    advance = advance if layout.is_on_cpu else plain.advance_in_rounds
    visit = functools.partial(visit_stops, advance, layout.tiling.tiles)
    if layout.mesh is not None:
        whole, split = PartitionSpec(), PartitionSpec(AXIS)
        specs: Any = {"in_specs": (whole, split, whole), "out_specs": split}
        visit = jax.shard_map(visit, mesh=layout.mesh, check_vma=False, **specs)
    return visit(Shared(step, record, key, block), share, stops)
