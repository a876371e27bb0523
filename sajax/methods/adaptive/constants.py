"""The numbers that steer the adaptive method. Lengths are in widths, if not said."""

from typing import NamedTuple


class Tuning(NamedTuple):
    """The constants that were chosen by experiment: see `experiments.accuracy.tune`."""

    # The probes.
    first_width: float = 0.28
    """The first width, as a share of each coordinate's scale,"""
    width_power: float = 0.39
    """times the dimension to this power."""
    inner: float = 0.475
    """The radius of the inner pair of a line, as a share of the outer pair's."""
    second: float = 0.64
    """That share, if the two pairs take different directions."""
    jitter: float = 0.25
    """The logarithms of the radii of successive lines differ by this much."""
    resting: float = 0.09
    """Once steps are shorter than this, both pairs lie on one line, which removes the bias."""
    shuffle: float = 0.17
    """How much chance goes into the choice of the least known directions."""
    replication: float = 3.0
    """A new point is observed this many times as often as the mean useful one has been."""

    # The model.
    near: float = 2.5
    """Points within this distance are modelled."""
    memory: float = 1.2
    """So are the latest, up to this many times twice the terms of a quadratic."""
    validity: float = 0.2
    """And all within this share of the radius at which the higher terms match the quadratic."""
    freedom: float = 0.6
    """The least share of the slope that the data decide, not the prior. At rest the skew's too."""
    series: float = 2.4
    """The quintic variance, as a share of what the lower degrees let one expect."""
    inherited: float = 0.4
    """In that, quartic terms of all directions count as this share of the radial one."""
    scepticism: float = 0.12
    """While the search moves, the noise must show this share more than is expected, or shrink."""
    lopsided: float = 3.5
    """Noisy values are warped if the upper ones spread this many times as far as the lower."""
    outlier: float = 7.0
    """A squared residual beyond this many variances is weighted down."""

    # The step.
    caution: float = 0.58
    """A step minimises the model's mean plus this many standard deviations."""
    solution_caution: float = 1.55
    """The solution, which no observation has checked yet, does so with this many."""
    wariness: float = 0.55
    """A step of one width is also charged this share of the noise in the slope."""
    creep: float = 0.02
    """The anchor follows the iterate by at least this share in a fit, even if nothing is seen."""
    momentum: float = 0.4
    """This share of the recent moves is added to a step."""
    trust: float = 2.6
    """A step is at most one width plus this many times the recent steps."""
    retreat: float = 2.7
    """The search goes back if it is this many standard deviations above its best."""

    # The width and the shape.
    lean: float = 0.7
    """Until the rest, the width grows only if the slope's variance falls faster than this power."""
    width_rate: float = 0.15
    """How fast it does."""
    haste: float = 0.4
    """It shrinks faster by this, where steps are short and the noise vanishes with the width."""
    quintic: float = 0.04
    """It shrinks if the quintic terms are more than this share of the lowest two degrees."""
    cone: float = 0.35
    """And if more than this share of their rise is in proportion to the distance."""
    stretch: float = 0.077
    """Each fit stretches the shape by the curvatures to minus this power."""
    flat: float = 1.6e-3
    """Curvatures below this share of the largest count as that."""
    wall: float = 0.43
    """How much a failed or wild probe shrinks the shape in its direction, and keeps off bounds."""
    leap: float = 2.4
    """A narrow coordinate in which nothing is seen is stretched by this factor."""
    room: float = 6.0
    """A width is at most this many first ones, times the ratio of the signal to the noise."""
    blind: float = 1.5
    """But this many are always allowed,"""
    patience: float = 200.0
    """and one more for each so many observations a coordinate."""

    # The search along random lines.
    line_width: float = 0.15
    """Each coordinate's first displacement, as a share of its scale."""
    line_gain: float = 0.7
    """The gain after one sweep of the coordinates, if noise is all that the slopes show."""
    line_bias: float = 0.5
    """The squared bias of a slope, as a share of the variance of their average."""
    line_rate: float = 0.12
    """How fast the coordinates' widths even out the curvatures."""


# Sizes.
MOST_MODELLED = 64
"""The most coordinates that `surrogate` takes. A fit costs the cube of its window."""
WINDOW_A_COORDINATE, WINDOW_LIMITS = 8, (140, 320)
"""The points that the model holds."""
COORDINATES_A_BLOCK = 8.5
"""A step has a block of five probes for about so many coordinates."""
FITS_A_DOUBLING = 512
"""However the search goes, doubling its observations takes at most about so many fits."""
INERTIA = 0.01
"""The degrees of freedom with which a variance holds on to its value."""
FAINT = 2.5e-5
"""The least variance of a term, as a share of that of a point's mean."""
ROUNDS = 2
"""The rounds of each fit, and those of the search for each step."""

# Safeguards, which do not act in an ordinary step.
FARTHEST = 6.0
"""No step is longer, and no point further out is modelled."""
MOST_STRETCH, MOST_GROWTH, MOST_SHRINKING = 1.3, 1.6, 2.2
"""The most that one fit changes a direction, and the width."""
MOST_ROOM = 100.0
"""The widest probes, in first widths. It bounds them along flat directions."""
RUNAWAY = 1e9
"""An iterate that descends this many scales from its start has diverged."""
LARGEST = 1e12
"""Values are cut off at so many of the model's units, so that float32 holds their squares."""
FAILURES = 3
"""After this many steps on end with no finite value, the status says that the objective fails."""

# Tests, in standard errors.
SIGNIFICANT = 2.0
SURE = 3.0
