"""What one step observes: some lines through the iterate, each at the same nodes.

All of it is fixed by the dimension and the budget, and built on the host in float64.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

# The radii of a line's pairs of points, in widths. They are near Fabian's for three pairs, which
# are 1 : 2.6 : 3.2, but spread so that the middle one also tells the even terms apart.
RADII = (1.0, 2.2, 3.2)
# The observations per coordinate from which a line has a second and a third radius. With fewer,
# the budget ends before the bias matters, and more steps are worth more.
BUDGETS_FOR_RADII = (80, 120)
# Likewise for the pairs on the axes, from which a diagonal metric learns.
BUDGET_FOR_AXES = 40
# Likewise for each repeat of the inner pair, which carries most of a high-order slope's noise.
BUDGETS_FOR_REPEATS = (300, 1000, 4000)
# The budget per coordinate to design for, when none is given.
USUAL_BUDGET = 500
# The orders of Hadamard's matrices in use, which are the numbers of lines that a step may have.
ORDERS = (4, 8, 12, 16, 20, 24, 32)
# Widths and steps adapt once a step, so a budget should hold at least this many.
FEWEST_STEPS = 16
# A full Hessian is learnt only if the budget is at least this many times d².
BUDGET_PER_ENTRY = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Stencil:
    """The nodes of a line, and the weights that turn its values into a local model.

    Attributes:
        nodes: The centre, the positive nodes, and then their mirror images.
        slopes: Row 0 gives the slope of the best straight line. Row k gives what that slope gains
            when the fit takes in the power 2k + 1. The rows are orthogonal.
        curvatures: Likewise for the second derivative. It stops at the fourth power.
        roughness: Of length 1, it gives the highest even power that the nodes can see.
    """

    nodes: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    roughness: np.ndarray

    @classmethod
    def build(cls, radii: int, repeats: int) -> "Stencil":
        side = np.array(RADII[:radii] + RADII[:1] * repeats)
        nodes = np.concatenate([[0], side, -side])

        def fit(degree: int) -> np.ndarray:
            return np.linalg.pinv(np.vander(nodes, degree + 1, increasing=True))

        slopes = np.diff([fit(2 * k + 1)[1] for k in range(radii)], axis=0, prepend=0)
        curvatures = [2 * fit(min(2 * k + 2, 4))[2] for k in range(radii)]
        # One radius cannot tell a parabola from anything else.
        top = fit(2 * radii)[-1] * (radii > 1)
        top = top / (np.linalg.norm(top) or 1)
        return cls(nodes, slopes, np.diff(curvatures, axis=0, prepend=0), top)

    @property
    def terms(self) -> int:
        return len(self.slopes)

    @property
    def secant_error(self) -> float:
        """The standard error of the best parabola's curvature, for a noise of 1."""
        return float(np.linalg.norm(self.curvatures[0]))

    @property
    def reach(self) -> float:
        return float(self.nodes.max())


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The shape of a step.

    Attributes:
        dim: The number of free coordinates.
        stencil: The nodes of each line.
        frame: One unit row for each line. It has more rows than columns: the spare ones measure
            the noise.
        blocks: How many steps it takes to cover every direction.
        dense: Whether the metric is a full matrix.
        axes: Whether each line brings a pair of points on an axis.
    """

    dim: int
    stencil: Stencil
    frame: np.ndarray
    blocks: int
    dense: bool
    axes: bool = False

    @property
    def lines(self) -> int:
        return self.frame.shape[0]

    @property
    def span(self) -> int:
        """The dimension of the subspace that one step covers."""
        return self.frame.shape[1]

    @property
    def columns(self) -> int:
        """The points of a line. Any pair on an axis comes last."""
        return self.stencil.nodes.size + 2 * self.axes

    @property
    def cost(self) -> int:
        """The observations of a step. The last is at the point that the step before left."""
        return self.lines * self.columns + 1


class Basis(NamedTuple):
    """The directions of one step, in the metric's coordinates, in which every width is 1.

    Attributes:
        frame: The direction of each line, within the step's subspace.
        solver: Its pseudo-inverse, from slopes along the lines to a gradient.
        embed: From the subspace to the whole space.
        project: The reverse.
    """

    frame: jax.Array
    solver: jax.Array
    embed: Callable[[jax.Array], jax.Array]
    project: Callable[[jax.Array], jax.Array]


@functools.cache
def choose_design(dim: int, budget: int | None) -> Design:
    """The design for `dim` coordinates and about `budget` observations."""
    budget = USUAL_BUDGET * dim if budget is None else budget
    stencil = Stencil.build(
        1 + sum(budget >= least * dim for least in BUDGETS_FOR_RADII),
        sum(budget >= least * dim for least in BUDGETS_FOR_REPEATS),
    )
    if dim <= 2:  # Three lines at 60° give the whole Hessian.
        angles = np.arange(3) * np.pi / 3 * (dim - 1)
        return Design(dim, stencil, np.c_[np.cos(angles), np.sin(angles)][:, :dim], 1, True)
    orders = [
        n for n in ORDERS if n == ORDERS[0] or budget >= FEWEST_STEPS * n * stencil.nodes.size
    ]
    if dim < orders[-1] and budget >= BUDGET_PER_ENTRY * dim**2:
        return Design(dim, stencil, _signs(min(n for n in orders if n > dim), dim), 1, True)

    def blocks(lines: int) -> int:
        return 1 << (-(-dim // (lines - 1)) - 1).bit_length()

    lines = min(orders, key=lambda n: n * blocks(n))
    return Design(
        dim,
        stencil,
        _signs(lines, -(-dim // blocks(lines))),
        blocks(lines),
        False,
        budget >= BUDGET_FOR_AXES * dim,
    )


def _signs(rows: int, columns: int) -> np.ndarray:
    """Orthogonal columns of signs, with unit rows.

    Of all directions of one length, those of signs keep every coordinate nearest to the centre.
    """
    return _hadamard(rows)[:, 1 : columns + 1] / np.sqrt(columns)


def _hadamard(order: int) -> np.ndarray:
    """Paley's matrix if `order − 1` is a prime, and Sylvester's doubling otherwise."""
    prime = order - 1
    if any(prime % k == 0 for k in range(2, prime)):
        return np.kron([[1, 1], [1, -1]], _hadamard(order // 2))
    residues = np.where(np.isin(np.arange(prime), np.arange(1, prime) ** 2 % prime), 1, -1)
    matrix = np.ones((order, order))
    matrix[1:, 1:] = residues[np.subtract.outer(np.arange(prime), np.arange(prime))]
    return matrix
