"""sajax inside other libraries, as their users would write it."""

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from flax import serialization
from flax.training.train_state import TrainState
from numpyro.infer import SVI, Trace_ELBO

import sajax

pytestmark = pytest.mark.usefixtures("lenient")

KEY = jax.random.key(0)
INPUTS = np.random.default_rng(0).standard_normal((64, 2)).astype(np.float32)
TARGETS = INPUTS @ np.array([[1.0], [-2.0]], np.float32) + 0.5
STEPS = 150
ORDERS = pytest.mark.parametrize("order", ["first", "zeroth"])


def optimizer_of(order):
    if order == "first":
        return sajax.polyak_ruppert(0.1)
    return optax.chain(sajax.spsa(0.05, 0.1), sajax.average())


def loss_of(predictions):
    return jnp.mean((predictions - TARGETS) ** 2)


def check_training(fresh, step, loss, save, restore):
    """It fits the line, and a state saved halfway goes on exactly as the original does."""

    def train(trainer, steps):
        for _ in range(steps):
            trainer = step(trainer)
        return trainer

    halfway = train(fresh(), 10)
    restored = restore(fresh(), save(halfway))
    assert loss(restored) > 1e-3
    original, copy = train(halfway, STEPS), train(restored, STEPS)
    assert loss(original) < 1e-4
    assert save(original) == save(copy)


@ORDERS
def test_flax_nnx_optimizer(order):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It can lag behind the newest JAX.
    transform = optimizer_of(order)

    def fresh():
        model = nnx.Linear(2, 1, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, transform, wrt=nnx.Param)

    @nnx.jit
    def update(model, optimizer):
        graph, params = nnx.split(model)

        def value(params, key):
            return loss_of(nnx.merge(graph, params)(INPUTS))

        gradient = jax.grad(value)(params, KEY) if order == "first" else None
        optimizer.update(model, gradient, value_fn=value, key=KEY)

    def step(trainer):
        update(*trainer)
        return trainer

    def save(trainer):
        return serialization.to_bytes(nnx.to_pure_dict(nnx.state(trainer)))

    def restore(trainer, stored):
        state = nnx.state(trainer)
        nnx.replace_by_pure_dict(state, serialization.from_bytes(nnx.to_pure_dict(state), stored))
        nnx.update(trainer, state)
        return trainer

    check_training(fresh, step, lambda trainer: loss_of(trainer[0](INPUTS)), save, restore)


@ORDERS
def test_flax_train_state(order):
    model, transform = nn.Dense(1), sajax.polyak_ruppert(0.05)
    estimator = sajax.finite_difference(sajax.random_signs(), sajax.central(), 0.1)

    def value(params, key=None):
        return loss_of(model.apply(params, INPUTS))

    def fresh():
        return TrainState.create(apply_fn=model.apply, params=model.init(KEY, INPUTS), tx=transform)

    @jax.jit
    def step(state):
        if order == "first":
            return state.apply_gradients(grads=jax.grad(value)(state.params))
        return state.apply_gradients(
            grads=sajax.grad(value, estimator)(state.params, KEY, state.step)
        )

    save, restore = serialization.to_bytes, serialization.from_bytes
    check_training(fresh, step, lambda state: value(state.params), save, restore)


@ORDERS
def test_equinox_model(order, tmp_path):
    transform, path = optimizer_of(order), tmp_path / "trainer.eqx"

    def fresh():
        model = eqx.nn.MLP(2, 1, width_size=1, depth=0, key=KEY)
        return model, transform.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(trainer):
        params, rest = eqx.partition(trainer[0], eqx.is_array)

        def value(params, key):
            return loss_of(jax.vmap(eqx.combine(params, rest))(INPUTS))

        gradient = jax.grad(value)(params, KEY) if order == "first" else None
        updates, state = transform.update(gradient, trainer[1], params, value_fn=value, key=KEY)
        return eqx.apply_updates(trainer[0], updates), state

    def save(trainer):
        eqx.tree_serialise_leaves(path, trainer)
        return path.read_bytes()

    def restore(trainer, stored):
        path.write_bytes(stored)
        return eqx.tree_deserialise_leaves(path, trainer)

    check_training(
        fresh, step, lambda trainer: loss_of(jax.vmap(trainer[0])(INPUTS)), save, restore
    )


def test_an_objective_that_solves_an_sde():
    # Euler's steps on dy = (level - y) dt + 0.1 dW give E y(1) = level (1 - 0.9^10).
    def miss(level, key):
        path = diffrax.UnsafeBrownianPath((), key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, args: level - y),
            diffrax.ControlTerm(lambda t, y, args: 0.1, path),
        )
        options = {"adjoint": diffrax.ForwardMode(), "max_steps": 16}
        solved = diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, 1.0, 0.1, 0.0, **options)
        return (solved.ys[0] - 1) ** 2

    optimizer = sajax.kiefer_wolfowitz(sajax.power_schedule(1.2, 1.0), 0.5, common_noise=True)
    levels = np.asarray(sajax.run(optimizer, miss, 0.0, KEY, steps=300, replications=32).solution)
    assert abs(levels.mean() - 1 / (1 - 0.9**10)) < 4 * levels.std() / np.sqrt(32) < 0.01


def test_an_average_inside_numpyro_svi():
    data = np.random.default_rng(1).normal(2.0, 1.0, 9)

    def model():
        mean = numpyro.sample("mean", dist.Normal(0.0, 1.0))
        numpyro.sample("data", dist.Normal(mean, 1.0), obs=data)

    def guide():
        numpyro.sample("mean", dist.Normal(numpyro.param("loc", 0.0), 10**-0.5))

    optimizer = optax.chain(optax.adam(0.05), sajax.average(start=200))
    fit = SVI(model, guide, optimizer, Trace_ELBO()).run(KEY, 4200, progress_bar=False)
    # The posterior mean is Σ data / 10, and the average's standard error 10^-0.5 / √4000.
    averaged = sajax.averaged_params(fit.state)["loc"]
    assert averaged == pytest.approx(data.sum() / 10, abs=4 * 10**-0.5 / 4000**0.5)
