"""The methods behind `solve`, which find their own metric and steps from a noisy operator.

`newton` is the transform for up to a few hundred coordinates. It observes in rounds (`search`),
judges each (`verdict`) and pools them (`pool`). From them come the noise (`moments`, `metric`),
`differences` (`frame`, `bends`, `candidate`) and a `jacobian`. From those come a `step`, which is
searched along if it is long (`line`), and a `report`. A stuck search begins again (`attempt`).
`gradient` is the transform whose cost is linear. docs/solve.md explains both.
"""

from sajax.methods.roots.gradient import adaptive_gradient
from sajax.methods.roots.newton import NewtonState, adaptive_newton

__all__ = ["NewtonState", "adaptive_gradient", "adaptive_newton"]
