"""The iteration of Robbins and Monro with one more part: a prox, or Kesten's rule."""

from sajax.core.types import Scalar, Schedule, Transform, chain
from sajax.transforms.proximal import Prox, proximal
from sajax.transforms.safeguards import scale_by_kesten
from sajax.transforms.steps import descend, watch


def proximal_gradient(step_size: Scalar | Schedule, prox: Prox) -> Transform:
    """The iteration `x_(k+1) = prox(x_k - η_k A_k, η_k)`, which minimises f + g.

    A_k is a noisy gradient of f. Unlike a subgradient step, it lands exactly on the kinks of g.

    Args:
        step_size: η, a number or a schedule.
        prox: That of g, as in `proximal`.

    >>> import jax, jax.numpy as jnp, sajax
    >>> def gradient(x, key):
    ...     return x - jnp.array([3.0, 0.2]) + 0.1 * jax.random.normal(key, (2,))
    >>> lasso = sajax.proximal_gradient(sajax.power_schedule(1.0, 1.0), sajax.prox_l1(1.0))
    >>> x = sajax.run(lasso, gradient, [1.0, 1.0], jax.random.key(0), steps=1000).params
    >>> round(float(x[0]), 1), float(x[1])
    (2.0, 0.0)
    """
    return chain(watch(), descend(step_size), proximal(prox, step_size))


def kesten(step_size: Schedule) -> Transform:
    """`robbins_monro` with Kesten's rule: the step size falls only when the gradient turns round.

    The step is `η(t_k) A_k`, where t_k counts the steps j < k with `⟨A_j, A_(j-1)⟩ ≤ 0`. Far from
    the root the gradients agree, so a schedule that falls too fast cannot stall the approach.
    H. Kesten, Accelerated stochastic approximation, Ann. Math. Statist. 29 (1958), 41–59.

    Args:
        step_size: η, a schedule.

    >>> import jax, sajax
    >>> def operator(x, key):
    ...     return 0.1 * (x - 100.0) + 0.01 * jax.random.normal(key)
    >>> optimizer = sajax.kesten(sajax.power_schedule(1.0, 1.0))
    >>> round(float(sajax.run(optimizer, operator, 0.0, jax.random.key(0), steps=1000).params))
    100
    """
    return chain(watch(), scale_by_kesten(step_size), descend(1.0))
