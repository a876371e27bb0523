"""Where to go next: the most decrease that the model can vouch for."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.methods.adaptive import constants
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.surrogate.frame import Frame
from sajax.methods.adaptive.surrogate.posterior import Data, Posterior
from sajax.methods.adaptive.surrogate.prior import Term

# Levenberg and Marquardt's damping of the steps that are tried, in slopes.
_DAMPING = np.logspace(-3, 2, 14)
# So many of the longest are tried at half their length too, and so many of the lowest points.
_HALVED, _LOWEST = 6, 3
# The recent moves count as this long at most.
_LONGEST_PATH = 0.4


class Choice(NamedTuple):
    """Two steps in the model's coordinates.

    Attributes:
        step: To the next iterate.
        solution: A more cautious one, to the solution.
    """

    step: jax.Array
    solution: jax.Array


def choose_step(
    posterior: Posterior,
    data: Data,
    frame: Frame,
    reach: jax.Array,
    anchor: jax.Array,
    tuning: Tuning,
) -> Choice:
    """Try damped Newton steps on the model, and again from the best, which follows a bend."""
    longest = jnp.minimum(1 + tuning.trust * reach, constants.FARTHEST)
    lowest = jax.lax.top_k(jnp.where(data.live, -posterior.fitted, -jnp.inf), _LOWEST)[1]
    cautions = jnp.array([[tuning.caution], [tuning.solution_caution]])
    pull = tuning.wariness * data.slope_noise(posterior.v)

    def rise(z: jax.Array) -> jax.Array:
        return posterior.smooth_rise(z) + pull * jnp.sum((z - anchor) ** 2)

    def improve(_: int, choice: Choice) -> Choice:
        onward = frame.inside(choice.step + _newton_steps(rise, frame, choice.step))
        steps = jnp.concatenate([jnp.stack(choice), onward, posterior.z[lowest]])
        lengths = jnp.linalg.norm(steps, axis=1)
        remainder = posterior.v[Term.REMAINDER] * lengths**12
        # Short steps are charged less, or none would be taken on a slope that is barely seen.
        risks = jnp.sqrt(posterior.variance(steps, of_rise=True) + remainder) * lengths.clip(max=1)
        scores = jnp.where(lengths < longest, jax.vmap(rise)(steps) + cautions * risks, jnp.inf)
        return Choice(*steps[jnp.argmin(scores, axis=1)])

    stay = jnp.zeros_like(frame.origin)
    return jax.lax.fori_loop(0, constants.ROUNDS, improve, Choice(stay, stay))


def push(posterior: Posterior, step: jax.Array, path: jax.Array, tuning: Tuning) -> jax.Array:
    """What the recent moves add to a step, unless the model is sure that it would do harm.

    Steps that keep their direction are too short: the model has not seen how flat a valley is.
    """
    more = tuning.momentum * path / jnp.maximum(1, jnp.linalg.norm(path) / _LONGEST_PATH)
    harm = posterior.smooth_rise(step + more) - posterior.smooth_rise(step)
    doubt = posterior.variance((step + more)[None], of_rise=True)[0]
    return more * jnp.where(harm > jnp.sqrt(doubt), doubt / harm**2, 1)


def _newton_steps(rise: Callable[[jax.Array], jax.Array], frame: Frame, z: jax.Array) -> jax.Array:
    slope_at = jax.grad(rise)
    hessian, slope = jax.jacfwd(lambda z: (slope_at(z),) * 2, has_aux=True)(z)
    free = jnp.eye(z.size) - frame.blocked(z, slope)
    curvatures, axes = jnp.linalg.eigh(free @ hessian @ free)
    slope = slope @ free @ axes
    damping = jnp.maximum(-curvatures[0], 0) + jnp.linalg.norm(slope) * _DAMPING[:, None]
    steps = -(slope / jnp.maximum(curvatures + damping, 1e-30)) @ axes.T
    return jnp.concatenate([steps, steps[:_HALVED] / 2])
