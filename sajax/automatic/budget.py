"""How a budget is shared between the search and the trial of its solution against the start."""

from typing import Any

from sajax.core import validation
from sajax.drivers.limits import Limit
from sajax.drivers.plan import Plan

# Each hundredth of the budget costs the search about a hundredth of its accuracy.
_ONE_IN = 100
_FEWEST = 2
_ENOUGH_FOR_AN_ERROR = 10
_MOST = 1000


def trial_pairs(observations: int) -> int:
    """How many pairs go with a search of so many observations: 1%, and from 10 to 1,000.

    Below 300 it is a thirtieth, and at least the two that a standard error needs.
    """
    least = max(min(observations // 30, _ENOUGH_FOR_AN_ERROR), _FEWEST)
    return min(max(observations // _ONE_IN, least), _MOST)


def search_budget(budget: Any) -> int:
    """The observations that the search may use."""
    budget = validation.integer("budget", budget)
    return budget - 2 * trial_pairs(budget)


def search_limit(plan: Plan, budget: int) -> Limit:
    """The steps that the search may take. `budget` must pay for one, and for the trial."""
    if search_budget(budget) < plan.costs[0]:
        raise ValueError(
            f"`budget` is {budget}, but one step takes {plan.costs[0]} observations here, and "
            f"{2 * trial_pairs(int(budget))} more are kept back to check the solution."
        )
    steps, (first, first_cost) = plan.steps_within(search_budget(budget)), plan.inherited
    if first:  # The budget is spent, or overdrawn, only if it was so for the release that began.
        then = (budget - _kept_by_first_release(budget)) // first_cost
        steps = then if then <= first else max(steps, first)
    return Limit(steps, f"`budget={budget}`")


def trial_sizes(plan: Plan, steps: int) -> tuple[int, int]:
    """How many fresh observations go with so many steps: at the start, and at the solution."""
    observations = plan.observations(steps)
    if 0 < steps == plan.inherited[0]:
        return 0, _kept_by_first_release(observations)
    return (trial_pairs(observations),) * 2


def _kept_by_first_release(observations: int) -> int:
    """It observed only the solution, and a search that it finished still gives the same result."""
    return min(max(observations // 100, min(observations // 10, 10), 2), 1000)
