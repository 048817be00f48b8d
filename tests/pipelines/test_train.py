import json

import numpy as np
import pandas as pd
import pytest
from conftest import EVERY_GENERATOR, FEATURES, TREES, cli, config_for

import playhead
from playhead import InputError
from playhead.pipelines.config import load_config
from playhead.pipelines.holdout import LocalHoldout
from playhead.pipelines.opening import open_for_training
from playhead.tasks.label import LabelTask


def holdout_of(config):
    opened = open_for_training(load_config(config))
    return LocalHoldout.of(opened.config, opened.events, opened.further)


def test_a_run_beats_the_constant_and_predicts_in_the_order_of_its_input(log, later, tmp_path):
    run = playhead.train(config_for(log, data={"id": "id"}), tmp_path / "run", test=later[::-1])
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["metric"] == "auc"
    assert metrics["validation"] > 0.6 > metrics["constant"]["validation"]["auc"] == 0.5
    written = pd.read_csv(tmp_path / "run" / "predictions.csv")
    assert list(written) == ["id", "label"]
    assert written["id"].tolist() == later["id"][::-1].tolist()
    np.testing.assert_allclose(written["label"][::-1], run.predict(later)["label"])


def test_a_target_with_many_values_is_a_regression(log):
    metrics = playhead.train(
        config_for(log, data={"target": "played", "outcomes": ["label"]})
    ).metrics
    assert metrics["metric"] == "rmse"
    assert metrics["validation"] < metrics["constant"]["validation"]["rmse"]


def test_predict_ignores_labels_and_replay_learns_from_them(log, later):
    run, flipped = playhead.train(config_for(log)), later.assign(label=1 - later["label"])
    pd.testing.assert_frame_equal(run.predict(later), run.predict(flipped))
    one_by_one = [
        run.observe(later[later.time < later.time[i]]).predict(later[i : i + 1])["label"][i]
        for i in range(5)
    ]
    np.testing.assert_allclose(run.replay(later)["label"][:5], one_by_one)
    assert not run.replay(later).equals(run.replay(flipped))


@pytest.mark.parametrize("live", [False, True])
def test_validation_rows_see_each_other_only_when_live(live):
    frame = pd.DataFrame(
        {"user": np.arange(40) % 2, "time": range(40), "label": np.arange(40) // 2 % 2}
    )
    data = {"train": frame, "user": "user", "time": "time", "target": "label"}
    config = {
        "data": data,
        "features": [{"kind": "count", "keys": "user"}],
        "validation": {"kind": "last_n", "n": 3, "live": live},
    }
    counts = holdout_of(config).validation.features.dense[0]
    assert counts.tolist() == ([17, 17, 18, 18, 19, 19] if live else [17] * 6)


def test_windows_count_back_from_validation_and_in_the_refit_from_the_end():
    frame = pd.DataFrame({"user": 1, "time": range(20), "label": np.arange(20) % 2})
    data = {"train": frame, "user": "user", "time": "time", "target": "label"}
    sections = {"clock": "peel", "validation": "last_n", "models": [TREES | {"window": [3, 6]}]}
    config = {"data": data, "features": [], **sections}
    assert holdout_of(config).training.queries.rows.tolist() == [13, 14, 15, 16]
    opened = open_for_training(load_config(config))
    assert opened.config.task().training(opened.events, {}).queries.rows.tolist() == [
        14,
        15,
        16,
        17,
    ]


def test_choosing_training_rows_leaves_history_whole(log):
    models = [TREES | {"last": "5h", "where": {"flow": 1}}]
    holdout = holdout_of(config_for(log, models=models, validation="cut"))
    past = log[log.time < log.time[holdout.validation.file_rows].min()]
    is_chosen = (past.time > past.time.max() - 5 * 3600) & (past.flow == 1)
    expected = past[is_chosen].dropna(subset="label")
    assert len(holdout.training) == len(expected)
    counts = playhead.featurize(config_for(log))["count(item)"]
    assert holdout.training.features.frame()["count(item)"].sum() == counts[expected.index].sum()


@pytest.mark.parametrize("clock", ["time", {"kind": "time", "refresh": "1h"}, "order"], ids=str)
@pytest.mark.parametrize("model", [TREES, TREES | {"last": 900}], ids=["all rows", "the last"])
def test_the_refit_reuses_the_features_of_a_live_cut_and_learns_the_same(
    log, later, clock, model, monkeypatch
):
    validation = {"kind": "cut", "live": True}
    config = config_for(log, EVERY_GENERATOR, clock=clock, validation=validation, models=[model])
    with monkeypatch.context() as patch:
        patch.setattr("playhead.pipelines.local.Timeline", None)
        reused = playhead.train(config, test=later)
    monkeypatch.setattr(LabelTask, "validates_as_it_refits", lambda _: False)
    pd.testing.assert_frame_equal(
        playhead.train(config, test=later).predictions, reused.predictions
    )


def test_probabilities_keep_the_true_rate_when_few_negatives_are_kept():
    random, rows = np.random.default_rng(0), 600_000
    frame = pd.DataFrame(
        {"user": random.integers(5000, size=rows), "time": range(rows), "x": random.random(rows)}
    )
    frame["label"] = random.random(rows) < 0.004 * frame["x"]
    data = {"train": frame, "user": "user", "time": "time", "target": "label"}
    config = {"data": data, "features": [{"kind": "columns", "names": "x"}], "validation": "cut"}
    run = playhead.train(config | {"models": [{"kind": "lightgbm", "negatives": 0.02}]})
    assert run.metrics["train_rows"] < 12_000
    assert run.metrics["validation_rows"] == 120_000
    assert run.results.validation["prediction"].mean() == pytest.approx(0.002, rel=0.1)


@pytest.mark.parametrize("model", ["xgboost", "lightgbm", "fm", "net"])
def test_weights_move_the_loss_and_the_metrics(model):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user": random.integers(9, size=4000),
            "label": random.integers(2, size=4000),
            "x": random.integers(2, size=4000),
        }
    )
    data = {
        "train": frame.assign(w=1 + 3 * frame["label"]),
        "user": "user",
        "target": "label",
        "weight": "w",
    }
    run = playhead.train(
        {"data": data, "features": [{"kind": "columns", "names": "x"}], "models": model}
    )
    assert run.predict(frame[["user", "x"]])["label"].mean() == pytest.approx(0.8, abs=0.04)
    assert run.metrics["scores"]["validation"]["log_loss"] == pytest.approx(0.5, abs=0.05)


def test_a_backtest_scores_each_period_as_a_run_on_the_log_until_then_would(log):
    clock, cut = {"kind": "time", "refresh": "1h", "at": "00:00"}, {"kind": "cut", "last": "4h"}
    run = playhead.train(config_for(log, clock=clock, validation=cut | {"periods": 3}))
    before = log[log.time < log.time[run.results.validation["row"]].min()]
    earlier = playhead.train(config_for(before, clock=clock, validation=cut))
    assert run.metrics["backtest"]["scores"][1:] == pytest.approx(
        [earlier.metrics["validation"], run.metrics["validation"]]
    )
    assert run.metrics["backtest"]["spread"] > 0
    assert before.time.max() <= log.time[run.results.validation["row"]].min() // 3600 * 3600


def test_the_libraries_own_parameters_are_passed_through(log):
    for kind, params in [
        ("xgboost", {"max_depth": 1, "n_estimators": 1}),
        ("lightgbm", {"max_leaves": 2, "n_estimators": 1}),
    ]:
        run = playhead.train(config_for(log, models={"kind": kind, "params": params}))
        assert run.results.validation["prediction"].nunique() == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"features": [{"kind": "cont", "keys": "user"}]},
            r"features\[0\].kind: .*Did you mean 'count'",
        ),
        (
            {"features": [{"kind": "count", "key": "user"}]},
            r"features\[0\].key: .*Did you mean 'keys'",
        ),
        (
            {"features": [*FEATURES, {"kind": "count", "keys": "usr"}]},
            r"features\[3\].keys\[0\]: .*Did you mean 'user'",
        ),
        (
            {"features": [{"kind": "target_mean", "keys": "user", "alpha": -1}]},
            r"features\[0\].alpha: should be greater",
        ),
        ({"features": [{"kind": "columns", "names": "played"}]}, "played is an outcome"),
        ({"features": [{"kind": "count", "keys": "Label"}]}, "would leak"),
        (
            {
                "features": [{"kind": "columns", "names": "half"}],
                "data": {"derive": {"half": "played / 2"}},
            },
            "half is an outcome",
        ),
        (
            {
                "features": [{"kind": "columns", "names": "m"}],
                "data": {"derive": {"m": "avg(flow) over ()"}},
            },
            "own row alone",
        ),
        ({"features": [{"kind": "slope", "keys": "user", "against": "played"}]}, "would leak"),
        (
            {"features": [{"kind": "last", "keys": "user"}], "clock": "folds"},
            "folds clock has none",
        ),
        ({"features": [{"kind": "since", "keys": "item"}], "clock": "peel"}, "keys with the user"),
        (
            {"features": [{"kind": "count", "keys": [f"k{i}" for i in range(200)], "order": 3}]},
            "1,333,500 keys",
        ),
        (
            {"models": [{"kind": "xgboost", "params": {"max_dept": 3}}]},
            r"models\[0\].params.max_dept: .*'max_depth'",
        ),
        (
            {"models": [{"kind": "lightgbm", "params": {"num_leafs": 3}}]},
            r"models\[0\].params.num_leafs",
        ),
        ({"models": [TREES | {"use": "means"}]}, r"models\[0\].use: no generator"),
        ({"models": [TREES | {"window": [900, 901]}]}, "no row falls in it"),
        ({"clock": {"kind": "peel", "where": {"flow": 5}}}, "no row matches"),
        ({"validaton": "cut"}, "Did you mean 'validation'"),
        ({"data": {"derive": {"label": "1"}}}, "only one class"),
    ],
)
def test_a_mistake_names_its_place_and_the_remedy(log, change, message):
    with pytest.raises(InputError, match=message):
        playhead.train(config_for(log, **change))


def test_the_command_line_from_simulation_to_score(tmp_path):
    assert "AUC of 0.8" in cli("simulate", "--rows", 20_000, "--out", tmp_path).stdout
    trained = cli("train", tmp_path / "config.yaml", "--out", tmp_path / "run")
    assert trained.returncode == 0, trained.stderr
    assert "constant" in trained.stdout
    assert "fitting xgboost" in trained.stderr

    again = cli("train", tmp_path / "config.yaml", "--out", tmp_path / "run")
    assert again.returncode == 2
    assert "already exists" in again.stderr
    assert "Traceback" not in again.stderr

    cli("predict", tmp_path / "run", tmp_path / "test.csv", "--out", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == (
        tmp_path / "run" / "predictions.csv"
    ).read_text()
    assert (
        0.55
        < json.loads(cli("score", tmp_path / "run", tmp_path / "answers.csv", "--json").stdout)[
            "test"
        ]
        < 0.85
    )


def test_a_second_run_compiles_nothing(tmp_path, monkeypatch):
    playhead.simulate(5000, tmp_path)
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    said = [
        cli("train", tmp_path / "config.yaml", "--out", tmp_path / name).stdout for name in "ab"
    ][-1]
    assert "data loaded" in said
    assert "data saved" not in said


def test_help_imports_no_heavy_library(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    said = cli("--help")
    assert "train" in said.stdout
    assert "typer" in said.stderr
    assert "numpy" not in said.stderr


def test_the_demo_ranks_its_runs_and_writes_a_report(tmp_path):
    board = playhead.demo(tmp_path, rows=30_000)
    assert set(board["model"]) == {"", "label 1-6", "label 7-12", "ratio 1-6", "ratio 7-12"}
    assert board["test"].between(0.45, 0.85).all()
    assert "Leaderboard" in (tmp_path / "report.html").read_text()


def test_the_simulated_log_has_deezers_proportions(tmp_path):
    playhead.simulate(200_000, tmp_path)
    train, test = (
        pd.read_csv(tmp_path / "train.csv"),
        pd.read_csv(tmp_path / "test.csv").set_index("user_id"),
    )
    assert len(train) == 200_000
    assert train["is_listened"].mean() == pytest.approx(0.68, abs=0.05)
    assert (test["listen_type"] == 1).all()
    assert (test["ts_listen"] > train.groupby("user_id")["ts_listen"].max()).all()
    ordered = train.sort_values("ts_listen")
    gaps = (
        (-ordered.groupby("user_id")["ts_listen"].diff(-1)).groupby(ordered["is_listened"]).median()
    )
    assert gaps[0] < 30 < gaps[1]
