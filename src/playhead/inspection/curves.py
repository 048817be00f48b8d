"""Curves that show how predictions fit their labels: ROC, calibration and residuals."""

import numpy as np

from playhead.base.arrays import Array
from playhead.inspection.charts import Curve
from playhead.validation.metrics import Truth, calibration_bins

RESIDUAL_BINS = 40
RESIDUAL_QUANTILES = (0.002, 0.998)
"""The range of the histogram. A few outliers would squeeze all other errors into one bin."""


def roc_curve(truth: Truth, predictions: Array) -> Curve:
    """Return the true positive rate against the false positive rate, at each threshold."""
    order = np.argsort(-predictions, kind="stable")
    # Rows with equal predictions pass a threshold together, so only the last gives a point.
    is_last_of_tie = np.append(np.diff(predictions[order]) != 0, True)

    def share_above_threshold(weights: Array) -> Array:
        totals = np.append(0, np.cumsum(weights[order])[is_last_of_tie])
        return totals / max(totals[-1], 1e-30)

    return Curve(
        x=share_above_threshold((1 - truth.labels) * truth.weights),
        y=share_above_threshold(truth.labels * truth.weights),
    )


def calibration_curve(truth: Truth, predictions: Array) -> Curve:
    """Return the mean label against the mean prediction, in each bin of the predictions."""
    bins = calibration_bins(predictions)
    bin_weights = np.bincount(bins, truth.weights)
    is_filled = bin_weights > 0

    def mean_by_bin(values: Array) -> Array:
        return np.bincount(bins, values * truth.weights)[is_filled] / bin_weights[is_filled]

    return Curve(x=mean_by_bin(predictions), y=mean_by_bin(truth.labels))


def residual_curve(truth: Truth, predictions: Array) -> Curve:
    """Return a histogram of label − prediction: each bin's middle, and its share of the rows."""
    errors = truth.labels - predictions
    low, high = np.quantile(errors, RESIDUAL_QUANTILES)
    heights, edges = np.histogram(errors, RESIDUAL_BINS, (low, high), weights=truth.weights)
    return Curve(x=(edges[1:] + edges[:-1]) / 2, y=heights / heights.sum())
