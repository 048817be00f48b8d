"""Reading a further log, and telling its new events from those that a run holds already."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.data.ids import SEPARATOR, Vocabulary, distinct
from playhead.data.log import Log
from playhead.data.merge import FEWEST_ROWS_OF_A_BATCH, LATEST_ROWS, MOST_ALIKE, has_fine_times
from playhead.data.reader import Reader
from playhead.data.settings import FurtherData, FurtherLog

STRANGER = SEPARATOR + "(any other id)"
"""An id that no event has. It stands for every id of a query that the further log lacks."""


@contextmanager
def under_its_own_settings(name: str) -> Iterator[None]:
    """Make errors name a further log's own settings. It is read as if it were the main log."""
    try:
        yield
    except InputError as error:
        settings = "|".join(FurtherLog.model_fields)
        message = str(error).replace("data.train", "data.file")
        message = re.sub(rf"(?<![\w/.-])data\.(?=({settings})\b)", f"data.logs.{name}.", message)
        raise InputError(message) from None


def read_further_log(name: str, reader: Reader, main: Log) -> Log:
    """Read the file that the config names. Each vocabulary gets `STRANGER`, as its code `known`."""
    with under_its_own_settings(name):
        table = reader.table(reader.data.train)
        log = as_events(reader.training_log(table))
    if log.data.has_users:
        users = log.data.user_column
        if not (log.vocabularies[users].lookup(main.vocabularies[users].labels) > 0).any():
            problem = f"no user of {table.source} is in the main log"
            raise InputError(f"data.logs.{name}.user: {problem}. Check the column.")
    stranger = pa.array([STRANGER])
    vocabularies = {column: ids.grown(stranger) for column, ids in log.vocabularies.items()}
    return replace(log, vocabularies=vocabularies)


def as_events(rows: Log) -> Log:
    """Return a further log's rows as a run holds them: whole, and at the time when they count."""
    data = rows.data
    assert isinstance(data, FurtherData)
    rows = rows.flat()
    if data.lag:
        rows.arrays["time"] = rows.when + nanoseconds(data.lag)
    return rows


def translated(codes: Array, source: Vocabulary, further: Vocabulary) -> Array:
    """Return the codes that ids have in a further log's vocabulary, from those in another."""
    places, found = distinct(pa.array(codes))
    own = further.lookup(source.labels_of(found.to_numpy()))
    return gather(np.where(own < 0, further.known, own).astype(np.int32), places)


def has_distinct_events(log: Log) -> bool:
    """Return whether a log without labels has so few equal rows that a new one would be a retry."""
    if not has_fine_times(log):
        return False
    hashes = log.take(np.argsort(log.when)[-LATEST_ROWS:]).row_hashes()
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
    hashes = pd.Series(rows.row_hashes())
    copies_among_others = hashes.map(pd.Series(others.row_hashes()).value_counts())
    return (hashes.groupby(hashes).cumcount() < copies_among_others).to_numpy(copy=True)
