# Each target first installs what it needs into .venv. PYTHON must be 3.11, 3.12 or 3.13.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TABLE_TESTS := tests/data tests/analysis/test_designs.py tests/test_dissimilarity.py tests/test_ids.py \
	tests/test_objects.py tests/test_saving.py tests/training/test_outputs.py tests/training/test_privacy.py

# The tests start many processes, each of which would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-gpu-path test-pandas3 test-oldest test-arm lint site figures benchmark gpu-check

run: $(VENV)/.installed
	$(BIN)/python train.py $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

test-gpu-path: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 --gpu=pretend $(ARGS)

# anndata holds pandas at version 2 on Python 3.11, so version 3 is put beside it.
test-pandas3: $(VENV)/.installed-test
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(VENV)/pandas3 "pandas>=3"
	ANNDATA_ALLOW_WRITE_NULLABLE_STRINGS=1 PYTHONPATH=$(abspath $(VENV))/pandas3 \
		$(BIN)/python -m pytest -n 2 -m "not slow" $(TABLE_TESTS) $(ARGS)

test-oldest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(PYTHON) -m venv $(VENV)/oldest
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV)/oldest --resolution lowest-direct --editable ".[test]"
	$(VENV)/oldest/bin/python -m pytest -n 2 -m "not slow" $(ARGS)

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
