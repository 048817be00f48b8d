PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo python3.11 python3.14 lowest benchmark docs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 --dist loadgroup

demo: .venv/installed
	$(BIN)/playhead demo --force

# Each installs the package as a user would, in an environment of its own, and runs the demo there.
# uv uses a Python of that version that is on PATH, or else fetches one.
python3.11 python3.14: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $@ .venvs/$@
	$(BIN)/uv pip install --quiet --python .venvs/$@ .
	.venvs/$@/bin/playhead demo --force --out .venvs/$@/demo

# The same with the oldest versions that pyproject.toml allows, and the tests that lean most on other libraries.
lowest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python python3.11 .venvs/$@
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
	$(BIN)/python benchmarks/everything.py
	$(BIN)/python benchmarks/large.py
	$(BIN)/python benchmarks/cluster.py

docs: .venv/installed
	$(BIN)/python docs/write_reference.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
