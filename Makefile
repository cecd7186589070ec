# Each target adds what it needs to the environment in .venv. CONTRIBUTING.md describes them.
PYTHON ?= python3
JOBS ?= $(shell nproc)
PINS ?= --constraint constraints.txt
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
PYTEST := $(BIN)/python -m pytest -q -p no:benchmark -n $(JOBS) --maxprocesses 8 --dist worksteal

# Tests start hundreds of interpreters, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# cuda13 or cuda12, whichever fits the driver and the GPUs; empty without a driver for either.
# CUDA 13 compiles nothing for a compute capability below 7.5, such as a V100's.
CUDA_MAJOR := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA [A-Za-z ]*Version: *\([0-9]*\).*/\1/p' | head -n 1)
OLD_GPUS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([0-6]\.|7\.[0-4])')
CUDA := $(if $(filter-out 9 10 11,$(CUDA_MAJOR)),$(if $(OLD_GPUS)$(filter 12,$(CUDA_MAJOR)),cuda12,cuda13))
NATIVE := $(wildcard formats/*.[ch] pager/native/*.[ch])
# `make wheel GLIBC=2.28` links to conda-forge's copy of that glibc in place of this machine's.
SYSROOT := $(if $(GLIBC),$(CURDIR)/.venv/glibc-$(GLIBC)/$(shell uname -m)-conda-linux-gnu/sysroot)

.PHONY: demo wheel test test-all test-long lint compilers sanitize test-gpu bench minio constraints clean

demo: .venv/installed
	$(BIN)/pager demo

wheel: .venv/installed-wheel $(if $(GLIBC),.venv/glibc-$(GLIBC))
	PYTHON=$(CURDIR)/$(BIN)/python SYSROOT=$(SYSROOT) .ci/wheel

test: .venv/installed-test
	$(PYTEST) --tier=quick -rfE $(TESTS)

test-all: .venv/installed-dev minio
	$(PYTEST) --tier=all -m "not gpu" $(TESTS)

test-long: .venv/installed-dev
	$(PYTEST) --tier=all -m "not gpu" --long --timeout 0 tests/formats/test_fuzz.py \
		tests/formats/outside/test_fuzz_outside.py tests/store/test_crashes.py tests/sources/test_corruption.py

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compilers: .venv/installed-test
	PYTHON=$(CURDIR)/$(BIN)/python .ci/compilers

sanitize: .venv/installed-dev
	PYTHON=$(CURDIR)/$(BIN)/python .ci/sanitize

test-gpu: .venv/installed-dev
	.ci/gpu --tier=all

bench: .venv/installed-dev minio
	$(BIN)/python -m pytest bench -q -rf --benchmark-quiet --benchmark-columns=median $(BENCH)

# A real S3 server. Without one, the tests that need it are skipped.
minio: | $(BIN)/python
	@test -x .venv/minio/bin/minio || command -v minio >/dev/null \
		|| micromamba create -q -y -p $(CURDIR)/.venv/minio --override-channels -c conda-forge minio-server \
		|| echo "MinIO could not be installed with micromamba, so the tests against it are skipped."

# It starts from an empty environment, so that each package gets its latest version.
constraints:
	rm -rf .venv
	$(MAKE) .venv/installed-dev PINS= CUDA=
	echo '# The versions that CI uses. `make constraints` writes this file anew.' > constraints.txt
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip \
		| sed 's/+.*//' | LC_ALL=C sort -f >> constraints.txt

clean:
	rm -rf .venv build dist *.egg-info formats/*.so pager/native/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(NATIVE) | $(BIN)/python
	$(PIP) -e ".$(if $(CUDA),[$(CUDA)])"
	touch $@

.venv/installed-wheel: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/python
	$(PIP) $(PINS) -e ".[wheel]"
	touch $@

.venv/glibc-%: | $(BIN)/python
	micromamba create -q -y -p $(CURDIR)/$@ --override-channels -c conda-forge \
		sysroot_linux-$(subst x86_,,$(shell uname -m))=$*

.venv/installed-test: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/python
	$(PIP) $(PINS) -e ".[test]"
	touch $@

# CI has no GPU, and its pins of NVIDIA's packages need not fit a CUDA extra.
.venv/installed-dev: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/python
	$(PIP) $(if $(CUDA),,$(PINS)) -e ".[dev,$(or $(CUDA),nvrtc)]"
	touch $@ .venv/installed .venv/installed-test .venv/installed-wheel
