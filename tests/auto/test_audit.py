"""After `init` and `train` with no edits, later rows bear out the validation score, or `init` asks.

Each log is simulated, with a known truth, and then made misleading in one way. The later rows are
given to the run as they would be in use: a column that it takes for known has the value that it had
before the event.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from conftest import chances, simulated

import playhead
from playhead import InputError
from playhead.validation.metrics import Truth
from playhead.validation.paired import interval

PAST = 6000
ROWS = 11_000


@dataclass
class Case:
    past: pd.DataFrame
    later: pd.DataFrame
    before: dict = field(default_factory=dict)
    """The values that columns have when a prediction is needed."""
    join: list = field(default_factory=list)
    has_test_file: bool = False


def split(log, **more):
    return Case(log[:PAST], log[PAST:], **more)


def sparse_log():
    """Few rows for each user, so that a total says much about each of them."""
    return simulated(ROWS, users=1500)


def clean(log, random):
    return split(log)


def play_time(log, random):
    return split(
        log.assign(seconds=np.where(log.y, 200, 180 * random.random(ROWS)).round()),
        before={"seconds": 0},
    )


def status_set_for_some_positives(log, random):
    status = np.where(log.y & (random.random(ROWS) < 0.4), "reviewed", "open")
    return split(log.assign(status=status), before={"status": "open"})


def price_filled_in_only_on_a_sale(log, random):
    return split(log.assign(paid=(5.5 + log.item_id).where(log.y == 1)), before={"paid": np.nan})


def attribute_overwritten_for_a_few_positives(log, random):
    stock = 100 + log.item_id % 50
    is_sold_out = (log.y == 1) & (random.random(ROWS) < 0.04)
    return split(log.assign(stock=stock.mask(is_sold_out, 0)), before={"stock": stock[PAST:]})


def reason_code_with_many_values(log, random):
    reasons = np.where(log.y, random.integers(20, size=ROWS), 20 + random.integers(20, size=ROWS))
    log = log.drop(columns="item_id").assign(reason=[f"r{reason}" for reason in reasons])
    return split(log, before={"reason": ""})


def user_totals_in_a_side_table(log, random):
    log = sparse_log()
    totals = log[:PAST].groupby("user_id").y.agg(likes="sum", plays="size").reset_index()
    return split(log, join=[totals])


def rounded_user_mean_in_the_log(log, random):
    log = sparse_log()
    return split(log.assign(score=log.user_id.map(log[:PAST].groupby("user_id").y.mean().round(1))))


def item_mean_in_a_test_file_too(log, random):
    log = simulated(ROWS, items=1500)
    return split(
        log.assign(stars=log.item_id.map(log[:PAST].groupby("item_id").y.mean())),
        has_test_file=True,
    )


def mean_by_a_third_key_in_a_test_file_too(log, random):
    shops = pd.Series(random.integers(700, size=ROWS))
    return split(log.assign(rate=shops.map(log.y[:PAST].groupby(shops).mean())), has_test_file=True)


def mean_of_the_users_other_labels(log, random):
    log = sparse_log()
    own = log[:PAST].groupby("user_id").y
    others = (own.transform("sum") - log.y[:PAST]) / (own.transform("size") - 1)
    return split(log.assign(others=pd.concat([others, log.user_id[PAST:].map(own.mean())])))


def label_of_the_users_next_row(log, random):
    past = log[:PAST].assign(following=log[:PAST].groupby("user_id").y.shift(-1))
    return Case(past, log[PAST:].assign(following=np.nan))


def side_table_of_the_positives(log, random):
    log = simulated(ROWS, users=1000, items=1000)
    returns = log[:PAST].query("y == 1")[["user_id", "item_id"]].drop_duplicates()
    return split(log, join=[returns.assign(refund=random.integers(5, 9, size=len(returns)))])


def row_number_of_a_file_sorted_by_label(log, random):
    past = log[:PAST].sort_values("y", kind="stable").assign(n=range(PAST))
    return Case(
        past.sample(frac=1, random_state=0),
        log[PAST:].assign(n=range(ROWS - PAST)),
        has_test_file=True,
    )


def sorted_by_label(log, random):
    return Case(log[:PAST].sort_values("y"), log[PAST:])


def sorted_by_user_and_label(log, random):
    return Case(log[:PAST].sort_values(["user_id", "y"], ascending=False), log[PAST:])


def sorted_by_a_category_and_label(log, random):
    log = log.assign(genre=[f"g{item % 40}" for item in log.item_id])
    return Case(log[:PAST].sort_values(["genre", "y"]), log[PAST:])


def sorted_by_an_outcome(log, random):
    log = log.assign(seconds=100 * log.y + random.normal(200, 50, ROWS))
    return Case(log[:PAST].sort_values("seconds"), log[PAST:], before={"seconds": 0})


def shuffled_copies(log, random):
    past = pd.concat([log[:PAST], log[:PAST].sample(frac=0.4, random_state=0)])
    return Case(past.sample(frac=1, random_state=1), log[PAST:])


def adjacent_copies(log, random):
    return Case(
        log[:PAST].loc[np.repeat(np.arange(PAST), random.integers(1, 3, size=PAST))], log[PAST:]
    )


def short_lived_users_and_moving_tastes(log, random):
    users = np.sort(random.integers(2000, size=ROWS))
    effects = random.normal(0, 1.5, (60, 20))[np.arange(ROWS) * 60 // ROWS, log.item_id % 20]
    return split(log.assign(user_id=users, item_id=log.item_id % 20, y=chances(effects, random)))


def users_who_quit_after_a_bad_event(log, random):
    log = simulated(3 * ROWS, users=4000)
    log["user_id"] = np.sort(log.user_id + random.integers(-100, 100, len(log)))
    quits = (log.y == 0) & (random.random(len(log)) < 0.5)
    return split(log[quits.groupby(log.user_id).cumsum() - quits == 0].reset_index(drop=True))


def labels_that_overlap_between_snapshots(log, random):
    """Each month's label says whether the user has an event in the next three."""
    events = random.random((500, 25)) < 0.2
    labels = [events[:, month : month + 3].any(axis=1) for month in range(22)]
    months = pd.date_range("2022-01-01", periods=22, freq="MS").repeat(500)
    log = pd.DataFrame(
        {"user_id": np.tile(range(500), 22), "ts": months, "y": np.concatenate(labels).astype(int)}
    )
    return split(log)


def epochs_under_an_odd_name(log, random):
    case = short_lived_users_and_moving_tastes(log, random)
    past = case.past.sample(frac=1, random_state=0)
    return Case(past.rename(columns={"ts": "heard"}), case.later.rename(columns={"ts": "heard"}))


def times_with_blanks(log, random):
    case = short_lived_users_and_moving_tastes(log, random)
    past = case.past.sample(frac=1, random_state=0)
    return Case(past.assign(ts=past.ts.mask(random.random(PAST) < 0.03)), case.later)


def date_of_the_users_last_event(log, random):
    case = users_who_quit_after_a_bad_event(log, random)
    users = case.past.groupby("user_id").ts.max().rename("seen").reset_index()
    return Case(
        case.past, case.later, join=[users.assign(seen=pd.to_datetime(users.seen, unit="s"))]
    )


def latest_label_in_a_side_table(log, random):
    log = simulated(ROWS, users=1000)
    return split(
        log, join=[log[:PAST].groupby("user_id").y.last().rename("last_result").reset_index()]
    )


def outcome_named_like_a_user(log, random):
    stars = (2 + 2 * log.y + random.normal(size=ROWS)).round().clip(1, 5).astype(int)
    return split(
        log.drop(columns="user_id").assign(customer_satisfaction=stars),
        before={"customer_satisfaction": 3},
    )


def noisy_reason_code(log, random):
    reasons = (
        np.where(random.random(ROWS) < 0.25, random.integers(2, size=ROWS), log.y) * 10
        + log.item_id % 10
    )
    log = log.drop(columns="item_id").assign(resolution=[f"r{reason}" for reason in reasons])
    return split(log, before={"resolution": ""})


def side_table_of_the_training_events(log, random):
    log = log.assign(order_id=[f"o{row}" for row in range(ROWS)])
    shipments = log[["order_id"]].assign(days=3 + 2 * log.y + random.normal(0, 1.3, ROWS))
    return split(log, join=[shipments[:PAST]], has_test_file=True)


def one_label_for_each_user(log, random):
    return split(log.assign(y=random.integers(2, size=ROWS)[log.user_id]))


def one_label_for_each_order(log, random):
    orders = random.integers(2000, size=ROWS)
    return split(
        log.assign(order_id=orders, user_id=orders % 500, y=random.integers(2, size=2000)[orders])
    )


def end_that_is_finer_than_the_start(log, random):
    times = pd.to_datetime(log.ts, unit="s")
    ends = times.mask(log.y == 1, times + pd.Timedelta(days=2))
    return split(log.drop(columns="ts").assign(order_date=times.dt.floor("D"), closed_at=ends))


WITH_TIMES_OR_WITHOUT = [
    clean,
    play_time,
    status_set_for_some_positives,
    price_filled_in_only_on_a_sale,
    attribute_overwritten_for_a_few_positives,
    reason_code_with_many_values,
    user_totals_in_a_side_table,
    rounded_user_mean_in_the_log,
    item_mean_in_a_test_file_too,
    mean_by_a_third_key_in_a_test_file_too,
    mean_of_the_users_other_labels,
    label_of_the_users_next_row,
    side_table_of_the_positives,
    row_number_of_a_file_sorted_by_label,
    sorted_by_label,
    sorted_by_user_and_label,
    sorted_by_a_category_and_label,
    sorted_by_an_outcome,
    shuffled_copies,
    adjacent_copies,
    short_lived_users_and_moving_tastes,
    users_who_quit_after_a_bad_event,
    latest_label_in_a_side_table,
    outcome_named_like_a_user,
    noisy_reason_code,
    side_table_of_the_training_events,
    one_label_for_each_user,
    one_label_for_each_order,
]
ABOUT_TIME = [
    labels_that_overlap_between_snapshots,
    epochs_under_an_odd_name,
    times_with_blanks,
    date_of_the_users_last_event,
    end_that_is_finer_than_the_start,
]
QUESTIONS = {
    (labels_that_overlap_between_snapshots, True): "--delay",
    (times_with_blanks, True): "--time",
    (sorted_by_an_outcome, False): "--clock folds",
    (one_label_for_each_user, True): "one user_id .* --delay 90d",
    (one_label_for_each_user, False): "one user_id .* --delay 0",
    (one_label_for_each_order, True): "one order_id .* --delay 90d",
    (one_label_for_each_order, False): "one order_id .* --delay 0",
    (end_that_is_finer_than_the_start, True): "--time order_date",
}
CASES = [(way, has_times) for way in WITH_TIMES_OR_WITHOUT for has_times in (True, False)]
CASES += [(way, True) for way in ABOUT_TIME]


def overstatement(way, has_times, **flags):
    """Return the validation score's excess over that of later rows, and what the margins allow."""
    case = way(simulated(ROWS), np.random.default_rng(1))
    past, later = (
        rows if has_times else rows.drop(columns="ts") for rows in (case.past, case.later)
    )
    test = later.drop(columns="y") if case.has_test_file else None
    config = playhead.init(past, "y", join=case.join, test=test, **flags)
    run = playhead.train(config.model_copy(update={"threads": 1}))
    later = later.assign(
        **{name: value for name, value in case.before.items() if name not in config.data.outcomes}
    )
    predictions = run.replay(later) if config.validation.live else run.predict(later)
    users = later.get("user_id", later.index).to_numpy()
    in_use = interval("auc", Truth.of(later.y.to_numpy(), users), predictions.y.to_numpy())
    excess = run.metrics["validation"] - in_use.value
    allowed = np.hypot(run.metrics["validation_margin"], in_use.margin)
    return excess, allowed


def name(value):
    return getattr(value, "__name__", "times" if value else "no times")


@pytest.mark.parametrize(("way", "has_times"), CASES, ids=name)
def test_the_validation_score_holds_on_later_rows_or_init_asks(way, has_times):
    if flag := QUESTIONS.get((way, has_times)):
        with pytest.raises(InputError, match=flag):
            overstatement(way, has_times)
    else:
        excess, allowed = overstatement(way, has_times)
        assert excess <= allowed < 0.08


@pytest.mark.parametrize(
    ("way", "has_times", "flags"),
    [
        (status_set_for_some_positives, True, {"known": "all"}),
        (user_totals_in_a_side_table, False, {"known": "all"}),
        (mean_by_a_third_key_in_a_test_file_too, True, {"known": "rate"}),
        (sorted_by_user_and_label, False, {"clock": "order"}),
    ],
)
def test_the_audit_catches_a_leak_that_a_flag_lets_in(way, has_times, flags):
    excess, allowed = overstatement(way, has_times, **flags)
    assert excess > allowed


def test_once_told_the_delay_snapshots_validate_on_labels_that_do_not_overlap():
    excess, allowed = overstatement(labels_that_overlap_between_snapshots, True, delay="90d")
    assert excess <= allowed


def features(config):
    return {need.column for need in config.needs() if need.own_row}


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("items", [40, 300, 2000])
@pytest.mark.parametrize("in_side_table", [True, False])
def test_an_attribute_that_is_the_items_true_rate_stays_a_feature(has_times, items, in_side_table):
    random = np.random.default_rng(items)
    table = pd.DataFrame({"item_id": range(items), "quality": random.normal(0, 2, items)})
    table["grade"] = pd.cut(table.quality, 5, labels=list("abcde")).astype(str)
    log = simulated(PAST, items=items).merge(table)
    log["y"] = chances(log.quality.to_numpy(), random)
    log = log.drop(columns=["ts"] * (not has_times) + ["quality", "grade"] * in_side_table)
    config = playhead.init(log, "y", join=[table] * in_side_table)
    assert {"quality", "grade"} <= features(config)


def test_a_users_attribute_stays_where_every_user_rates_the_same_items():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user_id": np.repeat(range(600), 10), "item_id": np.tile(range(10), 600)})
    log["mood"] = random.normal(size=600)[log.user_id]
    log["y"] = 3 * log.item_id + log.mood + random.normal(size=len(log))
    assert "mood" in features(playhead.init(log.sample(frac=1, random_state=0), "y"))


def test_a_total_from_before_the_log_stays_a_feature():
    log = simulated(ROWS)
    earlier = log[:5000].groupby("user_id").y.agg(likes="sum", rate="mean").reset_index()
    assert {"likes", "rate"} <= features(playhead.init(log[5000:], "y", join=[earlier]))


@pytest.mark.parametrize("shown_by", ["--known", "--known all", "a test file"])
def test_a_context_that_is_shown_to_be_known_is_used_and_pays(shown_by):
    random = np.random.default_rng(1)
    log = simulated(ROWS).assign(discount=random.integers(30, size=ROWS))
    log["y"] = chances((log.discount.to_numpy() - 15) / 4, random)
    flags = {
        "--known": {"known": ["discount"]},
        "--known all": {"known": "all"},
        "a test file": {"test": log[PAST:].drop(columns="y")},
    }
    assert playhead.init(log[:PAST], "y").data.outcomes == ("discount",)
    assert (
        playhead.train(playhead.init(log[:PAST], "y", **flags[shown_by])).metrics["validation"]
        > 0.85
    )
