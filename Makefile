PYTHON ?= python3
BIN := .venv/bin
# Threads in BLAS gain nothing at these sizes, and would compete with the other test process.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --maxschedchunk 1

# The tests start hundreds of interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

FRAMEWORKS := $(filter-out torch-compile,$(basename $(notdir $(wildcard tests/baselines/*.toml))))
# torch-compile takes seconds to compile each case, so it gets only these, in float32.
COMPILED := 'model/*-gradients' activation/gelu-tanh attention/grouped-causal batch_norm/running-stats \
	elementwise/divide-broadcasting group_norm/basic layer_norm/basic loss/cross-entropy-ignored \
	pool/max-resnet resize/linear-half-pixel rms_norm/basic rope/interleaved \
	scan/gated-linear-attention-basic
REPORTS := $(FRAMEWORKS:%=build/matrix/%.json)

.PHONY: check test matrix lint unit record docs bench $(REPORTS)

# Replay the NumPy backend against the goldens. Needs no framework.
check: .venv/base.installed
	$(BIN)/backproof check numpy

test: lint
	$(PYTEST)

# Every case in every dtype on every framework, and every golden recorded again. Takes -j 2.
matrix: $(REPORTS)
	$(BIN)/backproof check torch --dtype all --option mode=graph --baseline tests/baselines/torch.toml
	$(BIN)/backproof check torch-compile $(COMPILED) --timeout 600 --baseline tests/baselines/torch-compile.toml
	$(BIN)/backproof record --check --large
	$(BIN)/backproof audit --large
	$(BIN)/python tests/benchmarks/support.py $(REPORTS) > docs/support.md

$(REPORTS): build/matrix/%.json: .venv/dev.installed
	$(BIN)/backproof check $* --large --dtype all --baseline tests/baselines/$*.toml --json $@ $(FLAGS)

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

docs: .venv/dev.installed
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
