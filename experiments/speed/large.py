"""Time and memory of one step on large models. Memory is XLA's own plan for the compiled step."""

import jax
import jax.numpy as jnp
import optax

import sajax
from experiments.speed import baseline


def sajax_step(optimizer):
    def step(x, state, key):
        updates, state = optimizer.update(None, state, x, value_fn=baseline.noisy_value, key=key)
        return optax.apply_updates(x, updates), state

    return step


def hand_step(x, n, key):
    return x - 1e-8 * baseline.spsa_gradient(x, key, n), n + 1


def peak_bytes(step, args, **options):
    plan = jax.jit(step, **options).lower(*args).compile().memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return held + plan.temp_size_in_bytes


def report(name, step, x, state, hand_seconds=None):
    args, compiled = (x, state, jax.random.key(0)), jax.jit(step)
    seconds = baseline.seconds(lambda: compiled(*args))
    kept, donated = (peak_bytes(step, args, donate_argnums=d) / x.nbytes for d in ((), (0, 1)))
    ratio = f"{seconds / hand_seconds:.2f}×" if hand_seconds else ""
    print(
        f"| {name} | {x.size:,} | {seconds:.3f} s | {ratio} | {kept:.1f}× | {donated:.1f}× |",
        flush=True,
    )
    return seconds


def main():
    print("| Step | Parameters | Time | Of the hand-written | Peak memory | With donation |")
    print("|---" * 6 + "|")
    x = jnp.ones(10**7)
    hand = report("SPSA by hand", hand_step, x, jnp.ones(()))
    for directions in (1, 16):
        optimizer = sajax.spsa(1e-8, 0.3, directions=directions)
        name = f"`spsa`, {directions} direction" + "s" * (directions > 1)
        report(name, sajax_step(optimizer), x, optimizer.init(x), hand * directions)
    optimizer = sajax.fabian(1.0, pairs=2)
    for x in (jnp.ones(1_000), jnp.ones(10_000)):
        report("`fabian`, 2 pairs", sajax_step(optimizer), x, optimizer.init(x))


if __name__ == "__main__":
    main()
