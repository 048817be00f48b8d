"""A look at a user's files: which column plays which role, which are known beforehand, and how side tables join."""

from collections.abc import Sequence
from typing import Any

from playhead.auto.survey import joins, known, roles, timing
from playhead.auto.survey.findings import Choices, Described, Survey
from playhead.base.errors import InputError
from playhead.data.settings import FRAME, Data, TextFile
from playhead.data.sources import read_table

__all__ = ["Choices", "Described", "Survey", "survey", "survey_of"]


def survey(train: Any, test: Any, sides: Sequence[Any], choices: Choices, form: TextFile) -> Survey:
    """Find whatever the user has not chosen. Where no choice is safe, ask by raising InputError."""
    found = Survey(read_table(train, form=form), None, choices)
    if not len(found.train):
        raise InputError(f"{found.train.source} has a header but no rows: it is empty.")
    if (
        test is not None
    ):  # without a header it may lack the target and the outcomes, as `Data` knows
        roles_given = {"train": FRAME, "target": choices.target, "outcomes": choices.outcomes}
        found.test = read_table(test, form=Data(**dict(form), **roles_given))
    roles.take_given(found)
    roles.find_positive(found)
    roles.find_test_id(found)
    roles.find_user(found)
    roles.find_item(found)
    timing.find_time(found)
    roles.find_event_id(found)
    known.sort_own_columns(found)
    tables = [
        read_table(source, what=f"the frame of join {number}")
        for number, source in enumerate(sides)
    ]
    joins.add_side_tables(found, sides, tables)
    known.finish(found)
    return found


def survey_of(data: Data, used: set[str]) -> Survey:
    """For a config, whose roles, outcomes and joins stand. The columns that it has `used` as features are known."""
    train = read_table(data.train, form=data)
    test = None if data.test is None else read_table(data.test, form=data)
    user = data.user if data.has_users else ()
    choices = Choices(
        data.target,
        user,
        data.item,
        data.time,
        positive=data.positive,
        known=used,
        outcomes=data.outcomes,
        decimal=data.decimal,
    )
    found = Survey(train, test, choices)
    roles.take_given(found)
    found.roles |= {
        role: name for role in ("id", "weight", "task") if (name := getattr(data, role))
    }
    known.sort_own_columns(found)
    tables = [read_table(join.file, form=join) for join in data.joins]
    joins.add_side_tables(found, data.joins, tables)
    return found
