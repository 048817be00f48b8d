"""The statistics' states, kept from one short sweep to the next. The kernels are those of training."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from playhead.base.arrays import Array, kernel, with_room
from playhead.data.ids import Ids
from playhead.features.context import FeatureContext, FittedGenerators
from playhead.features.engine import Layout, compute
from playhead.features.generator import Key
from playhead.features.plan import Plan
from playhead.features.table import Features
from playhead.history.keys import Pairs
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline

PAGE_BITS = 12


class Undo(NamedTuple):
    """What a memory was like before a sweep."""

    floor: int
    pair_counts: dict[Key, int]
    lines: list[tuple[Array, Array]]
    """For each state in turn, the codes that the sweep could change, and their lines."""

    @property
    def nbytes(self) -> int:
        return sum(codes.nbytes + lines.nbytes for codes, lines in self.lines)


class Memory:
    """Sweeps must run on one thread, since a state is known by the order in which it is asked for."""

    def __init__(self, plan: Plan, learnt: FittedGenerators) -> None:
        self.plan = plan
        self.learnt = learnt
        self.floor = np.iinfo(np.int64).min
        """All that enters history before this tick is in the states."""
        self.states: list[Array] = []
        self.pairs: dict[Key, Pairs] = {}
        self.pages: dict[tuple[Key, ...], list[Array]] = {}
        self._layout: Layout | None = None

    def read(self, timeline: Timeline) -> Features:
        """The features of the timeline's rows to predict. The states are left as they were."""
        undo = self._new_undo()
        try:
            return self._sweep(WarmScene(self, timeline, undo))
        finally:
            self.take_back(undo)

    def advance(self, timeline: Timeline, undoable: bool = False) -> Undo | None:
        """Fold in all that the timeline's one row to predict sees. If that is `undoable`, return how to undo it."""
        undo = self._new_undo() if undoable else None
        self._sweep(WarmScene(self, timeline, undo))
        self.floor = int(timeline.ticks.events[timeline.places[-1]])
        return undo

    def take_back(self, undo: Undo) -> None:
        """Undo the latest sweep that still stands."""
        for state, (codes, lines) in zip(self.states, undo.lines, strict=False):
            _put_lines(state, codes, lines)
        for key, size in undo.pair_counts.items():
            self.pairs[key].forget(size)
        self.floor = undo.floor

    def _new_undo(self) -> Undo:
        return Undo(self.floor, {key: pairs.size for key, pairs in self.pairs.items()}, [])

    def _sweep(self, context: FeatureContext) -> Features:
        self._layout = self._layout or Layout.of(context)
        return compute(
            context, context.timeline.places[context.timeline.first_later :], layout=self._layout
        )


class WarmScene(FeatureContext):
    """One whose states, and whose numbers for keys, are those of the memory."""

    def __init__(self, memory: Memory, timeline: Timeline, undo: Undo | None = None) -> None:
        super().__init__(memory.plan, timeline, memory.learnt)
        self.memory = memory
        self.undo = undo
        self.asked = 0

    def key(self, key: Key) -> Ids:
        if len(key) < 2:
            return super().key(key)
        if key not in self.memory.pairs:
            self.memory.pairs[key] = Pairs()
        number = functools.partial(
            self.memory.pairs[key].number, self.key(key[:-1]), self.ids(key[-1])
        )
        return self.memo(("key", key), number)

    def stack(self, keys: list[Key]) -> Ids:
        """Each key takes pages of the one state as it grows, so that its places never move."""
        pages = self.memory.pages.setdefault(tuple(keys), [np.zeros(0, np.int32) for _ in keys])
        places = np.empty((len(self.log), len(keys)), np.int32)
        taken = sum(map(len, pages))
        for column, key in enumerate(keys):
            ids = self.key(key)
            if (more := (ids.size >> PAGE_BITS) + 1 - len(pages[column])) > 0:
                pages[column] = np.append(
                    pages[column], np.arange(taken, taken := taken + more, dtype=np.int32)
                )
            _place(ids.codes, pages[column], column, places)
        return Ids(places, taken << PAGE_BITS)

    def state(self, ids: Ids, start: tuple[float, ...], dtype: Any) -> Array:
        states = self.memory.states
        number = self.asked
        if number == len(states):
            states.append(np.zeros((0, len(start)), dtype))
        state = states[number] = with_room(states[number], ids.size, start)
        self.asked += 1
        if self.undo is not None:
            codes = ids.codes.ravel()
            self.undo.lines.append((codes, state.take(codes, axis=0)))
        return state

    def sweeps(self, wanted: Array, live: bool, within: Array | None) -> list[Sweep]:
        return [
            replace(sweep, floor=self.memory.floor)
            for sweep in super().sweeps(wanted, live, within)
        ]


@kernel
def _place(codes: Array, pages: Array, column: int, places: Array) -> None:
    for row, code in enumerate(codes):
        places[row, column] = pages[code >> PAGE_BITS] << PAGE_BITS | code & (1 << PAGE_BITS) - 1


@kernel
def _put_lines(state: Array, codes: Array, lines: Array) -> None:
    for i, code in enumerate(codes):
        for j in range(lines.shape[1]):
            state[code, j] = lines[i, j]
