PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run install demo test lint faults bench pin

run: install  ## watch the agents' usual folders; ARGS are passed on
	$(BIN)/turnwatch watch $(ARGS)

install: .venv/installed

demo: install
	$(BIN)/turnwatch demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/installed-dev  ## the long form of the fault and fuzz tests
	KILLS=200 FUZZ_EXAMPLES=2000 $(BIN)/pytest -m faults --timeout 0 $(ARGS)

bench: install  ## ARGS: a folder of real Claude Code transcripts, to measure on those too
	$(BIN)/python -m bench $(ARGS)

pin: .venv/installed-dev
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "turnwatch needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	$(BIN)/python -m compileall -q monitor
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	@touch $@
