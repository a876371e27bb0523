"""The problems in the forms that `minimize` and `minimize_external` take."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import sajax
from experiments.accuracy.problem import noise_source


@functools.cache
def oracle(problem):
    """A JAX oracle whose `noise` cannot be cancelled by giving two points one key."""
    odd = np.random.RandomState(0).randint(2**31, size=problem.dim).astype(np.uint32) * 2 + 1

    def f(x, key):
        digest = jnp.sum(jax.lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32) * odd)
        own, seeded = jax.random.split(key)
        draw = functools.partial(jax.random.normal, jax.random.fold_in(own, digest))
        value = problem.objective(x, jnp) + problem.sigma * problem.noise(x, draw, jnp)
        if problem.seeded_noise is not None:
            value += problem.seeded_noise(x, functools.partial(jax.random.normal, seeded), jnp)
        return value

    return f


def replicated(problem, budget, replications, **options):
    """`minimize` at its defaults, in float32."""
    options |= {"replications": replications, "progress": False}
    return sajax.minimize(oracle(problem), problem.x0, 0, budget, problem.bounds, **options)


def external(name, problem, budget, seed):
    """`minimize_external` at its defaults, on the very function that the peers call."""
    rng = noise_source(name, seed)
    np.random.seed(seed)  # BBOB draws from NumPy's global generator.

    def simulate(x, seed):
        return problem.observe(x, rng, seed)

    return sajax.minimize_external(
        simulate, problem.start(seed), seed, budget, problem.bounds, progress=False
    )


def median_regret(problem, solutions):
    return float(np.median([problem.regret(x) for x in np.asarray(solutions)]))
