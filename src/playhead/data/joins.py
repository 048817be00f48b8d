"""Side tables. They stay their own size: each row of the log holds a link to one of their rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.work import logger
from playhead.data.ids import spell_rows
from playhead.data.settings import Join, is_frame
from playhead.data.tables import Cells, Table, read_table


@dataclass(frozen=True)
class Side:
    join: Join
    number: int
    table: Table

    @classmethod
    def read(cls, join: Join, number: int, wanted: Collection[str] | None) -> Self:
        if wanted is not None:
            wanted = {*wanted, *(name.partition(".")[2] for name in wanted), *join.by.values()}
        side = cls(join, number, read_table(join.file, wanted, f"the frame of data.joins[{number}]"))
        side._warn_of_conflicts()
        return side

    @property
    def name(self) -> str:
        stem = f"join{self.number}" if is_frame(self.join.file) else Path(self.join.file).name.split(".")[0]
        return self.join.name or stem

    @property
    def path(self) -> str:
        return f"data.joins[{self.number}].by"

    def find(self, name: str) -> str | None:
        return self.table.find(name.removeprefix(f"{self.name}."))

    def cells(self, name: str) -> Cells:
        """A column, with one more cell at the end: the blank that rows without a match link to."""
        cells = self.table.cells(name.removeprefix(f"{self.name}."))
        return replace(cells, name=name, values=pa.concat_arrays([cells.values, pa.nulls(1, cells.values.type)]))

    @cached_property
    def _keys(self) -> pa.Array:
        places, labels = spell_rows([self.table.cells(c, self.path).values for c in self.join.by.values()], strict=True)
        return labels.take(places)

    def _first_rows(self, keys: pa.Array) -> Array:
        return pc.index_in(keys, self._keys, skip_nulls=True).fill_null(len(self.table)).to_numpy()

    def link(self, columns: Sequence[pa.Array]) -> Array:
        """For each row of the log, the first row here with its key. A blank key matches nothing."""
        places, labels = spell_rows(columns, strict=True)
        return gather(self._first_rows(labels), places)

    def _warn_of_conflicts(self) -> None:
        first = self._first_rows(self._keys)
        repeats = np.flatnonzero(first < np.arange(len(first)))
        for name in self.table.arrow.column_names if len(repeats) else ():
            cells = self.table.cells(name)
            places, labels = spell_rows([cells.values])
            spelt = labels.fill_null("").take(places)
            differs = pc.not_equal(spelt.take(repeats), spelt.take(first[repeats])).to_numpy(zero_copy_only=False)
            if differs.any():
                row = int(repeats[differs.argmax()])
                key, kept = self._keys[row].as_py().replace("\x1f", ", "), spelt[int(first[row])].as_py()
                problem = f"but an earlier row with the duplicate key {key} has {kept!r}. The first row is used."
                logger.warning("%s", cells.error(row, problem))
