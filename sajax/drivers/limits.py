"""How far a driver goes."""

from sajax.core import validation
from sajax.drivers.plan import MOST_STEPS, Plan


def count_steps(plan: Plan, steps: int | None, budget: int | None) -> int:
    """The steps that one of `steps` and `budget` asks for."""
    if (steps is None) == (budget is None):
        raise ValueError("Give one of `steps` and `budget`, and not both.")
    count = validation.integer("steps", steps) if budget is None else plan.steps_within(budget)
    if count > MOST_STEPS:
        name = "steps" if budget is None else "budget"
        raise ValueError(f"`{name}` asks for {count:,} steps, and the limit is {MOST_STEPS:,}.")
    return count
