PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint schemas

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/avgrid demo --out runs/demo

test: install
	$(BIN)/pytest -m "not slow and not cluster and not vllm"

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	$(BIN)/python -m avgrid.schemas schemas
