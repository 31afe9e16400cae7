PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install
PYTEST := pytest -n 2 --dist loadgroup --no-loadscope-reorder
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: repro test test-slow suite bench lint types setup

repro: setup
	llmens ui --background
	dvc repro
	@cat data/report/table.md

test: lint types suite

suite: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

bench: setup
	python benchmarks/speed.py

lint: setup
	ruff check .
	ruff format --check .
	PYTHONPATH=build/names lint-imports

# mypy names a package after its folder, so it reads flows/ and tasks/ through links with their real names.
types: setup
	MYPYPATH=build/names mypy -p llmens -p llmens_tasks -p llmens_flows

setup: .venv/installed build/names

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) --quiet -r requirements.txt
	$(INSTALL) --quiet --no-deps -e .
	touch $@

build/names:
	mkdir -p $@
	ln -s ../../tasks $@/llmens_tasks
	ln -s ../../flows $@/llmens_flows
