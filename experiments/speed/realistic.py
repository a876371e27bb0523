"""`run`, `jit(run)` and a plain loop beside hand-written JAX, on the oracles that users bring."""

import argparse

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax

import sajax
from experiments.speed import baseline, oracles, timing
from sajax.drivers.plan import trace_plan

WIDTH = 0.2


def spsa_gradient(value, x, key):
    sign_key, plus_key, minus_key = jax.random.split(key, 3)
    flat, unravel = jax.flatten_util.ravel_pytree(x)
    signs = jax.random.rademacher(sign_key, flat.shape, flat.dtype)
    above, below = unravel(flat + WIDTH * signs), unravel(flat - WIDTH * signs)
    return unravel((value(above, plus_key) - value(below, minus_key)) / (2 * WIDTH) * signs)


def observe(problem, x, key, count, batch, memory):
    """One step's gradient, and the oracle's next state."""
    arguments = [x, jax.random.fold_in(key, count), *([] if batch is None else [batch])]
    if problem.method == "spsa":
        return spsa_gradient(problem.oracle, *arguments), None
    if memory is None:
        return problem.oracle(*arguments), None
    return problem.oracle(*arguments, memory)


def by_hand(problem, replications, steps):
    """optax in a `scan` under `jit`, with `vmap` only if there are replications."""
    optimizer = optax.sgd(lambda count: problem.gain / (count + 1.0) ** 0.6)
    optimizer = optax.adam(problem.gain) if problem.method == "adam" else optimizer

    def replicate(key, data):
        def step(carry, inputs):
            (x, state, mean, memory), (count, batch) = carry, inputs
            gradient, memory = observe(problem, x, key, count, batch, memory)
            if problem.method == "averaged":
                mean = jax.tree.map(lambda mean, x: mean + (x - mean) / (count + 1), mean, x)
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(x, updates), state, mean, memory), None

        start = problem.start, optimizer.init(problem.start), problem.start, problem.state
        (x, _, mean, _), _ = jax.lax.scan(step, start, (jnp.arange(steps), data))
        return mean if problem.method == "averaged" else x

    return baseline.replicated(replicate, replications)


def method_for(problem):
    gain = sajax.power_schedule(problem.gain, 0.6)
    return {
        "averaged": sajax.polyak_ruppert(gain, weighting="uniform"),
        "adam": optax.adam(problem.gain),
        "spsa": sajax.spsa(gain, WIDTH),
    }[problem.method]


def in_a_scan(optimizer, problem, replications, steps):
    """A transform in the user's own loop, which gets nothing from the engine."""
    keyword = trace_plan(optimizer, problem.start).keyword

    def replicate(key, data):
        def step(carry, inputs):
            (x, state, memory), (count, batch) = carry, inputs
            if keyword is None:
                observed, memory = observe(problem, x, key, count, batch, memory)
                updates, state = optimizer.update(observed, state, x)
            else:
                updates, state = optimizer.update(
                    None, state, x, key=key, **{keyword: problem.oracle}
                )
            return (optax.apply_updates(x, updates), state, memory), None

        start = problem.start, optimizer.init(problem.start), problem.state
        (x, state, _), _ = jax.lax.scan(step, start, (jnp.arange(steps), data))
        return x, state

    return baseline.replicated(replicate, replications)


def with_sajax(problem, replications, steps):
    optimizer = method_for(problem)
    options = {"steps": steps, "oracle_state": problem.state, "progress": False}
    options["replications"] = None if replications == 1 else replications

    def call(key, data):
        result = sajax.run(optimizer, problem.oracle, problem.start, key, data=data, **options)
        return result.solution

    return call


def measure(problem, replications, steps, options):
    """The first and the warm times: by hand, of `run`, and perhaps of the other drivers."""
    key, data = jax.random.key(0), problem.data and problem.data(steps)
    ours = with_sajax(problem, replications, steps)
    functions = [by_hand(problem, replications, steps), ours]
    if options.drivers:
        functions += [jax.jit(ours), in_a_scan(method_for(problem), problem, replications, steps)]
    return timing.first_and_warm([lambda f=f: f(key, data) for f in functions], options.clock)


def report(cells, options):
    titles = "Oracle", "Replications", "Steps", "By hand", "`run`", "Speed-up", "First result"
    # The title of each further column, and the call with which it is compared.
    others = [("`jit(run)` over `run`", 1), ("Own loop over by hand", 0)] * options.drivers
    block = "drivers" if options.drivers else "unseen" if options.unseen else "tuned"
    table = timing.Table(block, options, *titles, *(title for title, _ in others))
    ratios = []
    for name, (make, sizes) in cells.items():
        for replications, steps in sizes.items():
            if not timing.is_chosen(f"{name}/{replications}/", options):
                continue
            first, warm = measure(make(), replications, steps, options)
            more = [time / warm[base] for time, (_, base) in zip(warm[2:], others, strict=True)]
            ratios.append([warm[0] / warm[1], *more])
            figures = *timing.compared(first, warm), *map("{:.1f}×".format, more)
            table.row(name, f"{replications}", f"{steps:,}", *figures)
    table.finish(dict(zip(["Speed-up", *dict(others)], np.transpose(ratios), strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only these cells, such as logistic or /1/")
    parser.add_argument("--unseen", action="store_true", help="the oracles that were held out")
    parser.add_argument("--drivers", action="store_true", help="also `jit(run)` and a plain loop")
    options = timing.parse(parser)
    report(oracles.UNSEEN if options.unseen else oracles.TUNED, options)


if __name__ == "__main__":
    main()
