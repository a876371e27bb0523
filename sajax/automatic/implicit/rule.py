"""A run whose solution has the derivative of the true solution."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from sajax.automatic.implicit.equations import Gradient, Inputs, Operator
from sajax.automatic.implicit.jumps import Sample, slope_of_jumps
from sajax.core import linalg, precision, trees, validation
from sajax.core.bounds import Box
from sajax.core.computation import Computation
from sajax.core.coordinates import FreeCoordinates, Limits
from sajax.core.masks import Mask, as_mask
from sajax.core.observers import observe_operator, observe_value
from sajax.core.types import Oracle, Params
from sajax.drivers.carry import replication_keys
from sajax.drivers.result import RunResult
from sajax.drivers.run.entry import run

# Steps fold their count into the key, and no count reaches this.
_STREAM = np.uint32(2**32 - 2)
# A mean has as many observations as the search had, up to this.
_MOST_SAMPLES = 2**15
# With more coordinates the Jacobian is never formed, and the oracle must not jump in them.
_MOST_DENSE = 500
# Up to this many inputs are each tried for jumps. More are tried together first.
_FEW_INPUTS = 32


def run_implicitly(
    optimizer: optax.GradientTransformation,
    oracle: Oracle,
    params: Params,
    key: jax.Array,
    *,
    mask: Any,
    minimises: bool,
    sign: int = 1,
    whole: Any = False,
    **options: Any,
) -> RunResult:
    """`run`, for a method that finds a zero of the oracle's mean or `minimises` it.

    `sign` is -1 for a maximum. Free coordinates that are `whole` numbers stay where they are.
    """
    if options.get("oracle_state") is not None or options.get("data") is not None:
        result = run(optimizer, oracle, params, key, **options)
        if not trees.is_traced(result):
            return result
        solution = _without_derivative(result.outcome.solution)
        return dataclasses.replace(result, outcome=result.outcome._replace(solution=solution))
    start = validation.as_start(params)
    observe: Any = Partial(observe_value if minimises else observe_operator, oracle)
    if not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        observe = Computation.of(observe, start, key)
    if not trees.is_traced((optimizer, observe, start)):
        return run(optimizer, oracle, params, key, **options)

    result = run(_constant(optimizer), _constant(observe), _constant(start), key, **options)
    box, mask = next(iter(trees.find(optimizer, Box)), None), as_mask(mask)
    space, samples = FreeCoordinates(start, mask, box), min(result.observations, _MOST_SAMPLES)
    if sign < 0:
        observe = Partial(_negated, observe)
    frozen = mask.put(jax.lax.stop_gradient(space.free), start)

    def follow(solution: Params, widths: Params, key: jax.Array) -> Params:
        found = _Found(
            space.ravel(solution),
            space.ravel(widths) if minimises else None,
            jax.random.key_data(jax.random.fold_in(key, _STREAM)),
        )
        *sides, epsilon = space.limits
        lower, upper = (jnp.where(whole, found.x, side) for side in sides)
        limits = Limits(lower, upper, epsilon)
        return space.point(_solution(mask, samples, found, (observe, frozen), limits))

    if result.replications is not None:
        follow = jax.vmap(follow)
        key = replication_keys(key, jnp.arange(result.replications, dtype=jnp.int32))
    solution = follow(result.outcome.solution, result.state.widths if minimises else None, key)
    return dataclasses.replace(result, outcome=result.outcome._replace(solution=solution))


@jax.custom_jvp
def _without_derivative(solution: Params) -> Params:
    return solution


@_without_derivative.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "A solution has no derivative with `oracle_state` or `data`, as that takes fresh, "
        "independent observations. Draw rows with the key, as `sajax.finite_sum` does, or "
        "differentiate `sajax.run`."
    )


def _negated(oracle: Oracle, params: Params, key: jax.Array) -> jax.Array:
    return -oracle(params, key)


def _constant(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if trees.is_traced(x) else x, tree)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Found:
    x: jax.Array
    widths: jax.Array | None
    key_data: jax.Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solution(mask: Mask, samples: int, found: _Found, inputs: Inputs, limits: Limits) -> jax.Array:
    return found.x


@functools.partial(_solution.defjvp, symbolic_zeros=True)
def _solution_jvp(mask: Mask, samples: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    found, inputs, limits = primals
    x = _solution(mask, samples, *primals)  # So that higher derivatives follow the solution too.
    sample = Sample(jax.random.wrap_key_data(found.key_data, impl=validation.GENERATOR), samples)
    fixed_inputs, fixed_limits = _constant((inputs, limits))
    where = fixed_inputs, found.x, mask, fixed_limits, sample
    equations = (
        Operator.at(*where) if found.widths is None else Gradient.across(found.widths, *where)
    )

    lower, upper, _ = (0 * found.x if type(t) is SymbolicZero else t for t in tangents[2])
    on_lower = found.x - fixed_limits.lower < fixed_limits.upper - found.x
    along_bounds = jnp.where(equations.held, jnp.where(on_lower, lower, upper), 0)

    def mean(inputs: Inputs, x: jax.Array) -> jax.Array:
        return sample.mean(lambda key: equations(inputs, x, key))

    push = _push(equations, mean, inputs, tangents[1], x, sample)
    if x.size > _MOST_DENSE:
        return x, _solve_by_products(
            functools.partial(mean, inputs), x, equations, push, along_bounds
        )
    jacobian = _jacobian(equations, mean, inputs, x, fixed_limits, sample)
    system = jnp.where(equations.held[:, None], jnp.eye(x.size, dtype=x.dtype), jacobian)
    inverse = linalg.solve(system, jnp.eye(x.size, dtype=x.dtype))
    return x, precision.matmul(inverse, jnp.where(equations.held, along_bounds, -push))


def _push(
    equations: Operator,
    mean: Callable[[Inputs, jax.Array], jax.Array],
    inputs: Inputs,
    tangents: Any,
    x: jax.Array,
    sample: Sample,
) -> jax.Array:
    """How the mean equations change with the inputs, at a fixed `x`."""
    (leaves, structure), changes = jax.tree.flatten(inputs), jax.tree.leaves(tangents)
    varied = [i for i, change in enumerate(changes) if type(change) is not SymbolicZero]
    if not varied:
        return jnp.zeros_like(x)
    theta, unravel = ravel_pytree([jnp.asarray(leaves[i], x.dtype) for i in varied])
    change, _ = ravel_pytree([jnp.asarray(changes[i], x.dtype) for i in varied])

    def at(theta: jax.Array, leaves: list[Any] = leaves) -> Inputs:
        new = dict(zip(varied, unravel(theta), strict=True))
        parts = [
            new[i].astype(jnp.result_type(old)) if i in new else old for i, old in enumerate(leaves)
        ]
        return jax.tree.unflatten(structure, parts)

    _, smooth = jax.jvp(lambda theta: mean(at(theta), x), (theta,), (change,))
    theta, x, leaves = _constant((theta, x, leaves))

    def jumps_along(direction: jax.Array, value: jax.Array) -> jax.Array:
        def curve(t: jax.Array, key: jax.Array) -> jax.Array:
            return equations(at(theta + t * direction, leaves), x, key)

        return slope_of_jumps(curve, value, (-jnp.inf, jnp.inf), equations.size, sample)

    def add_row(index: jax.Array, rows: jax.Array) -> jax.Array:
        return rows.at[index].set(jumps_along(jnp.zeros_like(theta).at[index].set(1), theta[index]))

    count: Any = theta.size
    if count > _FEW_INPUTS:
        sizes = jnp.abs(theta) + jnp.where(theta.any(), jnp.median(jnp.abs(theta)), 1)
        direction = sizes * jax.random.normal(sample.key, theta.shape, theta.dtype)
        count = jnp.where(jumps_along(direction, jnp.ones((), x.dtype)).any(), count, 0)
    rows = jax.lax.fori_loop(0, count, add_row, jnp.zeros((theta.size, x.size), x.dtype))
    return smooth + precision.matmul(change, rows)


def _jacobian(
    equations: Operator,
    mean: Callable[[Inputs, jax.Array], jax.Array],
    inputs: Inputs,
    x: jax.Array,
    limits: Limits,
    sample: Sample,
) -> jax.Array:
    fixed_inputs, fixed = _constant((inputs, x))

    def column(index: jax.Array) -> jax.Array:
        def curve(t: jax.Array, key: jax.Array) -> jax.Array:
            return equations(fixed_inputs, fixed.at[index].add(t), key)

        room = limits.lower[index] - fixed[index], limits.upper[index] - fixed[index]
        unit = jnp.zeros_like(fixed).at[index].set(1)
        _, smooth = jax.jvp(functools.partial(mean, inputs), (x,), (unit,))
        return smooth + slope_of_jumps(curve, fixed[index], room, equations.size, sample)

    return jax.lax.map(column, jnp.arange(x.size)).T


def _solve_by_products(
    mean: Callable[[jax.Array], jax.Array],
    x: jax.Array,
    equations: Operator,
    push: jax.Array,
    along_bounds: jax.Array,
) -> jax.Array:
    """The same system by GMRES. It gives NaN unless it is solved, as when the oracle jumps."""

    def times(change: jax.Array) -> jax.Array:
        return jnp.where(equations.held, change, jax.jvp(mean, (x,), (change,))[1])

    def solve(product: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
        answer, _ = jax.scipy.sparse.linalg.gmres(product, right, tol=1e-4, maxiter=25)
        is_solved = jnp.linalg.norm(product(answer) - right) <= 1e-2 * jnp.linalg.norm(right)
        return jnp.where(is_solved, answer, jnp.nan)

    right = jnp.where(equations.held, along_bounds, -push)
    return jax.lax.custom_linear_solve(times, right, solve, solve)
