"""Saved states give the features of one sweep over all history, and cost what the new rows do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import EVERY_GENERATOR, config_for, simulated, swept_features

import playhead
from playhead.base.stored import StoredFile
from playhead.features.engine import Engine
from playhead.testing import sample_log

FEATURES = [
    *EVERY_GENERATOR,
    {"kind": "count", "keys": ["user", "item"], "span": "30m"},
    {"kind": "target_mean", "keys": ["genre", ["user", "genre"]], "span": "9h"},
    {"kind": "decayed_mean", "keys": ["user"], "half_life": "1h", "of": "played"},
    {"kind": "aggregate", "keys": ["user", "flow"], "how": ["count", "p75"], "span": ["1h", "9h"]},
    {"kind": "aggregate", "keys": ["item"], "of": "played", "how": ["max", "std"], "rows": [2, 40]},
    {"kind": "aggregate", "keys": ["user"], "of": "duration", "how": "mean", "where": "label = 1"},
]
CLOCKS = [
    "time",
    {"kind": "time", "delay": "40m"},
    {"kind": "time", "refresh": "1h", "at": "00:10", "delay": "5m"},
    {"kind": "time", "refresh": "2h"},
    "order",
    {"kind": "order", "refresh": 50},
]
PLUGIN = """
import numpy as np
from playhead.features import GENERATORS, Statistic

@GENERATORS.register
class Tally(Statistic):
    kind: str = "tally"

    def advance(self, view, ids, out):
        counts = {state}
        read = 0
        for step in view.events:
            if step >= 0:
                counts[ids.codes[step], 0] += {amount}
            else:
                out[0, read] = counts[ids.codes[~step], 0]
                read += 1
"""


def assert_as_swept(run, rows):
    found = run.features(rows).features.frame()
    pd.testing.assert_frame_equal(found, swept_features(run, rows), rtol=1e-6)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("clock", CLOCKS, ids=str)
def test_any_series_of_events_late_labels_and_saves_gives_the_features_of_one_sweep(
    clock, tmp_path
):
    random = np.random.default_rng(0)
    stream = sample_log(3000).sort_values("time", kind="stable", ignore_index=True)
    stream["id"] = stream.index
    stream.loc[1300::9, ["user", "item"]] = [777, "new song"]
    is_late = (random.random(len(stream)) < 0.03) & (stream.index > 900)
    lacks_label = (random.random(len(stream)) < 0.05) & stream.label.notna() & ~is_late
    sent = stream.assign(label=stream.label.mask(lacks_label))[~is_late]
    run = playhead.train(config_for(sent.loc[:1199], FEATURES, {"id": "id"}, clock=clock))

    end = 1200
    for step in range(24):
        is_recent = (stream.index < end) & (stream.index > end - random.choice([60, 400, 3000]))
        match random.choice(["events", "events", "late events", "labels"]):
            case "events":
                count = random.choice([1, 30, 200])
                run = run.observe(sent.loc[end : end + count - 1])
                end += count
            case "late events":
                run = run.observe(stream[is_late & is_recent])
            case "labels":
                run = run.observe(stream.loc[lacks_label & is_recent, ["id", "label"]])
        if random.random() < 0.6:
            run.save(tmp_path / str(step))
            run = playhead.load(tmp_path / str(step))
        start = end + random.choice([0, 0, 40, -100])
        assert_as_swept(run, stream[start : start + 5])


def test_predicting_and_observing_a_few_rows_read_and_write_little_of_a_long_history(
    tmp_path, monkeypatch
):
    log = simulated(400_000, users=40_000, items=5000).assign(id=range(400_000))
    keys = ["user_id", "item_id", ["user_id", "item_id"]]
    features = [
        {"kind": "target_mean", "keys": keys},
        {"kind": "count", "keys": keys, "span": "7d"},
    ]
    data = {"user": "user_id", "item": "item_id", "time": "ts", "target": "y", "outcomes": []}
    models = [{"kind": "xgboost", "trees": 2, "last": 5000}]
    config = config_for(log[:-3], features, data | {"id": "id"}, models=models)
    playhead.train(config, tmp_path / "run")
    size = (tmp_path / "run" / "history" / "blocks0.bin").stat().st_size

    sizes_read = []
    read_into = StoredFile.read_into

    def spy(file, offset, out):
        sizes_read.append(len(out))
        read_into(file, offset, out)

    monkeypatch.setattr(StoredFile, "read_into", spy)
    playhead.predict(tmp_path / "run", log[-3:])
    assert sum(sizes_read) < size / 10
    sizes_read.clear()
    playhead.observe(tmp_path / "run", log[-3:], tmp_path / "next")
    assert sum(sizes_read) < size / 10
    assert (tmp_path / "next" / "history" / "blocks1.bin").stat().st_size < size / 50


def test_a_loaded_run_predicts_after_its_folder_is_replaced_and_after_pickling(
    log, later, tmp_path, small_blocks
):
    expected = playhead.train(config_for(log), tmp_path / "run").predict(later)
    loaded = playhead.load(tmp_path / "run")
    playhead.train(config_for(log[:500]), tmp_path / "run", force=True)
    pd.testing.assert_frame_equal(loaded.predict(later), expected)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(loaded)).predict(later), expected)


def test_an_interrupted_prediction_leaves_no_trace(log, later, monkeypatch):
    run = playhead.train(config_for(log)).observe(later[:20])
    run.predict(later[20:])
    features_of = Engine.features

    def interrupted(*arguments):
        features_of(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "features", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run.predict(later[20:])
    assert_as_swept(run, later[20:])


@pytest.fixture
def plugin(tmp_path):
    yield tmp_path / "tally.py"
    playhead.features.GENERATORS.kinds.pop("tally", None)


def train_with(plugin, log, out):
    features = [{"kind": "tally", "keys": ["user"]}]
    playhead.train(config_for(log, features, plugins=[str(plugin)]), out)


def test_states_that_an_earlier_version_of_a_plugin_wrote_are_built_again(
    log, later, plugin, tmp_path
):
    plugin.write_text(PLUGIN.format(state="view.state(ids, 0)", amount=1))
    train_with(plugin, log, tmp_path / "run")
    assert playhead.load(tmp_path / "run", allow_plugins=True).history.checkpoint.floor
    plugin.write_text(PLUGIN.format(state="view.state(ids, 0)", amount=20))
    assert_as_swept(playhead.load(tmp_path / "run", allow_plugins=True), later)


def test_a_plugin_that_remembers_outside_its_state_still_sees_all_history(
    log, later, plugin, tmp_path, caplog
):
    plugin.write_text(PLUGIN.format(state="np.zeros((ids.size, 1))", amount=1))
    train_with(plugin, log, tmp_path / "run")
    assert_as_swept(playhead.load(tmp_path / "run", allow_plugins=True), later)
    assert "tally remembers outside view.state" in caplog.text


def test_a_column_that_is_named_like_a_pair_of_columns_has_a_state_of_its_own(log, later):
    features = [{"kind": "count", "keys": ["user+flow", ["user", "flow"]]}]
    run = playhead.train(config_for(log.assign(**{"user+flow": log.genre}), features))
    assert_as_swept(run, later.assign(**{"user+flow": later.genre}))


@pytest.mark.usefixtures("small_blocks")
def test_a_warm_run_takes_events_while_it_reads_its_history(log, later, tmp_path):
    run = playhead.train(config_for(log, FEATURES), tmp_path / "run")
    warm = playhead.load(tmp_path / "run").warm()
    events = later.sort_values("time")
    for start in range(0, 200, 10):
        warm.observe(events[start : start + 10])
    expected = swept_features(run.observe(events[:200]), events[200:])
    found = warm.run().features(events[200:]).features.frame()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)
