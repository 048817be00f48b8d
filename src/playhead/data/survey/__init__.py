"""A look at a user's files: which column plays which role, which are known beforehand, and how side tables join."""

from collections.abc import Sequence
from typing import Any

from playhead.base.errors import InputError
from playhead.data.settings import Data
from playhead.data.sources import read_table
from playhead.data.survey import joins, known, roles, timing
from playhead.data.survey.findings import Choices, Described, Survey

__all__ = ["Choices", "Described", "Survey", "survey", "survey_of"]


def survey(train: Any, test: Any, sides: Sequence[Any], choices: Choices) -> Survey:
    """Find whatever the user has not chosen. Where no choice is safe, ask by raising InputError."""
    found = Survey(read_table(train), None if test is None else read_table(test), choices)
    if not len(found.train):
        raise InputError(f"{found.train.source} has a header but no rows: it is empty.")
    roles.take_given(found)
    roles.find_positive(found)
    roles.find_test_id(found)
    roles.find_user(found)
    roles.find_item(found)
    timing.find_time(found)
    roles.find_event_id(found)
    known.sort_own_columns(found)
    tables = [read_table(source, what=f"the frame of join {number}") for number, source in enumerate(sides)]
    joins.add_side_tables(found, sides, tables)
    known.finish(found)
    return found


def survey_of(data: Data, used: set[str]) -> Survey:
    """For a config, whose roles, outcomes and joins stand. The columns that it has `used` as features are known."""
    train = read_table(data.train, headers=data.headers)
    test = None if data.test is None else read_table(data.test, headers=data.headers)
    choices = Choices(
        data.target, data.user, data.item, data.time, positive=data.positive, known=used, outcomes=data.outcomes
    )
    found = Survey(train, test, choices)
    roles.take_given(found)
    found.roles |= {role: name for role in ("id", "weight", "task") if (name := getattr(data, role))}
    known.sort_own_columns(found)
    tables = [read_table(join.file, headers=[join.columns] if join.columns else []) for join in data.joins]
    joins.add_side_tables(found, data.joins, tables)
    return found
