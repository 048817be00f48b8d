"""The forecast task: its labels, its cut-offs, its promises, and all that a run of it can do."""

import logging
import re

import duckdb
import numpy as np
import pandas as pd
import pytest
from conftest import cli
from scipy.special import hyp2f1

import playhead
from playhead import InputError
from playhead.datasets.shop import simulate_orders
from playhead.features.statistics import buy_till_you_die as btyd
from playhead.inspection.forecast_charts import lift_by_decile

DAY = pd.Timedelta("1D")
FEATURES = [
    {"kind": "visits", "keys": ["customer_id"], "of": "amount", "half_life": "30d"},
    {"kind": "aggregate", "keys": ["customer_id"], "of": "amount", "how": "sum", "span": "60d"},
    {"kind": "count", "keys": ["product_id"]},
]
BTYD = {"kind": "btyd", "keys": ["customer_id"], "of": "amount", "horizon": "60d"}
TREES = {"kind": "lightgbm", "trees": 15}


@pytest.fixture(scope="module")
def orders():
    """With refunds, blank customers and blank amounts."""
    frame = simulate_orders(12_000, 800)
    draws = np.random.default_rng(0).random(len(frame))
    frame["customer_id"] = frame["customer_id"].astype("Int64").mask(draws < 0.05)
    return frame.assign(amount=frame["amount"].mask(draws > 0.98))


def config_for(
    orders, value="sum(amount)", features=FEATURES, data=None, sections=None, **forecast
):
    return {
        "data": {"train": orders, "user": "customer_id", "time": "ordered_at", **(data or {})},
        "forecast": {"value": value, "horizon": "60d", **forecast},
        "features": features,
        "models": [TREES],
        "threads": 1,
        **(sections or {}),
    }


@pytest.fixture(scope="module")
def run(orders):
    models = [TREES | {"offset": "btyd.value"}, {"kind": "constant", "offset": "btyd.value"}]
    sections = {"models": models, "validation": {"kind": "cut", "periods": 2}}
    return playhead.train(config_for(orders, features=[*FEATURES, BTYD], sections=sections))


def labels_by_sql(orders, cutoffs, label, where="true", since="'2000-01-01'", counted=None):
    query = f"""
        WITH asked AS (
            SELECT DISTINCT customer_id, cutoff FROM orders, cutoffs
            WHERE customer_id IS NOT NULL AND ordered_at < cutoff AND ordered_at >= {since}
        )
        SELECT q.customer_id, cutoff, {label} AS label FROM asked q LEFT JOIN counted e
            ON e.customer_id = q.customer_id AND {where}
            AND ordered_at >= cutoff AND ordered_at < cutoff + INTERVAL 60 DAY
        GROUP BY ALL HAVING label IS NOT NULL ORDER BY cutoff, q.customer_id
    """
    database = duckdb.connect().register("orders", orders)
    database.register("counted", orders if counted is None else counted)
    database.register("cutoffs", pd.DataFrame({"cutoff": cutoffs.unique()}))
    return database.execute(query).df()


def assert_same_queries(found, expected):
    np.testing.assert_array_equal(found["customer_id"], expected["customer_id"])
    np.testing.assert_allclose(found["label"], expected["label"].astype(float), atol=1e-9)


@pytest.mark.parametrize(
    ("value", "label"),
    [
        ("any", "count(ordered_at) > 0"),
        ("none", "count(ordered_at) = 0"),
        ("count", "count(ordered_at)"),
        ("sum(2 * amount)", "coalesce(sum(2 * amount), 0)"),
        ("mean(amount)", "avg(amount)"),
        ("MAX (amount)", "max(amount)"),
    ],
)
def test_the_queries_and_their_labels_are_those_of_plain_sql(orders, value, label):
    orders = orders.assign(ordered_at=orders["ordered_at"].dt.floor("D"))  # some on the very edges
    found = playhead.featurize(config_for(orders, value))
    assert_same_queries(found, labels_by_sql(orders, found["cutoff"], label))
    assert found["cutoff"].max() + 60 * DAY == orders["ordered_at"].max() + DAY


def test_where_log_and_active_choose_the_events_and_the_users(orders):
    returns = simulate_orders(6000, 900, seed=1)
    data = {"logs": {"returns": {"file": returns}}}
    settings = {"log": "returns", "where": "product_id < 100", "active": "90d"}
    found = playhead.featurize(config_for(orders, data=data, **settings))
    expected = labels_by_sql(
        orders,
        found["cutoff"],
        "coalesce(sum(amount), 0)",
        where="product_id < 100",
        since="cutoff - INTERVAL 90 DAY",
        counted=returns,
    )
    assert_same_queries(found, expected)


def test_no_training_label_reaches_into_validation_or_past_the_log(run, orders):
    train, validation = (frame.index.get_level_values("cutoff") for frame in run.frames())
    assert train.nunique() == 6
    assert train.max() + 60 * DAY <= validation.min() == validation.max()
    assert 0 * DAY <= orders["ordered_at"].max() - (validation.max() + 60 * DAY) < DAY


def test_changing_any_event_at_or_after_a_cutoff_changes_none_of_its_features(orders):
    config = config_for(orders, features=[*FEATURES, BTYD])
    before = playhead.featurize(config)
    cutoff = before["cutoff"].unique()[3]
    is_later = orders["ordered_at"] >= cutoff
    changed = orders.copy()
    changed.loc[is_later, "amount"] *= 3
    changed.loc[is_later, "customer_id"] = changed["customer_id"][is_later].to_numpy()[::-1]
    changed.loc[is_later.idxmax(), "ordered_at"] = cutoff
    after = playhead.featurize(config, train=changed)

    def up_to(frame, last):
        return frame[frame["cutoff"] <= last].drop(columns="label")

    pd.testing.assert_frame_equal(up_to(after, cutoff), up_to(before, cutoff))
    assert not up_to(after, cutoff + 30 * DAY).equals(up_to(before, cutoff + 30 * DAY))


def test_a_forecast_has_the_features_that_training_had_at_that_cutoff(run):
    validation = run.frames().validation
    cutoff = validation.index[0][1]
    found = playhead.pipelines.forecasting.ask(run, at=cutoff).features.frame()
    np.testing.assert_allclose(found, validation.drop(columns="label"), rtol=1e-4)


def test_visits_are_those_of_a_slow_twin(orders):
    found = playhead.featurize(config_for(orders, features=FEATURES[:1]), test=True).head(60)
    for customer, cutoff, *features in found.itertuples(index=False):
        own = orders[orders["customer_id"] == customer]
        days = (own["ordered_at"] - cutoff) / DAY
        visits = own.assign(days=days).groupby((days.diff() > 1 / 48).cumsum())
        starts = visits["days"].min()
        totals = visits["amount"].sum()
        gaps = starts.diff().dropna()
        weights = 2 ** (starts / 30)
        observed = 30 / np.log(2) * (1 - 2 ** ((days.min() - 1 / 48) / 30))
        irregularity = gaps.std(ddof=0) / gaps.mean() if len(gaps) > 1 else np.nan
        expected = [len(starts), -days.min(), -days.max(), gaps.mean(), irregularity]
        expected += [-days.max() / gaps.mean(), totals.mean(), totals.iloc[-1]]
        expected += [weights.sum() / observed, weights @ totals / observed]
        np.testing.assert_allclose(features, expected, rtol=1e-4, atol=1e-6)


def test_bg_nbd_recovers_planted_parameters_and_agrees_with_its_closed_form():
    random = np.random.default_rng(0)
    r, alpha, a, b = planted = np.array([0.8, 1.5, 1.6, 5.0])
    size = 20_000
    ages = random.uniform(3, 9, size)
    times = np.cumsum(random.exponential(size=(size, 80)), axis=1)
    times /= random.gamma(r, 1 / alpha, size)[:, None]
    x = np.minimum((times < ages[:, None]).sum(axis=1), random.geometric(random.beta(a, b, size)))
    lifetimes = np.where(x > 0, times[np.arange(size), x - 1], 0)
    customers = btyd.Customers(x.astype(float), lifetimes, ages, np.ones(size))
    # Of a and b, a log tells little but the mean chance of dropping out.
    *of_rate, found_a, found_b = btyd.fit_visits(customers)
    found = [*of_rate, found_a / (found_a + found_b)]
    np.testing.assert_allclose(found, [r, alpha, a / (a + b)], rtol=0.07)

    alive, _, visits = btyd.expected_visits(planted, customers)
    z = 1 / (alpha + ages + 1)
    unmade = (1 - z) ** (r + x) * hyp2f1(r + x, b + x, a + b + x - 1, z)
    np.testing.assert_allclose(visits, alive * (a + b + x - 1) / (a - 1) * (1 - unmade), rtol=0.02)


def test_gamma_gamma_draws_a_rare_buyer_to_the_mean_and_beats_their_own_mean():
    random = np.random.default_rng(0)
    truth = 200 / random.gamma(5, size=5000)
    visits = random.integers(1, 8, 5000)
    means = truth * random.gamma(2 * visits) / (2 * visits)
    customers = btyd.Customers(visits - 1.0, means, means, means)
    expected = btyd.expected_values(customers, customers)
    assert expected.mean() == pytest.approx(truth.mean(), rel=0.03)
    assert np.abs(expected - truth).mean() < 0.9 * np.abs(means - truth).mean()


def test_amounts_add_up_and_their_intervals_cover_most_users_with_an_event(run, orders):
    found = run.metrics["forecast"]
    assert found["totals"][-1]["predicted"] == pytest.approx(found["totals"][-1]["actual"], rel=0.2)
    assert 0.7 < found["coverage"] < 0.9
    assert len(run.metrics["backtest"]["scores"]) == 2
    assert list(run.predictions) == ["customer_id", "forecast", "low", "high"]
    assert set(run.predictions["customer_id"]) == set(orders["customer_id"].dropna())
    assert (run.predictions["low"] <= run.predictions["high"]).all()


def test_a_saved_run_forecasts_as_it_did_and_takes_newer_events_once(run, orders, tmp_path):
    run.save(tmp_path / "run")
    pd.testing.assert_frame_equal(playhead.forecast(tmp_path / "run"), run.predictions)
    # Two equal lines of one receipt are two events, and the same receipt again is none.
    receipt = orders.tail(1).assign(customer_id=9999, amount=5.0)
    receipt = pd.concat([receipt, receipt]).assign(ordered_at=orders["ordered_at"].max() + DAY)
    newer = playhead.observe(tmp_path / "run", receipt).observe(pd.concat([orders[-99:], receipt]))
    assert len(newer.log) == len(orders) + 2
    table = newer.forecast()
    assert table["customer_id"].iloc[-1] == 9999
    warm = run.warm()
    warm.observe(receipt)
    expected = table[table["customer_id"].isin([7, 9999])].reset_index(drop=True)
    pd.testing.assert_frame_equal(warm.forecast(users=[9999, 7, "nobody"]), expected)


def test_a_cutoff_that_the_models_have_seen_or_far_past_the_log_gets_a_warning(run, orders, caplog):
    with caplog.at_level(logging.WARNING, "playhead"):
        run.forecast()
        assert not caplog.text
        earlier = run.forecast(at="2025-01-01")
        run.forecast(at="2026-06-01")
    assert len(earlier) == orders["customer_id"][orders["ordered_at"] < "2025-01-01"].nunique()
    assert "would be too high" in caplog.text
    assert "silent since" in caplog.text


def test_the_leaderboard_the_report_and_explain_work_for_users(run):
    answers = run.predictions[["customer_id"]].assign(spend=run.predictions["forecast"])[::-1]
    board = playhead.leaderboard(run, answers=answers).set_index("run")
    assert board["test"].iloc[0] == 0
    assert (board.loc[["(last period)", "(constant)"], "behind"] > 0).all()
    page = playhead.report(run)
    for words in ("Lift by decile", "Totals by cut-off", "80% intervals cover", "in the next 60d"):
        assert words in page
    assert "(no target)</code>" not in page
    assert playhead.importance(run, methods=["shap"])["feature"][0] == "btyd.value"
    expected = run.predictions.set_index("customer_id")["forecast"][7]
    assert run.explain(7)["contribution"].sum() == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match="Use `forecast`"):
        run.predict(answers)


def test_lift_does_not_depend_on_the_order_of_equal_predictions():
    rows = pd.DataFrame({"label": [1] * 5 + [0] * 15, "prediction": [1] * 10 + [0] * 10})
    assert list(lift_by_decile(rows, "prediction").y) == [2] * 5 + [0] * 5


def test_a_log_that_is_too_short_is_refused_with_a_horizon_that_works(orders):
    with pytest.raises(InputError, match="too short") as refusal:
        playhead.train(config_for(orders, horizon="400d"))
    days = int(re.search(r"bear is (\d+)d", str(refusal.value))[1])
    assert playhead.train(config_for(orders, horizon=f"{days}d")).metrics["train_rows"] > 0
    with pytest.raises(InputError, match="too short"):
        playhead.train(config_for(orders, horizon=f"{days + 1}d"))


def test_users_without_an_estimate_to_start_from_get_the_level_of_their_like(orders):
    where = {"where": "product_id > 450"}
    sections = {"models": [{"kind": "constant", "offset": "btyd.value"}]}
    run = playhead.train(config_for(orders, features=[BTYD | where], sections=sections, **where))
    is_blank = run.frames().validation["btyd.value"].isna().to_numpy()
    rows = run.results.validation[is_blank]
    assert 0.4 < rows["prediction"].mean() / rows["label"].mean() < 2.5


def test_a_sparse_log_of_counted_events_has_not_ended_in_one_of_its_pauses(orders):
    data = {"logs": {"claims": {"file": orders.dropna()[::400]}}}
    found = playhead.featurize(config_for(orders, "any", data=data, log="claims"))
    assert found["cutoff"].max() + 60 * DAY == orders["ordered_at"].max().floor("D")


@pytest.mark.parametrize("date", ["2026-02-15", "2052-01-01"])
def test_one_event_dated_far_ahead_is_named(run, orders, date):
    stray = orders.tail(1).assign(ordered_at=pd.Timestamp(date))
    with pytest.raises(InputError, match=f"a few as late as {date}"):
        playhead.train(config_for(pd.concat([orders, stray])))
    with pytest.raises(InputError, match=f"a few as late as {date}"):
        run.observe(stray).forecast()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"value": "total"}, "forecast.value: should be any"),
        ({"value": "sum(amount) - sum(1)"}, "forecast.value: should be any"),
        ({"value": "sum(price)"}, "no column 'price'"),
        ({"value": "any", "where": "amount > 1e9"}, "the label is always 0"),
        ({"data": {"target": "amount"}}, "makes its own labels"),
        ({"features": [{"kind": "target_mean", "keys": ["product_id"]}]}, "Name a column in `of`"),
        ({"sections": {"validation": "random"}}, "its last whole horizon"),
        ({"sections": {"models": [TREES | {"offset": "guess"}]}}, r"models\[0\].offset"),
    ],
)
def test_a_mistake_is_named(orders, change, message):
    with pytest.raises(InputError, match=message):
        playhead.train(config_for(orders, **change))


def test_init_holds_back_the_columns_that_know_of_later_events(orders):
    by_customer = orders.groupby("customer_id")
    last = by_customer["ordered_at"].max()
    customers = pd.DataFrame(
        {
            "lifetime_value": by_customer["amount"].sum(),
            "last_order": last,
            "status": np.where(last > last.max() - 120 * DAY, "active", "lapsed"),
            "segment": np.random.default_rng(0).choice(["a", "b", "c"], len(last)),
        }
    )
    came_back = by_customer["ordered_at"].transform("max") > orders["ordered_at"]
    draws = np.random.default_rng(0).integers(2, size=len(orders))
    orders = orders.assign(reordered=came_back * draws, gift=draws)
    config = playhead.init(orders, forecast="sum(amount)", horizon="60d", join=[customers])
    assert set(config.data.outcomes) == {"lifetime_value", "last_order", "status", "reordered"}
    assert config.features[0].names == ("segment",)
    assert "reordered" not in str(config.features)


def test_from_a_file_to_churn_by_the_command_line(orders, tmp_path):
    orders.to_csv(tmp_path / "orders.csv", index=False)
    for command in (
        "init orders.csv --forecast none --horizon 60d --out churn.yaml",
        "train churn.yaml --out run",
        "forecast run --out churn.csv",
    ):
        assert (done := cli(*command.split(), cwd=tmp_path)).returncode == 0, done.stderr
    assert (tmp_path / "churn.csv").read_text() == (tmp_path / "run/predictions.csv").read_text()
    run = playhead.load(tmp_path / "run")
    assert list(run.predictions) == ["customer_id", "forecast"]
    assert run.metrics["validation"] > run.metrics["baselines"]["last period"]["validation"]["auc"]
    assert run.metrics["scores"]["validation"]["calibration_error"] < 0.08


def test_search_chooses_on_an_earlier_cutoff_and_finds_the_recipe(orders):
    config = config_for(orders, "any", features=[{"kind": "count", "keys": ["product_id"]}])
    table = playhead.search(config, minutes=0.25)
    assert table["kept"][0]
    assert "btyd" in table.attrs["config"]
