# Each target sets up all that it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
CUDA ?= 13
BIN := $(VENV)/bin
BASE := $(VENV)/.base
READY := $(VENV)/.ready
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-slow test-gpu test-oldest lint docs bench
.PHONY: survey survey-engines survey-transformers survey-audit survey-faults

$(BASE): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(READY): $(BASE)
	$(INSTALL) --editable ".[dev]"
	touch $@

demo: $(BASE)
	$(BIN)/ropespec check examples/eager_rope.py:rope
	@echo; echo "Now a kernel whose angles pass through bfloat16. It must fail."; echo
	$(BIN)/ropespec check examples/eager_rope.py:faulty_rope; test $$? -eq 1

test: $(READY)
	$(BIN)/pytest -q -n auto --dist loadfile -m "not slow and not network and not gpu"

test-slow: $(READY)
	$(BIN)/pytest -q -n auto -m "(slow or network) and not gpu"

test-gpu: $(READY)
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no GPU')"
	$(INSTALL) --editable ".[cuda$(CUDA)]"
	$(BIN)/pytest -q -m gpu
	$(BIN)/python benchmarks/calibrate_fast_math.py

OLDEST ?= $(VENV)-oldest

# Each `name>=version` of pyproject.toml becomes a pin. The oldest wheels need Python 3.11.
$(OLDEST)/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	grep -v '^requires' $< | grep -oE '[A-Za-z0-9_-]+>=[0-9.]+' | sed 's/>=/==/' > $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip install --quiet --disable-pip-version-check --constraint $(OLDEST)/pins.txt \
		--editable ".[hub,plot,cvc5,triton]"
	touch $@

test-oldest: $(OLDEST)/.ready
	ROPESPEC_OLDEST=1 $(OLDEST)/bin/pytest -q tests/docs/test_oldest.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m ropespec.proofs.pages docs

survey: survey-engines survey-transformers survey-audit survey-faults

survey-engines survey-transformers survey-audit: survey-%: $(READY)
	$(BIN)/python benchmarks/survey_$*.py

survey-faults: $(READY)
	$(BIN)/python benchmarks/fault_table.py

# As pip does when it installs. Else PYTHONDONTWRITEBYTECODE would have each command compile them.
bench: $(READY)
	$(BIN)/python -m compileall -q ropespec spec oracle conformance proofs
	$(BIN)/python benchmarks/speed.py
