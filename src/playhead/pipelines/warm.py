"""A run that stays in memory: it takes events, scores rows and ranks candidates, whatever the history's length."""

import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.files import PathLike
from playhead.base.settings import as_list, nanoseconds
from playhead.base.work import HERE, logger, thread_limit
from playhead.data.ids import OpenVocabulary, Vocabulary
from playhead.data.log import Log
from playhead.data.settings import is_frame
from playhead.data.sources import read_table
from playhead.data.tables import Table
from playhead.history.clocks import Order, Time
from playhead.pipelines.config import Config
from playhead.pipelines.run import Run
from playhead.pipelines.warm_history import WarmHistory


class Warm:
    """Its predictions are those of `run.observe(events).predict(rows)`. Any number of threads may call it."""

    def __init__(self, run: Run, late: str | None = None) -> None:
        try:
            allowed = nanoseconds(late) if late else 0
        except ValueError as error:
            raise InputError(f"late: {error}") from None
        self._run, self._lock, self._reader = run, threading.Lock(), replace(run.reader.settled(), known_cells={})
        for side, own in zip(run.reader.sides, self._reader.sides, strict=True):
            own.keys, own.is_new = OpenVocabulary(side.keys), side.is_new
        if obstacle := _obstacle(run.config):
            logger.warning("Each call will sweep the whole history, since %s.", obstacle)
        self._history = WarmHistory(run, allowed, is_fast=not obstacle)
        if not obstacle:
            with thread_limit(HERE):  # a first read builds the statistics, and loads the models
                log = self._history.log
                run.estimate(self._history.features(log.take(np.array([log.when.argmax()]))))

    def observe(self, events: Any) -> None:
        """Add events to history: a dict, a list of dicts, a frame or a file. A late label needs only its row's `id`."""
        with self._lock, thread_limit(HERE):
            table = self._reader.table(events)
            if len(rows := self._absorbed(self._reader.events(table, self._history.rows))):
                self._history.add(rows, table.source)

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
            now = max(time.time_ns(), self._history.latest_time + 1)
            shared[data.time] = pa.scalar(now, pa.timestamp("ns")) if at is None else at
        columns = dict(zip(given.arrow.column_names, given.arrow.columns, strict=True))
        columns |= {name: pa.repeat(value, len(given)) for name, value in shared.items()}
        predictions = self._score(Table(given.source, list(columns), pa.table(columns)))
        order = np.argsort(-predictions, kind="stable")
        items = given.cells(data.item).values.take(order).to_numpy(zero_copy_only=False)
        return pd.DataFrame({data.item: items, data.target: predictions[order]}, index=order)

    def run(self) -> Run:
        """A run with the history as it is now."""
        with self._lock:
            log = self._history.log
            vocabularies = {name: Vocabulary(v.labels, v.known) for name, v in log.vocabularies.items()}
            log = replace(log.take(np.arange(len(log))), vocabularies=vocabularies)
            return replace(self._run, reader=replace(self._reader, known_cells=None), log=log, path=None)

    def save(self, out: PathLike, force: bool = False) -> None:
        self.run().save(out, force)

    def _absorbed(self, rows: Log) -> Log:
        """The first whole rows bring the columns of any newer side table."""
        if rows.has_events and any(side.is_new for side in self._reader.sides):
            self._history.rows, self._reader = replace(self._history.rows, sides=rows.sides), self._reader.settled()
        return rows

    def _score(self, table: Table) -> Array:
        with thread_limit(HERE):
            with self._lock:
                features = self._history.features(self._absorbed(self._reader.later_log(table, self._history.rows)))
            return self._run.estimate(features)[1]


def _obstacle(config: Config) -> str | None:
    clock = config.the_clock
    if not isinstance(clock, Time | Order) or clock.together:
        return "only the time and order clocks, without `together`, leave earlier ticks as they are"
    if isinstance(clock, Time) and clock.refresh and clock.at is None:
        return "each event moves the blocks' edges. Fix them with clock.at"
    return next((f"{g.kind} cannot keep warm" for g in config.plan().generators.values() if not g.keeps_warm), None)
