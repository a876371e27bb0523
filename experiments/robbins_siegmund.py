"""Along a convex run, V_k = ‖x_k - x*‖² converges, and Σ η_k ⟨A x_k, x_k - x*⟩ stays finite.

The proof of convergence rests on the balance E V_k = V_0 - 2 E Σ η ⟨A x, x - x*⟩ + E Σ η² ‖A_i x‖².
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import sajax
from experiments import figures
from sajax import analysis, plot, problems

STEPS, REPLICATIONS = 30_000, 128
STEP_SIZE = sajax.power_schedule(1.0, 0.75)


class Sums(NamedTuple):
    steps: jax.Array
    descent: jax.Array
    noise: jax.Array


def ledger(problem):
    """A chain member that adds up the two series, and leaves the observations as they are."""

    def init(params):
        return Sums(jnp.zeros((), jnp.int32), jnp.zeros(()), jnp.zeros(()))

    def update(observed, sums, params):
        step = STEP_SIZE(sums.steps)
        descent = step * jnp.sum(problem.mean_operator(params) * (params - problem.solution))
        noise = step**2 * jnp.sum(observed**2)
        return observed, Sums(sums.steps + 1, sums.descent + descent, sums.noise + noise)

    return optax.GradientTransformation(init, update)


def draw(result, distance):
    t, (_, sums) = result.trace.steps, result.trace.values
    with figures.figure("robbins_siegmund", columns=3, panel=(3.0, 2.9)) as (first, *others):
        plot.errors(distance, ax=first)
        first.legend(["mean", "80% of the runs"])
        first.set(xlabel="step $k$", ylabel="", title=r"$V_k = \Vert x_k - x^*\Vert^2$ converges")
        series = {
            r"$\sum \eta_j \langle A x_j, x_j - x^* \rangle$ is finite": sums.descent,
            r"$\sum \eta_j^2 \Vert A_{i(j)} x_j \Vert^2$ is finite": sums.noise,
        }
        for ax, (title, values) in zip(others, series.items(), strict=True):
            ax.plot(t, values[:10].T, color=figures.SKY, linewidth=0.6)[0].set_label("ten runs")
            ax.plot(t, values.mean(0), color=figures.BLUE, label=f"mean of {REPLICATIONS}")
            ax.set(xscale="log", xlabel="step $k$", title=title, ylim=(0, None))
        others[0].legend(loc="upper left")


def main():
    """Print the table and draw the figure."""
    print(f"Robbins–Siegmund, on logistic regression: means of {REPLICATIONS} replications")
    problem = problems.logistic_regression(dim=3, rows=100)
    result = sajax.run(
        optax.chain(ledger(problem), sajax.robbins_monro(STEP_SIZE)),
        problem.operator,
        problem.x0,
        jax.random.key(0),
        steps=STEPS,
        replications=REPLICATIONS,
        record=lambda params, state: (jnp.sum((params - problem.solution) ** 2), state[0]),
    )
    start = problem.squared_error(problem.x0)
    distance = analysis.curve(result, lambda record: record[0])
    descent = analysis.curve(result, lambda record: record[1].descent)
    noise = analysis.curve(result, lambda record: record[1].noise)
    balance = analysis.curve(result, lambda r: r[0] - start + 2 * r[1].descent - r[1].noise)
    columns = {
        "step": result.trace.steps,
        "V": distance.mean,
        "descent sum": descent.mean,
        "noise sum": noise.mean,
        "imbalance (0 in theory)": balance.mean,
        "its standard error": balance.standard_error,
    }
    shown = [result.trace.steps.tolist().index(step) for step in (10, 100, 1000, 10_000, STEPS)]
    print(analysis.Table({name: column[shown] for name, column in columns.items()}))
    print(f"Status: {result.message}")
    draw(result, distance)


if __name__ == "__main__":
    main()
