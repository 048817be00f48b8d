"""Finds the columns by which a side table joins the log, and whether it joins as of a date."""

import itertools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.profile import Profile, is_called, named
from playhead.auto.survey.timing import PLAIN_NAMES
from playhead.base.errors import InputError
from playhead.base.settings import SECOND
from playhead.data.ids import spell_rows
from playhead.data.joins import Side
from playhead.data.settings import Join
from playhead.data.tables import Table, loose

VERSION_WORDS = "as|effective|from|modified|snapshot|start|updated|valid|version"
NEARLY_ALL = 0.9
MOST_SHARED_COLUMNS = 8
"""Combinations of only so many of the columns that both tables have are tried as keys."""

Profiles = dict[str, Profile]
By = dict[str, str]
"""A join's `by`: for each column of the log's key, its name in the side table."""


def possible_keys(survey: Survey) -> Profiles:
    """Return the columns that a side table could be joined on, the most likely first.

    Those are the user and the item, then the known columns, then the row's id and the other ids.
    """
    owner_names = [*survey.roles.get("user", []), survey.roles.get("item")]
    keys = [survey.profiles[name] for name in owner_names if name]
    keys += [column.profile for column in survey.columns]
    for name in (survey.roles.get("id"), *survey.held_back, *survey.left_out):
        if name in survey.profiles and survey.profiles[name].kind == "id":
            keys.append(survey.profiles[name])
    return {profile.name: profile for profile in keys}


def key_columns(join: Join, log_keys: Profiles) -> list[pa.Array]:
    """Return the log's values in each column of a join's key."""
    return [log_keys[name].values.labels.take(log_keys[name].codes) for name in join.by]


def propose_join(
    survey: Survey, source: Any, table: Table, log_keys: Profiles, side_profiles: Profiles
) -> Join:
    """Return the join for a side table, or raise InputError if none is safe.

    The `table` was read from `source`, and `log_keys` are as `possible_keys` returns them.
    """
    date = _find_date(side_profiles)
    by = (
        _by_shared_names(log_keys, table, date)
        or _by_table_name(log_keys, source, table)
        or _by_shared_values(log_keys, side_profiles, date)
    )
    _require_header(table, by)
    if not by:
        raise InputError(
            f"{table.source} shares no id with {survey.train.source}. Add it to data.joins by "
            "hand, with `by`."
        )
    join = Join(file=source, by=by)
    if date is not None and _needs_as_of(survey, join, table, date, log_keys):
        return Join(file=source, by=by, as_of=date.name)
    return join


def _find_date(side_profiles: Profiles) -> Profile | None:
    """Return a column of dates without blanks, if possible one that is named like a version's."""
    dates = [
        profile
        for profile in side_profiles.values()
        if profile.kind == "date" and profile.codes.all()
    ]
    return max(dates, key=_is_named_like_version, default=None)


def _is_named_like_version(date: Profile) -> bool:
    """Return whether a date says when its row became true, unlike that of a birth or a release."""
    if named(date.name, "to|until|end"):
        return False
    return is_called(date.name, PLAIN_NAMES) or named(date.name, VERSION_WORDS)


def _require_header(table: Table, by: By) -> None:
    """Raise InputError if a text file's key, or else its first column, is named by a number."""
    if not table.lines:
        return
    name = next(iter(by.values()), table.names[0])
    if re.fullmatch(r"-?[\d.]+", name):
        raise InputError(
            f"{table.source}: its first line looks like a row, with {name} as a name. Give the "
            "file a header, or add it to data.joins by hand, with `columns` and `by`."
        )


def _needs_as_of(
    survey: Survey, join: Join, table: Table, date: Profile, log_keys: Profiles
) -> bool:
    """Return whether keys have several dated rows, or rows that became true after their events."""
    side_keys, _ = spell_rows([table.cells(name).values for name in join.by.values()])
    dated_keys = side_keys.astype(np.int64) * len(date.values) + date.codes
    has_versions = len(np.unique(dated_keys)) > 1.02 * len(np.unique(side_keys))
    if survey.times is None:
        if has_versions:
            raise InputError(
                f"{table.source} has several dated rows for a key, and the log has no times to "
                "choose among them by. Name the log's time with --time, or keep one row for each "
                "key."
            )
        return False
    if has_versions:
        return True
    link = Side(join, 0, table).link(key_columns(join, log_keys))
    is_matched = link < len(table)
    is_later = date.numbers_by_row()[link[is_matched]] > survey.times[is_matched] / SECOND
    return _is_named_like_version(date) and bool(is_later.sum() > 0.05 * is_matched.sum())


def _by_shared_names(log_keys: Profiles, table: Table, date: Profile | None) -> By:
    """Return the fewest columns that both tables have, and that tell the side table's rows apart.

    Failing that, they may do so together with its date. Failing that too, the first ids will do.
    """
    shared = _shared_columns(log_keys, table)
    options = [dict(pairs) for size in (1, 2, 3) for pairs in itertools.combinations(shared, size)]
    for by in options:
        if _tell_rows_apart(table, list(by.values())):
            return by
    if date is not None:
        for by in options:
            are_categories = all(log_keys[name].is_category for name in by)
            if are_categories and _tell_rows_apart(table, [*by.values(), date.name]):
                return by
    ids = [
        (log_name, side_name)
        for log_name, side_name in shared
        if log_keys[log_name].kind == "id" or loose(log_name).endswith("id")
    ]
    most_ids = 1 if date is None else 2
    return dict(ids[:most_ids])


def _shared_columns(log_keys: Profiles, table: Table) -> list[tuple[str, str]]:
    """Return the log's name and the side table's for each possible key that both have."""
    shared = []
    for log_name, profile in log_keys.items():
        side_name = table.find(log_name)
        # A plain `id` is no key to join on, since each table has one of its own.
        if side_name and profile.kind != "tags" and loose(log_name) != "id":
            shared.append((log_name, side_name))
    return shared[:MOST_SHARED_COLUMNS]


def _tell_rows_apart(table: Table, names: list[str]) -> bool:
    _, distinct_keys = spell_rows([table.cells(name).values for name in names])
    return len(distinct_keys) > NEARLY_ALL * len(table)


def _by_table_name(log_keys: Profiles, source: Any, table: Table) -> By:
    """Join as most databases do, where a `user_id` points at the `id` of the table `users`."""
    id_name = table.find("id")
    if id_name is None:
        return {}
    table_name = loose(Join(file=source, by={id_name: id_name}).label(0))
    singulars = [
        table_name,
        table_name.removesuffix("s"),
        table_name.removesuffix("es"),
        re.sub("ies$", "y", table_name),
    ]
    words = "|".join(map(re.escape, singulars))
    for log_name in log_keys:
        if is_called(log_name, words):
            return {log_name: id_name}
    return {}


def _by_shared_values(log_keys: Profiles, side_profiles: Profiles, date: Profile | None) -> By:
    """Join on the id of the log and the key of the side table that have most values in common."""
    side_options = [
        profile
        for profile in side_profiles.values()
        if profile.distinct > NEARLY_ALL * len(profile.codes)
        or (date is not None and profile.kind == "id")
    ]
    # The first two keys are usually the user and the item, which need not look like categories.
    log_options = [
        profile for rank, profile in enumerate(log_keys.values()) if profile.is_category or rank < 2
    ]
    best_by: By = {}
    best_overlap = 0.0
    for log_key, side_key in itertools.product(log_options, side_options):
        overlap = _overlap(log_key, side_key)
        if overlap > best_overlap:
            best_by = {log_key.name: side_key.name}
            best_overlap = overlap
    return best_by


def _overlap(log_key: Profile, side_key: Profile) -> float:
    """Return the Jaccard index of the two sets of values, or 0 if few of the log's have a match."""
    common = (side_key.values.lookup(log_key.values.labels) > 0).sum()
    if common <= log_key.distinct / 3:
        return 0.0
    return common / (log_key.distinct + side_key.distinct - common + 1)
