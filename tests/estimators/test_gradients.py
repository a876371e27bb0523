"""The value and the auxiliary output come with the gradient, and cost no further call."""

import jax
import jax.numpy as jnp
import pytest

import sajax


def loss(x, key, shift=0.0):
    return jnp.sum((x - shift) ** 2), {"point": x, "count": jnp.int32(7)}


def test_value_and_grad_gives_the_means_over_its_probes():
    calls = []

    def counted(x, key, shift):
        jax.debug.callback(calls.append, x)
        return loss(x, key, shift)

    estimator = sajax.finite_difference(sajax.coordinates(), sajax.central(), 0.5)
    both = jax.jit(sajax.value_and_grad(counted, estimator, has_aux=True))
    (value, aux), slope = both(jnp.array([2.0, 4.0]), jax.random.key(0), 0, 1.0)
    jax.effects_barrier()
    assert (value, slope.tolist(), len(calls)) == (10 + 0.5**2, [2, 6], 4)
    assert (aux["point"].tolist(), aux["count"]) == ([2, 4], 7)


@pytest.mark.parametrize("optimizer", [sajax.spsa(0.1, 1e-2), sajax.fabian(0.1, 1e-2)])
def test_a_method_for_values_shows_its_loss_under_jit(optimizer):
    @jax.jit
    def step(x):
        observed = sajax.Observed(loss, has_aux=True)
        optimizer.update(None, optimizer.init(x), x, value_fn=observed, key=0, shift=1.0)
        return observed.value, observed.aux["point"]

    assert list(map(float, step(3.0))) == pytest.approx([4, 3], abs=1e-3)


def test_each_leaf_takes_its_own_step_size():
    sizes = {"slow": sajax.power_schedule(1.0, 1.0), "fast": 0.25}
    optimizer, ones = sajax.robbins_monro(sizes), {"slow": 1.0, "fast": (1.0, 1.0)}
    _, state = optimizer.update(ones, optimizer.init(ones), ones)
    moves, _ = optimizer.update(ones, state, ones)
    assert jax.tree.map(float, moves) == {"slow": -0.5, "fast": (-0.25, -0.25)}
    with pytest.raises(ValueError, match="`step_size` must be one value, or a pytree like"):
        optimizer.update(1.0, optimizer.init(1.0))
