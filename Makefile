# Needs Python 3.15 or newer. `make run PYTHON=python3.15 PORT=8080` chooses the interpreter and the port.
PYTHON ?= python3
PORT ?= 8000
PYTEST_OPTIONS ?=
BIN := .venv/bin
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.15 --no-header --no-annotate

# Without cached bytecode, every process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint pins

run: .venv/requirements.installed
	$(BIN)/lendscore demo --port $(PORT)

test: .venv/requirements-dev.installed .venv/requirements-tools.installed
	$(BIN)/pytest -n 3 --dist worksteal -ra $(PYTEST_OPTIONS)

lint: .venv/requirements-dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps the present pins where pyproject.toml allows. `make pins UPGRADE=--upgrade` takes the newest.
pins: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(COMPILE) $(UPGRADE) --group dev --extra dask --output-file requirements-dev.txt
	$(COMPILE) --constraint requirements-dev.txt --output-file requirements.txt

.venv/%.installed: %.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check --no-compile --no-deps --requirement $< --editable .
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Lendscore needs Python 3.15 or newer: try make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
