"""Every method, for the tests that must hold of them all."""

import dataclasses
from collections.abc import Callable

import optax
from jax.tree_util import Partial

import sajax


@dataclasses.dataclass(frozen=True)
class Method:
    """How to build a method, and what it should cost.

    Attributes:
        keyword: Under which `update` takes the oracle. None if it is given gradients.
        build: `(gain, **options)` to a transform. A gain of 0.1 suits a Hessian near the identity.
        cost: From the dimension to the observations of each of the first seven steps.
        keys: How many keys a step's observations are meant to share, if they are not all distinct.
            A pair is the range of their mean.
    """

    name: str
    keyword: str | None
    build: Callable
    cost: Callable = lambda dim: 1
    keys: int | tuple[int, int] | None = None

    @property
    def options(self):
        """The options that `build` takes."""
        of_values = ("bounds", "common_noise", "mask")
        return {None: (), "operator_fn": ("bounds",), "value_fn": of_values}[self.keyword]

    def __str__(self):
        return self.name


WIDTH = 0.25
_BALL = Partial(optax.projections.projection_l2_ball, scale=100.0)


def _eta(gain):
    return sajax.power_schedule(gain, 0.6)


def _given(name, build, *then):
    return Method(name, None, lambda gain: sajax.chain(build(_eta(gain)), *then))


def _operator(name, build, cost, keys=None, **fixed):
    def built(gain, **options):
        return build(_eta(gain), **fixed, **options)

    return Method(name, "operator_fn", built, lambda dim: cost, keys)


def _value(name, build, cost, width=WIDTH):
    return Method(name, "value_fn", lambda gain, **kw: build(_eta(gain), width, **kw), cost)


def _fabian(name, pairs, cost):
    return Method(name, "value_fn", lambda gain, **kw: sajax.fabian(gain, WIDTH, pairs, **kw), cost)


def _paired(directions, stencil):
    def build(eta, width, **options):
        estimator = sajax.finite_difference(directions, stencil, width)
        return sajax.zeroth_order(estimator, sajax.descend(eta), **options)

    return build


METHODS = [
    Method("robbins_monro", None, lambda gain: sajax.robbins_monro(_eta(gain))),
    Method("polyak_ruppert", None, lambda gain: sajax.polyak_ruppert(_eta(gain))),
    _given("kesten_tail", sajax.kesten, sajax.tail_average()),
    _given("proximal", lambda eta: sajax.proximal_gradient(eta, sajax.prox_l1(0.01))),
    _given(
        "truncated_projected",
        sajax.robbins_monro,
        sajax.expanding_truncations(10.0),
        sajax.project(_BALL),
        sajax.polynomial_average(),
    ),
    _operator("extragradient", sajax.extragradient, 2, lookahead_step_size=0.2),
    _operator("implicit_least_squares", sajax.implicit_least_squares, 1),
    _operator("implicit_sgd", sajax.implicit_sgd, 3, keys=1, trials=2),
    _value("kiefer_wolfowitz", sajax.kiefer_wolfowitz, lambda dim: 2 * dim),
    _fabian("fabian_fixed", 2, lambda dim: 6 * dim),
    _fabian("fabian_growing", None, lambda dim: 2 * dim),
    _value("spsa", sajax.spsa, lambda dim: 2),
    _value("second_order_spsa", sajax.second_order_spsa, lambda dim: 4),
    _value("kernel", _paired(sajax.sphere(), sajax.smoothing_kernel(3)), lambda dim: 2),
    # Normal directions reach six widths, and a star of them keeps that far from a bound.
    _value("forward_gaussian", _paired(sajax.gaussian(3), sajax.one_sided()), lambda dim: 4, 0.04),
]
# It has no gain, and its smallest step is the iterate and two pairs, on two keys.
ADAPTIVE = Method(
    "adaptive", "value_fn", lambda gain, **kw: sajax.adaptive(budget=60, **kw), lambda dim: 5, 2
)
# With differences, five of a step's twelve points share a key.
NEWTON = Method(
    "adaptive_newton",
    "operator_fn",
    lambda gain, **kw: sajax.adaptive_newton(**kw),
    lambda _: 12,
    (8, 11),
)
LINEAR = Method("adaptive_gradient", None, lambda gain: sajax.adaptive_gradient())
GRADIENT_METHODS, OPERATOR_METHODS, VALUE_METHODS = (
    [method for method in METHODS if method.keyword == keyword]
    for keyword in (None, "operator_fn", "value_fn")
)
