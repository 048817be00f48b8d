"""Metrics, each with every row's influence on it, from which intervals follow without refitting or resorting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.work import in_parallel
from playhead.data.labels import LabelSummary

CALIBRATION_BINS = 10
TWEEDIE_POWER = 1.5
"""Halfway between Poisson and gamma: the variance grows with the mean, and exact zeros are allowed."""


class Truth(NamedTuple):
    """What predictions are scored against."""

    labels: Array
    users: Array
    weights: Array
    periods: Array
    """Each row's stretch of time, where the score is to hold for other periods. Otherwise they are all 0."""

    @classmethod
    def of(
        cls,
        labels: Array,
        users: Array | None = None,
        weights: Array | None = None,
        periods: Array | None = None,
    ) -> Self:
        """Without users, each row is its own."""
        return cls(
            labels=np.asarray(labels, float),
            users=np.arange(len(labels))
            if users is None
            else np.unique(users, return_inverse=True)[1],
            weights=np.ones(len(labels)) if weights is None else np.asarray(weights, float),
            periods=np.zeros(len(labels), int)
            if periods is None
            else np.unique(periods, return_inverse=True)[1],
        )

    def take(self, rows: Array) -> Self:
        return self.of(*(values[rows] for values in self))


class Score(NamedTuple):
    value: float
    influence: Array
    """How far the value moves, to first order, if a row counts once more. It sums to zero."""


def _mean(losses: Array, weights: Array) -> Score:
    value = (losses * weights).sum() / weights.sum()
    return Score(float(value), (losses - value) * weights / weights.sum())


def _by_level(truth: Truth, predictions: Array) -> tuple[Array, Array, Array]:
    """Each row's place among the distinct predictions, and the weight of the positives and the negatives at each."""
    level = np.unique(predictions, return_inverse=True)[1]
    return (
        level,
        np.bincount(level, truth.labels * truth.weights),
        np.bincount(level, (1 - truth.labels) * truth.weights),
    )


def auc(truth: Truth, predictions: Array) -> Score:
    """The chance that a positive row outranks a negative one, ties counting half. DeLong's placements."""
    level, positives, negatives = _by_level(truth, predictions)
    beats = (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    beaten = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    value = float((positives * beats).sum() / positives.sum())
    influences = (beats - value) / positives.sum(), (beaten - value) / negatives.sum()
    return Score(
        value,
        np.where(truth.labels > 0, influences[0][level], influences[1][level]) * truth.weights,
    )


def user_auc(truth: Truth, predictions: Array) -> Score:
    """The mean of the users' own AUCs, over those with both labels."""
    ranks = np.unique(predictions, return_inverse=True)[1]
    level, positives, negatives = _by_level(truth, truth.users * np.int64(len(ranks)) + ranks)
    owners = np.zeros(len(positives), np.int64)
    owners[level] = truth.users
    own_positives = np.bincount(owners, positives)
    own_negatives = np.bincount(owners, negatives)
    below = (
        np.cumsum(negatives) - negatives / 2 - (np.cumsum(own_negatives) - own_negatives)[owners]
    )
    pairs = own_positives * own_negatives
    aucs = np.bincount(owners, positives * below) / np.where(pairs > 0, pairs, 1)
    return _mean(aucs[truth.users], ((pairs > 0) / np.bincount(truth.users))[truth.users])


def pr_auc(truth: Truth, predictions: Array) -> Score:
    """Average precision: the precision at each positive row's prediction, averaged."""
    level, positives, negatives = _by_level(truth, -predictions)
    taken = np.maximum(np.cumsum(positives + negatives), 1e-300)
    precision = np.cumsum(positives) / taken
    value = float((positives * precision).sum() / positives.sum())
    gain, loss = (
        np.cumsum((positives * part / taken)[::-1])[::-1] for part in (1 - precision, precision)
    )
    influence = np.where(truth.labels > 0, (precision - value + gain)[level], -loss[level])
    return Score(value, influence * truth.weights / positives.sum())


def calibration_bins(predictions: Array) -> Array:
    """Tenths of the rows, by prediction."""
    return np.searchsorted(
        np.quantile(predictions, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]), predictions
    )


def calibration_error(truth: Truth, predictions: Array) -> Score:
    """The mean gap between the predicted and the true rate, over tenths of the rows."""
    bins = calibration_bins(predictions)
    errors = predictions - truth.labels
    return _mean(errors * np.sign(np.bincount(bins, errors * truth.weights))[bins], truth.weights)


def log_loss(truth: Truth, predictions: Array) -> Score:
    return _mean(
        -np.log(np.clip(np.where(truth.labels > 0, predictions, 1 - predictions), 1e-15, 1)),
        truth.weights,
    )


def rmse(truth: Truth, predictions: Array) -> Score:
    squares = _mean((truth.labels - predictions) ** 2, truth.weights)
    return Score(squares.value**0.5, squares.influence / (2 * squares.value**0.5 or 1))


def mae(truth: Truth, predictions: Array) -> Score:
    return _mean(np.abs(truth.labels - predictions), truth.weights)


def tweedie_deviance(truth: Truth, predictions: Array) -> Score:
    """Like squared error it is least at the true mean, but it does not rest on the largest few amounts.

    It is for amounts alone: a negative label counts as 0, and a prediction as at least a thousandth of the mean.
    """
    labels = np.maximum(truth.labels, 0)
    means = np.maximum(predictions, labels.mean() / 1000)
    a = 1 - TWEEDIE_POWER
    b = 2 - TWEEDIE_POWER
    return _mean(2 * (labels**b / (a * b) - labels * means**a / a + means**b / b), truth.weights)


@dataclass(frozen=True)
class Metric:
    function: Callable[[Truth, Array], Score]
    for_classification: bool
    sign: int = -1
    """1 if higher is better."""

    def __call__(self, truth: Truth, predictions: Array) -> Score:
        """The value is NaN where there is none, as for AUC on rows of one class."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return (
                self.function(truth, np.asarray(predictions, float))
                if len(predictions)
                else Score(np.nan, np.zeros(0))
            )


METRICS = {
    "auc": Metric(auc, True, 1),
    "log_loss": Metric(log_loss, True),
    "pr_auc": Metric(pr_auc, True, 1),
    "user_auc": Metric(user_auc, True, 1),
    "calibration_error": Metric(calibration_error, True),
    "rmse": Metric(rmse, False),
    "mae": Metric(mae, False),
    "tweedie_deviance": Metric(tweedie_deviance, False),
}


def metrics_for(is_classification: bool) -> list[str]:
    return [
        name for name, metric in METRICS.items() if metric.for_classification == is_classification
    ]


def default_metric(labels: LabelSummary, is_classification: bool) -> str:
    if is_classification:
        return "pr_auc" if labels.has_rare_positives else "auc"
    return "tweedie_deviance" if labels.is_skewed else "rmse"


def scores(truth: Truth, predictions: Array, is_classification: bool) -> dict[str, float | None]:
    """None where a metric has no value."""
    names = metrics_for(is_classification)
    values = in_parallel(lambda name: METRICS[name](truth, predictions).value, names)
    return {
        name: None if np.isnan(value) else value for name, value in zip(names, values, strict=True)
    }
