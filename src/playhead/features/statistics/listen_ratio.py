"""The listen ratio: a graded stand-in for the label, read off the gap to the user's next row."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from playhead.base.settings import UNITS
from playhead.data.settings import Data, Need
from playhead.features.context import Stream, View
from playhead.features.generator import GENERATORS, Generator, require_order, require_time
from playhead.history.clocks import Clock
from playhead.history.rounds import next_rows


@GENERATORS.register
class ListenRatio(Generator):
    """A value for other generators, as `of: listen_ratio`. It has no feature of its own.

    It is gap / duration where the gap to the user's next row fits within the row's duration, and the label otherwise.
    It enters history together with that next row, and not before the label.
    """

    kind: str = "listen_ratio"
    duration: str
    unit: Literal["ms", "s", "min", "h"] = "s"

    needs_adjacent_events: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"duration": "duration"}

    def check(self, data: Data, clock: Clock) -> None:
        require_time(data)
        require_order(clock)

    def needs(self, data: Data) -> Iterator[Need]:
        yield Need(self.duration, "number", "duration", own_row=False)

    def provides(self) -> Iterator[Need]:
        yield Need(self.label, "number")

    def stream(self, view: View, name: str) -> Stream:
        log = view.log
        ticks = view.ticks
        history = view.sweep.history
        # The timeline's order, with ties. On the order clock there are none, whatever the times say.
        is_later = (np.diff(ticks.events, prepend=0) != 0) | (np.diff(log.when, prepend=0) != 0)
        when = np.cumsum(is_later | (view.context.timeline.clock.kind == "order"))
        following = next_rows(log.users.codes, when, history)
        rows = history[following >= 0]
        following = history[following[following >= 0]]
        gap = (log.when[following] - log.when[rows]) / UNITS[self.unit]
        duration = log.column(self.duration, "number").at(rows)
        fits = (gap >= 0) & (gap <= duration) & (duration > 0)
        values = np.full(len(log), np.nan, np.float32)
        enters = ticks.labels.copy()
        values[rows] = np.divide(gap, duration, out=log.target[rows].astype(np.float64), where=fits)
        values[np.isnan(log.target)] = np.nan
        enters[rows] = np.maximum(enters[rows], ticks.events[following])
        return Stream(view.sweep.steps(enters, ~np.isnan(values)), values)
