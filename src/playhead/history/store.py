"""A run's events, with the indexes that find a few of them without reading the rest."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, rows_where
from playhead.base.paged import PagedArray
from playhead.base.sorting import sort_rows
from playhead.data.ids import Ids
from playhead.data.log import Activity, Log
from playhead.history.keys import PairTable

NO_ROWS = np.zeros(0, np.int32)
COLUMN = "column/"
INDEX = "index/"


class TimeIndex(NamedTuple):
    """The events in the order of their times."""

    times: PagedArray
    rows: PagedArray


class IdIndex(NamedTuple):
    """The first event with each value of `data.id`. The first two arrays are a `PairTable`."""

    id_slots: PagedArray
    id_hashes: PagedArray
    first_rows: PagedArray


class UserIndex(NamedTuple):
    """For each user, the number of their events and the time of the latest."""

    event_counts: PagedArray
    latest_times: PagedArray


class EventStore:
    """Events in the order of their arrival. An index is built when it is first needed."""

    def __init__(self, schema: Log, arrays: dict[str, PagedArray]) -> None:
        self.schema = schema
        """The log without its rows: the roles, the vocabularies and the side tables."""
        self.arrays = arrays
        """The columns and the indexes, by the names under which a run saves them."""

    @classmethod
    def of(cls, log: Log) -> Self:
        """Hold a log, without a copy. Only a `copy` of the result may be changed."""
        arrays = {COLUMN + name: PagedArray(values) for name, values in log.arrays.items()}
        return cls(log.take(NO_ROWS), arrays)

    @classmethod
    def restore(cls, schema: Log, arrays: dict[str, PagedArray]) -> Self:
        """Take the columns and the indexes from a run's saved arrays. `schema` needs no arrays."""
        own = {name: array for name, array in arrays.items() if name.startswith((COLUMN, INDEX))}
        no_rows = {
            name.removeprefix(COLUMN): np.zeros(0, array.dtype)
            for name, array in own.items()
            if name.startswith(COLUMN)
        }
        return cls(replace(schema, arrays=no_rows), own)

    def __len__(self) -> int:
        return len(self._column("target"))

    def copy(self) -> Self:
        """Return a store that can be changed without changing this one."""
        return type(self)(self.schema, {name: array.copy() for name, array in self.arrays.items()})

    @property
    def log(self) -> Log:
        """All the events. This reads them all."""
        arrays = {name: self._column(name).whole() for name in self.schema.arrays}
        return replace(self.schema, arrays=arrays)

    def take(self, rows: Array) -> Log:
        """Return the events with these numbers."""
        arrays = {name: self._column(name).take(rows) for name in self.schema.arrays}
        return replace(self.schema, arrays=arrays)

    def users_of(self, rows: Array) -> Array:
        """Return the user's code for each of these events."""
        name = self.schema.data.user_column
        if f"id:{name}" in self.schema.arrays:
            return self._column(f"id:{name}").take(rows)
        return self.take(rows).users.codes  # the user comes from a side table

    def append(self, rows: Log) -> None:
        """Add events at the end."""
        numbers = np.arange(len(self), len(self) + len(rows), dtype=np.int32)
        for name in self.schema.arrays:
            self._column(name).append(rows.arrays[name])
        if self._has(TimeIndex):
            self._index_times(rows.when, numbers)
        if self._has(UserIndex):
            self._index_users(rows)
        if self._has(IdIndex):
            self._index_ids(rows.row_ids, numbers)

    def update(self, numbers: Array, rows: Log) -> None:
        """Give the events with these numbers the labels, outcomes and ids of `rows`."""
        ids = ["row", "serial"] if rows.data.id else []
        for name in [*rows.answer_arrays, *ids]:
            self._column(name).load(numbers)[numbers] = rows.arrays[name]
        if self._has(IdIndex):
            self._index_ids(rows.row_ids, numbers)

    def build_indexes(self) -> None:
        """Build every index that this log can have."""
        if self.schema.data.time:
            _ = self.by_time, self._by_user
        if self.schema.data.id:
            _ = self._by_id

    @property
    def by_time(self) -> TimeIndex:
        """The events in the order of their times."""
        if not self._has(TimeIndex):
            times = self._column("time").whole()
            order = sort_rows(times)
            self._keep(TimeIndex(PagedArray(times[order]), PagedArray(order)))
        return TimeIndex(*self._arrays_of(TimeIndex))

    @property
    def latest_time(self) -> int:
        """The time of the latest event."""
        return int(self.by_time.times.part(len(self) - 1, len(self))[0])

    def activity(self) -> Activity:
        """Return what `Activity.of` would for the whole log, which must have times."""
        if not self._has(UserIndex):  # one pass is faster than building the indexes
            return Activity.of(self.log)
        rank = Activity.end_rank(len(self))
        end = int(self.by_time.times.part(rank, rank + 1)[0])
        users = self._by_user
        return Activity(users.event_counts.whole(), users.latest_times.whole(), end)

    def at_times(self, times: Array) -> Array:
        """Return the events that have one of these times."""
        if not self._has(TimeIndex):
            return rows_where(pd.Index(self._column("time").whole(), copy=False).isin(times))
        index = self.by_time
        times = np.unique(times)
        starts, stops = np.split(index.times.search(np.concatenate([times, times + 1])), 2)
        counts = stops - starts
        ranks = np.arange(counts.sum()) + np.repeat(stops - np.cumsum(counts), counts)
        return index.rows.take(ranks)

    def with_ids(self, hashes: Array) -> Array:
        """Return the first event with each of these values of `data.id`, for those that it has."""
        hashes = hashes[hashes > 0]
        if not len(hashes):
            return NO_ROWS
        index = self._by_id
        table = PairTable(index.id_slots, index.id_hashes)
        known = len(table)
        codes = _number_hashes(table, hashes)
        table.forget(known)
        return index.first_rows.take(codes[codes < known])

    def lookalikes(self, rows: Log, by_time: bool) -> Array:
        """Return, in order, the events that share an id or, `by_time`, a time with any row."""
        found = self.with_ids(rows.row_ids)
        if by_time and len(rows):
            is_all_later = self._has(TimeIndex) and rows.when.min() > self.latest_time
            if not is_all_later:
                found = np.concatenate([found, self.at_times(rows.when)])
        return np.unique(found) if len(found) else found

    @property
    def _by_id(self) -> IdIndex:
        if not self._has(IdIndex):
            table = PairTable.empty()
            self._keep(IdIndex(table.slots, table.pairs, PagedArray(NO_ROWS)))
            self._index_ids(self._column("row").whole(), np.arange(len(self), dtype=np.int32))
            table.fit_slots()
        return IdIndex(*self._arrays_of(IdIndex))

    @property
    def _by_user(self) -> UserIndex:
        if not self._has(UserIndex):
            self._keep(UserIndex(*(PagedArray(np.zeros(0, np.int64)) for _ in UserIndex._fields)))
            self._index_users(self.log)
        return UserIndex(*self._arrays_of(UserIndex))

    def _index_times(self, times: Array, numbers: Array) -> None:
        """Sort the index again from the earliest of the new times on."""
        index = self.by_time
        size = len(index.times)
        start = int(index.times.search(times.min(keepdims=True) + 1)[0])
        index.times.append(times)
        index.rows.append(numbers)
        if start < size or len(times) > 1:
            order = np.argsort(index.times.part(start, len(self)), kind="stable")
            for array in index:
                end = array.part(start, len(self))
                end[:] = end[order]

    def _index_users(self, rows: Log) -> None:
        users = rows.users
        index = self._by_user
        more = max(0, users.size - len(index.event_counts))
        if more:
            index.event_counts.append(np.zeros(more, np.int64))
            index.latest_times.append(np.full(more, np.iinfo(np.int64).min))
        np.add.at(index.event_counts.load(users.codes), users.codes, 1)
        np.maximum.at(index.latest_times.load(users.codes), users.codes, rows.when)

    def _index_ids(self, hashes: Array, numbers: Array) -> None:
        index = self._by_id
        has_id = rows_where(hashes > 0)
        table = PairTable(index.id_slots, index.id_hashes)
        known = len(table)
        codes = _number_hashes(table, hashes[has_id])
        # Codes count up as ids first appear, so a new id's first row is where the highest rises.
        highest = np.maximum.accumulate(np.maximum(codes, known - 1))
        is_first = np.diff(highest, prepend=known - 1) > 0
        index.first_rows.append(numbers[has_id[is_first]])

    def _column(self, name: str) -> PagedArray:
        return self.arrays[COLUMN + name]

    def _has(self, index: type[TimeIndex | IdIndex | UserIndex]) -> bool:
        return INDEX + index._fields[0] in self.arrays

    def _keep(self, index: TimeIndex | IdIndex | UserIndex) -> None:
        self.arrays |= {INDEX + name: array for name, array in index._asdict().items()}

    def _arrays_of(self, index: type[TimeIndex | IdIndex | UserIndex]) -> list[PagedArray]:
        return [self.arrays[INDEX + name] for name in index._fields]


def _number_hashes(table: PairTable, hashes: Array) -> Array:
    """Number 64-bit hashes as pairs of halves."""
    high = Ids((hashes >> np.uint64(32)).astype(np.int32), 2**32)
    low = Ids(hashes.astype(np.int32), 2**32)
    return table.number(high, low).codes
