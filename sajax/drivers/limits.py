"""How far a driver goes."""

from typing import NamedTuple

from sajax.core import validation
from sajax.drivers.plan import MOST_STEPS, Plan


class Limit(NamedTuple):
    """The most steps, and for errors to quote, the argument that they come from."""

    steps: int
    given: str

    @classmethod
    def of(cls, plan: Plan, steps: "int | Limit | None", budget: int | None) -> "Limit":
        """What one of `steps` and `budget` asks for. An entry point may pass its own `Limit`."""
        if (steps is None) == (budget is None):
            raise ValueError("Give one of `steps` and `budget`, and not both.")
        if budget is not None:
            limit = cls(plan.steps_within(budget), f"`budget={budget}`")
        elif isinstance(steps, Limit):
            limit = steps
        else:
            limit = cls(validation.integer("steps", steps), f"`steps={steps}`")
        if limit.steps > MOST_STEPS:
            raise ValueError(
                f"{limit.given} asks for {limit.steps:,} steps, and the limit is {MOST_STEPS:,}."
            )
        return limit
