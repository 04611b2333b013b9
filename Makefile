PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-all lint

# The main job, on the built-in synthetic tape or on your own: make demo DATA=path
demo: $(VENV)/.core
	$(BIN)/lob-gym evolve $(if $(DATA),--data "$(DATA)")

# Tests that need an extra, or real data (LOB_GYM_TEST_DATA), skip without it.
test: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

test-all: $(VENV)/.dev test

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[test]"
	touch $(VENV)/.core $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e ".[dev]"
	touch $(VENV)/.core $(VENV)/.test $@
