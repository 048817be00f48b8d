"""Ties, copies, late labels and windows under the rule of history."""

import numpy as np
import pandas as pd
import pytest
from conftest import TREES, config_for, featurize

import playhead
from playhead import InputError
from playhead.features import ValueStatistic
from playhead.testing import check_generator, sample_log

LAST = {"kind": "last", "keys": ["user"]}
COUNT = {"kind": "count", "keys": ["user"]}


@pytest.fixture(scope="module")
def daily():
    """Ties everywhere, and labels that are coin flips."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"user": np.arange(3000) % 20, "item": range(3000), "x": random.random(3000)}
    )
    return frame.assign(
        time=1_700_006_400 + 86400 * random.integers(30, size=3000),
        label=random.integers(2, size=3000),
    )


def test_no_label_feature_or_order_of_the_file_changes_the_order_of_ties(daily):
    def last(frame, *more):
        return featurize(frame, [LAST, *more], {"item": "item"}).iloc[:, 0].sort_index()

    pd.testing.assert_series_equal(last(daily), last(daily, {"kind": "columns", "names": "x"}))
    pd.testing.assert_series_equal(last(daily), last(daily.sort_values("label")))
    pd.testing.assert_series_equal(last(daily), 1 - last(daily.assign(label=1 - daily.label)))
    assert last(daily).mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("ids", [[10, 2, 9, 11], ["e10", "e2", "e9", "e11"], None])
def test_ties_fold_in_by_their_ids_or_else_as_the_file_has_them(ids):
    frame = pd.DataFrame({"user": "a", "time": [1, 1, 1, 2], "label": [10, 2, 9, 0], "id": ids})
    found = featurize(frame, [LAST | {"n": 3}], {"id": "id"} if ids else {})
    assert found.iloc[3].tolist() == ([10, 9, 2] if ids else [9, 2, 10])


@pytest.mark.parametrize("roles", [["item"], ["item", "time"], []])
def test_copies_stay_on_one_side_of_every_fold_and_split(daily, roles):
    copies = pd.concat([daily] * 2, ignore_index=True)
    data = {"item": None, "time": None, "outcomes": []} | {role: role for role in roles}
    features = [{"kind": "count", "keys": "item"}]
    run = playhead.train(config_for(copies, features, data, clock="folds", validation="random"))
    frames = run.frames()
    assert not set(frames.train.index % 3000) & set(frames.validation.index % 3000)
    assert frames.train["count(item)"].max() == 0


def test_rows_that_say_nothing_but_their_user_are_not_copies(daily):
    assert featurize(daily[["user", "label"]], [COUNT], clock="folds").iloc[:, 0].min() > 120


@pytest.mark.parametrize(
    ("clock", "data"),
    [
        ("folds", {"time": None}),
        ("folds", {}),
        ("peel", {}),
        ("order", {}),
        ("order", {"time": None, "id": "item"}),
    ],
)
def test_a_row_of_the_log_is_predicted_from_what_it_saw_in_training(daily, clock, data, caplog):
    features = [{"kind": "target_mean", "keys": ["user", "item"]}]
    config = config_for(daily, features, data | {"outcomes": []}, clock=clock, validation="random")
    run = playhead.train(config)
    rows = daily.sample(200, random_state=0)
    np.testing.assert_allclose(
        run.features(rows)[2].array(), playhead.featurize(config).loc[rows.index], rtol=1e-6
    )
    np.testing.assert_allclose(run.warm().predict(rows[:5]).label, run.predict(rows).label[:5])
    assert "200 of the 200 rows are in the run's history" in caplog.text


def test_rows_of_the_log_that_nothing_identifies_get_a_warning(daily, caplog):
    playhead.train(
        config_for(daily, [COUNT], {"time": None, "outcomes": []}, clock="order")
    ).predict(daily)
    assert "each sees its own label" in caplog.text


@pytest.mark.parametrize("clock", [{"delay": "2h"}, {"delay": "2h", "refresh": "1h"}])
def test_no_model_trains_on_a_label_that_was_unknown_when_validation_began(log, clock):
    run = playhead.train(config_for(log, clock={"kind": "time"} | clock, validation="cut"))
    frames = run.frames()
    gap = log.time[frames.validation.index].min() - log.time[frames.train.index].max()
    assert 7200 < gap < 7200 + 600
    assert run.final.fitted[0]["rows"] == log.label.count()


@pytest.mark.parametrize(
    "derive",
    [
        {"liked": "played > 60"},
        {"minutes": "played / 60", "liked": "minutes > 1"},
        {"a": "played / 60", "b": "a * 2", "liked": "a + b > 3"},
    ],
)
def test_what_the_target_is_derived_from_is_an_outcome_however_many_steps_back(log, derive):
    data = {"target": "liked", "derive": derive, "outcomes": []}
    with pytest.raises(InputError, match="played is an outcome"):
        playhead.train(config_for(log, [{"kind": "columns", "names": "played"}], data))


def test_a_target_derived_in_steps_from_several_columns_needs_one_to_be_an_outcome(log):
    data = {
        "target": "liked",
        "derive": {"share": "played / duration", "liked": "share > 0.3"},
        "outcomes": ["share"],
    }
    with pytest.raises(InputError, match="list which of played, duration"):
        playhead.train(config_for(log, [COUNT], data))


@pytest.mark.parametrize("clock", ["order", {"kind": "time", "together": "request"}])
def test_a_window_holds_the_visible_events_within_it_and_no_gap_is_negative(clock):
    frame = sample_log(300).assign(request=np.arange(300) % 4)
    features = [
        {"kind": "target_mean", "keys": "item", "span": "20m", "alpha": 0, "of": "duration"}
    ]
    features += [
        {"kind": "count", "keys": "item", "span": "20m"},
        {"kind": "since", "keys": "item", "n": 2},
    ]
    found = featurize(frame, [*features, {"kind": "session", "keys": "item"}], clock=clock)
    if clock == "order":
        ticks = frame.index
    else:
        ticks = frame.groupby(["user", "request"]).time.transform("min")
    for row in frame.itertuples():
        seen = frame[(ticks < ticks[row.Index]) & (frame.item == row.item)]
        within = seen[seen.time.between(row.time - 1200, row.time)]
        gaps = [*(row.time - seen.time).sort_values().clip(lower=0), np.nan, np.nan]
        expected = [len(within), max(gaps[:-2], default=np.nan), *gaps[:2]]
        np.testing.assert_array_equal(found.iloc[row.Index, 1:5], expected)
        if within.duration.count():
            assert found.iloc[row.Index, 0] == pytest.approx(within.duration.mean())
    assert found.filter(like="session_length").min().item() == 0


def test_one_huge_value_spoils_no_later_window():
    frame = pd.DataFrame(
        {"user": "a", "time": [0, *range(1000, 1040)], "v": [1e18] + [5] * 40, "label": 0}
    )
    found = featurize(
        frame, [{"kind": "target_mean", "of": "v", "alpha": 0, "keys": "user", "span": "60s"}]
    )
    assert found.iloc[2:, 0].tolist() == [5] * 39


class LeaksOnEdges(ValueStatistic):
    """Honest but for one kind of row, where it gives the row's own label."""

    kind: str = "leaks"
    edge: str = ""

    def advance(self, view, ids, out):
        stream = view.stream(self.of)
        state = view.state(ids, 0, 0)
        reads = iter(range(len(view.rows)))
        for step in stream.steps:
            if step >= 0:
                state[ids.codes[step]] += (1, stream.values[step])
                continue
            count, total = state[ids.codes[~step]]
            edges = {"first": count == 0, "second": count == 1, "blank key": ids.codes[~step] == 0}
            leaks = edges[self.edge]
            out[0, next(reads)] = stream.values[~step] if leaks else total / max(count, 1)


@pytest.mark.parametrize(
    ("edge", "key"),
    [
        ("first", "item"),
        ("first", "genre"),
        ("first", "user"),
        ("second", "flow"),
        ("blank key", "genre"),
    ],
)
def test_the_contract_catches_a_leak_on_a_few_rows(edge, key):
    with pytest.raises(AssertionError, match="leak"):
        check_generator(LeaksOnEdges(keys=[key], edge=edge))


def test_the_runs_own_frames_give_its_score_in_another_library(log):
    from sklearn.metrics import roc_auc_score

    run = playhead.train(config_for(log, models=TREES, validation="cut"))
    train, validation = run.frames()
    assert validation.index.tolist() == run.results.validation["row"].tolist()
    assert train["label"].tolist() == log.label[train.index].tolist()
    booster = run.validated.loaded[0]
    predictions = booster.inplace_predict(validation.drop(columns="label").to_numpy())
    assert roc_auc_score(validation["label"], predictions) == pytest.approx(
        run.metrics["validation"]
    )
    # Frozen rows do not see each other.
    assert validation.groupby(log.user)["count(user)"].nunique().max() == 1
