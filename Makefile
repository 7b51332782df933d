PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: install demo test lint schemas bench faults

install: .venv/.with-dev

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

# The project with one of its extras.
.venv/.with-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[$*]'
	touch $@ .venv/.installed

demo: .venv/.installed
	$(BIN)/memrouter demo

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schemas: install
	$(BIN)/python -m memrouter_consumer.schemas schemas

bench: install .venv/.with-bench
	$(BIN)/python -m benchmarks.run $(ARGS)

faults: install
	$(BIN)/python -m benchmarks.faults $(ARGS)
