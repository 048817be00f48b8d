"""The scores of a validation: the blend's, each model's and the baseline's."""

from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.models.blends import fit_blend
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.holdout import Holdout, Predictions
from playhead.pipelines.record import Record
from playhead.pipelines.results import Results, scored_rows
from playhead.pipelines.verdict import warnings_about
from playhead.validation.metrics import scores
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
    rows = rows.assign(row=holdout.validation.file_rows).sort_values("row", ignore_index=True)
    settings = config.model_dump(mode="json")
    results = Results("unsaved", settings, metrics, facts, {"validation": rows})
    warnings = warnings_about(config, holdout.truth, predictions.blended, metrics["mean_label"])
    results.add_warnings(warnings)
    return results, blend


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
    rows = len(predictions.blended)
    margin = interval(metric, holdout.truth, predictions.blended).margin
    return {
        "metric": metric,
        "positive": table.facts.classes[1] if table.facts.classes else None,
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
