"""The listen ratio: a graded stand-in for the label, read off the gap to the user's next row."""

from collections.abc import Iterator
from typing import ClassVar, Literal, override

import numpy as np

from playhead.base.arrays import Array
from playhead.base.settings import UNITS
from playhead.data.settings import Data, Need
from playhead.features.context import Stream, View
from playhead.features.generator import GENERATORS, Generator, require_order, require_time
from playhead.history.clocks import Clock
from playhead.history.rounds import next_rows


@GENERATORS.register
class ListenRatio(Generator):
    """A value for other generators, as `of: listen_ratio`. It has no feature of its own.

    It is gap / duration where the gap to the user's next row fits within the row's duration, and
    the label otherwise. It enters history together with that next row, and not before the label.
    """

    kind: str = "listen_ratio"
    duration: str
    unit: Literal["ms", "s", "min", "h"] = "s"

    needs_adjacent_events: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"duration": "duration"}

    @override
    def check(self, data: Data, clock: Clock) -> None:
        require_time(data)
        require_order(clock)

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield Need(self.duration, "number", "duration", own_row=False)

    @override
    def provides(self) -> Iterator[Need]:
        yield Need(self.label, "number")

    @override
    def stream(self, view: View, name: str) -> Stream:
        log = view.log
        rows, following = _rows_and_successors(view)
        gaps = (log.when[following] - log.when[rows]) / UNITS[self.unit]
        durations = log.column(self.duration, "number").at(rows)
        fits = (gaps >= 0) & (gaps <= durations) & (durations > 0)
        ratios = log.target[rows].astype(np.float64)
        np.divide(gaps, durations, out=ratios, where=fits)

        values = np.full(len(log), np.nan, np.float32)
        values[rows] = ratios
        values[np.isnan(log.target)] = np.nan
        enters = view.ticks.labels.copy()
        enters[rows] = np.maximum(enters[rows], view.ticks.events[following])
        return Stream(view.sweep.steps(enters, ~np.isnan(values)), values)


def _rows_and_successors(view: View) -> tuple[Array, Array]:
    """Return the rows of history whose user has a later row, and the first such row for each."""
    log = view.log
    history = view.sweep.history
    # Ranks follow the timeline's order, and rows that tie share one. The order clock has no ties,
    # whatever the times say.
    is_new_tick = np.diff(view.ticks.events, prepend=0) != 0
    is_new_time = np.diff(log.when, prepend=0) != 0
    has_no_ties = view.context.timeline.clock.kind == "order"
    ranks = np.cumsum(is_new_tick | is_new_time | has_no_ties)
    places = next_rows(log.users.codes, ranks, history)
    has_next = places >= 0
    return history[has_next], history[places[has_next]]
