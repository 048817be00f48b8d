"""How some rows lie in relation to a log: what a validation must mirror."""

from typing import Literal

import numpy as np

from playhead.base.arrays import Array
from playhead.base.sorting import sort_rows
from playhead.data.ids import Ids
from playhead.data.log import Log

Shape = Literal["next", "period", "new users", "random"]
WORDS: dict[Shape, str] = {
    "next": "each user's next event",
    "period": "a whole later period",
    "new users": "the rows of new users",
    "random": "a random sample of the log",
}
NEARLY_ALL = 0.9


def shape_of(log: Log, rows: Log) -> Shape:
    """`rows` must have been read with the log's vocabularies."""
    users, size = rows.users.codes, rows.users.size
    known = np.bincount(log.users.codes, minlength=size)[users] > 0
    singles = (np.bincount(log.users.codes) == 1).sum() / len(log)  # how often a random row's user would be new
    if known.mean() < 1 - NEARLY_ALL and singles < 0.5:
        return "new users"
    one_each = np.count_nonzero(np.bincount(users)) > 0.98 * len(rows) and _would_repeat(log, len(rows))
    if not log.data.time:
        return "next" if one_each else "period" if _continues(log, rows) else "random"
    beyond = (rows.when >= np.quantile(log.when, 0.999, method="higher")).mean() > NEARLY_ALL
    if beyond and not one_each:
        return "period"
    last = np.full(size, np.iinfo(np.int64).min)
    np.maximum.at(last, log.users.codes, log.when)
    return "next" if known.any() and (rows.when >= last[users])[known].mean() > NEARLY_ALL else "random"


def rows_per_user(rows: Log) -> int:
    return int(np.median(np.unique(rows.users.codes, return_counts=True)[1]))


def _would_repeat(log: Log, draws: int) -> bool:
    """Whether as many random rows of the log would often share a user."""
    chances = np.bincount(log.users.codes) / len(log)
    return bool((1 - (1 - chances) ** draws).sum() < NEARLY_ALL * draws and len(log) > 2 * np.count_nonzero(chances))


def _continues(log: Log, rows: Log) -> bool:
    """Without times: whether the file drifts along its rows, and `rows` could be what comes after them."""
    columns = [name for name in (log.data.user_column, log.data.item) if name]
    place = (np.arange(len(log)) + 0.5) / len(log) - 0.5
    ids_drift = False
    for name in columns:
        codes, later = log.ids(name).codes, rows.ids(name)
        counts, sums = np.bincount(codes, minlength=later.size), np.bincount(codes, place, later.size)
        others = (sums[codes] - place) / np.maximum(counts[codes] - 1, 1)  # where the same id's other rows lie
        if others.std() and np.corrcoef(place, others)[0, 1] > 0.1 + 4 / len(log) ** 0.5:
            ids_drift, seen = True, later.codes[counts[later.codes] > 0]
            unseen = 1 - len(seen) / len(rows) - (counts == 1).sum() / len(log)
            lean = (sums[seen] / counts[seen]).mean() if len(seen) else 0.5
            if unseen > 0.2 or lean > others.std() * (0.5 + 4 / len(rows) ** 0.5):
                return True
    return not ids_drift and drifts(log)


def drifts(log: Log) -> bool:
    """Whether the labels change along the file's rows: overall, or for a user, or for an item."""
    keys = [log.ids(name) for name in (log.data.user_column, log.data.item) if name]
    return any(_labels_drift(log.target, ids) for ids in (Ids(np.zeros(len(log), np.int32), 1), *keys))


def _labels_drift(labels: Array, ids: Ids) -> bool:
    """Whether neighbouring labels of an id are more alike than its labels are in general."""
    order = sort_rows(ids.codes)
    order = order[~np.isnan(labels[order])]
    codes, counts = ids.codes[order], np.bincount(ids.codes[order], minlength=ids.size)
    centred = labels[order] - np.bincount(codes, labels[order], ids.size)[codes] / counts[codes]
    variance = np.bincount(codes, centred**2, ids.size)[codes] / counts[codes]
    by_chance = -variance / np.maximum(counts[codes] - 1, 1)
    excess = (centred[1:] * centred[:-1] - by_chance[1:])[codes[1:] == codes[:-1]]
    return len(excess) > 30 and bool(excess.mean() > 4 * excess.std() / len(excess) ** 0.5)
