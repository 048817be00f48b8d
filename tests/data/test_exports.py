"""Files as other programs export them, through `init` and `train`."""

import csv
import io
import json
import uuid
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars
import pytest
from conftest import cli, featurize, simulated

import playhead
from playhead import InputError
from playhead.base.settings import SECOND, nanoseconds
from playhead.data.settings import TextFile
from playhead.data.sources import read_table
from playhead.pipelines.config import load_config

LOG = simulated(1200, users=40, items=30)
LOG = LOG.assign(
    title=[f'Beyoncé, 12" mix {item % 5}' for item in LOG.item_id], price=LOG.item_id % 7 + 1000.25
)
LOG = LOG.assign(
    length=LOG.item_id % 9 * 700 + 5, seconds=np.random.default_rng(1).integers(300, size=1200)
)
TIMES = pd.to_datetime(LOG.ts, unit="s")
NEW_YORK = TIMES.dt.tz_localize("UTC").dt.tz_convert("America/New_York")


def as_text(frame=LOG, encoding="utf-8", **options):
    return lambda path: path.write_bytes(frame.to_csv(index=False, **options).encode(encoding))


def joined_by(separator):
    return lambda path: path.write_text(
        "\n".join(separator.join(map(str, row)) for row in LOG.to_numpy()), "utf-8"
    )


def nested(path):
    path.write_text(
        "\n".join(json.dumps({"y": row.pop("y"), "p": row}) for row in LOG.to_dict("records"))
    )


def workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["old", "figures"])
    book.active.sheet_state = "hidden"
    book.active = sheet = book.create_sheet()
    for row in [list(LOG), *LOG.assign(ts=TIMES).to_numpy().tolist()]:
        sheet.append(row)
    book.save(path)


def parts(path):
    path.mkdir()
    LOG[:600].assign(ts=TIMES.dt.as_unit("ns")).to_parquet(path / "1.parquet")
    LOG[600:].assign(ts=TIMES.dt.as_unit("ms"), user_id=LOG.user_id * 1.0).to_parquet(
        path / "2.parquet"
    )


NAMES = ",".join(LOG)
COPIES = {
    "semicolons.csv": (as_text(sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"), {}),
    "utf-16.tsv": (as_text(sep="\t", encoding="utf-16"), {}),
    "utf-16-le.csv": (as_text(encoding="utf-16-le"), {"encoding": "utf-16-le"}),
    "unquoted.tsv": (as_text(sep="\t", quoting=csv.QUOTE_NONE, quotechar="'"), {}),
    "backslashes.csv": (
        as_text(sep=";", quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"), {}
    ),
    "with-index.csv": (lambda path: LOG.to_csv(path), {}),
    "no-header.data": (as_text(sep="\t", header=False), {"columns": NAMES}),
    "double-colons.dat": (joined_by("::"), {"columns": NAMES}),
    "tildes.txt": (joined_by(" ~ "), {"columns": NAMES, "separator": " ~ "}),
    "twelve-hours.csv": (as_text(LOG.assign(ts=TIMES.dt.strftime("%Y-%m-%d %I:%M:%S %p"))), {}),
    "zones.csv": (as_text(LOG.assign(ts=NEW_YORK.dt.strftime("%Y-%m-%d %H:%M:%S %Z"))), {}),
    "american.csv": (as_text(LOG.assign(ts=NEW_YORK.dt.strftime("%m/%d/%Y %I:%M:%S %p %Z"))), {}),
    "compact.csv": (as_text(LOG.assign(ts=TIMES.dt.strftime("%Y%m%d%H%M%S"))), {}),
    "short-years.csv": (
        as_text(LOG.assign(ts=TIMES.dt.strftime("%y%m%d%H%M%S"))), {"time_format": "%y%m%d%H%M%S"}
    ),
    "serial-days.csv": (
        as_text(LOG.assign(ts=LOG.ts / 86400 + 25569)), {"time_format": "spreadsheet"}
    ),
    "clock-lengths.csv": (
        as_text(LOG.assign(length=[str(timedelta(seconds=s)) for s in LOG.length])), {}
    ),
    "thousands.csv": (as_text(LOG.assign(length=LOG.length.map("{:,}".format))), {"decimal": "."}),
    "nested.jsonl": (nested, {}),
    "hidden-sheet.xlsx": (workbook, {}),
    "parts": (parts, {}),
}  # fmt: skip


def validation_of(source, out, **flags):
    playhead.init(source, "y", out, **flags)
    config = load_config(out)
    run = playhead.train(config.model_copy(update={"models": config.models[:1], "threads": 1}))
    return run.frames().validation.to_numpy(), run.results.validation["prediction"].to_numpy()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return validation_of(LOG, tmp_path_factory.mktemp("clean") / "c.yaml")


@pytest.mark.parametrize("name", COPIES)
def test_each_copy_of_one_log_gives_the_same_run_or_asks_for_the_flag_that_does(
    name, clean, tmp_path
):
    write, flags = COPIES[name]
    write(tmp_path / name)
    if flags:
        with pytest.raises(InputError, match=next(iter(flags)).replace("_", "-")):
            playhead.init(tmp_path / name, "y")
    for found, expected in zip(
        validation_of(tmp_path / name, tmp_path / "c.yaml", **flags), clean, strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def column(tmp_path, text, name, suffix="csv", **form):
    (tmp_path / f"log.{suffix}").write_text(text, "utf-8")
    return read_table(tmp_path / f"log.{suffix}", form=TextFile(**form)).arrow[name].to_pylist()


TRACKS = ["First", '"Unfinished', "Third", 'Long 12" cut', '"Big" Sam', "Last"]


def test_stray_quotes_are_text_between_tabs_and_an_error_at_their_line_between_commas(tmp_path):
    text = "user,y,track\n" + "".join(f"u,1,{track}\n" for track in TRACKS)
    assert column(tmp_path, text.replace(",", "\t") + "u\t1", "track", "tsv") == [*TRACKS, ""]
    with pytest.raises(InputError, match=r"a quote on line 3 .*`quote`"):
        column(tmp_path, text, "track")
    assert column(tmp_path, text, "track", quote="none") == TRACKS


@pytest.mark.parametrize("separator", [",", "\t"])
def test_two_stray_quotes_that_pair_up_swallow_no_rows(separator, tmp_path):
    text = 'user,y,track\nu,1,"Open\nu,0,Plain\nu,1,Cut 12"\nu,1,Last\n'.replace(",", separator)
    with pytest.raises(InputError, match="a quote on line 2"):
        column(tmp_path, text, "track")
    assert len(column(tmp_path, text, "track", quote="double")) == 2


def test_a_cell_may_have_several_lines_and_be_very_long(tmp_path):
    cells = ["a, b\n\nc", "Good\nfast, cheap, and loud", "x" * 200_000, 'say ""', "C:\\"]
    text = io.StringIO()
    csv.writer(text).writerows([["user", "y", "note"], *(["u", 1, cell] for cell in cells)])
    assert column(tmp_path, text.getvalue(), "note") == cells


def test_columns_that_spaces_line_up_are_read(tmp_path):
    text = " 001 20240101  2   19.50\n 001 20240118  1    9.75\n 002 20240102 13  131.00\n"
    assert column(tmp_path, text, "user", columns=["user", "ts", "n", "y"]) == ["001", "001", "002"]


@pytest.mark.parametrize("name", ["Über", "Ke$ha Ü", "a+b@Özil.de", "Łódź", "#1 🔥"])
def test_valid_utf8_is_never_taken_for_another_encoding(name, tmp_path):
    others = ["A$AP Rocky", "P!nk", "/a?q=1&b=2"] * 300
    assert (
        column(tmp_path, "\n".join(["item,y", *(f"{item},1" for item in [*others, name])]), "item")[
            -1
        ]
        == name
    )


def test_a_named_encoding_is_held_to(tmp_path):
    (tmp_path / "log.csv").write_text("item,y\nЖизнь,1\n", "cp1251")
    assert read_table(tmp_path / "log.csv", form=TextFile(encoding="cp1251")).arrow[
        "item"
    ].to_pylist() == ["Жизнь"]
    with pytest.raises(InputError, match="is not in utf-8"):
        read_table(tmp_path / "log.csv", form=TextFile(encoding="utf-8"))


def gaps(times, **data):
    return featurize(
        pd.DataFrame({"user": 1, "time": times, "label": 0}),
        [{"kind": "since", "keys": "user"}],
        data,
    )


@pytest.mark.parametrize(
    "times",
    [
        [2024030122, 2024030123, 2024030200],
        [202403012230, 202403012330, 202403020030],
        ["2024-03-14 11:05:00 AM", "2024-03-14 12:05:00 PM", "2024-03-14 01:05:00 PM"],
        ["2024-03-10 00:30:00 EST", "2024-03-10 01:30:00 EST", "2024-03-10 03:30:00 EDT"],
    ],
)
def test_these_times_are_an_hour_apart(times):
    assert gaps(times).iloc[1:, 1].tolist() == [3600, 3600]


def test_compact_times_with_two_digit_years_ask_for_their_format():
    times = [24030122, 24030123, 24030200]
    with pytest.raises(InputError, match="'%y%m%d%H'"):
        gaps(times)
    assert gaps(times, formats={"time": "%y%m%d%H"}).iloc[1:, 1].tolist() == [3600, 3600]


@pytest.mark.parametrize("scales", [(1000, 1), (1, 1000), (10**6, 1000), (10**9, 1)])
def test_a_column_that_changes_its_unit_is_refused_at_that_row(scales):
    times = [(1_700_000_000 + 60 * row) * scales[row >= 3] for row in range(5)]
    with pytest.raises(InputError, match=r"row [45]: time has .*unit"):
        gaps(times)


@pytest.mark.parametrize(
    ("length", "seconds"),
    [("7D", 604_800), ("2 hours", 7200), ("1 Week", 604_800), ("1h 30m", 5400), ("90 secs", 90)],
)
def test_lengths_of_time_as_people_write_them(length, seconds):
    assert nanoseconds(length) == seconds * SECOND


@pytest.mark.parametrize("length", ["3M", "1 month", "1y", "5", "h"])
def test_a_length_that_could_mean_several_things_is_refused(length):
    with pytest.raises(ValueError, match="not a length of time"):
        nanoseconds(length)


def test_one_bad_price_is_an_error_at_its_line_and_not_a_dropped_column(tmp_path):
    LOG.assign(price=LOG.price.astype(object).mask(LOG.index == 3, "#DIV/0!")).to_csv(
        tmp_path / "log.csv", index=False
    )
    with pytest.raises(InputError, match=r"log.csv, line 5: price has '#DIV/0!'"):
        playhead.init(tmp_path / "log.csv", "y")
    assert (
        playhead.train(playhead.init(tmp_path / "log.csv", "y", outcome="price")).metrics[
            "validation"
        ]
        > 0.5
    )


def test_one_persons_export_is_one_stream_with_a_margin_from_stretches_of_time(tmp_path):
    rows = pd.DataFrame(
        {"ts": TIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ"), "track": LOG.item_id, "skipped": LOG.y > 0}
    )
    rows.to_json(tmp_path / "history.json", orient="records")
    said = cli("init", "history.json", "--target", "skipped", "--out", "c.yaml", cwd=tmp_path)
    assert "User: none (--user)." in said.stderr
    run = playhead.train(tmp_path / "c.yaml", tmp_path / "run")
    assert run.config.validation.kind == "cut"
    assert 0.02 < run.metrics["validation_margin"] < 0.15
    assert run.results.validation["period"].nunique() == 10
    assert "Leaderboard" in playhead.report(tmp_path / "run")

    warm = playhead.load(tmp_path / "run").warm()
    warm.observe({"ts": "2030-01-01T10:00:00Z", "track": 3, "skipped": True})
    assert sorted(warm.rank(None, [3, 4])["track"]) == [3, 4]


@pytest.mark.parametrize("recipe", ["auto", "deezer", "emi"])
@pytest.mark.parametrize("kept", [["ts", "item_id"], ["ts"], ["item_id"]])
def test_every_recipe_trains_without_a_user_column(recipe, kept):
    run = playhead.train(playhead.init(LOG[[*kept, "y"]], "y", recipe=recipe))
    assert run.metrics["validation_margin"] is not None


def test_ids_that_run_into_their_words_take_their_roles():
    data = playhead.init(
        LOG.rename(columns={"user_id": "visitorid", "item_id": "itemid"}), "y"
    ).data
    assert (data.user, data.item) == (("visitorid",), "itemid")


def test_side_tables_with_one_stem_stay_apart_and_tags_split_at_spaces(tmp_path):
    classes = ["Drama", "Drama Comedy", "Comedy War", "War"]
    tables = {
        "shop.inter": LOG[["user_id", "item_id", "ts", "y"]],
        "shop.user": pd.DataFrame({"user_id": range(40), "country": ["A", "B"] * 20}),
        "shop.item": pd.DataFrame(
            {"item_id": range(32), "country": ["C", "D"] * 16, "class:token_seq": classes * 8}
        ),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / name, sep="\t", index=False)
    playhead.init(
        tmp_path / "shop.inter",
        "y",
        tmp_path / "c.yaml",
        join=[tmp_path / "shop.user", tmp_path / "shop.item"],
    )
    frame = playhead.train(tmp_path / "c.yaml").frames().train
    assert {"shop.country", "shop_item.country"} <= set(frame)
    assert [name.rpartition("=")[2] for name in frame.filter(like="tags(")] == [
        "Comedy)",
        "Drama)",
        "War)",
    ]


def test_a_table_of_versions_is_joined_as_of_their_dates():
    tiers = pd.DataFrame(
        {"user_id": [*range(40)] * 2, "valid_from": ["2024-06-01"] * 40 + ["2023-01-01"] * 40}
    )
    config = playhead.init(LOG, "y", join=[tiers.assign(tier=[2] * 40 + [1] * 40)])
    assert config.data.joins[0].as_of == "valid_from"
    tier = {"data": config.data, "features": [{"kind": "columns", "names": "tier"}]}
    assert set(playhead.featurize(tier)["tier"]) == {1}


@pytest.mark.parametrize(
    ("written", "value"),
    [("007", "007"), ("7", "7"), ("1.10", "1.10"), ("2023-11-15", "2023-11-15")],
)
def test_a_value_in_a_config_is_the_text_that_was_typed(written, value, tmp_path):
    shops = np.array(["007", "7", "1.10", "1.1", "2023-11-15", "7"])[LOG.index % 6]
    LOG.assign(shop=shops).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "c.yaml").write_text(
        "data: {train: log.csv, user: user_id, time: ts, target: y}\n"
        "features: [{kind: count, keys: user_id}]\n"
        f"models: [{{kind: xgboost, trees: 2, where: {{shop: {written}}}}}]\n"
    )
    playhead.search(tmp_path / "c.yaml", 0.001, tmp_path / "d.yaml")
    for config in ("c.yaml", "d.yaml"):
        assert playhead.train(tmp_path / config).final.fitted[0]["rows"] == (shops == value).sum()


def test_output_in_a_windows_encoding_does_not_crash(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    said = cli("generators", encoding="cp1252")
    assert (said.returncode, "target_mean" in said.stdout) == (0, True)


def test_tables_that_each_have_an_id_are_joined_as_a_database_means_it(tmp_path):
    tables = {
        "users": {"id": range(40), "age": range(20, 100, 2)},
        "items": {"id": range(40), "size": range(0, 80, 2)},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    log = LOG[["user_id", "item_id", "ts", "y"]].assign(id=range(len(LOG)))
    config = playhead.init(
        log,
        "y",
        join=[tmp_path / "users.csv", tmp_path / "items.csv", pd.DataFrame(tables["users"])],
    )
    assert [join.by for join in config.data.joins] == [
        {"user_id": "id"},
        {"item_id": "id"},
        {"user_id": "id"},
    ]


def test_a_side_table_without_a_header_does_not_lose_its_first_row_to_one(tmp_path):
    (tmp_path / "items.dat").write_text(
        "".join(f"{item}::Title {item}::Drama\n" for item in range(30))
    )
    with pytest.raises(InputError, match="first line looks like a row"):
        playhead.init(LOG, "y", join=[tmp_path / "items.dat"])


def test_the_named_levels_of_a_frames_index_are_columns():
    data = playhead.init(LOG.set_index(["user_id", "ts"]), "y").data
    assert (data.user, data.time) == (("user_id",), "ts")


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["user", "y"], ["a", 1], [None, 0], [None, 1], ["b", 0], [None, 1]]:
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.save(tmp_path / "log.xlsx")
    assert read_table(tmp_path / "log.xlsx").arrow["user"].to_pylist() == ["a", "a", "a", "b", ""]


def test_a_table_that_goes_on_in_another_sheet_is_not_cut_short(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as writer:
        LOG[:500].to_excel(writer, sheet_name="May", index=False)
        LOG[500:].to_excel(writer, sheet_name="June", index=False)
    with pytest.raises(InputError, match=r"May and June .* \(--sheet\)"):
        playhead.init(tmp_path / "log.xlsx", "y")
    with pytest.raises(InputError, match="Did you mean 'June'"):
        playhead.init(tmp_path / "log.xlsx", "y", sheet="Juni")
    assert len(playhead.featurize(playhead.init(tmp_path / "log.xlsx", "y", sheet="June"))) == 700


def test_julian_days_are_asked_about_and_then_read_to_the_second():
    log = LOG.assign(ts=LOG.ts / 86_400 + 2_440_587.5)
    with pytest.raises(InputError, match="julian days"):
        playhead.init(log, "y")
    as_days = playhead.featurize(playhead.init(log, "y", time_format="julian"))
    pd.testing.assert_frame_equal(as_days, playhead.featurize(playhead.init(LOG, "y")))


def test_python_objects_in_a_polars_frame_are_ids():
    users = polars.Series([uuid.UUID(int=1) for _ in range(3)], dtype=polars.Object)
    frame = polars.DataFrame({"user": users, "time": [1, 2, 3], "y": [0, 1, 0]})
    data = {"train": frame, "user": "user", "time": "time", "target": "y"}
    counts = playhead.featurize({"data": data, "features": [{"kind": "count", "keys": "user"}]})
    assert counts.iloc[:, 0].tolist() == [0, 1, 2]


def test_a_workbooks_date_cells_may_stand_among_dates_that_stayed_text(tmp_path):
    mixed = TIMES.astype(object).where(TIMES.dt.day <= 12, TIMES.dt.strftime("%d/%m/%Y %H:%M:%S"))
    LOG.assign(ts=mixed).to_excel(tmp_path / "log.xlsx", index=False)
    config = playhead.init(tmp_path / "log.xlsx", "y", time_format="%d/%m/%Y %H:%M:%S")
    pd.testing.assert_frame_equal(
        playhead.featurize(config), playhead.featurize(playhead.init(LOG, "y"))
    )
