"""The scores of a validation: the blend's, each model's and the baseline's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.models.blends import fit_blend
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.holdout import Holdout, Predictions
from playhead.pipelines.record import Record
from playhead.pipelines.results import BASELINE, Results, scored_rows, truth_in
from playhead.pipelines.verdict import warnings_about
from playhead.validation.metrics import METRICS, scores
from playhead.validation.paired import interval

SCORED_TRAINING_ROWS = 30_000


def score_holdout(holdout: Holdout, ensemble: Ensemble, facts: Record) -> tuple[Results, Arrays]:
    """Return the results of a validation, and the blend as fitted on all its queries."""
    config = holdout.config
    queries = holdout.validation.queries
    predictions = holdout.predict(ensemble)
    blend = fit_blend(config.blend, predictions.members, queries.labels)
    metrics = _metrics(holdout, ensemble, blend, predictions)

    rows = scored_rows(queries.log, holdout.truth, config.model_names, *predictions)
    baselines = config.task().baselines(holdout.training.queries, queries)
    rows = rows.assign(**{BASELINE + name: values for name, values in baselines.items()})
    add_baseline_scores(metrics, rows, "validation")
    rows = rows.assign(row=holdout.validation.file_rows).sort_values("row", ignore_index=True)
    settings = config.model_dump(mode="json")
    results = Results("unsaved", settings, metrics, facts, {"validation": rows})
    constant = metrics["mean_label"]
    warnings = warnings_about(config, holdout.truth, predictions.blended, constant, baselines)
    results.add_warnings(warnings)
    return results, blend


def backtest(holdouts: Iterator[Holdout], results: Results) -> dict[str, Any]:
    """Return the periods' scores, the earliest first. Each is trained on what lies before it."""
    periods = [results.metrics["validation"]]
    totals = [totals_of(results.validation["prediction"], results.validation["label"])]
    try:
        for holdout in holdouts:
            predictions = holdout.fit_and_predict()
            periods.insert(0, holdout.score(predictions))
            totals.insert(0, totals_of(predictions, holdout.truth.labels))
            del holdout
    except InputError as error:
        problem = f"the log is too short for {len(periods) + 1} periods"
        raise InputError(f"validation.periods: {problem}. {error}") from None
    spread = float(np.std(periods, ddof=1))
    return {"scores": periods, "mean": float(np.mean(periods)), "spread": spread, "totals": totals}


def totals_of(predictions: Any, labels: Any) -> dict[str, float]:
    """Return what predictions and their labels add up to."""
    return {"predicted": float(predictions.sum()), "actual": float(labels.sum())}


def add_baseline_scores(metrics: dict[str, Any], rows: pd.DataFrame, part: str) -> None:
    """Score the baselines that some scored rows have a column for, as `validation` or `test`."""
    is_classification = METRICS[metrics["metric"]].for_classification
    for column in rows:
        if column.startswith(BASELINE):
            by_part = metrics.setdefault("baselines", {}).setdefault(column[len(BASELINE) :], {})
            by_part[part] = scores(truth_in(rows), rows[column].to_numpy(), is_classification)


def _metrics(
    holdout: Holdout, ensemble: Ensemble, blend: Arrays, predictions: Predictions
) -> dict[str, Any]:
    config = holdout.config
    task = config.task()
    metric = str(config.metric)
    training = holdout.training
    validation_score = holdout.score(predictions.blended)
    table = training.queries.table

    # The training score is of an even sample, which is enough to show overfitting.
    count = len(training.queries)
    sample = np.arange(0, count, count // SCORED_TRAINING_ROWS + 1)
    seen = training.queries.take(sample)
    seen_truth = task.truth(seen)
    seen_features = training.features.take(sample)
    seen_members = ensemble.members(seen_features)

    def both(on_train: Array, on_validation: Array, own: Any = slice(None)) -> dict[str, Any]:
        return {
            "train": scores(seen_truth.take(own), on_train[own], table.is_classification),
            "validation": scores(holdout.truth, on_validation, table.is_classification),
        }

    overall = both(ensemble.blended(blend, seen_members, seen_features), predictions.blended)
    by_model = dict.fromkeys(config.model_names, overall)
    if len(config.models) > 1 or config.post:
        for index, name in enumerate(config.model_names):
            own = training.chosen[index][seen.rows]
            by_model[name] = both(seen_members[index], predictions.members[index], own)

    constant = task.constant(training.queries)
    classes = table.facts.classes
    rows = len(predictions.blended)
    margin = interval(metric, holdout.truth, predictions.blended).margin
    return {
        "metric": metric,
        "positive": classes[1] if classes and not config.forecast else None,
        "train": overall["train"][metric],
        "validation": validation_score,
        "validation_margin": margin if np.isfinite(margin) else None,
        "train_rows": len(training),
        "validation_rows": rows,
        "features": len(seen_features.take(sample[:0], config.generators()).all),
        "mean_label": constant,
        "scores": overall,
        "constant": both(np.full(len(sample), constant), np.full(rows, constant)),
        "models": by_model,
    }
