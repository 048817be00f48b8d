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
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


@pytest.mark.parametrize("page", ["getting-started", "serving", "extending", "python", "cluster"])
def test_a_guides_examples_run_in_order(page, tmp_path):
    blocks = re.findall(
        r"^```(sh|python|yaml)\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.M | re.S
    )
    assert blocks
    for language, code in blocks:
        if file := re.match(r"# (\S+\.(yaml|py))\n", code):
            (tmp_path / file[1]).write_text(code)
        else:
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            said = subprocess.run(
                command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, check=False
            )
            assert said.returncode == 0, said.stderr


@pytest.mark.parametrize("page", ["README.md", "docs/config.md"])
def test_the_first_config_on_a_page_trains(page, tmp_path):
    playhead.simulate(5000, tmp_path)
    (tmp_path / "c.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.S)[1]
    )
    assert playhead.train(tmp_path / "c.yaml").metrics["validation_rows"] > 0


def test_the_example_configs_are_valid():
    assert [load_config(path).plan() for path in (ROOT / "examples").glob("*.yaml")]


def test_the_reference_pages_are_current():
    for name, text in runpy.run_path(ROOT / "docs" / "write_reference.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run `make docs`"


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "notebooks").glob("*.ipynb")))
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert notebook.cells[-1].outputs
