"""Settings for every test and doctest."""

import os
import signal

# On busy cores its threads would spend twenty times as long waiting as the small fits take.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most of the tests' time goes on compiling, and LLVM's higher levels change only the speed.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

import jax
import pytest

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def lenient():
    """JAX's default promotion rules, for other libraries' code: `optax.adam` needs them."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts background jobs with SIGINT ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
