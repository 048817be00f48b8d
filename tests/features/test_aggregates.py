"""Aggregates, filters and formulas against plain SQL."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from conftest import config_for, featurize

import playhead
from playhead import InputError
from playhead.testing import check_generator, sample_log

SQL = {
    "count": "count(x)",
    "sum": "coalesce(sum(x), 0)",
    "mean": "avg(x)",
    "min": "min(x)",
    "max": "max(x)",
    "std": "stddev_samp(x)",
    "median": "median(x)",
    "p90": "quantile_cont(x, 0.9)",
    "distinct": "count(DISTINCT x)",
    "trend": "CASE WHEN count(DISTINCT t) > 1 THEN regr_slope(x, (t - 1700000000) / 86400) END",
}
SEES = {
    "time": ("time", "e.time < q.time"),
    "delay": ({"kind": "time", "delay": "10m"}, "e.time + 600 < q.time"),
    "blocks": (
        {"kind": "time", "refresh": "1h", "at": "00:00"},
        "ceil(e.time / 3600) < ceil(q.time / 3600)",
    ),
    "order": ("order", "e.id < q.id"),
}
"""Each clock's settings, and when a query q sees an outcome of the event e."""
WINDOWS = {
    "all": ({}, "true"),
    "span": ({"span": "25m"}, "t BETWEEN asked - 1500 AND asked"),
    "rows": ({"rows": 3}, "back <= 3"),
}
DATA = {"id": "id", "outcomes": ["played"]}


@pytest.fixture
def events():
    return sample_log(300, seed=2).assign(id=range(300))


def by_sql(events, selects, of, key, sees, window="true", where="true", order="e.time DESC,"):
    same_key = " AND ".join(f'e."{name}" IS NOT DISTINCT FROM q."{name}"' for name in key)
    query = f"""
        WITH seen AS (
            SELECT q.id, q.time AS asked, e.time AS t, e.{of} AS x,
                row_number() OVER (PARTITION BY q.id ORDER BY {order} e.id DESC) AS back
            FROM events q JOIN (SELECT * FROM events WHERE {where}) e
                ON {same_key} AND {sees} AND e.{of} IS NOT NULL
        )
        SELECT {", ".join(selects)}
        FROM events LEFT JOIN (SELECT * FROM seen WHERE {window}) USING (id) GROUP BY id ORDER BY id
    """
    return duckdb.connect().register("events", events).execute(query).df().astype(float)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("clock", SEES)
@pytest.mark.parametrize("key", [["flow"], ["user", "genre"]], ids="+".join)
@pytest.mark.parametrize("hows", [list(SQL), ["sum", "std", "trend"]], ids=["all", "no ranks"])
def test_every_aggregate_equals_sql(events, hows, key, clock, window):
    settings, condition = WINDOWS[window]
    feature = {"kind": "aggregate", "of": "played", "keys": [key], "how": hows, **settings}
    found = featurize(events, [feature], DATA, clock=SEES[clock][0])
    order = "" if clock == "order" else "e.time DESC,"
    selects = [SQL[how] for how in hows]
    expected = by_sql(events, selects, "played", key, SEES[clock][1], condition, order=order)
    assert_same(found, expected)


def test_distinct_ids_in_several_windows_and_a_count_of_unlabelled_events(events):
    features = [
        {
            "kind": "aggregate",
            "of": "item",
            "keys": "user",
            "how": "distinct",
            "span": ["1h", "5m"],
        },
        {"kind": "aggregate", "keys": "user", "how": ["mean", "count"]},
    ]
    found = featurize(events, features, DATA)
    for span, seconds in [("1h", 3600), ("5m", 300)]:
        window = f"t >= asked - {seconds}"
        expected = by_sql(events, [SQL["distinct"]], "item", ["user"], "e.time < q.time", window)
        assert_same(found[[f"distinct(user; of item; last {span})"]], expected)
    for name, of in [("count", "id"), ("mean", "label")]:
        expected = by_sql(events, [SQL[name]], of, ["user"], "e.time < q.time")
        assert_same(found[[f"{name}(user)"]], expected)


def test_a_huge_value_spoils_no_window_that_it_has_left():
    frame = pd.DataFrame({"user": 1, "label": 0, "amount": [1e20, 0.25, 0.5, 1, 0]})
    feature = {"kind": "aggregate", "of": "amount", "keys": "user", "how": "sum", "rows": 2}
    assert featurize(frame, [feature]).iloc[3:, 0].tolist() == [0.75, 1.5]


@pytest.mark.parametrize(
    ("where", "sees"),
    [("genre > 1 AND item <> 'song 2'", "time"), ("played > 50", "delay"), ("label = 1", "delay")],
)
def test_a_filter_counts_its_events_as_soon_as_it_can_be_known(events, where, sees):
    features = [
        {"kind": "count", "keys": "user", "where": where},
        {"kind": "aggregate", "of": "id", "keys": "user", "how": "max", "where": where},
    ]
    found = featurize(events, features, DATA, clock=SEES["delay"][0])
    expected = by_sql(events, ["count(x)", "max(x)"], "id", ["user"], SEES[sees][1], where=where)
    assert_same(found, expected)


@pytest.mark.parametrize("kind", ["target_mean", "decayed_mean", "additive", "repeats", "session"])
def test_a_filtered_statistic_is_that_of_the_log_without_the_other_events(events, kind):
    feature = {"kind": kind, "keys": ["item"]}
    found = featurize(events, [feature | {"where": "flow = 1"}], DATA)
    assert_same(found[events.flow == 1], featurize(events[events.flow == 1], [feature], DATA))


def test_late_answers_that_are_only_a_part_of_a_filter_are_refused(events):
    feature = {"kind": "count", "keys": "user", "where": "label = 1 AND flow = 1"}
    run = playhead.train(config_for(events, [feature], DATA))
    row = events[events.label.isna()].iloc[0]
    with pytest.raises(InputError, match=r"features\[0\].where needs label, flow together"):
        run.observe({"id": row.id, "label": 1})
    later = events[:1].assign(user=row.user, time=1_800_000_000)
    observed = run.observe({"id": row.id, "label": 1, "flow": 1})
    assert observed.features(later).features.dense == run.features(later).features.dense + 1


def test_a_formula_reads_columns_features_and_the_formulas_above_it(events):
    formulas = {
        "unusual": "duration / usual",
        "share": '"count(user+item)" / "count(user)"',
        "both": "unusual > 1 AND item NOT LIKE '%1' AND year(released) > 2012 "
        "AND minute(time) < 30",
    }
    features = [
        {"kind": "formula", "features": formulas},
        {"kind": "aggregate", "name": "usual", "of": "duration", "keys": "user", "how": "median"},
        {"kind": "count", "keys": ["user", ["user", "item"]]},
    ]
    found = featurize(events, features)
    unusual = events.duration / found["median(user; of duration)"]
    assert_same(found["unusual"], unusual)
    assert_same(found["share"], found["count(user+item)"] / found["count(user)"])
    is_early = events.time // 60 % 60 < 30
    both = (unusual > 1) & ~events.item.str.endswith("1") & (events.released > "2013") & is_early
    assert both.any()
    assert (found["both"] == 1).tolist() == both.tolist()


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"kind": "formula", "features": {"f": "played + 1"}}, "played is an outcome"),
        ({"kind": "formula", "features": {"f": "label"}}, "label is the target"),
        ({"kind": "formula", "features": {"f": "seen"}}, "seen has 2 features"),
        ({"kind": "formula", "features": {"f": '"cuont(user)"'}}, r"Did you mean 'count\(user"),
        ({"kind": "formula", "features": {"f": "avg(duration)"}}, "formula f: must depend on"),
        ({"kind": "formula", "features": {"f": "item"}}, "formula f: it gives"),
        ({"kind": "count", "keys": "user", "where": "flow =="}, "where flow ==: "),
        ({"kind": "count", "keys": "user", "where": "flwo = 1"}, "flwo"),
        ({"kind": "aggregate", "keys": "user", "how": "p101"}, "'p101' is no aggregate"),
    ],
)
def test_a_mistake_is_named(events, feature, message):
    counts = {"kind": "count", "name": "seen", "keys": ["user", "item"]}
    with pytest.raises(InputError, match=message):
        featurize(events, [counts, feature], DATA)


@pytest.mark.parametrize("window", [{}, {"span": ["10m", "2h"]}, {"rows": [1, 4]}], ids=str)
def test_they_keep_the_promises(window):
    aggregate = {"kind": "aggregate", "keys": ["user"], **window}
    check_generator(
        aggregate | {"of": "played", "how": ["mean", "std", "trend"], "where": "flow = 1"},
        aggregate | {"of": "duration", "how": ["p25", "min"], "where": "played > 40"},
        aggregate | {"of": "item", "how": ["distinct", "count"]},
        {"kind": "target_mean", "name": "liked", "keys": ["user"], "where": "genre < 2"},
        {"kind": "formula", "features": {"lift": "liked * duration"}},
    )
