"""Ask and tell, for simulators that JAX cannot trace."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from sajax import arguments
from sajax.base import Params
from sajax.drivers.exchange import Exchange, Turn
from sajax.drivers.plan import MOST_STEPS
from sajax.drivers.values import as_values, centred
from sajax.health import Status


class _Position(NamedTuple):
    """Where a session stands. It is replaced whole, so that Ctrl-C cannot leave half a step."""

    steps: int
    observations: int
    stage: int
    carry: np.ndarray
    turn: Turn | None


class Session:
    """Drives any method that takes values, a step's batch at a time: NumPy out, floats in."""

    def __init__(
        self,
        optimizer: optax.GradientTransformation,
        params: Params,
        key: Any,
        *,
        budget: int | None = None,
    ) -> None:
        arguments.require_optimizer(optimizer)
        params, key = arguments.as_start(params), arguments.as_key(key)
        self._exchange = Exchange(optimizer, params, key)
        self._plan = self._exchange.plan
        self._last_step = MOST_STEPS if budget is None else self._plan.steps_within(budget)
        leaves, self._structure = jax.tree.flatten(params)
        self._shapes = [leaf.shape for leaf in leaves]
        self._is_array = isinstance(params, jax.Array)
        self._at = _Position(0, 0, 0, self._exchange.first, None)
        self._asked: int | None = None

    def ask(self) -> tuple[Any, list[int]]:
        """The next step's points and a seed for each. Until `tell`, it gives the same again."""
        if self.done:
            raise RuntimeError("The budget is spent: stop when `session.done`.")
        at = self._at
        turn = at.turn
        if turn is None:
            turn = self._exchange.turn(at.stage, at.carry, at.observations, None)
            self._at = at._replace(turn=turn)
        self._asked = at.steps
        return self._unflatten(turn.points.astype(np.float64), len(turn.seeds)), turn.seeds.tolist()

    def tell(self, values: Iterable[float]) -> None:
        """Take the step, given one value for each point of the last `ask`, in its order."""
        at = self._at
        if self._asked != at.steps:
            raise RuntimeError("`tell` answers an `ask`, and none is open: call `ask` first.")
        cost = self._plan.costs[at.stage]
        told = centred(as_values(values, cost), self._exchange.dtype)
        steps, spent = at.steps + 1, at.observations + cost
        turn = self._exchange.turn(at.stage, at.carry, spent, told)
        stage = self._plan.stage(steps)
        self._at = _Position(steps, spent, stage, turn.carry, turn if stage == at.stage else None)

    @property
    def steps(self) -> int:
        return self._at.steps

    @property
    def observations(self) -> int:
        return self._at.observations

    @property
    def done(self) -> bool:
        return self._at.steps >= self._last_step

    @property
    def params(self) -> Params:
        return self._exchange.outcome(self._at.carry).carry.params

    @property
    def solution(self) -> Params:
        return self._exchange.outcome(self._at.carry).solution

    @property
    def state(self) -> optax.OptState:
        return self._exchange.outcome(self._at.carry).carry.state

    @property
    def status(self) -> Status:
        return Status(int(self._exchange.outcome(self._at.carry).status))

    def _unflatten(self, numbers: np.ndarray, count: int) -> Any:
        if self._is_array:
            return numbers.reshape(count, *self._shapes[0])
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        columns = np.split(numbers.reshape(count, -1), ends[:-1], axis=1)
        leaves = [x.reshape(count, *shape) for x, shape in zip(columns, self._shapes, strict=True)]
        return [self._structure.unflatten(point) for point in zip(*leaves, strict=True)]
