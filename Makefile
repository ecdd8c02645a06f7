PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: report test sweep lint benchmark

report: $(INSTALLED)
	$(BIN)/privfed run

test: lint
	$(BIN)/pytest -q -n 2

sweep: $(INSTALLED)
	$(BIN)/pytest -q -n 2 -m sweep

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
