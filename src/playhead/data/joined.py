"""One file with its side tables and derived columns: any column by name, as it was written."""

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
from playhead.data.numbers import INT64_LIMIT, Type, to_numbers, type_of
from playhead.data.settings import EVERYONE, Data
from playhead.data.tables import Cells, Table
from playhead.data.times import ISO, find_format, to_seconds, to_time


@dataclass(frozen=True)
class Found:
    """A column, at the size of the table that it belongs to."""

    cells: Cells
    side: int | None = None
    """The side table whose rows the cells follow, if they are not the log's."""


class JoinedTable:
    """A name means the latest derived column, else the file's own, else a side table's.

    A derived column can read those above it, and a join's key the joins above it, so nothing can
    refer to itself.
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
        """Return the column that a name means.

        Args:
            name: The column, as the config writes it.
            path: The setting that asks for it, for errors.
            derived: How many of the derived columns it may mean, from the first. All by default.
            joined: How many of the side tables it may be in, from the first. All by default.
        """
        derived_names = list(self.data.derive)[:derived]
        own_name = self.data.aliases.get(name, name)
        if own_name in derived_names or own_name not in self.data.derive:
            name = own_name
        if name in derived_names:
            above = derived_names.index(name)
            return self._memo((name, joined), lambda: self._derive(name, above, joined))
        if name == EVERYONE:
            ones = pa.array(np.ones(len(self.table), np.int8))
            return Found(Cells(name, ones, self.table.source, self.table.place))
        is_here = self.table.find(name) is not None
        was_in_training_file = self.facts.in_log.setdefault(name, is_here)
        if not was_in_training_file:
            side = self._side_with(name, path, derived_names, joined)
            return Found(side.cells(name), side.number)
        if not is_here and path.startswith("features"):
            problem = f"{self.table.source} has no column {name!r}, unlike the training file"
            remedy = "Add it"
            if self.data.has_target:
                remedy += " or, if it is known only after the event, list it in data.outcomes"
            raise InputError(f"{path}: {problem}. {remedy}.")
        return Found(self.table.cells(name, path))

    def cells(self, name: str, path: str, joined: int | None = None) -> Cells:
        """Return the column that `find` gives, with a cell for each row of the log."""
        return self._for_each_row(self.find(name, path, joined=joined))

    def has(self, name: str) -> bool:
        """Return whether the file has a column, or all that a derived one is made of."""
        sql = self.data.derive.get(name)
        inputs = (name,) if sql is None else derive.inputs_of(name, sql)
        for column in inputs:
            is_of_side_table = not self.facts.in_log.get(column, True)
            if self.table.find(column) or is_of_side_table:
                continue
            if column == name or not self.has(column):
                return False
        return True

    def times(self, joined: int | None = None) -> Array:
        """Return each row's time in nanoseconds. `joined` is as in `find`."""

        def read() -> Array:
            cells = self.cells(str(self.data.time), "data.time", joined)
            return to_time(cells, self.time_format(cells))

        return self._memo(("times", joined), read)

    def link(self, number: int) -> Array:
        """Return, for each row of the log, its row in the side table with that number."""
        side = self.sides[number]

        def match() -> Array:
            keys = [self.cells(name, side.path, number).values for name in side.join.by]
            return side.link(keys, self.times(number) if side.join.as_of else None)

        return self._memo(number, match)

    def matches(self) -> dict[str, int]:
        """Return how many rows each join matches."""
        return {
            side.name: int((self.link(side.number) < len(side.table)).sum()) for side in self.sides
        }

    def settle_type(self, cells: Cells, name: str) -> Type:
        """Return the type that the facts have under `name`. The first cells to come decide it."""
        if name not in self.facts.types:
            self.facts.types[name] = type_of(cells, self.data.decimal)
        return self.facts.types[name]

    def time_format(self, cells: Cells) -> str:
        """Return how a column's times are written. The facts keep the first answer."""
        if pa.types.is_temporal(cells.values.type):
            return ISO
        written = self.data.formats.get(cells.name)
        if not written:
            written = find_format(cells, self.facts.formats.get(cells.name))
        self.facts.formats.setdefault(cells.name, written)
        return written

    def _side_with(
        self, name: str, path: str, derived_names: list[str], joined: int | None
    ) -> Side:
        """Return the only side table that has a column."""
        sides = [side for side in self.sides[:joined] if side.find(name)]
        if len(sides) > 1:
            raise _ambiguous(name, path, sides)
        if not sides:
            side_columns = [column for side in self.sides for column in side.table.names]
            message = str(self.table.lacks(name, path, derived_names + side_columns))
            if path.startswith("features") and "." in name:
                message += " No generator provides it either."
            raise InputError(message)
        return sides[0]

    def _for_each_row(self, found: Found) -> Cells:
        cells = found.cells
        if found.side is None:
            return cells
        link = self.link(found.side)
        nested = None if cells.nested is None else cells.nested.take(link)
        return Cells(
            cells.name, cells.values.take(link), self.table.source, self.table.place, nested
        )

    def _derive(self, name: str, above: int, joined: int | None) -> Found:
        """A column that is made from one side table alone is computed at that table's size."""
        sql = self.data.derive[name]
        inputs = [
            self.find(column, f"data.derive.{name}", above, joined)
            for column in derive.inputs_of(name, sql)
        ]
        side = inputs[0].side if len({found.side for found in inputs}) == 1 else None
        if side is None:
            table = self.table
            columns = [self._for_each_row(found) for found in inputs]
            rows = len(table)
        else:
            table = self.sides[side].table
            columns = [found.cells for found in inputs]
            rows = len(table) + 1  # with the blank for rows without a match
        values = derive.evaluate(name, sql, [self._for_sql(cells, name) for cells in columns], rows)
        result = Table(table.source, [name], pa.table({name: values}), table.place)
        return Found(result.cells(name), side)

    def _for_sql(self, cells: Cells, derived_name: str) -> pa.Array:
        """Return an input of a derived column, in the type that it had in the training file."""
        if cells.nested is not None:
            return cells.nested
        kind = self.settle_type(cells, f"{cells.name} in {derived_name}")
        if kind in ("text", "dirty"):
            places, labels = spell_rows([cells.values])
            return labels.take(places)
        if kind == "date":
            seconds = to_seconds(cells, self.time_format(cells))
            microseconds = pa.array(np.round(seconds * 1e6), from_pandas=True)
            return microseconds.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))
        return self._numbers_for_sql(cells, derived_name, are_whole=kind == "integer")

    def _numbers_for_sql(self, cells: Cells, derived_name: str, are_whole: bool) -> pa.Array:
        if are_whole:
            # Through text they stay exact beyond 2**53.
            with contextlib.suppress(pa.ArrowInvalid):
                return spell(cells.values).cast(pa.int64())
        numbers = to_numbers(cells, self.data.decimal)
        if (np.abs(numbers) >= INT64_LIMIT).any() and not pa.types.is_floating(cells.values.type):
            # These may be whole numbers beyond 64 bits, such as unsigned hashes.
            with contextlib.suppress(pa.ArrowInvalid):
                return spell(cells.values).cast(pa.decimal128(38, 0))
        if not are_whole:
            return pa.array(numbers, from_pandas=True).cast(pa.float64(), safe=False)
        has_fraction = numbers % 1 > 0
        if has_fraction.any():
            raise cells.error(
                int(has_fraction.argmax()),
                f"but data.derive.{derived_name} saw only whole numbers in training. "
                "Round it, or train with this row.",
            )
        return pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False)


def _ambiguous(name: str, path: str, sides: list[Side]) -> InputError:
    """Return the error for a column that several side tables have."""
    options = [f"{side.name}.{name.removeprefix(f'{side.name}.')}" for side in sides]
    if len(set(options)) < len(sides):
        return InputError(
            f"{path}: two side tables called {sides[0].name} have {name}. Give each join a `name`."
        )
    return InputError(f"{path}: write {' or '.join(options)}, since each has {name}.")
