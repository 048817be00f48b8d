"""A run that stays in memory: it takes events, scores rows and ranks candidates, whatever the history's length."""

import threading
import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Array
from playhead.base.errors import InputError, nearest
from playhead.base.places import PathLike
from playhead.base.settings import as_list, nanoseconds
from playhead.base.work import HERE, logger, thread_limit
from playhead.data.coverage import Coverage
from playhead.data.ids import OpenVocabulary, Vocabulary
from playhead.data.log import Log
from playhead.data.settings import is_frame
from playhead.data.sources import read_table
from playhead.data.tables import Table, loose
from playhead.features.table import Features
from playhead.history.clocks import Order, Time
from playhead.pipelines.config import Config
from playhead.pipelines.run import Run
from playhead.serving.warm_history import WarmHistory

COMPARED_ROWS = 2000
"""Rows are compared with the validation rows in stretches of about so many."""


class Warm:
    """Its predictions are those of `run.observe(events).predict(rows)`. Any number of threads may call it."""

    def __init__(self, run: Run, late: str | None = None) -> None:
        try:
            allowed = nanoseconds(late) if late else 0
        except ValueError as error:
            raise InputError(f"late: {error}") from None
        self._run = run
        self._lock = threading.Lock()
        self._reader = replace(run.reader.settled(), known_cells={})
        for side, own in zip(run.reader.sides, self._reader.sides, strict=True):
            own.keys = OpenVocabulary(side.keys)
            own.is_new = side.is_new
        if obstacle := _obstacle(run.config):
            logger.warning("Each call will sweep the whole history, since %s.", obstacle)
        self._history = WarmHistory(run, allowed, is_fast=not obstacle)
        self._coverage = Coverage()
        self._reported: set[str] = set()
        if not obstacle:
            with thread_limit(HERE):  # a first read builds the statistics, and loads the models
                run.estimate(self._history.features(_next_event(self._history.log)))

    def observe(self, events: Any) -> None:
        """Add events to history: a dict, a list of dicts, a frame or a file. A late label needs only its row's `id`."""
        with self._lock, thread_limit(HERE):
            table = self._reader.table(events)
            sizes = self._history.rows.vocabulary_sizes()
            rows = self._absorbed(self._reader.events(table, self._history.rows))
            digest = self._run.batch_digest(rows, events)
            if not len(rows) or self._run.has_batch(digest, len(rows)):
                return
            self._history.add(rows, table.source)
            if rows.has_events:
                self._compare(rows, sizes)
            if digest:
                self._run = self._run.with_batch(
                    {"source": table.source, "digest": digest, "rows": len(rows)}
                )

    def predict(self, rows: Any) -> pd.DataFrame:
        """A prediction for each row."""
        table = self._reader.table(rows)
        return self._run.submission(table, self._score(table))

    def rank(self, user: Any, candidates: Any, at: Any = None, **context: Any) -> pd.DataFrame:
        """The candidates, best first, with their predictions. For a log without users, `user` is None.

        They are item ids, or a frame or a list of dicts with the item's columns. `context` has the other columns,
        which they all share. The time is `at`, or is given under its column's name. By default it is now, and after
        the latest event.
        """
        data = self._run.config.data
        if not data.item:
            raise InputError(
                "rank needs data.item, the column of what is ranked. Name it in the config, and train."
            )
        if data.has_users and len(as_list(user)) != len(data.user):
            raise InputError(
                f"rank: the user is a list with a value for each of {', '.join(data.user)}."
            )
        if not (is_frame(candidates) and len(getattr(candidates, "shape", (0, 0))) == 2):
            candidates = list(candidates)
            candidates = (
                candidates
                if candidates and isinstance(candidates[0], dict)
                else {data.item: candidates}
            )
        given = read_table(candidates, what="the candidates")
        shared = self._shared_columns(given, at, context)
        if data.has_users:
            shared |= dict(zip(data.user, as_list(user), strict=True))
        columns = {name: given.arrow[name] for name in given.arrow.column_names}
        columns |= {name: pa.repeat(value, len(given)) for name, value in shared.items()}
        predictions = self._score(Table(given.source, list(columns), pa.table(columns)))
        order = np.argsort(-predictions, kind="stable")
        items = given.cells(data.item).values.take(order).to_numpy(zero_copy_only=False)
        return pd.DataFrame({data.item: items, data.target: predictions[order]}, index=order)

    def _shared_columns(
        self, candidates: Table, at: Any, context: dict[str, Any]
    ) -> dict[str, Any]:
        """The context and the time. Each name must be a column, and be given in one place alone."""
        data = self._run.config.data
        shared = {}
        for name, value in context.items():
            if loose(name) not in self._column_names:
                raise InputError(
                    f"rank: the log has no column {name!r}. {nearest(name, self._column_names.values())}"
                )
            shared[self._column_names[loose(name)]] = value
        if data.time and at is not None:
            if data.time in shared:
                raise InputError(
                    f"rank: the time is given twice, as `at` and as {data.time}. Leave one out."
                )
            shared[data.time] = at
        for name in shared:
            if name in data.user or candidates.find(name):
                raise InputError(
                    f"rank: {name} is given twice: the user or the candidates have it too. Leave one out."
                )
        if data.time and data.time not in shared and not candidates.find(data.time):
            now = max(time.time_ns(), self._history.latest_time + 1)
            shared[data.time] = pa.scalar(now, pa.timestamp("ns"))
        return shared

    @cached_property
    def _column_names(self) -> dict[str, str]:
        """Those of the training file and of the config, by their loose spellings."""
        return {loose(name): name for name in (*self._reader.facts.columns, *self._reader.wanted)}

    def run(self) -> Run:
        """A run with the history as it is now."""
        with self._lock:
            log = self._history.log
            vocabularies = {
                name: Vocabulary(v.labels, v.known) for name, v in log.vocabularies.items()
            }
            log = replace(log.take(np.arange(len(log))), vocabularies=vocabularies)
            return replace(
                self._run, reader=replace(self._reader, known_cells=None), log=log, path=None
            )

    def save(self, out: PathLike, force: bool = False) -> None:
        run = self.run()
        run.save(out, force)
        self._run = replace(self._run, versions=run.versions)

    def _absorbed(self, rows: Log) -> Log:
        """The first whole rows bring the columns of any newer side table."""
        if rows.has_events and any(side.is_new for side in self._reader.sides):
            self._history.rows, self._reader = (
                replace(self._history.rows, sides=rows.sides),
                self._reader.settled(),
            )
        return rows

    def _score(self, table: Table) -> Array:
        with thread_limit(HERE):
            with self._lock:
                features = self._features(table)
            return self._run.estimate(features)[1]

    def _features(self, table: Table) -> Features:
        """Ids that history lacks get codes for this call alone, so that reading stores nothing."""
        history = self._history.rows
        sizes = history.vocabulary_sizes()
        brings_side_table = any(side.is_new for side in self._reader.sides)
        try:
            rows = self._absorbed(self._reader.later_log(table, history))
            self._compare(rows, sizes)
            return self._history.features(rows)
        finally:
            for name, vocabulary in () if brings_side_table else history.vocabularies.items():
                assert isinstance(vocabulary, OpenVocabulary)
                vocabulary.forget(sizes[name])

    def _compare(self, rows: Log, sizes: dict[str, int]) -> None:
        """Warn, once for each, of gaps that recent rows have far more often than the validation rows had."""
        changes = self._coverage.add(rows, sizes).changes(self._run.record["gaps"])
        for gap in changes.keys() - self._reported:
            logger.warning("%s", changes[gap])
            self._reported.add(gap)
        if self._coverage.rows >= COMPARED_ROWS:
            self._coverage = Coverage()
            self._reported &= changes.keys()


def _next_event(log: Log) -> Log:
    """A copy of the latest row that comes just after it, without its id."""
    row = log.take(np.array([log.when.argmax()]))
    if log.data.time:
        row.arrays["time"] += 1
    if log.data.id:
        row.arrays["row"][:] = 0
    return row


def _obstacle(config: Config) -> str | None:
    clock = config.the_clock
    if not isinstance(clock, Time | Order) or clock.together:
        return "only the time and order clocks, without `together`, leave earlier ticks as they are"
    if isinstance(clock, Time) and clock.refresh and clock.at is None:
        return "each event moves the blocks' edges. Fix them with clock.at"
    return next(
        (
            f"{g.kind} cannot keep warm"
            for g in config.plan().generators.values()
            if not g.keeps_warm
        ),
        None,
    )
