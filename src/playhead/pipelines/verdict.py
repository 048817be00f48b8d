"""What a validation score holds for, and what is wrong with it."""

from collections.abc import Mapping

import numpy as np

from playhead.base.arrays import Array
from playhead.pipelines.config import Config
from playhead.validation.metrics import METRICS, Truth
from playhead.validation.paired import advantage

FEWEST_ROWS = 100
FEWEST_OF_A_CLASS = 30
LARGE_BIAS = 0.25
TOO_GOOD = 0.99


def warnings_about(
    config: Config,
    truth: Truth,
    predictions: Array,
    constant: float,
    baselines: Mapping[str, Array],
) -> list[str]:
    """Return what is wrong with a validation score, the worst first.

    `constant` is the baseline's prediction: the mean label of the training rows. `baselines`
    has the predictions of any others, by name.
    """
    metric = str(config.metric)
    found = [
        _against_baseline(metric, truth, predictions, constant),
        *(_loss_to(name, metric, truth, predictions, own) for name, own in baselines.items()),
        _too_few(metric, truth),
        _too_good(config, truth, predictions),
        _only_for_a_contest(config),
        _biased(truth, predictions),
    ]
    return [warning for warning in found if warning]


def notes_on(config: Config) -> list[str]:
    """Return the use that the score holds for, and what it does not check."""
    notes = []
    if not _only_for_a_contest(config):
        notes.append(_use_of_score(config))
    undated = [join.label(i) for i, join in enumerate(config.data.joins) if not join.as_of]
    if undated:
        tables = ", ".join(undated)
        notes.append(
            f"Side tables without `as_of` may hold values from after the events: {tables}."
        )
    return notes


def _use_of_score(config: Config) -> str:
    if config.forecast:
        return "The score holds for a forecast that is made from a log that is up to date."
    if config.the_validation.live:
        return (
            "The score holds for live use: "
            "each row is predicted once the earlier ones and their labels are known."
        )
    return (
        "The score holds for frozen use: "
        "a batch of rows is predicted without their labels, and none sees another."
    )


def _against_baseline(metric: str, truth: Truth, predictions: Array, constant: float) -> str | None:
    baseline = np.full(len(predictions), constant)
    # A constant is as well calibrated as a model can be, so that metric is not compared.
    is_comparable = metric != "calibration_error"
    # A model can rank well and still give worse chances or amounts than a constant does.
    level_metric = "log_loss" if METRICS[metric].for_classification else "rmse"
    compared = [metric, level_metric] if is_comparable else [level_metric]
    for name in dict.fromkeys(compared):
        if advantage(name, truth, predictions, baseline).value < 0:
            score = METRICS[name](truth, predictions).value
            baseline_score = METRICS[name](truth, baseline).value
            return (
                "The model loses to its baseline, a constant prediction: "
                f"{name} {score:.4f} against {baseline_score:.4f}."
            )
    if is_comparable and not advantage(metric, truth, predictions, baseline).excludes_zero:
        return (
            "The model is not shown to beat its baseline, a constant prediction: "
            f"its lead in {metric} may be noise."
        )
    return None


def _loss_to(
    name: str, metric: str, truth: Truth, predictions: Array, baseline: Array
) -> str | None:
    if advantage(metric, truth, predictions, baseline).value >= 0:
        return None
    score = METRICS[metric](truth, predictions).value
    baseline_score = METRICS[metric](truth, baseline).value
    return (
        f"The model loses to its baseline, the {name}: "
        f"{metric} {score:.4f} against {baseline_score:.4f}."
    )


def _too_few(metric: str, truth: Truth) -> str | None:
    rows = len(truth.labels)
    scarce = []
    if rows < FEWEST_ROWS:
        scarce.append(f"rows ({rows})")
    if METRICS[metric].for_classification:
        positives = int(truth.labels.sum())
        classes = {"positives": positives, "negatives": rows - positives}
        scarce += [
            f"{name} ({count})" for name, count in classes.items() if count < FEWEST_OF_A_CLASS
        ]
    if not scarce:
        return None
    return (
        f"The validation has too few {' and '.join(scarce)} to say how good the model is. "
        "It needs a longer log."
    )


def _too_good(config: Config, truth: Truth, predictions: Array) -> str | None:
    metric = str(config.metric)
    remedy = "list under data.outcomes any column that is known only after the event"
    if config.forecast:
        remedy = "remove the features of any column that is filled in after its event"
    if METRICS[metric].for_classification and METRICS["auc"](truth, predictions).value > TOO_GOOD:
        problem = f"An AUC above {TOO_GOOD} usually means leakage"
        return f"{problem}. See `playhead importance`, and {remedy}."
    return None


def _only_for_a_contest(config: Config) -> str | None:
    clock = config.the_clock.kind
    validation = config.the_validation.kind
    if clock == "folds" and not config.data.time:
        return (
            "The log has no times, so the score holds for rows drawn at random from it, "
            "as in a contest. Later rows may score lower."
        )
    if clock in ("peel", "folds"):
        cause = f"The {clock} clock lets a row see other people's future"
    elif validation != "cut" and (config.data.time or validation != "users"):
        cause = (
            f"With {validation} validation the models train on rows later than those "
            "that they are scored on"
        )
    else:
        return None
    return (
        f"The score holds only for a contest. {cause}. "
        "For a service, use a live cut on the time or the order clock."
    )


def _biased(truth: Truth, predictions: Array) -> str | None:
    """Warn of a wrong mean for rates and amounts, whose totals people add up."""
    mean_label = np.average(truth.labels, weights=truth.weights)
    mean_prediction = np.average(predictions, weights=truth.weights)
    by_chance = 3 * np.std(truth.labels - predictions) / len(predictions) ** 0.5
    tolerance = max(LARGE_BIAS * mean_label, by_chance)
    if truth.labels.min() >= 0 and abs(mean_prediction - mean_label) > tolerance:
        return (
            f"The mean prediction is {mean_prediction:.4g}, and the mean label {mean_label:.4g}. "
            "The level may have changed."
        )
    return None
