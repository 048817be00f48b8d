"""Screening: how much of a model's training residuals a feature explains. It costs a sweep, and no model."""

from typing import NamedTuple

import numpy as np

from playhead.auto.search.evaluator import Evaluation
from playhead.base.arrays import Array
from playhead.base.work import in_parallel
from playhead.pipelines.trial import Trial

SCREENED_ROWS = 150_000
SAMPLED_ROWS = 5_000
BINS = 8


class Promise(NamedTuple):
    strength: float
    """The χ² of the residuals over the feature's octiles, less what chance gives."""
    explained: Array
    """For some rows, the residual that the feature expects. Features that agree on it say the same thing."""


class Screen:
    """The rows on which changes are judged play no part."""

    def __init__(self, outcome: Evaluation) -> None:
        trial = outcome.trial
        sample = np.arange(0, len(trial.train), len(trial.train) // SCREENED_ROWS + 1)
        self._rows = trial.train_rows[sample]
        residuals = trial.past.log.target[self._rows] - outcome.ensemble.members(
            trial.train.take(sample)
        ).mean(axis=0)
        self._residuals = (residuals - residuals.mean()) / (residuals.std() or 1)

    def __call__(self, trial: Trial) -> dict[str, Promise]:
        """For each of the trial's generators, by its path, the promise of its best feature."""
        order = np.argsort(trial.train_rows)
        places = order[np.searchsorted(trial.train_rows, self._rows, sorter=order)]
        promises = in_parallel(lambda line: self._promise(line[places]), trial.train.dense)
        found = sorted(
            zip(trial.train.columns, promises, strict=True), key=lambda pair: pair[1].strength
        )
        return {column.generator: promise for column, promise in found}

    def _promise(self, values: Array) -> Promise:
        values, some = (
            np.nan_to_num(values, nan=-np.inf),
            slice(None, None, len(values) // SAMPLED_ROWS + 1),
        )
        ordered = np.sort(values[some])
        bins = np.searchsorted(np.unique(ordered[np.arange(BINS) * len(ordered) // BINS]), values)
        counts = np.bincount(bins)
        means = np.bincount(bins, self._residuals) / np.maximum(counts, 1)
        return Promise(
            float((counts * means**2).sum()) - np.count_nonzero(counts), means[bins[some]]
        )
