PYTHON ?= python3
BIN := .venv/bin
# CI gives uv here, which is several times faster, but does not read a user's pip.conf.
INSTALL ?= $(BIN)/pip install --no-compile
# Two files at a time. Threads that spin while they wait would starve the other file.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile
# Compiling all of torch and its like takes minutes, so Python compiles what it uses, once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-end-to-end test-slow test-cluster test-vllm bench submit lint schemas

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/avgrid demo --out runs/demo

test: install
	$(PYTEST) -m "not slow and not end_to_end and not cluster and not vllm"

test-end-to-end: install
	$(PYTEST) -m "end_to_end and not slow"

test-slow: install
	$(PYTEST) -m "slow and not vllm"
	PYTHON=$(PYTHON) tests/vllm_engine/run -m "vllm and slow"

test-cluster: install
	$(PYTEST) -m "cluster and not slow"

test-vllm:
	PYTHON=$(PYTHON) tests/vllm_engine/run

bench: install
	$(BIN)/python -m benchmarks

# make submit STUDY=jobs/face_for_radio.yaml OUT=s3://bucket/run
submit: install
	PATH="$(CURDIR)/$(BIN):$$PATH" cluster/submit "$(STUDY)" "$(OUT)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	$(BIN)/python -m avgrid.schemas schemas
