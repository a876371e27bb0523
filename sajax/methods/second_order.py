"""Second-order SPSA: Newton steps from noisy values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core import trees, validation, vectors
from sajax.core.bounds import Bounds
from sajax.core.coordinates import FreeCoordinates
from sajax.core.health import Health, Status, code_if
from sajax.core.observers import observer_from, step_key
from sajax.core.types import Params, Scalar, Schedule, Transform, as_transform, pytree
from sajax.estimators.curvature import REACH, Corners, QuadraticModel, observe_corners
from sajax.estimators.designs import central
from sajax.estimators.directions import random_signs
from sajax.estimators.finite_difference import FiniteDifference, finite_difference
from sajax.estimators.placement import Placement
from sajax.estimators.shifted_solve import Spectrum, solve_shifted
from sajax.schedules import as_schedule
from sajax.transforms.steps import descend

MOST_PARAMETERS = 1024
"""The Hessian is a dense matrix with this many rows at most."""
MOST_FACTORISED = 64
"""Up to this size, to factorise it anew in each step is as fast as to keep its `Spectrum` up."""
# The least shift of the Hessian, as a share of its error. A shift grows anyway if it must.
_CAUTION = 0.1


class SecondOrderState(NamedTuple):
    """The count of steps, how they look, the start, the model, and what the step keeps."""

    count: jax.Array  # type: ignore[assignment]
    health: Health
    unresolved: jax.Array
    origin: jax.Array
    model: QuadraticModel
    step: optax.OptState
    spectrum: Spectrum | None = None

    def status_code(self) -> jax.Array:
        return code_if(self.unresolved, Status.UNRESOLVED)


@pytree
class _SecondOrder:
    estimator: FiniteDifference
    step_size: Schedule

    def init(self, params: Params) -> SecondOrderState:
        free = self.estimator.mask.require_free(params)
        _check_size(trees.size(free))
        if self.estimator.box is not None:
            self.estimator.box.check_start(params)
        x, count = jnp.copy(vectors.ravel(free)), jnp.zeros((), jnp.int32)
        model, step = QuadraticModel.start(x), descend(1.0).init(free)
        spectrum = Spectrum.start(x) if x.size > MOST_FACTORISED else None
        return SecondOrderState(count, Health.start(), jnp.array(False), x, model, step, spectrum)

    def update(
        self,
        updates: Params,
        state: SecondOrderState,
        params: Params = None,
        *,
        key: jax.Array,
        **extra_args: Any,
    ) -> tuple[Params, SecondOrderState]:
        validation.require_params(params, "second_order_spsa")
        params, options, count = jax.tree.map(jnp.asarray, params), self.estimator, state.count
        placement = Placement.around(
            params, options.width_at(count), options.box, options.mask, (1, REACH)
        )
        observer, key = observer_from(extra_args, "value_fn"), step_key(key, count)
        seen = observe_corners(observer, placement, options.directions, key, options.common_noise)
        size = trees.magnitude((seen.rises, seen.bends))
        usable, free = jnp.isfinite(size), options.mask.take(params)
        model = optax.tree.where(usable, state.model.after(seen, count), state.model)
        step, spectrum = self._newton_step(state, seen, placement)
        step = jnp.where(usable, step, 0)
        moves, inner = descend(1.0).update(vectors.unravel(step, free), state.step, free)
        updates = options.mask.pad(moves, params)
        if options.box is not None:
            updates = options.box.confine(updates, params)
        count, health = optax.safe_increment(count), state.health.after(size)
        unresolved = placement.unresolved | (health.peak < seen.blur)
        return updates, SecondOrderState(
            count, health, unresolved, state.origin, model, inner, spectrum
        )

    def _newton_step(
        self, state: SecondOrderState, seen: Corners, placement: Placement
    ) -> tuple[jax.Array, Spectrum | None]:
        """The step, from the model as it was before: noise shared with it would bias the step."""
        free = FreeCoordinates(placement.params, placement.mask, self.estimator.box)
        x, model, widths = free.vector, state.model, seen.widths
        step_size = jnp.asarray(self.step_size(state.count), x.dtype)
        pull = step_size * widths * (model.gradient_at(x) + model.gradient_error(seen))
        hessian, at_bound = model.scaled_hessian(widths), jnp.zeros(x.size, bool)
        if free.box is not None:
            lower, upper, _ = free.limits
            at_bound = jnp.minimum(x - lower, upper - x) <= widths / 2
            hessian = _uncouple(hessian, at_bound)
        # A step may span one width, and a falling share of the way that the run has come.
        travelled = vectors.length((x - state.origin) / jnp.where(widths > 0, widths, 1))
        radius = x.size**0.5 + travelled / jnp.sqrt(state.count.astype(x.dtype) + 1)
        doubt = _CAUTION * model.hessian_error(seen, state.count)
        floor = jnp.maximum(doubt, vectors.length(pull) / radius)
        if state.spectrum is None:
            return widths * solve_shifted(hessian, pull, floor), None
        spectrum = state.spectrum.after(hessian, state.count)
        return widths * spectrum.solve_shifted(hessian, pull, floor, at_bound), spectrum


def _uncouple(hessian: jax.Array, at_bound: jax.Array) -> jax.Array:
    """Leave only the diagonal for some coordinates. A clipped Newton step stops at wrong points."""
    coupling = (at_bound[:, None] | at_bound[None, :]) & ~jnp.eye(len(hessian), dtype=bool)
    return jnp.where(coupling, 0, hessian)


def _check_size(size: int) -> None:
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"`second_order_spsa` keeps a dense Hessian, for at most {MOST_PARAMETERS:,} free "
            f"parameters, and got {size:,}. Freeze some with `mask`, or use `spsa`, or "
            "`zeroth_order` with `optax.adam` for a scale in each coordinate."
        )


def second_order_spsa(
    step_size: Scalar | Schedule,
    width: Any,
    *,
    directions: int = 1,
    common_noise: bool = False,
    bounds: Bounds | None = None,
    mask: Any = None,
) -> Transform:
    """The stochastic Newton step `x - a H⁻¹ g`, from values at the four points `x ± c Δ ± c Δ'`.

    Δ and Δ' are random signs. The four values give the slope along each, and `Δᵀ H Δ'`, which
    corrects a running estimate of the Hessian, `state.model.hessian`. For the step, that is
    shifted until it is safely positive, by at least about its own error and by enough for a trust
    region. So the method starts as a cautious SPSA, and becomes Newton's over some multiple of d²
    steps. A step costs O(d²) operations: above 64 free parameters it updates the Hessian's
    eigenvectors a few at a time, and derivatives take those as fixed. More than 1,024 are refused.

    Args:
        step_size: a, which has no units. `power_schedule(10.0, 1.0, offset=20 * d)` is a good
            start in d dimensions. A constant should stay below 1 / d.
        width: c, as in `finite_difference`, and so are `common_noise`, `bounds` and `mask`.
        directions: How many pairs of directions each step averages, at four observations each.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def f(x, key):
    ...     return 1000 * (x[0] + x[1]) ** 2 + (x[0] - x[1] - 2) ** 2 + jax.random.normal(key)
    >>> optimizer = sajax.second_order_spsa(sajax.power_schedule(10.0, 1.0, 40), width=1.0)
    >>> sajax.run(optimizer, f, [5.0, 5.0], jax.random.key(0), steps=2000).params.round().tolist()
    [1.0, -1.0]
    """
    signs = random_signs(validation.integer("directions", directions))
    estimator = finite_difference(
        signs, central(), width, common_noise=common_noise, bounds=bounds, mask=mask
    )
    return as_transform(_SecondOrder(estimator, as_schedule("step_size", step_size)))
