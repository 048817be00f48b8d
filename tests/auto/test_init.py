import numpy as np
import pandas as pd
import pytest
from conftest import cli, simulated

import playhead
from playhead import InputError
from playhead.auto.document import Document
from playhead.base.yaml_files import read_yaml
from playhead.pipelines.config import load_config


@pytest.fixture(scope="module")
def shop():
    random, rows = np.random.default_rng(0), 6000
    frame = pd.DataFrame({"CustomerID": random.integers(300, size=rows)})
    frame["product"] = random.integers(80, size=rows) + 1000
    seconds = 1_700_000_000 + np.sort(random.integers(40 * 86400, size=rows))
    frame["seen_at"] = pd.to_datetime(seconds, unit="s")
    frame["price"] = random.random(rows).round(2)
    frame["partition"] = random.choice(["top", "middle", "low"], rows)
    return frame.assign(
        bought=(random.random(rows) < 0.2 + 0.6 * (frame["product"] % 2)).astype(int)
    )


def split(frame, held):
    return frame[~held], frame[held].drop(columns="bought")


def kinds(config):
    return config.clock.kind, config.validation.kind


def test_roles_the_row_id_outcomes_and_joins_are_found_and_explained(shop, tmp_path):
    train, test = split(
        shop.assign(paid=shop["bought"] * 5), ~shop.duplicated("CustomerID", keep="last")
    )
    products = pd.DataFrame(
        {
            "SKU": range(1000, 1090),
            "price": 3,
            "launched": "2020-01-01",
            "brand_id": np.arange(90) // 9,
        }
    )
    products["launched"] = (
        pd.Timestamp("2020-01-01") + pd.to_timedelta(products.index, "D")
    ).astype(str)
    products["colours"] = [f"c{i % 7}|c{i % 5 + 7}|c{i % 3 + 12}" for i in range(90)]
    for name, frame in {
        "train": train,
        "test": test.drop(columns="paid").assign(row=range(len(test))),
        "products": products,
    }.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    said = cli(
        "init",
        "train.csv",
        "--target",
        "bought",
        "--test",
        "test.csv",
        "--join",
        "products.csv",
        "--out",
        "c/c.yaml",
        cwd=tmp_path,
    )
    assert said.returncode == 0, said.stderr
    config, text = load_config(tmp_path / "c" / "c.yaml"), (tmp_path / "c" / "c.yaml").read_text()
    data, by_kind = config.data, {generator.kind: generator for generator in config.features}
    assert (data.user, data.item, data.time, data.id, data.outcomes) == (
        ("CustomerID",),
        "product",
        "seen_at",
        "row",
        ("paid",),
    )
    assert data.joins[0].by == {"product": "SKU"}
    assert (by_kind["age"].names, by_kind["tags"].column) == (("launched",), "colours")
    assert ("CustomerID", "brand_id") in by_kind["count"].keys
    assert "# The test rows are each user's next event." in text
    assert playhead.train(config).metrics["validation"] > 0.7


def test_the_clock_and_validation_mirror_the_test_file(shop):
    def mirrored(frame, held):
        train, test = split(frame, held)
        return playhead.init(train, "bought", test=test)

    assert kinds(mirrored(shop, ~shop.duplicated("CustomerID", keep="last"))) == ("peel", "last_n")
    last = ~shop.duplicated("CustomerID", keep="last")
    assert kinds(
        mirrored(shop.assign(seen_at=shop["seen_at"].mask(last, pd.Timestamp("2024-06-01"))), last)
    ) == (
        "time",
        "last_n",
    )
    assert kinds(mirrored(shop, shop["CustomerID"] < 50)) == ("time", "users")
    assert kinds(mirrored(shop, shop.index % 5 == 0)) == ("folds", "random")
    period = mirrored(shop, shop["seen_at"] > shop["seen_at"].max() - pd.Timedelta("8.5D"))
    assert (period.clock.refresh, period.validation.last, period.validation.live) == (
        "2d",
        "8d",
        False,
    )


def test_test_rows_that_start_a_stretch_of_one_kind_are_mirrored(tmp_path):
    playhead.simulate(30_000, tmp_path)
    config = playhead.init(
        tmp_path / "train.csv", "is_listened", test=tmp_path / "test.csv", recipe="deezer"
    )
    assert (config.clock.where, config.clock.first) == ({"listen_type": (1,)}, True)
    assert [model.window for model in config.models] == [(1, 6), (7, 12)] * 2


@pytest.mark.parametrize(("scale", "unit"), [(1, "s"), (1000, "ms"), (1 / 60, "min")])
def test_the_deezer_recipe_finds_the_durations_unit(tmp_path, scale, unit):
    playhead.simulate(10_000, tmp_path)
    frame = pd.read_csv(tmp_path / "train.csv")
    config = playhead.init(
        frame.assign(media_duration=frame["media_duration"] * scale), "is_listened", recipe="deezer"
    )
    assert [(g.duration, g.unit) for g in config.features if g.kind == "listen_ratio"] == [
        ("media_duration", unit)
    ]


def test_the_deezer_recipe_says_what_it_left_out(shop, tmp_path):
    playhead.init(shop, "bought", tmp_path / "c.yaml", recipe="deezer")
    assert "Left out: the listen ratio" in (tmp_path / "c.yaml").read_text()
    assert list(playhead.train(tmp_path / "c.yaml").metrics["models"]) == [
        "label 1-6",
        "label 7-12",
    ]


def test_without_times_drift_along_the_rows_rules_out_folds(shop):
    steady = shop.drop(columns="seen_at")
    drifting = steady.assign(bought=steady["bought"] ^ (steady.index > 3000))
    assert kinds(playhead.init(steady, "bought")) == ("folds", "random")
    assert kinds(playhead.init(drifting, "bought")) == ("order", "cut")


def test_the_order_clock_without_a_test_file_prepares_for_replay(shop):
    validation = playhead.init(
        shop.drop(columns="seen_at").sort_values("CustomerID"), "bought", clock="order"
    ).validation
    assert (validation.kind, validation.live) == ("users", True)


@pytest.mark.parametrize(
    "leak",
    [lambda f: f["bought"] * 40 + f["price"] * 50, lambda f: f["partition"].where(f["bought"] > 0)],
)
def test_a_column_that_gives_the_target_away_is_held_back_with_the_reason(shop, leak, tmp_path):
    config = playhead.init(shop.assign(later=leak), "bought", tmp_path / "c.yaml")
    assert config.data.outcomes == ("price", "partition", "later")
    assert "nothing shows that they are known before the event" in (tmp_path / "c.yaml").read_text()
    assert playhead.train(config).metrics["validation"] < 0.9


def test_rows_unlike_the_validation_rows_are_pointed_out(shop, caplog):
    train, test = split(shop, shop.index > 5000)
    config = {"data": {"train": train, "user": "CustomerID", "time": "seen_at", "target": "bought"}}
    config |= {"features": [{"kind": "target_mean", "keys": "product"}]}
    playhead.train(config).predict(test)
    assert "they are a whole later period" in caplog.text
    assert "unlike" not in str(playhead.train(config, test=test).record["notes"])
    assert "unlike" in str(
        playhead.train(config | {"validation": "random"}, test=test).record["notes"]
    )


def test_the_emi_recipe_reads_a_ragged_survey_and_merges_its_twin_columns(tmp_path):
    random = np.random.default_rng(0)
    lines, ratings = ["User,Artist,OWN,Good lyrics,Cool,Good Lyrics,"], []
    for user in range(300):
        for artist in range(4):
            good, own = (
                random.integers(2),
                random.choice(["Don`t know", "Don\u2019t know", "Own a lot", "Own none"]),
            )
            lines.append(
                f"{user},{artist},{own},{good},{user % 2}"
                if artist % 2
                else f"{user},{artist},{own},,0,{good},"
            )
            ratings += [
                (user, artist, 3 * artist + track, 30 + 40 * good + random.normal())
                for track in range(3)
            ]
    (tmp_path / "words.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
    frame = pd.DataFrame(ratings, columns=["User", "Artist", "Track", "Rating"]).sample(
        frac=1, random_state=0
    )
    config = playhead.init(frame, "Rating", join=[tmp_path / "words.csv"], recipe="emi")
    names = list(playhead.featurize(config))
    assert sum(name.startswith("one_hot(OWN") for name in names) == 3
    assert "tags(any_good_lyrics)" in names
    assert playhead.train(config).metrics["validation"] < 9


def test_a_log_without_a_name_like_a_user_is_one_stream_until_told_otherwise(shop):
    anonymous = shop.rename(columns={"CustomerID": "who"})
    assert not playhead.init(anonymous, "bought").data.has_users
    assert playhead.init(anonymous, "bought", user="who").data.user == ("who",)


def test_odd_names_stay_text_in_the_config(shop, tmp_path):
    odd = shop.rename(columns={"price": "a: b\nplugins: [x]", "partition": "#null, {y}"}).assign(
        **{"one\nseed: 5": 1}
    )
    playhead.init(odd, "bought", tmp_path / "c.yaml", known="all")
    config = load_config(tmp_path / "c.yaml")
    assert config.features[0].names == ("a: b\nplugins: [x]", "#null, {y}")
    assert (config.seed, config.plugins) == (0, ())


@pytest.mark.parametrize(
    "name",
    ["a\nseed: 5", "a\rb", "a\x85b", "a\u2028b", "# it's", '"a", b', "a.b", "? a", "x, " * 60],
)
def test_an_odd_name_breaks_out_of_no_comment_key_or_value(tmp_path, name):
    document = Document.empty(heading=name)
    document.put(["data", "derive", name], name, reason=name)
    document.append(["features"], {name: [name] * 30}, reason=name)
    document.remark("features", name)
    (tmp_path / "c.yaml").write_text(document.text(), "utf-8")
    expected = {"data": {"derive": {name: name}}, "features": [{name: [name] * 30}]}
    assert read_yaml(tmp_path / "c.yaml") == expected


@pytest.mark.parametrize(
    "written",
    [
        lambda times: times.rank(method="dense").astype(int),
        lambda times: times.dt.strftime("%m/%d/%y %H:%M"),
        lambda times: times.dt.strftime("%b %d, %Y"),
        lambda times: times.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
    ],
)
def test_the_time_is_found_however_it_is_written(shop, written):
    config = playhead.init(
        shop.assign(timestamp=written(shop["seen_at"])).drop(columns="seen_at"), "bought"
    )
    assert (config.data.time, config.clock.kind) == ("timestamp", "time")


def test_a_doubtful_time_is_an_error_and_not_a_log_without_times(shop):
    with pytest.raises(InputError, match="row 8: seen_at has a blank"):
        playhead.init(shop.assign(seen_at=shop["seen_at"].mask(shop.index == 7)), "bought")
    unsettled = shop.assign(seen_at=[f"0{1 + i % 9}/0{1 + i % 7}/2020" for i in shop.index])
    with pytest.raises(InputError, match="--time-format"):
        playhead.init(unsettled, "bought")
    assert playhead.init(unsettled, "bought", time_format="%d/%m/%Y").data.formats == {
        "seen_at": "%d/%m/%Y"
    }


def test_look_alikes_take_no_role_and_an_events_end_is_an_outcome(shop):
    frame = shop.assign(
        customer_visit=shop["CustomerID"] * 10 + shop.index // 600,
        account_balance=shop.index / 7,
        product=shop.index // 2,
        left_at=shop["seen_at"] + pd.to_timedelta(1 + 60 * shop["bought"], "s"),
    )
    data = playhead.init(frame, "bought").data
    assert (data.user, data.item, data.time) == (("CustomerID",), "product", "seen_at")
    assert "left_at" in data.outcomes


def test_a_blank_target_column_does_not_make_a_test_file_labelled(shop, tmp_path):
    shop[shop["CustomerID"] < 50].assign(bought=None).to_csv(tmp_path / "test.csv", index=False)
    assert not playhead.init(
        shop[shop["CustomerID"] >= 50], "bought", test=tmp_path / "test.csv"
    ).validation.live


def test_a_side_column_named_like_an_outcome_and_an_overruled_clock_still_train(shop):
    train, test = split(shop, shop.index > 5000)
    side = pd.DataFrame({"product": range(1000, 1080), "price": np.arange(80) / 3})
    config = playhead.init(
        train, "bought", test=test.drop(columns="price"), join=[side], clock="order"
    )
    assert "join0.price" in playhead.featurize(config)
    assert playhead.train(config).metrics["validation"] > 0.7


def test_init_finds_how_further_logs_meet_the_main_one_and_auto_uses_a_present_team(tmp_path):
    random = np.random.default_rng(0)
    days = np.repeat(np.arange(120), 60)
    drivers = np.tile(np.arange(60), 120)
    teams = (drivers + days // 20 * 7) % 60 // 6
    form = random.normal(0, 2, (10, 12))[teams, days // 10]
    ids = np.char.add("d", drivers.astype(str))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    races = pd.DataFrame({"pilot": ids, "day": times, "team_id": teams})
    races["points"] = form + random.normal(0, 3, len(days))
    asked = pd.DataFrame({"user_id": ids, "ts": times + pd.Timedelta("10h")})
    asked = asked.assign(y=(form + random.normal(size=len(days)) > 0).astype(int))[::7]
    config = playhead.init(asked, "y", tmp_path / "c.yaml", log={"races": races}, delay=0)
    log = config.data.logs["races"]
    # With dates alone, a race would otherwise count from the midnight before it.
    assert (log.user, log.time, log.lag) == (("pilot",), "day", "1d")
    table = playhead.importance(playhead.train(tmp_path / "c.yaml"), "key", methods=["shap"])
    assert table["key"][0] == "present.team_id"


def test_init_asks_which_of_a_further_logs_dates_and_ids_to_go_by(tmp_path):
    log = simulated(2000)
    tickets = pd.DataFrame({"raised_by": log["user_id"], "opened_at": log["ts"]})
    tickets.assign(closed_at=log["ts"] + 9999).to_csv(tmp_path / "tickets.csv", index=False)
    file = str(tmp_path / "tickets.csv")
    with pytest.raises(InputError, match=r"several dates: .* FILE,time=closed_at"):
        playhead.init(log, "y", log=file)
    with pytest.raises(InputError, match="FILE,user=raised_by"):
        playhead.init(log, "y", log=f"{file},time=closed_at")
    config = playhead.init(log, "y", log=f"{file},time=closed_at,user=raised_by")
    assert config.data.logs["tickets"].user == ("raised_by",)


def test_with_rare_positives_auto_declares_the_time_since_one_whatever_screening_finds():
    log = simulated(3000, users=100)
    log["y"] = np.where(np.arange(len(log)) % 80 == 0, "fraud", "fine")
    log.loc[:3, "y"] = None
    features = playhead.init(log, "y", positive="fraud").features
    (since,) = [generator for generator in features if generator.name == "since_positive"]
    assert since.where.endswith("'fraud'")


def test_auto_finds_amounts_that_are_unusual_for_their_user():
    log = simulated(12_000, users=200)
    random = np.random.default_rng(0)
    log["y"] = (random.random(len(log)) < 0.1).astype(int)
    usual = np.exp(random.normal(4, 3, 200))[log.user_id]
    log["amount"] = (usual * random.uniform(0.5, 1.5, len(log)) * (1 + log.y)).round(4)
    config = playhead.init(log, "y", known="all", delay="2d")
    assert playhead.train(config).metrics["validation"] > 0.85
