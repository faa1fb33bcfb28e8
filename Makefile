PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench clean

demo: $(VENV)/installed
	$(BIN)/scorewatch demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m compileall -q pipeline
	$(BIN)/python benchmarks/speed.py $(ONLY)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@

clean:
	rm -rf $(VENV) dist
