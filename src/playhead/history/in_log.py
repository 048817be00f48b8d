"""Rows to predict that the log holds already.

Each takes its own tick there, so that it cannot see its own label.
"""

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, rows_where
from playhead.data.log import Log
from playhead.history.clocks import Clock, Time

NOT_IN_LOG = np.iinfo(np.int64).max


def is_known_by_id(clock: Clock, log: Log) -> bool:
    """Whether it takes `data.id` to tell that two rows are the same event.

    It does without times, except on the folds clock, where rows with one user and item are copies.
    """
    return not (log.data.time or (log.data.item and not clock.has_order))


def find_in_log(clock: Clock, log: Log, rows: Log) -> Array:
    """Return, for each of `rows`, the first row of the log that is the same event, or -1.

    That takes the same user, item and time, and sometimes the same id: see `is_known_by_id`.
    """
    places = np.full(len(rows), -1)
    needs_id = is_known_by_id(clock, log)
    if not (len(log) and len(rows)) or (needs_id and not rows.row_ids.any()):
        return places

    def keys(part: Log) -> Array:
        return part.event_hashes() + part.row_ids if needs_id else part.event_hashes()

    is_near = np.isin(log.users.codes, rows.users.codes)
    if log.data.time:
        is_near &= log.when >= rows.when.min()
    near = rows_where(is_near)
    distinct, first = np.unique(keys(log.take(near)), return_index=True)
    found = pd.Index(distinct).get_indexer(keys(rows))
    is_found = found >= 0
    if needs_id:
        is_found &= rows.row_ids > 0
    places[is_found] = near[first[found[is_found]]]
    return places


def ticks_in_log(clock: Clock, log: Log, ticks: Array, rows: Log) -> Array:
    """Return the tick that each of `rows` has in the log, or NOT_IN_LOG.

    On the time clock nothing needs to be found, since a row's time gives that same tick.
    """
    found = np.full(len(rows), NOT_IN_LOG)
    if not isinstance(clock, Time):
        places = find_in_log(clock, log, rows)
        found[places >= 0] = ticks[places[places >= 0]]
    return found
