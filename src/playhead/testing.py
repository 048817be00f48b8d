"""Checks that a generator keeps the promises of the rule of history.

They ship, so that a generator of your own can run them too::

    from playhead.testing import check_generator


    def test_my_generator():
        check_generator({"kind": "mine", "keys": ["user"]})
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.base.work import HERE, thread_limit
from playhead.data.log import Log
from playhead.features import GENERATORS
from playhead.features.checkpoint import Checkpoint
from playhead.features.context import FittedGenerators
from playhead.features.engine import Engine
from playhead.features.plan import Plan
from playhead.history.clocks import LATER, Order, Ticks
from playhead.history.events import Events
from playhead.history.flow import Flow
from playhead.history.keys import combine
from playhead.history.queries import Queries
from playhead.history.store import EventStore
from playhead.history.timeline import Timeline
from playhead.pipelines.config import load_config
from playhead.pipelines.featurize import features_of_events
from playhead.pipelines.history import History
from playhead.pipelines.opening import open_log

DATA = {"user": "user", "item": "item", "time": "time", "target": "label", "outcomes": ["played"]}
CLOCKS: dict[str, dict[str, Any]] = {
    "time": {"kind": "time"},
    "time in blocks": {"kind": "time", "refresh": "20m"},
    "time with delay": {"kind": "time", "delay": "10m"},
    "order": {"kind": "order"},
    "order in blocks": {"kind": "order", "refresh": 25},
    "peel": {"kind": "peel"},
    "peel where": {"kind": "peel", "where": {"flow": 1}, "first": True},
    "folds": {"kind": "folds", "n": 4},
}
PROBES = 4


def sample_log(rows: int = 400, seed: int = 0) -> pd.DataFrame:
    """Return a small unsorted log, full of ties and blanks. Its labels follow the user and item."""
    random = np.random.default_rng(seed)
    users = random.integers(max(2, rows // 30), size=rows)
    items = random.integers(max(2, rows // 20), size=rows)
    chances = 1 / (1 + np.exp(-np.sin(users * 2.0) - np.cos(items * 3.0)))
    labels = (random.random(rows) < chances).astype(float)
    columns = {
        "user": users,
        "item": [f"song {item}" for item in items],
        "genre": items % 4,
        "flow": random.integers(2, size=rows),
        "duration": 100.0 + 40 * (items % 7),
        "released": [f"20{10 + item % 9}-03-14" for item in items],
        "moods": np.array(["calm", "calm|dark", "dark|loud", ""])[items % 4],
        "time": 1_700_000_000 + 60 * random.integers(max(2, rows // 2), size=rows),
        "played": np.round(labels * 60 + 60 * random.random(rows)),
        "label": labels,
    }
    frame = pd.DataFrame(columns)
    for name in ("genre", "duration", "played", "label"):
        frame[name] = frame[name].mask(random.random(rows) < 0.05)
    return frame


def example(kind: str) -> list[dict[str, Any]]:
    """Return a registered generator's `example`, and a statistic of each thing that it provides."""
    features = [{"kind": kind, **GENERATORS.kinds[kind].example}]
    for offer in GENERATORS.build(features[0]).provides():
        if offer.role == "id":
            features.append({"kind": "target_mean", "keys": [[offer.column, "item"]]})
        else:
            features.append({"kind": "target_mean", "keys": ["user", "item"], "of": offer.column})
    return features


def check_generator(*features: Mapping[str, Any]) -> None:
    """Run every check on every clock that the generators accept.

    Args:
        features: Entries of a config's `features`. They may read the columns of `sample_log`.
    """
    on_each_clock = [Contract.of(features, clock) for clock in CLOCKS.values()]
    contracts = [contract for contract in on_each_clock if contract]
    assert contracts, "no clock accepts these generators"
    for contract in contracts:
        contract.check()


class Contract:
    """The promises, for some generators on one clock. Ticks and the snapshot's edge stay fixed."""

    def __init__(self, plan: Plan, events: Events) -> None:
        self.events = events
        self.log = events.log
        self.ticks = events.ticks
        self.clock = events.clock
        self.engine = Engine(plan).fit(Timeline.of(events))
        self.features = _features(self.engine, events)
        assert np.isfinite(self.features).any(), "it gives no feature"
        is_late = self.ticks.events >= np.quantile(self.ticks.events, 0.7, method="lower")
        random = np.random.default_rng(0)
        self.probes = list(random.choice(rows_where(is_late), PROBES - 1))
        """The rows that are checked: mostly late ones, which have history."""
        self.probes.append(random.choice(rows_where(~is_late)))

    @classmethod
    def of(cls, features: Sequence[Mapping[str, Any]], clock: Mapping[str, Any]) -> Self | None:
        """Return the contract on `sample_log`, or None if the generators refuse the clock."""
        settings = {"data": DATA, "clock": clock, "features": features}
        config = load_config(settings, train=sample_log())
        try:
            plan = config.plan()
        except InputError:
            return None
        return cls(plan, open_log(config).events)

    def check(self) -> None:
        """Check every promise."""
        self.no_leak()
        self.no_leak_at_edges()
        self.no_skew()
        self.no_company()
        self.keeps_warm()

    def no_leak(self) -> None:
        """Changing or deleting what a row may not see, or its own answers, changes no feature."""
        for row in self.probes:
            changed = self._scrambled(row)
            kept = rows_where(self._seen_by(row) | (np.arange(len(self.log)) == row))
            cases = [(changed, row), (changed.take(kept), int(np.searchsorted(kept, row)))]
            for events, place in cases:
                # A row inside the snapshot must get nothing from it, so what was learnt may stay.
                engine = self.engine if self._is_in_snapshot(row) else self._refitted(events)
                self._assert_equal(_features(engine, events)[place], self.features[row], "leak")

    def no_leak_at_edges(self) -> None:
        """As `no_leak`, for the rows on which a kernel takes another branch."""
        for row in self._edge_rows():
            found = _features(self.engine, self._scrambled(row))[row]
            self._assert_equal(found, self.features[row], "leak")

    def no_skew(self) -> None:
        """A training row gets the features that it would get as a row to predict."""
        generators = self.engine.plan.generators.values()
        has_snapshot = any(generator.on_snapshot for generator in generators)
        for row in self.probes:
            past = self.events.take(rows_where(self._seen_by(row)))
            tick = self.ticks.events[row] if self.clock.has_order else LATER
            found = self.engine.answer(past, self._query(row, tick)).array()[0]
            is_masked = np.isnan(self.features[row]) & (has_snapshot and self._is_in_snapshot(row))
            self._assert_equal(found[~is_masked], self.features[row][~is_masked], "skew")

    def no_company(self) -> None:
        """A row to predict gets the same features alone as among others, in any order."""

        def predicted(rows: Array) -> Array:
            queries = Queries.to_predict(self.events, self._unlabelled(rows))
            return self.engine.answer(self.events, queries).array()

        rows = np.random.default_rng(1).permutation(len(self.log))[:60]
        together = predicted(rows)
        for place in range(PROBES):
            alone = predicted(rows[[place]])
            self._assert_equal(alone[0], together[place], "dependence on other rows")

    def keeps_warm(self) -> None:
        """Short sweeps that keep nothing but the states give the features of one long sweep."""
        if History(self.clock, self.engine, EventStore.of(self.log)).obstacle:
            return
        flow = Flow(self.clock, EventStore.of(self.log))
        checkpoint = Checkpoint(self.engine)
        for row in sorted(self.probes, key=lambda row: (self.ticks.events[row], row)):
            tick = int(self.ticks.events[row])
            if isinstance(self.clock, Order):  # a flow has no blocks, so start at the row's own
                tick = int(np.searchsorted(self.ticks.events, tick))
            if self._is_in_snapshot(row) != (tick <= self.engine.fitted.edge):
                continue
            query = self._query(row, tick)
            with thread_limit(HERE):
                checkpoint.read(flow, query)  # which must leave no trace
                checkpoint.fold(flow, tick)
                found = checkpoint.read(flow, query).array()[0]
            self._assert_equal(found, self.features[row], "state outside view.state")

    def _edge_rows(self) -> list[int]:
        """Return the log's ends, a tie, a blank, and the first two rows of a key of each kind."""
        order = Timeline.of(self.events).origin
        order = order[self.log.is_labelled[order]]
        ties = order[1:][np.diff(self.ticks.events[order]) == 0]
        rows = [order[0], order[1], order[-1]]
        if len(ties):
            rows.append(ties[len(ties) // 2])

        users = self.log.users
        names = [name for name in self.log.vocabularies if name != self.log.data.user_column]
        others = [self.log.ids(name) for name in names]
        for ids in [users, *others, *(combine([users, other]) for other in others)]:
            codes = ids.codes[order]
            _, first_places = np.unique(codes, return_index=True)
            last_to_appear = codes[first_places.max()]
            rows.extend(order[codes == last_to_appear][:2])
            rows.extend(order[codes == 0][:1])
        for name, values in self.log.arrays.items():
            if name.startswith("number:"):
                rows.extend(order[np.isnan(values[order])][-1:])
        return list(dict.fromkeys(map(int, rows)))

    def _is_in_snapshot(self, row: int) -> bool:
        return bool(self.ticks.events[row] <= self.engine.fitted.edge)

    def _seen_by(self, row: int) -> Array:
        ticks = self.ticks.events
        return ticks < ticks[row] if self.clock.has_order else ticks != ticks[row]

    def _scrambled(self, row: int) -> Events:
        """Shuffle the columns of the rows that a row cannot see, and change all unseen answers."""
        random = np.random.default_rng(row)
        arrays = dict(self.log.arrays)
        is_unseen = ~self._seen_by(row)
        is_late = self.clock.has_order & (self.ticks.labels >= self.ticks.events[row])
        for name in self.log.answer_arrays:
            changed = 1 - np.nan_to_num(arrays[name])
            arrays[name] = np.where(is_unseen | is_late, changed, arrays[name])
        others = rows_where(is_unseen & (np.arange(len(self.log)) != row))
        for name in sorted(arrays.keys() - {"time", *self.log.answer_arrays}):
            arrays[name] = arrays[name].copy()
            arrays[name][others] = arrays[name][random.permutation(others)]
        return replace(self.events, log=replace(self.log, arrays=arrays))

    def _refitted(self, events: Events) -> Engine:
        """What learns from the snapshot learns again. Encodings that read no label stay."""
        plan = self.engine.plan
        kept = {
            path: arrays
            for path, arrays in self.engine.fitted.arrays.items()
            if not plan.generators[path].on_snapshot
        }
        timeline = Timeline.of(events)
        middle_tick = np.sort(self.ticks.events)[len(self.log) // 2]
        engine = Engine(plan, FittedGenerators(kept, self.engine.fitted.edge))
        return engine.fit_on(timeline, timeline.ticks.events < middle_tick)

    def _unlabelled(self, rows: Array) -> Log:
        log = self.log.take(rows)
        blanks = {name: log.arrays[name] * np.nan for name in log.answer_arrays}
        return replace(log, arrays=log.arrays | blanks)

    def _query(self, row: int, tick: int) -> Queries:
        ticks = np.array([tick])
        return Queries.of(self._unlabelled(np.array([row])), Ticks(ticks, ticks))

    def _assert_equal(self, found: Array, expected: Array, fault: str) -> None:
        message = f"{fault}, on {self.clock!r}"
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=message)


def _features(engine: Engine, events: Events) -> Array:
    return features_of_events(engine, Timeline.of(events)).array()
