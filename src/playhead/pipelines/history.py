"""A config's log with its ticks: the one way from rows to features, for training and for prediction alike."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.data.sources import read_table
from playhead.features import engine
from playhead.features.scene import Learnt, Scene
from playhead.features.table import Features
from playhead.history.clocks import Ticks
from playhead.history.timeline import Timeline
from playhead.pipelines.config import Config
from playhead.pipelines.mirror import mirrored
from playhead.validation.metrics import metrics_for


@dataclass(frozen=True)
class History:
    config: Config
    log: Log
    ticks: Ticks

    @classmethod
    def of(cls, config: Config, log: Log) -> Self:
        return cls(config, log, config.the_clock.ticks(log))

    def take(self, rows: Array) -> Self:
        return replace(self, log=self.log.take(rows), ticks=self.ticks.map(lambda ticks: gather(ticks, rows)))

    def timeline(self, later: Log | None = None, live: bool = False, whole: Log | None = None) -> Timeline:
        """With `later` rows to predict. Blocks are counted from the end of `whole`, if this is a part of it."""
        clock = self.config.the_clock
        added = None if later is None else (later, clock.later_ticks(whole or self.log, later, live))
        return Timeline.of(clock, self.log, self.ticks, added)

    def features(self, learnt: Learnt, later: Log, live: bool = False) -> Features:
        """The features of rows to predict, in their order."""
        timeline = self.timeline(later, live)
        return features_of(self.config, timeline, learnt, len(self.log) + np.arange(len(later)), live)


def open_history(config: Config) -> tuple[History, Reader, list[str]]:
    """The training file under the config with its clock and validation filled in; and notes on those."""
    source = config.data.train
    if config.follows_test_file:
        source = read_table(source, headers=config.data.headers)
    config, notes = mirrored(config, source)
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(reader.table(source))
    del source
    pa.default_memory_pool().release_unused()
    return History.of(config, log), reader, notes


def read_history(config: Config) -> tuple[History, Reader, list[str]]:
    """As `open_history`, with the metric filled in too."""
    history, reader, notes = open_history(config)
    config = with_metric(history.config, history.log.target, history.log.is_classification)
    return replace(history, config=config), reader, notes


def with_metric(config: Config, labels: Array, is_classification: bool) -> Config:
    labels = labels[~np.isnan(labels)]
    if not len(labels) or labels.min() == labels.max():
        found = f"only one class or value, {labels[0]:g}" if len(labels) else "no values"
        raise InputError(f"data.target: {config.data.target} has {found}. There is nothing to learn: check the column.")
    suitable = metrics_for(is_classification)
    if config.metric and config.metric not in suitable:
        raise InputError(f"metric: {config.metric} does not suit this target. Choose from: {', '.join(suitable)}.")
    return config.model_copy(update={"metric": config.metric or suitable[0]})


def features_of(config: Config, timeline: Timeline, learnt: Learnt, rows: Array, live: bool = False) -> Features:
    """`rows` are numbered as before the timeline sorted them: the history's, then the later ones."""
    return engine.compute(Scene(config.plan(), timeline, learnt), gather(timeline.places, rows), live)
