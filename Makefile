PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE
# Idle BLAS threads spin, against the tests on the other cores.
test tutorials test-oldest: export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test tutorials lint docs check-wheel test-oldest benchmark

demo: .venv/.has-base
	$(BIN)/hpcperf demo

test: .venv/.has-test
	$(BIN)/python $(PYTEST) -m "not tutorials"

tutorials: .venv/.has-test
	$(BIN)/python -m pytest -m tutorials

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.has-docs
	$(BIN)/sphinx-build -q -W --keep-going -b html docs build/docs

check-wheel: .venv/.has-test build/oldest.txt
	PYTHON=$(BIN)/python .ci/check-wheel build/oldest.txt

test-oldest: build/oldest.txt
	$(PYTHON) -m venv --clear build/oldest
	build/oldest/bin/python -m pip install --quiet --constraint $< --editable ".[test]"
	build/oldest/bin/python $(PYTEST)

benchmark: .venv/.has-benchmark .venv/drain3
	$(BIN)/python benchmarks/run.py

# Every lower bound of a dependency, as an exact version.
build/oldest.txt: pyproject.toml
	mkdir -p build
	sed -n '/^dependencies/,/^all = /p' $< | grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' | sed -E 's/"|\[.*\]//g; s/>=/==/' >$@

# It pins old versions of other packages, so it gets a folder of its own.
.venv/drain3: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --target $@ drain3

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
