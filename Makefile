PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: report test sweep lint docs benchmark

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

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,docs]"
	touch $@
