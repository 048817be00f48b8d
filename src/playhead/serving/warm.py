"""A run that stays in memory: it takes events, scores rows and ranks candidates in milliseconds."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.places import PathLike, place
from playhead.base.settings import nanoseconds
from playhead.base.work import HERE, logger, thread_limit
from playhead.data.coverage import Coverage
from playhead.data.ids import OpenVocabulary, Vocabulary
from playhead.data.log import Log
from playhead.data.tables import Table
from playhead.features.table import Features
from playhead.pipelines import forecasting, saving
from playhead.pipelines.history import History, has_moving_edges
from playhead.pipelines.run import TrainedRun
from playhead.serving.candidates import rows_to_rank

COMPARED_ROWS = 2000
"""Rows are compared with the validation rows in stretches of about so many."""


class Warm[RunType: TrainedRun]:
    """Its predictions are those of `run.observe(events).predict(rows)`. Threads may share it.

    It has a copy of the run, which it changes in place.
    """

    def __init__(self, run: RunType, late: str | None = None) -> None:
        try:
            allowed = nanoseconds(str(late)) if late else 0
        except ValueError as error:
            raise InputError(f"late: {error}") from None
        self._lock = threading.Lock()
        self._coverage = Coverage()
        self._reported: set[str] = set()
        self._history = run.history.copy()
        self._run = replace(run, history=self._history, results=run.results.copy(), path=None)
        self._reader = replace(run.reader.settled(), known_cells={})
        for side, own in zip(run.reader.sides, self._reader.sides, strict=True):
            own.keys = OpenVocabulary(side.keys)
            own.is_new = side.is_new

        _convert_vocabularies(self._history, OpenVocabulary)
        with thread_limit(run.config.threads):
            self._history.warm_up(allowed)
        obstacle = self._history.obstacle
        if has_moving_edges(self._history.clock):
            obstacle = obstacle or "each event moves the blocks' edges. Fix them with clock.at"
        if obstacle:
            logger.warning("Each call will sweep the whole history, since %s.", obstacle)
        else:
            with thread_limit(HERE):  # a first call loads the kernels and the models
                run.estimate(self._history.features(_next_event(self._history)))
        self._history.read_ahead()

    def observe(self, events: Any, log: str | None = None) -> None:
        """Add events to history: a dict, a list of dicts, a frame or a file.

        A late label needs only its row's `data.id`. With `log`, they go to that further log.
        """
        with self._lock, thread_limit(HERE):
            if log is not None:
                self._run.add_to(log, events)
                self._history.further[log].keep_up()
                return
            table = self._reader.table(events)
            sizes = self._history.schema.vocabulary_sizes()
            rows = self._reader.events(table, self._history.schema)
            self._settle_side_tables(rows)
            if not len(rows):
                return
            digest = self._run.batch_digest(rows, events)
            added = self._run.add_events(rows, table.source, digest)
            self._history.keep_up()
            if rows.has_events:
                self._compare(rows, sizes)
            if digest and any(added):
                self._run.note_batch(table.source, digest, len(rows), added)

    def predict(self, rows: Any) -> pd.DataFrame:
        """Return a prediction for each row of a dict, a list of dicts, a frame or a file."""
        self._run.require_target()
        table = self._reader.table(rows)
        return self._run.submission(table, self._score(table))

    def rank(self, user: Any, candidates: Any, at: Any = None, **context: Any) -> pd.DataFrame:
        """Return the candidates, best first, with their predictions.

        Args:
            user: The user's id, or a list where `data.user` has several columns. For a log
                without users it is None.
            candidates: Item ids, or a frame or a list of dicts with the item's columns.
            at: The time, which may also be given under its column's name. By default it is now,
                and after the latest event.
            context: The other columns, which all the candidates share.
        """
        self._run.require_target()
        data = self._run.config.data
        table = rows_to_rank(self._reader, user, candidates, at, context, self._now)
        predictions = self._score(table)
        order = np.argsort(-predictions, kind="stable")
        items = table.cells(str(data.item)).values.take(order).to_numpy(zero_copy_only=False)
        return pd.DataFrame({data.item: items, data.target: predictions[order]}, index=order)

    def forecast(self, at: Any = None, users: Any = None) -> pd.DataFrame:
        """Return a row for each user, as `playhead.forecast` does, from the present history."""
        with self._lock:
            return forecasting.forecast(self._run, at=at, users=users)

    def run(self) -> RunType:
        """Return a run with the history as it is now."""
        with self._lock:
            history = self._history.copy()
            _convert_vocabularies(history, Vocabulary.closed)
            for own in (history, *history.further.values()):
                own.late = 0
            reader = replace(self._reader, known_cells=None)
            results = self._run.results.copy()
        return replace(self._run, reader=reader, history=history, results=results)

    def save(self, out: PathLike, force: bool = False) -> None:
        """Save `run()` to the folder `out`, which must be new unless `force` is set."""
        run = self.run()
        saving.save(run, place(out), force)
        self._run.versions = run.versions

    def _now(self) -> int:
        with self._lock:
            histories = [self._history, *self._history.further.values()]
            return max(time.time_ns(), *(own.events.latest_time + 1 for own in histories))

    @property
    def _has_new_side_table(self) -> bool:
        return any(side.is_new for side in self._reader.sides)

    def _settle_side_tables(self, rows: Log) -> None:
        """The first whole rows bring the columns of any newer side table."""
        if rows.has_events and self._has_new_side_table:
            self._history.adopt_schema(rows)
            self._reader = self._reader.settled()

    def _score(self, table: Table) -> Array:
        with thread_limit(HERE):
            with self._lock:
                features = self._features(table)
            return self._run.estimate(features).blended

    def _features(self, table: Table) -> Features:
        """Ids that history lacks get codes for this call alone, so that reading stores nothing."""
        schema = self._history.schema
        sizes = schema.vocabulary_sizes()
        keeps_new_ids = self._has_new_side_table  # its rows hold those codes from now on
        try:
            rows = self._reader.later_log(table, schema)
            self._settle_side_tables(rows)
            self._compare(rows, sizes)
            return self._history.features(rows)
        finally:
            for name, vocabulary in schema.vocabularies.items():
                assert isinstance(vocabulary, OpenVocabulary)
                if not keeps_new_ids:
                    vocabulary.forget(sizes[name])

    def _compare(self, rows: Log, sizes: dict[str, int]) -> None:
        """Warn, once for each, of gaps that are far more common now than in validation."""
        changes = self._coverage.add(rows, sizes).changes(self._run.record["gaps"])
        for gap in changes.keys() - self._reported:
            logger.warning("%s", changes[gap])
            self._reported.add(gap)
        if self._coverage.rows >= COMPARED_ROWS:
            self._coverage = Coverage()
            self._reported &= changes.keys()


def _convert_vocabularies(history: History, convert: Callable[[Vocabulary], Vocabulary]) -> None:
    schema = history.schema
    vocabularies = {name: convert(found) for name, found in schema.vocabularies.items()}
    history.adopt_schema(replace(schema, vocabularies=vocabularies))
    for further in history.further.values():
        _convert_vocabularies(further, convert)


def _next_event(history: History) -> Log:
    """Return a copy of the last row that comes after all history, without its id."""
    row = history.events.take(np.array([len(history.events) - 1]))
    if row.data.time:
        row.arrays["time"][:] = history.events.latest_time + 1
    if row.data.id:
        row.arrays["row"][:] = 0
    return row
