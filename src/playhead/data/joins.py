"""Side tables. They stay their own size: each row of the log holds a link to one of their rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.work import logger
from playhead.data.ids import Vocabulary, spell_rows
from playhead.data.settings import Data, Join
from playhead.data.sources import read_table
from playhead.data.tables import Cells, Table
from playhead.data.times import find_format, to_time


@dataclass
class Side:
    join: Join
    number: int
    table: Table
    date_format: str | None = None
    is_new: bool = True
    """Whether no log holds its columns yet."""

    def __getstate__(self) -> dict[str, Any]:
        """Once pickled, it names its rows by their numbers, since finding their lines needs the file."""
        return self.__dict__ | {"table": replace(self.table, lines=None)}

    @classmethod
    def read(
        cls, data: Data, number: int, wanted: Collection[str] | None, source: object = None
    ) -> Self:
        join = data.joins[number]
        if wanted is not None:
            wanted = {
                *wanted,
                *(name.partition(".")[2] for name in wanted),
                *join.by.values(),
                join.as_of or "",
            }
        table = read_table(
            join.file if source is None else source,
            wanted,
            f"the frame of data.joins[{number}]",
            join,
        )
        side = cls(join, number, table, data.formats.get(join.as_of or ""))
        side._warn_of_conflicts()
        return side

    @property
    def name(self) -> str:
        return self.join.label(self.number)

    @property
    def path(self) -> str:
        return f"data.joins[{self.number}].by"

    def find(self, name: str) -> str | None:
        return self.table.find(name) or self.table.find(name.removeprefix(f"{self.name}."))

    def cells(self, name: str) -> Cells:
        """A column, with one more cell at the end: the blank that rows without a match link to."""
        cells = self.table.cells(self.find(name) or name)
        nested = None if cells.nested is None else _with_blank(cells.nested)
        return replace(cells, name=name, values=_with_blank(cells.values), nested=nested)

    @cached_property
    def keys(self) -> Vocabulary:
        """Each row's key. A key's code is its first row."""
        places, labels = spell_rows(
            [self.table.cells(c, self.path).values for c in self.join.by.values()], strict=True
        )
        return Vocabulary(labels.take(places), 0)

    def _first_rows(self, keys: pa.Array) -> Array:
        rows = self.keys.lookup(keys)
        return np.where(
            (rows < 0) | keys.is_null().to_numpy(zero_copy_only=False),
            np.int32(len(self.table)),
            rows,
        )

    @cached_property
    def _versions(self) -> tuple[Array, Array]:
        """The distinct dates, and each row's key and date as one number that sorts by both."""
        dates = np.zeros(1, np.int64)
        ranks = 0
        if self.join.as_of:
            cells = self.table.cells(self.join.as_of, f"data.joins[{self.number}].as_of")
            dates, ranks = np.unique(
                to_time(cells, self.date_format or find_format(cells)), return_inverse=True
            )  # type: ignore[assignment]
        return dates, self._first_rows(self.keys.labels).astype(np.int64) * (len(dates) + 1) + ranks

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """The distinct versions in order, and the first row of each."""
        return np.unique(self._versions[1], return_index=True)

    def link(self, columns: Sequence[pa.Array], times: Array | None = None) -> Array:
        """For each row of the log, its row here: with `as_of`, the latest before its time. A blank key matches none."""
        places, labels = spell_rows(columns, strict=True)
        first = gather(self._first_rows(labels), places)
        if times is None or not len(self.table):
            return first
        dates = self._versions[0]
        (versions, rows) = self._index
        start = first.astype(np.int64) * (len(dates) + 1)
        before = np.searchsorted(versions, start + np.searchsorted(dates, times)) - 1
        found = (before >= 0) & (versions[before] >= start) & (first < len(self.table))
        return np.where(found, rows[before], len(self.table)).astype(np.int32)

    def _warn_of_conflicts(self) -> None:
        (versions, rows) = self._index
        own = self._versions[1]
        first = rows[np.searchsorted(versions, own)]
        repeats = np.flatnonzero(
            (first < np.arange(len(first)))
            & self.keys.labels.is_valid().to_numpy(zero_copy_only=False)
        )
        for name in self.table.arrow.column_names if len(repeats) else ():
            cells = self.table.cells(name)
            places, labels = spell_rows([cells.values])
            spelt = labels.fill_null("").take(places)
            differs = pc.not_equal(spelt.take(repeats), spelt.take(first[repeats])).to_numpy(
                zero_copy_only=False
            )
            if differs.any():
                row = int(repeats[differs.argmax()])
                key = self.keys.names(np.array([row]))[0]
                kept = spelt[int(first[row])].as_py()
                problem = f"but an earlier row with the duplicate key {key} has {kept!r}. The first row is used."
                logger.warning("%s", cells.error(row, problem))
                return


def _with_blank(values: pa.Array) -> pa.Array:
    return pa.concat_arrays([values, pa.nulls(1, values.type)])
