PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
READY := $(VENV)/.ready
CONDA ?= micromamba
OLDEST ?= $(CURDIR)/.oldest
# to_hetero of PyG 2.6.1 fails on any module under torch 2.7, and that environment has no PyKEEN.
OLDEST_TESTS := tests/transforms/test_loaders.py tests/linalg tests/nn/test_conv_pyg.py tests/nn/test_embedding.py \
	tests/growth --ignore tests/growth/test_pykeen.py -k "not to_hetero"
CUDA_TESTS = $(shell grep -rlE --include='test_*.py' 'CUDA|TRITON|DEVICES|on_every_\w*backend|mark.cuda' tests)

.PHONY: env data demo test lint docs benchmark tutorial-figures reproduce-quick test-oldest test-gpu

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

# A thread for each process, since idle OpenMP threads spin.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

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

tutorial-figures: $(READY)
	sed -n '/^```python/,/^```$$/{/^```/!p}' docs/tutorial.md | (cd docs/figures && $(abspath $(BIN))/python -)
	rm docs/figures/trains.pt

reproduce-quick: $(READY)
	$(BIN)/python -m benchmarks.reproduce --quick

# conda-forge has PyG's compiled extensions ready built for the oldest torch that is supported.
$(OLDEST)/.ready: pyproject.toml Makefile
	$(CONDA) create --yes --quiet --prefix $(OLDEST) --override-channels --channel conda-forge python=3.11 pip \
		"pytorch=2.7.1=cpu*" pytorch_geometric=2.6.1 pyg-lib pytorch_sparse pytorch_scatter pytest
	$(OLDEST)/bin/pip install --quiet --editable .
	touch $@

test-oldest: $(OLDEST)/.ready
	NUMBA_CACHE_DIR=$(OLDEST)/kernels $(OLDEST)/bin/pytest --no-skips -m "not cuda" $(OLDEST_TESTS)

# The benchmark runs even if a test fails.
test-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch finds no GPU.')"
	$(PYTHON) -m pytest --no-skips -m cuda $(CUDA_TESTS); tests=$$?; \
	$(PYTHON) -m benchmarks.devices --device cuda --out build/cuda.json \
		&& exit $$tests
