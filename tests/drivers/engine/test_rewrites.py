"""Each operation that the engine rewrites, beside JAX's own, on the inputs that are awkward."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

from sajax.drivers.engine import hints, opening
from sajax.drivers.engine.batches import Batched
from sajax.drivers.engine.evaluation import Evaluator

NORMALS = np.random.default_rng(0).standard_normal((3, 5, 5)).astype(np.float32)


def sorts(x):
    keys = jnp.append(jnp.round(x.ravel()), jnp.array([jnp.nan, -0.0, 0.0, -jnp.inf, -jnp.nan]))
    return jnp.argsort(keys), jnp.sort(keys), jnp.sort(x, 0), jnp.argsort(-x.astype(int), 1)


def scatters(x):
    rows = (4 * x[0]).astype(int)  # Some repeat, and some are negative or out of range.
    return x.at[rows].add(x), x.at[rows, 1].add(1, mode="clip"), x.at[rows[0], 1:3].set(9.0)


def factorisations(x):
    singular, definite = x.at[:, 1].set(0), x @ x.T + jnp.eye(5)
    roots = jnp.linalg.cholesky(jnp.stack([definite, definite.at[2, 2].set(-1)]))
    solves = [
        lax.linalg.triangular_solve(definite, x, left_side=left, lower=lower, transpose_a=turned)
        for left, lower, turned in [(True, True, True), (False, True, False), (False, False, True)]
    ]
    return lax.linalg.lu(x), lax.linalg.lu(singular), roots, solves, jnp.linalg.solve(x, x[0])


def products_and_sums(x):
    tall, wide = jnp.tile(x, (9, 1)), jnp.tile(x, (20, 9))
    paired = jnp.einsum("bij,bkj->bki", jnp.stack([x, x.T]), jnp.stack([x**2, x]))
    extremes = wide.max(1), wide.min(0)
    return (tall @ wide[:5]).T, NORMALS[0] @ x, paired, wide.sum(), extremes


def loops_and_branches(x):
    def collatz(n):
        step = lambda s: (jnp.where(s[0] % 2 > 0, 3 * s[0] + 1, s[0] // 2), s[1] + 1)  # noqa: E731
        return lax.while_loop(lambda s: s[0] != 1, step, (n, jnp.int32(0)))[1]

    def period(carry, row):
        key, new = random.split(carry[1])
        return (0.5 * carry[0] + row * random.normal(new, dtype=x.dtype), key), carry[0]

    n = (9 * x[0]).astype(jnp.int32)  # The loop would never end for one that is not positive.
    lengths = lax.cond(n[1] > 0, collatz, jnp.negative, n[1]), jax.vmap(collatz)(jnp.abs(n) + 1)
    return lengths, lax.scan(period, (x[0], random.key(n[0])), x, reverse=True)[1]


def gammas(x):
    key, shapes = random.key((99 * x[0, 0]).astype(jnp.int32)), jnp.tile(x**2, (8, 1)) + 0.2
    return random.gamma(key, shapes, dtype=x.dtype), random.loggamma(key, shapes, dtype=x.dtype)


def rewritten(function, axis, control):
    """The function of all of `NORMALS` as a batch along `axis`, or with None, of the first."""
    graph = opening.trace(function, NORMALS[0])
    evaluator = Evaluator(axis or 0, len(NORMALS), control)

    def evaluate(batch):
        x = batch[0] if axis is None else Batched(jnp.moveaxis(batch, 0, axis))
        results = evaluator.call(graph, [x])
        return [y[None] if axis is None else jnp.moveaxis(y.array, axis, 0) for y in results]

    def in_a_kernel(batch):
        return hints.as_one_kernel(evaluate, batch, control)

    return jax.jit(in_a_kernel, compiler_options=hints.compiler_options(control))(NORMALS)


@pytest.mark.parametrize(
    ("function", "axis", "control"),
    [
        (sorts, None, "KERNELS"),
        (sorts, -1, "KERNELS"),
        (scatters, None, "KERNELS"),
        (factorisations, -1, "KERNELS"),
        (products_and_sums, None, "KERNELS"),
        (products_and_sums, -1, "KERNELS"),
        (loops_and_branches, 0, "KERNELS"),
        (loops_and_branches, -1, "NONE"),
        (gammas, -1, "KERNELS"),
    ],
)
def test_a_rewritten_operation_gives_what_jax_does(function, axis, control):
    results = rewritten(function, axis, hints.Control[control])
    expected = jax.tree.leaves(jax.jit(lambda batch: lax.map(function, batch))(NORMALS))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted[: len(result)], rtol=2e-4, atol=2e-5)
