"""What an optimizer asks of its oracle, and what that costs, found without running it."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from sajax.core import jaxprs, precision, trees, validation
from sajax.core.computation import Computation
from sajax.core.observers import UNTRACEABLE, Probes, require_whole
from sajax.core.types import Bulky, Params, with_keywords

T = TypeVar("T")

MOST_STEPS = 2**31 - 1
"""Step counts are int32, as in optax."""

_MARK = "sajax_observes"
_HIDDEN = (
    "A wrapper such as `optax.MultiSteps` stands round a method that calls the oracle itself, and "
    "it can only pass gradients on. Put it inside, as in `sajax.zeroth_order(estimator, "
    "optax.MultiSteps(optimizer, k))`, or average k estimates a step with `spsa(directions=k)`."
)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """An optimizer's appetite for observations. Counts are Python integers, and cannot overflow.

    Attributes:
        keyword: Under which keyword `update` takes the oracle. None if it takes gradients.
        starts: The count of steps before each stage.
        costs: The observations that one step of each stage makes.
        fresh_keys: Whether a member draws from `key` as it is, and so needs a new one each step.
        is_direct: Whether it observes outside any branch, so that a driver can see the results.
        is_bulky: Whether its state has a `Bulky` part.
        inherited: How many of the first steps an earlier release's method took, and their cost.
        is_batched: Whether it asks only for whole grids, which a `Session` can hand out.
        differentiates: Whether it takes derivatives of an observation of the operator.
    """

    keyword: Literal["value_fn", "operator_fn"] | None
    starts: tuple[int, ...] = (0,)
    costs: tuple[int, ...] = (1,)
    fresh_keys: bool = False
    is_direct: bool = True
    is_bulky: bool = False
    inherited: tuple[int, int] = (0, 0)
    is_batched: bool = True
    differentiates: bool = False

    def require_direct(self) -> None:
        if not self.is_direct:
            raise ValueError(
                "A wrapper such as `optax.apply_if_finite` hides this method's observations in a "
                "branch. Leave it out: the method skips a step whose observations are not finite."
            )

    def stage(self, count: int) -> int:
        """The stage of the step that follows `count` others."""
        return bisect.bisect_right(self.starts, count) - 1

    def observations(self, steps: int) -> int:
        """The cost of the first `steps` steps."""
        ends, (first, first_cost) = (*self.starts[1:], steps), self.inherited
        return min(steps, first) * first_cost + sum(
            cost * max(min(end, steps) - max(start, first), 0)
            for start, end, cost in zip(self.starts, ends, self.costs, strict=True)
        )

    def steps_within(self, budget: int) -> int:
        """The most steps that `budget` pays for. It must pay for one."""
        budget = validation.integer("budget", budget)
        if budget < self.costs[0]:
            raise ValueError(
                f"`budget` is {budget}, but one step of this method takes {self.costs[0]} "
                "observations."
            )
        first, first_cost = self.inherited
        if budget < (first + 1) * first_cost:  # What was finished then is finished now.
            return budget // first_cost
        return bisect.bisect_right(range(budget + 1), budget, key=self.observations) - 1


class _Counter:
    """An observer that answers with zeros, and counts what it was asked."""

    def __init__(self) -> None:
        self.plan, self.is_batched = Plan(None, costs=(0,)), True
        self.is_differentiated = False

    def values(self, probes: Probes) -> jax.Array:
        require_whole(probes.example())
        self._charge("value_fn", math.prod(probes.shape))
        return jnp.zeros(probes.shape, precision.widest_dtype(probes.example()))

    def operator(self, params: Params, key: jax.Array) -> Params:
        require_whole(params)
        self._charge("operator_fn", 1)
        self.is_batched = False
        observe = jax.custom_jvp(lambda x: optax.tree.zeros_like(x))

        @observe.defjvp
        def rule(primals: Any, tangents: Any) -> Any:
            self.is_differentiated = True
            return observe(*primals), tangents[0]

        return observe(params)

    def operators(self, probes: Probes) -> Params:
        self._charge("operator_fn", math.prod(probes.shape))
        return jax.tree.map(lambda x: jnp.zeros(probes.shape + x.shape, x.dtype), probes.example())

    def staged(self, count: Any, starts: Sequence[int], stages: Sequence[Callable[[], T]]) -> T:
        before = self.plan
        costs: list[int] = []
        if len(before.starts) > 1:
            raise ValueError("A driver can follow only one growing design in an optimizer.")
        for stage in stages:
            self.plan = before
            result = stage()
            costs += self.plan.costs
        self.plan = Plan(self.plan.keyword, tuple(starts), tuple(costs))
        return result

    def _charge(self, keyword: Literal["value_fn", "operator_fn"], cost: int) -> None:
        with jax.named_scope(_MARK):  # An operation by which the request is found in the trace.
            jax.lax.iota(jnp.int32, 1)
        if self.plan.keyword not in (None, keyword):
            raise ValueError("This optimizer asks for both values and operators of one oracle.")
        self.plan = Plan(keyword, self.plan.starts, tuple(c + cost for c in self.plan.costs))


def plan_for(optimizer: optax.GradientTransformation, params: Params) -> Plan:
    """The plan of a driver that starts at `params`, which the optimizer first gets to refuse."""
    # The start is concrete here, so that a method can check it against its bounds.
    jax.eval_shape(lambda: optimizer.init(params))
    return Computation.of(Partial(trace_plan, optimizer), params, name="optimizer").shapes(params)


def trace_plan(optimizer: optax.GradientTransformation, params: Params) -> Plan:
    """The plan, from one `update` that is traced and not run."""
    counter = _Counter()

    def one_step(key: jax.Array, state: optax.OptState, params: Params) -> None:
        update, zeros = with_keywords(optimizer).update, optax.tree.zeros_like(params)
        try:
            update(zeros, state, params, key=key, observe=counter)
        except UNTRACEABLE as error:
            raise TypeError(
                "JAX cannot trace the optimizer. Write any schedule, projection or prox of your "
                "own with `jax.numpy`, and with `jnp.where` in place of `if`."
            ) from error
        except TypeError as error:
            if "required keyword-only" not in str(error):
                raise
            if "'key'" in str(error):
                raise TypeError(_HIDDEN) from error
            raise TypeError(
                f"A driver gives only gradients, and this optimizer needs more: {error}"
            ) from error

    key = jax.eval_shape(lambda: validation.as_key(jax.random.key(0)))
    state = jax.eval_shape(lambda x: optimizer.init(x), params)
    step = jax.make_jaxpr(one_step)(key, state, params)
    if not counter.plan.keyword:
        return Plan(None)
    return dataclasses.replace(
        counter.plan,
        fresh_keys=jaxprs.draws_from_first_alone(step.jaxpr),
        is_batched=counter.is_batched,
        differentiates=counter.is_differentiated,
        is_direct=any(_MARK in str(each.source_info.name_stack) for each in step.eqns),
        is_bulky=bool(trees.find(state, Bulky)),  # type: ignore[type-abstract]
    )


def count_observations(optimizer: optax.GradientTransformation, params: Params, steps: int) -> int:
    """How many oracle calls the first `steps` steps of an optimizer make.

    >>> import sajax
    >>> sajax.count_observations(sajax.fabian(1.0, pairs=2), [0.0, 0.0], steps=10)
    120
    """
    plan = trace_plan(optimizer, validation.as_floats(params))
    return plan.observations(validation.integer("steps", steps, least=0))
