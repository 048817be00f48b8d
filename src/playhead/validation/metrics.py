"""Metrics, each with every row's influence on it, from which intervals follow without refitting or resorting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array


class Score(NamedTuple):
    value: float
    influence: Array
    """How far the value moves, to first order, if a row counts once more. It sums to zero."""


def _mean(losses: Array) -> Score:
    return Score(float(losses.mean()), (losses - losses.mean()) / len(losses))


def auc(labels: Array, predictions: Array) -> Score:
    """The chance that a positive row outranks a negative one, ties counting half. DeLong's placements."""
    _, level = np.unique(predictions, return_inverse=True)
    positives, negatives = np.bincount(level, labels), np.bincount(level, 1 - labels)
    if not (positives.any() and negatives.any()):
        return Score(np.nan, np.zeros(len(labels)))
    beats = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    beaten = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    value = float(positives @ beats / positives.sum())
    influences = (beats - value) / positives.sum(), (beaten - value) / negatives.sum()
    return Score(value, np.where(labels > 0, influences[0][level], influences[1][level]))


def log_loss(labels: Array, predictions: Array) -> Score:
    return _mean(-np.log(np.clip(np.where(labels > 0, predictions, 1 - predictions), 1e-15, 1)))


def rmse(labels: Array, predictions: Array) -> Score:
    squares = _mean((labels - predictions) ** 2)
    return Score(squares.value**0.5, squares.influence / (2 * squares.value**0.5 or 1))


def mae(labels: Array, predictions: Array) -> Score:
    return _mean(np.abs(labels - predictions))


@dataclass(frozen=True)
class Metric:
    function: Callable[[Array, Array], Score]
    for_classification: bool
    sign: int = -1
    """1 if higher is better."""

    def __call__(self, labels: Array, predictions: Array) -> Score:
        return self.function(np.asarray(labels, np.float64), np.asarray(predictions, np.float64))


METRICS = {
    "auc": Metric(auc, True, 1),
    "log_loss": Metric(log_loss, True),
    "rmse": Metric(rmse, False),
    "mae": Metric(mae, False),
}


def metrics_for(is_classification: bool) -> list[str]:
    """The default comes first."""
    return [name for name, metric in METRICS.items() if metric.for_classification == is_classification]


def scores(labels: Array, predictions: Array, is_classification: bool) -> dict[str, float | None]:
    """None where a metric has no value, as AUC on rows of one class."""
    values = {name: METRICS[name](labels, predictions).value for name in metrics_for(is_classification)}
    return {name: None if np.isnan(value) else value for name, value in values.items()}
