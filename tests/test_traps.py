"""Faults that tools like this one are known for, each with its right value."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import config_for, featurize

import playhead
from playhead import InputError

COUNT, MEAN = {"kind": "count", "keys": ["user"]}, {"kind": "target_mean", "keys": ["user"]}


def counts(users, **data):
    frame = pd.DataFrame({"user": users, "label": np.arange(len(users)) % 2})
    return featurize(frame, [COUNT], **data)["count(user)"].tolist()


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]])
def test_rows_that_tie_do_not_see_each_other(order):
    frame = pd.DataFrame({"user": "a", "time": [1, 2, 2, 3], "label": [1, 0, 1, 0]}).iloc[order]
    assert (
        featurize(frame, [COUNT])["count(user)"].tolist() == np.array([0, 1, 1, 3])[order].tolist()
    )


def test_the_prior_is_past_only():
    frame = pd.DataFrame({"user": ["a", "b", "a"], "time": [1, 2, 3], "label": [1, 0, 1]})
    np.testing.assert_allclose(
        featurize(frame, [MEAN])["target_mean(user)"], [np.nan, 1, 6 / 11], 1e-6
    )


def test_an_items_later_labels_reach_no_earlier_row_of_any_user():
    frame = pd.DataFrame(
        {"user": np.arange(100) % 7, "item": "X", "time": range(100), "label": np.arange(100) >= 50}
    )
    means = featurize(frame, [{"kind": "target_mean", "keys": ["item"]}]).iloc[:, 0]
    assert (means[1:51] == 0).all()
    assert means[51] > 0


def test_an_unlabelled_row_counts_as_an_event_and_adds_nothing_to_means():
    frame = pd.DataFrame({"user": "a", "time": [1, 2, 3], "label": [1, None, 0]})
    assert featurize(frame, [COUNT, MEAN]).iloc[2].tolist() == [2, 1]


def test_the_order_of_declarations_changes_no_name_or_value(log):
    features = [
        {"kind": "target_mean", "keys": ["user"], "of": name} for name in ("played", "duration")
    ]
    a, b = featurize(log, features), featurize(log, features[::-1])
    pd.testing.assert_frame_equal(a, b[a.columns])


@pytest.mark.parametrize("stranger", ["nobody", 987654])
def test_an_unseen_key_counts_zero_and_gets_the_prior_and_a_finite_prediction(log, later, stranger):
    row = later[:1].assign(user=stranger, item=stranger)
    assert featurize(log, [COUNT, MEAN], test=row).iloc[0].tolist() == pytest.approx(
        [0, log.label.mean()]
    )
    features = [
        MEAN,
        {"kind": "columns", "names": ["item"]},
        {"kind": "one_hot", "keys": ["item"]},
        {"kind": "svd", "dimensions": 2},
    ]
    run = playhead.train(
        config_for(
            log,
            features,
            models=["xgboost", "lightgbm", "fm", {"kind": "bayesian_fm", "sweeps": 4}, "net"],
        )
    )
    assert 0 < run.predict(row)["label"][0] < 1


def test_every_kind_of_blank_is_one_key():
    assert counts(pd.Series([None, np.nan, pd.NA, "", "a"], dtype=object)) == [0, 1, 2, 3, 0]


def test_pairs_with_a_blank_stay_apart():
    frame = pd.DataFrame({"user": ["a", "b", "a"], "other": None, "label": [0, 1, 0]})
    assert featurize(frame, [{"kind": "count", "keys": [["user", "other"]]}]).iloc[
        :, 0
    ].tolist() == [0, 0, 1]
    assert featurize(
        frame, [{"kind": "repeats", "keys": ["other"]}], {"user": ["user", "other"]}
    ).iloc[:, 2].tolist() == [0, 0, 1]


@pytest.mark.parametrize("spelling", [7, 7.0, "7", "7.0"])
def test_an_id_is_the_same_in_any_type(spelling):
    train, side = (
        pd.DataFrame({"user": [7, 7, 8], "label": [0, 1, 0]}),
        pd.DataFrame({"user": [spelling], "age": [30]}),
    )
    features, data = (
        [COUNT, {"kind": "columns", "names": "age"}],
        {"joins": [{"file": side, "by": "user"}]},
    )
    assert featurize(train, features, data, test=side[["user"]]).iloc[0].tolist() == [2, 30]


def test_large_ids_beside_a_blank_stay_apart(tmp_path):
    assert counts(pd.array([2**53, 2**53 + 1, None], "Int64")) == [0, 0, 0]
    (tmp_path / "log.csv").write_text(
        "user,label\n9007199254740992,1\n9007199254740993,0\n,1\n9007199254740993,0\n"
    )
    config = {
        "data": {"train": tmp_path / "log.csv", "user": "user", "target": "label"},
        "clock": "order",
        "features": [COUNT],
    }
    assert playhead.featurize(config).iloc[:, 0].tolist() == [0, 0, 0, 1]


def test_ids_that_look_like_numbers_or_blanks_are_distinct_texts():
    assert counts(["007", "7", "NA", "null", None]) == [0] * 5


def test_the_order_of_categories_does_not_matter(log):
    features = [{"kind": "columns", "names": "item"}, {"kind": "count", "keys": "item"}]
    backwards = log.assign(item=pd.Categorical(log["item"], sorted(set(log["item"]), reverse=True)))
    pd.testing.assert_frame_equal(featurize(backwards, features), featurize(log, features))


def test_the_index_is_kept_and_the_frame_is_left_alone(log):
    frame = log.set_axis(np.arange(len(log))[::-1] // 2)
    before = frame.copy()
    pd.testing.assert_frame_equal(
        featurize(frame, [MEAN]), featurize(log, [MEAN]).set_axis(frame.index)
    )
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(("ages", "warns"), [([30, 30], False), ([30, 31], True)])
def test_a_key_twice_in_a_side_table_multiplies_no_row(ages, warns, caplog):
    train, side = (
        pd.DataFrame({"user": [1, 2], "label": [0, 1]}),
        pd.DataFrame({"user": [1, 1], "age": ages}),
    )
    found = featurize(
        train, [{"kind": "columns", "names": "age"}], {"joins": [{"file": side, "by": "user"}]}
    )
    np.testing.assert_array_equal(found["age"], [30, np.nan])
    assert ("duplicate key 1" in caplog.text) == warns


@pytest.mark.parametrize("model", ["xgboost", "lightgbm"])
def test_odd_column_names_train_and_show_unchanged(log, model, tmp_path):
    names = ["a[0]", 'say "x", y', "длина<1>"]
    log.assign(**dict.fromkeys(names, log["duration"])).to_csv(tmp_path / "log.csv", index=False)
    playhead.train(
        config_for(tmp_path / "log.csv", [{"kind": "columns", "names": names}], models=model),
        tmp_path / "run",
    )
    assert set(playhead.importance(tmp_path / "run")["feature"]) == set(names)


def test_the_same_instants_give_the_same_features_however_they_are_written(log):
    times = pd.to_datetime(log["time"] + log.index % 2, unit="s", utc=True)
    seconds, features = (
        log["time"] + log.index % 2,
        [{"kind": "since", "keys": "user"}, "calendar", MEAN],
    )
    offsets = [
        time.tz_convert(["Asia/Kolkata", "America/Lima"][i % 2]).isoformat()
        for i, time in enumerate(times)
    ]
    forms = [
        seconds * 1000,
        seconds * 10**9,
        seconds.astype(float),
        times,
        times.dt.tz_convert("Asia/Tokyo"),
        offsets,
    ]
    forms += [
        times.dt.strftime(pattern)
        for pattern in ("%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%Y%m%d%H%M%S")
    ]
    expected = featurize(log.assign(time=seconds), features)
    for form in forms:
        pd.testing.assert_frame_equal(featurize(log.assign(time=form), features), expected)


def test_a_date_whose_day_and_month_are_unsettled_asks_for_the_format():
    frame = pd.DataFrame({"user": "a", "time": ["03/04/2016", "04/03/2016"], "label": [0, 1]})
    with pytest.raises(InputError, match=r"data\.formats"):
        featurize(frame, [COUNT])
    assert featurize(frame, [COUNT], {"formats": {"time": "%d/%m/%Y"}}).iloc[:, 0].tolist() == [
        1,
        0,
    ]


def test_a_million_distinct_times_count_exactly():
    frame = pd.DataFrame(
        {"user": 1, "time": np.arange(10**6)[::-1] + 1_700_000_000_000_000_000, "label": 0}
    )
    np.testing.assert_array_equal(featurize(frame, [COUNT]).iloc[:, 0], np.arange(10**6)[::-1])


def test_threads_share_one_log(log, monkeypatch):
    from playhead.features.statistics.counts import Count

    seen, advance = set(), Count.advance

    def spy(self, view, ids, out):
        seen.add((view.log.target.ctypes.data, view.events.ctypes.data))
        advance(self, view, ids, out)

    monkeypatch.setattr(Count, "advance", spy)
    featurize(
        log, [{"kind": "count", "keys": ["user", "item", "genre", "flow"], "order": 2}], threads=8
    )
    assert len(seen) == 1


def test_it_runs_where_no_compiled_code_can_be_stored(tmp_path):
    package = shutil.copytree(
        Path(playhead.__file__).parent,
        tmp_path / "playhead",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for folder in [package, *filter(Path.is_dir, package.iterdir())]:
        (folder / "__pycache__").touch()  # a file, so that not even root can write there
    code = (
        "import numpy, playhead.base.arrays as a; "
        "print(a.__file__, a.gather(numpy.arange(3), numpy.array([2])))"
    )
    environment = os.environ | {
        "HOME": "/dev/null",
        "XDG_CACHE_HOME": "/dev/null",
        "NUMBA_CACHE_DIR": "",
    }
    said = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert said.stdout.split() == [str(package / "base" / "arrays.py"), "[2]"]
