from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from conftest import EVERY_GENERATOR, TREES, config_for, featurize, swept_features

import playhead
from playhead import InputError
from playhead.features.engine import Engine
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.pipelines.holdout import Predictions
from playhead.testing import example, sample_log

EVERYTHING = [
    *EVERY_GENERATOR,
    {"kind": "count", "keys": ["user", "item"], "span": "30m"},
    {"kind": "spread", "keys": "user", "of": "played"},
]
CLOCKS = [
    "time",
    {"kind": "time", "delay": "20m"},
    {"kind": "time", "refresh": "1h", "at": "00:10", "delay": "5m"},
    "order",
]


@pytest.fixture(scope="module")
def stream():
    """In the order of time, with users and items that only the later part has."""
    frame = (
        sample_log(1800)
        .sort_values("time", kind="stable", ignore_index=True)
        .assign(id=range(1800))
    )
    frame.loc[900::9, ["user", "item"]] = [777, "new song"]
    return frame


def features(run, rows):
    return run.features(rows)[2].frame()


def warm_features(warm, rows, monkeypatch):
    """What the models are given, when no sweep of the whole history is allowed."""
    given = []

    def estimate(run, found):
        given.append(found.frame())
        return Predictions(None, np.zeros(len(found)))

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "answer", None)
        patch.setattr(playhead.Run, "estimate", estimate)
        warm.predict(rows)
    return given[0]


@pytest.mark.parametrize("clock", CLOCKS, ids=str)
def test_observing_day_by_day_gives_the_features_of_one_batch_for_every_generator(
    stream, clock, tmp_path
):
    run = playhead.train(config_for(stream[:600], EVERYTHING, clock=clock), tmp_path / "0")
    for day in range(1, 4):
        playhead.observe(
            tmp_path / str(day - 1), stream[300 + 300 * day : 600 + 300 * day], tmp_path / str(day)
        )
    whole = run.reader.later_log(run.reader.table(stream[:1500]), run.log, "required")
    events = Events.of(run.config.the_clock, whole)
    asked = run.reader.later_log(run.reader.table(stream[1500:]), whole)
    batch = run.history.engine.answer(events, Queries.to_predict(events, asked))
    pd.testing.assert_frame_equal(
        features(playhead.load(tmp_path / "3"), stream[1500:]), batch.frame(), check_exact=True
    )


@pytest.mark.parametrize("clock", CLOCKS, ids=str)
def test_a_warm_run_gives_the_features_of_a_batch_for_every_generator(stream, clock, monkeypatch):
    run = playhead.train(config_for(stream[:600], EVERYTHING, clock=clock))
    warm = run.warm()
    for start in range(600, 1700, 20):
        warm.observe(stream[start : start + 20])
        found = warm_features(warm, rows := stream[start + 20 : start + 50], monkeypatch)
        if start % 220 == 0:
            pd.testing.assert_frame_equal(
                found, swept_features(run.observe(stream[600 : start + 20]), rows), rtol=1e-5
            )


@pytest.mark.parametrize("data", [{}, {"id": "id"}], ids=["by content", "by id"])
@pytest.mark.parametrize("is_warm", [False, True])
def test_retried_rows_count_once_and_late_ones_land_in_their_place(stream, data, is_warm):
    run = playhead.train(config_for(stream[:600], EVERYTHING[:12] + example("last"), data))
    taker = run.warm() if is_warm else run
    for part in [
        (900, 1200),
        (1190, 1210),
        (600, 900),
        (500, 1000),
        (1215, 1220),
        (1210, 1215),
        (1212, 1213),
    ]:
        taker = taker.observe(stream[slice(*part)]) or taker
    assert len((taker.run() if is_warm else taker).log) == 1220
    pd.testing.assert_frame_equal(
        taker.predict(stream[1220:]), run.observe(stream[600:1220]).predict(stream[1220:])
    )


def test_without_times_or_ids_a_whole_file_is_known_again_but_a_repeated_row_counts(stream):
    run = playhead.train(config_for(stream[:600], data={"time": None}, clock="order"))
    assert len(run.observe(stream[:50]).observe(stream[:50]).observe(stream[:10]).log) == 660


def history_after(run, batches, is_warm):
    taker = run.warm() if is_warm else run
    for batch in batches:
        taker = taker.observe(batch) or taker
    return (taker.run() if is_warm else taker).log


@pytest.mark.parametrize("clock", ["time", "order"])
@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_retries_give_one_history_through_every_door_however_they_are_batched(
    stream, clock, is_warm, size
):
    past = pd.concat([stream[:600], stream[:60]])
    run = playhead.train(config_for(past, clock=clock, validation="random"))
    new = stream[600:660]
    events = pd.concat([new.assign(label=None, played=None), stream[100:110], new[:30], new[20:]])
    found = history_after(
        run, [events[start : start + size] for start in range(0, len(events), size)], is_warm
    )
    np.testing.assert_array_equal(found.row_hashes(), run.observe(new).log.row_hashes())
    assert len(found) == len(past) + len(new)


def test_events_that_differ_in_their_labels_or_ids_alone_are_two(stream):
    event = stream.dropna().iloc[-1].to_dict()
    run = playhead.train(config_for(stream[:600], data={"id": "id"}))
    anonymous = {name: value for name, value in event.items() if name != "id"}
    assert len(run.observe([anonymous | {"label": 0}, anonymous | {"label": 1}]).log) == 602
    assert len(run.observe([event, event | {"id": 5000}]).log) == 602
    assert (
        len(run.observe(anonymous).observe(event).observe({"id": event["id"], "played": 3}).log)
        == 601
    )


@pytest.mark.parametrize("clock", ["time", "order", "folds"])
def test_replaying_rows_that_history_has_or_rows_sent_twice_counts_them_once(stream, clock):
    run = playhead.train(config_for(stream[:600], clock=clock, validation="random"))
    new = stream[600:800]
    expected = run.replay(new)
    pd.testing.assert_frame_equal(
        run.replay(pd.concat([new, new])), pd.concat([expected, expected])
    )
    if clock != "folds":  # which deals observed rows to folds
        pd.testing.assert_frame_equal(run.observe(new[:120]).replay(new), expected)


def test_replay_takes_a_file_that_numbers_its_rows_afresh(stream):
    run = playhead.train(config_for(stream[:600], data={"id": "id"}))
    new = stream[600:800]
    assert run.replay(new.assign(id=range(200)))["label"].mean() == pytest.approx(
        run.replay(new)["label"].mean(), 1e-3
    )


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("end", [610, 1200])
def test_a_late_label_fills_in_its_row(stream, is_warm, end):
    run = playhead.train(config_for(stream[:600], data={"id": "id"}))
    taker = run.warm() if is_warm else run
    for rows in (
        stream[600:end].drop(columns=["label", "played"]),
        stream[600:end][["id", "label"]],
    ):
        taker = taker.observe(rows) or taker
    pd.testing.assert_frame_equal(
        taker.predict(stream[end:]), run.observe(stream[600:end]).predict(stream[end:])
    )
    with pytest.raises(InputError, match="no row of the history has its id"):
        taker.observe({"id": 99_999, "label": 1})


def test_an_id_that_names_another_event_is_refused(stream):
    with pytest.raises(
        InputError, match="row 1: its id belongs to an earlier row with another time"
    ):
        playhead.train(config_for(stream[:600], data={"id": "id"})).observe(
            stream[700:].assign(id=range(1100))
        )


def test_rank_orders_candidates_as_predict_scores_them(stream, tmp_path):
    run = playhead.train(
        config_for(
            stream,
            [
                {"kind": "columns", "names": "flow"},
                {"kind": "target_mean", "keys": ["user", "item"]},
            ],
        )
    )
    items, at = ["song 1", "unheard of", "song 2", "song 3"], 1_800_000_000
    ranked = run.warm().rank(3, items, at, flow=1)
    expected = run.predict(pd.DataFrame({"user": 3, "item": items, "time": at, "flow": 1})).assign(
        item=items
    )
    pd.testing.assert_frame_equal(
        ranked, expected.sort_values("label", ascending=False, kind="stable")[["item", "label"]]
    )
    assert (
        run.warm().rank(3, [{"item": item, "flow": 1} for item in items])["item"].tolist()
        == ranked["item"].tolist()
    )
    assert run.warm().rank(3, [], flow=1).empty


def test_a_warm_run_is_safe_under_threads_and_saves_its_history(stream, tmp_path):
    run = playhead.train(
        config_for(stream[:1200], models=[TREES, {"kind": "lightgbm", "trees": 5}])
    )
    warm, events = run.warm(late="1h"), stream[1200:1700].to_dict("records")

    def serve(event):
        warm.rank(event["user"], ["song 1", "song 2"], event["time"], flow=1, duration=100)
        warm.observe(event)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(serve, events))
    warm.save(tmp_path / "saved")
    expected = run.observe(stream[1200:1700]).predict(stream[1700:])
    pd.testing.assert_frame_equal(warm.predict(stream[1700:]), expected)
    pd.testing.assert_frame_equal(playhead.predict(tmp_path / "saved", stream[1700:]), expected)


def test_a_warm_run_on_a_contests_clock_is_right_and_says_that_it_is_slow(stream, caplog):
    run = playhead.train(config_for(stream[:1200], clock="peel"))
    warm = run.warm()
    warm.observe(stream[1200:1300])
    pd.testing.assert_frame_equal(
        warm.predict(stream[1300:]), run.observe(stream[1200:1300]).predict(stream[1300:])
    )
    assert "sweep the whole history" in caplog.text


def test_a_newer_side_table_describes_new_rows_and_history_keeps_the_older(stream, tmp_path):
    pd.DataFrame({"item": ["song 1"], "tier": [1]}).to_csv(tmp_path / "items.csv", index=False)
    newer = pd.DataFrame({"item": ["new song", "song 1"], "tier": [3, 2]})
    declared = [{"kind": "columns", "names": "tier"}, {"kind": "count", "keys": "tier"}]
    run = playhead.train(
        config_for(
            stream[:600], declared, {"joins": [{"file": tmp_path / "items.csv", "by": "item"}]}
        )
    )
    rows = pd.DataFrame({"user": 1, "item": ["song 1", "new song"], "time": 1_800_000_000})
    assert run.features(rows, join={"items": newer})[2].array().tolist() == [[2, 0], [3, 0]]
    playhead.observe(run, stream[600:1200], tmp_path / "later", join=[newer])
    seen = stream[600:1200]["item"].value_counts()
    assert features(playhead.load(tmp_path / "later"), rows).to_numpy().tolist() == [
        [2, seen["song 1"]],
        [3, seen["new song"]],
    ]
    assert features(run, rows)["tier"][0] == 1


def test_a_dated_join_takes_the_latest_version_strictly_before_the_row():
    frame = pd.DataFrame(
        {"user": ["a", "a", "a", "a", "b", None], "time": [10, 11, 20, 21, 30, 30], "label": 0}
    )
    side = pd.DataFrame(
        {"user": ["a", "c", "a", None], "since": [20, 1, 10, 1], "plan": [2, 9, 1, 9]}
    )
    found = featurize(
        frame,
        [{"kind": "columns", "names": "plan"}],
        {"joins": [{"file": side, "by": "user", "as_of": "since"}]},
    )
    np.testing.assert_array_equal(found["plan"], [np.nan, 1, 1, 2, np.nan, np.nan])


@pytest.mark.parametrize("is_warm", [False, True])
def test_with_dates_alone_equal_events_all_count_and_only_a_whole_batch_is_known_again(
    stream, is_warm
):
    coarse = stream.assign(time=stream["time"] // 86400 * 86400)
    run = playhead.train(
        config_for(coarse[:1000], [{"kind": "count", "keys": "user"}], validation="random")
    )
    event = coarse[-1:]
    assert len(history_after(run, [event] * 5, is_warm)) == 1005
    assert len(history_after(run, [pd.concat([event] * 5)], is_warm)) == 1005
    assert len(history_after(run, [coarse[1000:], coarse[1000:], coarse[:1000]], is_warm)) == len(
        coarse
    )


def test_answers_alone_never_change_a_label_or_make_a_row(stream):
    run = playhead.train(config_for(stream, data={"id": "id"}))
    with pytest.raises(InputError, match="another label already"):
        run.observe(stream[["id"]].assign(label=1))
    with pytest.raises(InputError, match="no row of the history has its id"):
        run.warm().observe({"id": None, "label": 1})


def test_candidates_may_be_any_collection(stream):
    warm, items = (
        playhead.train(config_for(stream, [{"kind": "count", "keys": "item"}])).warm(),
        ["song 1", "song 2"],
    )
    for candidates in (
        set(items),
        iter(items),
        pd.Series(items),
        np.array(items),
        pd.DataFrame({"item": items}),
    ):
        assert sorted(warm.rank(1, candidates)["item"]) == items


def test_predictions_keep_the_frames_index(stream):
    run = playhead.train(config_for(stream[:600]))
    rows = stream.iloc[[1500, 707, 900]]
    for found in (run.predict(rows), run.replay(rows), run.warm().predict(rows)):
        assert found.index.tolist() == [1500, 707, 900]


def test_rank_takes_the_time_under_its_own_name_and_refuses_a_name_that_the_log_lacks(stream):
    features = [{"kind": "since", "keys": ["user", "item"]}, {"kind": "columns", "names": "flow"}]
    warm = playhead.train(config_for(stream, features)).warm()
    items, at = ["song 1", "song 2"], stream.time.max() + 60
    expected = warm.rank(3, items, at, flow=1)
    pd.testing.assert_frame_equal(warm.rank(3, items, time=at, Flow=1, moods="calm"), expected)
    pd.testing.assert_frame_equal(
        warm.rank(3, pd.DataFrame({"item": items, "time": at}), flow=1), expected
    )
    assert not warm.rank(3, items, flow=1).equals(expected)
    with pytest.raises(InputError, match=r"no column 'flwo'\. Did you mean 'flow'"):
        warm.rank(3, items, flow=1, flwo=1)
    with pytest.raises(InputError, match="given twice"):
        warm.rank(3, items, at, time=at, flow=1)


def test_reading_stores_nothing(stream):
    warm = playhead.train(
        config_for(stream, [{"kind": "count", "keys": ["user", "item"], "order": 2}])
    ).warm()

    def stored():
        return warm.run().log.vocabulary_sizes(), sum(map(len, warm._reader.known_cells.values()))

    warm.rank(3, ["song 1"])
    before = stored()
    for visitor in range(30):
        warm.rank(f"visitor {visitor}", ["song 1", f"novelty {visitor}"])
    assert stored() == before
    warm.observe(stream[-1:].assign(user="somebody else", time=1_800_000_000))
    assert warm.rank("visitor 29", ["song 1"], 1_900_000_000).equals(
        warm.rank("visitor 30", ["song 1"], 1_900_000_000)
    )


@pytest.mark.parametrize("clock", CLOCKS, ids=str)
def test_a_late_label_sweeps_only_the_rows_since_its_event(stream, clock, monkeypatch):
    late = [1450, 1520, 1590]
    waiting = stream[:1600].assign(label=stream.label.mask(stream.index.isin(late)))
    run = playhead.train(config_for(waiting[:1000], EVERYTHING, {"id": "id"}, clock=clock))
    warm = run.warm()
    for start in range(1000, 1600, 50):
        warm.observe(waiting[start : start + 50])
    swept = []
    features_of = Engine.features

    def spy(engine, context, reads):
        swept.append(len(context.log))
        return features_of(engine, context, reads)

    monkeypatch.setattr(Engine, "features", spy)
    for row in late:
        warm.observe({"id": row, "label": 1})
        found = warm_features(warm, stream[1610:1650], monkeypatch)
    assert 0 < max(swept) < 450
    expected = run.observe(
        waiting[1000:].assign(label=stream.label.mask(stream.index.isin(late), 1))
    )
    pd.testing.assert_frame_equal(found, swept_features(expected, stream[1610:1650]), rtol=1e-5)


def test_events_are_taken_where_the_user_comes_from_a_side_table(stream):
    accounts = pd.DataFrame({"device": range(1000), "user": np.arange(1000) // 2})
    log = stream.rename(columns={"user": "device"})
    run = playhead.train(
        config_for(log[:600], data={"joins": [{"file": accounts, "by": "device"}]})
    )
    joined = log.assign(user=log.device // 2)
    plain = playhead.train(config_for(joined[:600]))
    warm = run.warm()
    warm.observe(log[600:900])
    expected = features(plain.observe(joined[600:900]), joined[900:])
    for observed in (run.observe(log[600:900]), warm.run()):
        pd.testing.assert_frame_equal(features(observed, log[900:]), expected)


def test_rows_that_are_sent_again_with_a_newer_side_table_count_once(stream):
    items = pd.DataFrame({"item": stream.item.unique(), "tier": 1})
    data = {"joins": [{"file": items, "by": "item"}], "derive": {"mixed": "flow + tier"}}
    run = playhead.train(config_for(stream[:600], [{"kind": "columns", "names": "mixed"}], data))
    assert len(run.observe(stream[500:610], join=[items.assign(tier=2)]).log) == 610


def test_a_warm_run_takes_an_empty_list_and_names_a_wrong_lateness(stream):
    run = playhead.train(config_for(stream[:600]))
    warm = run.warm()
    warm.observe([])
    assert warm.predict([]).empty
    with pytest.raises(InputError, match="late: "):
        run.warm(late=300)
