"""Other forms of the loops within a step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sajax.drivers.engine.graph import Name, Operation, Values, as_written, kinds, widest
from sajax.drivers.engine.stages import Stages

_MOST_DRAWN = 2**16


def with_draws_first(scan: Operation) -> Callable[..., Any] | None:
    """A scan that draws, as three parts: its keys and counters, all its draws at once, the rest.

    The first two then stand outside the loop, and can be done ahead like any other draws.
    """
    (body,), params = scan.parts, scan.equation.params
    fixed, carried, rows = scan.scan_groups(body.inputs)
    following = dict(zip(carried, body.outputs, strict=False))
    starts = zip(carried, scan.scan_groups(scan.operands)[1], strict=True)
    counters = {name for name, x in starts if not jnp.issubdtype(x.dtype, jnp.inexact)}
    stages = Stages.of(body, following, counters, rows)
    if "random_bits" not in kinds(stages.early):
        return None
    if params["length"] * widest(stages.early) > _MOST_DRAWN:
        return None
    order = {"length": params["length"], "reverse": params["reverse"]}

    def split(*args: Any) -> list[Any]:
        given = dict(zip(body.inputs, args, strict=True))
        shared = body.constants | _only(fixed, given)

        def tick(clock: Values, _: None) -> tuple[Values, Values]:
            values = as_written(stages.tick, shared | clock)
            return {name: values[following[name]] for name in clock}, clock

        def draw(known: Values) -> Values:
            return _only(stages.ahead, as_written(stages.early, shared | known))

        def move(rest: Values, known: Values) -> tuple[Values, list[Any]]:
            values = as_written(stages.move, shared | known | rest)
            results = [values[name] for name in body.outputs[len(carried) :]]
            return {name: values[following[name]] for name in rest}, results

        clock, clocks = jax.lax.scan(tick, _only(stages.clock, given), **order)
        ahead = jax.vmap(draw)(clocks | _only(rows, given))
        rest = _only([name for name in carried if name not in clock], given)
        rest, results = jax.lax.scan(move, rest, ahead, **order)
        return [(clock | rest)[name] for name in carried] + results

    return split


def with_one_test(loop: Operation) -> Callable[..., Any] | None:
    """A `while` that has been through `vmap`, and so has a test for each member, with just one."""
    test, body = loop.parts
    if not loop.equation.params["cond_jaxpr"].out_avals[0].shape:
        return None

    def while_any(*args: Any) -> list[Any]:
        for_test, for_body, start = loop.while_groups(args)

        def again(state: Any) -> Any:
            goes_on, carry = state
            pairs = zip(body.call(for_body + carry, as_written), carry, strict=True)
            carry = [_where_leading(goes_on, new, old) for new, old in pairs]
            return *test.call(for_test + carry, as_written), carry

        first: Any = *test.call(for_test + start, as_written), start
        return jax.lax.while_loop(lambda state: state[0].any(), again, first)[1]

    return while_any


def _where_leading(which: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    return jax.lax.select(jax.lax.broadcast_in_dim(which, old.shape, range(which.ndim)), new, old)


def _only(names: list[Name], values: Values) -> Values:
    return {name: values[name] for name in names}
