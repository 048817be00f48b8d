"""`report`, and that names from users' files stay text wherever they are shown."""

import re
import shutil

import pandas as pd
import pytest
from conftest import FEATURES, TREES, cli, config_for

import playhead
from playhead.inspection.charts import format_number

HOSTILE = "=<img src=x onerror=alert(1)>[bold red]\x1b[2J"
"""A spreadsheet formula, HTML, rich's markup and a terminal's control code, all in one name."""
CHART_TITLES = {
    "Which rows did what",
    "ROC",
    "Calibration",
    "Learning curves",
    "Drift from training to test",
}


@pytest.fixture(scope="module")
def hostile(log, later, tmp_path_factory):
    """A scored run with markup in the names of its folder, a column, a generator and a model."""
    path = tmp_path_factory.mktemp("hostile") / "<b>[i]run"
    log = log.assign(**{HOSTILE: log["duration"]})
    later = later.assign(**{HOSTILE: later["duration"]})
    features = [*FEATURES[1:], {"kind": "columns", "name": HOSTILE, "names": HOSTILE}]
    models = [TREES | {"name": HOSTILE}, "fm"]
    run = playhead.train(config_for(log, features, {"id": "id"}, models=models), path, test=later)
    playhead.score(run, later)
    return run


@pytest.fixture(scope="module")
def weak(log, later, tmp_path_factory):
    """The folder of a run with one feature."""
    path = tmp_path_factory.mktemp("runs") / "weak"
    features = [{"kind": "columns", "names": "flow"}]
    playhead.train(config_for(log, features, {"id": "id", "test": later}, validation="cut"), path)
    return path


@pytest.fixture(scope="module")
def browser_path():
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if path := shutil.which(name):
            return path
    pytest.skip("no Chromium or Chrome on the PATH")


@pytest.mark.parametrize("command", ["leaderboard", "importance"])
def test_names_stay_text_in_the_terminal(hostile, command):
    output = cli(command, hostile.path).stdout
    assert "[bold red]\\x1b[2J" in output
    assert "\x1b" not in output


def test_names_stay_text_in_a_notebook(hostile):
    html = hostile._repr_html_()
    assert "<img" not in html
    assert "&lt;img" in html


def test_names_and_ids_stay_text_in_a_spreadsheet(hostile, later, tmp_path):
    playhead.featurize(hostile.config, tmp_path / "features.csv")
    assert pd.read_csv(tmp_path / "features.csv").columns[-1] == f"'{HOSTILE}"
    rows = later[:3].assign(id=["=1+1", "-5", "@a"], **{HOSTILE: 1})
    playhead.predict(hostile, rows, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == ["'=1+1", "-5", "'@a"]


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_draws_in_a_browser_offline_and_without_errors(
    browser_path, hostile, weak, tmp_path, width
):
    from playwright.sync_api import sync_playwright

    file = tmp_path / "report.html"
    playhead.report(hostile, weak, out=file)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)
        page = browser.new_page(viewport={"width": width, "height": 800})
        faults = []
        requests = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())

        assert faults == []
        assert requests == [file.as_uri()]
        assert page.locator("img, script").count() == 0
        assert "<img src=x" in page.inner_text("body")
        assert set(page.locator("h3").all_inner_texts()) >= CHART_TITLES
        assert all(line.bounding_box()["width"] > 2 for line in page.locator("polyline").all())
        assert page.locator("polyline").count() > 15
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_regressions_report_shows_residuals(log):
    data = {"target": "played", "outcomes": []}
    run = playhead.train(config_for(log, data=data, validation="random", clock="folds"))
    page = playhead.report(run)
    assert "Residuals" in page
    assert not re.search(r"\bnan\b", page)


def test_a_report_on_a_later_file_shows_that_file_throughout_and_changes_no_run(log, later):
    run = playhead.train(config_for(log, data={"id": "id"}), test=later)
    old_score = playhead.score(run, later)["test"]
    other_file = later[:200].assign(label=1 - later["label"], duration=9999)
    new_score = playhead.leaderboard(run, on=other_file)["test"][0]

    page = playhead.report(run, on=other_file)
    assert f"<span>test auc</span><b>{new_score:.4f}</b>" in page
    assert f"{old_score:.4f}" not in page
    _, _, drift_chart = page.partition("Drift from")
    assert '<span>duration</span><span class="number">1.0000</span>' in drift_chart
    assert run.metrics["test"] == old_score


def test_a_large_ticks_label_is_short_enough_for_the_margin():
    values = [0.25, 1500, 800_000, -2_500_000, 3e9]
    assert [format_number(value) for value in values] == ["0.25", "1,500", "800k", "-2.5M", "3B"]
