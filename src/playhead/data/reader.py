"""Reads the training file, and later any other file in the same way."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import logger
from playhead.data.derive import inputs_of, sources_of, sql_of
from playhead.data.joined import JoinedTable
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.log_builder import CellCache, Labels, LogBuilder, NeedsByRole
from playhead.data.numbers import find_classes
from playhead.data.settings import Data, Need, as_source, stem_of
from playhead.data.sources import read_table
from playhead.data.tables import Table, loose


@dataclass
class Reader:
    """Turns tables into logs, with the columns that a config needs."""

    data: Data
    needs: list[Need]
    sides: list[Side] = field(default_factory=list)
    facts: Facts = field(default_factory=Facts)
    known_cells: CellCache | None = None
    """In a warm run, what cells have been read as. A few rows are sooner looked up than converted.

    It holds only the classes and the history's ids, so rows to predict cannot make it grow without
    bound.
    """
    further: dict[str, Reader] = field(default_factory=dict)
    """The readers of the further logs."""

    def __post_init__(self) -> None:
        # SQL in a setting is read as one more derived column.
        derived = {need.column: sql_of(need.column) for need in self.needs if need.is_sql}
        if derived.keys() - self.data.derive.keys():
            self.data = self.data.model_copy(update={"derive": self.data.derive | derived})

    @classmethod
    def open(cls, data: Data, needs: Iterable[Need]) -> Self:
        """Return a reader that has read the side tables."""
        reader = cls(data, list(needs))
        wanted = reader.wanted | set(data.outcomes)
        reader.sides = [Side.read(data, number, wanted) for number in range(len(data.joins))]
        return reader

    def with_sides(self, newer: Any) -> Self:
        """Return a reader with newer side tables.

        `newer` is a mapping from a join's name to its source, or files that are named like those
        that they replace.
        """
        names = [side.name for side in self.sides]
        if not isinstance(newer, Mapping):
            newer = _by_join_name(as_list(newer), names)
        sides = list(self.sides)
        for name, source in newer.items():
            if name not in names:
                raise InputError(
                    f"--join: the run has no side table called {name!r}. Write NAME=FILE. "
                    f"{nearest(name, names)}"
                )
            number = names.index(name)
            sides[number] = Side.read(self.data, number, self.wanted, source)
        return replace(self, sides=sides)

    def settled(self) -> Self:
        """Return a reader for a log that holds the columns of the present side tables."""
        reader = replace(self, sides=[copy.copy(side) for side in self.sides])
        for side in reader.sides:
            side.is_new = False
        return reader

    def table(self, source: Any) -> Table:
        """Return the wanted columns of a file, a frame or a database's table."""
        if isinstance(source, list) and not source and self.facts.columns:
            source = {name: [] for name in self.facts.columns}  # no row is there to name them
        return read_table(source, self.wanted, form=self.data)

    def training_log(self, table: Table) -> Log:
        """Return the training file as a log. It settles the facts and the vocabularies."""
        log = self.sample_log(table)
        self.require_matches(table.source)
        return log

    def require_matches(self, source: str) -> None:
        """Refuse a join that matched no row of the training file, which is called `source`."""
        for side in self.sides:
            if not self.facts.matched[side.name]:
                raise InputError(
                    f"{side.path}: no row of {source} matches {side.table.source}. Check the keys."
                )

    def sample_log(self, table: Table) -> Log:
        """Do as `training_log` does, for some of the rows, which a join may well not match."""
        if not len(table):
            raise InputError(
                f"{table.source} has a header but no rows: it is empty. "
                "Point data.train at the log."
            )
        data = self.data
        joined = self._join(table)
        self._require_outcomes(joined)
        self._refuse_leakage()
        if data.has_target:
            target = joined.cells(data.target, "data.target")
            self.facts.classes = find_classes(target, data.task, data.positive, data.decimal)
        self.facts.matched = joined.matches()
        self.facts.columns = list(table.names)
        log = self._read(joined, None, "required")
        self.sides = self.settled().sides
        return log

    def later_log(self, table: Table, history: Log, labels: Labels = "ignored") -> Log:
        """Return further rows, with the history's codes."""
        return self._read(self._join(table), history, labels)

    def events(self, table: Table, history: Log) -> Log:
        """Return rows for the history, with labels or without."""
        joined = self._join(table)
        target = self.data.target
        if len(table) > 1 and self.data.has_target and not joined.has(target):
            logger.info(
                "%s has no column %r, so its rows come without labels.", table.source, target
            )
        only_answers = self._has_only_answers(joined)
        if only_answers:
            self._require_whole_filters(joined)
        return self._read(joined, history, "optional", only_answers)

    def is_outcome(self, name: str, derived: int | None = None, joined: int | None = None) -> bool:
        """Return whether a column is an outcome, or is derived from or joined by one.

        `derived` and `joined` limit what the name can mean, as in `JoinedTable.find`.
        """
        if loose(name) in self._declared_outcomes:
            return True
        derived_names = list(self.data.derive)[:derived]
        if name in derived_names:
            above = derived_names.index(name)
            inputs = inputs_of(name, self.data.derive[name])
            return any(self.is_outcome(column, above, joined) for column in inputs)
        sides = [
            side for side in self.sides[:joined] if side.find(name) and name not in side.join.by
        ]
        if any(self._is_declared_in(side, name) for side in sides):
            return True
        return any(
            self.is_outcome(key, derived, side.number) for side in sides for key in side.join.by
        )

    @cached_property
    def wanted(self) -> set[str]:
        """The columns to read from a file."""
        data = self.data
        names = {data.target, data.time, data.id, data.weight, *self._needs_by_column}
        for name, sql in data.derive.items():
            names.update(inputs_of(name, sql))
        for join in data.joins:
            names.update(join.by)
        names.update([data.aliases.get(str(name)) for name in names])
        return {name for name in names if name}

    def _join(self, table: Table) -> JoinedTable:
        return JoinedTable(self.data, self.facts, table, self.sides)

    def _read(
        self, joined: JoinedTable, history: Log | None, labels: Labels, only_answers: bool = False
    ) -> Log:
        builder = LogBuilder(joined, history, labels, self._outcomes, self.known_cells)
        return builder.build(self._needs_by_column, only_answers)

    def _has_only_answers(self, joined: JoinedTable) -> bool:
        """Return whether a table holds late answers alone: it has row ids, and no users."""
        data = self.data
        if not (data.id and joined.table.find(data.id)):
            return False
        event_column = data.user[0] if data.has_users else data.time or data.item
        return bool(event_column and not joined.has(event_column))

    def _require_whole_filters(self, joined: JoinedTable) -> None:
        """Refuse late answers that bear on a filter, but are not enough to work it out again."""
        sources = sources_of(self.data.derive)
        for need in self.needs:
            if need.is_sql and not joined.has(need.column):
                given = [name for name in sources[need.column] if joined.table.find(name)]
                if any(map(self.is_outcome, given)):
                    raise InputError(
                        f"{joined.table.source}: {need.path} needs "
                        f"{', '.join(sources[need.column])} together. Send them all with the id."
                    )

    def _require_outcomes(self, joined: JoinedTable) -> None:
        """Refuse a name in `data.outcomes` that no table has, even if no feature reads it."""
        for number, name in enumerate(self.data.outcomes):
            if name not in self.data.derive and joined.table.find(name) is None:
                joined.find(name, f"data.outcomes[{number}]")

    def _refuse_leakage(self) -> None:
        for need in self._all_needs:
            if need.own_row and need.column in self._outcomes:
                what = "the target" if need.column == self.data.target else "an outcome"
                raise InputError(
                    f"{need.path}: {need.column} is {what}, known only after the event, so it "
                    "would leak. Use its history instead: "
                    f"{{kind: target_mean, of: {need.column}, keys: [{self.data.user[0]}]}}."
                )

    def _is_declared_in(self, side: Side, name: str) -> bool:
        """Return whether a side table's column is declared an outcome under another spelling."""
        column = str(side.find(name))
        if loose(f"{side.name}.{column}") in self._declared_outcomes:
            return True
        # Without the table's name, it means the log's own column if there is one.
        return self.facts.in_log.get(column) is False and loose(column) in self._declared_outcomes

    @cached_property
    def _declared_outcomes(self) -> set[str]:
        """The target, `data.outcomes`, and any column from which alone one of them is derived."""
        declared = {loose(name) for name in (self.data.target, *self.data.outcomes)}
        sources = sources_of(self.data.derive)
        declared |= {
            loose(columns[0])
            for name, columns in sources.items()
            if loose(name) in declared and len(columns) == 1
        }
        # If all that the target is made of were known beforehand, it would give the target away.
        target_sources = sources.get(self.data.target)
        if target_sources and declared.isdisjoint(map(loose, target_sources)):
            raise InputError(
                f"data.outcomes: list which of {', '.join(target_sources)} are known only after "
                "the event."
            )
        return declared

    @cached_property
    def _outcomes(self) -> frozenset[str]:
        return frozenset(need.column for need in self._all_needs if self.is_outcome(need.column))

    @cached_property
    def _all_needs(self) -> list[Need]:
        """The user and the item, which every log has, and then the config's needs."""
        needs = [Need(name, "id", "data.user") for name in self.data.user]
        if self.data.item:
            needs.append(Need(self.data.item, "id", "data.item"))
        return [*needs, *self.needs]

    @cached_property
    def _needs_by_column(self) -> dict[str, NeedsByRole]:
        """For each column, the first need of each role."""
        by_column: dict[str, NeedsByRole] = {}
        for need in self._all_needs:
            by_column.setdefault(need.column, {}).setdefault(need.role, need)
        return by_column


def _by_join_name(files: Iterable[Any], names: list[str]) -> dict[str, Any]:
    """Name each file as a join would. One file for a run's only join may have any name."""
    named = {stem_of(as_source(file)) or "join0": file for file in files}
    if len(names) == len(named) == 1:
        return dict(zip(names, named.values(), strict=True))
    return named
