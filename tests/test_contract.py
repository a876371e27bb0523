"""What every method in the catalogue promises. One compiled step serves most of the checks."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sajax
from sajax.core import compiling
from tests.catalogue import ADAPTIVE, LINEAR, METHODS, NEWTON, VALUE_METHODS

STEPS, DIM, GAIN = 4, 3, 0.1
BOUNDS = (-0.7, 1.1)
UNTUNED = [ADAPTIVE, NEWTON, LINEAR]
ALL = [*METHODS, *UNTUNED]
every_method = pytest.mark.parametrize("method", ALL, ids=str)
every_value_method = pytest.mark.parametrize("method", [*VALUE_METHODS, ADAPTIVE], ids=str)


def start():
    return {"a": jnp.array([1.0, -0.5]), "b": (jnp.array(1.1, float), None)}


def mixed():
    narrow, empty = jnp.ones((2, 2), jnp.bfloat16), jnp.zeros(0)
    return {"narrow": narrow, "single": jnp.float32(1), "default": jnp.ones(2), "empty": empty}


def flat(params):
    return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(params)])


def bowl(params):
    return jnp.sum((flat(params) - 0.25) ** 2) / 2


def noise_free(method):
    def value(params, key):
        return bowl(params)

    return value if method.keyword == "value_fn" else jax.grad(value)


def noisy(method, log=None):
    def value(params, key):
        if log is not None:
            jax.debug.callback(log, flat(params), jax.random.key_data(key))
        # No parabola, on which an adaptive method would have only rounding errors to learn from.
        return bowl(params) + 0.03 * jax.random.uniform(key) * jnp.sin(3 * flat(params)).sum()

    return value if method.keyword == "value_fn" else jax.grad(value)


def build(method, gain=GAIN, **options):
    bounds = {"bounds": BOUNDS} if "bounds" in method.options else {}
    return method.build(gain, **bounds, **options)


def step(method, oracle, optimizer, params, state, key, count, **extra):
    """A user's own step, with the method inside one of optax's chains."""
    chained = optax.chain(optimizer, optax.identity())
    if method.keyword is None:
        updates, extra = oracle(params, jax.random.fold_in(key, count)), {}
    else:
        updates, extra = None, {method.keyword: oracle, "key": key, **extra}
    updates, (state, _) = chained.update(updates, (state, optax.EmptyState()), params, **extra)
    return optax.apply_updates(params, updates), state


class Loop:
    """A plain loop round a jitted step, which logs the oracle's calls and its own traces."""

    def __init__(self, method):
        self.calls, self.traces = [], 0
        oracle = noisy(method, lambda x, key: self.calls.append((np.array(x), tuple(key.tolist()))))

        def counted(*args):
            self.traces += 1
            return step(method, oracle, *args)

        self.step = jax.jit(counted, compiler_options=compiling.cpu_options())

    def __call__(self, optimizer, key):
        self.calls.clear()
        params, state = start(), optimizer.init(start())
        for count in range(STEPS):
            params, state = self.step(optimizer, params, state, key, count)
        jax.effects_barrier()
        return params, state


loop_of = functools.cache(Loop)


@every_method
def test_makes_the_observations_that_it_counts_with_distinct_keys_inside_its_bounds(method):
    loop = loop_of(method)
    loop(build(method), jax.random.key(0))
    points, keys = zip(*loop.calls, strict=True)
    assert len(points) == STEPS * method.cost(DIM)
    assert len(points) == sajax.count_observations(build(method), start(), STEPS)
    fewest, most = np.broadcast_to(method.keys or method.cost(DIM), 2)
    assert STEPS * fewest <= len(set(keys)) <= STEPS * most
    if "bounds" in method.options:
        assert BOUNDS[0] <= float(np.min(points)) <= float(np.max(points)) <= BOUNDS[1]


@every_method
def test_descends_and_takes_a_new_gain_without_a_new_trace(method):
    loop = loop_of(method)
    (first, state), (second, _) = (loop(build(method, g), jax.random.key(0)) for g in (GAIN, 0.05))
    assert loop.traces == 1
    assert method in UNTUNED or not np.allclose(flat(first), flat(second))
    assert bowl(first) < bowl(start())
    assert sajax.status(state, first) == sajax.Status["UNSOLVED" if method is NEWTON else "OK"]


@every_method
def test_a_plain_loop_agrees_with_replications_of_run(method):
    key = jax.random.key(1)
    result = sajax.run(
        build(method), noisy(method), start(), key, steps=STEPS, replications=3, marks=0
    )
    assert result.observations == STEPS * method.cost(DIM)
    for r in (0, 2):
        params, state = loop_of(method)(build(method), jax.random.fold_in(key, r))
        ran = jax.tree.map(lambda leaf, r=r: np.asarray(leaf)[r], (result.params, result.solution))
        np.testing.assert_allclose(
            flat(ran), flat((params, sajax.solution(state, params))), atol=2e-5
        )


@every_value_method
def test_session_agrees_with_the_plain_loop_and_so_with_run(method):
    loop, key = loop_of(method), jax.random.key(2)
    params, _ = loop(build(method), key)
    points = np.array([point for point, _ in loop.calls])
    keys = jax.random.wrap_key_data(jnp.array([key for _, key in loop.calls], jnp.uint32))
    noises = np.array(_uniforms(jnp.pad(jax.random.key_data(keys), ((0, 99 - len(keys)), (0, 0)))))
    session = sajax.Session(build(method), start(), key)
    for seen, drawn in zip(
        np.split(points, STEPS), np.split(noises[: len(points)], STEPS), strict=True
    ):
        asked, seeds = session.ask()
        asked = np.array([np.r_[point["a"], point["b"][0]] for point in asked])
        noise = noise_of_each_seed(asked, seeds, seen, drawn)
        wiggles = 0.03 * np.array([noise[seed] for seed in seeds]) * np.sin(3 * asked).sum(1)
        session.tell(np.sum((asked - 0.25) ** 2, axis=1) / 2 + wiggles)
    assert session.observations == len(points)
    np.testing.assert_allclose(flat(session.params), flat(params), atol=2e-5)


def noise_of_each_seed(asked, seeds, seen, drawn):
    """The noise of the loop's call at the same point. The log of its calls is in no order."""
    same = np.abs(asked[:, None] - seen[None]).max(2) < 1e-5
    assert same.any(1).all(), "the session asked for a point that the loop did not"
    noise = {}
    for row in np.argsort(same.sum(1)):  # A point that comes once tells its seed's noise for sure.
        if seeds[row] not in noise:
            noise[seeds[row]] = next(x for x in drawn[same[row]] if x not in noise.values())
    return noise


@jax.jit
def _uniforms(key_data):
    return jax.vmap(lambda data: jax.random.uniform(jax.random.wrap_key_data(data)))(key_data)


@every_method
def test_keeps_mixed_dtypes_under_vmap_and_lowers_for_accelerators_at_full_precision(method):
    optimizer, params = build(method), mixed()
    state = jax.eval_shape(optimizer.init, params)
    one = functools.partial(step, method, noise_free(method), optimizer)
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), (params, state))
    keys = jax.random.split(jax.random.key(0))
    many = jax.jit(jax.vmap(one, (0, 0, 0, None)))
    exported = jax.export.export(many, platforms=("cuda", "tpu"))(*batch, keys, 0)
    assert exported.out_tree == jax.tree.structure(batch)
    assert [(x.shape, x.dtype) for x in exported.out_avals] == [
        (x.shape, x.dtype) for x in jax.tree.leaves(batch)
    ]
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert all("[HIGHEST, HIGHEST]" in product for product in products)
    assert products or method.name != "second_order_spsa"


@pytest.mark.parametrize("method", [m for m in ALL if m.keyword], ids=str)
def test_passes_on_the_keywords_that_the_oracle_names(method):
    received = []

    def oracle(params, key, batch):
        received.append(batch)
        return noise_free(method)(params, key)

    def one(params):
        optimizer, key = method.build(GAIN), jax.random.key(0)
        return step(method, oracle, optimizer, params, optimizer.init(params), key, 0, batch=7, z=0)

    jax.eval_shape(one, jnp.ones(2))
    assert set(received) == {7}


@pytest.mark.parametrize("method", [m for m in ALL if m.options], ids=str)
def test_refuses_a_start_outside_its_bounds(method):
    with pytest.raises(ValueError, match="outside `bounds`"):
        build(method).init(np.array([2.0]))
