"""How far to move: Newton's step within a trust radius, times a gain that knows when to average.

The gain is c / (c + age). While the gradients are only noise the age counts up, and the iterate is
a weighted mean of the points that Newton's steps aimed at. When they keep pointing one way, the age
is cut back, down to a gain of 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.methods.adaptive import sizes
from sajax.methods.adaptive.design import Basis, Design
from sajax.methods.adaptive.order import Slope

# The c above. 1 is best if the curvature is exact. This costs a tenth more variance, and in return
# forgets early errors and bears a curvature that is over twice too large.
FORGETTING = 1.4
# Below this gain the average is long, and single steps must not upset it or the width.
MATURE_GAIN = 0.07
# The mean gradient shows drift when its size is this many standard deviations above noise.
DRIFT = 2.8
# Once averaging, a gradient counts for at most this many times the mean one and the noise.
SURPRISE = 3.0
# At a gain of 1, it counts for up to this many standard errors.
CLEAR = 1000.0
# A step overshot if the slope at its end exceeds that at its start by this many standard errors.
# The bar rises as the gain falls, because to act on a false alarm would disturb the average.
OVERSHOOT = 2.0
# The least trust radius, in widths, and its growth after a good step. It ends at the outer probes.
LEAST_TRUST = 0.1
TRUST_GROWTH = 2.0
# After a step too far, the radius is the part of it that was right, within these limits.
TRUST_CUTS = (0.25, 0.5)


class Pace(NamedTuple):
    """What sets the length of a step.

    Attributes:
        age: The sweeps since the iterate last drifted.
        calm: The noise of a running mean, over that of one reading.
        path: The running mean of the gradients, in standard errors.
        drift: Its square, over the most that noise explains.
        trust: The trust radius.
        gradient: The gradient that the last step followed.
        step: That step.
    """

    age: jax.Array
    calm: jax.Array
    path: jax.Array
    drift: jax.Array
    trust: jax.Array
    gradient: jax.Array
    step: jax.Array

    @classmethod
    def start(cls, design: Design, like: jax.Array) -> "Pace":
        def full(value: float, *shape: int) -> jax.Array:
            return jnp.full(shape, value, like.dtype)

        size, reach = design.blocks * design.span, design.stencil.reach
        return cls(
            full(0), full(1), full(0, size), full(0), full(reach), full(0, size), full(0, size)
        )

    @property
    def youth(self) -> jax.Array:
        """1 at first, and falling with the gain once there is a long average to protect."""
        return jnp.minimum(1, self.gain / MATURE_GAIN)

    @property
    def slope_seen(self) -> jax.Array:
        """From 0 to 1, how clearly the mean gradient stands out from the noise."""
        return sizes.signal_share(jnp.sqrt(self.drift), 1)

    @property
    def gain(self) -> jax.Array:
        return FORGETTING / (FORGETTING + self.age)

    def next_calm(self, design: Design) -> jax.Array:
        """`calm`, once this step's readings are in."""
        swept = sizes.blend_sizes(
            self.calm * jnp.sqrt(1 - self.gain), jnp.sqrt(self.gain), self.gain
        )
        return jnp.maximum(sizes.blend_sizes(self.calm, swept, 1 / design.blocks), self.gain)


def follow_path(
    design: Design, pace: Pace, slope: Slope, basis: Basis, calm: jax.Array
) -> tuple[Pace, jax.Array]:
    """Test for drift. Also returns the size of an entry of the mean gradient, less its noise."""
    before, size = basis.project(pace.path), sizes.rms(slope.gradient)
    most = SURPRISE * (1 + sizes.rms(before)) + CLEAR * pace.gain**4
    error = jnp.maximum(slope.safe_error, size / most)
    after = sizes.blend(before, slope.gradient / error, pace.gain, 1.0)
    drift = (sizes.rms(after) / calm / (1 + DRIFT / design.span**0.5)) ** 2
    pace = pace._replace(calm=calm, path=pace.path + basis.embed(after - before), drift=drift)
    return pace, sizes.beyond(sizes.rms(after), calm) * error


def overshoot(design: Design, pace: Pace, gradient: jax.Array, error: jax.Array) -> jax.Array:
    """If the last step went clearly uphill, the part of it that reached the bottom, and else 1."""
    if design.blocks > 1:  # The two gradients lie in different subspaces.
        return jnp.ones_like(error)
    down, up = -sizes.dot(pace.gradient, pace.step), sizes.dot(gradient, pace.step)
    uphill = (down > 0) & (
        up > down + OVERSHOOT * error * jnp.linalg.norm(pace.step) / pace.gain**2
    )
    return jnp.where(uphill, sizes.ratio(down, down + up), 1)


def next_trust(design: Design, pace: Pace, kept: jax.Array) -> jax.Array:
    """The trust radius, when the part `kept` of the last step stands."""
    cut = jnp.minimum(pace.trust, jnp.linalg.norm(pace.step)) * jnp.clip(kept, *TRUST_CUTS)
    trust = jnp.where(kept < 1, cut, TRUST_GROWTH * pace.trust)
    return jnp.clip(trust, LEAST_TRUST, design.stencil.reach)


def next_age(design: Design, pace: Pace, kept: jax.Array) -> jax.Array:
    """The age. To overshoot is not to drift: it calls for a smaller gain, as in Kesten's rule."""
    drifting = (pace.drift > 1) & (kept == 1)
    return jnp.where(
        drifting,
        pace.age / pace.drift ** (pace.youth * design.blocks**-0.5),
        pace.age + 1 / design.blocks,
    )


def confine(newton: jax.Array, trust: jax.Array) -> jax.Array:
    """A step, cut short at the trust radius."""
    return newton * trust / jnp.maximum(sizes.length(newton), trust)
