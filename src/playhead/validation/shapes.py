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
STANDARD_ERRORS = 4
"""How far a mean must lie from what chance gives, to be believed."""
FEWEST_DRAWS = 30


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
    """Return whether a log without times drifts along its rows, and `rows` could come next."""
    places = (np.arange(len(log)) + 0.5) / len(log) - 0.5  # from −0.5 at the top to 0.5 at the end
    ids_drift = False
    for name in _key_columns(log):
        codes = log.ids(name).codes
        later = rows.ids(name)
        counts = np.bincount(codes, minlength=later.size)
        place_sums = np.bincount(codes, places, later.size)
        # For each row, the mean place of the other rows with its id.
        others = (place_sums[codes] - places) / np.maximum(counts[codes] - 1, 1)
        if others.std() and np.corrcoef(places, others)[0, 1] > 0.1 + _noise(len(log)):
            ids_drift = True
            if _have_late_ids(later.codes, counts, place_sums, others.std()):
                return True
    return not ids_drift and drifts(log)


def _have_late_ids(codes: Array, counts: Array, place_sums: Array, spread: float) -> bool:
    """Return whether many of these codes are new to a log, or their rows lie near its end.

    `counts` and `place_sums` describe the log's rows, by code. `spread` is how much the mean places
    of its ids differ.
    """
    seen = codes[counts[codes] > 0]
    unseen_by_chance = (counts == 1).sum() / counts.sum()
    excess_unseen = 1 - len(seen) / len(codes) - unseen_by_chance
    mean_place = (place_sums[seen] / counts[seen]).mean() if len(seen) else 0.5
    return bool(excess_unseen > 0.2 or mean_place > spread * (0.5 + _noise(len(codes))))


def _noise(draws: int) -> float:
    """Return how far chance may move the mean of so many draws, in their standard deviations."""
    return STANDARD_ERRORS / draws**0.5


def is_in_label_order(log: Log) -> bool:
    """Return whether a log without times is sorted by label, overall or within a user or item."""
    return not log.data.time and is_sorted_by_label(log.target, [ids.codes for ids in _keys(log)])


def drifts(log: Log) -> bool:
    """Return whether the labels change along the file's rows: overall, for a user, or for an item.

    Neighbouring labels are alike in a sorted file too, and where rows were copied. Neither is
    drift.
    """
    if is_in_label_order(log):
        return False
    if log.data.item:
        user, item = _keys(log)
        if is_sorted(item.codes, user.codes) and comes_in_runs(user.codes):
            return False
        _, first_copies = np.unique(log.event_hashes(), return_index=True)
        log = log.take(np.sort(first_copies))
    keys = _keys(log)
    if not any(comes_in_runs(ids.codes) for ids in keys):
        all_rows = Ids(np.zeros(len(log), np.int32), 1)
        keys.append(all_rows)
    return any(_labels_drift(log.target, ids) for ids in keys)


def has_copies(log: Log) -> bool:
    """Return whether rows with one user and item seem to be copies.

    They do if they agree on the label far more often than the user's other rows.
    """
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
    others_agree = agrees[is_same_user & ~is_repeat]
    if is_repeat.sum() < max(10, len(log) / 200) or not len(others_agree):
        return False
    return bool(1 - agrees[is_repeat].mean() < (1 - others_agree.mean()) / 3)


def _key_columns(log: Log) -> list[str]:
    return [name for name in (log.data.user_column, log.data.item) if name]


def _keys(log: Log) -> list[Ids]:
    return [log.ids(name) for name in _key_columns(log)]


def _labels_drift(labels: Array, ids: Ids) -> bool:
    """Return whether an id's neighbouring labels are alike, or its last is unlike its first."""
    order = sort_rows(ids.codes)
    order = order[~np.isnan(labels[order])]
    codes = ids.codes[order]
    counts = np.bincount(codes, minlength=ids.size)

    def mean_by_id(values: Array) -> Array:
        return np.bincount(codes, values, ids.size)[codes] / counts[codes]

    centred = labels[order] - mean_by_id(labels[order])
    # An id's n centred labels add up to 0, so two of them have a mean product of −variance/(n − 1).
    product_by_chance = -mean_by_id(centred**2) / np.maximum(counts[codes] - 1, 1)
    excess_products = centred[1:] * centred[:-1] - product_by_chance[1:]
    is_same_id = codes[1:] == codes[:-1]

    has_several = counts > 1
    ends = np.cumsum(counts)[has_several]
    starts = ends - counts[has_several]
    changes = centred[ends - 1] - centred[starts]
    return any(map(_is_above_zero, (excess_products[is_same_id], changes, -changes)))


def _is_above_zero(draws: Array) -> bool:
    if len(draws) <= FEWEST_DRAWS:
        return False
    return bool(draws.mean() > STANDARD_ERRORS * draws.std() / len(draws) ** 0.5)
