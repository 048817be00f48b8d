"""A run that stays in memory: it takes events, scores rows and ranks candidates, whatever the history's length."""

import threading
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Array, with_room
from playhead.base.errors import InputError
from playhead.base.files import PathLike
from playhead.base.settings import as_list, nanoseconds
from playhead.base.work import HERE, logger, thread_limit
from playhead.data.ids import OpenVocabulary, Vocabulary
from playhead.data.log import Log
from playhead.data.merge import merge
from playhead.data.settings import is_frame
from playhead.data.sources import read_table
from playhead.data.tables import Table
from playhead.features.memory import Memory
from playhead.features.table import Features
from playhead.history.clocks import Order, Ticks, Time
from playhead.history.rounds import count_rounds
from playhead.history.timeline import Timeline
from playhead.pipelines.history import History
from playhead.pipelines.run import Run

KEPT, BATCH = 16, 112
"""The newest rows that stay in the tail, and how many more it gathers before they are folded in for good."""


class Warm:
    """Its predictions are those of `run.observe(events).predict(rows)`. Any number of threads may call it.

    The statistics hold all but a short *tail* of history. Each call sweeps the tail and its own rows, then takes that
    back, so that events which tie or come a little late land in their right place. An event older than the tail makes
    the next call build the statistics again.
    """

    def __init__(self, run: Run, late: str | None = None) -> None:
        self._run, self._lock, self._clock = run, threading.Lock(), run.config.the_clock
        try:
            self._late = nanoseconds(late) if late else 0
        except ValueError as error:
            raise InputError(f"late: {error}") from None
        self._reader, self._plan = replace(run.reader.settled(), known_cells={}), run.config.plan()
        for side, own in zip(run.reader.sides, self._reader.sides, strict=True):
            own.keys, own.is_new = OpenVocabulary(side.keys), side.is_new
        if obstacle := self._obstacle():
            logger.warning("Each call will sweep the whole history, since %s.", obstacle)
        self._is_fast = not obstacle
        vocabularies: dict[str, Vocabulary] = {name: OpenVocabulary(v) for name, v in run.log.vocabularies.items()}
        self._replace_history(replace(run.log, vocabularies=vocabularies))
        if self._is_fast:
            with thread_limit(HERE):
                run.estimate(self._features(self._rows.take(np.array([self._rows.when[: self._size].argmax()]))))

    def observe(self, events: Any) -> None:
        """Add events to history: a dict, a list of dicts, a frame or a file. A late label needs only its row's `id`."""
        with self._lock, thread_limit(HERE):
            table = self._reader.table(events)
            rows = self._absorbed(self._reader.events(table, self._rows))
            by_content = self._run.knows_rows_by_content
            if not len(rows):
                return
            if self._memory is None or not self._fits_tail(rows):
                merged = merge(self._log, rows, table.source, by_content)
                if len(merged.log) > self._size or len(merged.filled):
                    self._replace_history(merged.log)
                return
            is_news = rows.has_events and not np.any(rows.arrays.get("row", 0))
            is_news = is_news and (not by_content or rows.when.min() > self._latest_time)
            merged_rows = rows if is_news else merge(self._rows.take(self._tail), rows, table.source, by_content).log
            self._write(merged_rows, self._tail[: 0 if is_news else None])
            if len(self._tail) > self._longest_tail:
                self._shorten_tail()

    def predict(self, rows: Any) -> pd.DataFrame:
        """A prediction for each row."""
        table = self._reader.table(rows)
        return self._run.submission(table, self._score(table))

    def rank(self, user: Any, candidates: Any, at: Any = None, **context: Any) -> pd.DataFrame:
        """The candidates, best first, with their predictions.

        They are item ids, or a frame or a list of dicts with the item's columns. `context` has the other columns,
        which they all share. The time `at` is now by default, and after the latest event.
        """
        data = self._run.config.data
        if not data.item:
            raise InputError("rank needs data.item, the column of what is ranked. Name it in the config, and train.")
        if len(as_list(user)) != len(data.user):
            raise InputError(f"rank: the user is a list with a value for each of {', '.join(data.user)}.")
        if not (is_frame(candidates) and len(getattr(candidates, "shape", ())) == 2):
            candidates = list(candidates)
            candidates = candidates if candidates and isinstance(candidates[0], dict) else {data.item: candidates}
        given = read_table(candidates, what="the candidates")
        shared = dict(zip(data.user, as_list(user), strict=True)) | context
        if data.time:
            shared[data.time] = (
                pa.scalar(max(time.time_ns(), self._latest_time + 1), pa.timestamp("ns")) if at is None else at
            )
        columns = dict(zip(given.arrow.column_names, given.arrow.columns, strict=True))
        columns |= {name: pa.repeat(value, len(given)) for name, value in shared.items()}
        predictions = self._score(Table(given.source, list(columns), pa.table(columns)))
        order = np.argsort(-predictions, kind="stable")
        items = given.cells(data.item).values.take(order).to_numpy(zero_copy_only=False)
        return pd.DataFrame({data.item: items, data.target: predictions[order]}, index=order)

    def run(self) -> Run:
        """A run with the history as it is now."""
        with self._lock:
            vocabularies = {name: Vocabulary(v.labels, v.known) for name, v in self._rows.vocabularies.items()}
            log = replace(self._log.take(np.arange(self._size)), vocabularies=vocabularies)
            return replace(self._run, reader=replace(self._reader, known_cells=None), log=log, path=None)

    def save(self, out: PathLike, force: bool = False) -> None:
        self.run().save(out, force)

    def _obstacle(self) -> str | None:
        clock = self._clock
        if not isinstance(clock, Time | Order) or clock.together:
            return "only the time and order clocks, without `together`, leave earlier ticks as they are"
        if isinstance(clock, Time) and clock.refresh and clock.at is None:
            return "each event moves the blocks' edges. Fix them with clock.at"
        return next((f"{g.kind} cannot keep warm" for g in self._plan.generators.values() if not g.keeps_warm), None)

    @property
    def _log(self) -> Log:
        return replace(self._rows, arrays={name: values[: self._size] for name, values in self._rows.arrays.items()})

    def _replace_history(self, log: Log) -> None:
        """`_rows` is a log with room at its end."""
        self._rows, self._size = (
            replace(log, arrays={n: with_room(a, len(a) + 1) for n, a in log.arrays.items()}),
            len(log),
        )
        self._memory: Memory | None = None
        self._latest_time, self._tail = int(log.when.max()), np.arange(len(log))

    def _absorbed(self, rows: Log) -> Log:
        """The first whole rows bring the columns of any newer side table."""
        if rows.has_events and any(side.is_new for side in self._reader.sides):
            self._rows, self._reader = replace(self._rows, sides=rows.sides), self._reader.settled()
        return rows

    def _ticks(self, rows: Log, numbers: Array) -> Ticks:
        if isinstance(self._clock, Time):
            return self._clock.ticks_at(Ticks(rows.when, rows.when), self._latest_time)
        return Ticks(numbers, numbers)

    def _fits_tail(self, rows: Log) -> bool:
        assert self._memory
        ids, is_whole = rows.arrays.get("row"), rows.has_events
        if ids is not None and ids.any():
            outside = ids[(ids > 0) & ~np.isin(ids, self._rows.arrays["row"][self._tail])].tolist()
            if outside and (not is_whole or not self._known_ids.isdisjoint(outside)):
                return False
        return not is_whole or self._ticks(rows, np.array([self._size])).events.min() >= self._memory.floor

    def _write(self, rows: Log, places: Array) -> None:
        """The first of `rows` go to `places`, and the rest to the end."""
        added = np.arange(self._size, self._size + len(rows) - len(places))
        self._size, self._tail = self._size + len(added), np.concatenate([self._tail, added])
        for name, values in rows.arrays.items():
            self._rows.arrays[name] = with_room(self._rows.arrays[name], self._size)
            self._rows.arrays[name][np.concatenate([places, added]) if len(places) else added] = values
        self._latest_time = max(self._latest_time, int(rows.when.max()))

    def _timeline(self, later: Log, ticks: Ticks) -> Timeline:
        """The part of the tail that `later` may see, and its users' rows just before it, which listen ratios need."""
        tail = self._tail[self._tail_ticks().events < ticks.events.max()]
        users = np.unique(self._rows.users.codes[tail]).tolist() if self._last_rows else []
        numbers = np.concatenate(
            [np.array([row for user in users for row in self._last_rows.get(user, ())], int), tail]
        )
        log = self._rows.take(numbers)
        return Timeline.of(self._clock, log, self._ticks(log, numbers), (later, ticks))

    def _tail_ticks(self) -> Ticks:
        times = {name: self._rows.arrays[name][self._tail] for name in ("time",) if name in self._rows.arrays}
        return self._ticks(replace(self._rows, arrays=times), self._tail)

    def _shorten_tail(self) -> None:
        assert self._memory
        ticks, tail = self._tail_ticks(), self._rows.take(self._tail)
        settled = np.sort(ticks.events)[-min(KEPT, len(tail))]
        if tail.data.time:
            settled = min(settled, ticks.events[tail.when >= self._latest_time - self._late].min())
        if settled > self._memory.floor:
            floor = np.array([settled])
            self._memory.advance(self._timeline(tail.take(np.zeros(1, np.int32)), Ticks(floor, floor)))
            folded, self._tail = self._tail[ticks.labels < settled], self._tail[ticks.labels >= settled]
            users, when = self._rows.users.codes[folded], ticks.events if isinstance(self._clock, Order) else tail.when
            is_last = count_rounds(users, when[ticks.labels < settled], np.ones(len(users), bool)) == 1
            last_rows = defaultdict(list)
            for user, row in zip(users[is_last].tolist(), folded[is_last].tolist(), strict=True):
                last_rows[user].append(row)
            self._last_rows |= last_rows
            if "row" in self._rows.arrays:
                self._known_ids.update(np.unique(self._rows.arrays["row"][folded]).tolist())
        self._longest_tail = len(self._tail) + BATCH

    def _features(self, later: Log) -> Features:
        if self._is_fast and self._memory is None:
            self._memory = Memory(self._plan, self._run.learnt)
            self._last_rows: dict[int, list[int]] = {}
            self._known_ids: set[int] = set()
            self._shorten_tail()
        if self._memory and len(later):
            ticks = self._ticks(later, np.full(len(later), self._size))
            if ticks.events.min() >= self._memory.floor:
                return self._memory.read(self._timeline(later, ticks))
        return History.of(self._run.config, self._log).features(self._run.learnt, later)

    def _score(self, table: Table) -> Array:
        with thread_limit(HERE):
            with self._lock:
                features = self._features(self._absorbed(self._reader.later_log(table, self._rows)))
            return self._run.estimate(features)[1]
