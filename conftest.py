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
        "--xla_cpu_parallel_codegen_split_count=1",
    )
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

import jax
import pytest

from sajax.core import compiling

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Or every operation would be lowered with pytest's whole stack.
jax.config.update("jax_traceback_in_locations_limit", 0)
# JAX's caches hold millions of objects, which Python would scan again and again.
gc.set_threshold(100_000, 20, 100)

# These compile many programs and run each briefly. With no optimiser at all, LLVM takes two fifths
# of the time, and the code takes several times as long.
UNOPTIMISED = (
    *("sajax/", "tests/test_docs", "tests/test_contract", "tests/test_costly", "tests/analysis/"),
    *("tests/test_implicit", "tests/drivers/test_stored"),
    "tests/test_markov_examples.py::test_solve",
)
_unoptimised_programs = {}

# The files of a family share compiled programs, and so go to one worker. Any other file is its own.
FAMILIES = {
    "faults": ("tests/faults/", "tests/test_minimize"),
    "manual": ("sajax/", "tests/test_docs"),
    "drivers": ("tests/drivers/test_",),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.pluginmanager.hasplugin("xdist"):
        return
    for item in items:
        families = (name for name, paths in FAMILIES.items() if item.nodeid.startswith(paths))
        item.add_marker(pytest.mark.xdist_group(next(families, item.path.stem)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """The two kinds of program are kept apart, so that no result depends on the order of tests."""
    usual = compiling.cpu_options

    def unoptimised(options=None):
        return (found := usual(options)) and found | {"xla_backend_optimization_level": 0}

    with pytest.MonkeyPatch.context() as patch:
        if item.nodeid.startswith(UNOPTIMISED) and not jax.config.jax_enable_x64:
            patch.setattr(compiling, "cpu_options", unoptimised)
            patch.setattr(compiling, "_jitted", _unoptimised_programs)
        return (yield)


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
