"""How some rows lie in relation to a log: what a validation must mirror."""

from typing import Literal

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.sorting import sort_rows
from playhead.data.ids import Ids
from playhead.data.log import Activity, Log
from playhead.data.order import comes_in_runs, is_sorted, is_sorted_by_label

Shape = Literal["next", "period", "new users", "random"]
WORDS: dict[Shape, str] = {
    "next": "each user's next event",
    "period": "a whole later period",
    "new users": "the rows of new users",
    "random": "a random sample of the log",
}
NEARLY_ALL = 0.9


def shape_of(log: Log, rows: Log) -> Shape:
    """Return the shape of rows that were read with the log's vocabularies."""
    if log.data.time:
        return shape_in_time(Activity.of(log), rows)
    event_counts = np.bincount(log.users.codes)
    if _are_new_users(event_counts, rows):
        return "new users"
    if is_in_label_order(log):
        return "random"
    if _has_one_row_each(event_counts, rows):
        return "next"
    return "period" if _continues(log, rows) else "random"


def shape_in_time(activity: Activity, rows: Log) -> Shape:
    """As `shape_of`, for a log with times, of which the activity is enough."""
    event_counts = activity.event_counts
    if _are_new_users(event_counts, rows):
        return "new users"
    is_after_the_end = (rows.when >= activity.end).mean() > NEARLY_ALL
    if is_after_the_end and not _has_one_row_each(event_counts, rows):
        return "period"
    is_known = _has_known_user(event_counts, rows)
    is_after_own_last = rows.when[is_known] >= activity.latest_times[rows.users.codes[is_known]]
    return "next" if is_known.any() and is_after_own_last.mean() > NEARLY_ALL else "random"


def rows_per_user(rows: Log) -> int:
    """Return the median number of rows that a user has."""
    _, counts = np.unique(rows.users.codes, return_counts=True)
    return int(np.median(counts))


def _has_known_user(event_counts: Array, rows: Log) -> Array:
    """Mark the rows whose user has an event in the log."""
    users = rows.users.codes
    return (users < len(event_counts)) & (event_counts.take(users, mode="clip") > 0)


def _are_new_users(event_counts: Array, rows: Log) -> bool:
    # This is how often the user of a row drawn at random would be new to the other rows.
    share_of_singles = (event_counts == 1).sum() / event_counts.sum()
    is_known = _has_known_user(event_counts, rows)
    return bool(is_known.mean() < 1 - NEARLY_ALL and share_of_singles < 0.5)


def _has_one_row_each(event_counts: Array, rows: Log) -> bool:
    """Return whether each user has one row, where as many random rows would often share a user."""
    if len(np.unique(rows.users.codes)) <= 0.98 * len(rows):
        return False
    chances = event_counts / event_counts.sum()
    expected_users = (1 - (1 - chances) ** len(rows)).sum()
    users_repeat = event_counts.sum() > 2 * np.count_nonzero(event_counts)
    return bool(expected_users < NEARLY_ALL * len(rows) and users_repeat)


def _continues(log: Log, rows: Log) -> bool:
    """Without times: whether the file drifts along its rows, and `rows` could be what comes after them."""
    columns = [name for name in (log.data.user_column, log.data.item) if name]
    place = (np.arange(len(log)) + 0.5) / len(log) - 0.5
    ids_drift = False
    for name in columns:
        codes = log.ids(name).codes
        later = rows.ids(name)
        counts = np.bincount(codes, minlength=later.size)
        sums = np.bincount(codes, place, later.size)
        others = (sums[codes] - place) / np.maximum(
            counts[codes] - 1, 1
        )  # where the same id's other rows lie
        if others.std() and np.corrcoef(place, others)[0, 1] > 0.1 + 4 / len(log) ** 0.5:
            ids_drift = True
            seen = later.codes[counts[later.codes] > 0]
            unseen = 1 - len(seen) / len(rows) - (counts == 1).sum() / len(log)
            lean = (sums[seen] / counts[seen]).mean() if len(seen) else 0.5
            if unseen > 0.2 or lean > others.std() * (0.5 + 4 / len(rows) ** 0.5):
                return True
    return not ids_drift and drifts(log)


def is_in_label_order(log: Log) -> bool:
    """Whether a log without times is sorted by its label, or by its user or item and then its label."""
    return not log.data.time and is_sorted_by_label(log.target, [ids.codes for ids in _keys(log)])


def drifts(log: Log) -> bool:
    """Whether the labels change along the file's rows: overall, or for a user, or for an item.

    Neighbouring labels are alike in a sorted file too, and where rows were copied. Neither is drift.
    """
    if is_in_label_order(log):
        return False
    if log.data.item:
        user, item = _keys(log)
        if is_sorted(item.codes, user.codes) and comes_in_runs(user.codes):
            return False
        log = log.take(np.sort(np.unique(log.event_hashes(), return_index=True)[1]))
    keys = _keys(log)
    if not any(comes_in_runs(ids.codes) for ids in keys):
        keys.append(Ids(np.zeros(len(log), np.int32), 1))
    return any(_labels_drift(log.target, ids) for ids in keys)


def has_copies(log: Log) -> bool:
    """Whether rows with one user and item agree on the label far more often than the user's other rows do."""
    item = log.data.item
    if not item:
        return False
    log = log.take(rows_where(log.is_labelled))
    users = log.users.codes
    items = log.ids(item).codes
    order = sort_rows(users, items)
    agrees = np.diff(log.target[order]) == 0
    is_same_user = np.diff(users[order]) == 0
    is_repeat = is_same_user & (np.diff(items[order]) == 0)
    others = agrees[is_same_user & ~is_repeat]
    if is_repeat.sum() < max(10, len(log) / 200) or not len(others):
        return False
    return bool(1 - agrees[is_repeat].mean() < (1 - others.mean()) / 3)


def _keys(log: Log) -> list[Ids]:
    return [log.ids(name) for name in (log.data.user_column, log.data.item) if name]


def _labels_drift(labels: Array, ids: Ids) -> bool:
    """Whether neighbouring labels of an id are more alike than its labels in general, or its last unlike its first."""
    order = sort_rows(ids.codes)
    order = order[~np.isnan(labels[order])]
    codes = ids.codes[order]
    counts = np.bincount(codes, minlength=ids.size)
    centred = labels[order] - np.bincount(codes, labels[order], ids.size)[codes] / counts[codes]
    variance = np.bincount(codes, centred**2, ids.size)[codes] / counts[codes]
    by_chance = -variance / np.maximum(counts[codes] - 1, 1)
    excess = (centred[1:] * centred[:-1] - by_chance[1:])[codes[1:] == codes[:-1]]
    ends = np.cumsum(counts)[counts > 1]
    changes = centred[ends - 1] - centred[ends - counts[counts > 1]]
    return any(map(_is_above_zero, (excess, changes, -changes)))


def _is_above_zero(draws: Array) -> bool:
    return len(draws) > 30 and bool(draws.mean() > 4 * draws.std() / len(draws) ** 0.5)
