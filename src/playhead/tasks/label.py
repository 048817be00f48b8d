"""The label task: each labelled event is a query about itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.history.clocks import Order
from playhead.history.events import Events
from playhead.history.flow import has_flow
from playhead.history.in_log import ticks_in_log
from playhead.history.queries import Queries
from playhead.tasks.task import Logs, Split, Task, Training
from playhead.tasks.training_rows import NOTHING_LEFT, Check, choose_rows, require
from playhead.validation.metrics import Truth
from playhead.validation.selection import for_selection
from playhead.validation.splits import NO_LABELLED_ROW, Cut, Validation

PERIODS = 10
NO_MATCHING_ROW = "clock.where: no row matches it. Check its values against the training file."


class LabelTask(Task):
    """Predict each event's `data.target` from the events before it."""

    @override
    def split(self, events: Events, further: Logs, is_held: Array | None = None) -> Split:
        log = events.log
        if is_held is None:
            is_held = self.validation.held(log, self.clock, self.seed)
        is_scored, checks = self.scored(log, is_held)
        require([checks])

        is_past = ~is_held
        past = events.take(rows_where(is_past))
        held_rows = rows_where(is_held)
        held = log.take(held_rows)
        deadline = self.validation.label_deadline(held, log, self.clock)
        chosen = [_spread(marks, is_past) for marks in self._choose(past, deadline)]

        # The held rows get the ticks of rows to predict, so that they are scored as those will be.
        ticks = self.clock.later_ticks(log, held, self.validation.live)
        if not self.validation.live:
            own_ticks = ticks_in_log(self.clock, past.log, past.ticks.events, held)
            ticks = ticks.map(lambda later: np.minimum(later, own_ticks))
        events = replace(events, ticks=events.ticks.replacing(held_rows, ticks))

        training = Queries.about(events, _any_rows(chosen), visible=is_past)
        visible = None if self.validation.live else is_past
        validation = Queries.about(events, rows_where(is_scored), visible)
        return Split(events, Training(training, chosen), validation)

    def scored(self, log: Log, is_held: Array) -> tuple[Array, list[Check]]:
        """Mark the held rows that have a label and match the clock, with checks that some do."""
        matching = self.clock.matching(log)
        is_scored = is_held & matching & log.is_labelled
        checks = [
            Check(bool(matching.any()), NO_MATCHING_ROW),
            Check(bool(is_scored.any()), NO_LABELLED_ROW),
        ]
        return is_scored, checks

    @override
    def training(self, events: Events, further: Logs) -> Training:
        chosen = self._choose(events, deadline=None)
        return Training(Queries.about(events, _any_rows(chosen)), chosen)

    @override
    def stopping(self, queries: Queries) -> Array:
        in_file_order = np.sort(queries.rows)
        marks = self.validation.stopping(queries.table.take(in_file_order), self.clock, self.seed)
        return marks[np.searchsorted(in_file_order, queries.rows)]

    @override
    def truth(self, queries: Queries) -> Truth:
        log = queries.log
        return Truth.of(log.target, log.users.codes, log.weights, self._periods(log))

    @override
    def constant(self, training: Queries) -> float:
        labels = training.labels
        weights = np.ones(len(labels)) if training.weights is None else training.weights
        # Where the models sample their negatives, each one that was kept stands for several.
        share_kept = np.where(labels > 0, 1, max(model.negatives for model in self.models))
        return float(np.average(labels.astype(np.float64), weights=weights / share_kept))

    @override
    def for_selection(self, events: Events, further: Logs) -> tuple[Array, Validation]:
        rows = rows_where(~self.validation.held(events.log, self.clock, self.seed))
        remaining = events.log.take(rows)
        require([[Check(bool(remaining.is_labelled.any()), NOTHING_LEFT)]])
        return rows, for_selection(self.validation, remaining, self.clock)

    @override
    def validates_as_it_refits(self) -> bool:
        if not (isinstance(self.validation, Cut) and self.validation.live):
            return False
        # Blocks of rows are counted back from the end in training, and forward in validation.
        has_blocks_of_rows = isinstance(self.clock, Order) and self.clock.refresh
        return has_flow(self.clock) and not has_blocks_of_rows

    def _choose(self, events: Events, deadline: int | None) -> list[Array]:
        """Mark, for each model, the events that it trains on."""
        if not len(events):
            raise InputError(NOTHING_LEFT)

        def position_from_end(count: int) -> int:
            positions = np.sort(self.clock.position(events.log))
            return positions[-min(count, len(events))]

        chosen, checks = choose_rows(events, self.models, position_from_end, deadline)
        require([checks])
        return chosen

    def _periods(self, log: Log) -> Array:
        """Return each row's tenth of the time, where the margin must allow for other periods.

        It must after a cut, and where there are no users to resample.
        """
        if not len(log) or not (isinstance(self.validation, Cut) or np.ptp(log.users.codes) == 0):
            return np.zeros(len(log), np.int8)
        ranks = np.sort(log.when).searchsorted(log.when)
        return (ranks * PERIODS // len(log)).astype(np.int8)


def require_something_to_learn(target: str, labels: LabelSummary) -> None:
    """Raise InputError unless the target has at least two values."""
    if labels.least < labels.greatest:
        return
    found = f"only one class or value, {labels.least:g}" if labels.rows else "no values"
    raise InputError(
        f"data.target: {target} has {found}. There is nothing to learn: check the column."
    )


def _spread(marks: Array, is_among: Array) -> Array:
    """Turn marks on the rows that `is_among` picks into marks on all the rows."""
    spread = np.zeros(len(is_among), bool)
    spread[is_among] = marks
    return spread


def _any_rows(chosen: Sequence[Array]) -> Array:
    return rows_where(np.logical_or.reduce(chosen))
