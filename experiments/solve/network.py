"""`adaptive_gradient` beside optax's optimizers, in one ordinary loop, on a small network.

python -m experiments.solve.network
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import datasets

import sajax

STEPS, BATCH, SEEDS, WIDTHS = 3000, 32, 3, (64, 64, 64, 10)


def digits(scale):
    """scikit-learn's 8 × 8 digits: 1,400 to train on, and 397 held out."""
    images, labels = datasets.load_digits(return_X_y=True)
    order = np.random.RandomState(0).permutation(len(labels))
    data = jnp.asarray(scale * images[order], jnp.float32), jnp.asarray(labels[order])
    return [column[:1400] for column in data], [column[1400:] for column in data]


def start(key):
    shapes = zip(jax.random.split(key, 3), WIDTHS[:-1], WIDTHS[1:], strict=True)
    return [(jax.random.normal(k, (m, n)) / m**0.5, jnp.zeros(n)) for k, m, n in shapes]


def logits(params, x):
    for weights, bias in params[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ params[-1][0] + params[-1][1]


def loss(params, images, labels):
    """Cross-entropy with a little weight decay, so that there is a minimum to find."""
    fit = optax.softmax_cross_entropy_with_integer_labels(logits(params, images), labels).mean()
    return fit + 5e-4 * optax.tree.norm(params, squared=True)


def train(optimizer, answer, data, held_out, key):
    def step(carry, key):
        params, state = carry
        rows = jax.random.randint(key, (BATCH,), 0, len(data[1]))
        gradient = jax.grad(loss)(params, data[0][rows], data[1][rows])
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    params = start(key)
    keys = jax.random.split(jax.random.fold_in(key, 1), STEPS)
    (params, state), _ = jax.lax.scan(step, (params, optimizer.init(params)), keys)
    params = answer(state, params)
    return loss(params, *data), jnp.mean(logits(params, held_out[0]).argmax(1) == held_out[1])


def contenders():
    def last(state, params):
        return params

    contrib, decay = optax.contrib, optax.cosine_decay_schedule
    yield "sajax.adaptive_gradient", sajax.adaptive_gradient(), sajax.solution
    yield "sajax.adaptive_gradient, last iterate", sajax.adaptive_gradient(), last
    yield "Adam, 0.001", optax.adam(1e-3), last
    for rate in (1e-3, 1e-2):
        yield f"Adam, {rate} with cosine decay", optax.adam(decay(rate, STEPS)), last
    yield "Prodigy, with cosine decay", contrib.prodigy(decay(1.0, STEPS)), last
    for rate in (2.5e-3, 2.5e-2):
        free = contrib.schedule_free_adamw(rate, warmup_steps=100)
        yield f"Schedule-free AdamW, {rate}", free, contrib.schedule_free_eval_params


def row(optimizer, answer):
    run = jax.jit(lambda *args: train(optimizer, answer, *args))
    for scale in (1 / 16, 1):
        results = [run(*digits(scale), jax.random.key(seed)) for seed in range(SEEDS)]
        objective, accuracy = np.median(results, 0)
        yield f"{objective:.4f} | {accuracy:.1%}"


if __name__ == "__main__":
    print("| Optimizer | Pixels in [0, 1]: loss | accuracy | In [0, 16]: loss | accuracy |")
    print("|---|---|---|---|---|")
    for name, *contender in contenders():
        print(f"| {name} | {' | '.join(row(*contender))} |", flush=True)
