"""The statistics' states at one tick, so that a query costs a sweep of the events since that tick.

The states hold all that enters history before the *floor*. A query sweeps what enters between the
floor and its own tick, and then that sweep is taken back. Once many events wait above the floor,
they are folded in for good and the floor rises. Each such fold leaves an undo record. So when an
event, a label or a query comes for a tick below the floor, the floor sinks back to it. Only one
that is older than all the records makes the states begin again from nothing.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.paged import PagedArray
from playhead.data.ids import Ids
from playhead.data.sources import fingerprint
from playhead.features.context import FeatureContext
from playhead.features.engine import Engine
from playhead.features.state import KeptStates, StateName, Undo
from playhead.features.table import Features
from playhead.history.clocks import Ticks
from playhead.history.events import Events
from playhead.history.flow import Entered, Flow
from playhead.history.queries import Queries
from playhead.history.timeline import Reads, Timeline

MOST_WAITING = 128
"""So many events and labels may wait above the floor. A query sweeps them in a millisecond."""
STOPS = (16_384, 2048, 256, 16)
"""The floor stops so many events short of its goal on the way there. A late label then undoes
little more than the events since its own."""
UNDO_BYTES = 2**27
MOST_SAVED_RECORDS = 16
STATE_VERSION = 1
"""Raise it whenever a built-in statistic's state changes its name, its layout or its meaning.
Saved runs then build their states again from their events."""
STATE = "state/"
UNDO = "undo/"
NEVER = np.iinfo(np.int64).min


class UndoRecord(NamedTuple):
    """What takes one fold back."""

    floor: int
    """The floor before that fold."""
    undo: Undo | PagedArray
    """In a run that was loaded, it stays packed and on disk until it is needed."""
    nbytes: int

    def opened(self) -> Undo:
        """Return the undo, reading it if need be."""
        return self.undo if isinstance(self.undo, Undo) else Undo.unpack(self.undo.whole())

    def packed(self) -> PagedArray:
        """Return the undo as a run saves it."""
        return PagedArray(self.undo.packed()) if isinstance(self.undo, Undo) else self.undo


@dataclass
class Checkpoint:
    """An engine's states, and the way back to earlier ones."""

    engine: Engine
    states: KeptStates = field(default_factory=KeptStates)
    floor: int | None = None
    """None while the states are empty."""
    records: list[UndoRecord] = field(default_factory=list)
    """The oldest comes first."""

    def copy(self) -> Self:
        """Return a checkpoint that can move without moving this one."""
        records = [
            record if isinstance(record.undo, Undo) else record._replace(undo=record.undo.copy())
            for record in self.records
        ]
        return replace(self, states=self.states.copy(), records=records)

    @classmethod
    def restore(cls, engine: Engine, saved: dict[str, Any], arrays: dict[str, PagedArray]) -> Self:
        """Undo `saved`. If other code has written the states, they are left to be built again."""
        code = _code_behind(engine)
        if saved["code"] != code or None in code:
            return cls(engine)
        states = {
            StateName.parse(name.removeprefix(STATE)): array
            for name, array in arrays.items()
            if name.startswith(STATE)
        }
        records = [
            UndoRecord(floor, arrays[f"{UNDO}{number}"], nbytes)
            for number, (floor, nbytes) in enumerate(saved["records"])
        ]
        return cls(engine, KeptStates(states), saved["floor"], records)

    def saved(self) -> tuple[dict[str, Any], dict[str, PagedArray]]:
        """Return it as plain values and arrays."""
        arrays = {STATE + name.text(): array for name, array in self.states.arrays.items()}
        records = self.records[-MOST_SAVED_RECORDS:]
        for number, record in enumerate(records):
            arrays[f"{UNDO}{number}"] = record.packed()
        saved = {
            "code": _code_behind(self.engine),
            "floor": self.floor,
            "records": [(record.floor, record.nbytes) for record in records],
        }
        return saved, dict(sorted(arrays.items()))

    def clear(self) -> None:
        """Forget everything. The next `advance` sweeps all history."""
        self.states = KeptStates()
        self.floor = None
        self.records = []

    def read(self, flow: Flow, queries: Queries) -> Features:
        """Return the features of queries at or above the floor. The states stay as they were."""
        last_tick = int(queries.ticks.events.max())
        timeline = Timeline.of(flow.events(self._rows_until(flow, last_tick)), queries)
        undo = Undo()
        with self._guarded():
            try:
                with self._sweeping(timeline, queries, undo) as (context, reads):
                    return self.engine.features(context, reads)
            finally:
                self.states.take_back(undo)

    def rewind(self, tick: int) -> bool:
        """Lower the floor to this tick or below. If the records end above it, return False."""
        if self.floor is None or self.floor <= tick:
            return True
        if not self.records or self.records[0].floor > tick:
            return False
        with self._guarded(is_safe=False):
            while self.floor > tick:
                record = self.records.pop()
                self.states.take_back(record.opened())
                self.floor = record.floor
        return True

    def advance(self, flow: Flow, tick: int) -> None:
        """Raise the floor to this tick, or so near that few events wait between the two."""
        if self._waiting(flow, tick) <= MOST_WAITING:
            return
        event_count = flow.entered(tick).events
        for stop in STOPS:
            if event_count > stop:
                self.fold(flow, flow.tick_at(event_count - stop), may_be_final=stop == STOPS[0])
        if self._waiting(flow, tick) > MOST_WAITING:  # many events share the last tick
            self.fold(flow, tick)

    def _waiting(self, flow: Flow, tick: int) -> int:
        """Count the events, or else the labels, that enter from the floor up to a tick."""
        start = flow.entered(self.floor)
        end = flow.entered(tick)
        return max(end.events - start.events, end.labels - start.labels)

    def fold(self, flow: Flow, floor: int, may_be_final: bool = False) -> None:
        """Raise the floor. A long fold that `may_be_final` keeps no way back, to save memory."""
        if self.floor is not None and floor <= self.floor:
            return
        rows = self._rows_until(flow, floor)
        if not len(rows):
            return
        is_final = self.floor is None or (may_be_final and len(rows) > 2 * STOPS[0])
        undo = None if is_final else Undo()
        events = flow.events(rows)
        # A sweep ends with its last read. So a spare query at the new floor folds in all below it.
        tick = np.array([floor])
        spare = Queries.of(events.log.take(np.zeros(1, np.int32)), Ticks(tick, tick))
        with self._guarded(is_safe=False):
            with self._sweeping(Timeline.of(events, spare), spare, undo) as (context, reads):
                context.earliest_query = flow.earliest_time(floor)
                self.engine.fold(context, reads)
            if self._looks_back:
                self._note_latest(flow, events, rows, floor, undo)
            self._remember(undo)
            self.floor = int(floor)

    @contextmanager
    def _sweeping(
        self, timeline: Timeline, queries: Queries, undo: Undo | None
    ) -> Iterator[tuple[FeatureContext, Reads]]:
        """Give what the engine needs to go on from these states, which meanwhile note in `undo`."""
        rows, sweeps = timeline.reads(queries)
        reads = Reads(rows, [replace(sweep, floor=self.floor) for sweep in sweeps])
        self.states.undo = undo
        try:
            yield self.engine.context(timeline, self.states), reads
        finally:
            self.states.undo = None

    def _remember(self, undo: Undo | None) -> None:
        if undo is None or self.floor is None:
            self.records = []
            for table in self.states.key_tables():  # they made room for as many keys as rows
                table.fit_slots()
            return
        self.records.append(UndoRecord(self.floor, undo, undo.nbytes))
        total = sum(record.nbytes for record in self.records)
        while total > UNDO_BYTES and len(self.records) > 1:
            total -= self.records.pop(0).nbytes

    @contextmanager
    def _guarded(self, is_safe: bool = True) -> Iterator[None]:
        """Never keep states that a failure has left half changed.

        Work that `is_safe` tidies up after an error. An interrupt can still stop it anywhere.
        """
        try:
            yield
        except BaseException as error:
            if not (is_safe and isinstance(error, Exception)):
                self.clear()
            raise

    def _rows_until(self, flow: Flow, tick: int) -> Array:
        """Return, in order, the events that a sweep from the floor up to a tick needs."""
        start = flow.entered(self.floor)
        end = flow.entered(tick)
        if start.events <= end.labels:
            rows = flow.rows(start.labels, end.events)
        else:  # the events in between have entered, and their labels are not due
            due = [flow.rows(start.labels, end.labels), flow.rows(start.events, end.events)]
            rows = np.concatenate(due)
        if self._looks_back and len(rows) and self.floor is not None:
            rows = self._with_neighbours(flow, rows, start, end)
        return np.sort(rows)

    # A generator that `needs_adjacent_events` sets each event against the same user's next one. So
    # a sweep needs all that its users did since the labels at the floor, and their last events
    # before that. To find those, one more state has the position of each user's latest.

    @property
    def _looks_back(self) -> bool:
        generators = self.engine.plan.of_main_log.values()
        return any(generator.needs_adjacent_events for generator in generators)

    def _with_neighbours(self, flow: Flow, rows: Array, start: Entered, end: Entered) -> Array:
        users = np.unique(flow.store.users_of(rows))
        since = flow.rows(start.labels, end.events)
        since = since[np.isin(flow.store.users_of(since), users)]
        latest = self._latest_positions(Ids(users, int(users[-1]) + 1))[users]
        before = flow.at_positions(latest[latest != NEVER])
        # Other users' events may share those positions.
        owners = flow.store.users_of(before)
        places = np.minimum(users.searchsorted(owners), len(users) - 1)
        positions = flow.positions(flow.store.take(before), before)
        is_latest = (users[places] == owners) & (latest[places] == positions)
        return np.concatenate([before[is_latest].astype(np.int32), since])

    def _note_latest(
        self, flow: Flow, events: Events, rows: Array, floor: int, undo: Undo | None
    ) -> None:
        users = events.log.users
        has_entered = events.ticks.labels < floor
        positions = flow.positions(events.log, rows)
        self.states.undo = undo
        latest = self._latest_positions(users)
        self.states.undo = None
        np.maximum.at(latest, users.codes[has_entered], positions[has_entered])

    def _latest_positions(self, users: Ids) -> Array:
        name = StateName("(checkpoint)", "user", "latest position")
        return self.states.lines(name, users, np.array([NEVER]))[:, 0]


def _code_behind(engine: Engine) -> list[str | None]:
    """Return what identifies the code that writes the states. A plugin with no file gives None."""
    code: list[str | None] = [f"version {STATE_VERSION}"]
    for generator in engine.plan.generators.values():
        if generator.is_plugin:
            module = sys.modules.get(type(generator).__module__)
            code.append(fingerprint(getattr(module, "__file__", None)))
    return code
