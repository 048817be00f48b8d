"""The door: reads the training file, and later any other file in the same way."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import in_parallel, logger
from playhead.data.derive import inputs_of, sources_of
from playhead.data.ids import Vocabulary, hash_texts, serial_numbers, spell_rows
from playhead.data.joined import Found, JoinedTable
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.numbers import find_classes, to_labels, to_numbers
from playhead.data.settings import Data, Join, Need
from playhead.data.sources import read_table
from playhead.data.tables import Table, loose
from playhead.data.times import to_seconds

FEW_ROWS = 1000
Labels = Literal["ignored", "optional", "required"]
"""What becomes of a file's target and weights. Its outcomes go with them, but only the training file must have any."""


@dataclass
class Reader:
    data: Data
    needs: list[Need]
    sides: list[Side] = field(default_factory=list)
    facts: Facts = field(default_factory=Facts)
    known_cells: dict[Any, dict[Any, Any]] | None = None
    """In a warm run, what cells have been read as: it takes a few rows longer to convert than to look up.

    It holds the classes and the ids of the history alone, so rows to predict cannot make it grow without bound.
    """

    @classmethod
    def open(cls, data: Data, needs: Iterable[Need]) -> Self:
        reader = cls(data, list(needs))
        wanted = reader.wanted | set(data.outcomes)
        reader.sides = [Side.read(data, number, wanted) for number in range(len(data.joins))]
        return reader

    def with_sides(self, newer: Any) -> Self:
        """With newer side tables: files named like those they replace, or a mapping from a join's name."""
        names = [side.name for side in self.sides]
        sides = list(self.sides)
        if not isinstance(newer, Mapping):
            newer = {Join(file=file, by={"": ""}).label(0): file for file in as_list(newer)}
            newer = (
                dict(zip(names, newer.values(), strict=True))
                if len(names) == len(newer) == 1
                else newer
            )
        for name, source in newer.items():
            if name not in names:
                raise InputError(
                    f"--join: the run has no side table called {name!r}. Write NAME=FILE. {nearest(name, names)}"
                )
            sides[names.index(name)] = Side.read(self.data, names.index(name), self.wanted, source)
        return replace(self, sides=sides)

    def table(self, source: Any) -> Table:
        return read_table(source, self.wanted, form=self.data)

    def training_log(self, table: Table) -> Log:
        """The training file as a log. It settles the facts and the vocabularies."""
        log = self.sample_log(table)
        self.require_matches(table.source)
        return log

    def require_matches(self, source: str) -> None:
        for side in self.sides:
            if not self.facts.matched[side.name]:
                raise InputError(
                    f"{side.path}: no row of {source} matches {side.table.source}. Check the keys."
                )

    def sample_log(self, table: Table) -> Log:
        """As `training_log`, for some of its rows, which a join may well not match."""
        if not len(table):
            raise InputError(
                f"{table.source} has a header but no rows: it is empty. Point data.train at the log."
            )
        sheet = JoinedTable(self.data, self.facts, table, self.sides)
        for i, name in enumerate(self.data.outcomes):
            if name not in self.data.derive and table.find(name) is None:
                sheet.find(name, f"data.outcomes[{i}]")
        for need in self._needs:
            if need.own_row and need.column in self._outcomes:
                what = "the target" if need.column == self.data.target else "an outcome"
                raise InputError(
                    f"{need.path}: {need.column} is {what}, known only after the event, so it would leak. Use its "
                    f"history instead: {{kind: target_mean, of: {need.column}, keys: [{self.data.user[0]}]}}."
                )
        target = sheet.flat(sheet.find(self.data.target, "data.target"))
        self.facts.classes = find_classes(
            target, self.data.task, self.data.positive, self.data.decimal
        )
        self.facts.matched = sheet.matches()
        self.facts.columns = list(table.names)
        log = self._read(sheet, None, "required")
        self.sides = self.settled().sides
        return log

    def settled(self) -> Self:
        """A reader for a log that holds the columns of the present side tables."""
        reader = replace(self, sides=[copy.copy(side) for side in self.sides])
        for side in reader.sides:
            side.is_new = False
        return reader

    def later_log(self, table: Table, history: Log, labels: Labels = "ignored") -> Log:
        """Further rows, with the history's codes."""
        return self._read(JoinedTable(self.data, self.facts, table, self.sides), history, labels)

    def events(self, table: Table, history: Log) -> Log:
        """Rows for history, with labels or without. A table with row ids and no users holds late answers alone."""
        sheet = JoinedTable(self.data, self.facts, table, self.sides)
        data = self.data
        if len(table) > 1 and not sheet.has(data.target):
            logger.info(
                "%s has no column %r, so its rows come without labels.", table.source, data.target
            )
        sign_of_event = data.user[0] if data.has_users else data.time or data.item
        only_answers = bool(
            data.id and table.find(data.id) and sign_of_event and not sheet.has(sign_of_event)
        )
        return self._read(sheet, history, "optional", only_answers)

    def is_outcome(self, name: str, derived: int | None = None, joined: int | None = None) -> bool:
        """Whether a column is known only after the event, or is made from or joined by one that is."""
        if loose(name) in self._declared_outcomes:
            return True
        names = list(self.data.derive)[:derived]
        if name in names:
            return any(
                self.is_outcome(c, names.index(name), joined)
                for c in inputs_of(name, self.data.derive[name])
            )
        sides = [
            side for side in self.sides[:joined] if side.find(name) and name not in side.join.by
        ]
        spellings = [f"{side.name}.{side.find(name)}" for side in sides]
        spellings += [
            column
            for side in sides
            if self.facts.in_log.get(column := str(side.find(name))) is False
        ]
        if not self._declared_outcomes.isdisjoint(map(loose, spellings)):
            return True
        return any(
            self.is_outcome(key, derived, side.number) for side in sides for key in side.join.by
        )

    @cached_property
    def _declared_outcomes(self) -> set[str]:
        """The target and `data.outcomes`; and, however many steps back, whatever one of them is derived from alone."""
        declared = {loose(name) for name in (self.data.target, *self.data.outcomes)}
        sources = sources_of(self.data.derive)
        declared |= {
            loose(own[0])
            for name, own in sources.items()
            if loose(name) in declared and len(own) == 1
        }
        of_target = sources.get(self.data.target)
        if of_target and declared.isdisjoint(
            map(loose, of_target)
        ):  # known columns would give the target away
            raise InputError(
                f"data.outcomes: list which of {', '.join(of_target)} are known only after the event."
            )
        return declared

    @cached_property
    def _outcomes(self) -> frozenset[str]:
        return frozenset(need.column for need in self._needs if self.is_outcome(need.column))

    @cached_property
    def _needs(self) -> list[Need]:
        roles = [Need(name, "id", "data.user") for name in self.data.user]
        if self.data.item:
            roles.append(Need(self.data.item, "id", "data.item"))
        return [*roles, *self.needs]

    @cached_property
    def _by_column(self) -> dict[str, dict[str, Need]]:
        """For each column, the first need of each role."""
        found: dict[str, dict[str, Need]] = {}
        for need in self._needs:
            found.setdefault(need.column, {}).setdefault(need.role, need)
        return found

    @cached_property
    def wanted(self) -> set[str]:
        """The columns to read from a file."""
        data = self.data
        names = {data.target, data.time, data.id, data.weight, *self._by_column}
        names.update(column for name, sql in data.derive.items() for column in inputs_of(name, sql))
        names.update(column for join in data.joins for column in join.by)
        return {name for name in names if name}

    def _read(
        self, sheet: JoinedTable, history: Log | None, labels: Labels, only_answers: bool = False
    ) -> Log:
        data = self.data
        size = len(sheet.table)
        earlier, older = ({}, {}) if history is None else (history.vocabularies, history.sides)
        log = Log(data, self.facts, {}, dict(older), dict(earlier), self._outcomes)

        def answer(name: str, path: str, is_outcome: bool = False) -> Any:
            is_required = labels == "required" and not (is_outcome and history is not None)
            is_read = is_required or (labels != "ignored" and sheet.has(name))
            return sheet.flat(sheet.find(name, path)) if is_read else None

        def recalled(
            purpose: str, values: Any, convert: Callable[[], Array], limit: float = np.inf
        ) -> Array:
            if (
                self.known_cells is None
                or not 0 < size == len(values) <= FEW_ROWS
                or pa.types.is_temporal(values.type)
            ):
                return convert()
            known = self.known_cells.setdefault((purpose, values.type), {})
            cells = [cell if cell == cell else None for cell in values.to_pylist()]  # NaN is no key
            if all(cell in known for cell in cells):
                return np.array([known[cell] for cell in cells])
            codes = convert()
            known.update(
                (cell, code) for cell, code in zip(cells, codes, strict=True) if not code >= limit
            )
            return codes

        def encode(name: str, columns: list[Any]) -> Array:
            coding = earlier[name].encode if name in earlier else Vocabulary.of
            codes, log.vocabularies[name] = coding(*spell_rows(columns))
            return codes

        def read_target() -> None:
            if cells := answer(data.target, "data.target"):
                log.arrays["target"] = recalled(
                    "target",
                    cells.values,
                    partial(to_labels, cells, self.facts.classes, data.decimal),
                )
            else:
                log.arrays["target"] = np.full(
                    size, np.nan, np.float32 if log.is_classification else np.float64
                )
            if data.weight:
                log.arrays["weight"] = np.full(size, np.nan)
            if data.weight and (cells := answer(data.weight, "data.weight")):
                log.arrays["weight"] = to_numbers(cells, data.decimal)
                if (bad := ~(log.arrays["weight"] >= 0) & ~np.isnan(log.target)).any():
                    raise cells.error(
                        int(bad.argmax()), "but a labelled row needs a weight of 0 or more."
                    )

        def read_row() -> None:
            if data.id:
                log.arrays["row"] = np.zeros(size, np.uint64)
                log.arrays["serial"] = np.zeros(size, np.int64)
            if data.id and sheet.table.find(data.id):
                places, spelt = spell_rows([sheet.table.cells(data.id).values])
                log.arrays["row"] = gather(
                    hash_texts(spelt) * spelt.is_valid().to_numpy(zero_copy_only=False), places
                )
                log.arrays["serial"] = gather(serial_numbers(spelt), places)

        def read_event() -> None:
            if data.time:
                log.arrays["time"] = sheet.times()
            if len(data.user) > 1:
                columns = [sheet.flat(sheet.find(name, "data.user")).values for name in data.user]
                log.arrays[f"id:{data.user_column}"] = encode(data.user_column, columns)

        def read_column(name: str, needs: dict[str, Need]) -> None:
            path = next(iter(needs.values())).path
            if name in self._outcomes:
                cells = answer(name, path, is_outcome=True)
                log.arrays[f"number:{name}"] = (
                    to_numbers(cells, data.decimal) if cells else np.full(size, np.nan)
                )
                return
            found = sheet.find(name, path)
            if "plain" in needs:
                sheet.type(found.cells, name)
            for role in {self.facts.role(name, role) for role in needs}:
                read = partial(convert, role, name, found)
                if role == "id" and name in earlier:
                    values = recalled(
                        role + name, found.cells.values, read, limit=len(earlier[name])
                    )
                else:
                    values = read()
                store(f"{role}:{name}", values, found.side)

        def convert(role: str, name: str, found: Found) -> Array:
            if role == "id":
                return encode(name, [found.cells.values])
            return (
                to_seconds(found.cells, sheet.format(found.cells))
                if role == "date"
                else to_numbers(found.cells, data.decimal)
            )

        def store(key: str, values: Array, side: int | None) -> None:
            if side is None:
                log.arrays[key] = values
            else:  # a newer side table goes below the older, to which the history stays linked
                log.sides[key] = (
                    f"link:{side}",
                    np.concatenate([older[key][1], values]) if older else values,
                )

        settled = {f"link:{side.number}" for side in self.sides if not side.is_new}
        held = {key.partition(":")[2] for key, (link, _) in log.sides.items() if link in settled}
        columns = [
            c
            for c in self._by_column.items()
            if c[0] in self._outcomes or not (only_answers or c[0] in held)
        ]
        jobs: list[Callable[[], None]] = [
            read_target,
            read_row,
            *([] if only_answers else [read_event]),
            *(partial(read_column, *c) for c in columns),
        ]
        in_parallel(lambda job: job(), jobs, "reading columns")
        for link, values in () if only_answers else dict(log.sides.values()).items():
            side = self.sides[int(link.removeprefix("link:"))]
            log.arrays[link] = sheet.link(side.number) + np.int32(len(values) - len(side.table) - 1)
        return replace(
            log, arrays=dict(sorted(log.arrays.items())), sides=dict(sorted(log.sides.items()))
        )
