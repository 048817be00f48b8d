"""An id, a time and a duration mean the same whatever type or resolution they arrive in."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import featurize
from hypothesis import given, settings
from hypothesis import strategies as st

import playhead
from playhead import InputError
from playhead.data import arrow, ids
from playhead.data.sources import read_table

UNITS = ("s", "ms", "us", "ns")
PROPERTY = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def texts(values):
    return pa.array([str(value) for value in values])


def decimals(scale):
    return lambda values: pa.array(map(decimal.Decimal, values), pa.decimal128(38, scale))


def instants(unit, zone=None):
    return lambda values: pa.array(values, pa.timestamp("s")).cast(pa.timestamp(unit, zone))


def in_pandas(convert):
    return lambda values: pa.array(convert(pd.Series(pd.to_datetime(values, unit="s"))))


WHOLE_NUMBERS = [
    pa.array, texts, decimals(0), decimals(9),
    lambda values: pa.array(values, pa.uint64()),
    lambda values: pa.array(values, pa.float64()),
    lambda values: pa.array(values).dictionary_encode(),
    lambda values: texts(values).cast(pa.large_string()).dictionary_encode(),
    lambda values: pa.array(map(str, values), pa.string_view()),
    lambda values: texts(values).cast(pa.binary()),
    lambda values: texts(f"{value}.00" for value in values),
]  # fmt: skip
INSTANTS = [
    *(instants(unit, zone) for unit in UNITS for zone in (None, "UTC", "Asia/Kolkata")),
    in_pandas(lambda times: times.astype(str)),
    in_pandas(lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%S.000Z")),
    in_pandas(lambda times: times.dt.to_period("s")),
    in_pandas(lambda times: times.astype("category")),
]
DAYS = [
    *INSTANTS,
    lambda values: instants("s")(values).cast(pa.date32()),
    lambda values: instants("s")(values).cast(pa.date64()),
    in_pandas(lambda times: times.dt.to_period("D")),
    in_pandas(lambda times: times.dt.strftime("%Y-%m-%d")),
]
DURATIONS = [
    pa.array,
    *(
        lambda values, unit=unit: pa.array(values, pa.duration("s")).cast(pa.duration(unit))
        for unit in UNITS
    ),
    lambda values: texts(datetime.timedelta(seconds=value) for value in values),
    lambda values: texts(pd.Timedelta(seconds=value) for value in values),
    lambda values: pa.array(
        [(0, *divmod(value * 10**9, 86400 * 10**9)) for value in values],
        pa.month_day_nano_interval(),
    ),
]
UUIDS = [
    lambda values: texts(uuid.UUID(int=value) for value in values),
    lambda values: pa.array([uuid.UUID(int=value).bytes for value in values], pa.uuid()),
]
SECONDS = st.integers(1_600_000_000, 1_700_000_000)


def log_of(values, **columns):
    return pa.table(
        {
            "user": np.ones(len(values), int),
            "label": np.arange(len(values)) % 2,
            "x": values,
            **columns,
        }
    )


def features_of(train, kind, test=False, **data):
    data = {"train": train, "user": "user", "target": "label", **data}
    return (
        playhead.featurize({"data": data, "clock": "order", "features": [kind]}, test=test)
        .iloc[:, -1]
        .tolist()
    )


def two_forms(values, forms):
    return st.tuples(
        st.lists(values, min_size=1, max_size=6), st.sampled_from(forms), st.sampled_from(forms)
    )


IDS = (
    two_forms(st.integers(0, 2**53), WHOLE_NUMBERS)
    | two_forms(SECONDS, INSTANTS)
    | two_forms(SECONDS.map(lambda seconds: seconds // 86400 * 86400), DAYS)
    | two_forms(st.integers(0, 2**128 - 1), UUIDS)
)


@settings(PROPERTY, max_examples=250)
@given(IDS)
def test_an_id_in_training_is_that_id_in_any_other_type(example):
    values, first, second = example
    found = features_of(
        log_of(first(values)), {"kind": "count", "keys": "x"}, log_of(second(values))
    )
    assert found == [values.count(value) for value in values]


@PROPERTY
@given(IDS)
def test_parts_of_two_types_are_one_table(tmp_path_factory, example):
    values, first, second = example
    folder = tmp_path_factory.mktemp("parts")
    for number, form in enumerate((first, second)):
        part = log_of(form(values))
        with pa.ipc.new_file(folder / f"{number}.feather", part.schema) as file:
            file.write_table(part)
    both = values * 2
    assert features_of(folder, {"kind": "count", "keys": "x"}) == [
        both[:i].count(own) for i, own in enumerate(both)
    ]


@PROPERTY
@given(
    st.lists(SECONDS, min_size=2, max_size=6).map(sorted),
    st.sampled_from([*INSTANTS, *WHOLE_NUMBERS]),
)
def test_a_time_is_that_instant_in_any_type(values, form):
    found = features_of(log_of(form(values)), {"kind": "since", "keys": "user"}, time="x")
    assert found[1:] == pytest.approx(np.diff(values))


@PROPERTY
@given(two_forms(st.integers(0, 10**6), DURATIONS))
def test_a_duration_is_its_seconds_in_any_type(example):
    values, first, second = example
    assert (
        features_of(
            log_of(first(values)), {"kind": "columns", "names": "x"}, log_of(second(values))
        )
        == values
    )


def test_periods_keep_their_meaning_in_a_parquet_file(tmp_path):
    days = pd.DataFrame(
        {"user": 1, "time": pd.period_range("2024-03-01", periods=3, freq="D"), "label": [1, 0, 1]}
    )
    days.to_parquet(tmp_path / "log.parquet")
    for log in (days, tmp_path / "log.parquet"):
        assert features_of(log, {"kind": "since", "keys": "user"}, time="time")[1:] == [
            86400,
            86400,
        ]


@pytest.mark.parametrize(
    "column",
    [
        pd.cut(np.arange(200) % 47, 3),
        pd.period_range("2020-01", periods=4, freq="M").repeat(50),
        pd.arrays.SparseArray(np.arange(200) % 3),
        [[1, 2], [3]] * 100,
        [uuid.UUID(int=i % 5) for i in range(200)],
        pd.to_timedelta(np.arange(200) % 7, "min"),
    ],
    ids=["intervals", "periods", "sparse", "lists", "uuids", "durations"],
)
def test_a_frame_that_init_saves_trains_and_predicts_as_the_frame_does(column, tmp_path):
    rows = np.arange(200)
    log = pd.DataFrame(
        {"user": rows % 10, "ts": 1_700_000_000 + 60 * rows, "y": rows % 3 // 2, "band": column}
    )
    playhead.init(log, "y", tmp_path / "c.yaml", known="all")
    saved = playhead.train(tmp_path / "c.yaml")
    pd.testing.assert_frame_equal(
        saved.predict(log), playhead.train(playhead.init(log, "y", known="all")).predict(log)
    )


def test_bytes_that_end_in_what_looks_like_a_space_stay_apart():
    cells = [bytes([200, last]) for last in (9, 10, 32, 65)] + [b"\xc8"]
    assert features_of(log_of(pa.array(cells)), {"kind": "count", "keys": "x"}) == [0] * 5


def test_a_lazy_polars_frame_computes_the_wanted_columns_alone(log):
    lazy = (
        pl.from_pandas(log)
        .lazy()
        .with_columns(pl.col("user").cast(pl.Int128), broken=pl.col("item").cast(int))
    )
    features = [{"kind": "target_mean", "keys": ["user", "item"]}]
    config = {
        "data": {"train": lazy, "user": "user", "time": "time", "target": "label"},
        "features": features,
    }
    pd.testing.assert_frame_equal(playhead.featurize(config), featurize(log, features))
    assert playhead.init(lazy.drop("broken"), "label").data.item == "item"


def test_a_column_with_more_text_than_one_array_holds_is_read(monkeypatch, tmp_path):
    for module in (arrow, ids):
        monkeypatch.setattr(module, "MOST_TEXT", 5000)
    rows = np.arange(400)
    log = log_of(
        texts(f"{i % 4:0>100}" for i in rows), time=rows, note=texts(f"note {i:>100}" for i in rows)
    )
    pq.write_table(log, tmp_path / "log.parquet", row_group_size=100)
    assert read_table(tmp_path / "log.parquet").cells("x").values.type == pa.large_string()
    assert features_of(tmp_path / "log.parquet", {"kind": "count", "keys": "x"})[-1] == 99
    with pytest.raises(InputError, match="2 GiB of different texts"):
        features_of(tmp_path / "log.parquet", {"kind": "count", "keys": "note"})
    assert "note" not in str(playhead.init(tmp_path / "log.parquet", "label"))


ROW = pd.DataFrame({
    "user": 1, "label": 0, "at": pd.to_datetime(["2024-01-15 17:00"], utc=True),
    "tags": [["a", "b"]], "big": np.uint64(2**63 + 1), "born": "1990-01-01", "x": 2.0,
})  # fmt: skip


def derived(sql):
    return featurize(ROW, [{"kind": "columns", "names": "v"}], {"derive": {"v": sql}}).iloc[0, 0]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("""hour("at" AT TIME ZONE 'America/New_York')""", 12),
        ("""hour(timezone('Asia/Tokyo', "at"))""", 2),
        ("""year(age("at", born))""", 34),
        ("""("at" - born) / 86400""", 12432 + 17 / 24),
        ("len(tags) + list_contains(tags, 'b')::int", 3),
        ("len(array_to_string(tags, '--'))", 4),
        ("list_sum([x, 1])", 3),
        ("big % 10", 9),
    ],
)
def test_an_expression_gives_what_duckdb_does(sql, expected):
    assert derived(sql) == pytest.approx(expected)


@pytest.mark.parametrize(
    "sql",
    [
        "year(age(born))",
        "epoch(ago(interval 1 day))",
        "geomean(x)",
        "wavg(x, x)",
        "regexp_split_to_table('1', ',')",
    ],
)
def test_macros_that_read_the_clock_or_other_rows_are_refused(sql):
    with pytest.raises(InputError, match="own row alone"):
        derived(sql)
