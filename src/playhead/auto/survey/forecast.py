"""What a survey needs for a forecast, whose log has no labels."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.hindsight import explained, in_bins
from playhead.auto.survey.known import (
    HINDSIGHT,
    LATER_DATE,
    MOST_CATEGORIES,
    NAMED,
    NOT_SHOWN,
    assign_outcomes,
)
from playhead.auto.survey.profile import Profile
from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.data.derive import inputs_of, sql_of
from playhead.data.joined import JoinedTable
from playhead.data.log import Facts
from playhead.data.settings import FRAME, Data
from playhead.data.tables import Table
from playhead.tasks.forecast_settings import Forecast

STAND_IN = "(value)"
"""The column that a survey takes for the target."""
FEWEST_USERS = 20
MOST_EXPLAINED = 0.6
"""No real attribute explains this much of who was active last."""
MOST_SEPARATION = 0.45
"""Two groups' mean ranks differ by 0.5 if all of one were active before all of the other."""


def with_stand_in(table: Table, forecast: Forecast, decimal: str | None) -> Table:
    """Add each event's value, so that the survey finds the columns that are totals of it.

    Where the file alone gives no value, noise stands in, which no column can be a total of.
    """
    values = pa.array(np.random.default_rng(0).random(len(table)))
    name = forecast.value_column
    if name and all(map(table.find, inputs_of(name, sql_of(name)))):
        data = Data(train=FRAME, derive={name: sql_of(name)}, decimal=decimal)
        values = JoinedTable(data, Facts(), table, []).cells(name, "--forecast").values
    arrow = table.arrow.append_column(STAND_IN, values)
    return replace(table, names=[*table.names, STAND_IN], arrow=arrow)


def settle_for_forecast(survey: Survey, forecast: Forecast) -> None:
    """Require users and times, and hold back the columns that tell who has left."""
    for role in ("user", "time"):
        if role not in survey.roles:
            raise InputError(f"--forecast needs a column for the {role}. Name it with --{role}.")
    assert survey.times is not None
    latest = np.full(survey.user_codes.max() + 1, np.iinfo(np.int64).min)
    np.maximum.at(latest, survey.user_codes, survey.times)
    last_rows = np.zeros(len(latest), np.int64)
    is_last = survey.times == latest[survey.user_codes]
    last_rows[survey.user_codes[is_last]] = np.flatnonzero(is_last)
    last_rows = last_rows[1:]  # without the blank user
    ranks = np.sort(survey.times[last_rows]).searchsorted(survey.times[last_rows]) / len(last_rows)

    for column in list(survey.columns):
        profile = column.profile
        if column.about != {"user"} or profile.kind == "date" or survey.choices.trusts(column.name):
            continue
        codes = profile.codes[last_rows]
        if profile.kind == "number":
            codes = in_bins(profile.numbers[codes])
        elif profile.distinct > MOST_CATEGORIES:
            continue
        if _tells_who_left(codes, ranks):
            survey.columns.remove(column)
            survey.held_back[column.name] = HINDSIGHT

    is_final = survey.times >= latest[survey.user_codes] - forecast.visit_gap()
    # Early events are hardly ever a user's last, so they would say nothing.
    middle = np.quantile(survey.times[last_rows], 0.5, method="lower")
    is_recent = (survey.user_codes > 0) & (survey.times >= middle)
    for profile in survey.free:
        is_doubtful = survey.held_back.get(profile.name) == NOT_SHOWN
        if is_doubtful and _waits_for_a_next_event(profile, is_recent, is_final):
            survey.held_back[profile.name] = HINDSIGHT

    # Every event is past when a forecast is made, so only hindsight makes a column an outcome.
    reasons = (HINDSIGHT, LATER_DATE, NAMED)
    survey.held_back = {name: why for name, why in survey.held_back.items() if why in reasons}
    survey.roles.pop("outcomes", None)
    assign_outcomes(survey)
    if survey.held_back:
        survey.reasons["outcomes"] += " A forecast gets no feature from them."


def _tells_who_left(codes: Array, ranks: Array) -> bool:
    """`ranks` say how late each user's last event was, from 0 to 1."""
    counts = np.bincount(codes)
    is_large = (counts >= FEWEST_USERS) & (len(codes) - counts >= FEWEST_USERS)
    if not is_large.any():
        return False
    totals = np.bincount(codes, ranks)[is_large]
    inside = totals / counts[is_large]
    outside = (ranks.sum() - totals) / (len(codes) - counts[is_large])
    return explained(codes, ranks) > MOST_EXPLAINED or (outside - inside).max() > MOST_SEPARATION


def _waits_for_a_next_event(profile: Profile, is_recent: Array, is_final: Array) -> bool:
    """Whether a value is common, but not in a user's last visit, so that it is written later."""
    codes = profile.codes if profile.distinct <= MOST_CATEGORIES else profile.codes > 0
    size = int(codes.max()) + 1
    final = np.bincount(codes[is_recent & is_final], minlength=size)
    others = np.bincount(codes[is_recent & ~is_final], minlength=size)
    expected = others * final.sum() / max(1, int(others.sum()))
    return bool(((expected >= FEWEST_USERS) & (final <= expected / 20)).any())
