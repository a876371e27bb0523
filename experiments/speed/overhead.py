"""What each optimizer itself costs for one observation of a plain Python simulator.

It needs the peers of experiments/peers.txt. Run it as `python -m experiments.speed.overhead`.
The simulator's own time is measured apart and subtracted. Every optimizer has run once before it
is timed, so no figure holds imports or compiling, and each is the median of interleaved rounds.
"""

import statistics
import time
import warnings

import cma
import nevergrad
import noisyopt
import numpy as np
from qiskit_algorithms.optimizers import SPSA

import sajax

DIMENSION = 10
BUDGET = 4_000
ROUNDS = 5
START = np.ones(DIMENSION)


class Simulator:
    """A noisy bowl that costs next to nothing, and counts its calls."""

    def __init__(self):
        self.calls = 0
        self._noise = np.random.default_rng(0).normal(0, 0.1, BUDGET).tolist()

    def __call__(self, x, seed=None):
        self.calls += 1
        return float(x.dot(x)) + self._noise[self.calls % BUDGET]


def nothing(simulate):
    for _ in range(BUDGET):
        simulate(START, 0)


def ask_and_tell(optimizer):
    def drive(simulate):
        session = sajax.Session(optimizer, START, 0, budget=BUDGET)
        while not session.done:
            points, seeds = session.ask()
            session.tell([simulate(x, seed) for x, seed in zip(points, seeds, strict=True)])

    return drive


def session_run(optimizer):
    return lambda simulate: sajax.Session(optimizer, START, 0).run(simulate, budget=BUDGET)


def noisyopt_spsa(simulate):
    noisyopt.minimizeSPSA(simulate, START.copy(), niter=BUDGET // 2, paired=False, a=0.1, c=0.1)


def qiskit_spsa(simulate):
    SPSA(maxiter=BUDGET // 2, learning_rate=0.01, perturbation=0.1).minimize(simulate, START)


def pycma(simulate):
    strategy = cma.CMAEvolutionStrategy(START, 0.5, {"verbose": -9, "seed": 1})
    while simulate.calls < BUDGET:
        points = strategy.ask()
        strategy.tell(points, [simulate(x) for x in points])


def nevergrad_spsa(simulate):
    start = nevergrad.p.Array(init=START)
    nevergrad.optimizers.SPSA(start, budget=BUDGET).minimize(simulate)


def contenders():
    spsa, coordinates = sajax.spsa(0.01, 0.1), sajax.kiefer_wolfowitz(0.01, 0.1)
    return {
        "sajax spsa, ask and tell": ask_and_tell(spsa),
        "sajax spsa, Session.run": session_run(spsa),
        "sajax kiefer_wolfowitz, ask and tell": ask_and_tell(coordinates),
        "sajax kiefer_wolfowitz, Session.run": session_run(coordinates),
        "sajax fabian(pairs=2), Session.run": session_run(sajax.fabian(0.5, pairs=2)),
        "noisyopt SPSA": noisyopt_spsa,
        "Qiskit SPSA": qiskit_spsa,
        "pycma": pycma,
        "Nevergrad SPSA": nevergrad_spsa,
    }


def microseconds_a_call(drive):
    simulate = Simulator()
    began = time.perf_counter()
    drive(simulate)
    return 1e6 * (time.perf_counter() - began) / simulate.calls


def main():
    warnings.simplefilter("ignore")  # The peers' advice on tuning.
    drivers = {"the simulator": nothing, **contenders()}
    _, *rounds = [
        {name: microseconds_a_call(drive) for name, drive in drivers.items()}
        for _ in range(1 + ROUNDS)
    ]
    print(f"Own cost in µs an observation: {DIMENSION} dimensions, {BUDGET:,} observations")
    print(f"{'':38} {'median':>8} {'least':>8} {'most':>8}")
    for name in list(drivers)[1:]:
        costs = [times[name] - times["the simulator"] for times in rounds]
        print(f"{name:38} {statistics.median(costs):8.1f} {min(costs):8.1f} {max(costs):8.1f}")


if __name__ == "__main__":
    main()
