"""A look at a user's files, before there is a config for them.

It finds which column plays which role, which columns are known before the event, and how side
tables join the log.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from playhead.auto.survey import forecast, further, joins, known, roles, timing
from playhead.auto.survey.findings import Choices, Described, Survey
from playhead.base.errors import InputError
from playhead.data.settings import FRAME, Data, TextFile
from playhead.data.sources import read_table
from playhead.data.tables import Table
from playhead.tasks.forecast_settings import Forecast

__all__ = ["Choices", "Described", "Survey", "survey", "survey_of"]


def survey(train: Any, test: Any, sides: Sequence[Any], choices: Choices, form: TextFile) -> Survey:
    """Find whatever the user has not chosen. Where no choice is safe, ask by raising InputError.

    `train`, `test` and `sides` are the sources of the log, of the test file, if any, and of the
    side tables. `form` says how the first two are written.
    """
    findings = _begin(read_table(train, form=form), None, choices)
    if not len(findings.train):
        raise InputError(f"{findings.train.source} has a header but no rows: it is empty.")
    if test is not None:
        findings.test = _read_test(test, choices, form)

    # Each step chooses among the columns that the steps before it have left without a role.
    roles.take_given(findings)
    roles.find_positive(findings)
    roles.find_test_id(findings)
    roles.find_user(findings)
    roles.find_item(findings)
    timing.find_time(findings)
    roles.find_event_id(findings)

    known.classify_log_columns(findings)
    tables = [
        read_table(source, what=f"the frame of join {number}")
        for number, source in enumerate(sides)
    ]
    joins.add_side_tables(findings, sides, tables)
    known.check_named_columns(findings)
    known.assign_outcomes(findings)
    if choices.forecast:
        forecast.settle_for_forecast(findings, choices.forecast)
    return findings


def _begin(train: Table, test: Table | None, choices: Choices) -> Survey:
    if choices.forecast:
        train = forecast.with_stand_in(train, choices.forecast, choices.decimal)
        choices = replace(choices, target=forecast.STAND_IN)
    return Survey(train, test, choices)


def _read_test(source: Any, choices: Choices, form: TextFile) -> Table:
    # Without a header, the file may lack the target and the outcomes. `Data` allows for that.
    data = Data(**dict(form), train=FRAME, target=choices.target, outcomes=choices.outcomes)
    return read_table(source, form=data)


def survey_of(data: Data, used: set[str], settings: Forecast | None) -> Survey:
    """Survey the files of a config, whose roles, outcomes and joins stand as they are.

    The columns that it has `used` as features count as known.
    """
    train = read_table(data.train, form=data)
    test = None if data.test is None else read_table(data.test, form=data)
    choices = Choices(
        target=data.target,
        user=data.user if data.has_users else (),
        item=data.item,
        time=data.time,
        positive=data.positive,
        known=used,
        outcomes=data.outcomes,
        decimal=data.decimal,
        forecast=settings,
    )
    findings = _begin(train, test, choices)
    roles.take_given(findings)
    for role in ("id", "weight", "task"):
        if value := getattr(data, role):
            findings.roles[role] = value
    known.classify_log_columns(findings)
    tables = [read_table(join.file, form=join) for join in data.joins]
    joins.add_side_tables(findings, data.joins, tables)
    if data.time:
        timing.read_times(findings, data.formats.get(data.time))
    if settings:
        forecast.settle_for_forecast(findings, settings)
    findings.logs = [further.survey_declared_log(findings, *log) for log in data.logs.items()]
    return findings
