"""The back end that trains on a cluster.

This process holds the ids, the rows to predict, and samples of the training rows.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.places import PathLike
from playhead.base.work import Stopwatch
from playhead.data.log import Log
from playhead.distributed.chunks import Pass
from playhead.distributed.dataset import ClusterQuerySet, ClusterTrainingSet, Slices, later_rows
from playhead.distributed.ordering import (
    LATER,
    PAST,
    arrange,
    by_user,
    hands_of,
    later_slices,
    slice_rows,
    ticked,
)
from playhead.distributed.partitions import Partition, discard
from playhead.distributed.reading import read_log
from playhead.distributed.schedule import Schedule, refuse_what_does_not_split
from playhead.distributed.splitting import TRAINS, split, with_choices
from playhead.distributed.sweeping import sweep
from playhead.distributed.workers import Workers
from playhead.features.engine import Engine
from playhead.history.queries import Queries
from playhead.history.store import EventStore
from playhead.pipelines import record
from playhead.pipelines.config import Config
from playhead.pipelines.fitting import QuerySet
from playhead.pipelines.history import History
from playhead.pipelines.holdout import Holdout
from playhead.pipelines.opening import with_metric
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.train import Refit, TestFile, train_run
from playhead.validation.shapes import Shape, shape_of


def train_on(cluster: Any, config: Config, out: PathLike | None, stage: Stopwatch) -> TrainedRun:
    """Train a config on a cluster. Its scratch files lie beside `out`."""
    refuse_what_does_not_split(config)
    with Workers.open(cluster, out) as workers:
        with stage("reading"):
            backend = ClusterBackend(workers, config)
        return train_run(backend, stage)


class ClusterBackend:
    """A `Backend` whose log and features lie on the workers' disk. `holdout` is called first."""

    def __init__(self, workers: Workers, config: Config) -> None:
        coded = read_log(workers, config)
        self.config = with_metric(coded.config, coded.labels, coded.blank.is_classification)
        self.reader = replace(coded.reader, data=self.config.data)
        self.notes = coded.notes
        self.test = TestFile.read(self.config, coded.reader, coded.blank)
        self._workers = workers
        self._coded = replace(coded, config=self.config)
        self._job = self._coded.job(workers.folder, self.test.log if self.test else None)
        self._shared = workers.share(self._job)
        self._schedule = Schedule.of(self._job)

    def holdout(self, stage: Stopwatch) -> Holdout:
        """Split the log as the config's validation says."""
        workers = self._workers
        live = self.config.the_validation.live
        with stage("splitting"):
            shards = by_user(workers, self._shared, self._coded.slices)
            self._shards = workers.map("ticking", ticked, self._shared, shards)
            self._split = split(workers, self._shared, self._job, self._shards)
            held = self._split.held
            self._past = with_choices(workers, self._shared, self._job, self._split.past, held)
        with stage("features"):
            timeline = self._timeline(self._past, held, self._split.scored, live)
            training = self._swept(timeline, Pass(PAST, TRAINS))
            validation = self._swept(timeline, Pass(None if live else PAST, LATER))
            self._validation_slices = [training, validation]
            self._is_skewed = training.has_skewed_labels()
            ticks = self.config.the_clock.later_ticks(self._job.blank, held, live)
            queries = Queries(held, ticks, later_rows(validation))
            sample = validation.sample(LATER).features
            return Holdout(
                ClusterTrainingSet.of(self.config, training, self._is_skewed),
                ClusterQuerySet(queries, sample, validation, self._split.held_rows),
            )

    def what_was_read(self) -> record.Record:
        """Return the counts of the log's rows, users, blanks and duplicates."""
        return record.what_was_read(self._coded.blank, self._split.tallies)

    def shape_of_validation(self) -> Shape:
        """Return how the validation rows lie in relation to the others."""
        return shape_of(*self._of_some_users(self._split.past, self._split.held))

    def earlier_holdouts(self) -> Iterator[Holdout]:
        """Yield nothing, since a cluster refuses backtests."""
        return iter(())

    def refit(self) -> Refit:
        """Return the queries for which nothing is held out."""
        for slices in self._validation_slices:
            slices.discard()
        discard(self._past)
        shards = with_choices(self._workers, self._shared, self._job, self._shards)
        rows = self.test.log if self.test else None
        timeline = self._timeline(shards, rows, np.ones(len(rows or ()), bool), live=False)
        swept = self._swept(timeline, Pass(PAST, TRAINS))
        training = ClusterTrainingSet.of(self.config, swept, self._is_skewed)
        if rows is None:
            return Refit(training, None)

        ticks = self.config.the_clock.later_ticks(self._job.blank, rows, live=False)
        queries = Queries.of(rows, ticks)
        if not len(rows):
            return Refit(training, QuerySet(queries, training.features.take(queries.rows)))
        test = self._swept(timeline, Pass(PAST, LATER))
        sample = test.sample(LATER).features
        return Refit(training, ClusterQuerySet(queries, sample, test, queries.rows))

    def history(self) -> History:
        """Return the whole log, in files that are read as they are needed, and vanish with it."""
        blank = self._coded.blank
        arrays = {name: self._mapped(name) for name in blank.arrays}
        history = self._history_of(replace(blank, data=self.config.data, arrays=arrays))
        history.fits_in_memory = False
        return history

    def comparable(self, rows: Log) -> tuple[History, Log]:
        """Return the history and the rows of some users."""
        log, theirs = self._of_some_users(self._shards, rows)
        return self._history_of(log), theirs

    def _timeline(
        self, shards: list[Partition], later: Log | None, wanted: Array, live: bool
    ) -> list[Partition]:
        """Sort the shards into slices, with any rows to predict, of which some are `wanted`."""
        partitions = list(shards)
        if later:
            partitions += later_slices(
                self._workers, self._shared, self._job, shards, later, wanted, live
            )
        rows = slice_rows(len(self._schedule.columns))
        return arrange(self._workers, self._shared, partitions, rows)

    def _swept(self, timeline: list[Partition], flags: Pass) -> Slices:
        parts = sweep(self._workers, self._shared, self._schedule, timeline, flags)
        return Slices(self._workers, self._shared, self._job, self._schedule, parts)

    def _of_some_users(self, shards: list[Partition], later: Log) -> tuple[Log, Log]:
        """Return the largest shard, and the later rows that belong in it."""
        log = replace(self._job.log(max(shards, key=len).read()), part_of=None)
        hand = hands_of(log.users.codes[:1], len(shards))
        theirs = rows_where(hands_of(later.users.codes, len(shards)) == hand)
        return log, later.take(theirs) if len(theirs) else later

    def _history_of(self, log: Log) -> History:
        events = EventStore.of(replace(log, part_of=None))
        return History(self.config.the_clock, Engine(self.config.plan()), events)

    def _mapped(self, name: str) -> Array:
        with tempfile.TemporaryFile(dir=self._workers.folder.parent) as file:
            file.writelines(partition.read_one(name).data for partition in self._coded.slices)
            file.flush()
            return np.asarray(np.memmap(file, self._coded.blank.arrays[name].dtype, "c"))
