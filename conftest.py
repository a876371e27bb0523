"""Settings for every test and doctest."""

import gc
import os
import signal
from importlib.metadata import version

# On busy cores its threads would spend twenty times as long waiting as the small fits take.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Most of the tests' time goes on compiling. LLVM's higher levels change only the speed, and XLA's
# older emitters take half as long. `make test-float64` and the newest JAX test the usual ones.
if tuple(map(int, version("jaxlib").split(".")[:2])) < (0, 11):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false "
        "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1",
    )
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

import jax
import pytest

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Or every operation would be lowered with pytest's whole stack.
jax.config.update("jax_traceback_in_locations_limit", 0)
# JAX's caches hold millions of objects, which Python would scan again and again.
gc.set_threshold(100_000, 20, 100)


@pytest.fixture(scope="module", autouse=True)
def _without_earlier_objects():
    gc.collect()
    gc.freeze()


@pytest.fixture
def lenient():
    """JAX's default promotion rules, for other libraries' code: `optax.adam` needs them."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts background jobs with SIGINT ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
