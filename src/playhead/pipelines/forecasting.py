"""Training a forecast, and making one from a run."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.places import PathLike
from playhead.base.settings import UNITS, as_list, nanoseconds
from playhead.base.work import Stopwatch, logger, thread_limit
from playhead.data.arrow import as_arrow, plain
from playhead.data.coverage import usual_gaps
from playhead.data.ids import spell_rows
from playhead.data.overlap import has_distinct_events
from playhead.data.writing import check_writable, write_table
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.models import Examples
from playhead.models.intervals import fit_intervals, intervals
from playhead.pipelines import record
from playhead.pipelines.doubts import stale_logs, warn_of
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.fitting import QuerySet, TrainingSet
from playhead.pipelines.holdout import Holdout
from playhead.pipelines.loading import RunLike, load
from playhead.pipelines.local import LocalBackend
from playhead.pipelines.results import BASELINE, scored_rows
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.scoring import totals_of
from playhead.pipelines.train import Refit
from playhead.tasks.cutoffs import (
    as_date,
    first_midnight_after,
    require_no_stray_end,
    silence_before,
)
from playhead.tasks.forecast import HAS_EVENT, USERS_PER_QUERY, users_of
from playhead.validation.shapes import Shape
from playhead.validation.splits import parse_time

MOST_INTERVAL_ROWS = 100_000
TOTALLED_USERS = 50_000
"""A cut-off's totals are scaled up from at most so many users."""
COMPARED_EVENTS = 10_000
"""Newer events are compared with so many of the training log's last."""


class ForecastBackend(LocalBackend):
    """Trains a forecast in this process, and makes one from the log's end."""

    @override
    def shape_of_validation(self) -> Shape:
        return "period"

    @override
    def assess(self, holdout: Holdout, ensemble: Ensemble, blend: Arrays) -> record.Record:
        return {"forecast": _totals_and_coverage(holdout, ensemble, blend)}

    @override
    def refit(self) -> Refit:
        queries = self._training.queries
        return Refit(self._training_set(queries, self._engine.answer(self._events, queries)), None)

    @override
    def finish(self, run: TrainedRun, refit: Refit, stage: Stopwatch) -> None:
        log = self._events.log
        latest = np.argsort(log.when)[-min(COMPARED_EVENTS, len(log) // 5 + 1) :]
        run.record["gaps"] = usual_gaps(log, latest)
        run.record["knows_rows_by_content"] = has_distinct_events(log)
        run.record["labels_end"] = self.config.forecast_task().cutoffs(log, self._further).end
        with stage("intervals"):
            run.intervals = _fitted_intervals(refit.training)
        with stage("forecasting"):
            _forecast_from_the_end(run, refit.training.queries)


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


def _totals_and_coverage(holdout: Holdout, ensemble: Ensemble, blend: Arrays) -> record.Record:
    """Return each cut-off's totals, the validation's last, and how many labels intervals cover."""
    totals = []
    for side in (holdout.training, holdout.validation):
        times = side.queries.log.when
        for time in np.unique(times):
            places = rows_where(times == time)
            # Where the queries are a sample, each stands for several users.
            users = round(side.queries.log.arrays[USERS_PER_QUERY][places].sum())
            places = places[:: len(places) // TOTALLED_USERS + 1].copy()
            features = side.features.take(places)
            predictions = ensemble.blended(blend, ensemble.members(features), features)
            scale = users / len(places)
            own = totals_of(scale * predictions, scale * side.queries.labels[places])
            totals.append({"cutoff": as_date(int(time)), "users": users, **own})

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
        if len(table):
            what = run.config.forecast_task().forecast.in_words()
            logger.info("Each forecast is %s, from %s.", what, as_date(asked.queries.log.end.when))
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
        if at is None:
            require_no_stray_end(history.log.when, nanoseconds(task.forecast.horizon))
        time = _default_time(run) if at is None else parse_time(at, "--at", history.schema)
        counted = task.forecast.log
        further = {counted: history.further[counted].log} if counted else {}
        codes = None if users is None else _codes_of(run, users)
        queries = task.queries_at(history.log, further, time, codes)
        if users is None and not len(queries):
            raise InputError(f"--at: no user has an event to forecast from at {as_date(time)}.")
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
    horizon = nanoseconds(run.config.forecast_task().forecast.horizon)
    if silence_before(time, run.log.when) > min(horizon // 2, 2 * UNITS["d"]):
        return [
            f"The history ends at {as_date(run.history.events.latest_time)}, so every user seems "
            f"to have been silent since, until the cut-off at {as_date(time)}. Add any newer "
            "events with `observe`, or name an earlier cut-off with --at."
        ]
    return []


def _codes_of(run: TrainedRun, users: Any) -> Array:
    data = run.config.data
    if isinstance(users, pd.DataFrame):
        users = users[list(data.user)].to_numpy(object).tolist()
    rows = [as_list(user) for user in ([users] if np.isscalar(users) else users)]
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
