"""Metrics, each with every row's influence on it.

Intervals follow from the influences, without refitting or resorting.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.work import in_parallel
from playhead.data.labels import LabelSummary

CALIBRATION_BINS = 10
TWEEDIE_POWER = 1.5
"""Between Poisson and gamma: the variance grows with the mean, and exact zeros are allowed."""


class Truth(NamedTuple):
    """What predictions are scored against."""

    labels: Array
    users: Array
    weights: Array
    periods: Array
    """Each row's stretch of time, if the score is to hold for other periods. Otherwise all 0."""

    @classmethod
    def of(
        cls,
        labels: Array,
        users: Array | None = None,
        weights: Array | None = None,
        periods: Array | None = None,
    ) -> Self:
        """Number the users and the periods from 0.

        By default each row is its own user and has the weight 1, and all rows share one period.
        """
        count = len(labels)
        return cls(
            labels=np.asarray(labels, float),
            users=np.arange(count) if users is None else _dense_ranks(users),
            weights=np.ones(count) if weights is None else np.asarray(weights, float),
            periods=np.zeros(count, int) if periods is None else _dense_ranks(periods),
        )

    def take(self, rows: Array) -> Self:
        """Return some rows, with their users and periods numbered anew."""
        return self.of(*(values[rows] for values in self))


class Score(NamedTuple):
    """The value of a metric, and how it depends on each row."""

    value: float
    influence: Array
    """How far the value moves, to first order, if a row counts once more. It sums to zero."""


class _Levels(NamedTuple):
    """Rows grouped by their prediction. Each distinct prediction is a level, the lowest first."""

    of_row: Array
    positives: Array
    """The weight of the positive rows at each level."""
    negatives: Array


def _dense_ranks(values: Array) -> Array:
    """Return each value's place among the distinct values, in ascending order."""
    _, ranks = np.unique(values, return_inverse=True)
    return ranks


def _levels(truth: Truth, predictions: Array) -> _Levels:
    of_row = _dense_ranks(predictions)
    return _Levels(
        of_row=of_row,
        positives=np.bincount(of_row, truth.labels * truth.weights),
        negatives=np.bincount(of_row, (1 - truth.labels) * truth.weights),
    )


def _weight_below(weights: Array) -> Array:
    """Return the weight below each level, with that of the level itself counting half."""
    return np.cumsum(weights) - weights / 2


def _sums_to_the_end(values: Array) -> Array:
    return np.cumsum(values[::-1])[::-1]


def _mean(losses: Array, weights: Array) -> Score:
    value = (losses * weights).sum() / weights.sum()
    return Score(float(value), (losses - value) * weights / weights.sum())


def auc(truth: Truth, predictions: Array) -> Score:
    """Return the chance that a positive row outranks a negative one, ties counting half."""
    level, positives, negatives = _levels(truth, predictions)
    # DeLong's placements: the share of the other class that a row at each level is ranked
    # correctly against. The AUC is their mean over either class.
    positive_placements = _weight_below(negatives) / negatives.sum()
    negative_placements = 1 - _weight_below(positives) / positives.sum()
    value = float((positives * positive_placements).sum() / positives.sum())
    if_positive = (positive_placements - value) / positives.sum()
    if_negative = (negative_placements - value) / negatives.sum()
    influence = np.where(truth.labels > 0, if_positive[level], if_negative[level])
    return Score(value, influence * truth.weights)


def user_auc(truth: Truth, predictions: Array) -> Score:
    """Return the mean of the users' own AUCs, over the users who have both labels."""
    # These levels are in the order of the user, and then of the prediction.
    ranks = _dense_ranks(predictions)
    level, positives, negatives = _levels(truth, truth.users * np.int64(len(ranks)) + ranks)
    user_of_level = np.zeros(len(positives), np.int64)
    user_of_level[level] = truth.users

    user_positives = np.bincount(user_of_level, positives)
    user_negatives = np.bincount(user_of_level, negatives)
    of_earlier_users = np.cumsum(user_negatives) - user_negatives
    negatives_below = _weight_below(negatives) - of_earlier_users[user_of_level]
    pairs = user_positives * user_negatives
    has_both = pairs > 0
    aucs = np.bincount(user_of_level, positives * negatives_below) / np.where(has_both, pairs, 1)

    # A user's rows share a weight of 1, so that every user counts the same.
    weight_per_row = has_both / np.bincount(truth.users)
    return _mean(aucs[truth.users], weight_per_row[truth.users])


def pr_auc(truth: Truth, predictions: Array) -> Score:
    """Return the average precision: the precision at each positive row's prediction, averaged."""
    level, positives, negatives = _levels(truth, -predictions)  # the highest prediction first
    retrieved = np.maximum(np.cumsum(positives + negatives), 1e-300)
    precision = np.cumsum(positives) / retrieved
    value = float((positives * precision).sum() / positives.sum())
    # One more row moves the precision at its own level and at all later ones: a positive row by
    # (1 − precision) / retrieved, and a negative row by −precision / retrieved.
    gain = _sums_to_the_end(positives * (1 - precision) / retrieved)
    loss = _sums_to_the_end(positives * precision / retrieved)
    influence = np.where(truth.labels > 0, (precision - value + gain)[level], -loss[level])
    return Score(value, influence * truth.weights / positives.sum())


def calibration_bins(predictions: Array) -> Array:
    """Return which tenth of the rows each row is in, by its prediction."""
    inner_levels = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
    return np.searchsorted(np.quantile(predictions, inner_levels), predictions)


def calibration_error(truth: Truth, predictions: Array) -> Score:
    """Return the mean gap between the predicted and the true rate, over tenths of the rows."""
    bins = calibration_bins(predictions)
    errors = predictions - truth.labels
    # With the sign of its bin's total, each row's error adds up to the bins' absolute gaps.
    signs = np.sign(np.bincount(bins, errors * truth.weights))
    return _mean(errors * signs[bins], truth.weights)


def log_loss(truth: Truth, predictions: Array) -> Score:
    """Return the mean of −log p, where p is the probability that was given to the true label."""
    chances = np.where(truth.labels > 0, predictions, 1 - predictions)
    return _mean(-np.log(np.clip(chances, 1e-15, 1)), truth.weights)


def rmse(truth: Truth, predictions: Array) -> Score:
    """Return the root of the mean squared error."""
    squares = _mean((truth.labels - predictions) ** 2, truth.weights)
    root = squares.value**0.5
    # The slope of √x is 1 / (2√x). Without any error, all influences are 0 already.
    return Score(root, squares.influence / (2 * root or 1))


def mae(truth: Truth, predictions: Array) -> Score:
    """Return the mean absolute error."""
    return _mean(np.abs(truth.labels - predictions), truth.weights)


def tweedie_deviance(truth: Truth, predictions: Array) -> Score:
    """Return the mean Tweedie deviance.

    Like squared error it is least at the true mean, but it does not rest on the largest few
    amounts. It is for amounts alone: a negative label counts as 0, and a prediction as at least a
    thousandth of the mean.
    """
    labels = np.maximum(truth.labels, 0)
    means = np.maximum(predictions, labels.mean() / 1000)
    a = 1 - TWEEDIE_POWER
    b = 2 - TWEEDIE_POWER
    deviances = 2 * (labels**b / (a * b) - labels * means**a / a + means**b / b)
    return _mean(deviances, truth.weights)


@dataclass(frozen=True)
class Metric:
    """A way to score predictions, with the kind of target that it suits and its direction."""

    function: Callable[[Truth, Array], Score]
    for_classification: bool
    sign: int = -1
    """1 if higher is better."""

    def __call__(self, truth: Truth, predictions: Array) -> Score:
        """Return the score. It is NaN where there is none, as for AUC on rows of one class."""
        if not len(predictions):
            return Score(np.nan, np.zeros(0))
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.function(truth, np.asarray(predictions, float))


METRICS = {
    "auc": Metric(auc, for_classification=True, sign=1),
    "log_loss": Metric(log_loss, for_classification=True),
    "pr_auc": Metric(pr_auc, for_classification=True, sign=1),
    "user_auc": Metric(user_auc, for_classification=True, sign=1),
    "calibration_error": Metric(calibration_error, for_classification=True),
    "rmse": Metric(rmse, for_classification=False),
    "mae": Metric(mae, for_classification=False),
    "tweedie_deviance": Metric(tweedie_deviance, for_classification=False),
}


def metrics_for(is_classification: bool) -> list[str]:
    """Return the names of the metrics that suit a kind of target."""
    return [
        name for name, metric in METRICS.items() if metric.for_classification == is_classification
    ]


def default_metric(labels: LabelSummary, is_classification: bool) -> str:
    """Return the name of the metric that suits such labels best."""
    if is_classification:
        return "pr_auc" if labels.has_rare_positives else "auc"
    return "tweedie_deviance" if labels.is_skewed else "rmse"


def scores(truth: Truth, predictions: Array, is_classification: bool) -> dict[str, float | None]:
    """Return the value of every metric that suits the target, or None where it has none."""
    names = metrics_for(is_classification)
    values = in_parallel(lambda name: METRICS[name](truth, predictions).value, names)
    return {
        name: None if np.isnan(value) else value for name, value in zip(names, values, strict=True)
    }
