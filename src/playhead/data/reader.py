"""The door: reads the training file, and later any other file in the same way."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.work import in_parallel
from playhead.data.derive import inputs_of
from playhead.data.ids import Vocabulary, spell_rows
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.numbers import find_classes, to_labels, to_numbers
from playhead.data.settings import Data, Need
from playhead.data.sheet import Found, Sheet
from playhead.data.tables import Table, loose, read_table
from playhead.data.times import to_seconds, to_time


@dataclass
class Reader:
    data: Data
    needs: list[Need]
    sides: list[Side] = field(default_factory=list)
    facts: Facts = field(default_factory=Facts)

    @classmethod
    def open(cls, data: Data, needs: Iterable[Need]) -> Self:
        reader = cls(data, list(needs))
        reader.sides = [Side.read(join, number, reader._wanted) for number, join in enumerate(data.joins)]
        return reader

    def table(self, source: Any) -> Table:
        return read_table(source, self._wanted)

    def training_log(self, table: Table) -> Log:
        """The training file as a log. It settles the facts and the vocabularies."""
        if not len(table):
            raise InputError(f"{table.source} has a header but no rows: it is empty. Point data.train at the log.")
        sheet = Sheet(self.data, self.facts, table, self.sides)
        for i, name in enumerate(self.data.outcomes):
            if name not in self.data.derive and table.find(name) is None:
                sheet.find(name, f"data.outcomes[{i}]")
        for need in self._needs:
            if need.own_row and self.is_outcome(need.column):
                what = "the target" if need.column == self.data.target else "an outcome"
                raise InputError(
                    f"{need.path}: {need.column} is {what}, known only after the event, so it would leak. Use its "
                    f"history instead: {{kind: target_mean, of: {need.column}, keys: [{self.data.user[0]}]}}."
                )
        target = sheet.flat(sheet.find(self.data.target, "data.target"))
        self.facts.classes = find_classes(target, self.data.task, self.data.positive, self.data.decimal)
        for side in self.sides:
            if (sheet.link(side.number) == len(side.table)).all():
                raise InputError(f"{side.path}: no row of {table.source} matches {side.table.source}. Check the keys.")
        return self._read(sheet, {}, labelled=True)

    def later_log(self, table: Table, history: Log, labelled: bool = False) -> Log:
        """Further rows. Unless they are `labelled`, their target and outcomes are not even looked at."""
        return self._read(Sheet(self.data, self.facts, table, self.sides), history.vocabularies, labelled)

    def is_outcome(self, name: str, derived: int | None = None, joined: int | None = None) -> bool:
        """Whether a column is known only after the event, or is made from or joined by one that is."""
        if loose(name) in self._declared_outcomes:
            return True
        names = list(self.data.derive)[:derived]
        if name in names:
            return any(self.is_outcome(c, names.index(name), joined) for c in inputs_of(name, self.data.derive[name]))
        sides = [side for side in self.sides[:joined] if side.find(name) and name not in side.join.by]
        return any(self.is_outcome(key, derived, side.number) for side in sides for key in side.join.by)

    @cached_property
    def _declared_outcomes(self) -> set[str]:
        declared, target = set(self.data.outcomes), self.data.target
        if target in self.data.derive:
            inputs = inputs_of(target, self.data.derive[target])
            if len(inputs) > 1 and declared.isdisjoint(inputs):
                raise InputError(f"data.outcomes: list which of {', '.join(inputs)} are known only after the event.")
            declared.update(inputs if len(inputs) == 1 else ())
        return {loose(name) for name in (target, *declared)}

    @cached_property
    def _needs(self) -> list[Need]:
        roles = [Need(name, "id", "data.user") for name in self.data.user]
        if self.data.item:
            roles.append(Need(self.data.item, "id", "data.item"))
        return [*roles, *self.needs]

    @cached_property
    def _wanted(self) -> set[str]:
        data = self.data
        names = {data.target, data.time, data.id, *(need.column for need in self._needs)}
        names.update(column for name, sql in data.derive.items() for column in inputs_of(name, sql))
        names.update(column for join in data.joins for column in join.by)
        return {name for name in names if name}

    def _read(self, sheet: Sheet, earlier: dict[str, Vocabulary], labelled: bool) -> Log:
        data, size = self.data, len(sheet.table)
        outcomes = frozenset(need.column for need in self._needs if self.is_outcome(need.column))
        log = Log(data, self.facts, {}, {}, dict(earlier), outcomes)

        def encode(name: str, columns: list[Any]) -> Array:
            places, labels = spell_rows(columns)
            codes, log.vocabularies[name] = (earlier.get(name) or Vocabulary.of(labels)).encode(places, labels)
            return codes

        def read_target() -> None:
            log.arrays["target"] = np.full(size, np.nan, np.float32 if log.is_classification else np.float64)
            if labelled:
                cells = sheet.flat(sheet.find(data.target, "data.target"))
                log.arrays["target"] = to_labels(cells, self.facts.classes, data.decimal)

        def read_time() -> None:
            if data.time:
                cells = sheet.flat(sheet.find(data.time, "data.time"))
                log.arrays["time"] = to_time(cells, sheet.format(cells))

        def read_user() -> None:
            if len(data.user) > 1:
                columns = [sheet.flat(sheet.find(name, "data.user")).values for name in data.user]
                log.arrays[f"id:{data.user_column}"] = encode(data.user_column, columns)

        def read_column(name: str, needs: list[Need]) -> None:
            if name in outcomes and not labelled:
                log.arrays[f"number:{name}"] = np.full(size, np.nan)
                return
            found = sheet.find(name, needs[0].path)
            found = Found(sheet.flat(found)) if name in outcomes else found
            if any(need.role == "plain" for need in needs):
                sheet.type(found.cells, name)
            for role in {self.facts.role(name, need.role) for need in needs}:
                if role == "id":
                    values = encode(name, [found.cells.values])
                elif role == "date":
                    values = to_seconds(found.cells, sheet.format(found.cells))
                else:
                    values = to_numbers(found.cells, data.decimal)
                if found.side is None:
                    log.arrays[f"{role}:{name}"] = values
                else:
                    log.arrays[f"link:{found.side}"] = sheet.link(found.side)
                    log.sides[f"{role}:{name}"] = f"link:{found.side}", values

        by_column: dict[str, list[Need]] = {}
        for need in self._needs:
            by_column.setdefault(need.column, []).append(need)
        jobs = [read_target, read_time, read_user, *(partial(read_column, *item) for item in by_column.items())]
        in_parallel(lambda job: job(), jobs, "reading columns")
        return log
