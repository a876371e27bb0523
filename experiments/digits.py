"""A Flax network with dropout and batch normalisation learns the digits, without gradients.

Its optax loop changes in one line. It also learns from its error rate, which has no gradient.
"""

import functools

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import sajax

DIRECTIONS, BATCH = 32, 128
ESTIMATOR = sajax.finite_difference(sajax.random_signs(DIRECTIONS), sajax.central(), 0.05)


def network():
    rngs = nnx.Rngs(0)
    first, last = nnx.Linear(64, 16, rngs=rngs), nnx.Linear(16, 10, rngs=rngs)
    between = nnx.BatchNorm(16, rngs=rngs), jnp.tanh, nnx.Dropout(0.1, rngs=rngs)
    return nnx.Sequential(first, *between, last)


def cross_entropy(model, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()


def error_rate(model, images, labels):
    return jnp.mean(model(images).argmax(-1) != labels)


@functools.partial(nnx.jit, static_argnums=0)
def with_gradients(loss, model, optimizer, images, labels):
    value, grads = nnx.value_and_grad(loss)(model, images, labels)
    optimizer.update(model, grads)
    return value


@functools.partial(nnx.jit, static_argnums=0)
def without_gradients(loss, model, optimizer, images, labels):
    estimate = sajax.nnx.value_and_grad(loss, ESTIMATOR)
    value, grads = estimate(model, images, labels, key=0, step=optimizer.step)
    optimizer.update(model, grads)
    return value


def train(step, loss, steps):
    """The trained model, and its accuracy on images that it has not seen."""
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images / 8 - 0.6, labels, test_size=0.25, random_state=0)
    train_images, test_images, train_labels, test_labels = map(jax.device_get, parts)
    model = network()
    optimizer = nnx.Optimizer(
        model, optax.adam(optax.cosine_decay_schedule(0.02, steps)), wrt=nnx.Param
    )
    for rows in jax.device_get(
        jax.random.randint(jax.random.key(0), (steps, BATCH), 0, len(train_labels))
    ):
        step(loss, model, optimizer, train_images[rows], train_labels[rows])
    model.eval()
    return model, 1 - error_rate(model, test_images, test_labels)


def main():
    print("| Trained | On | Test accuracy |\n|---|---|---|")
    cases = [(with_gradients, cross_entropy), (without_gradients, cross_entropy)]
    for step, loss in [*cases, (without_gradients, error_rate)]:
        _, accuracy = train(step, loss, steps=1500)
        print(
            f"| {step.__name__} | {loss.__name__} | {accuracy:.1%} |".replace("_", " "), flush=True
        )


if __name__ == "__main__":
    main()
