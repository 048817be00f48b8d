"""Files as people save them give the clean file's result, or a message that names the cause."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import KINDS, config_for, featurize
from hypothesis import given, settings
from hypothesis import strategies as st

import playhead
from playhead import InputError
from playhead.testing import CLOCKS, example, sample_log

FEATURES = [
    {"kind": "columns", "names": "duration"},
    {"kind": "target_mean", "keys": ["user", "item"]},
    {"kind": "since", "keys": "user"},
]
FRAME = sample_log(60)[["user", "item", "duration", "time", "played", "label"]].replace(
    "song 1", "café, 1"
)
FRAME = FRAME.assign(duration=FRAME["duration"] + 1000.25)
CLEAN = FRAME.to_csv(index=False)
TIMES = pd.to_datetime(FRAME["time"], unit="s")


def features_of(path, **data):
    return playhead.featurize(config_for(path, FEATURES, data))


def parts(folder, write, suffix):
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    for number in range(12):
        write(FRAME[5 * number : 5 * number + 5], folder / f"part-{number}{suffix}", index=False)
    return folder


TEXTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "title rows": "Plays in November\n\nExported today,,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n", 3),
    "header case and spacing": CLEAN.replace("user,item", " USER , Item", 1),
    "spaces after commas": CLEAN.replace(",", ", ").replace("café,  1", "café, 1"),
    "trailing commas": CLEAN.replace("\n", ",\n").replace("label,", "label", 1),
    "groups of thousands": FRAME.assign(duration=FRAME["duration"].map("{:,.2f}".format)).to_csv(
        index=False
    ),
    "decomposed accents": CLEAN.replace("café, 1", "cafe\u0301,\xa01", 3),
    "spelt blanks": FRAME.to_csv(index=False, na_rep="N/A"),
    "booleans": FRAME.assign(label=FRAME["label"].map({0: "FALSE", 1: "yes"})).to_csv(index=False),
    "written dates": FRAME.assign(time=TIMES.dt.strftime("%d %b %Y %I:%M:%S %p")).to_csv(
        index=False
    ),
}
FILES = {
    "log.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "log.csv.xz": lambda path: FRAME.to_csv(path, index=False),
    "log.csv.zip": lambda path: FRAME.to_csv(path, index=False),
    "log.tar.gz": lambda path: shutil.make_archive(
        str(path)[:-7], "gztar", parts(path.parent / "parts", pd.DataFrame.to_csv, ".csv")
    ),
    "log.parquet": FRAME.to_parquet,
    "log.feather": FRAME.to_feather,
    "log.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "log.json": lambda path: FRAME.to_json(path, orient="records"),
    "log.xlsx": lambda path: FRAME.assign(time=TIMES).to_excel(path, index=False, startrow=2),
    "utf16.csv": lambda path: path.write_text(CLEAN, "utf-16"),
    "folder": lambda path: parts(path, pd.DataFrame.to_parquet, ".parquet"),
    "parts/*.csv": lambda path: parts(path.parent, pd.DataFrame.to_csv, ".csv"),
}


@pytest.mark.parametrize("name", [*TEXTS, *FILES])
def test_another_form_gives_the_clean_result(name, tmp_path):
    path = tmp_path / (name if name in FILES else "log.csv")
    FILES[name](path) if name in FILES else path.write_bytes(TEXTS[name].encode())
    pd.testing.assert_frame_equal(features_of(path), features_of(FRAME))


def test_an_id_in_windows_encoding_is_the_id_in_utf8(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN, "cp1252")
    found, expected = (
        playhead.featurize(config_for(train, FEATURES), test=FRAME)
        for train in (tmp_path / "log.csv", FRAME)
    )
    pd.testing.assert_frame_equal(found, expected)


def test_partition_folders_give_their_column(tmp_path):
    FRAME.to_parquet(tmp_path / "log", partition_cols=["item"])
    in_parts = FRAME.sort_values("item", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(features_of(tmp_path / "log"), features_of(in_parts))


def test_files_without_a_header_take_their_names_from_the_config(tmp_path):
    FRAME.to_csv(tmp_path / "log.csv", index=False, header=False)
    FRAME.drop(columns=["played", "label"]).to_csv(tmp_path / "test.csv", index=False, header=False)
    with pytest.raises(InputError, match="If it has no header"):
        features_of(tmp_path / "log.csv")
    found = playhead.featurize(
        config_for(tmp_path / "log.csv", FEATURES, {"columns": list(FRAME)}),
        test=tmp_path / "test.csv",
    )
    pd.testing.assert_frame_equal(
        found, playhead.featurize(config_for(FRAME, FEATURES), test=FRAME)
    )


def test_an_exact_name_wins_and_sql_tells_case_apart():
    frame = pd.DataFrame({"user": 1, "label": [0, 1], "Size": [1, 2], "size": [10, 20]})
    found = featurize(
        frame,
        [{"kind": "columns", "names": ["size", "Size", "gap"]}],
        {"derive": {"gap": "size - Size"}},
    )
    assert found.iloc[1].tolist() == [20, 2, 18]
    with pytest.raises(InputError, match="2 columns that 'SIZE' could mean"):
        featurize(frame, [{"kind": "columns", "names": "SIZE"}])


@pytest.mark.parametrize(
    ("column", "text"), [("label", "maybe"), ("time", "soon"), ("duration", "long"), ("time", "")]
)
def test_a_bad_cell_is_named_by_file_line_and_text(column, text, tmp_path):
    frame = FRAME.astype(object).copy()
    frame.loc[0, "item"], frame.loc[40, column] = "two\nlines", text
    (tmp_path / "log.csv").write_text(frame.to_csv(index=False).replace("\n", "\n\n", 1))
    with pytest.raises(
        InputError, match=rf"log.csv, line 44: {column} has {repr(text) if text else 'a blank'}"
    ):
        features_of(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "has a header but no rows"),
        (CLEAN + "1,a,1,1700000000,1,1,surplus\n", "line 62 has more fields"),
        (CLEAN + "1,a,1,1700000000,1,1,surplus,more\n", "line 62"),
        (
            CLEAN + '1,"never closed,1,1700000000,1,1\n' + CLEAN.split("\n", 1)[1].replace('"', ""),
            "cannot be read",
        ),
        (FRAME.assign(duration="1,234").to_csv(index=False), r"data\.decimal"),
    ],
    ids=["empty", "header alone", "long row", "longer row", "open quote", "thousands or decimals"],
)
def test_what_cannot_be_read_says_why(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        features_of(tmp_path / "log.csv")


@pytest.mark.parametrize(
    "name",
    [
        "log.csv.gz",
        "log.csv.xz",
        "log.csv.zip",
        "log.tar.gz",
        "log.parquet",
        "log.jsonl",
        "log.xlsx",
    ],
)
def test_a_truncated_file_is_refused_by_name(name, tmp_path):
    FILES[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(InputError, match=name):
        features_of(tmp_path / name)


def test_the_run_records_what_was_read(log):
    side = pd.DataFrame({"user": [0, 1], "age": [20, 30]})
    frame, features = pd.concat([log, log[:7]]), [{"kind": "columns", "names": ["age", "duration"]}]
    read = playhead.train(
        config_for(frame, features, {"joins": [{"file": side, "by": "user", "name": "ages"}]})
    ).record["read"]
    assert (read["rows"], read["duplicates"], read["matched"]) == (
        3007,
        7,
        {"ages": (frame["user"] < 2).sum()},
    )
    assert read["blanks"] == {
        "age": (frame["user"] > 1).sum(),
        **frame[["duration", "label"]].isna().sum(),
    }
    assert read["times"][0] == pd.Timestamp(log["time"].min(), unit="s").isoformat()
    with pytest.raises(InputError, match=r"no row of .* matches"):
        playhead.train(config_for(log, features, {"joins": [{"file": side + 1000, "by": "user"}]}))


def test_exploding_aliases_and_features_beyond_memory_are_refused(tmp_path):
    nests = "\n".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]" for i in range(12))
    (tmp_path / "c.yaml").write_text(f"a0: &a0 [1]\n{nests}")
    with pytest.raises(InputError, match="aliases expand"):
        playhead.train(tmp_path / "c.yaml", tmp_path / "run")
    frame = pd.DataFrame({"user": np.arange(2_000_000) % 9, "label": 1})
    with pytest.raises(InputError, match=r"40,000 features of 2,000,000 rows need 298\.0 GiB"):
        featurize(frame, [{"kind": "last", "keys": "user", "n": 100}] * 400)


DEGENERATE = {
    "one user": lambda f: f.assign(user=1),
    "one row per user": lambda f: f.assign(user=range(len(f))),
    "all times equal": lambda f: f.assign(time=1_700_000_000),
    "one user with half the rows": lambda f: f.assign(user=f["user"].mask(f.index % 2 == 0, 0)),
    "constant and empty columns": lambda f: f.assign(
        duration=None, genre=None, item="same", flow=1, moods=""
    ),
    "three rows": lambda f: f[:3],
}


@pytest.mark.parametrize("recipe", ["auto", "deezer", "emi"])
@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_log_works_or_says_why_not(name, recipe):
    frame = DEGENERATE[name](sample_log(600))
    try:
        run = playhead.train(
            playhead.init(frame, "label", user="user", item="item", time="time", recipe=recipe)
        )
    except InputError as error:
        assert name not in ("one user with half the rows", "constant and empty columns")
        assert str(error).startswith(("validation:", "models[0]", "data.target"))
    else:
        assert run.predict(frame)["label"].between(0, 1).all()
        assert run.predict(frame[:0]).shape == (0, 1)
        assert "Leaderboard" in playhead.report(run)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    rows=st.sampled_from([1, 2, 5, 30, 200]),
    damage=st.sampled_from([lambda f: f, *DEGENERATE.values()]),
    kinds=st.lists(st.sampled_from([*KINDS, "btyd"]), max_size=3, unique=True),
    clock=st.sampled_from(list(CLOCKS.values())),
    validation=st.sampled_from(
        [
            "last_n",
            "cut",
            "users",
            "random",
            {"kind": "cut", "last": "1h", "live": True, "periods": 2},
        ]
    ),
    models=st.lists(
        st.sampled_from(["xgboost", "lightgbm", "fm", "net", {"kind": "bayesian_fm", "sweeps": 2}]),
        min_size=1,
        max_size=2,
    ),
    blend=st.sampled_from(["mean", "rank", "weights"]),
    target=st.sampled_from(["label", "played"]),
)
def test_any_log_and_config_give_predictions_or_a_clear_error(
    rows, damage, kinds, target, **sections
):
    frame, features = (
        damage(sample_log(rows)),
        [feature for kind in kinds for feature in example(kind)],
    )
    try:
        run = playhead.train(
            config_for(frame, features, {"target": target}, **sections), test=sample_log(20, seed=1)
        )
    except InputError as error:
        assert str(error).startswith(("validation", "models[", "data.", "features[", "clock."))
    else:
        assert np.isfinite(run.predictions[target]).all()
        assert len(run.predictions) == 20


def test_a_lone_quote_swallows_no_rows(tmp_path):
    frame = FRAME.assign(item=['"Weird' if i in (5, 30) else "plain" for i in range(60)])
    (tmp_path / "log.tsv").write_text(frame.to_csv(index=False, sep="\t", quoting=3))
    pd.testing.assert_frame_equal(features_of(tmp_path / "log.tsv"), features_of(frame))


def test_bytes_are_ids():
    frame = FRAME.assign(user=[bytes([200, user]) for user in FRAME["user"]])
    pd.testing.assert_frame_equal(features_of(frame), features_of(FRAME))


def test_rows_to_predict_may_be_a_series_a_dict_or_columns():
    run = playhead.train(config_for(sample_log(), FEATURES))
    expected = run.predict(FRAME[:2])
    for rows in (
        FRAME[:2].to_dict("list"),
        FRAME[:2].to_dict("records"),
        FRAME.iloc[0],
        FRAME.iloc[0].to_dict(),
    ):
        assert run.predict(rows)["label"].tolist() in (
            expected["label"].tolist(),
            expected["label"].tolist()[:1],
        )
    assert len(run.predict(FRAME[:2].to_dict("list"))) == 2


def test_a_spreadsheets_serial_days_are_asked_about_and_then_read():
    serial = FRAME.assign(time=FRAME["time"] / 86400 + 25569)
    with pytest.raises(InputError, match="time: spreadsheet"):
        features_of(serial)
    pd.testing.assert_frame_equal(
        features_of(serial, formats={"time": "spreadsheet"}), features_of(FRAME)
    )


@pytest.mark.parametrize("cells", [["$1.50", "$2"], ["1", "#DIV/0!"], ["1.5", "about 2"]])
def test_numbers_that_cannot_be_read_do_not_turn_into_a_category(cells):
    with pytest.raises(InputError, match="is not a number"):
        featurize(
            pd.DataFrame({"user": 1, "label": 0, "x": cells}), [{"kind": "columns", "names": "x"}]
        )
