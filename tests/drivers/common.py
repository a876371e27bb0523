"""Problems and comparisons that the drivers' tests share, and so compile once."""

import jax
import jax.numpy as jnp
import numpy as np

import sajax
from sajax.drivers.checkpoint.snapshot import named_arrays

START = np.array([0.0, 2.0, 3.0])


def operator(x, key):
    return x - 1 + jax.random.normal(key, x.shape, x.dtype)


def bowl(x, key=None):
    """A value oracle and a simulator at once, since it has no noise."""
    return sum(((leaf.astype(np.float32) - 1) ** 2).sum() for leaf in jax.tree.leaves(x))


def simulate(x, seed):
    return np.sum((x - 1) ** 2) + np.random.default_rng(seed).normal(0, 0.1)


def averaged(scale=1.0):
    return sajax.polyak_ruppert(sajax.power_schedule(scale, 0.7))


def run(**changes):
    arguments = {"optimizer": averaged(), "oracle": operator, "params": START, "key": 0}
    return sajax.run(**(arguments | {"replications": 3} | changes))


def session(step_size=0.1, **changes):
    arguments = {"optimizer": sajax.kiefer_wolfowitz(step_size, 0.5), "params": START, "key": 0}
    return sajax.Session(**(arguments | changes))


def assert_identical(first, second):
    """Two results, or two sessions, agree bit for bit."""
    assert (first.steps, first.observations) == (second.steps, second.observations)
    assert _bits(first) == _bits(second)


def assert_close(first, second, tolerance=1e-4):
    def check(a, b):
        a, b = (np.asarray(jnp.asarray(x, jnp.float32)) for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(check, first, second)


def _bits(result):
    trace = (result.trace.steps, result.trace.values) if hasattr(result, "trace") else None
    arrays = named_arrays(params=result.params, state=result.state, trace=trace)
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


class Simulator:
    """Logs the seeds of the calls that succeed, and raises once for each seed in `faults`."""

    def __init__(self, faults=None):
        self.seeds, self.faults = [], dict(faults or {})

    def __call__(self, x, seed):
        value = simulate(x, seed)
        x[...] = np.nan  # A simulator may do as it likes with its argument.
        if seed in self.faults:
            raise self.faults.pop(seed)
        self.seeds.append(seed)
        return value
