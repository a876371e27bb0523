"""The choices of `adaptive_newton`, each with its reason. Only the first has a unit."""

# The widths of the differences, which are also the measure of a move.
FIRST_WIDTH = 1e-2
"""Of a coordinate's size, or of 1 if that is more. A wrong guess costs a step for each factor 4."""
RESPONSE = 0.3
"""The mean change across a width, as a share of an observation's mean size. For a quantile, a
logistic or an exponential model alike, the slope then changes by a few per cent. Differences that
are mostly 0, and so very noisy, get up to twice this."""
NARROWING = (100.0, 0.2)
"""After this many differences the response falls as this power of their number, which balances the
bias of a width against the noise of an operator that jumps."""
WIDENING = (4.0, 1.25)
"""The most that a width grows in a step: the first if it sees a change or the search is lost, and
else the second, as a rare feature or a jump may just not have come up."""
LISTENING = 20
"""The most differences that a first move waits for an equation to answer. Widths grow by 10¹²."""
WIDEST = 1e3
"""Of a coordinate's size, or of 1, unless the search is lost. A flat direction stops there."""
WALL = 20.0
"""A change of this many times the operator's size says only that the width is far too wide."""
UNSHARED = (1.3, 3.0)
"""Where a key does not fix the noise, a difference must exceed that noise: by the first number,
plus the second over the root of the count, which is the error with which the two are compared."""
SATURATED = 0.8
"""The most that the signed mean change may be, as a share of the size, unless the operator has been
far larger. A median's subgradient gets to 1 only at an infinite width."""
DOUBT = (0.7, -2.5)
"""The standard errors added to that change before a width may grow, and before it must shrink."""
BEND = (0.04, 3.0)
"""A probe is shortened if its bend exceeds the first number by so many standard errors. The bias of
a Jacobian is about 4 bend², times its condition number while the directions are still turning."""
BEYOND_BEND = 10.0
"""The most that a width exceeds such a probe. A move can stand more bend than a difference can."""
RESOLUTION = 64.0
"""The narrowest width, in spacings of the floats."""

# The Jacobian.
STANDS_OUT = (2.0, 1e4)
"""A key's chance of being taken for differences goes by the mean square of its observation, in
units of the noise, within these limits. Normal noise seldom passes the first."""
HEAVY = 10.0
"""Keys are chosen so only after one has passed this. Until then each difference takes a new key."""
GROUPS = 3
"""Separate means, whose disagreement gives the error. Odd, so that each gets both signs."""
SHARE = (0.04, 0.33)
"""Differences get the share of the calls that equals the Jacobian's relative error, which about
minimises (1 + error²) / (1 - share), within these limits."""
ROUGH = 0.3
"""With more than this share of noise in its squares, an inverse of the Jacobian is no guide."""
PRIOR_ERROR = 0.3
"""The least squared relative error of the noise's covariance as a guess at the Jacobian."""
UNLIKE = 100.0
"""Each direction gets its own multiple of that covariance if one is this many times the common."""
FADING = 0.75
"""What a round leaves of the weight of earlier differences, which were wider and further off."""
LINEAR = 1e-3
"""They do not fade if neither the move nor a width changes a key's slope by this share."""
OUTDATED = 8.0
"""A long move halves their weight again, if it changes the slope by this many times its size. Even
a small share of a Jacobian from elsewhere can hide a direction that is nearly flat here."""
BIASED = 0.25
"""What is left of their weight when a probe proves to have crossed a bend."""
STALLED = (0.03, 0.4, 0.8)
"""The stalled directions beyond which there is no interval, no zero, and a flat direction. One in
which a step does 40%, 11% or 3% of what is needed counts for as much."""

# Rounds and moves.
SIGNIFICANCE = (1.5, 1.4)
"""A mean is not noise if its length exceeds the first × √d + the second + √(log n) standard
errors. 1.5² is over 2, so a round outlasts the one that placed it, and the log keeps a long run
from a false alarm."""
ROUND = (1 / 32, 1 / 3)
"""A round lasts for at least the first share of the steps so far, so that rare events and slow
noise show in the end. Near the zero it adds the second share to the pool."""
EXACT = 1e-7
"""An equation with no noise may join the pool once it is solved to about this share of the point.
Chasing it to the last bit of a float64 would narrow the widths until the others showed no slope."""
REACH = 4.0
"""The longest first try, in widths: a little more than the 1 / RESPONSE of a whole Newton step."""
NEAR = (2.0, 50.0)
"""A round of k observations at a distance δ, in units of the noise, loses half its weight once k δ²
is d times the first + the second × its share of the pool. The first is a round as near as its
forerunners could tell. The second keeps a round that is a little biased while it is needed."""
POOLED_ROUNDS = 10
"""Rounds grow by a third, so those before are 6% of the pool."""
QUIETER = 0.1
"""The pool is dropped if a round has less than this share of its variance."""
SETTLED = (0.1, 0.25)
"""The pool's share of the steps for a zero, and for an interval. A rare large observation can end
a pool, so a young one tends to lack those, and to understate the noise."""
WITNESSES = 10
"""A zero needs so many observations, and one more for each coordinate."""
PATIENCE = (1000.0, 50.0)
"""An attempt may be idle for the first number of observations + the second × d², beyond all that
came before. That is five times what a Jacobian takes, with one row of data a call."""

# The search along a line.
LEFT = 0.4
"""A point will do if no more than this share of the operator is left, beyond its noise."""
WORSE = 2.0
"""A move is too long if the observations have grown by this factor, beyond their noise."""
STRETCH = (8.0, 1e4)
"""The most that one try lengthens a move, and that all do before the operator has changed."""
TRIAL_STEPS = 4
"""A point that has stood so many steps is kept. Later, an alarm is more likely false than true."""
TRIALS = 24
"""Enough halvings to find a jump within a millionth of the line."""
SHARP = 1e-3
"""A change of sign has no noise if its doubt is below this share of it."""
