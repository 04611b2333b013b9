PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

FLOORS = $(VENV)-floors
CORE_TESTS = tests/data tests/sim tests/envs tests/evaluation tests/harness tests/stored tests/test_console.py \
	tests/campaign/test_brief.py tests/campaign/test_paper_and_report.py
PYTEST = pytest -q -n auto --maxprocesses 4 --dist worksteal
test test-slow test-floors: export OMP_NUM_THREADS = 1
# The tests start many processes, and without bytecode each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all test-floors lint

# The main job, on the built-in synthetic tape or on your own: make demo DATA=path
demo: $(VENV)/.core
	$(BIN)/lob-gym evolve $(if $(DATA),--data "$(DATA)")

# Tests that need an extra, or real data (LOB_GYM_TEST_DATA), skip without it.
test: $(VENV)/.test
	$(BIN)/$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(BIN)/$(PYTEST) -m slow

test-all: $(VENV)/.dev test test-slow

# The core tests, without real data, on the lowest version of each dependency that pyproject.toml allows.
test-floors: | $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install -q --python $(FLOORS) --resolution lowest-direct -r pyproject.toml --extra test -e .
	LOB_GYM_TEST_DATA= NUMBA_CACHE_DIR="$(abspath $(FLOORS))/kernels" $(FLOORS)/bin/$(PYTEST) $(CORE_TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install -q "uv>=0.14"

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[test]"
	touch $(VENV)/.core $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/uv pip install -q --python $(BIN)/python -e ".[dev]"
	touch $(VENV)/.core $(VENV)/.test $@
