"""Trains and scores the configs that a search tries.

Changes are judged on a split of the rows that validation leaves, so that the final score is of rows
which no choice has seen.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.base.work import Stopwatch
from playhead.data.reader import Reader
from playhead.data.sources import read_table
from playhead.history.events import Events
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.fitting import fit_models, stage_name
from playhead.pipelines.holdout import LocalHoldout
from playhead.pipelines.opening import open_for_training, read_further_logs
from playhead.validation.paired import Interval, advantage


@dataclass(frozen=True)
class Evaluation:
    """A config's fitted models, and their predictions for the rows that are held out."""

    holdout: LocalHoldout
    ensemble: Ensemble
    predictions: Array
    model_seconds: list[float]
    """What each model took to fit, whether now or in an evaluation that this one reuses."""
    feature_seconds: float
    """What the features took, likewise."""

    @property
    def config(self) -> Config:
        """The config that was evaluated."""
        return self.ensemble.config

    @property
    def seconds(self) -> float:
        """What the evaluation would take with nothing to reuse."""
        return sum(self.model_seconds) + self.feature_seconds

    def score(self) -> float:
        """Return the value of the metric."""
        return self.holdout.score(self.predictions)

    def gain_over(self, other: Evaluation) -> Interval:
        """Return by how much this scores better than another evaluation of the same rows."""
        # Two holdouts may have the rows in different orders.
        order = np.argsort(self.holdout.validation.file_rows)
        other_order = np.argsort(other.holdout.validation.file_rows)
        return advantage(
            str(self.config.metric),
            self.holdout.truth.take(order),
            self.predictions[order],
            other.predictions[other_order],
        )

    def gain_over_constant(self) -> Interval:
        """Return by how much this scores better than the mean label does."""
        truth = self.holdout.truth
        constant = np.full(len(truth.labels), truth.labels.mean())
        return advantage(str(self.config.metric), truth, self.predictions, constant)


@dataclass(frozen=True)
class Evaluator:
    """Evaluates configs on one fixed split of the training file."""

    config: Config
    """The config that the search began with, filled in, and with its training file in memory."""
    rows: Array | None
    """The rows of the training file that take part, or None for all."""
    is_held: Array | None
    """Which of them are scored. They stay the same, whatever columns a config reads. A forecast
    goes by its cut-offs instead."""

    def holdout(self, config: Config, earlier: Evaluation | None = None) -> LocalHoldout:
        """Make a config's features for this split, except those that `earlier` has already."""
        config = self._with_fixed_sections(config)
        if earlier and _columns_read(config) == _columns_read(earlier.config):
            log = earlier.holdout.log
            further = earlier.holdout.further
        else:
            reader = Reader.open(config.data, config.needs())
            log = reader.training_log(self.config.data.train)
            further = read_further_logs(config, reader, log)
            if self.rows is not None:
                log = log.take(self.rows)
        events = Events.of(config.the_clock, log)
        reusable = earlier.holdout if earlier else None
        return LocalHoldout.of(config, events, further, is_held=self.is_held, earlier=reusable)

    def run(self, config: Config, earlier: Evaluation | None = None) -> Evaluation:
        """Evaluate a config. Features and models that `earlier` has already are not made again."""
        started = time.perf_counter()
        holdout = self.holdout(config, earlier)
        feature_seconds = time.perf_counter() - started
        config = holdout.config

        known = {}
        seconds = {}
        if earlier:
            feature_seconds = max(feature_seconds, earlier.feature_seconds)
            for index in range(len(config.models)):
                if _is_same_model(index, config, earlier.config):
                    known[index] = earlier.ensemble.fitted[index]
                    seconds[index] = earlier.model_seconds[index]
        stage = Stopwatch(quiet=True)
        ensemble = fit_models(holdout.training, stage, known=known)
        model_seconds = [
            seconds[index] if index in known else stage.seconds[stage_name(name)]
            for index, name in enumerate(config.model_names)
        ]
        predictions = holdout.predict(ensemble).blended
        return Evaluation(holdout, ensemble, predictions, model_seconds, feature_seconds)

    def _with_fixed_sections(self, config: Config) -> Config:
        """Give a config this split's clock, validation and metric, which no change may alter."""
        fixed = {
            "clock": self.config.clock,
            "validation": self.config.validation,
            "metric": self.config.metric,
        }
        return config.model_copy(update=fixed)


class Evaluators(NamedTuple):
    """The two splits of a search."""

    selection: Evaluator
    """Judges changes. It never sees the config's validation rows."""
    final: Evaluator
    """Scores the result on the config's validation rows."""


def make_evaluators(config: Config) -> Evaluators:
    """Read a config's training file once, and split it for a search."""
    table = read_table(config.data.train, form=config.data)
    data_in_memory = config.data.model_copy(update={"train": table})
    opened = open_for_training(config.model_copy(update={"data": data_in_memory}))
    config = opened.config
    rows, validation = config.task().for_selection(opened.events, opened.further)

    def evaluator(config: Config, rows: Array | None) -> Evaluator:
        if config.forecast:
            return Evaluator(config, rows, is_held=None)
        log = opened.events.log if rows is None else opened.events.log.take(rows)
        is_held = config.the_validation.held(log, config.the_clock, config.seed)
        return Evaluator(config, rows, is_held)

    selection = evaluator(config.model_copy(update={"validation": validation}), rows)
    return Evaluators(selection, final=evaluator(config, rows=None))


def _columns_read(config: Config) -> set[tuple[str | None, str, str]]:
    """Return what decides a config's logs, since a search changes nothing in `data`."""
    needs = {None: config.needs()} | {name: config.needs_of(name) for name in config.data.logs}
    return {(log, need.column, need.role) for log in needs for need in needs[log]}


def _is_same_model(index: int, config: Config, other: Config) -> bool:
    """Return whether two configs have the same model at an index, with the same generators."""
    model = config.models[index]
    if index >= len(other.models) or other.models[index] != model:
        return False
    return list(config.generators(model).values()) == list(other.generators(model).values())
