# Each target builds the environment it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

# cuda13 or cuda12, whichever fits the driver; empty without one.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA [A-Za-z ]*Version: *\([0-9]*\).*/\1/p' | head -n 1)
CUDA := $(if $(CUDA_MAJOR),$(shell [ $(CUDA_MAJOR) -ge 13 ] && echo cuda13 || { [ $(CUDA_MAJOR) -eq 12 ] && echo cuda12; }))
NATIVE := $(wildcard formats/*.[ch] pager/native/*.[ch])

.PHONY: demo test test-long lint compilers sanitize test-gpu bench clean

demo: .venv/installed
	$(BIN)/pager demo

test: .venv/installed-dev
	$(BIN)/python -m pytest

test-long: .venv/installed-dev
	$(BIN)/python -m pytest tests/formats/test_fuzz.py tests/formats/outside/test_fuzz_outside.py \
		tests/store/test_crashes.py tests/sources/test_corruption.py --long --timeout 0

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compilers: .venv/installed-dev
	PYTHON=$(CURDIR)/$(BIN)/python .ci/compilers

sanitize: .venv/installed-dev
	PYTHON=$(CURDIR)/$(BIN)/python .ci/sanitize

test-gpu: .venv/installed-dev
	.ci/gpu

bench: .venv/installed-dev
	$(BIN)/python -m pytest bench -q -rf --benchmark-quiet --benchmark-columns=median $(BENCH)

clean:
	rm -rf .venv build dist *.egg-info formats/*.so pager/native/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(NATIVE) | $(BIN)/python
	$(PIP) -e ".$(if $(CUDA),[$(CUDA)])"
	touch $@

.venv/installed-dev: pyproject.toml $(NATIVE) | $(BIN)/python
	$(PIP) -e ".[dev,$(or $(CUDA),nvrtc)]"
	touch $@ .venv/installed
