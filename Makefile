PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder
# DVC finds `llmens` through PATH. Recipes name their programs in full, since Apple's make ignores this PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: repro test test-slow suite bench lint types setup

repro: .venv/installed
	$(BIN)/llmens ui --background
	$(BIN)/dvc repro
	@$(BIN)/llmens answer

test: lint types suite

suite: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

bench: setup
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/speed_learning.py
	$(BIN)/python benchmarks/action_time.py
	$(BIN)/python benchmarks/verdict_time.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=build/names $(BIN)/lint-imports

# mypy names a package after its folder, so it reads flows/ and tasks/ through links with their real names.
types: setup
	MYPYPATH=build/names $(BIN)/mypy -p llmens -p llmens_tasks -p llmens_flows

setup: .venv/installed-dev build/names

$(BIN)/pip:
	@"$(PYTHON)" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' || { \
	    echo "llmens needs Python 3.11, 3.12 or 3.13, and $(PYTHON) is not one. Run: make repro PYTHON=python3.13" >&2; \
	    exit 2; }
	"$(PYTHON)" -m venv .venv

.venv/installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(INSTALL) --quiet -r requirements.txt
	$(INSTALL) --quiet --no-deps -e .
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(INSTALL) --quiet -r requirements-dev.txt
	touch $@

build/names:
	mkdir -p $@
	ln -s ../../tasks $@/llmens_tasks
	ln -s ../../flows $@/llmens_flows
