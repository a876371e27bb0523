"""Random scaling: the running mean's own path says how far that mean may be from its limit.

S. Lee, Y. Liao, M. H. Seo and Y. Shin, Fast and robust online inference with stochastic gradient
descent via random scaling, AAAI (2022).
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from sajax.transforms.averaging import RunningSum


@functools.cache
def critical_value(level: float) -> float:
    """The t with `P(|T| ≤ t) = level`, for `T = W(1) / √∫(W(r) - r W(1))² dr`.

    It solves `P(|T| > t) = (2/π) ∫ √(u / sinh u) dθ` over (0, π/2), where u = t / sin θ.

    >>> round(critical_value(0.95), 3)
    6.747
    """
    from scipy import integrate, optimize

    def root_ratio(angle: float, t: float) -> float:
        u = t / math.sin(angle)
        return math.sqrt(2 * u / -math.expm1(-2 * u)) * math.exp(-u / 2)  # sinh would overflow.

    def excess(t: float) -> float:
        tail = integrate.quad(root_ratio, 0, math.pi / 2, (t,), epsabs=0, epsrel=1e-8)[0]
        return 2 / math.pi * tail - (1 - level)

    # Below this the quadrature fails, and the density of T is flat.
    least = 1e-2
    if excess(least) < 0:
        return least * level / (level - excess(least))
    return optimize.brentq(excess, least, 100.0)


class RandomScaling(NamedTuple):
    """The variance of the running means x̄_s so far, under the weights s².

    Both sums hold differences between means. So they are small, wherever the origin is.

    Attributes:
        lead: The newest mean, less the weighted mean of them all.
        spread: The variance.
    """

    lead: RunningSum
    spread: RunningSum

    @classmethod
    def start(cls, point: jax.Array) -> "RandomScaling":
        return cls(*(RunningSum.start(jnp.zeros_like(point)) for _ in cls._fields))

    def after(self, move: jax.Array, share: jax.Array) -> "RandomScaling":
        """Follow a move of the mean, in which the newest iterate has the given share."""
        fraction = share / _total_weight(share)
        gap = self.lead.value + move
        square = (1 - fraction) * gap**2
        return RandomScaling(
            self.lead.add(move - fraction * gap),
            self.spread.add(fraction * (square - self.spread.value)),
        )

    def scale(self, share: jax.Array) -> jax.Array:
        """`√(V_n / n)`, where `V_n = n⁻² Σ s² (x̄_s - x̄_n)²` and the share is 1/n."""
        return jnp.sqrt(_total_weight(share) * (self.spread.value + self.lead.value**2))


def _total_weight(share: jax.Array) -> jax.Array:
    """`n⁻³ Σ s²`, from 1/n. It serves a polynomial average too, in the clock of its weights."""
    return (1 + share) * (2 + share) / 6
