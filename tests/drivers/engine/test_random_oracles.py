"""A few of the cases that `python -m experiments.random_oracles` sweeps."""

import jax
import pytest

from experiments import random_oracles


# These cover each pair of: gradients or values, with or without replications, and the precisions.
@pytest.mark.parametrize("seed", [0, 3, 5, 6])
def test_run_agrees_with_a_plain_loop(seed):
    assert random_oracles.disagreement(**random_oracles.random_case(seed)) < 1


@pytest.mark.parametrize(
    ("takes_values", "replications", "plain"),
    [(False, None, False), (False, None, True), (True, 3, False)],
)
def test_a_branch_that_is_not_taken_does_not_run(takes_values, replications, plain):
    case = ["guarded loop"], takes_values, replications, False
    assert random_oracles.disagreement(*case, plain=plain) < 1


# jaxlib 0.10.2 gets the first three wrong by default, on two cores or on one.
@pytest.mark.parametrize(
    "shape",
    [(1000, 20, 20, True), (1000, 20, 10, True), (1000, 40, 10, True), (3001, 33, 7, False)],
)
def test_a_sum_over_data_is_numpys(shape):
    assert random_oracles.sum_error(*shape) < 1


def test_a_sum_over_data_is_numpys_under_jit():
    assert random_oracles.sum_error(1000, 20, 10, True, wrap=jax.jit) < 1
