"""The back end that trains in this process."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from playhead.base.arrays import rows_where
from playhead.base.work import Stopwatch
from playhead.data.log import Log
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.history.store import EventStore
from playhead.history.timeline import Timeline
from playhead.pipelines import record
from playhead.pipelines.config import Config
from playhead.pipelines.fitting import QuerySet, TrainingSet
from playhead.pipelines.history import History
from playhead.pipelines.holdout import LocalHoldout, earlier_holdouts
from playhead.pipelines.opening import open_for_training
from playhead.pipelines.train import Backend, Refit, TestFile
from playhead.tasks.task import Training
from playhead.validation.shapes import Shape, shape_of


class LocalBackend(Backend):
    """A `Backend` that holds the log and its features in memory. `holdout` is called first."""

    def __init__(self, config: Config) -> None:
        opened = open_for_training(config)
        self.config, self._events, self.reader, self.notes, self._further = opened
        self.test = TestFile.read(self.config, self.reader, self._events.log)
        self._task = self.config.task()
        self._engine = opened.engine()
        self._is_past = np.zeros(0, bool)
        self._validation_rows = np.zeros(0, np.int32)
        self._is_skewed = False
        self._reusable: QuerySet | None = None
        """Both sides of the validation, if the refit would give them the same features."""

    def holdout(self, stage: Stopwatch) -> LocalHoldout:
        """Split the log as the config's validation says."""
        holdout = LocalHoldout.of(self.config, self._events, self._further, stage)
        self._engine = holdout.engine
        self._is_past = holdout.is_past
        self._validation_rows = holdout.validation.queries.rows
        self._is_skewed = holdout.training.is_skewed
        if self._task.validates_as_it_refits():
            rows = np.concatenate([holdout.training.queries.rows, self._validation_rows])
            queries = replace(holdout.training.queries, rows=rows)
            self._reusable = QuerySet(queries, holdout.features)
        return holdout

    def what_was_read(self) -> record.Record:
        """Return the counts of the log's rows, users, blanks and duplicates."""
        log = self._events.log
        return record.what_was_read(log, [record.Tally.of(log)])

    def shape_of_validation(self) -> Shape:
        """Return how the validation rows lie in relation to the others."""
        log = self._events.log
        return shape_of(log.take(rows_where(self._is_past)), log.take(self._validation_rows))

    def earlier_holdouts(self) -> Iterator[LocalHoldout]:
        """Yield a holdout for each further period of a backtest, the latest first."""
        return earlier_holdouts(self.config, self._events, self._further, self._is_past)

    def refit(self) -> Refit:
        """Return the queries for which nothing is held out."""
        asked = Queries.to_predict(self._events, self.test.log) if self.test else None
        reused = self._reused_training_set()
        self._reusable = None
        if reused is not None:
            test = None if asked is None else QuerySet(asked, self._history.features(asked.table))
            return Refit(reused, test)

        timeline = Timeline.of(self._events, asked)
        queries = timeline.in_order(self._training.queries)
        reads = timeline.reads(queries) if asked is None else timeline.reads(queries, asked)
        features = self._engine.features(self._engine.context(timeline), reads)
        first, rest = features.split(len(queries))
        test = None if asked is None else QuerySet(asked, rest)
        return Refit(self._training_set(queries, first), test)

    def history(self) -> History:
        """Return what the run will predict from."""
        return self._history

    def comparable(self, rows: Log) -> tuple[History, Log]:
        """Return the whole history, and all the rows."""
        return self._history, rows

    @cached_property
    def _history(self) -> History:
        return History(self._task.clock, self._engine, EventStore.of(self._events.log))

    @cached_property
    def _training(self) -> Training:
        return self._task.training(self._events, self._further)

    def _reused_training_set(self) -> TrainingSet | None:
        """Return the refit's training set, if validation has made features for all its rows."""
        if self._reusable is None:
            return None
        rows = self._reusable.queries.rows
        places = rows_where(np.logical_or.reduce(self._training.chosen)[rows])
        if len(places) < len(self._training.queries):
            return None
        features = self._reusable.features.take(places if len(places) < len(rows) else None)
        return self._training_set(replace(self._training.queries, rows=rows[places]), features)

    def _training_set(self, queries: Queries, features: Features) -> TrainingSet:
        return TrainingSet(self.config, queries, features, self._training.chosen, self._is_skewed)
