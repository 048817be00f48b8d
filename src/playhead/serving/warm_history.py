"""A warm run's history. The statistics hold all of it but a short *tail*.

Each read sweeps the tail and its own rows, then takes that back, so that events which tie or come a little late land in
their right place. For an event or a label that is older than the tail, the latest folds are undone until the tail
reaches back to it. Only one that is older than those too makes the next read build the statistics again.
"""

from collections import defaultdict, deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, with_room
from playhead.data.ids import OpenVocabulary, Vocabulary
from playhead.data.log import Log
from playhead.data.merge import merge
from playhead.features.memory import Memory, Undo
from playhead.features.table import Features
from playhead.history.clocks import Order, Ticks, Time
from playhead.history.in_log import find_in_log
from playhead.history.rounds import count_rounds
from playhead.history.timeline import Timeline
from playhead.pipelines.history import History
from playhead.pipelines.run import Run

TAIL_LENGTHS = (16_384, 2048, 256, 16)
"""A long tail is folded in by these steps, so that a late label undoes little more than the rows since its event."""
BATCH = 112
"""How many more rows the tail gathers before it is shortened again."""
UNDO_BYTES = 2**27


class Fold(NamedTuple):
    """One shortening of the tail, with all that it takes to undo it."""

    undo: Undo
    nbytes: int
    rows: Array
    last_rows: dict[int, list[int]]
    """As they were before, for the users of `rows`."""
    latest_folded: int


class WarmHistory:
    def __init__(self, run: Run, late: int, is_fast: bool) -> None:
        """`late` is in nanoseconds. Unless it `is_fast`, each read sweeps all history."""
        self._run = run
        self._clock = run.config.the_clock
        self._late = late
        self._is_fast = is_fast
        vocabularies: dict[str, Vocabulary] = {
            name: OpenVocabulary(v) for name, v in run.log.vocabularies.items()
        }
        self._replace_history(replace(run.log, vocabularies=vocabularies))

    def add(self, rows: Log, source: str) -> None:
        by_content = self._run.knows_rows_by_content
        while self._folds and not self._fits_tail(rows):
            self._undo_fold()
        if self._memory is None or not self._fits_tail(rows):
            merged = merge(self.log, rows, source, by_content)
            if len(merged.log) > self._size or len(merged.filled):
                self._replace_history(merged.log)
        elif self._are_surely_new(rows):
            self._write(rows, self._tail[:0])
        else:
            self._write(merge(self.rows.take(self._tail), rows, source, by_content).log, self._tail)
        if self._memory and len(self._tail) > self._longest_tail:
            self._shorten_tail()

    def _are_surely_new(self, rows: Log) -> bool:
        if not rows.has_events or rows.row_ids.any():
            return False
        return not self._run.knows_rows_by_content or (
            len(rows) == 1 and rows.when[0] > self.latest_time
        )

    @property
    def log(self) -> Log:
        return replace(
            self.rows,
            arrays={name: values[: self._size] for name, values in self.rows.arrays.items()},
        )

    def _replace_history(self, log: Log) -> None:
        """`rows` is a log with room at its end."""
        self.rows = replace(
            log, arrays={n: with_room(a, len(a) + 1) for n, a in log.arrays.items()}
        )
        self._size = len(log)
        self._memory: Memory | None = None
        self._folds: deque[Fold] = deque()
        self._undo_bytes = 0
        self._last_rows: dict[int, list[int]] = {}
        self._known_ids: set[int] = set()
        self._latest_folded = np.iinfo(np.int64).min
        self.latest_time = int(log.when.max())
        self._tail = np.arange(len(log))

    def _ticks(self, rows: Log, numbers: Array) -> Ticks:
        if isinstance(self._clock, Time):
            return self._clock.ticks_at(Ticks(rows.when, rows.when), self.latest_time)
        return Ticks(numbers, numbers)

    def _fits_tail(self, rows: Log) -> bool:
        assert self._memory
        ids = rows.row_ids
        is_whole = rows.has_events
        if ids.any():
            outside = ids[(ids > 0) & ~np.isin(ids, self.rows.arrays["row"][self._tail])].tolist()
            if outside and (not is_whole or not self._known_ids.isdisjoint(outside)):
                return False
        if not is_whole:
            return True
        may_repeat_a_folded_row = (
            self._run.knows_rows_by_content and rows.when.min() <= self._latest_folded
        )
        is_late = self._ticks(rows, np.array([self._size])).events.min() < self._memory.floor
        return not (is_late or may_repeat_a_folded_row)

    def _write(self, rows: Log, places: Array) -> None:
        """The first of `rows` go to `places`, and the rest to the end."""
        added = np.arange(self._size, self._size + len(rows) - len(places))
        self._size = self._size + len(added)
        self._tail = np.concatenate([self._tail, added])
        for name, values in rows.arrays.items():
            self.rows.arrays[name] = with_room(self.rows.arrays[name], self._size)
            self.rows.arrays[name][np.concatenate([places, added]) if len(places) else added] = (
                values
            )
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
        times = {
            name: self.rows.arrays[name][self._tail]
            for name in ("time",)
            if name in self.rows.arrays
        }
        return self._ticks(replace(self.rows, arrays=times), self._tail)

    def _shorten_tail(self) -> None:
        assert self._memory
        ticks = self._tail_ticks().events
        floors = np.sort(ticks)[[-min(length, len(ticks)) for length in TAIL_LENGTHS]]
        if self.rows.data.time:
            is_recent = self.rows.when[self._tail] >= self.latest_time - self._late
            floors = np.minimum(floors, ticks[is_recent].min(initial=floors[-1]))
        for floor in np.unique(floors[floors > max(self._memory.floor, ticks.min())]):
            self._fold(int(floor))
        self._longest_tail = len(self._tail) + BATCH

    def _fold(self, floor: int) -> None:
        """Fold in all that enters history before this tick. Rows whose labels have entered leave the tail."""
        assert self._memory
        ticks = self._tail_ticks()
        reader = self.rows.take(self._tail[:1])
        timeline = self._timeline(reader, Ticks(np.array([floor]), np.array([floor])))
        undo = self._memory.advance(timeline, undoable=len(timeline.log) <= 2 * TAIL_LENGTHS[0])
        leaves = ticks.labels < floor
        folded = self._tail[leaves]
        self._tail = self._tail[~leaves]
        times = self.rows.when[folded] if self.rows.data.time else folded
        last_rows = self._last_rows_among(
            folded, ticks.events[leaves] if isinstance(self._clock, Order) else times
        )
        if undo is None:
            self._folds.clear()
            self._undo_bytes = 0
        else:
            before = {user: self._last_rows.get(user, []) for user in last_rows}
            self._remember(Fold(undo, undo.nbytes, folded, before, self._latest_folded))
        self._last_rows |= last_rows
        self._latest_folded = int(times.max(initial=self._latest_folded))
        if self.rows.data.id:
            self._known_ids.update(np.unique(self.rows.row_ids[folded]).tolist())

    def _last_rows_among(self, rows: Array, when: Array) -> dict[int, list[int]]:
        users = self.rows.users.codes[rows]
        is_last = count_rounds(users, when, np.ones(len(users), bool)) == 1
        last_rows = defaultdict(list)
        for user, row in zip(users[is_last].tolist(), rows[is_last].tolist(), strict=True):
            last_rows[user].append(row)
        return last_rows

    def _remember(self, fold: Fold) -> None:
        self._folds.append(fold)
        self._undo_bytes += fold.nbytes
        while self._undo_bytes > UNDO_BYTES:
            self._undo_bytes -= self._folds.popleft().nbytes

    def _undo_fold(self) -> None:
        assert self._memory
        fold = self._folds.pop()
        self._undo_bytes -= fold.nbytes
        self._memory.take_back(fold.undo)
        self._tail = np.sort(np.concatenate([fold.rows, self._tail]))
        self._last_rows |= fold.last_rows
        self._latest_folded = fold.latest_folded
        if self.rows.data.id:
            self._known_ids.difference_update(self.rows.row_ids[fold.rows].tolist())

    def features(self, later: Log) -> Features:
        if self._is_fast and self._memory is None:
            self._memory = Memory(self._run.config.plan(), self._run.learnt)
            self._shorten_tail()
        if self._memory and len(later) and not self._may_hold(later):
            ticks = self._ticks(later, np.full(len(later), self._size))
            if ticks.events.min() >= self._memory.floor:
                return self._memory.read(self._timeline(later, ticks))
        return History.of(self._run.config, self.log).features(self._run.learnt, later)

    def _may_hold(self, later: Log) -> bool:
        """On the order clock, a row that history holds must be read at its own place, not at the end."""
        if not isinstance(self._clock, Order):
            return False
        if later.data.time and later.when.min() <= self._latest_folded:
            return True
        if not self._known_ids.isdisjoint(later.row_ids[later.row_ids > 0].tolist()):
            return True
        return bool((find_in_log(self._clock, self.rows.take(self._tail), later) >= 0).any())
