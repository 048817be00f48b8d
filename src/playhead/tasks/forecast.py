"""The forecast task: each user at each cut-off is a query, and its label is what they do next.

A query is a copy of the user's latest event before the cut-off, at the cut-off's time. So it has
the user's side tables, and each column's latest value.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.base.sorting import sort_rows
from playhead.data.further import codes_in
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.data.writing import as_written
from playhead.history.clocks import Ticks
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.tasks.cutoffs import Cutoffs, as_date
from playhead.tasks.forecast_settings import Forecast
from playhead.tasks.task import Logs, Split, Task, Training
from playhead.validation.metrics import Truth
from playhead.validation.splits import Validation

STOPPING_SHARE = 0.15
LAST_PERIOD = "last period"
"""An array that the queries' table has beyond the log's: the value over the horizon before."""
HAS_EVENT = "has event"
"""Another: whether the query's horizon has an event."""
USERS_PER_QUERY = "users per query"
"""Another, in training: how many users a query of a sample stands for."""


@dataclass(frozen=True)
class ForecastTask(Task):
    """Forecast `forecast.value` for each user."""

    forecast: Forecast

    def cutoffs(self, log: Log, further: Logs) -> Cutoffs:
        """Return the stretch of time that the logs cover."""
        return Cutoffs.within(log.when, self._counted(log, further).when, self.forecast.horizon)

    @override
    def split(self, events: Events, further: Logs, is_held: Array | None = None) -> Split:
        cutoffs = self.cutoffs(events.log, further)
        cutoffs.require_two_horizons()
        earlier = cutoffs.up_to(cutoffs.last - cutoffs.horizon, self.forecast.cutoffs)
        queries = self._labelled(events.log, further, earlier, [cutoffs.last])
        queries = replace(queries, visible=events.log.when < cutoffs.last)
        is_scored = queries.log.when == cutoffs.last
        validation = queries.take(rows_where(is_scored))
        if not len(validation):
            problem = f"no user has a label at the last cut-off, {as_date(cutoffs.last)}"
            raise InputError(f"forecast: {problem}. Lengthen the horizon, or `active`.")
        return Split(events, self._training(queries.take(rows_where(~is_scored))), validation)

    @override
    def training(self, events: Events, further: Logs) -> Training:
        cutoffs = self.cutoffs(events.log, further)
        times = cutoffs.up_to(cutoffs.last, self.forecast.cutoffs + 1)
        return self._training(self._labelled(events.log, further, times))

    def queries_at(self, log: Log, further: Logs, time: int, users: Array | None = None) -> Queries:
        """Return a query without a label for each user at a time, or for those with some codes."""
        if users is None:
            (rows,) = self._latest_events(log, [time])
        else:
            own = rows_where(np.isin(log.users.codes, users))
            rows = own[self._latest_events(log.take(own), [time])[0]]
        queries = self._queries(log, further, {time: rows})
        queries.table.arrays["target"][:] = np.nan
        return queries

    @override
    def stopping(self, queries: Queries) -> Array:
        return uniform(queries.log.user_hashes(), f"stop {self.seed}") < STOPPING_SHARE

    @override
    def truth(self, queries: Queries) -> Truth:
        return Truth.of(queries.labels, queries.log.users.codes)

    @override
    def constant(self, training: Queries) -> float:
        return float(training.labels.mean())

    @override
    def baselines(self, training: Queries, queries: Queries) -> dict[str, Array]:
        previous = queries.log.arrays[LAST_PERIOD]
        if not self.forecast.is_chance:
            return {LAST_PERIOD: np.where(np.isnan(previous), self.constant(training), previous)}
        # As a chance, it is the mean label of the training queries with the same last period.
        kinds = training.log.arrays[LAST_PERIOD].astype(int)
        totals = np.bincount(kinds, training.labels, minlength=2) + self.constant(training)
        chances = totals / (np.bincount(kinds, minlength=2) + 1)
        return {LAST_PERIOD: chances[previous.astype(int)]}

    @override
    def for_selection(self, events: Events, further: Logs) -> tuple[Array, Validation]:
        last = self.cutoffs(events.log, further).last
        return rows_where(events.log.when < last), self.validation

    def _counted(self, log: Log, further: Logs) -> Log:
        return further[self.forecast.log] if self.forecast.log else log

    def _training(self, queries: Queries) -> Training:
        labels = queries.labels
        if not len(labels) or labels.min() == labels.max():
            found = f"always {labels[0]:g}" if len(labels) else "always blank"
            raise InputError(
                f"forecast: at the training cut-offs, the label is {found}. There is nothing to "
                "learn. Check `value`, `where` and the horizon, in which m means minutes."
            )
        return Training(queries, [np.ones(len(queries.table), bool)] * len(self.models))

    def _labelled(self, log: Log, further: Logs, *sides: list[int]) -> Queries:
        """Return the queries that have a label. Each side's cut-offs share `most_queries`."""
        times = list(itertools.chain(*sides))
        latest = dict(zip(times, self._latest_events(log, times), strict=True))
        hashes = log.vocabularies[log.data.user_column].hashes
        shares = {}
        for side in sides:
            share = self.forecast.most_queries / max(1, sum(len(latest[time]) for time in side))
            for time in side:
                rows = latest[time]
                draws = uniform(hashes[log.users.codes[rows]], f"sample {self.seed} {time}")
                latest[time] = rows[draws < share]
                shares[time] = min(1, share)
        queries = self._queries(log, further, latest)
        sizes = [len(rows) for rows in latest.values()]
        queries.table.arrays[USERS_PER_QUERY] = 1 / np.repeat(list(shares.values()), sizes)
        return queries.take(rows_where(queries.table.is_labelled))

    def _latest_events(self, log: Log, times: Sequence[int]) -> list[Array]:
        """Return, for each of some rising times, the latest event of each of its users."""
        order = sort_rows(log.when, *log.tie_keys())
        ends = np.searchsorted(gather(log.when, order), times)
        users = gather(log.users.codes, order)
        has_user = np.all([log.ids(name).codes > 0 for name in log.data.user], axis=0)
        active = nanoseconds(self.forecast.active) if self.forecast.active else None
        ranks = np.full(log.users.size, -1)
        found = []
        for time, start, end in zip(times, [0, *ends[:-1]], ends, strict=True):
            np.maximum.at(ranks, users[start:end], np.arange(start, end))
            rows = order[ranks[ranks >= 0]]
            if active:
                rows = rows[log.when[rows] >= time - active]
            found.append(rows[has_user[rows]])
        return found

    def _queries(self, log: Log, further: Logs, latest: dict[int, Array]) -> Queries:
        """`latest` has, by cut-off, the events of which its queries are copies."""
        counted = self._counted(log, further)
        horizon = nanoseconds(self.forecast.horizon)
        table = log.take(np.concatenate(list(latest.values())))
        times = np.repeat(list(latest), [len(rows) for rows in latest.values()])
        users = codes_in(counted, table) if self.forecast.log else table.users.codes
        arrays = {name: np.empty(len(table)) for name in ("target", LAST_PERIOD, HAS_EVENT)}
        for time in latest:
            is_own = times == time
            previous, _ = self._values(counted, time - horizon, time)
            labels, counts = self._values(counted, time, time + horizon)
            arrays["target"][is_own] = labels[users[is_own]]
            arrays[LAST_PERIOD][is_own] = previous[users[is_own]]
            arrays[HAS_EVENT][is_own] = counts[users[is_own]] > 0
        facts = replace(log.facts, classes=["0", "1"] if self.forecast.is_chance else None)
        table = replace(table, arrays=table.arrays | arrays | {"time": times}, facts=facts)
        return Queries.of(table, Ticks(times, times + horizon))

    def _values(self, log: Log, start: int, end: int) -> tuple[Array, Array]:
        """Return, by each user's code, the value and the number of events in [start, end)."""
        forecast = self.forecast
        counts_now = (log.when >= start) & (log.when < end)
        if forecast.filter_column:
            counts_now &= log.numbers(forecast.filter_column) > 0
        rows = rows_where(counts_now)
        size = log.users.size
        users = gather(log.users.codes, rows)
        counts = np.bincount(users, minlength=size)
        if not forecast.value_column:
            by_how = {"any": counts > 0, "none": counts == 0, "count": counts}
            return by_how[forecast.how].astype(np.float64), counts

        values = log.column(forecast.value_column, "number").at(rows)
        is_filled = ~np.isnan(values)
        if forecast.how == "max":
            maximums = np.full(size, np.nan)
            np.fmax.at(maximums, users, values)
            return maximums, counts
        sums = np.bincount(users[is_filled], values[is_filled], minlength=size)
        if forecast.how == "sum":
            return sums, counts
        with np.errstate(invalid="ignore"):
            return sums / np.bincount(users[is_filled], minlength=size), counts


def users_of(queries: Queries) -> pd.DataFrame:
    """Return each query's user, in the columns that the log has for that."""
    log = queries.log
    labels = {name: log.vocabularies[name].labels_of(log.ids(name).codes) for name in log.data.user}
    return pd.DataFrame({name: as_written(ids) for name, ids in labels.items()})


def query_index(queries: Queries) -> pd.MultiIndex:
    """Return each query's user and cut-off."""
    cutoffs = pd.to_datetime(queries.log.when)
    return pd.MultiIndex.from_frame(users_of(queries).assign(cutoff=cutoffs))
