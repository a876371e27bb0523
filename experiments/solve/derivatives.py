"""Derivatives of solutions with respect to θ, beside their formulas.

python -m experiments.solve.derivatives
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import sajax

RUNS, BUDGET, normal = 8, 20_000, jax.random.normal

# Each has an entry point, an oracle of (θ, x, key), a value of θ, and the true derivative there.
CASES = {
    "The root of E exp(x + Z/2) = θ": (
        sajax.solve,
        lambda theta, x, key: jnp.exp(x + normal(key) / 2) - theta,
        2.0,
        1 / 2,
    ),
    "The 90% quantile of θ Z": (
        sajax.solve,
        lambda theta, x, key: jnp.where(x > theta * normal(key), 0.1, -0.9),
        3.0,
        stats.norm.ppf(0.9),
    ),
    "The minimiser of E exp(x) − θ x + Z/10": (
        sajax.minimize,
        lambda theta, x, key: jnp.exp(x) - theta * x + normal(key) / 10,
        2.0,
        1 / 2,
    ),
    "The minimiser of x²/2 + θ P(Z > x)": (
        sajax.minimize,
        lambda theta, x, key: x**2 / 2 + theta * jnp.where(normal(key) > x, 1.0, 0.0),
        0.5 / stats.norm.pdf(0.5),
        stats.norm.pdf(0.5) / 1.25,
    ),
}


def derivatives(find, oracle, theta):
    def solution(theta):
        return find(
            lambda x, key: oracle(theta, x, key), 0.0, 0, BUDGET, replications=RUNS
        ).solution

    return np.asarray(jax.jit(jax.jacfwd(solution))(theta))


if __name__ == "__main__":
    print("| Solution | Formula | Mean | Standard deviation |\n|---|---|---|---|")
    for name, (*case, expected) in CASES.items():
        found = derivatives(*case)
        print(f"| {name} | {expected:.3f} | {found.mean():.3f} | {found.std(ddof=1):.3f} |")
