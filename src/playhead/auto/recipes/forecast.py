"""The default recipe for a forecast: recency, frequency and value, and buy-till-you-die."""

import numpy as np

from playhead.auto.recipes.auto_logs import log_candidates, own_candidates
from playhead.auto.recipes.context import Candidate, RecipeContext
from playhead.auto.recipes.screening import add_the_best
from playhead.auto.survey.profile import Profile
from playhead.base.settings import UNITS, as_duration, longest_unit, nanoseconds
from playhead.tasks.forecast_settings import Forecast

HALF_LIVES = (0.25, 1, 3, 10)
"""In horizons."""
LONGEST_HALF_LIFE = 3650 * UNITS["d"]
TREES = {"num_leaves": 8, "learning_rate": 0.08}
NET = {"epochs": 3}
"""With longer training, a net learns to tell the cut-offs apart."""


def auto_forecast(context: RecipeContext) -> None:
    """Write the default features and models."""
    forecast = context.forecast
    assert forecast
    add = context.add_feature
    of_user = {column.name for column in context.survey.columns if column.about == {"user"}}
    attributes = [name for name in context.plain_columns() if name in of_user]
    add("What is known of the user.", "columns", names=attributes)
    dates = [name for name in context.names_of_kind("date") if name in of_user]
    add("Days since each date.", "age", names=dates)

    horizon = nanoseconds(forecast.horizon)
    visits = {"keys": [context.user], "gap": _rounded(forecast.visit_gap())}
    counted = visits | _counted_events(context, forecast)
    half_lives = [_rounded(min(LONGEST_HALF_LIFE, int(horizon * times))) for times in HALF_LIVES]
    half_lives = list(dict.fromkeys(half_lives))
    reason = "Recency, frequency and value. The events of a visit, like a receipt's, count as one."
    add(reason, "visits", **counted, half_life=half_lives)
    reason = "What buy-till-you-die models (BG/NBD and Gamma-Gamma) expect."
    add(reason, "btyd", **counted, horizon=forecast.horizon)
    if forecast.how in ("mean", "max"):
        statistics = {name: value for name, value in counted.items() if name != "gap"}
        add("The values so far.", "aggregate", **statistics, how=["mean", "median", "max"])

    of_logs = list(log_candidates(context))
    for log in context.survey.logs:
        if "user" in log.survey.roles:
            entry = {"kind": "visits", "name": log.name, "log": log.name, **visits}
            of_logs.append(Candidate(f"Visits in {log.name}.", [entry | {"half_life": half_lives}]))
    add_the_best(context, of_logs, own_candidates(context, _columns_of_events(context, of_user)))
    _add_models(context, forecast)


def _counted_events(context: RecipeContext, forecast: Forecast) -> dict[str, str]:
    """Return the settings with which a statistic follows the events that the forecast counts."""
    settings = {"log": forecast.log, "where": forecast.where}
    if forecast.sql and not forecast.log:
        settings["of"] = context.survey.train.find(forecast.sql)
        if not settings["of"]:
            settings["of"] = "event_value"
            reason = "What the forecast is of."
            context.document.put(["data", "derive", "event_value"], forecast.sql, reason)
    return {name: value for name, value in settings.items() if value}


def _columns_of_events(context: RecipeContext, of_user: set[str]) -> list[Profile]:
    """Return the columns that describe an event or its item. Here they are all history."""
    survey = context.survey
    unusable = {*survey.held_back, *survey.left_out, *of_user}
    columns = [survey.profiles[name] for name in context.items] + survey.free
    columns += [column.profile for column in survey.columns if column.table]
    return [profile for profile in columns if profile.name not in unusable]


def _add_models(context: RecipeContext, forecast: Forecast) -> None:
    add = context.add_model
    if forecast.how in ("sum", "count") and _are_amounts(context, forecast):
        start = {"offset": "btyd.value"}
        reason = "Trees that start from the buy-till-you-die estimate, and learn where it errs."
        params = TREES | {"tweedie_variance_power": 1.1}
        add(reason, "lightgbm", **start, params=params)
        reason = "Smoother trees and the estimate itself, which steady them where a few spend most."
        smoother = params | {"extra_trees": True}
        add(reason, "lightgbm", name="smoother", **start, trees=100, params=smoother)
        add("", "constant", name="estimate", **start)
    else:
        add("Trees, added until they stop helping.", "lightgbm", params=TREES)
        add("A small net, which errs differently.", "net", **NET)


def _are_amounts(context: RecipeContext, forecast: Forecast) -> bool:
    """Return whether the values are positive, refunds aside, and not like gains and losses."""
    labels = context.survey.labels
    return not forecast.sql or np.nansum(labels) > np.nansum(np.abs(labels)) / 2


def _rounded(length: int) -> str:
    """Return a length in whole days, hours, minutes or seconds."""
    return as_duration(length - length % longest_unit(length))
