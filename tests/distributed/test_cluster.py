import json
import os
import signal
import socket

import distributed
import lightgbm
import numpy as np
import pandas as pd
import pytest
from conftest import OF_VISITS, TREES, cli, config_for, visits_of, with_visits

import playhead
from playhead import InputError
from playhead.distributed import boosting, reading, workers
from playhead.distributed.workers import Workers
from playhead.features import GENERATORS
from playhead.pipelines.config import load_config

ANYWHERE = [
    {"kind": "columns", "names": ["duration", "genre", "mood"]},
    {"kind": "count", "keys": ["user", "item", "flow", ["item", "mood"]]},
    {"kind": "target_mean", "keys": ["user", "item", ["user", "genre"]]},
    {"kind": "target_mean", "of": "played", "keys": ["genre"]},
    {"kind": "spread", "of": "duration", "keys": ["user"]},
    {"kind": "slope", "keys": ["item"], "against": "duration"},
]
IN_ORDER = [
    {"kind": "calendar"},
    {"kind": "age", "names": ["released"]},
    {"kind": "count", "keys": ["calendar.hour"]},
    {"kind": "count", "keys": ["user"], "span": "1h"},
    {"kind": "target_mean", "keys": ["user"], "span": "2h"},
    {"kind": "decayed_mean", "keys": ["item"]},
    {"kind": "decayed_mean", "keys": ["user"], "half_life": "1h"},
    {"kind": "last", "keys": ["flow", "user"], "n": 2},
    {"kind": "since", "keys": [["user", "genre"]]},
    {"kind": "session", "keys": ["user"]},
    {"kind": "session", "keys": ["user"], "of": "duration"},
    {"kind": "visits", "keys": ["user"], "of": "duration", "half_life": "2h"},
    {"kind": "repeats", "keys": ["item"]},
    {"kind": "aggregate", "name": "usual", "keys": ["user"], "of": "duration", "how": "p50"},
    {"kind": "aggregate", "keys": ["user"], "of": "item", "how": "distinct", "span": "2h"},
    {"kind": "aggregate", "keys": ["item"], "how": ["count", "max", "sum"], "rows": 5},
    {"kind": "target_mean", "keys": ["item"], "where": "flow = 1"},
    {"kind": "session", "keys": ["user"], "of": "duration", "where": "played > 40"},
    {"kind": "formula", "features": {"unusual": "duration / usual"}},
]
CLOCKS = [
    "time",
    {"kind": "time", "refresh": "6h"},
    {"kind": "time", "delay": "3h"},
    {"kind": "order", "refresh": 700},
    {"kind": "peel", "where": {"flow": 1}},
    {"kind": "folds", "n": 3},
]
KILLER = """
import os, pathlib, signal
from playhead.features import GENERATORS
from playhead.features.statistics.counts import Count

@GENERATORS.register
class Killer(Count):
    kind: str = "killer"

    def advance(self, view, ids, out):
        order = pathlib.Path({order!r})
        if len(view.rows) and order.exists():
            order.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        super().advance(view, ids, out)
"""

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def address():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**settings) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(reading, "SLICE_ROWS", 900)


@pytest.fixture(scope="module")
def parts(tmp_path_factory, log):
    """Two files, of several row groups."""
    folder = tmp_path_factory.mktemp("parts")
    log[:1900].to_parquet(folder / "part 9.parquet", row_group_size=400)
    log[1900:].to_parquet(folder / "part 10.parquet", row_group_size=800)
    return folder


def joined(log, **data):
    items = log["item"].dropna().unique()
    return {
        "joins": [
            {"file": pd.DataFrame({"item": items, "mood": np.arange(len(items)) % 3}), "by": "item"}
        ],
        **data,
    }


def test_the_features_under_test_cover_every_generator_that_splits():
    splitting = {
        kind
        for kind, cls in GENERATORS.kinds.items()
        if cls.splits_by_key and "playhead." in cls.__module__
    }
    assert splitting == {entry["kind"] for entry in ANYWHERE + IN_ORDER + OF_VISITS}


@pytest.mark.parametrize("clock", CLOCKS, ids=str)
def test_features_equal_those_of_one_process(address, parts, log, later, clock):
    features = ANYWHERE if "folds" in str(clock) else ANYWHERE + IN_ORDER
    config = config_for(parts, features, joined(log), clock=clock)
    for test in (False, log[::40], later.assign(user=later["user"].mask(later.index < 9, 999))):
        expected = playhead.featurize(config, test=test)
        pd.testing.assert_frame_equal(
            playhead.featurize(config, test=test, cluster=address), expected, check_exact=True
        )


@pytest.mark.parametrize("clock", [CLOCKS[2], CLOCKS[-1]], ids=str)
def test_further_logs_give_the_features_of_one_process(address, parts, log, later, clock):
    config = config_for(parts, OF_VISITS, with_visits(visits_of(log)), clock=clock)
    for test in (False, later):
        expected = playhead.featurize(config, test=test)
        pd.testing.assert_frame_equal(
            playhead.featurize(config, test=test, cluster=address), expected
        )


def test_a_run_from_a_cluster_holds_its_further_logs(address, parts, log, later, tmp_path):
    config = config_for(parts, OF_VISITS, with_visits(visits_of(log)) | {"test": later})
    config |= {"clock": "time", "validation": "cut"}
    run = playhead.train(config, tmp_path / "run", cluster=address)
    np.testing.assert_allclose(playhead.predict(tmp_path / "run", later), run.predictions, 1e-6)


def test_features_are_the_same_when_a_worker_is_killed_midway(address, parts, tmp_path):
    order = tmp_path / "order"
    plugin = tmp_path / "killer.py"
    plugin.write_text(KILLER.format(order=str(order)))
    config = config_for(
        parts, [*ANYWHERE[2:], {"kind": "killer", "keys": ["item"]}], plugins=[str(plugin)]
    )
    expected = playhead.featurize(config)
    with distributed.Client(address, set_as_default=False) as client:
        before = set(client.run(os.getpid).values())
        order.touch()
        pd.testing.assert_frame_equal(
            playhead.featurize(config, cluster=client), expected, check_exact=True
        )
        client.wait_for_workers(2)
        assert len(before - set(client.run(os.getpid).values())) == 1
    del GENERATORS.kinds["killer"]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_local_cluster_writes_the_file_of_one_process_and_leaves_nothing_else(
    parts, tmp_path, suffix
):
    config = config_for(parts)
    read = getattr(pd, f"read_{suffix}")
    frame = playhead.featurize(config, tmp_path / f"one.{suffix}")
    lazy = playhead.featurize(config, tmp_path / f"many.{suffix}", cluster="local")
    pd.testing.assert_frame_equal(
        read(tmp_path / f"many.{suffix}"), read(tmp_path / f"one.{suffix}")
    )
    pd.testing.assert_frame_equal(lazy.compute().reset_index(drop=True), frame)
    assert len(list(tmp_path.iterdir())) == 2


TRAININGS = {
    "next": {
        "clock": "time",
        "validation": "last_n",
        "models": [{"kind": "xgboost", "window": [1, 40]}],
    },
    "period": {
        "clock": {"kind": "time", "refresh": "2h"},
        "validation": "cut",
        "models": [
            {"kind": "lightgbm", "last": 2000},
            {"kind": "xgboost", "trees": 9, "negatives": 0.8},
        ],
        "post": ["pull"],
    },
    "delay": {
        "clock": {"kind": "time", "delay": "3h"},
        "validation": "cut",
        "models": [{"kind": "xgboost", "trees": 20}],
    },
    "users": {
        "clock": "order",
        "validation": {"kind": "users", "live": True},
        "models": ["lightgbm"],
    },
    "random": {
        "clock": "folds",
        "validation": "random",
        "models": [{"kind": "lightgbm", "trees": 30}],
    },
}


@pytest.mark.parametrize("name", TRAININGS)
def test_a_run_holds_out_the_same_rows_scores_alike_and_predicts_without_the_cluster(
    address, parts, later, tmp_path, name
):
    config = config_for(
        parts,
        data={"test": later, "weight": "weight", "derive": {"weight": "1 + flow"}},
        **TRAININGS[name],
    )
    one = playhead.train(config)
    many = playhead.train(config, tmp_path / "run", cluster=address)
    same = ["row", "user", "label", "weight"]
    pd.testing.assert_frame_equal(many.results.validation[same], one.results.validation[same])
    assert many.metrics["train_rows"] == one.metrics["train_rows"]
    assert many.record["read"] == one.record["read"]
    assert (
        abs(many.metrics["validation"] - one.metrics["validation"])
        < one.metrics["validation_margin"]
    )

    run = playhead.load(tmp_path / "run")
    pd.testing.assert_frame_equal(run.predict(later), many.predictions)
    assert all(
        np.array_equal(run.log.arrays[name], values, equal_nan=True)
        for name, values in one.log.arrays.items()
    )
    holdout = run.holdout()
    scored = run.results.validation.set_index("row")["prediction"][holdout.validation.file_rows]
    np.testing.assert_allclose(holdout.predict(run.validated).blended, scored)


def test_what_cannot_be_partitioned_is_refused_by_name_before_any_work(parts, monkeypatch):
    monkeypatch.delattr(Workers, "open")
    features = [ANYWHERE[2] | {"of": "additive.residual"}, {"kind": "additive", "keys": ["user"]}]
    config = config_for(parts, features, models=["lightgbm", "fm"])
    lines = (
        r"features\[1\]: additive cannot .*",
        r"features\[0\]: target_mean needs additive.*",
        r"models\[1\]: fm",
    )
    with pytest.raises(InputError, match="\n".join(lines)):
        playhead.train(config, cluster="local")


def test_a_statistic_with_a_state_for_all_rows_is_refused(address, parts, monkeypatch):
    monkeypatch.setattr(
        GENERATORS.kinds["spread"], "advance", lambda self, view, ids, out: view.state(None, 0)
    )
    with pytest.raises(InputError, match=r"features\[0\]: it keeps a state for all rows"):
        playhead.featurize(config_for(parts, [ANYWHERE[4]]), cluster=address)


def test_a_bad_cell_is_named_by_its_file_and_row(address, log, tmp_path, monkeypatch):
    for sample in (10, 10_000):
        monkeypatch.setattr(reading, "SAMPLE_ROWS", sample)
        log.assign(time=log["time"].mask(log.index == 2345)).to_parquet(
            tmp_path / "log.parquet", row_group_size=500
        )
        with pytest.raises(InputError, match=r"log.parquet, row 2346: time has a blank"):
            playhead.featurize(config_for(tmp_path / "log.parquet"), cluster=address)


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        ("xgboost", {"max_dept": 3}, r"models\[0\].params.max_dept"),
        ("xgboost", {"tree_method": "exact"}, r"models\[0\].params: .*exact"),
        ("lightgbm", {"linear_tree": True}, r"models\[0\].params.linear_tree"),
    ],
)
def test_a_setting_that_a_booster_cannot_take_is_named(address, parts, kind, params, message):
    with pytest.raises(InputError, match=message):
        playhead.train(
            config_for(parts, models=[{"kind": kind, "params": params}]), cluster=address
        )


def test_the_commands_take_a_cluster(address, parts, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(load_config(config_for(parts, models=["lightgbm", TREES])).as_yaml())
    trained = cli("train", config, "--out", tmp_path / "run", "--cluster", "local", "--json")
    assert json.loads(trained.stdout)["validation_rows"] > 0
    assert "Traceback" not in trained.stderr
    assert (
        cli("featurize", config, "--out", tmp_path / "f.csv", "--cluster", address).returncode == 0
    )


def test_an_address_with_no_scheduler_is_named(parts, monkeypatch):
    monkeypatch.setattr(workers, "CONNECTING_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"no Dask scheduler answers at 127.0.0.1:"):
            playhead.featurize(config_for(parts), cluster=f"127.0.0.1:{unused.getsockname()[1]}")


def test_rows_to_predict_may_be_none_and_a_frame_may_be_the_log(address, log, later):
    config = config_for(log, data={"test": later[:0]}, clock="time", validation="cut")
    pd.testing.assert_frame_equal(
        playhead.featurize(config, test=True, cluster=address),
        playhead.featurize(config, test=True),
    )
    assert playhead.train(config, cluster=address).predictions.empty


ODD_LOGS = {
    "alternating classes": lambda log: {"label": np.arange(len(log)) % 2 * 2 - 1},
    "one rare class": lambda log: {"label": np.where(log.index == 1234, 1, -1)},
    "one 007": lambda log: {
        "duration": np.where(log.index == 1234, "007", (log.index % 9).astype(str))
    },
    "one text": lambda log: {"duration": pd.Series("x", log.index).where(log.index % 700 == 699)},
    "one fraction": lambda log: {"flow": log["flow"] + (log.index == 1234) / 2},
    "one match": lambda log: {"genre": log["genre"].mask(log.index == 1234, 77)},
}


@pytest.mark.parametrize("name", ODD_LOGS)
def test_a_value_too_rare_for_a_sample_is_read_as_in_one_process(
    address, log, tmp_path, monkeypatch, name
):
    monkeypatch.setattr(reading, "SAMPLE_ROWS", 20)
    log.assign(**ODD_LOGS[name](log)).to_parquet(tmp_path / "log.parquet", row_group_size=900)
    side = pd.DataFrame({"genre": [77 if name == "one match" else 1], "rank": [5]})
    data = {"derive": {"twice": "flow * 2"}, "joins": [{"file": side, "by": "genre"}]}
    features = [
        {"kind": "columns", "names": ["duration", "twice", "rank"]},
        {"kind": "target_mean", "keys": "user"},
    ]
    config = config_for(tmp_path / "log.parquet", features, data)
    pd.testing.assert_frame_equal(
        playhead.featurize(config, cluster=address), playhead.featurize(config)
    )


def test_users_from_a_side_table_and_parts_of_two_float_types(address, log, tmp_path):
    rows = log.assign(duration=log["duration"] / 7).rename(columns={"user": "device"})
    rows[:1000].astype({"duration": "float32"}).to_parquet(tmp_path / "a.parquet")
    rows[1000:].to_parquet(tmp_path / "b.parquet")
    owners = {
        "joins": [
            {
                "file": pd.DataFrame({"device": range(100), "user": np.arange(100) // 2}),
                "by": "device",
            }
        ]
    }
    config = config_for(
        tmp_path, [ANYWHERE[4], {"kind": "last", "keys": "flow"}], owners, clock="peel"
    )
    pd.testing.assert_frame_equal(
        playhead.featurize(config, cluster=address), playhead.featurize(config), check_exact=True
    )


def test_validation_that_leaves_no_row_is_refused_on_either_path(address, parts):
    config = config_for(
        parts, validation={"kind": "last_n", "n": 1000}, models=[{"kind": "xgboost", "last": 5}]
    )
    for cluster in (None, address):
        with pytest.raises(InputError, match="leaves no labelled row"):
            playhead.train(config, cluster=cluster)


@pytest.mark.parametrize("kind", ["rare", "skewed"])
def test_rare_positives_and_skewed_amounts_get_the_metric_and_the_level_of_one_process(
    address, log, kind
):
    random = np.random.default_rng(1)
    if kind == "rare":
        labels = random.random(len(log)) < 0.015
    else:
        labels = random.lognormal(0, 1.2, len(log)) - 0.1
    config = config_for(log.assign(label=labels), validation="cut")
    one = playhead.train(config)
    many = playhead.train(config, cluster=address)
    assert (
        many.metrics["metric"]
        == one.metrics["metric"]
        == {"rare": "pr_auc", "skewed": "tweedie_deviance"}[kind]
    )
    assert many.results.validation["prediction"].mean() == pytest.approx(
        one.metrics["mean_label"], rel=0.25
    )


def test_a_worker_that_dies_while_boosting_is_not_blamed_on_the_config(address, parts, monkeypatch):
    def lose_a_worker(client, *_):
        os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        raise lightgbm.basic.LightGBMError("Socket recv error")

    monkeypatch.setattr(boosting, "_lightgbm", lose_a_worker)
    with distributed.Client(address, set_as_default=False) as client:
        with pytest.raises(ConnectionError, match="a worker died"):
            playhead.train(config_for(parts, models="lightgbm"), cluster=client)
        client.wait_for_workers(2)
