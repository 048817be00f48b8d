"""A run's history: its events and, where the clock allows, the statistics' states at their end."""

import copy
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.base.work import in_background, logger
from playhead.data.log import Activity, Log
from playhead.data.merge import Merged, as_stretch_of, merge, without_reused_ids
from playhead.data.overlap import new_events
from playhead.features.checkpoint import Checkpoint
from playhead.features.context import FittedGenerators
from playhead.features.engine import Engine
from playhead.features.plan import Plan
from playhead.features.table import Features
from playhead.history.clocks import Clock, Order, Ticks, Time
from playhead.history.events import Events
from playhead.history.flow import Flow, has_flow
from playhead.history.in_log import find_in_log, is_known_by_id
from playhead.history.latest import LatestValues
from playhead.history.queries import Queries
from playhead.history.store import EventStore

CHECKED_EVENTS = 1000


class Added(NamedTuple):
    """What a batch of rows did to a history."""

    added: int
    """How many were new events."""
    filled: int
    """How many events that were there already got a label, an outcome or an id."""


class History:
    """Gives rows to predict their features, and takes new events. Threads may share one."""

    def __init__(self, clock: Clock, engine: Engine, events: EventStore) -> None:
        self.clock = clock
        self.engine = engine
        self.events = events
        self.checkpoint = Checkpoint(engine)
        self.obstacle = _obstacle(clock, engine)
        """If the states cannot be kept, why not. Each query then sweeps all history."""
        self.late = 0
        """The floor stays so many nanoseconds behind the latest event."""
        self.fits_in_memory = True
        """If not, as after training on a cluster, saving builds no states and no indexes."""
        self.lock = threading.RLock()
        self._latest_values: dict[tuple[str, str], LatestValues] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def schema(self) -> Log:
        """The log without its rows, which is all that it takes to read further files."""
        return self.events.schema

    @property
    def log(self) -> Log:
        """All the events. This reads them all."""
        with self.lock:
            return self.events.log

    @property
    def further(self) -> Mapping[str, History]:
        """The histories of the further logs, which `engine_with` has given the engine."""
        return cast("Mapping[str, History]", self.engine.further)

    @property
    def _flow(self) -> Flow:
        return Flow(self.clock, self.events)

    def copy(self) -> Self:
        """Return a history that can take events without changing this one."""
        with self.lock:
            history = copy.copy(self)  # it gets a lock of its own, as in pickling
            history.events = self.events.copy()
            history.engine = copy.copy(self.engine)
            history.engine.further = {name: own.copy() for name, own in self.further.items()}
            history.checkpoint = replace(self.checkpoint.copy(), engine=history.engine)
            history._latest_values = dict(self._latest_values)
        return history

    def features(self, rows: Log) -> Features:
        """Return the features of rows to predict, in their order. None of them sees another."""
        with self.lock:
            features = self._from_checkpoint(rows)
            if features is None:
                events = Events.of(self.clock, self.log)
                features = self.engine.answer(events, Queries.to_predict(events, rows))
        return features

    def latest_values(self, by: str, of: str) -> LatestValues:
        """Return the index of one column's values by another. A new event has it built again."""
        with self.lock:
            if (by, of) not in self._latest_values:
                self._latest_values[by, of] = LatestValues(self.log, by, of)
            return self._latest_values[by, of]

    def replayed(self, rows: Log, source: str, by_content: bool) -> Features:
        """Return the features of labelled rows, each of which sees the earlier ones.

        A row that repeats another is asked at that one's tick, and does not enter history again.
        """
        log = self.log
        merged = _merged_for_replay(log, rows, source, by_content)
        new = merged.log.take(np.arange(len(log), len(merged.log)))
        ticks = self.clock.ticks(log).followed_by(self.clock.later_ticks(log, new, live=True))
        queries = Queries.of(rows, ticks.take(merged.places))
        return self.engine.answer(Events(self.clock, merged.log, ticks), queries)

    def holds(self, rows: Log) -> Array:
        """Mark the rows to predict that are events of this history."""
        has_times = bool(rows.data.time)
        with self.lock:
            if has_times or is_known_by_id(self.clock, rows):
                candidates = self.events.take(self.events.lookalikes(rows, by_time=has_times))
            else:
                candidates = self.log
        return find_in_log(self.clock, candidates, rows) >= 0

    def activity(self) -> Activity:
        """Return how many events each user has, and when the last ones were."""
        with self.lock:
            return self.events.activity()

    def add(self, rows: Log, source: str, by_content: bool) -> Added:
        """Add new events, and give late labels to their events. `merge` tells which is which."""
        with self.lock:
            if not rows.data.has_target:
                rows = self._new_events(rows, by_content)
                by_content = False
            numbers = self.events.lookalikes(rows, by_time=by_content and rows.has_events)
            if len(rows) == 1 and rows.has_events and not len(numbers):  # a warm run's usual call
                self._append(rows)
                return Added(added=1, filled=0)
            known = self.events.take(numbers)
            merged = merge(known, rows, source, by_content)
            new = merged.log.take(np.arange(len(known), len(merged.log)))
            if rows.has_events:
                self._append(new)
            if len(merged.filled):
                filled = merged.log.take(merged.filled)
                # Ids order the rows of one time, so a new id moves the event too.
                gets_id = (filled.row_ids != known.row_ids[merged.filled]).any()
                self._rewind_for(filled, numbers[merged.filled], only_labels=not gets_id)
                self.events.update(numbers[merged.filled], filled)
        return Added(len(new), len(merged.filled))

    def _new_events(self, rows: Log, by_content: bool) -> Log:
        """Without labels or ids, equal rows may be separate events, like the lines of a receipt."""
        if not len(rows) or rows.row_ids.any():
            return rows
        held = self.events.take(self.events.lookalikes(rows, by_time=True))
        return new_events(held, rows, by_content, is_all_held=len(held) == len(self.events))

    def add_to(self, log: str, rows: Log, source: str, by_content: bool) -> Added:
        """As `add`, for a further log."""
        with self.lock:
            changes_keys = len(rows) and self.engine.plan.keeps_states_by(log)
            if changes_keys and self.checkpoint.floor is not None:
                first = self._flow.first_tick_since(int(rows.when.min()))
                if not self.checkpoint.rewind(first):
                    self.checkpoint.clear()
            return self.further[log].add(rows, source, by_content)

    def _append(self, rows: Log) -> None:
        self.adopt_schema(rows)
        self._latest_values = {}
        if len(rows):
            self._rewind_for(rows, len(self.events) + np.arange(len(rows)), only_labels=False)
            self.events.append(rows)

    def adopt_schema(self, rows: Log) -> None:
        """Take over the ids and the side tables that these whole rows have brought."""
        self.events.schema = replace(rows, arrays=self.schema.arrays)

    def keep_up(self) -> None:
        """Fold new events into the states, if there are states, so that the next query need not."""
        with self.lock:
            if self.checkpoint.floor is not None:
                # More of the last block or date is expected, so that stays out.
                self.checkpoint.advance(self._flow, self._highest_floor(keeps_last_tick_open=True))

    def prepare_to_save(self) -> None:
        """Build all that makes the saved run quick to use."""
        if self.fits_in_memory:
            with self.lock:
                self.events.build_indexes()
                self._catch_up()

    def warm_up(self, late: int) -> None:
        """Build any states and indexes that it lacks, with the floor `late` nanoseconds back."""
        with self.lock:
            self.late = late
            self.events.build_indexes()
            if self._keeps_state() and not self.checkpoint.rewind(self._highest_floor()):
                self.checkpoint.clear()
            self._catch_up()
        for further in self.further.values():
            further.warm_up(late)

    def read_ahead(self) -> None:
        """Read all that is still on disk into memory. Calls need not wait for that."""
        with self.lock:
            arrays = [*self.checkpoint.states.arrays.values(), *self.events.arrays.values()]
        on_disk = [array for array in arrays if not array.is_loaded]
        lock = self.lock

        def read() -> None:
            try:
                for array in sorted(on_disk, key=len):  # most calls need the short ones
                    array.load_beside(lock)
            except InputError as damage:  # a call that needs the damaged part will be refused
                logger.warning("%s", damage)

        if on_disk:
            in_background(read)
        for further in self.further.values():
            further.read_ahead()

    def _catch_up(self) -> None:
        if self._keeps_state():
            self.checkpoint.advance(self._flow, self._highest_floor())

    def _from_checkpoint(self, rows: Log) -> Features | None:
        """Return None where a sweep of all history is needed, or is cheaper."""
        if not len(rows) or not self._keeps_state():
            return None
        if isinstance(self.clock, Order) and self.holds(rows).any():
            return None  # they must be read at their own places
        flow = self._flow
        ticks = flow.ticks(rows, np.full(len(rows), len(self.events)))
        first = int(ticks.events.min())
        last = int(ticks.events.max())
        events_between = flow.entered(last).events - flow.entered(first).events
        if events_between > len(self.events) // 2 or not self.checkpoint.rewind(first):
            return None
        self.checkpoint.advance(flow, min(first, self._highest_floor()))
        return self.checkpoint.read(flow, Queries.of(rows, ticks))

    def _highest_floor(self, keeps_last_tick_open: bool = False) -> int:
        flow = self._flow
        if self.late and self.schema.data.time:
            return flow.first_tick_since(self.events.latest_time - self.late)
        last_tick = flow.tick_at(len(self.events) - 1)
        return last_tick if keeps_last_tick_open else last_tick + 1

    def _rewind_for(self, rows: Log, numbers: Array, only_labels: bool) -> None:
        """Take out of the states whatever came after rows that are about to change."""
        if self.checkpoint.floor is None:
            return
        ticks = self._flow.ticks(rows, numbers)
        first = int((ticks.labels if only_labels else ticks.events).min())
        moves_edges = has_moving_edges(self.clock) and rows.when.max() > self.events.latest_time
        if moves_edges or not self.checkpoint.rewind(first):
            self.checkpoint.clear()

    def _keeps_state(self) -> bool:
        if self.obstacle is None and self.checkpoint.floor is None:
            self.obstacle = self._forgetful_generator()
        return self.obstacle is None

    def _forgetful_generator(self) -> str | None:
        """Name a plugin that remembers outside `view.state`, which a checkpoint would get wrong.

        On the latest events, its features from a checkpoint then differ from those of one sweep.
        """
        generators = self.engine.plan.of_main_log
        if not any(generator.is_plugin for generator in generators.values()):
            return None
        size = len(self.events)
        sample = self.events.take(np.sort(self._flow.rows(max(0, size - CHECKED_EVENTS), size)))
        flow = Flow(self.clock, EventStore.of(sample))
        events = flow.events(np.arange(len(sample)))
        end = np.full(len(sample), events.ticks.labels.max() + 1)
        queries = Queries.of(sample, Ticks(end, end))
        checkpoint = Checkpoint(self.engine)
        checkpoint.advance(flow, int(end[0]))
        expected = self.engine.answer(events, queries)
        found = checkpoint.read(flow, queries)
        differing = rows_where(~np.isclose(found.dense, expected.dense, equal_nan=True).all(axis=1))
        if not len(differing):
            return None
        kind = self.engine.plan.generators[expected.columns[differing[0]].generator].kind
        logger.warning("%s remembers outside view.state. It should set keeps_warm = False.", kind)
        return f"{kind} cannot keep warm"


def engine_with(
    plan: Plan, logs: Mapping[str, Log], fitted: FittedGenerators | None = None
) -> Engine:
    """Return a plan's engine, with a history of each of its further logs."""
    further = {}
    for name, log in logs.items():
        engine = Engine(plan.further[name])
        further[name] = History(Time(), engine, EventStore.of(log))
    return Engine(plan, fitted, further)


def has_moving_edges(clock: Clock) -> bool:
    """Whether its blocks are counted from the log's end, so that a new event moves them all."""
    return isinstance(clock, Time) and bool(clock.refresh) and clock.at is None


def _obstacle(clock: Clock, engine: Engine) -> str | None:
    if not has_flow(clock):
        return "only the time and order clocks, without `together`, leave earlier ticks as they are"
    for generator in engine.plan.of_main_log.values():
        if not generator.keeps_warm:
            return f"{generator.kind} cannot keep warm"
        if generator.needs_adjacent_events and isinstance(clock, Order) and clock.refresh:
            return (
                f"the order of {generator.kind}'s values depends on blocks, which each event moves"
            )
    return None


def _merged_for_replay(log: Log, rows: Log, source: str, by_content: bool) -> Merged:
    """Return the log with the rows in it once, or else they would see their own labels."""
    rows = without_reused_ids(log, rows)
    is_known_row_by_row = by_content or rows.row_ids.any()
    stretch = None if is_known_row_by_row else as_stretch_of(log, rows)
    return stretch or merge(log, rows, source, by_content)
