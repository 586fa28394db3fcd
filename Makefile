PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
MARKS ?= not thorough

.PHONY: demo test lint docs bench
.SECONDARY:

demo: $(VENV)/.with-core
	$(BIN)/patchmill demo

test: $(VENV)/.with-test
	$(BIN)/python -m pytest --numprocesses 2 -m "$(MARKS)"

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

# nnU-Net's own requirements would bring timm and torchvision, and could change torch.
$(VENV)/.with-nnunet: $(VENV)/.with-bench
	$(BIN)/python -m pip install --quiet --no-deps nnunetv2==2.8.1 acvl-utils dynamic-network-architectures
	touch $@

$(VENV)/.with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt --editable ".[$*]"
	touch $@
