"""`sajax.scipy_method` as the optimizer of Qiskit's VQE, beside Qiskit's own SPSA.

It needs the environment of experiments/peers.txt.
"""

from functools import partial

import numpy as np
import scipy.optimize
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_algorithms import VQE
from qiskit_algorithms.optimizers import SPSA
from qiskit_algorithms.utils import algorithm_globals

import sajax
from experiments.accuracy import report

ISING = SparsePauliOp.from_list([("ZZ", 1.0), ("XI", 0.7), ("IX", 0.4), ("ZI", 0.3)])
ANSATZ = real_amplitudes(2, reps=1)
BUDGET, NOISE, SEEDS = 1000, 0.02, 5


def with_sajax(seed):
    options = {"budget": BUDGET, "seed": seed, "disp": False}
    return partial(scipy.optimize.minimize, method=sajax.scipy_method, options=options)


def with_spsa(seed):
    algorithm_globals.random_seed = seed
    return SPSA(maxiter=(BUDGET - 51) // 2)


def excess_energy(optimizer, seed):
    """The exact energy of the state that VQE ends in, less that of the ground state."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(-1, 1, ANSATZ.num_parameters)
    estimator = StatevectorEstimator(default_precision=NOISE, seed=rng)
    found = VQE(estimator, ANSATZ, optimizer, initial_point=start).compute_minimum_eigenvalue(ISING)
    assert found.cost_function_evals <= BUDGET
    energy = Statevector(ANSATZ.assign_parameters(found.optimal_point)).expectation_value(ISING)
    return energy.real - np.linalg.eigvalsh(ISING.to_matrix())[0]


def main():
    rows = []
    for name, build in {"`sajax.scipy_method`": with_sajax, "Qiskit's SPSA": with_spsa}.items():
        excess = np.median([excess_energy(build(seed), seed) for seed in range(SEEDS)])
        rows.append({"Optimizer": name, "Energy above the ground state": f"{excess:.2g}"})
    report.publish("accuracy_vqe", report.table(rows))


if __name__ == "__main__":
    main()
