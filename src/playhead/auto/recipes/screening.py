"""Choosing among candidate generators, by what trees make of them.

The validation rows play no part: the trees train on some of the other rows, and are scored on the
rest of those.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from playhead.auto.document import Entry, merge_keys
from playhead.auto.recipes.context import Candidate, RecipeContext
from playhead.base.arrays import rows_where
from playhead.base.errors import InputError
from playhead.base.settings import parse
from playhead.base.work import Stopwatch
from playhead.data.labels import RARE, LabelSummary
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.history.events import Events
from playhead.pipelines.config import Config
from playhead.pipelines.fitting import fit_models
from playhead.pipelines.holdout import LocalHoldout
from playhead.pipelines.opening import read_further_logs, with_metric
from playhead.validation.paired import Z, advantage
from playhead.validation.selection import for_selection

HISTORY_ROWS = 400_000
"""Of a longer log, only so many of the latest rows take part."""
TRAINING_ROWS = 40_000
MOST_FEATURES_OF_LOGS = 120
MOST_OTHER_FEATURES = 60
STANDARD_ERRORS = 0.5
"""The main log's candidates must gain this much. A needless feature costs little, so it is low."""
TREES = {"num_leaves": 15, "learning_rate": 0.15, "feature_fraction": 0.2}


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
    except InputError:  # too few rows to choose on. Any other fault will show in training too.
        chosen = of_logs[: MOST_FEATURES_OF_LOGS // 4]
    by_reason: dict[str, list[Entry]] = defaultdict(list)
    for candidate in chosen:
        by_reason[candidate.reason] += candidate.entries
    for reason, entries in by_reason.items():
        context.declare(merge_keys(entries), reason)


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

        training = self._holdout.training
        ensemble = fit_models(training, Stopwatch(quiet=True))
        gains = ensemble.config.models[0].gains(ensemble.loaded[0])
        assert gains is not None
        owners = np.array([feature.generator for feature in training.features.all])
        self._gains = [gains[np.isin(owners, paths)] for paths in self._paths]
        self._usual_gain = np.median(gains[gains > 0]) if gains.any() else np.inf

    def choose(self, log_count: int) -> list[Candidate]:
        """The first `log_count` candidates are those of further logs."""
        of_logs = self._best(range(log_count), MOST_FEATURES_OF_LOGS, least_gain=0)
        numbers = range(log_count, len(self._candidates))
        others = self._best(numbers, MOST_OTHER_FEATURES, self._usual_gain)
        if others and not self._raise_the_score(others, beside=of_logs):
            others = []
        return [self._candidates[number] for number in of_logs + others]

    def _best(self, numbers: range, room: int, least_gain: float) -> list[int]:
        """Return the candidates whose best features gain most, as far as there is room."""
        chosen = []
        for number in sorted(numbers, key=lambda number: -self._gains[number].max(initial=0)):
            gains = self._gains[number]
            if gains.max(initial=0) > least_gain and len(gains) <= room:
                chosen.append(number)
                room -= len(gains)
        return sorted(chosen)

    def _raise_the_score(self, numbers: list[int], beside: list[int]) -> bool:
        def predictions(used: list[int]) -> Any:
            paths = [path for number in used for path in self._paths[number]]
            return self._holdout.with_only(self._declared + paths).fit_and_predict()

        metric = str(self._holdout.config.metric)
        truth = self._holdout.truth
        gain = advantage(metric, truth, predictions(beside + numbers), predictions(beside))
        return bool(gain.value > STANDARD_ERRORS * gain.margin / Z)


def _holdout_with(context: RecipeContext, entries: list[Entry]) -> LocalHoldout:
    clock = context.clock
    settings = {"data": context.data_for(entries), "clock": clock, "features": entries}
    config = parse(Config, settings)
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(context.survey.train)
    further = read_further_logs(config, reader, log)

    log = log.take(rows_where(~context.validation.held(log, clock, config.seed)))
    if len(log) > HISTORY_ROWS:
        log = log.take(np.sort(np.argsort(clock.position(log), kind="stable")[-HISTORY_ROWS:]))
    if not log.is_labelled.any():
        raise InputError("No labelled row is left.")
    validation = for_selection(context.validation, log, clock)
    config = parse(Config, settings | {"validation": validation, "models": [_trees_for(log)]})
    config = with_metric(config, LabelSummary.of(log.target), log.is_classification)
    return LocalHoldout.of(config, Events.of(clock, log), further)


def _trees_for(log: Log) -> Entry:
    model: Entry = {"kind": "lightgbm", "trees": 80, "params": TREES}
    if log.is_classification and np.nanmean(log.target) < RARE:
        return model | {"negatives": min(1, TRAINING_ROWS / len(log))}
    return model | {"last": TRAINING_ROWS}
