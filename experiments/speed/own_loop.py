"""Each transform in a user's own jitted optax loop, beside the same arithmetic written by hand.

The hand-written steps of `same` keep compensated sums and watch for divergence, as sajax does.
Those of `bare` do neither.
"""

import jax
import jax.numpy as jnp
import optax

import sajax
from experiments.speed import baseline


def watch(figures, gradient):
    record, leaps, reference, streak = figures
    size = jnp.abs(gradient).sum()
    leapt = size > 10 * record
    reference = jnp.where(leapt & (leaps < 2), size, reference)
    streak = jnp.where(size > 30 * reference, streak + 1, 0)
    return jnp.stack([jnp.where(leapt, size, record), leaps + leapt, reference, streak])


def by_hand(method, dim, same):
    """A step on a dictionary, and its start."""
    gradient = {"spsa": baseline.spsa_gradient, "fabian": baseline.fabian_gradient}.get(
        method, lambda x, key, n: baseline.noisy_operator(x, key)
    )
    scale, exponent = {"spsa": (0.5 / dim, 0.602), "fabian": (1.0, 1.0)}.get(method, (0.5, 0.7))

    def add(carry, name, step):
        if same:
            step = step + carry[f"{name} residual"]
            carry[f"{name} residual"] = step - ((carry[name] + step) - carry[name])
        carry[name] = carry[name] + step

    def step(carry, key):
        carry, n = dict(carry), carry["count"] + 1.0
        if "mean" in carry:
            add(carry, "mean", (carry["x"] - carry["mean"]) / n)
        g = gradient(carry["x"], jax.random.fold_in(key, carry["count"]), n)
        add(carry, "x", -scale / n**exponent * g)
        if method == "project_box":
            carry["x"] = jnp.clip(carry["x"], -2, 2)
        if same:
            carry["watch"] = watch(carry["watch"], g)
        return carry | {"count": carry["count"] + 1}

    sums = ["x", "mean"] if method == "polyak_ruppert" else ["x"]
    start = {"count": jnp.zeros((), int)} | {name: jnp.ones(dim) for name in sums}
    if same:
        start |= {"watch": jnp.zeros(4)} | {f"{name} residual": jnp.zeros(dim) for name in sums}
    return step, start


def count(state):
    return optax.tree.get_all_with_path(state, "count")[0][1]


def with_sajax(method, dim):
    eta = sajax.power_schedule(0.5, 0.7)
    optimizer = {
        "robbins_monro": sajax.robbins_monro(eta),
        "polyak_ruppert": sajax.polyak_ruppert(eta, weighting="uniform"),
        "project_box": optax.chain(sajax.robbins_monro(eta), sajax.project_box(-2, 2)),
        "spsa": sajax.spsa(
            sajax.power_schedule(0.5 / dim, 0.602), sajax.power_schedule(0.3, 0.101)
        ),
        "fabian": sajax.fabian(1.0, pairs=2),
    }[method]

    def step(carry, key):
        x, state = carry
        if method in ("spsa", "fabian"):
            updates, state = optimizer.update(
                None, state, x, value_fn=baseline.noisy_value, key=key
            )
        else:
            gradient = baseline.noisy_operator(x, jax.random.fold_in(key, count(state)))
            updates, state = optimizer.update(gradient, state, x)
        return optax.apply_updates(x, updates), state

    x = jnp.ones(dim)
    return step, (x, optimizer.init(x))


def scanned(step, carry, steps):
    loop = jax.jit(
        lambda c, key: jax.lax.scan(lambda c, _: (step(c, key), None), c, length=steps)[0]
    )
    return lambda: loop(carry, jax.random.key(0))


def stepped(step, carry, steps):
    compiled, key = jax.jit(step), jax.random.key(0)

    def loop():
        state = carry
        for _ in range(steps):
            state = compiled(state, key)
        return state

    return loop


def least_seconds(calls, rounds=5):
    """Interleaved, and the least of each, since the machine's noise only ever adds time."""
    times = [[baseline.seconds(call, repeats=1) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def main():
    print("| Transform | Dimension | `scan`: same | bare | Python loop: same | bare |")
    print("|---" * 6 + "|")
    for method in ("robbins_monro", "polyak_ruppert", "project_box", "spsa", "fabian"):
        for dim in (10, 300 if method == "fabian" else 100_000):
            steps = [with_sajax(method, dim), *(by_hand(method, dim, c) for c in (True, False))]
            ratios = []
            for loop, length in ((scanned, 10_000), (stepped, 1_000)):
                ours, *others = least_seconds(
                    [loop(*s, length if dim == 10 else 50) for s in steps]
                )
                ratios += [f"{ours / other:.2f}×" for other in others]
            print(f"| `{method}` | {dim:,} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
