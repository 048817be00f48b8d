"""Logs whose labels overlap, so that one row's label would give away another's."""

import numpy as np

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.profile import determines
from playhead.base.arrays import Array, chance_of_differing, rows_where
from playhead.base.settings import UNITS
from playhead.base.sorting import sort_rows

MOST_SNAPSHOT_DATES = 5000
FEWEST_GROUPS = 200
"""An id with no more values than this is a category, and not something like an order's id."""
FEWEST_DISAGREEMENTS = 30
"""A key has one label only if chance would have given so many of its repeated rows another."""


def is_table_of_snapshots(survey: Survey) -> bool:
    """Return whether many keys each have one labelled row on each of the same regular dates.

    A key is a user, or a pair of a user and an item.
    """
    if survey.times is None:
        return False
    is_labelled = ~np.isnan(survey.labels)
    times = survey.times[is_labelled]
    sampled_times = times[:: len(times) // 10_000 + 1]
    if len(np.unique(sampled_times)) > min(MOST_SNAPSHOT_DATES, len(times) / 5):
        return False
    dates, date_ranks = np.unique(times, return_inverse=True)
    gaps = np.diff(dates)
    if not _are_regular(gaps):
        return False
    time_column = survey.profiles[survey.roles["time"]]
    if time_column.kind == "date" and np.median(gaps) < 0.9 * UNITS["d"]:
        return False
    users = survey.user_codes[is_labelled]
    users_and_items = [codes[is_labelled] for codes in survey.owners.values()]
    return _recur_each_date([users], date_ranks) or _recur_each_date(users_and_items, date_ranks)


def _are_regular(gaps: Array) -> bool:
    """Return whether most gaps are about as long as the short ones. Months differ a little."""
    if not len(gaps):
        return False
    short_gap = np.quantile(gaps, 0.2)
    return bool(np.mean(gaps < 1.2 * short_gap) >= 0.6)


def _recur_each_date(key_columns: list[Array], date_ranks: Array) -> bool:
    """Return whether a key has one row a date, and its next row is mostly on the very next date."""
    order = sort_rows(*key_columns, date_ranks)
    is_same_key = np.all([np.diff(codes[order]) == 0 for codes in key_columns], axis=0)
    steps = np.diff(date_ranks[order])[is_same_key]
    if len(steps) <= len(date_ranks) / 4:
        return False
    return bool(np.mean(steps == 0) < 0.05 and np.mean(steps == 1) > 0.5)


def key_with_one_label(survey: Survey) -> str | None:
    """Return the name of a key whose rows share one label and would see each other, if any.

    That is the user, or another id such as an order's. The rows of one time do not see each other.
    Nor, without times, do a user's rows with one item.
    """
    labels = survey.profiles[survey.roles["target"]].codes
    is_labelled = ~np.isnan(survey.labels)
    chance_of_disagreeing = chance_of_differing(np.bincount(labels[is_labelled]))
    tying_column = survey.roles.get("time") or survey.roles.get("item")
    for name, codes in _grouping_keys(survey).items():
        rows = rows_where(is_labelled & (codes > 0))
        keys = codes[rows]
        repeated_rows = len(rows) - np.count_nonzero(np.bincount(keys))
        if repeated_rows < is_labelled.sum() / 5:
            continue
        if chance_of_disagreeing * repeated_rows < FEWEST_DISAGREEMENTS:
            continue
        if tying_column is not None and determines(keys, survey.profiles[tying_column].codes[rows]):
            continue
        if determines(keys, labels[rows]):
            return name
    return None


def _grouping_keys(survey: Survey) -> dict[str, Array]:
    """Return the codes of the user and of the ids that split the rows into many small groups."""
    keys = {}
    if "user" in survey.roles:
        keys["+".join(survey.roles["user"])] = survey.user_codes
    fewest_values = max(FEWEST_GROUPS, len(survey.train) / 20)
    for profile in survey.free:
        if profile.kind == "id" and profile.distinct > fewest_values:
            keys[profile.name] = profile.codes
    return keys
