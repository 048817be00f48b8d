"""Choosing among candidate generators, by what trees make of them.

The validation rows play no part: the trees train on some of the other rows, and are scored on the
rest of those.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from playhead.auto.document import Entry, merged
from playhead.auto.recipes.context import Candidate, RecipeContext
from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.base.settings import parse
from playhead.base.work import Stopwatch, logger
from playhead.data.ids import uniform
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.history.events import Events
from playhead.pipelines.config import Config
from playhead.pipelines.fitting import fit_models
from playhead.pipelines.holdout import LocalHoldout
from playhead.pipelines.opening import read_further_logs, with_metric
from playhead.validation.paired import Z, advantage

HISTORY_ROWS = 400_000
"""Of a longer log, only so many rows take part."""
QUERIES = 40_000
EXPLAINED_ROWS = 15_000
MOST_FEATURES_OF_LOGS = 120
MOST_OTHER_FEATURES = 60
LEAST_SHARE = 0.002
"""A candidate of the main log must have this share of the worth of all features."""
STANDARD_ERRORS = 0.5
"""The main log's candidates must gain this much. A needless feature costs little, so it is low."""
TREES = {
    "kind": "lightgbm",
    "trees": 100,
    "params": {
        "num_leaves": 8,
        "learning_rate": 0.12,
        "feature_fraction": 0.15,
        "max_bin": 31,
        "bin_construct_sample_cnt": 4000,
    },
}


def add_the_best(
    context: RecipeContext, of_logs: Iterable[Candidate], others: Iterable[Candidate]
) -> None:
    """Declare the best candidates of the further logs and, if they then raise the score, others."""
    of_logs = [own for own in of_logs if all(map(context.allows, own.entries))]
    others = [own for own in others if all(map(context.allows, own.entries))]
    context.candidates = of_logs + others
    if not context.candidates:
        return
    try:
        chosen = _Screening(context, context.candidates).choose(len(of_logs))
    except InputError as error:  # any other fault than too few rows shows in training too
        logger.info("The log has too few rows to screen further features on. %s", error)
        chosen = of_logs[: MOST_FEATURES_OF_LOGS // 4]
    by_reason: dict[str, list[Entry]] = defaultdict(list)
    for candidate in chosen:
        by_reason[candidate.reason] += candidate.entries
    for reason, entries in by_reason.items():
        context.declare(merged(entries), reason)


class _Narrowed(NamedTuple):
    """A candidate without its worthless windows."""

    candidate: Candidate
    worth: Array
    """That of each of its features."""


class _Screening:
    """The features of the declared generators and of all the candidates, which go by number."""

    def __init__(self, context: RecipeContext, candidates: list[Candidate]) -> None:
        self._candidates = candidates
        entries = context.document.entries("features")
        self._declared = [f"features[{i}]" for i in range(len(entries))]
        self._paths = []
        for candidate in candidates:
            places = range(len(entries), len(entries) + len(candidate.entries))
            self._paths.append([f"features[{i}]" for i in places])
            entries += candidate.entries
        self._holdout = _holdout_with(context, entries)

        owners = np.array([feature.generator for feature in self._holdout.training.features.all])
        # Where there are rows enough, some rank the candidates and the others judge the choice.
        count = len(self._holdout.validation.features)
        is_ranking_row = np.arange(count) % (count // EXPLAINED_ROWS + 1) == 0
        self._judging_rows = rows_where(is_ranking_row if is_ranking_row.all() else ~is_ranking_row)
        worth = _worth_of_features(self._holdout, rows_where(is_ranking_row))
        self._worth = [worth[np.isin(owners, paths)] for paths in self._paths]
        self._least_worth = LEAST_SHARE * worth[worth > 0].sum()

    def choose(self, log_count: int) -> list[Candidate]:
        """The first `log_count` candidates are those of further logs."""
        of_logs = self._best(range(log_count), MOST_FEATURES_OF_LOGS, least_worth=0)
        numbers = range(log_count, len(self._candidates))
        others = self._best(numbers, MOST_OTHER_FEATURES, self._least_worth)
        if others and not self._raise_the_score(others, beside=of_logs):
            others = []
        return [self._narrowed(number).candidate for number in of_logs + others]

    def _best(self, numbers: range, room: int, least_worth: float) -> list[int]:
        """Return the candidates that are worth most, as far as there is room for their features."""
        chosen = []
        narrowed = {number: self._narrowed(number).worth for number in numbers}
        for number in sorted(numbers, key=lambda number: -narrowed[number].sum()):
            worth = narrowed[number]
            if worth.sum() > least_worth and len(worth) <= room:
                chosen.append(number)
                room -= len(worth)
        return sorted(chosen)

    def _narrowed(self, number: int) -> _Narrowed:
        candidate = self._candidates[number]
        worth = self._worth[number]
        entry, *others = candidate.entries
        setting = "span" if "span" in entry else "rows"
        if others or not isinstance(entry.get(setting), list):
            return _Narrowed(candidate, worth)
        by_window = worth.reshape(len(entry[setting]), -1)  # as `aggregate` lays them out
        is_kept = by_window.sum(axis=1) > 0
        narrower = entry | {setting: list(itertools.compress(entry[setting], is_kept))}
        return _Narrowed(candidate._replace(entries=[narrower]), by_window[is_kept].ravel())

    def _raise_the_score(self, numbers: list[int], beside: list[int]) -> bool:
        def predictions(used: list[int]) -> Array:
            paths = [path for number in used for path in self._paths[number]]
            holdout = self._holdout.with_only(self._declared + paths)
            return holdout.fit_and_predict()[self._judging_rows]

        metric = str(self._holdout.config.metric)
        truth = self._holdout.truth.take(self._judging_rows)
        gain = advantage(metric, truth, predictions(beside + numbers), predictions(beside))
        return bool(gain.value > STANDARD_ERRORS * gain.margin / Z)


def _worth_of_features(holdout: LocalHoldout, rows: Array) -> Array:
    """Return how much the squared error on held-out rows would grow without each contribution.

    A feature that only tells the training period's days apart has a high gain, and no worth.
    """
    ensemble = fit_models(holdout.training, Stopwatch(quiet=True))
    features = holdout.validation.features
    parts = ensemble.config.models[0].explain(ensemble.loaded[0], features.take(rows))
    assert parts is not None
    errors = holdout.truth.labels[rows] - parts.sum(axis=1)
    parts = parts[:, : len(features.all)]
    parts -= parts.mean(axis=0)
    return 2 * errors @ parts + (parts**2).sum(axis=0)


def _holdout_with(context: RecipeContext, entries: list[Entry]) -> LocalHoldout:
    clock = context.clock
    settings = {
        "data": context.data_for(entries),
        "forecast": context.forecast,
        "clock": clock,
        "validation": context.validation,
        "features": entries,
        "models": [TREES],
    }
    config = parse(Config, settings)
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(context.survey.train)
    further = read_further_logs(config, reader, log)

    rows, validation = config.task().for_selection(Events.of(clock, log), further)
    log = _shortened(context, log.take(rows))
    config = config.model_copy(update={"validation": validation})
    config = with_metric(config, LabelSummary.of(log.target), log.is_classification)
    return LocalHoldout.of(config, Events.of(clock, log), further, most_queries=QUERIES)


def _shortened(context: RecipeContext, log: Log) -> Log:
    """Return the latest rows of a long log or, since a forecast needs its length, some users'."""
    if len(log) <= HISTORY_ROWS:
        return log
    if context.forecast:
        draws = uniform(log.user_hashes(), "screening")
        return log.take(rows_where(draws < HISTORY_ROWS / len(log)))
    return log.take(np.sort(np.argsort(context.clock.position(log), kind="stable")[-HISTORY_ROWS:]))
