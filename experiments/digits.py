"""A Flax network learns scikit-learn's digits from its error rate alone, which has no gradient."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import sajax

STEPS, DIRECTIONS, BATCH = 1_500, 32, 256


def error_rate(model, images, labels):
    return jnp.mean(model(images).argmax(-1) != labels)


@nnx.jit
def train_step(model, optimizer, images, labels, key):
    graph = nnx.graphdef(model)

    def value(params, key, rows):
        return error_rate(nnx.merge(graph, params), images[rows], labels[rows])

    batch_key, method_key = jax.random.split(key)
    rows = jax.random.randint(batch_key, (BATCH,), 0, len(labels))
    optimizer.update(model, None, value_fn=value, key=method_key, rows=rows)


def main():
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images / 8 - 0.6, labels, test_size=0.25, random_state=0)
    train_images, test_images, train_labels, test_labels = map(jnp.asarray, parts)
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(64, 16, rngs=rngs), jnp.tanh, nnx.Linear(16, 10, rngs=rngs))
    estimator = sajax.finite_difference(sajax.random_signs(DIRECTIONS), sajax.central(), 0.05)
    method = sajax.zeroth_order(estimator, optax.adam(optax.cosine_decay_schedule(0.02, STEPS)))
    optimizer = nnx.Optimizer(model, method, wrt=nnx.Param)

    print("| Steps | Observations | Training accuracy | Test accuracy |\n|---|---|---|---|")
    for step in range(STEPS + 1):
        if step % 500 == 0:
            train = 1 - error_rate(model, train_images, train_labels)
            test = 1 - error_rate(model, test_images, test_labels)
            print(
                f"| {step:,} | {2 * DIRECTIONS * step:,} | {train:.1%} | {test:.1%} |", flush=True
            )
        key = jax.random.fold_in(jax.random.key(0), step)
        train_step(model, optimizer, train_images, train_labels, key)


if __name__ == "__main__":
    main()
