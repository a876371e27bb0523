"""The time for an observation: each method on a JAX oracle, in a small and a large problem.

It needs the peers of experiments/peers.txt. The oracle's own time is included. One replication.
"""

import functools
import time
import warnings

import jax
import numpy as np
import optax
from evosax.algorithms import Open_ES

import sajax
from experiments.speed import baseline
from sajax.drivers.plan import trace_plan

KEY = jax.random.key(0)
BUDGETS = {10: 50_000, 1_000: 6_000}
ETA = sajax.power_schedule(1e-3, 0.6)
KERNEL = sajax.finite_difference(sajax.sphere(), sajax.smoothing_kernel(3), 0.3)
OPERATOR_METHODS = {
    "robbins_monro": sajax.robbins_monro(ETA),
    "polyak_ruppert": sajax.polyak_ruppert(ETA),
    "polyak_ruppert, intervals": sajax.polyak_ruppert(ETA, "uniform", intervals=True),
    "kesten": sajax.kesten(ETA),
    "proximal_gradient": sajax.proximal_gradient(ETA, sajax.prox_l1(0.1)),
    "extragradient": sajax.extragradient(ETA),
    "implicit_least_squares": sajax.implicit_least_squares(ETA),
    "implicit_sgd": sajax.implicit_sgd(ETA),
}
VALUE_METHODS = {
    "kiefer_wolfowitz": sajax.kiefer_wolfowitz(ETA, 0.3),
    "fabian, 2 pairs": sajax.fabian(0.1, pairs=2),
    "fabian, growing": sajax.fabian(0.1),
    "spsa": sajax.spsa(ETA, 0.3),
    "spsa, bounds": sajax.spsa(ETA, 0.3, bounds=(-2, 2)),
    "kernel of order 3 + adam": sajax.zeroth_order(KERNEL, optax.adam(1e-3)),
    "second_order_spsa": sajax.second_order_spsa(ETA, 0.3),
    "adaptive": sajax.adaptive(),
}


def through_run(optimizer, oracle, x, budget):
    def call(x):
        return sajax.run(optimizer, oracle, x, KEY, budget=budget, progress=False)

    return call


def through_jit(*args):
    return jax.jit(through_run(*args))


def through_scan(optimizer, oracle, x, budget):
    plan = trace_plan(optimizer, x)
    steps = plan.steps_within(budget)

    def step(carry, key):
        x, state = carry
        if plan.keyword is None:
            updates, state = optimizer.update(oracle(x, key), state, x)
        else:
            updates, state = optimizer.update(None, state, x, key=key, **{plan.keyword: oracle})
        return (optax.apply_updates(x, updates), state), None

    return jax.jit(
        lambda x: jax.lax.scan(step, (x, optimizer.init(x)), jax.random.split(KEY, steps))[0]
    )


def evosax_es(x, budget):
    strategy = Open_ES(population_size=16, solution=x, use_antithetic_sampling=True)
    settings = strategy.default_params

    def generation(state, key):
        ask_key, noise_key, tell_key = jax.random.split(key, 3)
        points, state = strategy.ask(ask_key, state, settings)
        values = jax.vmap(baseline.noisy_value)(points, jax.random.split(noise_key, 16))
        return strategy.tell(tell_key, points, values, state, settings)[0], None

    keys = jax.random.split(KEY, budget // 16)
    return jax.jit(lambda x: jax.lax.scan(generation, strategy.init(KEY, x, settings), keys)[0])


def cell(call, x, observations):
    """Microseconds an observation, and in brackets the seconds that the first call adds."""
    began = time.perf_counter()
    jax.block_until_ready(call(x))
    first, warm = time.perf_counter() - began, baseline.seconds(functools.partial(call, x), 1)
    return f"{1e6 * warm / observations:.2f} ({max(first - warm, 0):.1f})"


def row(optimizer, oracle, x):
    cells = []
    for driver in (through_scan, through_run, through_jit):
        budget = BUDGETS[x.size]
        if optimizer is VALUE_METHODS["second_order_spsa"] and x.size > 100:
            budget = 20  # Each step decomposes the Hessian.
        try:
            plan = trace_plan(optimizer, x)
            spent = plan.observations(plan.steps_within(budget))
            cells.append(cell(driver(optimizer, oracle, x, budget), x, spent))
        except ValueError:
            cells.append("refused")
    return cells


def main():
    warnings.simplefilter("ignore")  # The peers' advice on tuning.
    for dim, budget in BUDGETS.items():
        x = np.ones(dim, np.float32)
        print(f"\n| {dim:,} dimensions | Own `scan` | `run` | `jit(run)` |")
        print("|---" * 4 + "|")
        for methods, oracle in (
            (OPERATOR_METHODS, baseline.noisy_operator),
            (VALUE_METHODS, baseline.noisy_value),
        ):
            for name, optimizer in methods.items():
                print(f"| {name} | {' | '.join(row(optimizer, oracle, x))} |", flush=True)
        print(f"| evosax antithetic ES | {cell(evosax_es(x, budget), x, budget)} | | |")


if __name__ == "__main__":
    main()
