"""One family of problems, with all its numbers traced, so that each method compiles once."""

import contextlib
import functools
from typing import NamedTuple

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import sajax
from tests.catalogue import METHODS, VALUE_METHODS

KEY = jax.random.key(0)
DIM = 2

every_method = pytest.mark.parametrize("method", METHODS, ids=str)
every_value_method = pytest.mark.parametrize("method", VALUE_METHODS, ids=str)


def seeded(examples):
    """Hypothesis's settings for a test that is the same in every run."""
    return hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


@contextlib.contextmanager
def compilations():
    """A list that gets an item for each program that XLA compiles meanwhile."""
    events = []

    def listen(event, duration, **_):
        if is_open and event.endswith("backend_compile_duration"):
            events.append(duration)

    is_open = True
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    is_open = False


def named(*names):
    return [method for method in METHODS if method.name in names]


def vector(x):
    return np.broadcast_to(x, DIM).astype(np.float32)


class Bowl(NamedTuple):
    """`level + curvature ‖x - centre‖²` in float32, with noise in its value and its slope.

    It is NaN outside `[lower, upper]`, so a status that is ok shows that no probe was there.
    """

    curvature: float = 0.5
    centre: float = 0.0
    level: float = 0.0
    sigma: float = 0.0
    lower: float = -np.inf
    upper: float = np.inf

    def value(self, x, key):
        noise = self.sigma * jax.random.uniform(key, x.shape, x.dtype, -1, 1)
        gap = x - self.centre
        value = self.level[0] + jnp.sum(self.curvature * gap**2 + noise * (1 + jnp.sin(gap)))
        return value * jnp.where(jnp.all((self.lower <= x) & (x <= self.upper)), 1, jnp.nan)

    def gradient(self, x, key):
        return jax.grad(self.value)(x, key)

    def oracle(self, keyword):
        return Partial(
            Bowl.value if keyword == "value_fn" else Bowl.gradient, Bowl(*map(vector, self))
        )


class End(NamedTuple):
    params: np.ndarray
    solution: np.ndarray
    status: sajax.Status


def build(method, gain, bounds=(-np.inf, np.inf)):
    """The method in a box. With or without limits, that is one compiled program."""
    lower, upper = (np.broadcast_to(side, DIM) for side in bounds)
    if "bounds" in method.options:
        return method.build(gain, bounds=(lower, upper))
    return sajax.chain(method.build(gain), sajax.project_box(lower, upper))


def loop(method, bowl, x0, steps, gain=0.1, bounds=(-np.inf, np.inf)):
    """A plain loop that passes the same key to every `update`."""
    optimizer, oracle = build(method, gain, bounds), bowl.oracle(method.keyword)
    *points, status = _loop(method.keyword, optimizer, oracle, vector(x0), steps)
    return End(*map(np.asarray, points), sajax.Status(int(status)))


def step(keyword, optimizer, oracle, key, count, params, state):
    if keyword is None:
        updates, extra = oracle(params, jax.random.fold_in(key, count)), {}
    else:
        updates, extra = None, {keyword: oracle, "key": key}
    updates, state = optimizer.update(updates, state, params, **extra)
    return optax.apply_updates(params, updates), state


@functools.partial(jax.jit, static_argnums=0)
def _loop(keyword, optimizer, oracle, x0, steps):
    def one(count, pair):
        return step(keyword, optimizer, oracle, KEY, count, *pair)

    params, state = jax.lax.fori_loop(0, steps, one, (x0, optimizer.init(x0)))
    return params, sajax.solution(state, params), sajax.status(state, params)


def run(method, bowl, x0, gain=0.1, bounds=(-np.inf, np.inf), **options):
    optimizer, oracle = build(method, gain, bounds), bowl.oracle(method.keyword)
    return sajax.run(optimizer, oracle, vector(x0), KEY, marks=0, **options)


def session(method, bowl, x0, gain=0.1, bounds=(-np.inf, np.inf), **options):
    """A finished session on the bowl without its noise, in float64, and the points it asked for."""
    asked = []

    def simulate(x, seed):
        asked.append(x)
        return bowl.level + np.sum(bowl.curvature * (x - bowl.centre) ** 2)

    optimizer = build(method, gain, bounds)
    return sajax.Session(optimizer, vector(x0), KEY).run(simulate, **options), np.array(asked)
