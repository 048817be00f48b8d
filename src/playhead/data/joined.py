"""One file with its side tables and derived columns: any column by name, still as it was written."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.work import Memo
from playhead.data import derive
from playhead.data.ids import spell, spell_rows
from playhead.data.joins import Side
from playhead.data.log import Facts
from playhead.data.numbers import Type, to_numbers, type_of
from playhead.data.settings import EVERYONE, Data
from playhead.data.tables import Cells, Table
from playhead.data.times import ISO, find_format, to_seconds, to_time


@dataclass(frozen=True)
class Found:
    cells: Cells
    side: int | None = None
    """The side table whose rows the cells follow, if they are not the log's."""


class JoinedTable:
    """A name means the latest derived column, else the file's own, else a side table's.

    A derived column can read those above it, and a join's key the joins above it, so nothing can refer to itself.
    """

    def __init__(self, data: Data, facts: Facts, table: Table, sides: list[Side]) -> None:
        self.data = data
        self.facts = facts
        self.table = table
        self.sides = sides
        self._memo = Memo()

    def find(
        self, name: str, path: str, derived: int | None = None, joined: int | None = None
    ) -> Found:
        names = list(self.data.derive)[:derived]
        if name in names:
            return self._memo((name, joined), lambda: self._derive(name, names.index(name), joined))
        if name == EVERYONE:
            return Found(
                Cells(
                    name,
                    pa.array(np.ones(len(self.table), np.int8)),
                    self.table.source,
                    self.table.place,
                )
            )
        if self.facts.in_log.setdefault(name, self.table.find(name) is not None):
            if self.table.find(name) is None and path.startswith("features"):
                remedy = "Add it or, if it is known only after the event, list it in data.outcomes."
                raise InputError(
                    f"{path}: {self.table.source} has no column {name!r}, unlike the training file. {remedy}"
                )
            return Found(self.table.cells(name, path))
        sides = [side for side in self.sides[:joined] if side.find(name)]
        if len(sides) > 1:
            options = {f"{side.name}.{name.removeprefix(f'{side.name}.')}": None for side in sides}
            if len(options) < len(sides):
                raise InputError(
                    f"{path}: two side tables called {sides[0].name} have {name}. Give each join a `name`."
                )
            raise InputError(f"{path}: write {' or '.join(options)}, since each has {name}.")
        if not sides:
            others = [*names, *(column for side in self.sides for column in side.table.names)]
            is_offer = path.startswith("features") and "." in name
            raise InputError(
                f"{self.table.lacks(name, path, others)}{' No generator provides it either.' * is_offer}"
            )
        return Found(sides[0].cells(name), sides[0].number)

    def has(self, name: str) -> bool:
        """Whether the file has a column, or what a derived one is made of."""
        inputs = (
            derive.inputs_of(name, self.data.derive[name]) if name in self.data.derive else (name,)
        )
        return all(
            self.table.find(c) or not self.facts.in_log.get(c, True) or (c != name and self.has(c))
            for c in inputs
        )

    def times(self, joined: int | None = None) -> Array:
        def read() -> Array:
            cells = self.flat(self.find(str(self.data.time), "data.time", joined=joined))
            return to_time(cells, self.format(cells))

        return self._memo(("times", joined), read)

    def flat(self, found: Found) -> Cells:
        """A cell for each row of the log."""
        if found.side is None:
            return found.cells
        link = self.link(found.side)
        nested = None if found.cells.nested is None else found.cells.nested.take(link)
        return Cells(
            found.cells.name,
            found.cells.values.take(link),
            self.table.source,
            self.table.place,
            nested,
        )

    def link(self, number: int) -> Array:
        side = self.sides[number]
        keys = (
            self.flat(self.find(name, side.path, joined=number)).values for name in side.join.by
        )
        return self._memo(
            number, lambda: side.link(list(keys), self.times(number) if side.join.as_of else None)
        )

    def matches(self) -> dict[str, int]:
        """How many rows each join matches."""
        return {
            side.name: int((self.link(side.number) < len(side.table)).sum()) for side in self.sides
        }

    def type(self, cells: Cells, name: str) -> Type:
        if name not in self.facts.types:
            self.facts.types[name] = type_of(cells, self.data.decimal)
        return self.facts.types[name]

    def format(self, cells: Cells) -> str:
        if pa.types.is_temporal(cells.values.type):
            return ISO
        written = self.data.formats.get(cells.name) or find_format(
            cells, self.facts.formats.get(cells.name)
        )
        self.facts.formats.setdefault(cells.name, written)
        return written

    def _derive(self, name: str, place: int, joined: int | None) -> Found:
        sql = self.data.derive[name]
        inputs = [
            self.find(column, f"data.derive.{name}", place, joined)
            for column in derive.inputs_of(name, sql)
        ]
        side = inputs[0].side if len({found.side for found in inputs}) == 1 else None
        columns = [found.cells if side is not None else self.flat(found) for found in inputs]
        home = self.table if side is None else self.sides[side].table
        typed = [self._typed(cells, name) for cells in columns]
        values = derive.evaluate(name, sql, typed, len(home) + (side is not None))
        return Found(
            Table(home.source, [name], pa.table({name: values}), home.place).cells(name), side
        )

    def _typed(self, cells: Cells, reader: str) -> pa.Array:
        """The column as SQL should see it."""
        if cells.nested is not None:
            return cells.nested
        kind = self.type(cells, f"{cells.name} in {reader}")
        if kind in ("text", "dirty"):
            places, labels = spell_rows([cells.values])
            return labels.take(places)
        if kind == "date":
            microseconds = pa.array(
                np.round(to_seconds(cells, self.format(cells)) * 1e6), from_pandas=True
            )
            return microseconds.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))
        if kind == "integer":
            with contextlib.suppress(pa.ArrowInvalid):  # exact beyond 2**53
                return spell(cells.values).cast(pa.int64())
        numbers = to_numbers(cells, self.data.decimal)
        if (np.abs(numbers) >= 2.0**63).any() and not pa.types.is_floating(cells.values.type):
            with contextlib.suppress(
                pa.ArrowInvalid
            ):  # whole numbers beyond 64 bits, such as unsigned hashes
                return spell(cells.values).cast(pa.decimal128(38, 0))
        if kind == "integer" and (fractions := numbers % 1 > 0).any():
            problem = f"but data.derive.{reader} saw only whole numbers in training. Round it, or train with this row."
            raise cells.error(int(fractions.argmax()), problem)
        return pa.array(numbers, from_pandas=True).cast(
            pa.int64() if kind == "integer" else pa.float64(), safe=False
        )
