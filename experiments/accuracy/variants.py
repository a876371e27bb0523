"""The adaptive method with other constants, on a NumPy problem, for tuning and ablations.

The constants are traced, so that all settings share one compiled step for each dimension. The
search gets the whole budget, and its solution is not tried against the start.
"""

import functools

import jax
import numpy as np
import optax

from experiments.accuracy.problem import noise_source
from sajax.core.bounds import as_box
from sajax.core.masks import as_mask
from sajax.methods.adaptive.constants import Tuning
from sajax.methods.adaptive.method import _Adaptive

# Compiling takes a third of the time, and the code is as fast.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


class _Told:
    """An observer that gives these values, and keeps the probes that they answer."""

    def __init__(self, values=None):
        self.told = values

    def values(self, probes):
        self.points, self.streams = probes.map(lambda point, stream: (point, stream))
        return np.zeros(probes.shape) if self.told is None else self.told[:, None]


def _update(constants, box, carry, values=None):
    (x, state, key), observer = carry, _Told(values)
    rule = _Adaptive(box, as_mask(None), None, tuning=Tuning(*constants))
    updates, state = rule.update(None, state, x, key=key, observe=observer)
    return (optax.apply_updates(x, updates), state, key), observer


@functools.partial(jax.jit, compiler_options=_OPTIONS)
def _start(constants, box, x, key):
    state = _Adaptive(box, as_mask(None), None, tuning=Tuning(*constants)).init(x)
    observer = _update(constants, box, (x, state, key))[1]
    return (x, state, key), observer.points[:, 0], observer.streams[:, 0]


@functools.partial(jax.jit, compiler_options=_OPTIONS)
def _step(constants, box, carry, values):
    carry = _update(constants, box, carry, values)[0]
    return carry, _update(constants, box, carry)[1].points[:, 0]


def regret(tuning, cell, seed):
    problem, rng = cell.problem, noise_source(cell.name, seed)
    np.random.seed(seed)  # BBOB draws from NumPy's global generator.
    settings = jax.device_put((np.array(tuning, float), as_box(problem.bounds)))
    carry, points, streams = _start(*settings, problem.start(seed), jax.random.PRNGKey(seed))
    streams = np.asarray(streams) + seed * cell.budget
    for spent in range(0, cell.budget - len(streams) + 1, len(streams)):
        calls = zip(np.asarray(points), (spent + streams).tolist(), strict=True)
        values = np.array([problem.observe(x, rng, number) for x, number in calls])
        carry, points = _step(*settings, carry, values)
    return problem.regret(carry[1].report.solution)


def configure():
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
