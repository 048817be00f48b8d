"""What a run keeps of its training: scores, what was read, and what the scores hold for."""

from collections import Counter
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.data.log import Log
from playhead.data.sources import fingerprint
from playhead.features.table import Features
from playhead.models.blends import fit_blend
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.results import Results, scored_rows, truth_of
from playhead.pipelines.trial import Trial
from playhead.pipelines.verdict import notes_on, warnings_about
from playhead.validation.metrics import scores
from playhead.validation.paired import interval
from playhead.validation.shapes import shape_of

Record = dict[str, Any]
SCORED_TRAINING_ROWS = 30_000
DRIFT_ROWS = 5_000
LIBRARIES = (
    "playhead numpy numba pandas pyarrow scikit-learn xgboost xgboost-cpu lightgbm gensim implicit"
)


def _metrics(
    trial: Trial, ensemble: Ensemble, blend: Arrays, members: Array, predictions: Array
) -> Record:
    config = ensemble.config
    truth = trial.truth
    metric = str(ensemble.config.metric)
    validation = trial.score(predictions)
    trained = truth_of(trial.past.log, rows=trial.train_rows)
    sample = np.arange(0, len(trial.train), len(trial.train) // SCORED_TRAINING_ROWS + 1)
    seen = trial.train.take(sample)
    seen_truth = trained.take(sample)
    seen_members = ensemble.members(seen)
    is_classification = trial.held.is_classification

    def both(on_train: Array, on_validation: Array, own: Any = slice(None)) -> Record:
        return {
            "train": scores(seen_truth.take(own), on_train[own], is_classification),
            "validation": scores(truth, on_validation, is_classification),
        }

    kept = np.where(trained.labels > 0, 1, max(model.negatives for model in config.models))
    mean = np.average(trained.labels, weights=trained.weights / kept)
    overall = both(ensemble.blended(blend, seen_members, seen), predictions)
    margin = interval(metric, truth, predictions).margin
    return {
        "metric": metric,
        "positive": trial.held.facts.classes[1] if trial.held.facts.classes else None,
        "train": overall["train"][metric],
        "validation": validation,
        "validation_margin": margin if np.isfinite(margin) else None,
        "train_rows": len(trial.train),
        "validation_rows": len(predictions),
        "features": len(trial.validation.take(sample[:0], config.generators()).all),
        "mean_label": float(mean),
        "scores": overall,
        "constant": both(np.full(len(sample), mean), np.full(len(predictions), mean)),
        "models": {
            name: both(seen_members[i], members[i], trial.chosen[i][trial.train_rows[sample]])
            if len(members) > 1 or config.post
            else overall
            for i, name in enumerate(config.model_names)
        },
    }


def results(
    trial: Trial, ensemble: Ensemble, members: Array, predictions: Array, facts: Record
) -> tuple[Results, Arrays]:
    """Of the validation; and the blend, fitted on all its rows."""
    config = ensemble.config
    blend = fit_blend(config.blend, members, trial.held.target)
    rows = scored_rows(trial.held, trial.truth, config.model_names, members, predictions).assign(
        row=trial.held_rows
    )
    metrics = _metrics(trial, ensemble, blend, members, predictions)
    rows = rows.sort_values("row", ignore_index=True)
    found = Results("unsaved", config.model_dump(mode="json"), metrics, facts, rows)
    found.add_warnings(warnings_about(config, trial.truth, predictions, metrics["mean_label"]))
    return found, blend


def facts(trial: Trial, shaped: tuple[Log, Log], read: Record, notes: list[str]) -> Record:
    """`shaped` is the training and the validation rows of some users, or of all."""
    config = trial.past.config
    return {
        "shape": "next" if config.the_validation.live else shape_of(*shaped),
        "warnings": [],
        "notes": notes + notes_on(config),
        "read": read,
        "observed": [],
        "drift": drift(trial.train, trial.validation, "validation"),
        "inputs": {
            str(file): digest for file in config.data.sources if (digest := fingerprint(file))
        },
        "versions": {name: found for name in LIBRARIES.split() if (found := _version(name))},
    }


def drift(train: Features, later: Features, to: str) -> Record:
    """For each dense feature, the widest gap between its two distributions (Kolmogorov's), with blanks lowest."""

    def ordered(features: Features) -> Array:
        return np.sort(
            np.nan_to_num(features.dense[:, :: len(features) // DRIFT_ROWS + 1], nan=-np.inf),
            axis=1,
        )

    def gap(a: Array, b: Array) -> float:
        both = np.concatenate([a, b])
        return round(
            float(
                np.abs(
                    a.searchsorted(both, "right") / len(a) - b.searchsorted(both, "right") / len(b)
                ).max()
            ),
            4,
        )

    lines = zip(train.columns, ordered(train), ordered(later), strict=True)
    return {
        "to": to,
        "features": {c.name: gap(a, b) for c, a, b in lines if c.generator.startswith("features")},
    }


class Tally(NamedTuple):
    """Counts of a log, or of all the rows of some of its users."""

    rows: int
    blanks: Counter[str]
    times: list[int]
    duplicates: int

    @classmethod
    def of(cls, log: Log) -> Self:
        blanks = {log.data.target: np.isnan(log.target).sum()}
        for name in [*log.arrays, *log.sides]:
            role, _, column = name.partition(":")
            if column and role != "link":
                values = log.column(column, role).flat()
                blanks[column] = (values == 0).sum() if role == "id" else np.isnan(values).sum()
        ordered = np.sort(log.row_hashes())
        times = [int(log.when.min()), int(log.when.max())] if log.data.time and len(log) else []
        return cls(len(log), Counter(blanks), times, int((ordered[1:] == ordered[:-1]).sum()))


def what_was_read(log: Log, tallies: list[Tally]) -> Record:
    blanks = sum((t.blanks for t in tallies), Counter[str]())
    times = [time for t in tallies for time in t.times]
    return {
        "rows": sum(tally.rows for tally in tallies),
        "users": len(log.vocabularies[log.data.user_column]) - 1,
        "blanks": {name: int(count) for name, count in sorted(blanks.items())},
        "times": [str(np.datetime64(time, "ns"))[:19] for time in (min(times), max(times))]
        if times
        else None,
        "duplicates": sum(tally.duplicates for tally in tallies),
        "matched": dict(log.facts.matched),
    }


def _version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
