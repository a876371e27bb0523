"""From the user's parameters to the vector that the method searches, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sajax.automatic.tailoring import settings
from sajax.core import trees
from sajax.core.bounds import Bounds, Box, as_box
from sajax.core.labels import Labels
from sajax.core.masks import Mask
from sajax.core.types import Params, pytree
from sajax.methods.adaptive.space import guess_scale

# With no bounds to go by, the scale of a logarithm is a factor of ten.
_DECADE = float(np.log(10))
# A whole number's scale is at least so many steps, so that the first probes change it.
_LEAST_STEPS = 5


@pytree
class Units:
    """What kind of number each free coordinate is. `x` is the user's vector, `u` the method's.

    It is also the method's `Grid`.

    Attributes:
        log: Whether u is the logarithm of x.
        integer: Whether x is whole.
        scale: How far x may have to move, or NaN if the user has not said.
        exact: The bounds on x, which are whole where x is. See `Box`, and so for `single`.
    """

    log: jax.Array
    integer: jax.Array
    scale: jax.Array
    exact: Bounds
    single: Bounds

    @property
    def box(self) -> Box:
        return Box(self.exact, self.single)

    @classmethod
    def of(
        cls, x0: Any, start: Params, box: Box | None, mask: Mask, scale: Any, log: Any, integer: Any
    ) -> "Units":
        """From the options as the user gave them. What makes no sense is refused by name."""
        log = settings.flags(log, x0, start, "log")
        integer = settings.flags(integer, x0, start, "integer")
        scale = settings.for_each(scale, x0, start, "scale", np.nan)
        sides = (-np.inf, np.inf) if box is None else box.exact
        lower, upper = (settings.flat(side, start, "bounds") for side in sides)
        free, x = free_entries(mask, start), settings.flat(start, start, "params")

        def refuse(wrong: Any, problem: str) -> None:
            if not trees.is_traced(wrong) and np.any(wrong := wrong & free):
                name = settings.names(start, Labels.of(x0))[np.argmax(wrong)]
                raise ValueError(f"The parameter `{name}` {problem}.")

        refuse((scale <= 0) | (scale == np.inf), "needs a `scale` that is positive and finite")
        is_low = log & (lower <= 0) & (lower > -np.inf)
        refuse(is_low, "has a `log` scale, so its lower bound must be above 0, or None")
        refuse(log & (x <= 0), "has a `log` scale, so it must start above 0")
        refuse(lower > upper, "has `bounds` with lower > upper")
        xp: Any = jnp if trees.is_traced((lower, upper)) else np
        lower = xp.where(integer, xp.ceil(xp.where(log & (lower < 1), 1, lower)), lower)
        upper = xp.where(integer, xp.floor(upper), upper)
        refuse(lower > upper, "is an `integer`, and its `bounds` hold no whole number")
        inner: Any = as_box((lower[free], upper[free]))
        return cls(log[free], integer[free], scale[free], inner.exact, inner.single)

    def inward(self, x: jax.Array) -> jax.Array:
        positive = jnp.maximum(jnp.where(self.log, x, 1), jnp.finfo(x.dtype).tiny)
        return jnp.where(self.log, jnp.log(positive), x)

    def outward(self, u: jax.Array) -> jax.Array:
        largest = 0.99 * float(np.log(jnp.finfo(u.dtype).max))
        x = jnp.where(self.log, jnp.exp(jnp.clip(u, -largest, largest)), u)
        return self.allowed(x)

    def allowed(self, x: jax.Array) -> jax.Array:
        """The nearest point that is whole where it must be, and inside the bounds."""
        return self.box.clip(jnp.where(self.integer, jnp.round(x) + 0.0, x))

    def inner_box(self, like: jax.Array) -> Box:
        lower, upper = self.box.limits(like)
        sides = (
            jnp.where(lower > -jnp.inf, self.inward(lower), lower),
            jnp.where(upper < jnp.inf, self.inward(upper), upper),
        )
        return Box(sides, sides)

    def inner_scale(self, x: jax.Array) -> jax.Array:
        """The scale of u, for a search that starts at `x`."""
        u, (lower, upper) = self.inward(x), self.inner_box(x).exact
        # The size of a logarithm says nothing of how far it has to go.
        guess = guess_scale(jnp.where(self.log, 0, u), lower, upper)
        is_open = self.log & ~((lower < upper) & (upper - lower < jnp.inf))
        scale = jnp.asarray(self.scale, x.dtype)
        given = jnp.where(self.log, jnp.log1p(scale / jnp.where(self.log, x, 1)), scale)
        chosen = jnp.where(jnp.isnan(scale), jnp.where(is_open, _DECADE, guess), given)
        return jnp.maximum(chosen, jnp.minimum(_LEAST_STEPS * self.steps(u), 2 * (upper - lower)))

    def snap(self, u: jax.Array) -> jax.Array:
        return jnp.where(self.integer, self.inward(self.outward(u)), u)

    def steps(self, u: jax.Array) -> jax.Array:
        lower, upper = self.box.limits(u)
        step = jnp.where(self.log, jnp.log1p(1 / jnp.maximum(self.outward(u), 1)), 1)
        return jnp.where(self.integer & (lower < upper), step, 0)

    def given_whole(self, u: jax.Array, spread: jax.Array) -> jax.Array:
        whole = self.steps(u) > 0
        sizes = jnp.sqrt(jnp.diag(spread))
        related = spread / sizes / sizes[:, None]
        among = jnp.where(whole[:, None] & whole, related, 0) + jnp.diag(~whole + 1e-6)
        pull = jnp.linalg.solve(among, whole * (self.snap(u) - u) / sizes)
        return jnp.where(whole, u, u + sizes * (related @ pull))


def free_entries(mask: Mask, start: Params) -> np.ndarray:
    """For each number of the parameters, whether the mask leaves it free."""
    return np.repeat(mask.is_free(start), [np.size(leaf) for leaf in jax.tree.leaves(start)])


def whole_leaves(units: Units, mask: Mask, start: Params) -> list[bool]:
    """For each leaf, whether it is a single whole number."""
    integer = free_entries(mask, start)
    integer[integer] = units.integer
    leaves = jax.tree.leaves(start)
    ends = np.cumsum([np.size(leaf) for leaf in leaves])
    return [not np.ndim(x) and bool(integer[end - 1]) for x, end in zip(leaves, ends, strict=True)]
