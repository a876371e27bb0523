# Each target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NOTEBOOKS ?= force
PYTEST := -m pytest -q -n auto --dist loadgroup

.PHONY: demo test test-long test-float64 test-oldest test-newest lint docs package speed device peers

demo: $(VENV)/has-demo
	$(BIN)/python -m experiments.demo

test: $(VENV)/has-test
	$(BIN)/python $(PYTEST) -m "not long"

test-long: $(VENV)/has-test
	$(BIN)/python $(PYTEST) -m long

# With the code emitters that users get, which `conftest.py` otherwise trades for quicker ones.
test-float64: $(VENV)/has-test
	JAX_ENABLE_X64=1 XLA_FLAGS=--xla_backend_optimization_level=1 $(BIN)/python $(PYTEST)

# The lowest JAX and optax that pyproject.toml admits.
test-oldest:
	$(MAKE) test VENV=.venv-oldest PINS="jax==0.8.0 jaxlib==0.8.0 optax==0.2.6"

# The newest JAX needs Python 3.12 or later: `make test-newest PYTHON=python3.12`.
test-newest:
	$(MAKE) test VENV=.venv-newest PINS="--upgrade jax optax"

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The site, in build/docs. `make docs NOTEBOOKS=off` does not execute the notebooks.
docs: $(VENV)/has-dev
	rm -rf build/docs docs/generated
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m sphinx --fail-on-warning --quiet \
		--conf-dir docs --define nb_execution_mode=$(NOTEBOOKS) . build/docs

package: $(VENV)/has-dev
	$(BIN)/python tests/installed.py

# `make speed OPTIONS=--write` also puts the tables into docs/benchmarks/speed.md.
speed: $(VENV)/has-speed
	$(BIN)/python -m experiments.speed.realistic --unseen $(OPTIONS)
	$(BIN)/python -m experiments.speed.realistic $(OPTIONS)
	$(BIN)/python -m experiments.speed.cells $(OPTIONS)

# On whatever device JAX finds. For a GPU: `make device VENV=.venv-gpu PINS="'jax[cuda13]'"`.
device: $(VENV)/has-test
	JAX_DEFAULT_MATMUL_PRECISION=highest $(BIN)/python -m pytest -q \
		tests/drivers/engine tests/drivers/test_run.py tests/drivers/test_session.py
	$(BIN)/python -m experiments.speed.realistic --unseen --drivers

# The environment for the experiments that run other libraries.
peers:
	$(MAKE) .venv-peers/has-demo VENV=.venv-peers PINS="-r experiments/peers.txt"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
