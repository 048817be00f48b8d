"""`train`: validate, refit, save."""

import time
from typing import Any

import numpy as np

from playhead.base.errors import InputError
from playhead.base.places import PathLike, place
from playhead.base.work import Stopwatch, thread_limit
from playhead.data.log import Log
from playhead.pipelines import record, store
from playhead.pipelines.config import Config, ConfigLike, load_config
from playhead.pipelines.ensemble import Ensemble, TrainingSet
from playhead.pipelines.history import History, features_of, read_history
from playhead.pipelines.run import Run
from playhead.pipelines.trial import Trial
from playhead.tasks.training_rows import training_rows


def train(
    config: ConfigLike,
    out: PathLike | None = None,
    *,
    train: Any = None,
    test: Any = None,
    force: bool = False,
    cluster: Any = None,
) -> Run:
    """Validate the config's models, refit them with the validation rows, and predict the test file if there is one.

    `train` and `test` replace the config's files. The run is saved if `out` names a folder, which must be new
    unless `force` is set. `cluster` is "local", the address of a Dask scheduler, or a Dask client.
    """
    started = time.perf_counter()
    stage = Stopwatch()
    loaded = load_config(config, train=train, test=test)
    if out is not None:
        store.check_destination(place(out), force, loaded.data.sources)
    with thread_limit(loaded.threads):
        if cluster is None:
            run = _train(loaded, stage)
        else:
            from playhead.distributed.train import train_on

            run = train_on(cluster, loaded, out, stage)
    run.metrics.update(seconds=round(time.perf_counter() - started, 3), stages=stage.seconds)
    if out is not None:
        run.save(out, force)
    return run


def _train(config: Config, stage: Stopwatch) -> Run:
    with stage("reading"):
        whole, reader, notes = read_history(config)
        config = whole.config
        log = whole.log
        test_table = None if config.data.test is None else reader.table(config.data.test)
        test_log = None if test_table is None else reader.later_log(test_table, log)

    trial = Trial.of(whole, stage)
    validated = trial.fit(stage)
    learnt = trial.learnt
    with stage("scoring"):
        read = record.what_was_read(log, [record.Tally.of(log)])
        facts = record.facts(trial, (trial.past.log, trial.held), read, notes)
        results, blend = record.results(trial, validated, *trial.predict(validated), facts)
    earlier = trial.past.log
    is_skewed = trial.is_skewed
    del trial
    if (periods := getattr(config.validation, "periods", 1)) > 1:
        results.metrics["backtest"] = _backtest(
            config, earlier, periods, results.metrics["validation"], stage
        )
    del earlier

    with stage("refit features"):
        chosen = training_rows(whole)
        timeline = whole.timeline(test_log)
        wanted = np.concatenate([np.any(chosen, axis=0), np.zeros(len(test_log or ()), bool)])
        trained = timeline.origin[wanted[timeline.origin]]
        features = features_of(
            config, timeline, learnt, np.concatenate([trained, np.arange(len(log), len(wanted))])
        )
        features, test_features = features.split(len(trained))
    del timeline
    final = Ensemble.fit(
        config, TrainingSet(whole, features, trained, chosen, is_skewed).fit, stage, validated
    )
    run = Run(config, reader, log, learnt, validated, final, blend, results)
    run.note_usual_gaps()
    if test_table is not None and test_log is not None:
        with stage("predicting"):
            results.add_warnings(run.doubts(test_log))
            facts["drift"] = (
                record.drift(features, test_features, "test") if len(test_log) else facts["drift"]
            )
            run.keep_test(test_table, test_log, *run.estimate(test_features))
    return run


def _backtest(
    config: Config, log: Log, periods: int, last_score: float, stage: Stopwatch
) -> dict[str, Any]:
    """The scores of the periods, the earliest first. Each is trained on what lies before it."""
    scores = [last_score]
    for period in range(2, periods + 1):
        with stage("backtest"):
            try:
                trial = Trial.of(History.of(config, log), Stopwatch(quiet=True))
                scores.insert(0, trial.score(trial.predict(trial.fit(Stopwatch(quiet=True)))[1]))
            except InputError as error:
                raise InputError(
                    f"validation.periods: the log is too short for {period} periods. {error}"
                ) from None
            log = trial.past.log
    return {
        "scores": scores,
        "mean": float(np.mean(scores)),
        "spread": float(np.std(scores, ddof=1)),
    }
