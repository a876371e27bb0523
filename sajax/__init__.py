"""Stochastic approximation in JAX: minima and roots from noisy observations."""

from sajax import analysis, plot, problems
from sajax.analysis import compare, sweep
from sajax.base import chain
from sajax.drivers.plan import count_observations
from sajax.drivers.recording import Trace
from sajax.drivers.result import RunResult
from sajax.drivers.run import run
from sajax.drivers.session import Session
from sajax.estimators.designs import central, fabian_design, growing_design
from sajax.estimators.directions import coordinates, gaussian, random_signs, sphere
from sajax.estimators.finite_difference import finite_difference, grad
from sajax.estimators.stencils import one_sided, smoothing_kernel
from sajax.health import Status, status
from sajax.intervals.interface import Interval, Reason, interval, is_precise
from sajax.methods.fabian import fabian, kiefer_wolfowitz
from sajax.methods.monotone import polyak_ruppert, robbins_monro
from sajax.methods.spsa import spall_gains, spsa
from sajax.methods.zeroth_order import zeroth_order
from sajax.oracles import finite_sum, subgradient
from sajax.schedules import power_schedule
from sajax.transforms.averaging import average, averaged_params, solution
from sajax.transforms.constraints import project_box
from sajax.transforms.steps import descend, watch

__all__ = [
    "Interval",
    "Reason",
    "RunResult",
    "Session",
    "Status",
    "Trace",
    "analysis",
    "average",
    "averaged_params",
    "central",
    "chain",
    "compare",
    "coordinates",
    "count_observations",
    "descend",
    "fabian",
    "fabian_design",
    "finite_difference",
    "finite_sum",
    "gaussian",
    "grad",
    "growing_design",
    "interval",
    "is_precise",
    "kiefer_wolfowitz",
    "one_sided",
    "plot",
    "polyak_ruppert",
    "power_schedule",
    "problems",
    "project_box",
    "random_signs",
    "robbins_monro",
    "run",
    "smoothing_kernel",
    "solution",
    "spall_gains",
    "sphere",
    "spsa",
    "status",
    "subgradient",
    "sweep",
    "watch",
    "zeroth_order",
]
