"""Fabian's gain and width, learnt by gradient descent through whole runs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import sajax
from experiments import figures

BUDGET, ITERATIONS = 1_200, 120


def log_error(log_scales, key, problem, replications):
    gain, width = jnp.exp(log_scales)
    method = sajax.fabian(gain, width, pairs=2)
    options = {"budget": BUDGET, "replications": replications, "marks": 0}
    result = sajax.run(method, problem.value, problem.x0, key, **options)
    return jnp.log10(jnp.mean((result.solution - problem.solution) ** 2))


def learn(problem):
    """The path of (gain, width). Every iteration sees fresh noise."""
    adam = optax.adam(optax.cosine_decay_schedule(0.15, ITERATIONS))

    def step(carry, key):
        log_scales, state = carry
        updates, state = adam.update(jax.grad(log_error)(log_scales, key, problem, 128), state)
        return (optax.apply_updates(log_scales, updates), state), jnp.exp(log_scales)

    start, keys = jnp.log(jnp.array([0.4, 0.2])), jax.random.split(jax.random.key(0), ITERATIONS)
    return np.asarray(jax.lax.scan(step, (start, adam.init(start)), keys)[1])


def main():
    problem = sajax.problems.suite()["skewed-1"]
    path = learn(problem)

    def score(scales):  # On noise that the descent has not seen.
        return jax.vmap(lambda s: log_error(jnp.log(s), jax.random.key(1), problem, 512))(scales)

    grid = np.stack(np.meshgrid(np.geomspace(0.3, 6, 21), np.geomspace(0.15, 8, 21)), axis=-1)
    errors = np.asarray(score(grid.reshape(-1, 2))).reshape(grid.shape[:2])
    best = grid.reshape(-1, 2)[errors.argmin()]
    rows = {"start": path[0], "a = c = 1": np.ones(2), "learnt": path[-1], "best of 441": best}
    print("| | Gain a | Width c | MSE |\n|---|---|---|---|")
    for (name, (gain, width)), error in zip(
        rows.items(), score(np.stack([*rows.values()])), strict=True
    ):
        print(f"| {name} | {gain:.2f} | {width:.2f} | {10**error:.1e} |")

    with figures.figure("learned_gains") as ax:
        shading = ax.contourf(grid[..., 0], grid[..., 1], errors, levels=12, cmap="Blues")
        ax.figure.colorbar(shading, label="log₁₀ mean squared error")
        ax.plot(*path.T, ".-", color=figures.RED, markersize=3, label="gradient descent")
        ax.plot(*path[-1], "*", color="black", markersize=9, label="learnt")
        ax.set(xscale="log", yscale="log", xlabel="gain a", ylabel="width c")
        ax.minorticks_off()
        for axis, ticks in ((ax.xaxis, [0.5, 1, 2, 4]), (ax.yaxis, [0.25, 0.5, 1, 2, 4, 8])):
            axis.set_ticks(ticks, labels=map(str, ticks))
        ax.set_title(f"Two pairs, {BUDGET:,} observations")
        ax.legend(loc="lower right")


if __name__ == "__main__":
    main()
