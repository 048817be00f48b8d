"""Training a forecast, and making one from a run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.places import PathLike
from playhead.base.settings import UNITS, as_list
from playhead.base.work import Stopwatch, thread_limit
from playhead.data.arrow import as_arrow, plain
from playhead.data.coverage import usual_gaps
from playhead.data.ids import spell_rows
from playhead.data.overlap import has_distinct_events
from playhead.data.writing import check_writable, write_table
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.history.store import EventStore
from playhead.models import Examples
from playhead.models.intervals import fit_intervals, intervals
from playhead.pipelines import record
from playhead.pipelines.config import Config
from playhead.pipelines.doubts import stale_logs, warn_of
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.fitting import QuerySet, TrainingSet, fit_models
from playhead.pipelines.history import History
from playhead.pipelines.holdout import LocalHoldout, earlier_holdouts
from playhead.pipelines.loading import RunLike, load
from playhead.pipelines.opening import open_for_training
from playhead.pipelines.results import BASELINE, scored_rows
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.scoring import backtest, score_holdout, totals_of
from playhead.tasks.cutoffs import as_date, first_midnight_after
from playhead.tasks.forecast import HAS_EVENT, users_of
from playhead.validation.splits import parse_time

MOST_INTERVAL_ROWS = 150_000
COMPARED_EVENTS = 10_000
"""Newer events are compared with so many of the training log's last."""


def train_forecast(config: Config, stage: Stopwatch) -> TrainedRun:
    """Validate on the last whole horizon, refit, and forecast from the log's end."""
    with stage("reading"):
        config, events, reader, notes, further = open_for_training(config)
    task = config.forecast_task()
    log = events.log
    holdout = LocalHoldout.of(config, events, further, stage)
    validated = fit_models(holdout.training, stage)
    with stage("scoring"):
        read = record.what_was_read(log, [record.Tally.of(log)])
        facts = record.facts(holdout, "period", read, notes)
        results, blend = score_holdout(holdout, validated, facts)
        results.metrics["forecast"] = _totals_and_coverage(holdout, validated, blend)
    engine = holdout.engine
    is_past = holdout.is_past
    is_skewed = holdout.training.is_skewed
    del holdout  # its features may be most of the memory in use
    if getattr(config.validation, "periods", 1) > 1:
        with stage("backtest"):
            holdouts = earlier_holdouts(config, events, further, is_past)
            results.metrics["backtest"] = backtest(holdouts, results)

    with stage("refit features"):
        queries, chosen = task.training(events, further)
        training = TrainingSet(config, queries, engine.answer(events, queries), chosen, is_skewed)
    final = fit_models(training, stage, validated)
    history = History(events.clock, engine, EventStore.of(log))
    facts["gaps"] = usual_gaps(log, np.argsort(log.when)[-min(COMPARED_EVENTS, len(log) // 5) :])
    facts["knows_rows_by_content"] = has_distinct_events(log)
    facts["logs"] = {name: record.of_further_log(own) for name, own in further.items()}
    facts["labels_end"] = task.cutoffs(log, further).end
    run = TrainedRun(config, reader, history, validated, final, blend, results)
    with stage("forecasting"):
        run.intervals = _fitted_intervals(training)
        del training
        _forecast_from_the_end(run, queries)
    return run


def _fitted_intervals(training: TrainingSet) -> Arrays:
    """Fit the models of `low` and `high`, on the queries whose horizon has an event."""
    queries = training.queries
    places = rows_where(queries.log.arrays[HAS_EVENT] > 0)
    if queries.table.is_classification or not len(places):
        return {}
    places = places[:: len(places) // MOST_INTERVAL_ROWS + 1].copy()
    queries = queries.take(places)
    config = training.config
    examples = Examples(
        features=training.features.take(places, config.generators()),
        labels=queries.labels,
        weights=None,
        is_classification=False,
        seed=config.seed,
        stopping=lambda: config.task().stopping(queries),
    )
    return fit_intervals(examples)


def _totals_and_coverage(holdout: LocalHoldout, ensemble: Ensemble, blend: Arrays) -> record.Record:
    """Return each cut-off's totals, the validation's last, and how many labels intervals cover."""
    totals = []
    for side in (holdout.training, holdout.validation):
        predictions = ensemble.blended(blend, ensemble.members(side.features), side.features)
        times = side.queries.log.when
        for time in np.unique(times):
            is_own = times == time
            own = totals_of(predictions[is_own], side.queries.labels[is_own])
            totals.append({"cutoff": as_date(int(time)), "users": int(is_own.sum()), **own})

    coverage = None
    validation = holdout.validation
    places = rows_where(validation.queries.log.arrays[HAS_EVENT] > 0)
    if len(places) and (fitted := _fitted_intervals(holdout.training)):
        labels = validation.queries.labels[places]
        low, high = intervals(fitted, validation.features.take(places, holdout.config.generators()))
        coverage = float(np.mean((low <= labels) & (labels <= high)))
    return {"totals": totals, "coverage": coverage}


def _forecast_from_the_end(run: TrainedRun, training: Queries) -> None:
    """Give the run its predictions, and the same rows as `score` takes them."""
    asked = ask(run)
    queries = asked.queries
    members, predictions = run.estimate(asked.features)
    task = run.config.task()
    names = run.config.model_names
    rows = scored_rows(queries.log, task.truth(queries), names, members, predictions)
    for name, values in task.baselines(training, queries).items():
        rows[BASELINE + name] = values
    users = queries.log.vocabularies[run.config.data.user_column]
    rows["id"] = users.labels_of(queries.log.users.codes).to_pandas()
    run.results.tables["test"] = rows.drop(columns=["label", "weight"])
    run.results.tables["predictions"] = _table(run, asked, predictions)
    run.metrics["forecast"]["at"] = as_date(_default_time(run))


def forecast(
    run: RunLike,
    out: PathLike | None = None,
    *,
    at: Any = None,
    users: Any = None,
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """Return a row for each user, with their `forecast` and, for amounts, its `low` and `high`.

    Those two are the 10th and the 90th percentile, given that the user has an event.

    Args:
        run: A run of a config with a `forecast`, or the folder that it was saved to.
        out: A .csv or .parquet file to write the forecasts to.
        at: The cut-off. It sees the events before it. By default it is the first midnight, in UTC,
            after the last event.
        users: A list of the only users to forecast. Those with no event before `at` are left out.
        allow_plugins: Import the plugins that a saved run names, which runs their code.
    """
    run = load(run, allow_plugins=allow_plugins)
    if out is not None:
        check_writable(out, run.config.data.sources)
    with thread_limit(run.config.threads):
        asked = ask(run, at, users)
        table = _table(run, asked, run.estimate(asked.features).blended)
    if out is not None:
        write_table(table, out)
    return table


def features_of_user(run: TrainedRun, user: Any) -> Features:
    """Return the features behind one user's forecast. `user` is an id, or a dict of its columns."""
    if isinstance(user, Mapping):
        user = [user.get(name) for name in run.config.data.user]
    features = ask(run, users=[user]).features
    if not len(features):
        raise InputError(f"explain: the run makes no forecast for the user {user!r}.")
    return features


def ask(run: TrainedRun, at: Any = None, users: Any = None) -> QuerySet:
    """Return the users' queries at a time, with their features. The arguments are `forecast`'s."""
    task = run.config.forecast_task()
    history = run.history
    with history.lock:
        time = _default_time(run) if at is None else parse_time(at, "--at", history.schema)
        counted = task.forecast.log
        further = {counted: history.further[counted].log} if counted else {}
        codes = None if users is None else _codes_of(run, users)
        queries = task.queries_at(history.log, further, time, codes)
        warn_of(_doubts_about(run, time) + stale_logs(run.record, history, queries.table))
        return QuerySet(queries, history.features(queries.table))


def _default_time(run: TrainedRun) -> int:
    return first_midnight_after(run.history.events.latest_time)


def _doubts_about(run: TrainedRun, time: int) -> list[str]:
    if time < run.record["labels_end"]:
        return [
            f"The models have learnt from events up to {as_date(run.record['labels_end'])}, so "
            "a score of this earlier forecast would be too high. Use validation.periods for that."
        ]
    days = (time - _default_time(run)) // UNITS["d"]
    if days > 1:
        return [
            f"The history ends {days:,} days before the cut-off, so every user seems to have been "
            "silent since. Add the newer events with `observe`."
        ]
    return []


def _codes_of(run: TrainedRun, users: Any) -> Array:
    data = run.config.data
    rows = [as_list(user) for user in ([users] if isinstance(users, str | int) else users)]
    if any(len(row) != len(data.user) for row in rows):
        raise InputError(f"users: each is a value for each of {', '.join(data.user)}.")
    if not rows:
        return np.zeros(0, np.int32)
    _, labels = spell_rows([plain(as_arrow(list(column))) for column in zip(*rows, strict=True)])
    return run.history.schema.vocabularies[data.user_column].lookup(labels)


def _table(run: TrainedRun, asked: QuerySet, predictions: Array) -> pd.DataFrame:
    table = users_of(asked.queries).assign(forecast=predictions)
    if not run.intervals:
        return table
    low, high = intervals(run.intervals, asked.features.take(generators=run.config.generators()))
    return table.assign(low=low, high=high)
