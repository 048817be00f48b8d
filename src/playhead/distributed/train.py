"""The back end that trains on a cluster.

This process holds the ids, the rows to predict, and samples of the training rows.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.places import PathLike
from playhead.base.work import Stopwatch
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.distributed.chunks import SweepFlags
from playhead.distributed.dataset import ClusterQuerySet, ClusterTrainingSet, Slices, later_rows
from playhead.distributed.ordering import (
    LATER,
    PAST,
    later_slices,
    shards_of,
    shuffle_by_user,
    slice_rows,
    sort_into_timeline,
    with_ticks,
)
from playhead.distributed.partitions import Partition, discard
from playhead.distributed.reading import Job, SlicedLog, read_log
from playhead.distributed.schedule import Schedule, refuse_what_does_not_split
from playhead.distributed.splitting import TRAINS, Split, split_shards, with_choices
from playhead.distributed.sweeping import sweep
from playhead.distributed.workers import Shared, Workers
from playhead.history.queries import Queries
from playhead.history.store import EventStore
from playhead.pipelines import record
from playhead.pipelines.config import Config
from playhead.pipelines.fitting import QuerySet
from playhead.pipelines.history import History, engine_with
from playhead.pipelines.holdout import Holdout
from playhead.pipelines.opening import with_metric
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.train import Backend, Refit, TestFile, train_run
from playhead.validation.shapes import Shape, shape_of


def train_on(cluster: Any, config: Config, out: PathLike | None, stage: Stopwatch) -> TrainedRun:
    """Train a config on a cluster. Its scratch files lie beside `out`."""
    refuse_what_does_not_split(config)
    with Workers.open(cluster, out) as workers:
        with stage("reading"):
            backend = ClusterBackend(workers, config)
        return train_run(backend, stage)


class _Validation(NamedTuple):
    """What `ClusterBackend.holdout` leaves for the steps after it."""

    shards: list[Partition]
    """The whole log by user, with its ticks."""
    split: Split
    past: list[Partition]
    """The split's past, with the flags of `with_choices`."""
    swept: list[Slices]
    is_skewed: bool


class ClusterBackend(Backend):
    """A `Backend` whose log and features lie on the workers' disk. `holdout` is called first."""

    config: Config
    reader: Reader
    notes: list[str]
    test: TestFile | None
    _workers: Workers
    _log: SlicedLog
    _job: Job
    _shared: Shared
    """The job, for the workers."""
    _schedule: Schedule
    _validation: _Validation
    """It is set by `holdout`."""

    def __init__(self, workers: Workers, config: Config) -> None:
        log = read_log(workers, config)
        self.config = with_metric(log.config, log.labels, log.schema.is_classification)
        self.reader = replace(log.reader, data=self.config.data)
        self.notes = log.notes
        self.test = TestFile.read(self.config, log.reader, log.schema)
        self._workers = workers
        self._log = replace(log, config=self.config)
        self._job = self._log.job(workers.folder, self.test.log if self.test else None)
        self._shared = workers.share(self._job)
        self._schedule = Schedule.of(self._job)

    def holdout(self, stage: Stopwatch) -> Holdout:
        """Split the log as the config's validation says."""
        workers = self._workers
        live = self.config.the_validation.live
        with stage("splitting"):
            shards = shuffle_by_user(workers, self._shared, self._log.slices)
            shards = workers.map("ticking", with_ticks, self._shared, shards)
            split = split_shards(workers, self._shared, self._job, shards)
            past = with_choices(workers, self._shared, self._job, split.past, split.held)
        with stage("features"):
            timeline = self._timeline(past, split.held, split.scored, live)
            training = self._swept(timeline, SweepFlags(PAST, TRAINS))
            validation = self._swept(timeline, SweepFlags(None if live else PAST, LATER))
            is_skewed = training.has_skewed_labels()
            self._validation = _Validation(shards, split, past, [training, validation], is_skewed)
            ticks = self.config.the_clock.later_ticks(self._job.schema, split.held, live)
            queries = Queries(split.held, ticks, later_rows(validation))
            sample = validation.sample(LATER).features
            return Holdout(
                ClusterTrainingSet.of(self.config, training, is_skewed),
                ClusterQuerySet(queries, sample, validation, split.held_rows),
            )

    def what_was_read(self) -> record.Record:
        """Return the counts of the log's rows, users, blanks and duplicates."""
        return record.what_was_read(self._log.schema, self._validation.split.tallies)

    def shape_of_validation(self) -> Shape:
        """Return how the validation rows lie in relation to the others."""
        split = self._validation.split
        return shape_of(*self._of_some_users(split.past, split.held))

    def earlier_holdouts(self) -> Iterator[Holdout]:
        """Yield nothing, since a cluster refuses backtests."""
        return iter(())

    def refit(self) -> Refit:
        """Return the queries for which nothing is held out."""
        for slices in self._validation.swept:
            slices.discard()
        discard(self._validation.past)
        shards = with_choices(self._workers, self._shared, self._job, self._validation.shards)
        rows = self.test.log if self.test else None
        wanted = np.ones(len(rows) if rows else 0, bool)
        timeline = self._timeline(shards, rows, wanted, live=False)
        swept = self._swept(timeline, SweepFlags(PAST, TRAINS))
        training = ClusterTrainingSet.of(self.config, swept, self._validation.is_skewed)
        if rows is None:
            return Refit(training, None)

        ticks = self.config.the_clock.later_ticks(self._job.schema, rows, live=False)
        queries = Queries.of(rows, ticks)
        if not len(rows):
            return Refit(training, QuerySet(queries, training.features.take(queries.rows)))
        test = self._swept(timeline, SweepFlags(PAST, LATER))
        sample = test.sample(LATER).features
        return Refit(training, ClusterQuerySet(queries, sample, test, queries.rows))

    def history(self) -> History:
        """Return the whole log, in files that are read as they are needed, and vanish with it."""
        schema = self._log.schema
        arrays = {name: self._mapped(name) for name in schema.arrays}
        history = self._history_of(replace(schema, data=self.config.data, arrays=arrays))
        history.fits_in_memory = False
        return history

    def comparable(self, rows: Log) -> tuple[History, Log]:
        """Return the history and the rows of some users."""
        log, theirs = self._of_some_users(self._validation.shards, rows)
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
        return sort_into_timeline(self._workers, self._shared, partitions, rows)

    def _swept(self, timeline: list[Partition], flags: SweepFlags) -> Slices:
        parts = sweep(self._workers, self._shared, self._schedule, timeline, flags)
        return Slices(self._workers, self._shared, self._job, self._schedule, parts)

    def _of_some_users(self, shards: list[Partition], later: Log) -> tuple[Log, Log]:
        """Return the largest shard, and the later rows that belong in it."""
        log = replace(self._job.log(max(shards, key=len).read()), part_of=None)
        shard = shards_of(log.users.codes[:1], len(shards))
        theirs = rows_where(shards_of(later.users.codes, len(shards)) == shard)
        return log, later.take(theirs) if len(theirs) else later

    def _history_of(self, log: Log) -> History:
        events = EventStore.of(replace(log, part_of=None))
        engine = engine_with(self.config.plan(), self._log.further)
        return History(self.config.the_clock, engine, events)

    def _mapped(self, name: str) -> Array:
        """Copy one array of the whole log to a file with no name, and map it into memory."""
        with tempfile.TemporaryFile(dir=self._workers.folder.parent) as file:
            file.writelines(partition.read_one(name).data for partition in self._log.slices)
            file.flush()
            dtype = self._log.schema.arrays[name].dtype
            return np.asarray(np.memmap(file, dtype, mode="c"))  # copy on write
