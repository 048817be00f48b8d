"""The manual's examples and the notebooks run."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import playhead
from playhead.pipelines.config import load_config

ROOT = Path(__file__).parent.parent
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
"""With this Python's folder first, so that an example's `playhead` is the one under test."""
NOTEBOOKS = sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb"))

CODE_BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
YAML_BLOCK = re.compile(r"```yaml\n(?P<text>.*?)```", re.DOTALL)
FILE_HEADING = re.compile(r"# (?P<name>\S+\.(yaml|py))\n")
"""A block that begins with a file's name in a comment is to be saved, and not run."""
LOCAL_LINK = re.compile(r"]\(([^)#:]+)[)#]")


def run_code(language, code, folder):
    command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    environment = os.environ | {"PATH": PATH}
    process = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "page", ["getting-started", "forecasts", "serving", "extending", "python", "cluster"]
)
def test_a_guides_examples_run_in_order(page, tmp_path):
    blocks = CODE_BLOCK.findall((ROOT / "docs" / f"{page}.md").read_text())
    assert blocks
    for language, code in blocks:
        if heading := FILE_HEADING.match(code):
            (tmp_path / heading["name"]).write_text(code)
        else:
            run_code(language, code, tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/config.md"])
def test_the_first_config_on_a_page_trains(page, tmp_path):
    playhead.simulate(5000, tmp_path)
    first_block = YAML_BLOCK.search((ROOT / page).read_text())
    config = tmp_path / "from the page.yaml"
    config.write_text(first_block["text"])
    assert playhead.train(config).metrics["validation_rows"] > 0


def test_the_example_configs_are_valid():
    assert [load_config(path).plan() for path in (ROOT / "examples").glob("*.yaml")]


def test_the_reference_pages_are_current():
    script = runpy.run_path(ROOT / "docs" / "write_reference.py")
    for name, text in script["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run `make docs`"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in LOCAL_LINK.findall(page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", PATH)
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs
