"""Checks that a generator keeps the promises of the rule of history. They ship, so that your own can run them too.

from playhead.testing import check_generator

def test_my_generator():
    check_generator({"kind": "mine", "keys": ["user"]})
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.base.work import HERE, thread_limit
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.features import GENERATORS, engine
from playhead.features.context import FittedGenerators
from playhead.features.memory import Memory
from playhead.history.clocks import Ticks
from playhead.history.keys import combine
from playhead.history.timeline import Timeline
from playhead.pipelines.config import load_config
from playhead.pipelines.history import History, features_of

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
    """A small unsorted log, full of ties and blanks, whose labels follow the user and the item."""
    random = np.random.default_rng(seed)
    users = random.integers(max(2, rows // 30), size=rows)
    items = random.integers(max(2, rows // 20), size=rows)
    chances = 1 / (1 + np.exp(-np.sin(users * 2.0) - np.cos(items * 3.0)))
    labels = (random.random(rows) < chances).astype(float)
    frame = pd.DataFrame({
        "user": users, "item": [f"song {item}" for item in items], "genre": items % 4,
        "flow": random.integers(2, size=rows), "duration": 100.0 + 40 * (items % 7),
        "released": [f"20{10 + item % 9}-03-14" for item in items],
        "moods": np.array(["calm", "calm|dark", "dark|loud", ""])[items % 4],
        "time": 1_700_000_000 + 60 * random.integers(max(2, rows // 2), size=rows),
        "played": np.round(labels * 60 + 60 * random.random(rows)), "label": labels,
    })  # fmt: skip
    for name in ("genre", "duration", "played", "label"):
        frame[name] = frame[name].mask(random.random(rows) < 0.05)
    return frame


def example(kind: str) -> list[dict[str, Any]]:
    """Features that exercise a registered generator: its `example`, and a statistic for each thing that it provides."""
    first = {"kind": kind, **GENERATORS.kinds[kind].example}
    return [first] + [
        {
            "kind": "target_mean",
            **(
                {"keys": [[name, "item"]]}
                if role == "id"
                else {"keys": ["user", "item"], "of": name}
            ),
        }
        for name, role, *_ in GENERATORS.build(first).provides()
    ]


def check_generator(*features: Mapping[str, Any]) -> None:
    """Run every check on every clock that the generators accept. They may read the columns of `sample_log`."""
    contracts = [
        contract for clock in CLOCKS.values() if (contract := Contract.of(features, clock))
    ]
    assert contracts, "no clock accepts these generators"
    for contract in contracts:
        contract.check()


class Contract:
    """Ticks and the snapshot's edge are held fixed throughout."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.log = history.log
        self.ticks = history.ticks
        self.config = history.config
        self.learnt = engine.fit(self.config.plan(), history.timeline())
        self.features = self._features(history, self.learnt)
        assert np.isfinite(self.features).any(), "it gives no feature"
        is_seen = self.ticks.events >= np.quantile(self.ticks.events, 0.7, method="lower")
        random = np.random.default_rng(0)
        self.probes = [
            *random.choice(rows_where(is_seen), PROBES - 1),
            random.choice(rows_where(~is_seen)),
        ]

    @classmethod
    def of(
        cls, features: Sequence[Mapping[str, Any]], clock: Mapping[str, Any]
    ) -> "Contract | None":
        """None if the generators refuse the clock."""
        config = load_config(
            {"data": DATA, "clock": clock, "features": features}, train=sample_log()
        )
        try:
            config.plan()
        except InputError:
            return None
        reader = Reader.open(config.data, config.needs())
        return cls(History.of(config, reader.training_log(reader.table(config.data.train))))

    def check(self) -> None:
        for check in (
            self.no_leak,
            self.no_leak_at_edges,
            self.no_skew,
            self.no_company,
            self.keeps_warm,
        ):
            check()

    def no_leak(self) -> None:
        """Changing or deleting what a row may not see, or its own label and outcomes, changes none of its features."""
        for row in self.probes:
            changed = self._scrambled(row)
            kept = rows_where(self._seen_by(row) | (np.arange(len(self.log)) == row))
            for history, place in [
                (changed, row),
                (changed.take(kept), int(np.searchsorted(kept, row))),
            ]:
                # A row inside the snapshot must get nothing from it, so what was learnt there may stay.
                learnt = (
                    self._refitted(history)
                    if self.ticks.events[row] > self.learnt.edge
                    else self.learnt
                )
                self._assert_equal(
                    self._features(history, learnt)[place], self.features[row], "leak"
                )

    def no_leak_at_edges(self) -> None:
        """As `no_leak`, for the rows on which a kernel takes another branch: see `_edge_rows`."""
        for row in self._edge_rows():
            self._assert_equal(
                self._features(self._scrambled(row), self.learnt)[row], self.features[row], "leak"
            )

    def _edge_rows(self) -> list[int]:
        """The log's ends, a tie, a blank, and a key's first and second row: for the user, and for every other id."""
        order = self.history.timeline().origin
        order = order[self.log.is_labelled[order]]
        ticks = self.ticks.events[order]
        ties = order[1:][np.diff(ticks) == 0]
        rows = [order[0], order[1], order[-1], *ties[len(ties) // 2 :][:1]]
        users = self.log.users
        others = [
            self.log.ids(name)
            for name in self.log.vocabularies
            if name != self.log.data.user_column
        ]
        for ids in [users, *others, *(combine([users, other]) for other in others)]:
            codes = ids.codes[order]
            last_to_appear = codes[np.unique(codes, return_index=True)[1].max()]
            rows += [*order[codes == last_to_appear][:2], *order[codes == 0][:1]]
        for name, values in self.log.arrays.items():
            if name.startswith("number:"):
                rows += [*order[np.isnan(values[order])][-1:]]
        return list(dict.fromkeys(map(int, rows)))

    def no_skew(self) -> None:
        """A training row gets the features that it would get as a row to predict, given the history it may see."""
        for row in self.probes:
            past = self.history.take(rows_where(self._seen_by(row)))
            rows = np.array([row])
            tick = (
                self.ticks.events[rows]
                if self.config.the_clock.has_order
                else self.ticks.events[rows] * 0 + 2**32
            )
            found = self._predicted(past, rows, tick)[0]
            is_masked = (
                np.isnan(self.features[row])
                & (self.ticks.events[row] <= self.learnt.edge)
                & self._has_snapshot
            )
            self._assert_equal(found[~is_masked], self.features[row][~is_masked], "skew")

    def no_company(self) -> None:
        """A row to predict gets the same features alone as among others, in any order."""
        rows = np.random.default_rng(1).permutation(len(self.log))[:60]
        together = self.history.features(self.learnt, self._unlabelled(rows)).array()
        for place in range(PROBES):
            alone = self.history.features(self.learnt, self._unlabelled(rows[[place]])).array()
            self._assert_equal(alone[0], together[place], "dependence on other rows")

    def keeps_warm(self) -> None:
        """Several short sweeps, which keep nothing but `view.state` between them, give the features of one long one."""
        clock = self.config.the_clock
        plan = self.config.plan()
        if clock.kind not in ("time", "order") or not all(
            g.keeps_warm for g in plan.generators.values()
        ):
            return
        memory = Memory(plan, self.learnt)
        for row in sorted(self.probes, key=self.ticks.events.__getitem__):
            later = (
                self._unlabelled(np.array([row])),
                Ticks(self.ticks.events[[row]], self.ticks.events[[row]]),
            )
            timeline = Timeline.of(clock, self.log, self.ticks, later)
            with thread_limit(HERE):
                found = [memory.read(timeline).array()[0] for _ in range(2)][-1]
                memory.advance(timeline)
            self._assert_equal(found, self.features[row], "state outside view.state")

    @property
    def _has_snapshot(self) -> bool:
        return any(generator.on_snapshot for generator in self.config.features)

    def _seen_by(self, row: int) -> Array:
        ticks = self.ticks.events
        return ticks < ticks[row] if self.config.the_clock.has_order else ticks != ticks[row]

    def _scrambled(self, row: int) -> History:
        """With the unseen rows' columns shuffled among them, and all unseen labels and outcomes changed."""
        random = np.random.default_rng(row)
        arrays = dict(self.log.arrays)
        unseen = ~self._seen_by(row)
        is_late = self.config.the_clock.has_order & (self.ticks.labels >= self.ticks.events[row])
        others = rows_where(unseen & (np.arange(len(unseen)) != row))
        for name in self.log.answer_arrays:
            arrays[name] = np.where(unseen | is_late, 1 - np.nan_to_num(arrays[name]), arrays[name])
        for name in sorted(arrays.keys() - {"time", *self.log.answer_arrays}):
            arrays[name] = arrays[name].copy()
            arrays[name][others] = arrays[name][random.permutation(others)]
        return replace(self.history, log=replace(self.log, arrays=arrays))

    def _refitted(self, history: History) -> FittedGenerators:
        """What learns from the snapshot learns again. Label-free encodings stay as the training file made them."""
        timeline = history.timeline()
        plan = self.config.plan()
        edge = np.sort(self.ticks.events)[len(self.log) // 2]
        kept = {
            path: arrays
            for path, arrays in self.learnt.arrays.items()
            if not plan.generators[path].on_snapshot
        }
        return engine.fit_on(
            plan, timeline, timeline.ticks.events < edge, FittedGenerators(kept, self.learnt.edge)
        )

    def _features(self, history: History, learnt: FittedGenerators) -> Array:
        return features_of(
            self.config, history.timeline(), learnt, np.arange(len(history.log))
        ).array()

    def _unlabelled(self, rows: Array) -> Log:
        log = self.log.take(rows)
        return replace(
            log, arrays=log.arrays | {name: log.arrays[name] * np.nan for name in log.answer_arrays}
        )

    def _predicted(self, past: History, rows: Array, ticks: Array) -> Array:
        timeline = Timeline.of(
            self.config.the_clock,
            past.log,
            past.ticks,
            (self._unlabelled(rows), Ticks(ticks, ticks)),
        )
        return features_of(
            self.config, timeline, self.learnt, len(past.log) + np.arange(len(rows))
        ).array()

    def _assert_equal(self, found: Array, expected: Array, fault: str) -> None:
        np.testing.assert_allclose(
            found, expected, 1e-5, 1e-6, err_msg=f"{fault}, on {self.config.the_clock!r}"
        )
