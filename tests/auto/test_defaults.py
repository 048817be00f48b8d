"""What `init` and `train` choose when they are not told, and what they say of it."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import TREES, chances, cli, simulated

import playhead
from playhead import InputError
from playhead.inspection.summary import summary

MEANS = [{"kind": "target_mean", "keys": ["user_id", "item_id"]}]


@pytest.fixture(scope="module")
def plays():
    return simulated(5000)


def by_hand(log, data=None, **sections):
    roles = {"user": "user_id", "item": "item_id", "target": "y"} | (
        {"time": "ts"} if "ts" in log else {}
    )
    return {
        "data": {"train": log, **roles, **(data or {})},
        "features": MEANS,
        "threads": 1,
        **sections,
    }


def fitted(log, target="y", **flags):
    return playhead.train(playhead.init(log, target, **flags).model_copy(update={"threads": 1}))


@pytest.mark.parametrize("recipe", ["auto", "deezer", "emi", None])
def test_with_times_and_no_test_file_validation_is_a_live_cut(plays, recipe):
    config = playhead.init(plays, "y", recipe=recipe) if recipe else by_hand(plays)
    run = playhead.train(config)
    frames = run.frames()
    assert (run.config.clock.kind, run.config.validation.kind, run.config.validation.live) == (
        "time",
        "cut",
        True,
    )
    assert plays.ts[frames.train.index].max() < plays.ts[frames.validation.index].min()


def test_a_cut_holds_out_labelled_rows_however_the_log_ends(plays):
    pending = plays.assign(y=plays.y.mask(plays.index >= 3500))
    assert playhead.train(by_hand(pending)).metrics["validation_rows"] == 700
    two_days = plays.assign(ts=1_700_000_000 + 86400 * (plays.index >= 2000))
    assert playhead.train(by_hand(two_days)).metrics["validation_rows"] == 3000


def test_no_user_drops_out_of_last_n_for_what_they_did_after_their_last_label(plays):
    purchases = plays[plays.user_id % 2 == 0].assign(ts=plays.ts.max() + 1, y=np.nan)
    run = playhead.train(by_hand(pd.concat([plays, purchases]), validation="last_n"))
    assert run.metrics["validation_rows"] == plays.user_id.nunique()


def test_init_says_what_it_took_each_column_for_and_the_flags_change_that(plays, tmp_path):
    random = np.random.default_rng(3)
    log = plays.assign(
        genre=plays.item_id % 7, seconds=random.random(5000), device=random.integers(3, size=5000)
    )
    log.to_csv(tmp_path / "log.csv")
    command = ["init", "log.csv", "--target", "y", "--out", "c.yaml", "--force"]
    said = cli(*command, cwd=tmp_path).stderr
    assert "User: user_id (--user). Item: item_id (--item). Time: ts (--time)." in said
    assert "used as features: genre. --outcome" in said
    assert "known before the event: seconds, device. --known" in said
    assert len(said.splitlines()) < 10

    said = cli(
        *command, "--known", "device", "--outcome", "genre", "--delay", "2h", cwd=tmp_path
    ).stderr
    run = playhead.train(tmp_path / "c.yaml")
    assert "used as features: device." in said
    assert (run.config.data.outcomes, run.config.clock.delay) == (("genre", "seconds"), "2h")
    assert "target_mean(user_id; of seconds)" in run.frames().train


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"known": "genr"}, "Did you mean 'genre'"),
        ({"known": "y"}, "is the target"),
        ({"known": "genre", "outcome": "genre"}, "both name genre"),
        ({"delay": "soon"}, "--delay: 'soon' is not a length"),
        ({"delay": "1d", "clock": "folds"}, "--delay needs the time clock"),
        ({"delay": "100d"}, "no training label is known"),
    ],
)
def test_a_flag_that_cannot_hold_is_refused_and_no_config_is_written(
    plays, flags, message, tmp_path
):
    with pytest.raises(InputError, match=message):
        playhead.init(plays.assign(genre=plays.item_id % 7), "y", tmp_path / "c.yaml", **flags)
    assert not list(tmp_path.iterdir())


def test_a_labelled_test_file_or_a_blank_column_in_one_shows_nothing(plays):
    log = plays.assign(seconds=np.random.default_rng(3).random(5000))
    past, later = log[:4000], log[4000:]
    assert playhead.init(past, "y", test=later).data.outcomes == ("seconds",)
    assert playhead.init(past, "y", test=later.assign(y=None, seconds=None)).data.outcomes == (
        "seconds",
    )
    assert playhead.init(past, "y", test=later.assign(y=None)).data.outcomes == ()


def test_a_column_is_constant_within_a_user_only_if_enough_users_repeat(plays):
    log = plays.assign(user_id=[*range(4998), 0, 1], flag=[*(np.arange(4998) % 3 % 2), 0, 1])
    assert playhead.init(log, "y").data.outcomes == ("flag",)


def test_a_side_table_joined_on_an_outcome_is_held_back_with_it(plays):
    log = plays.assign(reason_code=np.random.default_rng(3).integers(6, size=5000))
    reasons = pd.DataFrame({"reason_code": range(6), "severity": [0.5, 3, 1, 8, 2, 4]})
    config = playhead.init(log, "y", join=[reasons])
    assert config.data.outcomes == ("reason_code", "severity")
    assert len(playhead.train(config).predict(plays[:3].drop(columns="y"))) == 3


def test_a_side_table_with_dated_rows_for_each_key_is_joined_as_of(plays):
    random = np.random.default_rng(3)
    tags = plays.sample(1500, random_state=0)[["item_id", "ts"]].rename(columns={"ts": "timestamp"})
    config = playhead.init(plays, "y", join=[tags.assign(tag=random.choice(list("abc"), 1500))])
    assert config.data.joins[0].as_of == "timestamp"
    assert playhead.featurize(config)["age(timestamp)"].min() > 0


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", "position", "x"])
@pytest.mark.parametrize(
    "numbers", [np.arange(4000), np.arange(4000) % 2500, np.arange(4000) * 1000 + 5]
)
def test_a_row_number_by_any_name_is_no_feature_even_if_the_test_file_has_it(plays, name, numbers):
    past = plays[:4000].sort_values("y").assign(**{name: numbers})
    config = playhead.init(
        past, "y", test=plays[4000:].drop(columns="y").assign(**{name: range(1000)}), known="all"
    )
    assert name not in {need.column for need in config.needs()}


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("heard", lambda ts: ts),
        ("x", lambda ts: ts * 1000),
        ("day", lambda ts: (ts - ts.min()) // 86400),
        ("x", lambda ts: pd.to_datetime(ts, unit="s").dt.strftime("%Y-%m")),
    ],
)
def test_a_time_under_any_name_is_used(plays, name, written):
    log = (
        plays.drop(columns="ts").assign(**{name: written(plays.ts)}).sample(frac=1, random_state=0)
    )
    assert playhead.init(log, "y", delay=0).data.time == name


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("ts", lambda log: log.ts.mask(log.index % 30 == 0)),
        ("x", lambda log: log.ts / 86400 + 25569),
        ("week", lambda log: (log.ts - log.ts.min()) // (7 * 86400)),
        ("visit", lambda log: pd.Timestamp("2024-01-01") + pd.to_timedelta(log.user_id, "D")),
        (
            "x",
            lambda log: pd.to_datetime(log.ts, unit="s").astype(str).mask(log.index == 5, "soon"),
        ),
    ],
)
def test_doubt_about_the_time_is_a_question_that_a_flag_answers(plays, name, written):
    log = plays.drop(columns="ts").assign(**{name: written(plays)}).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=r"--time.*--clock folds"):
        playhead.init(log, "y")
    assert playhead.init(log, "y", clock="folds").data.time is None


@pytest.mark.parametrize("frequency", ["MS", "ME", "7D"])
def test_snapshots_need_a_delay_and_zero_is_an_answer(frequency, tmp_path):
    dates = pd.date_range("2023-01-01", periods=12, freq=frequency).repeat(200)
    log = (
        simulated(2400)
        .assign(user_id=np.tile(range(200), 12), ts=dates)
        .sample(frac=0.9, random_state=0)
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    said = cli("init", tmp_path / "log.csv", "--target", "y", "--out", tmp_path / "c.yaml")
    assert (said.returncode, "--delay" in said.stderr) == (2, True)
    assert playhead.init(log, "y", delay=0).clock.delay is None

    frames = fitted(log.reset_index(drop=True), delay="20d").frames()
    times = log.ts.reset_index(drop=True)
    assert (
        times[frames.train.index].max() + pd.Timedelta("20D") < times[frames.validation.index].min()
    )


def test_an_ordinary_log_with_dates_alone_is_no_table_of_snapshots(plays):
    assert playhead.init(plays.assign(ts=plays.ts // 86400 * 86400), "y").clock.kind == "time"


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("disliked", "liked"),
        ("not churned", "churned"),
        ("legit", "fraud"),
        ("fail", "pass"),
        ("a", "b"),
        (1, 2),
    ],
)
@pytest.mark.parametrize("level", [-1, 1])
def test_the_positive_class_does_not_depend_on_which_is_rarer(negative, positive, level):
    log = simulated(1500, users=50, items=20, level=level)
    config = playhead.init(log.assign(y=np.where(log.y, positive, negative)), "y")
    run = playhead.train(config.model_copy(update={"models": config.models[:1]}))
    assert run.positive == str(positive)
    assert np.corrcoef(run.predict(log).y, log.y)[0, 1] > 0.2


def test_the_positive_class_can_be_chosen_and_every_output_names_it(plays, tmp_path, caplog):
    log = plays.assign(y=np.where(plays.y, "kept", "sent back"))
    fitted(log, positive="kept").save(tmp_path / "run")
    sentence = "Each prediction is the chance that y is kept."
    assert sentence in summary(playhead.load(tmp_path / "run").results).notes
    assert "whether <code>y</code> is <code>kept</code>" in playhead.report(tmp_path / "run")
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["positive"] == "kept"
    with caplog.at_level("INFO", "playhead"):
        assert list(playhead.predict(tmp_path / "run", log[:2])) == ["y"]
    assert sentence in caplog.text


def test_three_classes_are_refused_by_name(plays):
    log = plays.assign(y=np.array(["skip", "play", "like"])[plays.item_id % 3])
    for attempt in (lambda: playhead.init(log, "y"), lambda: playhead.train(by_hand(log))):
        with pytest.raises(
            InputError, match=r"y has 3 classes \(like, play, skip\).*two classes only"
        ):
            attempt()


@pytest.mark.parametrize("models", [None, "xgboost", "net"])
def test_rare_positives_get_a_larger_validation_average_precision_and_the_right_level(models):
    log = simulated(60_000, users=3000, level=-6.2)
    past = log[:50_000]
    run = playhead.train(by_hand(past, models=models)) if models else fitted(past)
    assert run.metrics["metric"] == "pr_auc"
    assert run.results.validation.label.sum() >= 50 > past.y[40_000:].sum()
    assert run.replay(log[50_000:]).y.mean() == pytest.approx(past.y.mean(), rel=0.15)


@pytest.mark.parametrize("models", [None, "xgboost", "net"])
@pytest.mark.parametrize("form", ["log-normal", "mostly zero", "with refunds, in millions"])
def test_skewed_amounts_beat_a_constant_stay_positive_and_add_up(form, models):
    random = np.random.default_rng(1)
    log = simulated(16_000)
    levels = np.exp(
        random.normal(0, 0.7, 400)[log.user_id] + random.normal(0, 0.7, 150)[log.item_id]
    )
    amounts = levels * random.lognormal(0, 1.3, len(log))
    log["y"] = {
        "log-normal": amounts,
        "mostly zero": amounts * (random.random(len(log)) < 0.2),
        "with refunds, in millions": amounts
        * np.where(random.random(len(log)) < 0.02, -1e-6, 1e-6),
    }[form]
    run = playhead.train(by_hand(log[:12_000], models=models)) if models else fitted(log[:12_000])
    predictions = run.replay(log[12_000:]).y
    assert run.metrics["metric"] == "tweedie_deviance"
    assert run.metrics["validation"] < run.metrics["constant"]["validation"]["tweedie_deviance"]
    errors = [
        np.square(line - log.y[12_000:]).mean() for line in (predictions, log.y[:12_000].mean())
    ]
    assert errors[0] < errors[1] * (
        1.01 if form == "mostly zero" else 1
    )  # there a user has six amounts to learn from
    assert predictions.min() >= 0
    assert predictions.mean() == pytest.approx(log.y.mean(), rel=0.15)


def test_a_named_objective_and_metric_stand_on_skewed_amounts(plays):
    log = plays.assign(y=np.random.default_rng(1).lognormal(0, 1.5, 5000))
    run = playhead.train(
        by_hand(log, models={"kind": "lightgbm", "params": {"objective": "l1"}}, metric="mae")
    )
    assert run.results.validation.prediction.mean() == pytest.approx(
        1, abs=0.2
    )  # the median, where the mean is 3


def test_a_sound_run_has_no_warning(plays):
    assert fitted(plays).record["warnings"] == []


@pytest.mark.parametrize(
    ("change", "sections", "warning"),
    [
        (
            lambda log: log.assign(y=log.y ^ (log.index >= 4000)),
            {"validation": "cut"},
            "loses to its baseline",
        ),
        (lambda log: log.assign(y=log.item_id % 2)[:300], {"models": TREES}, "too few rows (60)"),
        (lambda log: log.assign(y=1 * (log.item_id == 0)), {}, "too few positives"),
        (lambda log: log, {"validation": "last_n"}, "only for a contest"),
        (lambda log: log, {"clock": "peel"}, "only for a contest"),
        (lambda log: log, {"validation": "random"}, "only for a contest"),
        (lambda log: log.drop(columns="ts"), {}, "as in a contest"),
        (lambda log: log.assign(y=log.item_id % 2), {}, "usually means leakage"),
    ],
)
def test_the_summary_leads_with_what_is_wrong(plays, change, sections, warning, capsys):
    run = playhead.train(by_hand(change(plays), **sections))
    summary(run.results).show()
    said = capsys.readouterr().out
    assert warning in said.split("unsaved")[0]
    assert said.startswith("Warning: ")
    assert ("contest" in warning) != (
        "holds for live use" in said or "holds for frozen use" in said
    )
    assert run.record["notes"][: len(run.record["warnings"])] == run.record["warnings"]


def test_a_model_that_ranks_well_and_loses_in_log_loss_says_so_first():
    overfitted = {
        "kind": "xgboost",
        "trees": 200,
        "params": {"eta": 1, "lambda": 0, "min_child_weight": 0},
    }
    run = playhead.train(by_hand(simulated(10_000), models=overfitted))
    assert run.metrics["validation"] > 0.55
    assert (
        summary(run.results)
        .notes[0]
        .startswith("The model loses to its baseline, a constant prediction: log_loss")
    )


def test_one_positive_gives_no_margin(plays):
    log = plays.assign(y=plays.index.isin([10, 500, 900, 4500]))
    assert (
        playhead.train(by_hand(log, validation="cut", metric="auc")).metrics["validation_margin"]
        is None
    )


def test_a_cuts_margin_allows_for_days_that_differ():
    random = np.random.default_rng(1)
    log = simulated(20_000, users=5000)
    effects = random.normal(0, 1, 150)[log.item_id] * random.choice([0, 3], 50)[log.index // 400]
    run = playhead.train(by_hand(log.assign(y=chances(effects, random))))
    assert run.metrics["validation_margin"] > 0.06  # 4,000 independent rows would give 0.016


@pytest.fixture(scope="module")
def described(plays):
    items = pd.DataFrame({"item_id": range(150), "genre": np.arange(150) % 7})
    log = plays.assign(price=np.random.default_rng(3).random(5000))
    features = [*MEANS, {"kind": "columns", "names": ["genre", "price"]}]
    data = {"joins": [{"file": items, "by": "item_id", "name": "items"}]}
    return playhead.train(by_hand(log[:4000], data, features=features)), log[4000:]


DOORS = {
    "predict": lambda run, rows: run.predict(rows),
    "replay": lambda run, rows: run.replay(rows),
    "observe": lambda run, rows: run.observe(rows),
    "warm": lambda run, rows: run.warm().predict(rows),
    "warm, a row at a time": lambda run, rows: list(
        map(run.warm().predict, rows[:60].to_dict("records"))
    ),
    "warm, as events": lambda run, rows: run.warm().observe(rows),
}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(
    ("damage", "warning"),
    [
        (
            lambda rows: rows.assign(user_id="0" + rows.user_id.astype(str)),
            "100% of the rows have a value of user_id",
        ),
        (
            lambda rows: rows.assign(item_id=rows.item_id + 100),
            "match no row of the side table items, against 0%",
        ),
        (
            lambda rows: rows.assign(price=rows.price.where(rows.index % 2 == 0)),
            "price is blank in 50%",
        ),
        (lambda rows: rows, None),
    ],
    ids=["unknown ids", "a join that misses", "blanks", "healthy"],
)
def test_rows_that_training_would_not_know_are_pointed_out_once(
    described, door, damage, warning, caplog
):
    run, later = described
    DOORS[door](run, damage(later))
    said = [message for message in caplog.messages if "in validation" in message]
    assert sum(warning in message for message in said) == 1 if warning else not said


def test_ranking_for_one_new_user_is_no_cause_for_alarm(described, caplog):
    described[0].warm().rank("newcomer", list(range(100)), price=0.5)
    assert not caplog.messages


@pytest.mark.parametrize(
    "name", ["day_num", "event_day", "date_block_num", "TransactionDT", "time"]
)
def test_a_counter_that_may_be_the_time_is_a_question(plays, name):
    log = plays.drop(columns="ts").assign(**{name: (plays.ts - plays.ts.min()) // 86_400})
    with pytest.raises(InputError, match=f"--time {name}"):
        playhead.init(log.sample(frac=1, random_state=0), "y")


def test_a_date_in_several_columns_is_a_question(plays):
    times = pd.to_datetime(plays.ts, unit="s").dt
    with pytest.raises(InputError, match="spread over year, month, day"):
        playhead.init(
            plays.drop(columns="ts").assign(year=times.year, month=times.month, day=times.day), "y"
        )


def test_names_of_seasons_and_sizes_in_bytes_are_no_times(plays):
    seasons = np.array(["spring", "summer", "fall"])[plays.ts % 3]
    log = plays.drop(columns="ts").assign(
        season=seasons, bytes=900_000_000 + plays.ts % 1000 * 10**6
    )
    assert playhead.init(log, "y").data.time is None


@pytest.mark.parametrize("name", ["anon_user", "customer_hash", "cust_id", "card_id", "device_id"])
def test_the_user_is_an_id_and_not_something_about_the_user(plays, name):
    log = plays.rename(columns={"user_id": name}).assign(account_balance=plays.ts % 2000)
    assert playhead.init(log, "y").data.user == (name,)


def test_the_lines_of_an_order_at_one_time_may_share_a_label(plays):
    lines = plays.assign(order_id=plays.index).loc[plays.index.repeat(2)]
    assert (
        playhead.init(lines.assign(item_id=np.arange(len(lines)) % 97), "y").validation.kind
        == "cut"
    )


def test_without_times_users_who_come_back_to_items_learn_from_that():
    random = np.random.default_rng(0)
    log = simulated(6000, users=60, items=15).drop(columns="ts")
    log["y"] = chances(random.normal(0, 2, (60, 15))[log.user_id, log.item_id], random)
    run = playhead.train(
        by_hand(log, features=[{"kind": "target_mean", "keys": [["user_id", "item_id"]]}])
    )
    assert run.metrics["validation"] > 0.7


def test_in_a_busy_hourly_log_equal_rows_are_separate_events():
    log = (
        simulated(8000, items=12)
        .drop(columns="user_id")
        .assign(ts=1_700_002_800 + np.arange(8000) // 60 * 3600)
    )
    run = playhead.train(
        by_hand(log[:6000], {"user": None}, features=[{"kind": "count", "keys": "item_id"}])
    )
    warm = run.warm()
    warm.observe(log[6000:])
    assert len(run.observe(log[6000:]).observe(log[6000:]).log) == len(warm.run().log) == 8000


@pytest.mark.parametrize("has_dates", [True, False])
def test_a_replay_of_rows_that_were_observed_does_not_show_them_their_labels(plays, has_dates):
    log = plays.assign(ts=plays.ts // 86_400 * 86_400) if has_dates else plays.drop(columns="ts")
    run = playhead.train(by_hand(log[:4000], clock="time" if has_dates else "order"))
    later = log[4000:]
    np.testing.assert_allclose(run.observe(later).replay(later).y, run.replay(later).y, rtol=1e-6)


def test_the_net_predicts_the_same_in_parts_as_at_once(plays, monkeypatch):
    run = playhead.train(by_hand(plays[:4000], models="net"))
    at_once = run.predict(plays[4000:]).y
    monkeypatch.setattr("playhead.models.net.PREDICTED_ROWS", 125)
    np.testing.assert_allclose(run.predict(plays[4000:]).y, at_once)
