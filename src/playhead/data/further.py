"""Reading a further log, and translating ids into its codes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.data.ids import SEPARATOR, Vocabulary, distinct
from playhead.data.log import Log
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


def codes_in(further: Log, rows: Log) -> Array:
    """Return the code in a further log of each user of the main log's rows."""
    name = rows.data.user_column
    return translated(rows.users.codes, rows.vocabularies[name], further.vocabularies[name])


def translated(codes: Array, source: Vocabulary, further: Vocabulary) -> Array:
    """Return the codes that ids have in a further log's vocabulary, from those in another."""
    places, found = distinct(pa.array(codes))
    own = further.lookup(source.labels_of(found.to_numpy()))
    return gather(np.where(own < 0, further.known, own).astype(np.int32), places)
