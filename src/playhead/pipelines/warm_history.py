"""A warm run's history. The statistics hold all of it but a short *tail*.

Each read sweeps the tail and its own rows, then takes that back, so that events which tie or come a little late land in
their right place. An event older than the tail makes the next read build the statistics again.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from playhead.base.arrays import Array, with_room
from playhead.data.ids import OpenVocabulary, Vocabulary
from playhead.data.log import Log
from playhead.data.merge import merge
from playhead.features.memory import Memory
from playhead.features.table import Features
from playhead.history.clocks import Order, Ticks, Time
from playhead.history.rounds import count_rounds
from playhead.history.timeline import Timeline
from playhead.pipelines.history import History
from playhead.pipelines.run import Run

KEPT, BATCH = 16, 112
"""The newest rows that stay in the tail, and how many more it gathers before they are folded in for good."""


class WarmHistory:
    def __init__(self, run: Run, late: int, is_fast: bool) -> None:
        """`late` is in nanoseconds. Unless it `is_fast`, each read sweeps all history."""
        self._run, self._clock, self._late, self._is_fast = run, run.config.the_clock, late, is_fast
        vocabularies: dict[str, Vocabulary] = {name: OpenVocabulary(v) for name, v in run.log.vocabularies.items()}
        self._replace_history(replace(run.log, vocabularies=vocabularies))

    def add(self, rows: Log, source: str) -> None:
        by_content = self._run.knows_rows_by_content
        if self._memory is None or not self._fits_tail(rows):
            merged = merge(self.log, rows, source, by_content)
            if len(merged.log) > self._size or len(merged.filled):
                self._replace_history(merged.log)
            return
        is_anonymous = rows.has_events and not np.any(rows.arrays.get("row", 0))
        if is_anonymous and (not by_content or rows.when.min() > self.latest_time):  # none can be known already
            self._write(rows, self._tail[:0])
        else:
            self._write(merge(self.rows.take(self._tail), rows, source, by_content).log, self._tail)
        if len(self._tail) > self._longest_tail:
            self._shorten_tail()

    @property
    def log(self) -> Log:
        return replace(self.rows, arrays={name: values[: self._size] for name, values in self.rows.arrays.items()})

    def _replace_history(self, log: Log) -> None:
        """`rows` is a log with room at its end."""
        self.rows, self._size = (
            replace(log, arrays={n: with_room(a, len(a) + 1) for n, a in log.arrays.items()}),
            len(log),
        )
        self._memory: Memory | None = None
        self.latest_time, self._tail = int(log.when.max()), np.arange(len(log))

    def _ticks(self, rows: Log, numbers: Array) -> Ticks:
        if isinstance(self._clock, Time):
            return self._clock.ticks_at(Ticks(rows.when, rows.when), self.latest_time)
        return Ticks(numbers, numbers)

    def _fits_tail(self, rows: Log) -> bool:
        assert self._memory
        ids, is_whole = rows.arrays.get("row"), rows.has_events
        if ids is not None and ids.any():
            outside = ids[(ids > 0) & ~np.isin(ids, self.rows.arrays["row"][self._tail])].tolist()
            if outside and (not is_whole or not self._known_ids.isdisjoint(outside)):
                return False
        return not is_whole or self._ticks(rows, np.array([self._size])).events.min() >= self._memory.floor

    def _write(self, rows: Log, places: Array) -> None:
        """The first of `rows` go to `places`, and the rest to the end."""
        added = np.arange(self._size, self._size + len(rows) - len(places))
        self._size, self._tail = self._size + len(added), np.concatenate([self._tail, added])
        for name, values in rows.arrays.items():
            self.rows.arrays[name] = with_room(self.rows.arrays[name], self._size)
            self.rows.arrays[name][np.concatenate([places, added]) if len(places) else added] = values
        self.latest_time = max(self.latest_time, int(rows.when.max()))

    def _timeline(self, later: Log, ticks: Ticks) -> Timeline:
        """The part of the tail that `later` may see, and its users' rows just before it, which listen ratios need."""
        tail = self._tail[self._tail_ticks().events < ticks.events.max()]
        users = np.unique(self.rows.users.codes[tail]).tolist() if self._last_rows else []
        numbers = np.concatenate(
            [np.array([row for user in users for row in self._last_rows.get(user, ())], int), tail]
        )
        log = self.rows.take(numbers)
        return Timeline.of(self._clock, log, self._ticks(log, numbers), (later, ticks))

    def _tail_ticks(self) -> Ticks:
        times = {name: self.rows.arrays[name][self._tail] for name in ("time",) if name in self.rows.arrays}
        return self._ticks(replace(self.rows, arrays=times), self._tail)

    def _shorten_tail(self) -> None:
        assert self._memory
        ticks, tail = self._tail_ticks(), self.rows.take(self._tail)
        settled = np.sort(ticks.events)[-min(KEPT, len(tail))]
        if tail.data.time:
            settled = min(settled, ticks.events[tail.when >= self.latest_time - self._late].min())
        if settled > self._memory.floor:
            floor = np.array([settled])
            self._memory.advance(self._timeline(tail.take(np.zeros(1, np.int32)), Ticks(floor, floor)))
            folded, self._tail = self._tail[ticks.labels < settled], self._tail[ticks.labels >= settled]
            users, when = self.rows.users.codes[folded], ticks.events if isinstance(self._clock, Order) else tail.when
            is_last = count_rounds(users, when[ticks.labels < settled], np.ones(len(users), bool)) == 1
            last_rows = defaultdict(list)
            for user, row in zip(users[is_last].tolist(), folded[is_last].tolist(), strict=True):
                last_rows[user].append(row)
            self._last_rows |= last_rows
            if "row" in self.rows.arrays:
                self._known_ids.update(np.unique(self.rows.arrays["row"][folded]).tolist())
        self._longest_tail = len(self._tail) + BATCH

    def features(self, later: Log) -> Features:
        if self._is_fast and self._memory is None:
            self._memory = Memory(self._run.config.plan(), self._run.learnt)
            self._last_rows: dict[int, list[int]] = {}
            self._known_ids: set[int] = set()
            self._shorten_tail()
        if self._memory and len(later):
            ticks = self._ticks(later, np.full(len(later), self._size))
            if ticks.events.min() >= self._memory.floor:
                return self._memory.read(self._timeline(later, ticks))
        return History.of(self._run.config, self.log).features(self._run.learnt, later)
