"""Validation: hold rows out, fit on the rest, and score them as rows to predict."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.base.work import Stopwatch
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.features import engine
from playhead.features.context import FittedGenerators
from playhead.features.table import Features
from playhead.models.blends import cross_fit
from playhead.pipelines.ensemble import Ensemble, TrainingSet
from playhead.pipelines.history import History, features_of
from playhead.pipelines.results import periods_of, truth_of
from playhead.tasks.training_rows import Check, require, training_rows
from playhead.validation.metrics import METRICS, Truth
from playhead.validation.splits import NO_LABELLED_ROW


class Split(NamedTuple):
    past: History
    """The rows that are not held out."""
    chosen: list[Array]
    """For each model, which rows of `past` it trains on."""
    held_rows: Array
    """The numbers, in the whole log, of the rows that are held out."""
    scored: Array
    """Which of those have a label, and match the clock."""


def split(whole: History, is_held: Array | None = None) -> Split:
    """Hold rows out: those that are given, or else those that the config's validation chooses."""
    log = whole.log
    clock = whole.config.the_clock
    validation = whole.config.the_validation
    if is_held is None:
        is_held = validation.held(log, clock, whole.config.seed)
    matching = clock.matching(log)
    scored = (matching & log.is_labelled)[is_held]
    require([split_checks(matching, scored)])
    held_rows = rows_where(is_held)
    deadline = validation.label_deadline(log.take(held_rows), log, clock)
    past = replace(whole.take(rows_where(~is_held)), label_deadline=deadline)
    return Split(past, training_rows(past), held_rows, scored)


@dataclass(frozen=True)
class Trial:
    """The features of one split. Rows are in the order of their ticks, so the file's own order does not matter."""

    past: History
    learnt: FittedGenerators
    chosen: list[Array]
    """For each model, which rows of `past` it trains on."""
    train_rows: Array
    train: Features
    held: Log
    """The scored rows."""
    held_rows: Array
    """Their numbers in the whole log."""
    held_ticks: Array
    validation: Features

    @classmethod
    def of(
        cls,
        whole: History,
        stage: Stopwatch,
        learnt: FittedGenerators | None = None,
        is_held: Array | None = None,
    ) -> Self:
        """The config's validation chooses the rows that are held out, unless they are given."""
        config = whole.config
        log = whole.log
        live = config.the_validation.live
        with stage("splitting"):
            past, chosen, held_rows, scored = split(whole, is_held)
            timeline = past.timeline(log.take(held_rows), live, log)
            wanted = np.concatenate([np.any(chosen, axis=0), scored])
            rows = timeline.origin[wanted[timeline.origin]]
            train_rows = rows[rows < len(past.log)]
            later = rows[rows >= len(past.log)]
        if learnt is None:
            with stage("fitting generators") if config.plan().learners else nullcontext():
                learnt = engine.fit(
                    config.plan(), timeline, int(past.ticks.events[train_rows].min())
                )
        with stage("features"):
            features = features_of(
                config, timeline, learnt, np.concatenate([train_rows, later]), live
            )
        ticks = timeline.ticks.events[timeline.places[later]] * live
        held_rows = held_rows[later - len(past.log)]
        train, validation = features.split(len(train_rows))
        return cls(
            past,
            learnt,
            chosen,
            train_rows,
            train,
            log.take(held_rows),
            held_rows,
            ticks,
            validation,
        )

    @cached_property
    def truth(self) -> Truth:
        return truth_of(self.held, periods_of(self.held, self.past.config.the_validation))

    def score(self, predictions: Array) -> float:
        metric = str(self.past.config.metric)
        if np.isnan(value := METRICS[metric](self.truth, predictions).value):
            problem = (
                "no user has both labels"
                if metric == "user_auc"
                else "they have one class only, or no weight"
            )
            raise InputError(
                f"validation: {metric} has no value on its {len(predictions)} rows: {problem}. Hold out more."
            )
        return value

    def with_only(self, generators: Collection[str]) -> Self:
        """With the features of these generators alone, given by their paths."""
        return replace(
            self,
            train=self.train.take(None, generators),
            validation=self.validation.take(None, generators),
        )

    @cached_property
    def is_skewed(self) -> bool:
        log = self.past.log
        return not log.is_classification and LabelSummary.of(log.target[self.train_rows]).is_skewed

    @property
    def lesson(self) -> TrainingSet:
        return TrainingSet(self.past, self.train, self.train_rows, self.chosen, self.is_skewed)

    def fit(self, stage: Stopwatch) -> Ensemble:
        return Ensemble.fit(self.past.config, self.lesson.fit, stage)

    def predict(self, ensemble: Ensemble) -> tuple[Array, Array]:
        """Each model's predictions for the validation rows, and the blend's."""
        members = ensemble.members(self.validation)
        return members, ensemble.finish(self.blended(members), self.validation)

    def blended(self, members: Array) -> Array:
        return cross_fit(
            self.past.config.blend,
            members,
            self.held.target,
            self.held_ticks,
            self.held.user_hashes(),
        )


def split_checks(matching: Array, scored: Array) -> list[Check]:
    return [
        Check(
            bool(matching.any()),
            "clock.where: no row matches it. Check its values against the training file.",
        ),
        Check(bool(scored.any()), NO_LABELLED_ROW),
    ]
