"""A config's log with its ticks: the one way from rows to features, for training and for prediction alike."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.data.merge import Merged
from playhead.data.reader import Reader
from playhead.data.sources import read_table
from playhead.features import engine
from playhead.features.context import FeatureContext, FittedGenerators
from playhead.features.table import Features
from playhead.history.clocks import CLOCKS, Ticks
from playhead.history.in_log import ticks_in_log
from playhead.history.timeline import Timeline
from playhead.pipelines.config import Config
from playhead.validation.metrics import default_metric, metrics_for
from playhead.validation.mirror import default_mirror, mirror_test
from playhead.validation.splits import VALIDATIONS
from playhead.validation.widening import widened


@dataclass(frozen=True)
class History:
    config: Config
    log: Log
    ticks: Ticks
    label_deadline: int | None = None
    """No model trains on a label that enters history at this tick or later."""

    @classmethod
    def of(cls, config: Config, log: Log) -> Self:
        return cls(config, log, config.the_clock.ticks(log))

    def take(self, rows: Array) -> Self:
        return replace(
            self, log=self.log.take(rows), ticks=self.ticks.map(lambda ticks: gather(ticks, rows))
        )

    def timeline(
        self, later: Log | None = None, live: bool = False, whole: Log | None = None
    ) -> Timeline:
        """With `later` rows to predict. Blocks are counted from the end of `whole`, if this is a part of it."""
        clock = self.config.the_clock
        if later is None:
            return Timeline.of(clock, self.log, self.ticks)
        ticks = clock.later_ticks(whole or self.log, later, live)
        if not live:
            own = ticks_in_log(clock, self.log, self.ticks.events, later)
            ticks = ticks.map(lambda values: np.minimum(values, own))
        return Timeline.of(clock, self.log, self.ticks, (later, ticks))

    def features(self, learnt: FittedGenerators, later: Log) -> Features:
        """The features of rows to predict, in their order. None of them sees another."""
        return features_of(
            self.config, self.timeline(later), learnt, len(self.log) + np.arange(len(later))
        )

    def replayed(self, learnt: FittedGenerators, rows: Log, merged: Merged) -> Features:
        """The features of `rows`, each of which sees the earlier ones. `merged` is this history with them added.

        A row that repeats another is read at that one's tick, and does not enter history again.
        """
        clock = self.config.the_clock
        past = merged.log.take(np.arange(len(self.log)))
        new = merged.log.take(np.arange(len(self.log), len(merged.log)))
        repeats = rows_where(~merged.is_new)
        new_ticks = clock.later_ticks(past, new, live=True)
        repeat_ticks = self.ticks.followed_by(new_ticks).map(
            lambda ticks: ticks[merged.places[repeats]]
        )
        later = new.followed_by(rows.take(repeats)), new_ticks.followed_by(repeat_ticks)
        timeline = replace(Timeline.of(clock, past, self.ticks, later), repeats=len(repeats))
        numbers = merged.places.copy()
        numbers[repeats] = len(merged.log) + np.arange(len(repeats))
        return features_of(self.config, timeline, learnt, numbers, live=True)


def open_history(config: Config) -> tuple[History, Reader, list[str]]:
    """The training file under the config with its clock and validation filled in; and notes on those."""
    source = config.data.train
    if config.follows_test_file:
        source = read_table(source, form=config.data)
    config, notes = mirrored(config, source)
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(reader.table(source))
    del source
    pa.default_memory_pool().release_unused()
    return History.of(config, log), reader, notes


def read_history(config: Config) -> tuple[History, Reader, list[str]]:
    """As `open_history`, with the metric filled in too. A validation that the config does not name suits the labels."""
    is_named = config.validation is not None
    history, reader, notes = open_history(config)
    log = history.log
    config = with_metric(history.config, LabelSummary.of(log.target), log.is_classification)
    if not is_named:
        validation = widened(config.the_validation, log, config.the_clock, config.seed)
        config = config.model_copy(update={"validation": validation})
    return replace(history, config=config), reader, notes


def with_metric(config: Config, labels: LabelSummary, is_classification: bool) -> Config:
    require_something_to_learn(config.data.target, labels)
    suitable = metrics_for(is_classification)
    if config.metric and config.metric not in suitable:
        raise InputError(
            f"metric: {config.metric} does not suit this target. Choose from: {', '.join(suitable)}."
        )
    return config.model_copy(
        update={"metric": config.metric or default_metric(labels, is_classification)}
    )


def require_something_to_learn(target: str, labels: LabelSummary) -> None:
    if not labels.least < labels.greatest:
        found = f"only one class or value, {labels.least:g}" if labels.rows else "no values"
        raise InputError(
            f"data.target: {target} has {found}. There is nothing to learn: check the column."
        )


def features_of(
    config: Config, timeline: Timeline, learnt: FittedGenerators, rows: Array, live: bool = False
) -> Features:
    """`rows` are numbered as before the timeline sorted them: the history's, then the later ones."""
    return engine.compute(
        FeatureContext(config.plan(), timeline, learnt), gather(timeline.places, rows), live
    )


def mirrored(config: Config, train: Any) -> tuple[Config, list[str]]:
    """The config with a clock and a validation, and a note if a test file chose them. `train` may be read already."""
    if config.clock and config.validation:
        return config, []
    data = config.data
    given = config.clock.kind if config.clock else None
    mirror = default_mirror(data, given)
    if data.test is not None:
        train, test = (read_table(file, form=data) for file in (train, data.test))
        mirror = mirror_test(
            data, train, test, has_delay=bool(getattr(config.clock, "delay", None))
        )
    validation = config.validation or VALIDATIONS.build(
        (mirror.under(given) if given else mirror).validation
    )
    filled = config.model_copy(
        update={"clock": config.clock or CLOCKS.build(mirror.clock), "validation": validation}
    )
    if not config.clock and data.time:
        try:
            filled.plan()
        except InputError:  # some generator needs what only the time clock gives
            filled = filled.model_copy(update={"clock": CLOCKS.build("time")})
    chosen = f"the {filled.the_clock.kind} clock and {validation.kind} validation"
    return filled, [f"{mirror.reason} This run has {chosen}."] if mirror.shape else []
