"""Further logs: what a query sees of them, and how a run holds and renews them."""

import logging

import duckdb
import numpy as np
import pandas as pd
import pytest
from conftest import OF_VISITS, cli, config_for, visits_of, with_visits

import playhead
from playhead import InputError
from playhead.testing import CLOCKS, sample_log

SQL = {
    "count": "count(seconds)",
    "sum": "coalesce(sum(seconds), 0)",
    "max": "max(seconds)",
    "median": "median(seconds)",
    "distinct": "count(DISTINCT seconds)",
}


@pytest.fixture(scope="module")
def orders():
    return sample_log(400, seed=4).dropna(subset=["user", "item"], ignore_index=True)


@pytest.fixture(scope="module")
def visits(orders):
    return visits_of(orders)


def features_of(orders, visits, features, test=False, log=None, **sections):
    config = config_for(orders, features, with_visits(visits, **(log or {})), **sections)
    return playhead.featurize(config, test=test)


def by_sql(orders, visits, query):
    tables = duckdb.connect().register("q", orders.assign(id=range(len(orders))))
    return tables.register("e", visits).execute(query).df().astype(float)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("clock", CLOCKS)
def test_on_every_clock_a_query_sees_exactly_the_further_events_before_its_time(
    orders, visits, clock
):
    feature = {"kind": "aggregate", "log": "visits", "of": "seconds", "keys": ["user"]}
    feature |= {"how": list(SQL), "span": "1h", "where": "page <> 'home'"}
    query = f"""
        SELECT {", ".join(SQL.values())} FROM q LEFT JOIN e ON visitor = q.user AND page <> 'home'
            AND seen_at < q.time AND seen_at >= q.time - 3600
        GROUP BY id ORDER BY id
    """
    expected = by_sql(orders, visits, query)
    assert expected.iloc[:, 0].max() > 3
    assert_same(features_of(orders, visits, [feature], clock=CLOCKS[clock]), expected)
    found = features_of(orders[:50], visits, [feature], test=orders, clock=CLOCKS[clock])
    assert_same(found, expected)


def test_the_user_and_the_item_answer_to_the_main_logs_names_and_match_by_their_text(
    orders, visits
):
    visits = visits.assign(visitor=visits["visitor"].astype(float).astype(str))
    features = [
        {"kind": "count", "log": "visits", "keys": [["user", "item"]]},
        {"kind": "aggregate", "log": "visits", "of": "item", "keys": ["user"], "how": "distinct"},
    ]
    query = """
        SELECT count(*) FILTER (product = item), count(DISTINCT product)
        FROM q LEFT JOIN e ON visitor::DOUBLE = q.user::DOUBLE AND seen_at < q.time
        GROUP BY id ORDER BY id
    """
    found = features_of(orders, visits, features)
    assert list(found) == ["count(user+item; in visits)", "distinct(user; of item; in visits)"]
    assert_same(found, by_sql(orders, visits, query))


def test_a_further_log_takes_joins_derived_columns_formats_and_a_lag(orders, visits):
    prices = pd.DataFrame({"product": visits["product"].unique()}).assign(price=2)
    written = pd.to_datetime(visits["seen_at"], unit="s").dt.strftime("%d/%m/%Y %H:%M:%S")
    log = {
        "joins": [{"file": prices, "by": "product"}],
        "derive": {"cost": "price * seconds"},
        "formats": {"seen_at": "%d/%m/%Y %H:%M:%S"},
        "lag": "10m",
    }
    feature = {"kind": "aggregate", "log": "visits", "of": "cost", "keys": ["user"], "how": "sum"}
    query = """
        SELECT coalesce(sum(2 * seconds), 0)
        FROM q LEFT JOIN e ON visitor = q.user AND seen_at + 600 < q.time GROUP BY id ORDER BY id
    """
    found = features_of(orders, visits.assign(seen_at=written), [feature], log=log)
    assert_same(found, by_sql(orders, visits, query))


def test_two_hops_give_a_row_the_history_of_its_present_team(orders, visits):
    visits = visits.drop_duplicates(["visitor", "seen_at"])
    features = [
        {"kind": "latest", "log": "visits", "of": "team"},
        {"kind": "count", "log": "visits", "keys": ["latest.team"]},
        {"kind": "count", "keys": ["latest.team"]},
    ]
    query = """
        WITH present AS (
            SELECT id, q.time AS asked, team FROM q
            ASOF LEFT JOIN (SELECT * FROM e WHERE team IS NOT NULL)
                ON visitor = q.user AND seen_at < q.time
        )
        SELECT
            (SELECT count(*) FROM e WHERE e.team IS NOT DISTINCT FROM p.team AND seen_at < asked),
            (SELECT count(*) FROM present o WHERE o.team IS NOT DISTINCT FROM p.team
                AND o.asked < p.asked)
        FROM present p ORDER BY id
    """
    assert_same(features_of(orders, visits, features), by_sql(orders, visits, query))


@pytest.fixture
def story(log):
    """A log and its visits, each cut into an earlier and a later part at different times."""
    visits = visits_of(log, rows=4000)
    is_early = log["time"] < log["time"].quantile(0.8)
    is_seen = visits["seen_at"] < log["time"].quantile(0.6)
    config = config_for(log[is_early], OF_VISITS, with_visits(visits[is_seen]))
    run = playhead.train(config | {"clock": {"kind": "time", "delay": "1h"}})
    return run, log[~is_early], visits, visits[~is_seen]


def fresh_features(run, rows, visits, events=None):
    """Those of a config that had these logs from the start."""
    train = pd.concat([run.config.data.train, events])
    return features_of(train, visits, OF_VISITS, test=rows, clock=run.config.clock)


def test_a_saved_run_holds_its_further_logs_and_takes_newer_events_in_any_order(
    small_blocks, story, tmp_path
):
    run, later, visits, newer = story
    run.save(tmp_path / "0")
    pd.testing.assert_frame_equal(playhead.predict(tmp_path / "0", later), run.predict(later))
    for number, start in enumerate((2, 0, 1)):
        old, new = tmp_path / str(number), tmp_path / str(number + 1)
        playhead.observe(old, newer[start::3], new, log="visits")
    loaded = playhead.load(tmp_path / "3")
    rows = later.nlargest(20, "time")
    assert_same(loaded.features(rows).features.frame(), fresh_features(run, rows, visits))
    assert len(run.history.further["visits"].events) == len(visits) - len(newer)
    pd.testing.assert_frame_equal(loaded.frames().validation, run.frames().validation)


def test_predict_and_replay_take_the_newer_events_or_the_whole_log_again(story):
    run, later, visits, newer = story
    for method in ("predict", "replay"):
        expected = getattr(run.observe(newer, log="visits"), method)(later)
        assert not np.allclose(getattr(run, method)(later), expected)
        for events in (newer, visits):
            found = getattr(playhead, method)(run, later, log={"visits": events})
            pd.testing.assert_frame_equal(found, expected)


def test_a_warm_run_follows_both_logs(story):
    run, later, visits, newer = story
    warm = run.warm()
    later = later.drop_duplicates(["user", "item", "time"])
    for start in range(3):
        warm.observe(later[start::3])
        warm.observe(newer[start::3].to_dict("records"), log="visits")
        warm.predict(later.head(2).assign(user="a stranger"))
    rows = later.head(30).assign(time=later["time"].max() + 60)
    pd.testing.assert_frame_equal(
        warm.predict(rows), run.observe(later).observe(newer, log="visits").predict(rows)
    )
    found = warm.run().features(rows).features.frame()
    assert_same(found, fresh_features(run, rows, visits, later))


def test_with_dates_alone_equal_events_count_unless_a_batch_repeats_their_whole_day(
    orders, visits, tmp_path
):
    days = 1_699_920_000 - 86400 * (np.arange(len(visits)) % 30)
    visits = visits.assign(seen_at=days)
    feature = {"kind": "count", "log": "visits", "keys": ["user"]}
    run = playhead.train(config_for(orders, [feature], with_visits(visits)))

    def added(run, rows):
        before = len(run.history.further["visits"].events)
        return len(run.observe(rows, log="visits").history.further["visits"].events) - before

    assert added(run, visits) == 0
    assert added(run, pd.concat([visits, visits[:3]])) == 3
    assert added(run, visits[:1]) == 1
    visits[:2].to_csv(tmp_path / "two.csv")
    assert added(run.observe(tmp_path / "two.csv", log="visits"), tmp_path / "two.csv") == 0


def test_an_event_that_is_sent_again_with_a_newer_side_table_counts_once(orders, visits):
    prices = pd.DataFrame({"product": visits["product"].unique()}).assign(price=2)
    log = {"joins": [{"file": prices, "by": "product"}], "derive": {"cost": "price * seconds"}}
    common = {"kind": "aggregate", "log": "visits", "keys": ["user"], "how": "sum"}
    features = [common | {"of": "cost"}, common | {"of": "price"}]
    run = playhead.train(config_for(orders, features, with_visits(visits, **log)))
    newer = run.observe(visits, join=[prices.assign(price=3)], log="visits")
    assert len(newer.history.further["visits"].events) == len(visits)


def test_a_log_that_ended_long_before_the_rows_is_named(story, caplog):
    run, later, *_ = story
    with caplog.at_level(logging.WARNING, "playhead"):
        run.predict(later.head(3))
        assert "visits" not in caplog.text
        run.predict(later.head(3).assign(time=later["time"].max() + 10 * 86400))
    assert "Add its newer events: observe --log visits" in caplog.text


@pytest.mark.parametrize(
    ("feature", "log", "message"),
    [
        ({"kind": "count", "log": "visit"}, {}, r"features\[0\].log: .* no log called 'visit'"),
        ({"kind": "target_mean"}, {}, "reads the target, and its log has none"),
        ({"kind": "count", "keys": ["flow"]}, {}, r"features\[0\].keys\[0\]: .* no column 'flow'"),
        ({"kind": "count", "keys": ["page"]}, {}, r"features\[0\].keys\[0\]: .* no column 'page'"),
        ({"kind": "count"}, {"time": "when"}, "data.logs.visits.time: .* no column 'when'"),
        ({"kind": "count"}, {"user": "page"}, "data.logs.visits.user: no user of"),
        ({"kind": "count"}, {"user": ["page", "team"]}, "visits.user: needs as many columns"),
    ],
)
def test_a_mistake_is_named_by_its_setting(orders, visits, feature, log, message):
    with pytest.raises(InputError, match=message):
        features_of(orders, visits, [{"log": "visits", "keys": ["user"]} | feature], log=log)


def test_the_commands_take_further_logs(story, tmp_path):
    run, later, _, newer = story
    run.save(tmp_path / "run")
    later.to_csv(tmp_path / "later.csv", index=False)
    newer.to_csv(tmp_path / "newer.csv", index=False)
    for command in (
        "observe run newer.csv --log visits --out run2",
        "predict run2 later.csv --out observed.csv",
        "predict run later.csv --log visits=newer.csv --out given.csv",
    ):
        assert cli(*command.split(), cwd=tmp_path).returncode == 0
    for name in ("observed.csv", "given.csv"):
        assert_same(pd.read_csv(tmp_path / name), run.predict(later, log={"visits": newer}))
    with pytest.raises(InputError, match="no further log 'visit'"):
        run.observe(newer, log="visit")
