"""optax's optimizers on the first set, each with the best of four tail averages in hindsight.

python -m experiments.solve.peers
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import stats

from experiments.solve.__main__ import BUDGETS, CAP
from experiments.solve.sets import first

RUNS, GAINS = 33, np.logspace(-5, 3, 13)


def outputs(optimizer, problem, n):
    """The last iterate, and the means of the last 50%, 90% and 98% of them, for each run."""
    starts = jnp.array([[n - 1], [n // 2], [n // 10], [n // 50]])

    def one(key):
        def step(carry, i):
            x, state, tails = carry
            gradient = problem.oracle(x, jax.random.fold_in(key, i))
            updates, state = optimizer.update(gradient, state, x)
            x = optax.apply_updates(x, updates)
            return (x, state, tails + (i >= starts) * x / (n - starts)), None

        x0 = jnp.asarray(problem.x0)
        return jax.lax.scan(step, (x0, optimizer.init(x0), 0.0 * starts * x0), jnp.arange(n))[0][2]

    return jax.vmap(one, out_axes=1)(jax.random.split(jax.random.key(0), RUNS))


def scores(problem, n):
    contrib, decay = optax.contrib, optax.cosine_decay_schedule(1.0, n)
    free = {
        "DoG": contrib.dog(),
        "DoWG": contrib.dowg(),
        "Prodigy": contrib.prodigy(decay),
        "D-Adapt AdamW": contrib.dadapt_adamw(decay),
        "COCOB": contrib.cocob(),
    }
    tuned = {
        "SGD, tuned": lambda gain: optax.sgd(lambda i: gain * (i + 10.0) ** -0.55),
        "Adam, tuned": lambda gain: optax.adam(lambda i: gain * (1 - i / n)),
    }

    def best(candidates):
        return min(CAP, *(problem.inefficiency(x, n) for x in candidates))

    row = {name: best(outputs(optimizer, problem, n)) for name, optimizer in free.items()}
    for name, make in tuned.items():
        means = jax.vmap(lambda gain, make=make: outputs(make(gain), problem, n))(GAINS)
        row[name] = best(means.reshape(-1, *means.shape[2:]))
    row["The best of the five untuned in each cell"] = min(row[name] for name in free)
    row["The better of the two tuned in each cell"] = min(row[name] for name in tuned)
    return row


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    problems = first().values()
    columns = [[scores(problem, n) for problem in problems] for n in BUDGETS]
    print("| Optimizer | 3,000 | 50,000 |\n|---|---|---|")
    for name in columns[0][0]:
        small, large = (stats.gmean([row[name] for row in rows]) for rows in columns)
        print(f"| {name} | {small:.2g} | {large:.2g} |")
