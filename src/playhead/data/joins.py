"""Side tables. They stay their own size: each row of the log holds a link to one of their rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.work import logger
from playhead.data.arrow import as_mask
from playhead.data.ids import Vocabulary, spell_rows
from playhead.data.settings import Data, Join
from playhead.data.sources import read_table
from playhead.data.tables import Cells, Table
from playhead.data.times import find_format, to_time


class _Versions(NamedTuple):
    """A version is a key and a date, as one number that sorts by both.

    That number is `_first_version(key, dates) + rank`, where the rank is the date's place in
    `dates`. Without `as_of`, all rows have one date.
    """

    dates: Array
    """The distinct dates, in order."""
    of_rows: Array
    """Each row's version."""
    distinct: Array
    """The distinct versions, in order."""
    first_rows: Array
    """The first row of each distinct version."""


@dataclass
class Side:
    """The table of one entry in `data.joins`."""

    join: Join
    number: int
    table: Table
    date_format: str | None = None
    is_new: bool = True
    """Whether no log holds its columns yet."""

    def __getstate__(self) -> dict[str, Any]:
        """Once pickled, it names its rows by number, since finding their lines needs the file."""
        return self.__dict__ | {"table": replace(self.table, lines=None)}

    @classmethod
    def read(
        cls, data: Data, number: int, wanted: Collection[str] | None, source: object = None
    ) -> Self:
        """Read the `wanted` columns of `data.joins[number]`, from its file or from `source`."""
        join = data.joins[number]
        if wanted is not None:
            unqualified = [name.partition(".")[2] for name in wanted]
            wanted = {*wanted, *unqualified, *join.by.values(), join.as_of or ""}
        if source is None:
            source = join.file
        table = read_table(source, wanted, f"the frame of data.joins[{number}]", join)
        side = cls(join, number, table, data.formats.get(join.as_of or ""))
        side._warn_of_conflicts()
        return side

    @property
    def name(self) -> str:
        """The name that qualifies its columns, as in `users.age`."""
        return self.join.label(self.number)

    @property
    def path(self) -> str:
        """The setting under which an error in its keys is reported."""
        return f"data.joins[{self.number}].by"

    def find(self, name: str) -> str | None:
        """Return the column that a name means, with the table's name before it or without."""
        return self.table.find(name) or self.table.find(name.removeprefix(f"{self.name}."))

    def cells(self, name: str) -> Cells:
        """Return a column, with a blank at its end, to which rows without a match link."""
        cells = self.table.cells(self.find(name) or name)
        nested = None if cells.nested is None else _with_blank(cells.nested)
        return replace(cells, name=name, values=_with_blank(cells.values), nested=nested)

    @cached_property
    def keys(self) -> Vocabulary:
        """Each row's key. A key's code is its first row."""
        columns = [self.table.cells(name, self.path).values for name in self.join.by.values()]
        places, labels = spell_rows(columns, strict=True)
        return Vocabulary(labels.take(places), 0)

    def link(self, columns: Sequence[pa.Array], times: Array | None = None) -> Array:
        """Return, for each row of the log, its row here, or the table's length if it has none.

        `columns` are the log's keys, of which a blank one matches nothing. With the log's `times`,
        a row gets its key's latest version from strictly before it.
        """
        places, labels = spell_rows(columns, strict=True)
        keys = gather(self._codes(labels), places)
        no_match = len(self.table)
        if times is None or not len(self.table):
            return keys
        versions = self._versions
        first_version = _first_version(keys, versions.dates)
        first_too_late = first_version + np.searchsorted(versions.dates, times)
        latest = np.searchsorted(versions.distinct, first_too_late) - 1
        has_same_key = (latest >= 0) & (versions.distinct[latest] >= first_version)
        is_match = has_same_key & (keys < no_match)
        return np.where(is_match, versions.first_rows[latest], no_match).astype(np.int32)

    def _codes(self, keys: pa.Array) -> Array:
        """Return the first row of each key, or the table's length for a blank or unknown one."""
        rows = self.keys.lookup(keys)
        return np.where((rows < 0) | as_mask(keys.is_null()), np.int32(len(self.table)), rows)

    @cached_property
    def _versions(self) -> _Versions:
        dates: Array = np.zeros(1, np.int64)
        ranks: Array | int = 0
        if self.join.as_of:
            cells = self.table.cells(self.join.as_of, f"data.joins[{self.number}].as_of")
            times = to_time(cells, self.date_format or find_format(cells))
            dates, ranks = np.unique(times, return_inverse=True)
        of_rows = _first_version(self._codes(self.keys.labels), dates) + ranks
        distinct, first_rows = np.unique(of_rows, return_index=True)
        return _Versions(dates, of_rows, distinct, first_rows)

    def _warn_of_conflicts(self) -> None:
        """Warn once if a row has the key and the date of an earlier row, but other values."""
        versions = self._versions
        originals = versions.first_rows[np.searchsorted(versions.distinct, versions.of_rows)]
        has_key = as_mask(self.keys.labels.is_valid())
        repeats = np.flatnonzero((originals < np.arange(len(originals))) & has_key)
        if not len(repeats):
            return
        for name in self.table.arrow.column_names:
            cells = self.table.cells(name)
            places, labels = spell_rows([cells.values])
            texts = labels.fill_null("").take(places)
            differs = as_mask(pc.not_equal(texts.take(repeats), texts.take(originals[repeats])))
            if differs.any():
                row = int(repeats[differs.argmax()])
                key = self.keys.names(np.array([row]))[0]
                kept = texts[int(originals[row])].as_py()
                problem = (
                    f"but an earlier row with the duplicate key {key} has {kept!r}. "
                    "The first row is used."
                )
                logger.warning("%s", cells.error(row, problem))
                return


def _first_version(keys: Array, dates: Array) -> Array:
    """Return each key's lowest version. It has one per date, and one for a time after them all."""
    return keys.astype(np.int64) * (len(dates) + 1)


def _with_blank(values: pa.Array) -> pa.Array:
    return pa.concat_arrays([values, pa.nulls(1, values.type)])
