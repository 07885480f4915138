PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: env data demo test lint docs benchmark reproduce-quick test-torch-scatter

env: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

data: $(READY)
	$(BIN)/python -m benchmarks.common.download data

demo: $(READY)
	$(BIN)/depthlap demo

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

# One seed. `make benchmark FULL=1` runs all five, and the timings.
benchmark: $(READY)
	$(BIN)/python -m benchmarks.accuracy.citation $(if $(FULL),,--quick)

reproduce-quick: $(READY)
	$(BIN)/python -m benchmarks.reproduce --quick

# torch_scatter compiles against the installed torch (about 8 minutes), hence no build isolation.
test-torch-scatter: $(READY)
	$(BIN)/pip install setuptools wheel
	$(BIN)/pip install --no-build-isolation torch_scatter==2.1.2
	$(BIN)/python -c "import torch_scatter"
	$(BIN)/pytest tests/test_backends.py tests/test_conv.py
