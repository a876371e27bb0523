"""The loops that an accelerator gets. `make device` runs these on whatever device is there."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import random

import sajax
from sajax.drivers.engine import plain, replicas
from sajax.drivers.engine.layout import Layout
from sajax.drivers.program import Program

KEY, START = random.key(0, impl="threefry2x32"), np.ones(3, np.float32)


def operator(x, key):
    return x - random.uniform(key, x.shape, x.dtype)


def expected(steps):
    """With a step size of a half, each step halves the way to its draw."""
    draws = jax.vmap(lambda n: -operator(0 * START, random.fold_in(KEY, n)))(jnp.arange(steps))
    return 0.5**steps + 0.5 ** np.arange(steps, 0, -1) @ np.asarray(draws)


def loops_for_a_gpu(function, *args):
    """The count of rounds of each loop, or None for one that is not static."""
    text = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search("callback|infeed|outfeed|stablehlo.(send|recv)|xla_cpu", text)
    tests = re.findall(r"stablehlo\.while.*?cond \{(.*?)\} do \{", text, re.DOTALL)
    bounds = [re.search(r"stablehlo.constant dense<(\d+)>", test) for test in tests]
    return [bound and int(bound[1]) for bound in bounds]


@pytest.mark.parametrize("replications", [None, 5])
def test_a_traced_run_has_static_loops_and_no_transfer_on_a_gpu(replications):
    def run(key):
        method = sajax.spsa(0.1, 0.1)
        options = {"steps": 5000, "replications": replications}
        return sajax.run(method, lambda *args: operator(*args).sum(), START, key, **options).params

    rounds = loops_for_a_gpu(run, KEY)
    assert None not in rounds
    assert 5000 <= np.prod(rounds) < 5000 * 1.125


def test_the_host_gives_a_gpu_its_steps_in_static_loops():
    program = Program(optax.sgd(0.5), operator, jnp.asarray(START), KEY)
    layout = dataclasses.replace(Layout.choose(program, 1), is_on_cpu=False)
    running = replicas.Replicas(program, None, layout)
    running.start()
    share = replicas.Share(running.outcome().carry.replicated(None), None)
    parts = program.step(0, None), program.record, KEY, None, share
    rounds = loops_for_a_gpu(lambda stops: replicas._advance(*parts, stops, layout), np.int32([9]))
    # The others go over the stops, the static loops, and the few steps that are left.
    assert sorted(rounds, key=bool) == [None, None, None, plain.STATIC_STEPS]

    records = running.advance(0, [3, 3 + 2 * plain.STATIC_STEPS + 1], [3], None, None)
    np.testing.assert_allclose(records[0], expected(3), rtol=1e-5)
    np.testing.assert_allclose(running.outcome().solution, expected(132), rtol=1e-5)


@pytest.mark.parametrize("plain", [False, True])
def test_a_traced_run_records_each_mark(plain):
    def run(key):
        options = {"steps": 200, "marks": [1, 7, 150], "plain": plain}
        result = sajax.run(optax.sgd(0.5), operator, START, key, **options)
        return jnp.vstack([result.trace.values, result.params[None]])

    np.testing.assert_allclose(jax.jit(run)(KEY), list(map(expected, [1, 7, 150, 200])), rtol=1e-5)
