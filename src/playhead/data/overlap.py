"""Telling which events without labels are new, and which a run holds already."""

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, rows_where
from playhead.data.log import Log
from playhead.data.merge import FEWEST_ROWS_OF_A_BATCH, LATEST_ROWS, MOST_ALIKE, has_fine_times


def has_distinct_events(log: Log) -> bool:
    """Return whether a log without labels has so few equal rows that a new one would be a retry."""
    if not has_fine_times(log):
        return False
    hashes = log.take(np.argsort(log.when)[-LATEST_ROWS:]).own_hashes()
    return 1 - len(np.unique(hashes)) / len(hashes) <= MOST_ALIKE


def new_events(held: Log, rows: Log, by_content: bool, is_all_held: bool) -> Log:
    """Return the rows that are not among the events held. Equal rows are matched one for one.

    So a file may overlap with the history, as a newer export of the whole log does.

    Args:
        held: The events that share a time with any of the rows.
        rows: The rows that are sent.
        by_content: Whether `has_distinct_events`. If not, a row may equal an event by chance. So it
            counts as sent again only in a batch that repeats all the events of its time.
        is_all_held: Whether `held` is the whole history.
    """
    is_repeat = _is_matched(rows, held)
    if not by_content:
        is_missed = ~_is_matched(held, rows)
        is_repeat &= ~np.isin(rows.when, held.when[is_missed])
        repeats_everything = is_all_held and not is_missed.any()
        if is_repeat.sum() < FEWEST_ROWS_OF_A_BATCH and not repeats_everything:
            return rows
    return rows.take(rows_where(~is_repeat))


def _is_matched(rows: Log, others: Log) -> Array:
    """Mark the first n of equal rows, where `others` has n such rows."""
    if not (len(rows) and len(others)):
        return np.zeros(len(rows), bool)
    hashes = pd.Series(rows.own_hashes())
    copies_among_others = hashes.map(pd.Series(others.own_hashes()).value_counts())
    return (hashes.groupby(hashes).cumcount() < copies_among_others).to_numpy(copy=True)
