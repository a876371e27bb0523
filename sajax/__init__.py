"""Stochastic approximation in JAX: minima and roots from noisy observations."""

from sajax import analysis, nnx, plot, problems
from sajax.analysis import compare, sweep
from sajax.automatic.external import minimize_external
from sajax.automatic.history import History
from sajax.automatic.minimize import minimize
from sajax.automatic.result import MinimizeResult
from sajax.automatic.scipy_adapter import scipy_method
from sajax.automatic.search import Search
from sajax.automatic.solve import SolveResult, solve
from sajax.core.health import Status, status
from sajax.core.keeping import Observed
from sajax.core.observers import Probes, observer_from, step_key
from sajax.core.types import as_transform, chain, pytree, static
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.plan import count_observations
from sajax.drivers.recording import Trace
from sajax.drivers.result import RunResult
from sajax.drivers.run.entry import run
from sajax.drivers.session.session import Session
from sajax.estimators.designs import central, fabian_design, growing_design
from sajax.estimators.directions import Directions, coordinates, gaussian, random_signs, sphere
from sajax.estimators.finite_difference import finite_difference
from sajax.estimators.gradients import grad, value_and_grad
from sajax.estimators.stencils import Stencil, one_sided, smoothing_kernel
from sajax.intervals.confidence import confidence
from sajax.intervals.interface import Interval, Reason, interval, is_precise
from sajax.intervals.sandwich import Covariance, covariance
from sajax.methods.adaptive import adaptive
from sajax.methods.extragradient import extragradient
from sajax.methods.fabian import fabian, kiefer_wolfowitz
from sajax.methods.implicit import implicit_least_squares, implicit_sgd
from sajax.methods.monotone import polyak_ruppert, robbins_monro
from sajax.methods.roots import adaptive_gradient, adaptive_newton
from sajax.methods.second_order import second_order_spsa
from sajax.methods.spsa import spall_gains, spsa
from sajax.methods.variants import kesten, proximal_gradient
from sajax.methods.zeroth_order import zeroth_order
from sajax.oracles import finite_sum, subgradient
from sajax.schedules import power_schedule
from sajax.transforms.averaging import (
    average,
    averaged_params,
    polynomial_average,
    solution,
    tail_average,
)
from sajax.transforms.constraints import project, project_box
from sajax.transforms.proximal import prox_l1, proximal
from sajax.transforms.safeguards import expanding_truncations, scale_by_kesten
from sajax.transforms.steps import descend, watch

__all__ = [
    "CheckpointError",
    "Covariance",
    "Directions",
    "History",
    "Interval",
    "MinimizeResult",
    "Observed",
    "Probes",
    "Reason",
    "RunResult",
    "Search",
    "Session",
    "SolveResult",
    "Status",
    "Stencil",
    "Trace",
    "adaptive",
    "adaptive_gradient",
    "adaptive_newton",
    "analysis",
    "as_transform",
    "average",
    "averaged_params",
    "central",
    "chain",
    "compare",
    "confidence",
    "coordinates",
    "count_observations",
    "covariance",
    "descend",
    "expanding_truncations",
    "extragradient",
    "fabian",
    "fabian_design",
    "finite_difference",
    "finite_sum",
    "gaussian",
    "grad",
    "growing_design",
    "implicit_least_squares",
    "implicit_sgd",
    "interval",
    "is_precise",
    "kesten",
    "kiefer_wolfowitz",
    "minimize",
    "minimize_external",
    "nnx",
    "observer_from",
    "one_sided",
    "plot",
    "polyak_ruppert",
    "polynomial_average",
    "power_schedule",
    "problems",
    "project",
    "project_box",
    "prox_l1",
    "proximal",
    "proximal_gradient",
    "pytree",
    "random_signs",
    "robbins_monro",
    "run",
    "scale_by_kesten",
    "scipy_method",
    "second_order_spsa",
    "smoothing_kernel",
    "solution",
    "solve",
    "spall_gains",
    "sphere",
    "spsa",
    "static",
    "status",
    "step_key",
    "subgradient",
    "sweep",
    "tail_average",
    "value_and_grad",
    "watch",
    "zeroth_order",
]
