"""Joins each side table to the log, and finds which of its columns are known before the event."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from playhead.auto.survey import known
from playhead.auto.survey.findings import Described, ExplainedJoin, Survey, profiles_of
from playhead.auto.survey.join_keys import Profiles, key_columns, possible_keys, propose_join
from playhead.auto.survey.profile import Profile
from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.data.joins import Side
from playhead.data.settings import Join
from playhead.data.tables import Table, loose


def add_side_tables(survey: Survey, sides: Sequence[Any], tables: list[Table]) -> None:
    """Record the join of each of the `tables`, and classify its columns.

    `sides` are the tables' sources, or a config's joins of them.
    """
    survey.side_tables = tables
    tests = known.HindsightTests(survey)
    for number, (given, table) in enumerate(zip(sides, tables, strict=True)):
        log_keys = possible_keys(survey)  # an earlier side table may have added some
        side_profiles = profiles_of(table, survey.choices.decimal)
        if isinstance(given, Join):
            join = given
        else:
            join = propose_join(survey, given, table, log_keys, side_profiles)

        # A config may join on derived columns, or as of a time, which the survey does not have.
        has_keys = all(name in log_keys for name in join.by)
        if not has_keys or (join.as_of and survey.times is None):
            continue

        join = _with_unique_name(join, number, [earlier.join for earlier in survey.joins])
        side = Side(join, number, table)
        link = side.link(key_columns(join, log_keys), survey.times if join.as_of else None)
        survey.joins.append(ExplainedJoin(join, _explain(side, link)))
        _classify_columns(survey, tests, side, side_profiles, link)


def _with_unique_name(join: Join, number: int, earlier: list[Join]) -> Join:
    """Rename a join if an earlier one has its name, as `shop.user` and `shop.item` would."""
    taken = {other.label(other_number) for other_number, other in enumerate(earlier)}
    name = join.label(number)
    if name not in taken:
        return join
    if isinstance(join.file, Path):
        name = join.file.name.replace(".", "_")
    while name in taken:
        name = f"{name}_{number}"
    return join.model_copy(update={"name": name})


def _matched_share(side: Side, link: Array) -> float:
    """Return the share of the rows that have a match. The others link to just past the table."""
    return float(np.mean(link < len(side.table)))


def _explain(side: Side, link: Array) -> str:
    """Return the config's comment on a join. Raise InputError if it has only later rows to give."""
    share = _matched_share(side, link)
    matches = f"{share:.1%} of the log's rows find a match."
    date = side.join.as_of
    if not date:
        return matches
    if not share:
        raise InputError(
            f"{side.table.source} is dated by {date}, and none of its rows comes before the row of "
            "the log that it belongs to. Joining it would leak the future, so leave out this "
            "--join."
        )
    return f"{matches} Each gets the latest version from before its time, by {date}."


def _classify_columns(
    survey: Survey, tests: known.HindsightTests, side: Side, side_profiles: Profiles, link: Array
) -> None:
    """Record each column of a side table, but for its keys, as known, held back or left out."""
    join = side.join
    choices = survey.choices
    about = _owners_of_key(survey, join)
    totals = tests.totals_by(_key_codes(survey, join, link))
    is_about_events = survey.roles.get("id") in join.by
    may_be_filled_later = is_about_events and not _covers_test_rows(survey, side, link)

    def why_held_back(profile: Profile) -> str | None:
        if choices.calls_outcome(profile.name):
            return known.NAMED
        if any(name in survey.held_back for name in join.by):
            return known.BY_OUTCOME
        if choices.trusts(profile.name) or profile.kind == "constant":
            return None
        if may_be_filled_later:
            return known.NOT_SHOWN
        return tests.why_not_an_attribute(profile, totals)

    for name, side_profile in side_profiles.items():
        if name in join.by.values():
            continue
        joined = _join_profile(survey, side, side_profile, link)
        if side_profile.counts_up and not choices.calls_known(joined.name):
            survey.left_out[joined.name] = known.ROW_NUMBERS
        elif reason := why_held_back(joined):
            survey.held_back[joined.name] = reason
        else:
            known.require_readable(survey, side.table, side_profile)
            known.add_known(survey, Described(joined, about, side.name), table_rows=len(side.table))


def _join_profile(survey: Survey, side: Side, profile: Profile, link: Array) -> Profile:
    """Return a side table's column with a code for each row of the log, and a name of its own."""
    name = profile.name
    tables = [survey.train, *survey.side_tables]
    tables_with_name = sum(loose(name) in map(loose, table.names) for table in tables)
    if tables_with_name > 1:
        name = f"{side.name}.{name}"
    codes_and_blank = np.append(profile.codes, 0)
    return replace(profile, name=name, codes=codes_and_blank[link])


def _key_codes(survey: Survey, join: Join, link: Array) -> Array:
    """Return a code for each row's key or, with `as_of`, for its version of the key.

    The link alone would make one key of all those that the side table lacks.
    """
    if join.as_of:
        return link
    names = list(join.by)
    if len(names) == 1 and names[0] in survey.profiles:
        return survey.profiles[names[0]].codes
    log_keys = possible_keys(survey)
    columns = np.column_stack([log_keys[name].codes for name in names])
    _, codes = np.unique(columns, axis=0, return_inverse=True)
    return codes


def _covers_test_rows(survey: Survey, side: Side, link: Array) -> bool:
    """Return whether a table about single events has the test file's events too.

    That shows that it is filled before the event.
    """
    if survey.test is None or side.join.as_of or not all(map(survey.in_test, side.join.by)):
        return False
    test_link = side.link([survey.test.cells(name).values for name in side.join.by])
    return _matched_share(side, test_link) > _matched_share(side, link) / 2


def _owners_of_key(survey: Survey, join: Join) -> frozenset[str]:
    """Return those of `user` and `item` that the columns of a join's key are, or describe."""
    owners = {column.name: column.about for column in survey.columns}
    for name in survey.roles.get("user", []):
        owners[name] = frozenset(["user"])
    if "item" in survey.roles:
        owners[survey.roles["item"]] = frozenset(["item"])
    return frozenset(owner for name in join.by for owner in owners.get(name, ()))
