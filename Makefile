# Needs only make and Python 3.14. `make test PYTHON=/path/to/python` picks another Python.
PYTHON ?= python3.14
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start many processes, which should not each compile the same Python files.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all bench bench-gpu

demo: $(VENV)/.base
	$(BIN)/auxtasks compare demo

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow"

test-all: test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m slow

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/speed/against_peers.py
	$(BIN)/python benchmarks/speed/task_costs.py
	$(BIN)/python benchmarks/speed/task_costs.py --env gymnax/CartPole-v1 --steps 8000 --repeats 3
	$(BIN)/python benchmarks/speed/commands.py
	$(BIN)/python benchmarks/speed/tabular_flow.py

bench-gpu: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[cuda]'
	$(BIN)/python benchmarks/speed/gpu.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.base
