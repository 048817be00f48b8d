PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: test demo fresh lowest benchmark docs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 --dist loadgroup

demo: .venv/installed
	$(BIN)/playhead demo --force

# This installs the package as a user would, in an environment of its own, and runs the demo there.
fresh: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venvs/$@
	$(BIN)/uv pip install --quiet --python .venvs/$@ .
	.venvs/$@/bin/playhead demo --force --out .venvs/$@/demo

# The same with the oldest versions that pyproject.toml allows, and the tests that lean most on other libraries.
lowest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venvs/$@
	$(BIN)/uv pip install --quiet --python .venvs/$@ --resolution lowest-direct --requirements pyproject.toml \
		--extra dask --extra postgres --extra s3
	$(BIN)/uv pip install --quiet --python .venvs/$@ --no-deps .
	$(BIN)/uv pip install --quiet --python .venvs/$@ hypothesis openpyxl polars pytest pytest-xdist
	.venvs/$@/bin/playhead --help
	.venvs/$@/bin/playhead demo --force --out .venvs/$@/demo
	.venvs/$@/bin/pytest -q -n auto --maxprocesses 4 --dist loadgroup \
		$(addprefix tests/,data distributed models pipelines/test_runs.py serving)

benchmark: .venv/installed
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/aggregates.py
	$(BIN)/python benchmarks/forecast.py
	$(BIN)/python benchmarks/everything.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/cluster.py

docs: .venv/installed
	$(BIN)/python docs/write_reference.py

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
