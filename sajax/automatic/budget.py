"""How a budget is shared between the search and the estimate of the final value."""

from typing import Any

from sajax.core import validation
from sajax.drivers.limits import Limit
from sajax.drivers.plan import Plan

# A hundredth of the budget costs the search about a hundredth of its accuracy.
_ONE_IN = 100
_FEWEST = 2
_ENOUGH_FOR_AN_ERROR = 10
_MOST = 1000


def kept_back(observations: int) -> int:
    """How many fresh observations go with a search of this many: 1%, and from 10 to 1,000.

    Below 100 it is a tenth, and at least the two that a standard error needs.
    """
    least = max(min(observations // 10, _ENOUGH_FOR_AN_ERROR), _FEWEST)
    return min(max(observations // _ONE_IN, least), _MOST)


def search_budget(budget: Any) -> int:
    """The observations that the search may use."""
    budget = validation.integer("budget", budget, least=_FEWEST + 1)
    return budget - kept_back(budget)


def search_limit(plan: Plan, budget: int) -> Limit:
    """The steps that the search may take. `budget` must pay for one, and for the value."""
    if search_budget(budget) < plan.costs[0]:
        raise ValueError(
            f"`budget` is {budget}, but one step takes {plan.costs[0]} observations here, and "
            f"{kept_back(int(budget))} more are kept back to estimate the final value."
        )
    return Limit(plan.steps_within(search_budget(budget)), f"`budget={budget}`")
