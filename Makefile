PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo benchmark docs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

demo: .venv/installed
	$(BIN)/playhead demo --force

benchmark: .venv/installed
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/everything.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/cluster.py

docs: .venv/installed
	$(BIN)/python docs/write_reference.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
