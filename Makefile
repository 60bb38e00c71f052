# Each target sets up .venv by itself. It needs Python 3.14 or later: make PYTHON=python3.15 ...
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint chaos bench

demo: .venv/installed
	$(BIN)/stoker demo

# To run every test on MariaDB too: make test TEST="--all-mysql"
test: .venv/installed-dev
	$(BIN)/python -m compileall -q src  # For the many processes that the tests start, even if they may not cache.
	$(BIN)/pytest -n 4 $(TEST)

# For example: make chaos CHAOS="--seed 7 --store mysql"
chaos: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m chaos $(CHAOS)

# Compares Stoker with its competitors. For the other benchmarks: make bench BENCH="hosting recovery"
bench: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(BENCH)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[all]' --group dev
	touch $@
