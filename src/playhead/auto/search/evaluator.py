"""Where changes are tried: a split of the rows that validation leaves, so that the final score is of untouched rows."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.work import Stopwatch
from playhead.data.reader import Reader
from playhead.data.sources import read_table
from playhead.history.rounds import count_rounds
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History, read_history
from playhead.pipelines.trial import Trial
from playhead.tasks.training_rows import training_rows
from playhead.validation.paired import Interval, advantage
from playhead.validation.splits import LastN, Users, Validation

SELECTION_ROWS = 40_000
SELECTION_SHARE = 0.25


@dataclass(frozen=True)
class Evaluation:
    trial: Trial
    ensemble: Ensemble
    predictions: Array
    seconds: list[float]
    """What each model took, and then the features, whether now or in an outcome that this one reuses."""

    def over(self, other: "Evaluation") -> Interval:
        own, others = (np.argsort(outcome.trial.held_rows) for outcome in (self, other))
        metric = str(self.ensemble.config.metric)
        truth = self.trial.truth.take(own)
        return advantage(metric, truth, self.predictions[own], other.predictions[others])

    def lead(self) -> Interval:
        """Over a constant prediction."""
        truth = self.trial.truth
        constant = np.full(len(truth.labels), truth.labels.mean())
        return advantage(str(self.ensemble.config.metric), truth, self.predictions, constant)


@dataclass(frozen=True)
class Evaluator:
    config: Config
    """The one that the search began with, filled in, and with its training file in memory."""
    rows: Array | None
    """Those of the training file that take part, if not all."""
    is_held: Array
    """Which of them are scored. They stay the same, whatever columns a config reads."""

    @classmethod
    def pair(cls, config: Config) -> tuple["Evaluator", "Evaluator"]:
        """One to choose on, and one for the final score."""
        table = read_table(config.data.train, form=config.data)
        whole = read_history(
            config.model_copy(update={"data": config.data.model_copy(update={"train": table})})
        )[0]
        config = whole.config
        clock = whole.config.the_clock
        is_held = config.the_validation.held(whole.log, clock, config.seed)
        left = whole.take(rows := rows_where(~is_held))
        inner = _widened(left)
        choosing = cls(
            config.model_copy(update={"validation": inner}),
            rows,
            inner.held(left.log, clock, config.seed),
        )
        return choosing, cls(config, None, is_held)

    def trial(self, config: Config) -> Trial:
        config = self._filled(config)
        log = Reader.open(config.data, config.needs()).training_log(self.config.data.train)
        history = History.of(config, log if self.rows is None else log.take(self.rows))
        return Trial.of(history, Stopwatch(quiet=True), is_held=self.is_held)

    def run(self, config: Config, known: Evaluation | None = None) -> Evaluation:
        """The features and models that `known` has already are not made again."""
        config = self._filled(config)
        started = time.perf_counter()
        if known and _feature_inputs(config) == _feature_inputs(known.ensemble.config):
            past = replace(known.trial.past, config=config)
            for_features = known.seconds[-1]
            trial = replace(known.trial, past=past, chosen=training_rows(past))
        else:
            trial = self.trial(config)
            for_features = time.perf_counter() - started
        seconds = []

        def learn(i: int, _: Arrays | None) -> Arrays:
            started = time.perf_counter()
            if known and _model_inputs(config, i) == _model_inputs(known.ensemble.config, i):
                seconds.append(known.seconds[i])
                return known.ensemble.fitted[i]
            fitted = trial.lesson.fit(i)
            seconds.append(time.perf_counter() - started)
            return fitted

        ensemble = Ensemble.fit(config, learn, Stopwatch(quiet=True))
        return Evaluation(trial, ensemble, trial.predict(ensemble)[1], [*seconds, for_features])

    def _filled(self, config: Config) -> Config:
        return config.model_copy(
            update={part: getattr(self.config, part) for part in ("clock", "validation", "metric")}
        )


def _feature_inputs(config: Config) -> Any:
    """Which features are made, and for which rows."""
    rows = {
        repr((m.window, m.last, m.where, m.negatives < 1 and (m.negatives, i)))
        for i, m in enumerate(config.models)
    }
    return config.plan().generators, rows


def _model_inputs(config: Config, i: int) -> Any:
    return [(model, list(config.generators(model).values())) for model in config.models[i : i + 1]]


def _widened(history: History) -> Validation:
    """A split of the same shape, with enough rows to tell small gains from noise."""
    validation = history.config.the_validation
    log = history.log
    clock = history.config.the_clock
    if not isinstance(validation, LastN):
        return validation.model_copy(update={"share": SELECTION_SHARE, "after": None, "periods": 1})
    matching = clock.matching(log)
    rounds = count_rounds(log.users.codes, clock.position(log), matching)[matching]
    enough = np.searchsorted(
        np.cumsum(np.bincount(rounds)), min(SELECTION_ROWS, SELECTION_SHARE * len(rounds))
    )
    n = max(int(enough), validation.n) if validation.live else validation.n
    if (rounds <= n).mean() > 0.6:  # the users have too few rows to lose more
        return Users(share=SELECTION_SHARE, live=validation.live)
    return validation.model_copy(update={"n": n})
