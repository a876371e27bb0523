"""Small models of the jobs that people bring: circuits, fitted models, matches and policies."""

import numpy as np
from scipy import optimize, special

from experiments.accuracy.problem import BlackBox

fixed = np.random.default_rng


def within(low, high, stream):
    return lambda seed: fixed(stream + seed).uniform(low, high)


STATES = np.arange(16)
SPINS = 1 - 2 * ((STATES[:, None] >> np.arange(4)) & 1)
BONDS, FIELD = -(SPINS[:, :-1] * SPINS[:, 1:]).sum(1), -SPINS.sum(1)
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(16)] for i in range(16)]) / 4


def vqe(layers, spread, budgets, shots=1024):
    """An open transverse Ising chain of 4 qubits. Each layer is RY and RZ, with CNOTs between."""
    entangle = STATES
    for control in (2, 1, 0):
        entangle = entangle[STATES ^ (((STATES >> control) & 1) << (control + 1))]

    def probabilities(x):
        psi = np.eye(16, dtype=complex)[0]
        for layer, (ry, rz) in enumerate(np.reshape(x, (-1, 2, 4))):
            psi = psi[entangle] if layer else psi
            for qubit, (c, s) in enumerate(zip(np.cos(ry / 2), np.sin(ry / 2), strict=True)):
                psi = (np.array([[c, -s], [s, c]]) @ psi.reshape(-1, 2, 1 << qubit)).ravel()
            psi = psi * np.exp(-0.5j * (SPINS @ rz))
        return np.abs([psi, HADAMARD @ psi]) ** 2

    def observe(x, rng):
        counts = [rng.multinomial(shots, p / p.sum()) for p in probabilities(x)]
        return float(np.vdot(counts, [BONDS, FIELD])) / shots

    ground = np.linalg.eigvalsh(np.diag(BONDS) + HADAMARD @ np.diag(FIELD) @ HADAMARD)[0]
    edge = np.full(8 * layers, spread)
    return BlackBox(
        lambda x: float(np.vdot(probabilities(x), [BONDS, FIELD])),
        observe,
        within(-edge, edge, 100),
        ground,
        budgets,
    )


def simulated_likelihood(chance, truth, plausible, bounds, f_min, budget):
    """Inverse binomial sampling: an unbiased, noisy negative log-likelihood of 600 choices."""
    choices = fixed(1).random(600) < chance(np.array(truth))
    likelihoods = lambda x: np.where(choices, chance(x), 1 - chance(x))

    def observe(x, rng):
        tries = np.minimum(rng.geometric(likelihoods(x), (10, 600)), 100_001)
        return float(np.sum(special.digamma(tries) + np.euler_gamma)) / 10

    return BlackBox(
        lambda x: -np.log(likelihoods(x)).sum(),
        observe,
        within(*plausible, 300),
        f_min,
        (budget,),
        bounds=bounds,
        plausible=plausible,
    )


def psychometric():
    stimuli = fixed(0).normal(0, 3, 600)
    chance = lambda x: x[2] / 2 + (1 - x[2]) * special.ndtr((stimuli - x[1]) / np.exp(x[0]))
    plausible, bounds = (
        ([-1.6, -1, 0.02], [1.6, 1, 0.2]),
        (np.array([-2.3, -2, 0.01]), np.array([2.3, 2, 1])),
    )
    return simulated_likelihood(chance, [0, 0.2, 0.03], plausible, bounds, 157.8786, 300)


def quantile_matching():
    """Fit the g-and-k distribution to nine quantiles, with 2,000 draws a call."""
    ranks = (2000 * np.array([0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98])).astype(int)
    draw = lambda rng: np.sort(rng.normal(size=2000))[ranks]
    law = lambda x, z: x[0] + x[1] * (1 + 0.8 * np.tanh(x[2] * z / 2)) * z * (1 + z * z) ** x[3]
    many, truth = np.array([draw(fixed(10**6 + i)) for i in range(1000)]), [3, 1, 2, 0.5]
    target, spread = law(truth, draw(fixed(7))), law(truth, many).std(0)
    misfit = lambda x, z: float(np.mean(np.sum(((law(x, z) - target) / spread) ** 2, axis=-1)))
    plausible, bounds = (
        ([1, 0.5, 0.5, 0.1], [5, 3, 4, 1]),
        (np.array([0, 0.1, 0, 0]), np.array([10, 5, 6, 2.0])),
    )
    return BlackBox(
        lambda x: misfit(x, many),
        lambda x, rng: misfit(x, draw(rng)),
        within(*plausible, 400),
        9.64266,
        (500,),
        bounds=bounds,
        plausible=plausible,
    )


def matches(dim, budget=20_000):
    """One game a call: 1 for a loss. The objective is the Elo lost, which is 30 at the start."""
    random = fixed(dim)
    x0 = np.round(np.exp(random.uniform(np.log(20), np.log(900), dim)))
    best = x0 * (1 + random.choice([-1, 1], dim) * random.uniform(0.1, 0.4, dim))
    weights = np.exp(random.normal(0, 0.7, dim))
    elo = lambda x: 30 * (weights @ ((x - best) / x0) ** 2) / (weights @ (1 - best / x0) ** 2)
    observe = lambda x, rng: float(rng.random() > special.expit((30 - elo(x)) * np.log(10) / 400))
    return BlackBox(elo, observe, lambda seed: x0.copy(), 0.0, (budget,), bounds=(0 * x0, 2 * x0))


def streaming_least_squares(dim):
    """The loss on one fresh row. Its noise grows as the squared distance from the minimum."""
    observe = lambda x, rng: float(rng.normal(size=dim) @ (x - 1) - rng.normal()) ** 2
    return BlackBox(
        lambda x: 1 + np.sum((x - 1) ** 2), observe, lambda seed: np.zeros(dim), 1.0, (2000, 20_000)
    )


def pendulum(hidden, budget=10_000):
    """Swing a pendulum up with a tanh network. The minimum is only a lower bound."""

    def cost(x, rng, episodes):
        inner, bias, outer = (
            x[: 3 * hidden].reshape(3, hidden),
            x[3 * hidden : 4 * hidden],
            x[4 * hidden : -1],
        )
        angle, speed, total = rng.uniform(-np.pi, np.pi, episodes), rng.uniform(-1, 1, episodes), 0
        for gust in rng.normal(size=(60, episodes)):
            seen = np.array([np.cos(angle), np.sin(angle), speed / 4])
            torque = 3 * np.tanh(np.tanh(seen.T @ inner + bias) @ outer + x[-1])
            speed = np.minimum(np.maximum(speed + 1.5 * seen[1] + 0.3 * torque + 0.1 * gust, -8), 8)
            angle, total = (
                angle + 0.1 * speed,
                total + 2 * (1 - seen[0]) + 0.02 * speed**2 + 0.001 * torque**2,
            )
        return float(np.mean(total)) / 60

    start = lambda seed: 0.3 * fixed(500 + seed).normal(size=5 * hidden + 1)
    return BlackBox(
        lambda x: cost(x, fixed(99), 300), lambda x, rng: cost(x, rng, 1), start, 0.0, (budget,)
    )


def newsvendor(dim):
    """A day's cost of stocking several goods, each with an exponential demand. Bounded below."""
    mean, shortage = fixed(dim).uniform(10, 100, dim), fixed(dim + 1).uniform(2, 9, dim)
    expected = lambda x: np.sum(x - mean + (1 + shortage) * mean * np.exp(-x / mean))

    def observe(x, rng):
        excess = x - rng.exponential(mean)
        return float(np.sum(np.maximum(excess, -shortage * excess)))

    best, bounds = mean * np.log(1 + shortage), (np.zeros(dim), np.full(dim, 500.0))
    start = lambda seed: np.full(dim, 20.0)
    return BlackBox(expected, observe, start, expected(best), (500, 5000), bounds=bounds)


def classifier(dim, batch=32):
    """The logistic loss on a random batch of 1,000 rows, whose columns have unequal scales."""
    scales = np.geomspace(0.3, 3, dim)
    rows = fixed(dim).normal(size=(1000, dim)) * scales
    signs = np.sign(rows @ (1 / scales) + fixed(dim + 1).logistic(size=1000))
    losses = lambda x, which=...: np.logaddexp(0, -signs[which] * (rows[which] @ x))
    least = optimize.minimize(lambda x: losses(x).mean(), np.zeros(dim)).fun
    observe = lambda x, rng: losses(x, rng.integers(1000, size=batch)).mean()
    return BlackBox(
        lambda x: losses(x).mean(), observe, lambda seed: np.zeros(dim), least, (400, 4000)
    )


PROBLEMS = {
    "vqe-16": vqe(2, np.pi, (300, 1000)),
    "psychometric-3": psychometric(),
    "quantile-matching-4": quantile_matching(),
    "matches-5": matches(5),
    "matches-20": matches(20),
    "streaming-least-squares-5": streaming_least_squares(5),
    "pendulum-51": pendulum(10),
}
SIZES = {
    "vqe-24": vqe(3, np.pi, (1000,)),
    "vqe-16-few-shots": vqe(2, 1.0, (600,), shots=64),
    "matches-3": matches(3, 5000),
    "matches-10": matches(10),
    "streaming-least-squares-10": streaming_least_squares(10),
    "pendulum-21": pendulum(4, 4000),
}
# The method was never run on these while it was designed and tuned.
UNSEEN = {
    "vqe-32": vqe(4, np.pi, (1500,), shots=256),
    "matches-4": matches(4, 5000),
    "matches-14": matches(14),
    "pendulum-31": pendulum(6, 5000),
    "newsvendor-4": newsvendor(4),
    "classifier-8": classifier(8),
}
