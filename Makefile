# Each target first installs what it needs into .venv. PYTHON must be 3.11, 3.12 or 3.13.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-slow test-gpu-path test-oldest lint site figures benchmark gpu-check

run: $(VENV)/.installed
	$(BIN)/python train.py $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

test-gpu-path: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 --gpu=pretend $(ARGS)

test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(PYTHON) -m venv $(VENV)/oldest
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)/oldest --resolution lowest-direct --editable ".[test]"
	$(VENV)/oldest/bin/python -m pytest -n 2 -m "not slow" $(ARGS)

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

# This one installs nothing, since GPU nodes seldom have a network. Without .venv it uses PYTHON.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
