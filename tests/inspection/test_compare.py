import json
import re
import shutil

import jsonschema
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import FEATURES, TREES, cli, config_for
from sklearn import metrics as reference
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import playhead
from playhead import InputError
from playhead.models import Model
from playhead.pipelines.config import read_yaml
from playhead.validation.metrics import METRICS, Truth
from playhead.validation.paired import advantage

WEAK = [{"kind": "columns", "names": "flow"}]


@pytest.fixture(scope="module")
def runs(log, later, tmp_path_factory):
    folder, shared = (
        tmp_path_factory.mktemp("runs"),
        {"data": {"id": "id", "test": later}, "validation": "cut"},
    )
    playhead.train(config_for(log, **shared, models=[TREES, "fm"]), folder / "good")
    playhead.train(config_for(log, **shared, models=[TREES, "fm"], seed=1), folder / "twin")
    playhead.train(config_for(log, WEAK, **shared), folder / "weak")
    playhead.train(config_for(log, **shared | {"validation": "random"}), folder / "other rows")
    return folder


@pytest.fixture(scope="module")
def scored():
    random = np.random.default_rng(0)
    predictions = random.random(400).round(2)
    return Truth.of(
        random.random(400) < predictions, random.integers(40, size=400), random.random(400)
    ), predictions


def test_metrics_agree_with_scikit_learn(scored):
    truth, predictions = scored
    for name, function in {
        "auc": reference.roc_auc_score, "pr_auc": reference.average_precision_score, "log_loss": reference.log_loss,
        "rmse": reference.root_mean_squared_error, "mae": reference.mean_absolute_error,
    }.items():  # fmt: skip
        assert METRICS[name](truth, predictions).value == pytest.approx(
            function(truth.labels, predictions, sample_weight=truth.weights)
        )
    own = [
        truth.users == user for user in range(40) if len(set(truth.labels[truth.users == user])) > 1
    ]
    aucs = [
        reference.roc_auc_score(
            truth.labels[rows], predictions[rows], sample_weight=truth.weights[rows]
        )
        for rows in own
    ]
    assert METRICS["user_auc"](truth, predictions).value == pytest.approx(np.mean(aucs))
    assert METRICS["calibration_error"](
        Truth.of([0, 0, 1, 1, 1, 1]), [0.1, 0.1, 0.7, 0.7, 0.7, 0.7]
    ).value == pytest.approx(1.4 / 6)


@pytest.mark.parametrize("name", sorted(set(METRICS) - {"user_auc"}))
def test_a_rows_influence_is_what_counting_it_more_does(scored, name):
    truth, predictions = scored
    score = METRICS[name](truth, predictions)
    for row in range(5):
        heavier = truth._replace(weights=truth.weights * (1 + 1e-5 * (np.arange(400) == row)))
        assert (METRICS[name](heavier, predictions).value - score.value) / 1e-5 == pytest.approx(
            score.influence[row], abs=1e-7
        )


@pytest.mark.parametrize("name", ["auc", "rmse", "user_auc"])
def test_about_one_pair_of_equally_good_runs_in_twenty_is_called_different(name):
    random, users, called = np.random.default_rng(0), np.arange(2000) // 10, 0
    for _ in range(600):
        signal = random.normal(size=200)[users] + random.normal(size=2000)
        truth = Truth.of(signal + random.normal(size=2000) > 0, users)
        a, b = (
            signal + random.normal(size=(2, 200))[:, users] + random.normal(size=(2, 2000))
        )  # errors that users share
        called += advantage(name, truth, a, b).excludes_zero
    assert 0.025 < called / 600 < 0.08


def test_the_leaderboard_ranks_marks_ties_and_says_what_differs(runs):
    board = playhead.leaderboard(runs / "weak", runs / "good", runs / "twin")
    ranked = board.dropna(subset="rank")
    assert ranked["run"].iloc[-1].endswith("weak")
    assert ranked["tied"].tolist() == [False, True, False]
    assert ranked["changes"].iloc[1] in ("seed: 0", "seed: 1")
    assert "without features count, target_mean" in ranked["changes"].iloc[2]
    assert board["model"].tolist() == ["", "xgboost", "fm"] * 2 + [""]


def test_runs_on_different_rows_are_ranked_together_only_on_one_later_file(runs, later):
    apart = playhead.leaderboard(runs / "weak", runs / "other rows")
    assert (apart["group"].tolist(), apart["rank"].tolist()) == ([1, 2], [1, 1])
    together = playhead.leaderboard(runs / "weak", runs / "other rows", on=later)
    assert together["rank"].tolist() == [1, 2]
    assert together["run"][0].endswith("other rows")


def test_answers_are_matched_by_id_and_another_tools_predictions_can_compete(runs, later, tmp_path):
    run, answers = (
        shutil.copytree(runs / "good", tmp_path / "run"),
        later[["id", "label"]].sample(frac=1, random_state=0),
    )
    expected = reference.roc_auc_score(
        later["label"], pd.read_csv(run / "predictions.csv")["label"]
    )
    assert (
        playhead.score(run, answers)["test"]
        == json.loads((run / "metrics.json").read_text())["test"]
        == pytest.approx(expected)
    )
    answers[::-1].to_csv(tmp_path / "oracle.csv", index=False)
    board = playhead.leaderboard(run, tmp_path / "oracle.csv")
    assert board["test"][:2].tolist() == pytest.approx([1, expected])
    assert board["public"][1] != board["private"][1]
    assert "pairs of runs" in str(
        playhead.leaderboard(run, runs / "weak", answers=answers).attrs["notes"]
    )
    with pytest.raises(InputError, match="no test row of the run has"):
        playhead.score(run, answers.assign(id=answers["id"] + 1))


@pytest.fixture(scope="module")
def planted():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 3)), columns=["signal", "hint", "noise"]).assign(
        user=np.arange(6000) % 300
    )
    frame["label"] = 2 * frame["signal"] + 0.7 * frame["hint"] + random.normal(size=6000) > 0
    features = [
        {"kind": "columns", "name": name, "names": name} for name in ("noise", "signal", "hint")
    ]
    models = ["xgboost", "lightgbm", "fm", "net", {"kind": "bayesian_fm", "factors": 1}]
    return playhead.train(
        {
            "data": {"train": frame, "user": "user", "target": "label"},
            "features": features,
            "models": models,
        }
    )


@pytest.mark.parametrize("by", ["feature", "generator"])
def test_a_planted_signal_ranks_first_and_planted_noise_last(planted, by):
    table = playhead.importance(planted, by).set_index(["model", by])
    for model in ["blend", *planted.config.model_names]:
        for method in [
            "shap",
            "permutation",
            *["gain"] * (model in ("blend", "xgboost", "lightgbm")),
        ]:
            values = table.loc[model][method]
            assert values.idxmax() == "signal"
            assert values["hint"] > values["noise"]
    assert table.loc["xgboost", "gain"].sum() == pytest.approx(1)


def test_ablation_gives_each_generators_loss_with_an_interval(planted):
    table = playhead.importance(planted, ablate=True)
    assert table["generator"].tolist() == ["signal", "hint", "noise"]
    assert table["beyond noise"].tolist() == [True, True, False]


def test_slices_by_history_and_by_any_column(runs, log):
    run = playhead.load(runs / "good")
    assert set(playhead.slices(run).groupby("by")["rows"].sum()) == {run.metrics["validation_rows"]}
    rows = run.results.validation[log["flow"][run.results.validation["row"]].to_numpy() == 1]
    assert playhead.slices(run, "flow").set_index("slice")["auc"]["1"] == pytest.approx(
        reference.roc_auc_score(rows["label"], rows["prediction"])
    )
    assert set(playhead.slices(run, "moods", train=log)["slice"]) == {
        "calm",
        "calm|dark",
        "dark|loud",
        "missing",
    }


HOSTILE = "=<img src=x onerror=alert(1)>[bold red]\x1b[2J"


@pytest.fixture(scope="module")
def hostile(log, later, tmp_path_factory):
    path = tmp_path_factory.mktemp("hostile") / "<b>[i]run"
    log, later = (frame.assign(**{HOSTILE: frame["duration"]}) for frame in (log, later))
    features = [*FEATURES[1:], {"kind": "columns", "name": HOSTILE, "names": HOSTILE}]
    run = playhead.train(
        config_for(log, features, {"id": "id"}, models=[TREES | {"name": HOSTILE}, "fm"]),
        path,
        test=later,
    )
    playhead.score(run, later)
    return run


def test_names_stay_text_in_the_terminal_a_notebook_and_a_spreadsheet(
    hostile, log, later, tmp_path
):
    for command in ("leaderboard", "importance"):
        said = cli(command, hostile.path).stdout
        assert "[bold red]\\x1b[2J" in said
        assert "\x1b" not in said
    assert "<img" not in hostile._repr_html_()
    assert "&lt;img" in hostile._repr_html_()
    playhead.featurize(hostile.config, tmp_path / "features.csv")
    assert list(pd.read_csv(tmp_path / "features.csv"))[-1] == f"'{HOSTILE}"
    playhead.predict(
        hostile, later[:3].assign(id=["=1+1", "-5", "@a"], **{HOSTILE: 1}), tmp_path / "out.csv"
    )
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == ["'=1+1", "-5", "'@a"]


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_draws_in_a_browser_offline_and_without_errors(hostile, runs, tmp_path, width):
    from playwright.sync_api import sync_playwright

    if not (
        browser := next(
            filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
        )
    ):
        pytest.skip("no Chromium or Chrome on the PATH")
    playhead.report(hostile, runs / "weak", out=tmp_path / "report.html")
    with sync_playwright() as playwright:
        page, faults, requests = (
            playwright.chromium.launch(executable_path=browser).new_page(
                viewport={"width": width, "height": 800}
            ),
            [],
            [],
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert (faults, requests) == ([], [(tmp_path / "report.html").as_uri()])
        assert page.locator("img, script").count() == 0
        assert "<img src=x" in page.inner_text("body")
        titles = set(page.locator("h3").all_inner_texts())
        assert {
            "Which rows did what",
            "ROC",
            "Calibration",
            "Learning curves",
            "Drift from training to test",
        } <= titles
        assert all(line.bounding_box()["width"] > 2 for line in page.locator("polyline").all())
        assert page.locator("polyline").count() > 15
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_regressions_report_shows_residuals(log):
    page = playhead.report(
        playhead.train(
            config_for(
                log, data={"target": "played", "outcomes": []}, validation="random", clock="folds"
            )
        )
    )
    assert "Residuals" in page
    assert not re.search(r"\bnan\b", page)


def test_the_transformer_obeys_the_rule_of_history_and_works_in_a_pipeline(log):
    rows, roles = log.dropna(subset="label"), {"user": "user", "item": "item", "time": "time"}
    X, y = rows.drop(columns="label"), rows["label"]
    featurizer = playhead.Featurizer(FEATURES, roles)
    pd.testing.assert_frame_equal(
        featurizer.fit_transform(X, y), playhead.featurize(config_for(rows)).set_axis(rows.index)
    )
    splitter = playhead.Splitter({"kind": "cut", "periods": 3}, roles)
    assert all(
        X["time"].iloc[train].max() < X["time"].iloc[test].min()
        for train, test in splitter.split(X)
    )
    pipeline = make_pipeline(featurizer, HistGradientBoostingClassifier(max_iter=20))
    scores = cross_val_score(pipeline, X, y, cv=splitter, scoring="roc_auc", error_score="raise")
    assert len(scores) == 3
    assert scores.min() > 0.6


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda f: pl.from_pandas(f).with_columns(pl.col("item").cast(pl.Categorical)),
    ],
)
def test_polars_and_arrow_frames_give_the_same_features(log, convert):
    pd.testing.assert_frame_equal(
        playhead.featurize(config_for(convert(log))), playhead.featurize(config_for(log))
    )


@pytest.mark.parametrize("recipe", ["auto", "deezer", "emi"])
def test_the_schema_accepts_what_init_writes_and_refuses_a_misspelling(log, recipe, tmp_path):
    playhead.init(
        log,
        "label",
        tmp_path / "c.yaml",
        recipe=recipe,
        join=[pd.DataFrame({"user": range(99), "age": range(99)})],
    )
    config, schema = read_yaml(tmp_path / "c.yaml"), playhead.schema()
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"features": [{"kind": "count", "key": "user"}]}, schema)


def test_generators_are_listed_with_their_settings():
    listed = {
        generator["kind"]: generator for generator in json.loads(cli("generators", "--json").stdout)
    }
    assert {"name": "alpha", "required": False, "default": 10, "description": ""} in listed[
        "target_mean"
    ]["settings"]


def test_a_report_on_a_later_file_shows_that_file_throughout_and_changes_no_run(log, later):
    run = playhead.train(config_for(log, data={"id": "id"}), test=later)
    old = playhead.score(run, later)["test"]
    other = later[:200].assign(label=1 - later["label"], duration=9999)
    new = playhead.leaderboard(run, on=other)["test"][0]
    page = playhead.report(run, on=other)
    assert f"<span>test auc</span><b>{new:.4f}</b>" in page
    assert f"{old:.4f}" not in page
    assert '<span>duration</span><span class="number">1.0000</span>' in page.split("Drift from")[1]
    assert run.metrics["test"] == old


@pytest.mark.parametrize("live", [False, True])
def test_a_later_file_need_not_have_the_outcomes(log, later, live):
    run = playhead.train(
        config_for(log, [*FEATURES, {"kind": "target_mean", "of": "played", "keys": "user"}])
    )
    assert playhead.leaderboard(run, on=later.drop(columns="played"), live=live)["test"][0] > 0.6


@pytest.mark.parametrize("method", ["gain", "shap", "permutation"])
def test_importances_are_sorted_by_the_method_that_was_asked_for(log, method):
    run = playhead.train(config_for(log, [*FEATURES, {"kind": "spread", "keys": ["user", "item"]}]))
    assert playhead.importance(run, methods=[method])[method].is_monotonic_decreasing


class Opaque(Model):
    kind: str = "opaque"

    def fit(self, examples):
        return {}

    def predict(self, loaded, features):
        return features.frame()["flow"].to_numpy()


def test_a_model_that_cannot_explain_itself_has_its_share_named(log, later):
    run = playhead.train(config_for(log, models=[TREES, Opaque()]))
    blend = (
        playhead.importance(run, methods=["shap"])
        .query("model == 'blend'")
        .set_index("feature")["shap"]
    )
    assert blend["(model opaque, not explained)"] == pytest.approx(0.25, abs=0.01)
    parts = run.explain(later[:1]).set_index("feature")["contribution"]
    assert parts["(model opaque, not explained)"] == pytest.approx(
        (later.flow[0] - run.metrics["mean_label"]) / 2
    )
    assert parts.sum() == pytest.approx(run.predict(later[:1])["label"][0], abs=1e-5)
    assert "(other steps)" not in parts
