"""Parameters that the user has sharded, on four CPU devices in a process of their own."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import sajax

KEY = jax.random.key(0)


def value(params, key):
    return jnp.sum((params["w"] - 1) ** 2) + params["b"] ** 2 + 0.1 * jax.random.normal(key)


def one_step(optimizer, params):
    @jax.jit
    def step(params, state):
        gradient = jax.grad(value)(params, KEY)
        return optimizer.update(gradient, state, params, value_fn=value, key=KEY)

    return step(params, optimizer.init(params))


def check(optimizer, axis_type):
    params = {"w": jnp.linspace(0, 1, 128).reshape(8, 16), "b": jnp.ones(())}
    expected, _ = one_step(optimizer, params)
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,))
    rows = NamedSharding(mesh, PartitionSpec("rows"))
    sharded = jax.device_put(params, {"w": rows, "b": NamedSharding(mesh, PartitionSpec())})
    with jax.set_mesh(mesh):
        updates, state = one_step(optimizer, sharded)
        result = sajax.run(optimizer, oracle_of(optimizer), sharded, KEY, steps=1)
    np.testing.assert_allclose(updates["w"], expected["w"], rtol=1e-3, atol=1e-5)
    like_w = [leaf for leaf in jax.tree.leaves((updates, state, result.params)) if leaf.ndim == 2]
    assert len(like_w) >= 3
    assert all(leaf.sharding.is_equivalent_to(rows, 2) for leaf in like_w)


def oracle_of(optimizer):
    return value if sajax.count_observations(optimizer, 0.0, 1) > 1 else jax.grad(value)


def test_sharded_parameters_stay_sharded():
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, __file__], env=settings, check=True)


if __name__ == "__main__":
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        check(optax.chain(sajax.polyak_ruppert(0.1), sajax.project_box(0, 2)), axis_type)
        check(sajax.spsa(0.01, 0.1, directions=2, bounds=(0, 2)), axis_type)
        check(sajax.fabian(0.1, pairs=2), axis_type)
