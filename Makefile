# Each target first installs what it needs into .venv. h5py has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start many processes, each of which would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-exhaustive test-gpu-path test-arm lint site figures benchmark gpu-check

run: $(VENV)/.installed
	$(BIN)/python train.py $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m "slow and not exhaustive" $(ARGS)

test-exhaustive: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m exhaustive $(ARGS)

test-gpu-path: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 --gpu=pretend $(ARGS)

test-arm: $(VENV)/.installed
	scripts/test_on_arm.sh $(BIN)/python $(VENV)/arm $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/deno lint
	$(BIN)/deno fmt --check

site: $(VENV)/.installed-docs
	$(BIN)/zensical build --clean --strict

figures: $(VENV)/.installed-leiden
	$(BIN)/python scripts/draw_figures.py

benchmark: $(VENV)/.installed-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# This one installs nothing, since GPU nodes seldom have a network. Without .venv it uses python3.
gpu-check:
	$(or $(wildcard $(BIN)/python),python3) -m benchmarks.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
