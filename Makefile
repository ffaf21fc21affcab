# Needs only Python 3.11+ and make. Everything is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The workers fill the cores, so threads in BLAS would only wait for each other.
PYTEST = OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

.PHONY: demo test test-slow lint notebooks bench bench-quick

demo: $(VENV)/.installed
	$(BIN)/jaxcollapse reproduce fig1 --out out/demo --overwrite

test: $(VENV)/.installed-dev
	$(PYTEST) --dist loadfile -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute notebooks/*.ipynb

# A pinned OpenBLAS kernel would slow the baselines down.
bench: $(VENV)/.installed-dev
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks --out out/bench $(ARGS)

bench-quick: $(VENV)/.installed-dev
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/python -m benchmarks --quick --out out/bench-quick
	$(BIN)/python -m benchmarks --verify --quick --out out/bench-quick

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
