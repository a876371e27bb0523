"""Estimated gradients in the forms of `jax.grad` and `jax.value_and_grad`."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from sajax.core import trees, validation
from sajax.core.health import Status, as_status, code_if, finiteness
from sajax.core.keeping import Observed
from sajax.core.observers import step_key
from sajax.core.types import Oracle, Params
from sajax.estimators.finite_difference import FiniteDifference


def grad(
    function: Oracle, estimator: FiniteDifference, *, return_status: bool = False
) -> Callable[..., Any]:
    """Stands where `jax.grad` stood, for a function that gives only noisy values.

    Args:
        function: A value oracle `(params, key, *args, **kwargs)`.
        estimator: From `finite_difference`.
        return_status: Whether to return the pair of the gradient and a `Status`.

    Returns:
        A function `(params, key, step=0, *args, **kwargs)`. The step sets the width and is
        folded into the key. If a value is not finite, neither is the gradient.

    >>> import jax, jax.numpy as jnp, sajax
    >>> estimator = sajax.finite_difference(sajax.coordinates(), sajax.central(), 0.5)
    >>> gradient = sajax.grad(lambda x, key: jnp.sum(x**2), estimator)
    >>> gradient(jnp.array([1.0, 2.0]), jax.random.key(0), 0).tolist()
    [2.0, 4.0]
    """

    both = value_and_grad(function, estimator, return_status=return_status)

    def gradient(params: Params, key: Any, step: Any = 0, *args: Any, **kwargs: Any) -> Any:
        _, *rest = both(params, key, step, *args, **kwargs)
        return tuple(rest) if return_status else rest[0]

    return gradient


def value_and_grad(
    function: Oracle,
    estimator: FiniteDifference,
    *,
    has_aux: bool = False,
    return_status: bool = False,
) -> Callable[..., Any]:
    """`grad`, with the mean of the values that it observed, so that a loss costs no further call.

    That mean is over the probes, and so exceeds the value at a minimum by about a width squared.

    Args:
        function: As in `grad`, and so is `estimator`.
        has_aux: Whether `function` returns a pair `(value, aux)`. The floats of `aux` are averaged
            over the probes too, and its other leaves are those of the first.
        return_status: Whether to return a `Status` as a third part.

    Returns:
        A function `(params, key, step=0, *args, **kwargs)` to `(value, gradient)`, or with
        `has_aux` to `((value, aux), gradient)`.

    >>> import sajax
    >>> estimator = sajax.finite_difference(sajax.coordinates(), sajax.central(), 0.5)
    >>> both = sajax.value_and_grad(lambda x, key: (x**2, 3 * x), estimator, has_aux=True)
    >>> (value, aux), slope = both(2.0, 0)
    >>> float(value), float(aux), float(slope)
    (4.25, 6.0, 4.0)
    """

    def both(params: Params, key: Any, step: Any = 0, *args: Any, **kwargs: Any) -> Any:
        def with_arguments(function: Oracle) -> Oracle:
            return (lambda *pair: function(*pair, *args, **kwargs)) if args or kwargs else function

        params, count = validation.as_floats(params), jnp.asarray(step, jnp.int32)
        observed = Observed(function, has_aux)
        observer = observed.observer(with_arguments)
        estimate = estimator.estimate(observer, params, step_key(key, count), count)
        gradient = trees.cast_like(estimate.gradient, params)
        value = (observed.value, observed.aux) if has_aux else observed.value
        if not return_status:
            return value, gradient
        unresolved = estimate.unresolved | (estimate.size < estimate.blur)
        code = jnp.maximum(code_if(unresolved, Status.UNRESOLVED), finiteness(gradient))
        return value, gradient, as_status(code)

    return both
