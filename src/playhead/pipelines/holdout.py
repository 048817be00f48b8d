"""Validation: hold queries out, fit on the others, and score them as rows to predict."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.base.work import Stopwatch
from playhead.data.labels import RARE, LabelSummary
from playhead.data.log import Log
from playhead.features.context import FittedGenerators
from playhead.features.engine import Engine
from playhead.features.table import Features
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.history.timeline import Timeline
from playhead.models.blends import cross_fit
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.fitting import QuerySet, TrainingSet, fit_models
from playhead.pipelines.history import engine_with
from playhead.validation.metrics import METRICS, Truth


class Predictions(NamedTuple):
    """What an ensemble says of some queries."""

    members: Array
    """A line for each model."""
    blended: Array


@dataclass(frozen=True)
class Holdout:
    """The two sides of a split, with their features."""

    training: TrainingSet
    validation: QuerySet

    @property
    def config(self) -> Config:
        """The config whose split this is."""
        return self.training.config

    @cached_property
    def truth(self) -> Truth:
        """What the validation queries are scored against."""
        return self.config.task().truth(self.validation.queries)

    def predict(self, ensemble: Ensemble) -> Predictions:
        """Predict the validation queries. No query's label helps to fit its own blend."""
        members, features = self.validation.predict(ensemble)
        queries = self.validation.queries
        ticks = np.zeros(len(queries), np.int64)  # frozen queries do not see each other
        if self.config.the_validation.live:
            ticks = gather(queries.ticks.events, queries.rows)
        users = queries.log.user_hashes()
        blended = cross_fit(self.config.blend, members, queries.labels, ticks, users)
        return Predictions(members, ensemble.finish(blended, features))

    def fit_and_predict(self) -> Array:
        """Train the models quietly, and return the blend's predictions for the validation."""
        return self.predict(fit_models(self.training, Stopwatch(quiet=True))).blended

    def score(self, predictions: Array) -> float:
        """Return the config's metric, which must have a value."""
        metric = str(self.config.metric)
        value = METRICS[metric](self.truth, predictions).value
        if not np.isnan(value):
            return value
        problem = "they have one class only, or no weight"
        if metric == "user_auc":
            problem = "no user has both labels"
        raise InputError(
            f"validation: {metric} has no value on its {len(predictions)} rows: {problem}. "
            "Hold out more."
        )

    def with_only(self, generators: Collection[str]) -> Holdout:
        """Return it with the features of these generators alone, given by their paths."""
        training = self.training.features.take(generators=generators)
        validation = self.validation.features.take(generators=generators)
        return Holdout(
            replace(self.training, features=training), replace(self.validation, features=validation)
        )


@dataclass(frozen=True)
class LocalHoldout(Holdout):
    """A holdout in this process. Its queries are in the timeline's order, not the file's."""

    engine: Engine
    log: Log
    further: Mapping[str, Log]
    features: Features
    """Those of the training queries, and then of the validation. The two sets share this memory."""

    @classmethod
    def of(
        cls,
        config: Config,
        events: Events,
        further: Mapping[str, Log],
        stage: Stopwatch | None = None,
        is_held: Array | None = None,
        fitted: FittedGenerators | None = None,
        earlier: Self | None = None,
        most_queries: int | None = None,
    ) -> Self:
        """Split the events, and make the features of both sides.

        Args:
            config: It has a clock and a validation.
            events: The training file.
            further: The further logs.
            stage: It announces and times the steps. By default they are quiet.
            is_held: The events to hide, in place of those that the validation would choose.
            fitted: What the generators have learnt, if they are not to learn it again.
            earlier: The same split under another config. Features that it has are not made again.
            most_queries: Thin each side to about so many, for a quick look. Rare positives stay.
        """
        stage = stage or Stopwatch(quiet=True)
        with stage("splitting"):
            split = config.task().split(events, further, is_held)
            timeline = Timeline.of(split.events, split.validation)
            training = timeline.in_order(split.training.queries)
            validation = timeline.in_order(split.validation)
        if most_queries:
            training = _thinned(training, most_queries)
            validation = _thinned(validation, most_queries)

        engine = engine_with(config.plan(), further, fitted)
        known: dict[str, Features] = {}
        if earlier and earlier._asks_the_same(training, validation):
            known = earlier._share_with(engine)
        if fitted is None:
            with stage("fitting generators") if engine.plan.learners else nullcontext():
                oldest_tick = int(training.ticks.events[training.rows[0]])
                engine.fit(timeline, training.visible, oldest_tick)
        with stage("features"):
            reads = timeline.reads(training, validation)
            features = engine.features(engine.context(timeline), reads, known)

        is_skewed = (
            not training.table.is_classification and LabelSummary.of(training.labels).is_skewed
        )
        first, rest = features.split(len(training))
        training_set = TrainingSet(config, training, first, split.training.chosen, is_skewed)
        return cls(training_set, QuerySet(validation, rest), engine, events.log, further, features)

    @property
    def is_past(self) -> Array:
        """Marks the events that the training queries may see."""
        assert self.training.queries.visible is not None
        return self.training.queries.visible

    def _asks_the_same(self, training: Queries, validation: Queries) -> bool:
        """Return whether these are its own queries: the same rows, with the same ticks."""
        own = self.training.queries
        return (
            np.array_equal(own.rows, training.rows)
            and np.array_equal(own.ticks.events, training.ticks.events)
            and np.array_equal(self.validation.queries.rows, validation.rows)
        )

    def _share_with(self, engine: Engine) -> dict[str, Features]:
        """Give an engine what its unchanged generators have learnt, and return their features."""
        learnt = self.engine.fitted.arrays
        known = {}
        for path, own_path in engine.plan.same_as(self.engine.plan).items():
            known[path] = self.features.take(generators=[own_path])
            if own_path in learnt:
                engine.fitted.arrays[path] = learnt[own_path]
        return known


def earlier_holdouts(
    config: Config, events: Events, further: Mapping[str, Log], is_past: Array
) -> Iterator[LocalHoldout]:
    """Yield a holdout for each further period of a backtest, the latest first.

    `is_past` marks the events that the validation itself has trained on.
    """
    for _ in range(1, getattr(config.validation, "periods", 1)):
        events = Events.of(events.clock, events.log.take(rows_where(is_past)))
        holdout = LocalHoldout.of(config, events, further)
        is_past = holdout.is_past
        yield holdout
        del holdout  # its features must not outlast it


def _thinned(queries: Queries, most: int) -> Queries:
    is_kept = np.arange(len(queries)) % (len(queries) // most + 1) == 0
    if queries.table.is_classification and queries.labels.mean() < RARE:
        is_kept |= queries.labels > 0
    return queries.take(rows_where(is_kept))
