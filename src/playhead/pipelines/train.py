"""`train`: validate, refit, save."""

import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.base.files import PathLike
from playhead.base.work import Stopwatch, thread_limit
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.data.tables import fingerprint
from playhead.models.blends import apply_blend, fit_blend
from playhead.pipelines import store
from playhead.pipelines.config import Config, ConfigLike, load_config
from playhead.pipelines.ensemble import Ensemble, training_rows
from playhead.pipelines.history import History, features_of
from playhead.pipelines.mirror import mirrored
from playhead.pipelines.run import Run
from playhead.pipelines.trial import Trial
from playhead.validation.metrics import METRICS, metrics_for, scores
from playhead.validation.paired import interval
from playhead.validation.shapes import shape_of

SCORED_TRAINING_ROWS = 50_000
LIBRARIES = ("playhead", "numpy", "numba", "pandas", "pyarrow", "scikit-learn", "lightgbm", "gensim", "implicit")


def train(
    config: ConfigLike, out: PathLike | None = None, *, train: Any = None, test: Any = None, force: bool = False
) -> Run:
    """Validate the config's models, refit them with the validation rows, and predict the test file if there is one.

    `train` and `test` replace the config's files. The run is saved if `out` names a folder, which must be new
    unless `force` is set.
    """
    started, stage = time.perf_counter(), Stopwatch()
    config = load_config(config, train=train, test=test)
    if out is not None:
        store.check_destination(Path(out), force, config.data.sources)
    with thread_limit(config.threads):
        with stage("reading"):
            config, notes = mirrored(config)
            reader = Reader.open(config.data, config.needs())
            log = reader.training_log(reader.table(config.data.train))
            config = _with_metric(config, log)
            test_table = None if config.data.test is None else reader.table(config.data.test)
            test_log = None if test_table is None else reader.later_log(test_table, log)
            whole = History.of(config, log)

        trial = Trial.of(whole, stage)
        validated = trial.fit(stage)
        with stage("scoring"):
            members, predictions = trial.predict(validated)
            blend = fit_blend(config.blend, members, trial.held.target)
            metrics = _metrics(trial, validated, blend, members, predictions)
            validation = _validation_frame(whole, trial, members, predictions)
            shape = "next" if config.the_validation.live else shape_of(trial.past.log, trial.held)
            learnt = trial.learnt
        del trial

        with stage("refit features"):
            chosen, timeline = training_rows(whole), whole.timeline(test_log)
            wanted = np.concatenate([np.any(chosen, axis=0), np.zeros(len(test_log or ()), bool)])
            rows = timeline.origin[wanted[timeline.origin]]
            features = features_of(config, timeline, learnt, np.concatenate([rows, np.arange(len(log), len(wanted))]))
            features, test_features = features.split(len(rows))
        del timeline
        final = Ensemble.fit(whole, features, rows, chosen, stage, validated)
        record = {
            "shape": shape,
            "notes": notes + _notes(config),
            "rows": len(log),
            "inputs": {str(file): digest for file in config.data.sources if (digest := fingerprint(file))},
            "versions": {name: version(name) for name in LIBRARIES},
        }
        run = Run(config, reader, log, learnt, validated, final, blend, metrics, record, validation)
        if test_table is not None and test_log is not None:
            with stage("predicting"):
                record["notes"] += run.doubts(test_log)
                run.predictions = run.submission(test_table, test_features)
    metrics |= {"seconds": round(time.perf_counter() - started, 3), "stages": stage.seconds}
    if out is not None:
        store.save(run, Path(out), force)
    return run


def _with_metric(config: Config, log: Log) -> Config:
    labels = log.target[~np.isnan(log.target)]
    if not len(labels) or labels.min() == labels.max():
        found = f"only one class or value, {labels[0]:g}" if len(labels) else "no values"
        raise InputError(f"data.target: {config.data.target} has {found}. There is nothing to learn: check the column.")
    suitable = metrics_for(log.is_classification)
    if config.metric and config.metric not in suitable:
        raise InputError(f"metric: {config.metric} does not suit this target. Choose from: {', '.join(suitable)}.")
    return config.model_copy(update={"metric": config.metric or suitable[0]})


def _metrics(trial: Trial, ensemble: Ensemble, blend: Arrays, members: Array, predictions: Array) -> dict[str, Any]:
    config, past, labels, metric = ensemble.config, trial.past.log, trial.held.target, str(ensemble.config.metric)
    sample = np.arange(0, len(trial.train), len(trial.train) // SCORED_TRAINING_ROWS + 1)
    seen, seen_rows = trial.train.take(sample), trial.train_rows[sample]
    seen_members, seen_labels = ensemble.members(seen), past.target[seen_rows]

    def both(on_train: Array, on_validation: Array, own: Array | slice = slice(None)) -> dict[str, Any]:
        return {
            "train": scores(seen_labels[own], on_train[own], past.is_classification),
            "validation": scores(labels, on_validation, past.is_classification),
        }

    mean = past.target[trial.train_rows].mean(dtype=float)
    overall = both(ensemble.finish(apply_blend(blend, seen_members), seen), predictions)
    if overall["validation"][metric] is None:
        raise InputError(f"validation: its {len(labels)} rows have one class only, so {metric} has no value. Hold out more.")
    margin = interval(METRICS[metric](labels, predictions), trial.held.users.codes).margin
    return {
        "metric": metric,
        "train": overall["train"][metric],
        "validation": overall["validation"][metric],
        "validation_margin": margin if np.isfinite(margin) else None,
        "train_rows": len(trial.train),
        "validation_rows": len(labels),
        "features": len(trial.validation.take(sample[:0], config.generators()).all),
        "scores": overall,
        "constant": both(np.full(len(sample), mean), np.full(len(labels), mean)),
        "models": {
            name: both(seen_members[i], members[i], trial.chosen[i][seen_rows] if trial.chosen[i][seen_rows].any() else slice(None))
            for i, name in enumerate(config.model_names)
        },
    }


def _validation_frame(whole: History, trial: Trial, members: Array, predictions: Array) -> pd.DataFrame:
    columns = {"row": trial.held_rows, "identity": trial.held.identity(), "user": trial.held.user_hashes()}
    columns |= {"label": trial.held.target, "prediction": predictions}
    columns |= {f"model:{name}": line for name, line in zip(whole.config.model_names, members, strict=True)}
    return pd.DataFrame(columns).sort_values("row", ignore_index=True)


def _notes(config: Config) -> list[str]:
    """What the score holds for, and what it does not check."""
    clock, validation = config.the_clock, config.the_validation
    notes = [
        "The score holds for live use: each row is predicted once the earlier ones, and their labels, are in history."
        if validation.live
        else "The score holds for frozen use: a batch of rows is predicted without their labels, and none sees another."
    ]
    if clock.kind in ("peel", "folds"):
        notes.append(f"The {clock.kind} clock lets a row see other people's future. That suits a contest, not a service.")
    if config.data.joins:
        notes.append("Side tables have no dates, so they are not checked for leaks.")
    return notes
