PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --maxschedchunk 1

# The tests start hundreds of interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check test lint unit record docs bench

# Replay the NumPy backend against the goldens. Needs no framework.
check: .venv/base.installed
	$(BIN)/backproof check numpy

test: lint
	$(PYTEST)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: .venv/dev.installed
	$(PYTEST) -m "not slow" --ignore tests/test_independent_faults.py

record: .venv/dev.installed
	$(BIN)/backproof record

bench: .venv/dev.installed
	$(BIN)/python tests/benchmarks/speed.py

docs: .venv/base.installed
	$(BIN)/python -m backproof_gen.reference > docs/reference.md
	$(BIN)/python -m backproof.exchange.messages > docs/exchange.schema.json
	$(BIN)/python tests/compatibility/promises.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/base.installed
