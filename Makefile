# Each target sets up all that it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-slow test-gpu lint docs survey

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/ropespec check examples/eager_rope.py:rope
	@echo; echo "Now a kernel whose angles pass through bfloat16. It must fail."; echo
	$(BIN)/ropespec check examples/eager_rope.py:faulty_rope; test $$? -eq 1

test: $(READY)
	$(BIN)/pytest -q -n auto -m "not slow and not network and not gpu"

test-slow: $(READY)
	$(BIN)/pytest -q -n auto -m "(slow or network) and not gpu"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m ropespec.proofs.pages docs
