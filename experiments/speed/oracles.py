"""Oracles of the kinds that users bring, written as they would write them.

Each function makes a `Problem`. The engine was tuned on those of `TUNED`. Those of `UNSEEN` came
later, and have changed only which replications are taken one at a time.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random


class Problem(NamedTuple):
    """An oracle, and its method: "averaged" or "adam" for gradients, "spsa" for values."""

    oracle: Callable[..., Any]
    start: Any
    method: str = "averaged"
    gain: float = 0.05
    state: Any = None
    data: Callable[[int], Any] | None = None


def _normals(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape), jnp.float32)


def _cross_entropy(logits, labels):
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1))


def network(widths, batch, method="averaged", activation=jnp.tanh):
    features = _normals(2000, widths[0])
    labels = jnp.argmax(features @ _normals(widths[0], widths[-1], seed=1), 1)

    def loss(layers, key):
        rows = random.randint(key, (batch,), 0, len(labels))
        hidden = features[rows]
        for weights, bias in layers[:-1]:
            hidden = activation(hidden @ weights + bias)
        return _cross_entropy(hidden @ layers[-1][0] + layers[-1][1], labels[rows])

    shapes = itertools.pairwise(widths)
    start = [(_normals(m, n) / m**0.5, jnp.zeros(n)) for m, n in shapes]
    return Problem(jax.grad(loss), start, method, 0.01)


def logistic(dim, batch):
    features = _normals(5000, dim)
    signs = jnp.sign(features @ _normals(dim, seed=1) + _normals(5000, seed=2))

    def loss(w, key):
        rows = random.randint(key, (batch,), 0, len(signs))
        return jnp.mean(jax.nn.softplus(-signs[rows] * (features[rows] @ w))) + 1e-3 * w @ w

    return Problem(jax.grad(loss), jnp.zeros(dim))


def inventory(periods):
    def cost(levels, key):
        def period(stock, key):
            order = jnp.where(stock < levels[0], levels[1] - stock, 0.0)
            stock = stock + order - 2 * random.exponential(key)
            return stock, 0.5 * order + 0.2 * jnp.maximum(stock, 0) + 2 * jnp.maximum(-stock, 0)

        return jnp.mean(lax.scan(period, levels[1], random.split(key, periods))[1])

    return Problem(cost, jnp.array([2.0, 6.0]), "spsa")


def diffusion(paths, periods):
    """The pathwise gradient of a calibration, with the key carried through Euler's scheme."""

    def loss(theta, key):
        def euler(carry, _):
            x, key = carry
            key, subkey = random.split(key)
            shock = jnp.exp(theta[2]) * random.normal(subkey, x.shape) / periods**0.5
            return (x + theta[0] * (theta[1] - x) / periods + shock, key), None

        (x, _), _ = lax.scan(euler, (jnp.ones(paths), key), length=periods)
        return (x.mean() - 0.5) ** 2 + (jnp.mean(x**2) - 0.4) ** 2

    return Problem(jax.grad(loss), jnp.array([1.0, 0.0, -1.0]))


def claims(lines):
    def operator(reserve, key):
        count_key, size_key = random.split(key)
        counts = random.poisson(count_key, 4.0, (lines,))
        sizes = random.gamma(size_key, 2.5, (lines,))
        return (counts * sizes < reserve) - 0.9

    return Problem(operator, jnp.full(lines, 10.0), gain=1.0)


def conversion(arms):
    """Beta draws whose shapes depend on the parameters."""

    def value(x, key):
        rates = random.beta(key, 1 + jnp.exp(x), 3.0)
        return jnp.sum((rates - 0.5) ** 2)

    return Problem(value, jnp.zeros(arms), "spsa")


def rare_branch(dim, chance=0.005):
    matrix = _normals(dim, dim) / dim**0.5

    def operator(x, key):
        def audit():
            return lax.fori_loop(0, 50, lambda _, y: jnp.tanh(matrix @ y + x), x)

        audit_key, noise_key = random.split(key)
        found = lax.cond(random.bernoulli(audit_key, chance), audit, lambda: jnp.zeros(dim))
        return x + 0.1 * found + random.normal(noise_key, x.shape)

    return Problem(operator, jnp.ones(dim))


def equilibrium(dim):
    coupling = _normals(dim, dim) / dim

    def operator(x, key):
        matrix = jnp.diag(2 + jnp.tanh(x)) + coupling
        return jnp.linalg.solve(matrix, x - 1 + random.normal(key, x.shape))

    return Problem(operator, jnp.zeros(dim))


def temporal_difference(states, dim):
    logits, features = _normals(states, states), _normals(states, dim, seed=1) / dim**0.5
    rewards = _normals(states, seed=2)

    def operator(w, key, state):
        after = random.categorical(key, logits[state])
        error = rewards[state] + 0.9 * features[after] @ w - features[state] @ w
        return -error * features[state], after

    return Problem(operator, jnp.zeros(dim), state=jnp.int32(0))


def regression_rows(dim, batch):
    def operator(w, key, rows):
        x, y = rows
        return jnp.clip(x @ w - y, -1, 1) @ x / batch

    def data(steps):
        x = _normals(steps, batch, dim)
        return x, x.sum(-1) + _normals(steps, batch, seed=1)

    return Problem(operator, jnp.zeros(dim), data=data)


def variational(dim, draws):
    """The reparametrised gradient of a mean-field bound, for a Poisson regression."""
    design = _normals(50, dim) / dim**0.5
    counts = jnp.round(jnp.exp(0.5 * design.sum(1)))

    def loss(q, key):
        z = q["mean"] + jnp.exp(q["log_scale"]) * random.normal(key, (draws, dim))
        rates = z @ design.T
        joint = jnp.sum(counts * rates - jnp.exp(rates), 1) - 0.5 * jnp.sum(z**2, 1)
        return -joint.mean() - q["log_scale"].sum()

    start = {"mean": jnp.zeros(dim), "log_scale": jnp.full(dim, -1.0)}
    return Problem(jax.grad(loss), start, "adam", 0.01)


def first_passage():
    """A walk until it leaves an interval: a loop of the user's own, of random length."""

    def value(x, key):
        def move(state):
            place, time, key = state
            key, subkey = random.split(key)
            return place + 0.2 * jnp.tanh(x[0]) + 0.4 * random.normal(subkey), time + 1, key

        place, time, _ = lax.while_loop(lambda s: jnp.abs(s[0]) < 1, move, (0.0, 0.0, key))
        return 0.05 * time - place + jnp.sum(x**2)

    return Problem(value, jnp.zeros(2), "spsa")


def shortfall(assets, scenarios):
    """The mean of the worst tenth of a portfolio's losses, by sorting."""
    mixing = _normals(assets, assets) / assets**0.5

    def loss(x, key):
        returns = 0.05 + random.normal(key, (scenarios, assets)) @ mixing
        return -jnp.sort(returns @ jax.nn.softmax(x))[: scenarios // 10].mean()

    return Problem(loss, jnp.zeros(assets), "spsa")


def queue(customers):
    def cost(x, key):
        def serve(wait, key):
            gap_key, work_key = random.split(key)
            work = jax.nn.sigmoid(x[0]) * random.lognormal(work_key, 0.5)
            wait = jnp.maximum(wait + work - random.exponential(gap_key), 0)
            return wait, wait

        return lax.scan(serve, 0.0, random.split(key, customers))[1].mean() + jnp.exp(-x[0])

    return Problem(cost, jnp.zeros(1), "spsa")


def pendulum(hidden, periods):
    def cost(policy, key):
        def act(t, carry):
            state, total = carry
            torque = jnp.tanh(state @ policy["in"]) @ policy["out"]
            push = jnp.sin(state[0]) + torque + 0.1 * random.normal(random.fold_in(key, t))
            state = state + 0.05 * jnp.array([state[1], push])
            return state, total + state @ state + 0.01 * torque**2

        return lax.fori_loop(0, periods, act, (jnp.array([0.3, 0.0]), 0.0))[1] / periods

    start = {"in": 0.3 * _normals(2, hidden), "out": jnp.zeros(hidden)}
    return Problem(cost, start, "spsa", 0.01)


def factorisation(users, rank, batch):
    ratings = _normals(users, rank) @ _normals(rank, users, seed=1) / rank**0.5

    def loss(factors, key):
        i, j = random.randint(key, (2, batch), 0, users)
        return jnp.mean((jnp.sum(factors[0][i] * factors[1][j], 1) - ratings[i, j]) ** 2)

    return Problem(jax.grad(loss), tuple(0.1 * _normals(users, rank, seed=s) for s in (2, 3)))


def gaussian_process(points):
    places, heights = _normals(500), _normals(500, seed=1)

    def loss(theta, key):
        rows = random.choice(key, 500, (points,))
        gaps = (places[rows, None] - places[rows]) * jnp.exp(-theta[0])
        noise = (0.1 + jnp.exp(theta[2])) * jnp.eye(points)
        root = jnp.linalg.cholesky(jnp.exp(theta[1] - gaps**2) + noise)
        white = jax.scipy.linalg.solve_triangular(root, heights[rows], lower=True)
        return 0.5 * white @ white + jnp.log(jnp.diag(root)).sum()

    return Problem(jax.grad(loss), jnp.zeros(3), gain=0.01)


def metropolis(groups):
    """EM for a random-effects model, with a Metropolis chain as the oracle's state."""
    successes = jnp.round(5 + 2 * jnp.tanh(_normals(groups)))

    def operator(theta, key, effects):
        def density(theta, u):
            logit = theta[0] + jnp.exp(theta[1]) * u
            return successes * logit - 10 * jax.nn.softplus(logit) - u**2 / 2

        move_key, accept_key = random.split(key)
        proposal = effects + random.normal(move_key, effects.shape)
        rise = density(theta, proposal) - density(theta, effects)
        accepted = jnp.log(random.uniform(accept_key, effects.shape)) < rise
        effects = jnp.where(accepted, proposal, effects)
        return -jax.grad(lambda theta: density(theta, effects).mean())(theta), effects

    return Problem(operator, jnp.zeros(2), state=jnp.zeros(groups))


def heavy_tails(dim):
    def operator(x, key):
        share_key, shock_key, count_key = random.split(key, 3)
        shares = random.dirichlet(share_key, jnp.full(dim, 0.7))
        shocks = random.t(shock_key, 4.0, (dim,))
        return jnp.tanh(x - shares * shocks - random.binomial(count_key, 20, 0.1))

    return Problem(operator, jnp.zeros(dim))


def regimes(dim):
    matrix = _normals(dim, dim) / dim**0.5

    def operator(x, key):
        regime_key, key = random.split(key)
        branches = [
            lambda: x + random.normal(key, x.shape),
            lambda: x + 0.3 * jnp.sin(matrix @ x) + random.laplace(key, x.shape),
            lambda: 2 * x - random.uniform(key, x.shape),
        ]
        return lax.switch(random.randint(regime_key, (), 0, 3), branches)

    return Problem(operator, jnp.ones(dim))


def convolution(side, channels, batch):
    images = _normals(500, 1, side, side)
    labels = (images.mean((1, 2, 3)) > 0).astype(int)

    def loss(layers, key):
        rows = random.randint(key, (batch,), 0, len(labels))
        maps = jax.nn.relu(lax.conv(images[rows], layers[0], (1, 1), "SAME"))
        return _cross_entropy(maps.mean((2, 3)) @ layers[1], labels[rows])

    start = 0.3 * _normals(channels, 1, 3, 3), 0.3 * _normals(channels, 2)
    return Problem(jax.grad(loss), start, "adam", 0.01)


def epidemic(days):
    """Binomial infections and recoveries, fitted to the size of an outbreak."""

    def misfit(x, key):
        def day(state, key):
            (healthy, ill), (catch_key, cure_key) = state, random.split(key)
            caught = random.binomial(catch_key, healthy, -jnp.expm1(-jnp.exp(x[0]) * ill / 500))
            cured = random.binomial(cure_key, ill, jax.nn.sigmoid(x[1]))
            return (healthy - caught, ill + caught - cured), None

        (healthy, _), _ = lax.scan(day, (490.0, 10.0), random.split(key, days))
        return (healthy / 500 - 0.4) ** 2

    return Problem(misfit, jnp.array([-1.0, -1.5]), "spsa")


def reinforce(states, actions, periods):
    """The score-function gradient of a tabular policy."""
    moves, rewards = _normals(states, actions, states), _normals(states, actions, seed=1)

    def loss(policy, key):
        def act(state, key):
            action_key, move_key = random.split(key)
            action = random.categorical(action_key, policy[state])
            after = random.categorical(move_key, moves[state, action])
            return after, (jax.nn.log_softmax(policy[state])[action], rewards[state, action])

        scores, gains = lax.scan(act, 0, random.split(key, periods))[1]
        return -jnp.mean(scores * jnp.cumsum(gains[::-1])[::-1])

    return Problem(jax.grad(loss), jnp.zeros((states, actions)), "adam", 0.01)


def asian_option(paths, dates):
    """The volatility that matches a price, with the paths as a cumulative sum."""

    def gap(volatility, key):
        shocks = volatility * random.normal(key, (paths, dates)) / dates**0.5
        prices = jnp.exp(jnp.cumsum(shocks - volatility**2 / (2 * dates), 1))
        return jnp.maximum(prices.mean(1) - 1, 0).mean() - 0.05

    return Problem(gap, jnp.array(0.3), gain=1.0)


def oja(dim, rank):
    mixing = _normals(dim, dim) / dim**0.5

    def operator(basis, key):
        sample = mixing @ random.normal(key, (dim,))
        scores = sample @ basis
        return jnp.outer(basis @ scores - sample, scores)

    return Problem(operator, _normals(dim, rank, seed=1) / dim**0.5, gain=0.02)


def k_means(clusters, dim, batch):
    points = _normals(3000, dim)

    def loss(centres, key):
        rows = points[random.randint(key, (batch,), 0, len(points))]
        return jnp.sum((rows[:, None] - centres) ** 2, -1).min(1).mean()

    return Problem(jax.grad(loss), _normals(clusters, dim, seed=1))


def recurrent(hidden, length, batch):
    """A recurrent network that learns the mean of its inputs."""

    def loss(net, key):
        inputs = random.uniform(key, (length, batch, 1))

        def cell(state, row):
            return jnp.tanh(state @ net["loop"] + row * net["in"]), None

        state, _ = lax.scan(cell, jnp.zeros((batch, hidden)), inputs)
        return jnp.mean((state @ net["out"] - inputs.mean((0, 2))) ** 2)

    start = {"loop": _normals(hidden, hidden) / hidden, "in": _normals(hidden)}
    return Problem(jax.grad(loss), start | {"out": jnp.zeros(hidden)}, "adam", 0.003)


def particle_filter(particles, length):
    series = jnp.cumsum(0.3 * _normals(length))

    def deviance(x, key):
        def update(cloud, inputs):
            move_key, pick_key = random.split(inputs[0])
            cloud = jnp.tanh(x[0]) * cloud + jnp.exp(x[1]) * random.normal(move_key, cloud.shape)
            fits = -((cloud - inputs[1]) ** 2) / 2
            return random.choice(pick_key, cloud, cloud.shape, p=jax.nn.softmax(fits)), fits

        _, fits = lax.scan(update, jnp.zeros(particles), (random.split(key, length), series))
        return -jax.nn.logsumexp(fits, 1).mean()

    return Problem(deviance, jnp.array([1.0, -1.0]), "spsa")


def mixture(parts, dim):
    """Online EM for the means of a Gaussian mixture, in one observation a step."""
    truth = 3 * _normals(parts, dim)

    def operator(means, key):
        part_key, noise_key = random.split(key)
        gaps = means - random.choice(part_key, truth) - random.normal(noise_key, (dim,))
        return jax.nn.softmax(-jnp.sum(gaps**2, 1) / 2)[:, None] * gaps

    return Problem(operator, _normals(parts, dim, seed=1), gain=0.5)


# name: the problem, and the replications and steps of each cell
TUNED = {
    "network 64-48-10, batch 32": (lambda: network((64, 48, 10), 32), {1: 24000, 24: 1200}),
    "network 8-16-3, batch 8, Adam": (lambda: network((8, 16, 3), 8, "adam"), {1: 40000, 64: 2800}),
    "network 256-256-10, batch 64": (lambda: network((256, 256, 10), 64), {1: 2000}),
    "logistic, 100 features, batch 16": (lambda: logistic(100, 16), {1: 60000, 48: 6000}),
    "inventory, 40 periods": (lambda: inventory(40), {1: 20000, 200: 800}),
    "diffusion, 16 paths of 50 periods": (lambda: diffusion(16, 50), {1: 4000, 32: 800}),
    "gamma and Poisson draws": (lambda: claims(4), {1: 20000, 100: 800}),
    "beta draws that follow x": (lambda: conversion(3), {1: 10000, 100: 400}),
    "rare costly branch": (lambda: rare_branch(32), {1: 100000, 32: 2000}),
    "6 × 6 solve": (lambda: equilibrium(6), {1: 60000, 100: 6000}),
    "TD(0), 20 states": (lambda: temporal_difference(20, 8), {1: 100000, 256: 6000}),
    "regression on `data`, batch 10": (lambda: regression_rows(20, 10), {1: 200000}),
    "variational bound, Adam": (lambda: variational(10, 8), {1: 40000, 40: 4000}),
    "first passage": (first_passage, {1: 40000, 128: 800}),
    "shortfall by sorting": (lambda: shortfall(8, 50), {1: 10000, 30: 800}),
    "network 30-64-64-5, ReLU, Adam": (
        lambda: network((30, 64, 64, 5), 16, "adam", jax.nn.relu),
        {1: 4000, 10: 1200},
    ),
    "logistic, 12 features, batch 64": (lambda: logistic(12, 64), {1: 40000, 300: 800}),
    "queue, 200 customers": (lambda: queue(200), {1: 4000, 50: 400}),
    "pendulum, 60 periods": (lambda: pendulum(8, 60), {1: 6000, 70: 400}),
    "matrix factorisation": (lambda: factorisation(100, 5, 20), {1: 20000, 20: 4000}),
    "Gaussian process, 8 points": (lambda: gaussian_process(8), {1: 20000, 60: 1600}),
    "30 × 30 solve": (lambda: equilibrium(30), {1: 12000, 12: 2400}),
    "Metropolis chain, 40 groups": (lambda: metropolis(40), {1: 60000, 90: 2800}),
    "Dirichlet, t and binomial draws": (lambda: heavy_tails(5), {1: 12000, 150: 280}),
    "switch among three regimes": (lambda: regimes(12), {1: 100000, 200: 4000}),
    "convolution, Adam": (lambda: convolution(8, 4, 16), {1: 3000, 6: 800}),
}
UNSEEN = {
    "epidemic, 25 days": (lambda: epidemic(25), {1: 600, 20: 60}),
    "REINFORCE, 20 periods": (lambda: reinforce(6, 3, 20), {1: 8000, 36: 800}),
    "Asian option, 32 paths of 12 dates": (lambda: asian_option(32, 12), {1: 40000, 50: 1500}),
    "Oja's rule, 24 × 3": (lambda: oja(24, 3), {1: 100000, 80: 10000}),
    "k-means, 7 centres, batch 24": (lambda: k_means(7, 5, 24), {1: 60000, 25: 4000}),
    "recurrent network, 16 units": (lambda: recurrent(16, 15, 8), {1: 10000, 9: 2000}),
    "particle filter, 40 particles": (lambda: particle_filter(40, 20), {1: 2000, 14: 300}),
    "Gaussian mixture, 4 parts": (lambda: mixture(4, 3), {1: 100000, 500: 4000}),
    "network 20-100-4, batch 50": (lambda: network((20, 100, 4), 50), {1: 15000, 5: 3000}),
}
