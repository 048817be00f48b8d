"""The metrics, and the paired intervals that compare two runs by them."""

from typing import NamedTuple

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from playhead.validation.metrics import METRICS, Truth
from playhead.validation.paired import advantage

ROWS = 400
USERS = 40
SKLEARN_TWINS = {
    "auc": sklearn_metrics.roc_auc_score,
    "pr_auc": sklearn_metrics.average_precision_score,
    "log_loss": sklearn_metrics.log_loss,
    "rmse": sklearn_metrics.root_mean_squared_error,
    "mae": sklearn_metrics.mean_absolute_error,
}


class Scored(NamedTuple):
    truth: Truth
    predictions: np.ndarray


@pytest.fixture(scope="module")
def scored():
    random = np.random.default_rng(0)
    predictions = random.random(ROWS).round(2)  # rounded, so that many tie
    labels = random.random(ROWS) < predictions
    users = random.integers(USERS, size=ROWS)
    weights = random.random(ROWS)
    return Scored(Truth.of(labels, users, weights), predictions)


@pytest.mark.parametrize("name", SKLEARN_TWINS)
def test_metrics_agree_with_scikit_learn(scored, name):
    truth, predictions = scored
    expected = SKLEARN_TWINS[name](truth.labels, predictions, sample_weight=truth.weights)
    assert METRICS[name](truth, predictions).value == pytest.approx(expected)


def test_user_auc_is_the_mean_auc_of_the_users_who_have_both_labels(scored):
    truth, predictions = scored
    aucs = []
    for user in range(USERS):
        rows = truth.users == user
        labels = truth.labels[rows]
        if len(set(labels)) > 1:
            weights = truth.weights[rows]
            auc = sklearn_metrics.roc_auc_score(labels, predictions[rows], sample_weight=weights)
            aucs.append(auc)
    assert METRICS["user_auc"](truth, predictions).value == pytest.approx(np.mean(aucs))


def test_calibration_error_is_the_mean_gap_between_predictions_and_their_bins_labels():
    truth = Truth.of([0, 0, 1, 1, 1, 1])
    predictions = [0.1, 0.1, 0.7, 0.7, 0.7, 0.7]
    expected = (2 * 0.1 + 4 * 0.3) / 6
    assert METRICS["calibration_error"](truth, predictions).value == pytest.approx(expected)


@pytest.mark.parametrize("name", sorted(set(METRICS) - {"user_auc"}))
def test_a_rows_influence_is_what_counting_it_more_does(scored, name):
    truth, predictions = scored
    score = METRICS[name](truth, predictions)
    step = 1e-5
    for row in range(5):
        weights = truth.weights.copy()
        weights[row] *= 1 + step
        heavier = METRICS[name](truth._replace(weights=weights), predictions)
        slope = (heavier.value - score.value) / step
        assert slope == pytest.approx(score.influence[row], abs=1e-7)


@pytest.mark.parametrize("name", ["auc", "rmse", "user_auc"])
def test_about_one_pair_of_equally_good_runs_in_twenty_is_called_different(name):
    random = np.random.default_rng(0)
    users = np.arange(2000) // 10
    pairs = 600
    called_different = 0
    for _ in range(pairs):
        signal = random.normal(size=200)[users] + random.normal(size=2000)
        truth = Truth.of(signal + random.normal(size=2000) > 0, users)
        # A user's rows share a part of their error, so rows are not independent draws.
        user_errors = random.normal(size=(2, 200))[:, users]
        row_errors = random.normal(size=(2, 2000))
        first, second = signal + user_errors + row_errors
        if advantage(name, truth, first, second).excludes_zero:
            called_different += 1
    assert 0.025 < called_different / pairs < 0.08
