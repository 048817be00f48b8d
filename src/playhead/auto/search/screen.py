"""Screening: how much of a model's training residuals a feature explains.

It costs a sweep of the log, and no training.
"""

from typing import NamedTuple

import numpy as np

from playhead.auto.search.evaluator import Evaluation
from playhead.base.arrays import Array
from playhead.base.work import in_parallel
from playhead.pipelines.fitting import TrainingSet

SCREENED_ROWS = 150_000
"""The most training rows on which a feature is screened."""
SAMPLED_ROWS = 5_000
"""The most of those that place the bins' edges, and on which two features are compared."""
BINS = 8


class Signal(NamedTuple):
    """What a feature says about the residuals."""

    strength: float
    """The χ² of the residuals over the feature's octiles, less what chance gives."""
    explained: Array
    """The residuals that it expects for a sample of rows. Features that agree say the same."""


class Screen:
    """Measures features against the training residuals of an evaluation.

    The rows on which changes are judged play no part.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        training = evaluation.holdout.training
        step = len(training) // SCREENED_ROWS + 1
        sample = np.arange(0, len(training), step)
        self._rows = training.queries.rows[sample]
        predictions = evaluation.ensemble.members(training.features.take(sample)).mean(axis=0)
        residuals = training.queries.labels[sample] - predictions
        self._residuals = (residuals - residuals.mean()) / (residuals.std() or 1)

    def signals(self, training: TrainingSet) -> dict[str, Signal]:
        """Return the signal of each generator's strongest feature, by the generator's path."""
        # This set may have more rows than the evaluation had, and in another order.
        order = np.argsort(training.queries.rows)
        positions = order[np.searchsorted(training.queries.rows, self._rows, sorter=order)]
        signals = in_parallel(
            lambda values: self._signal(values[positions]), training.features.dense
        )
        strongest: dict[str, Signal] = {}
        for column, signal in zip(training.features.columns, signals, strict=True):
            best = strongest.get(column.generator)
            if best is None or signal.strength >= best.strength:
                strongest[column.generator] = signal
        return strongest

    def _signal(self, values: Array) -> Signal:
        values = np.nan_to_num(values, nan=-np.inf)  # Blanks fall into the lowest bin.
        step = len(values) // SAMPLED_ROWS + 1
        ordered = np.sort(values[::step])
        edges = np.unique(ordered[np.arange(BINS) * len(ordered) // BINS])
        bins = np.searchsorted(edges, values)
        counts = np.bincount(bins)
        means = np.bincount(bins, self._residuals) / np.maximum(counts, 1)
        chi_squared = float((counts * means**2).sum())
        # The residuals have variance 1, so chance adds about 1 for each bin that has rows.
        by_chance = np.count_nonzero(counts)
        return Signal(strength=chi_squared - by_chance, explained=means[bins[::step]])
