PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
MARKS ?= not thorough
LOWEST ?= .venv-lowest
USER_EXTRAS = burst lightning microscopy ray torch video

.PHONY: demo test test-lowest lint docs bench
.SECONDARY:

demo: $(VENV)/.with-core
	$(BIN)/patchmill demo

test: $(VENV)/.with-test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "$(MARKS)"

test-lowest: $(LOWEST)/.installed
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/python -m pytest --numprocesses 2 --dist worksteal -m "$(MARKS)"

lint: $(VENV)/.with-lint $(VENV)/.with-lightning
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.with-docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet docs build/site
	@echo The manual is in build/site/index.html

bench: $(VENV)/.with-nnunet
	$(BIN)/python -m benchmarks $(WORKLOADS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-core: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# The lowest version of all that users install, so floors that contradict each other fail here.
$(LOWEST)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		$(addprefix --extra=,$(USER_EXTRAS)) setup.cfg --output-file $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --requirement $(LOWEST)/pins.txt \
		--editable ".[test]"
	touch $@

# nnU-Net's own requirements would bring timm and torchvision, and could change torch.
# The bench extra has the rest of what it imports.
$(VENV)/.with-nnunet: $(VENV)/.with-bench
	$(BIN)/python -m pip install --quiet --no-deps --constraint .ci/constraints.txt \
		nnunetv2 acvl-utils dynamic-network-architectures
	touch $@

$(VENV)/.with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt --editable ".[$*]"
	touch $@
