"""A config's log with its ticks: the one way from rows to features, for training and for prediction alike."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.features import engine
from playhead.features.scene import Learnt, Scene
from playhead.features.table import Features
from playhead.history.clocks import Ticks
from playhead.history.timeline import Timeline
from playhead.pipelines.config import Config
from playhead.pipelines.mirror import mirrored


@dataclass(frozen=True)
class History:
    config: Config
    log: Log
    ticks: Ticks

    @classmethod
    def of(cls, config: Config, log: Log) -> Self:
        return cls(config, log, config.the_clock.ticks(log))

    def take(self, rows: Array) -> Self:
        return replace(self, log=self.log.take(rows), ticks=self.ticks.map(lambda ticks: ticks[rows]))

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
    config, notes = mirrored(config)
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(reader.table(config.data.train))
    pa.default_memory_pool().release_unused()
    return History.of(config, log), reader, notes


def features_of(config: Config, timeline: Timeline, learnt: Learnt, rows: Array, live: bool = False) -> Features:
    """`rows` are numbered as before the timeline sorted them: the history's, then the later ones."""
    return engine.compute(Scene(config.plan(), timeline, learnt), timeline.places[rows], live)
