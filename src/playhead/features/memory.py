"""The statistics' states, kept from one short sweep to the next. The kernels are those of training."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from playhead.base.arrays import Array, kernel, with_room
from playhead.data.ids import Ids
from playhead.features.engine import Layout, compute
from playhead.features.generator import Key
from playhead.features.plan import Plan
from playhead.features.scene import Learnt, Scene
from playhead.features.table import Features
from playhead.history.keys import Pairs
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline

PAGE_BITS = 12


class Memory:
    """Sweeps must run on one thread, since a state is known by the order in which it is asked for."""

    def __init__(self, plan: Plan, learnt: Learnt) -> None:
        self.plan, self.learnt = plan, learnt
        self.floor = np.iinfo(np.int64).min
        """All that enters history before this tick is in the states."""
        self.states: list[Array] = []
        self.pairs: dict[Key, Pairs] = {}
        self.pages: dict[tuple[Key, ...], list[Array]] = {}
        self._layout: Layout | None = None

    def read(self, timeline: Timeline) -> Features:
        """The features of the timeline's rows to predict. The states are left as they were."""
        sizes, scene = {key: pairs.size for key, pairs in self.pairs.items()}, WarmScene(self, timeline, undoes=True)
        try:
            return self._sweep(scene)
        finally:
            for state, codes, lines in scene.touched:
                _put_lines(state, codes, lines)
            for key, size in sizes.items():
                self.pairs[key].forget(size)

    def advance(self, timeline: Timeline) -> None:
        """Fold in, for good, all that the timeline's one row to predict sees."""
        self._sweep(WarmScene(self, timeline))
        self.floor = int(timeline.ticks.events[timeline.places[-1]])

    def _sweep(self, scene: Scene) -> Features:
        self._layout = self._layout or Layout.of(scene)
        return compute(scene, scene.timeline.places[scene.timeline.first_later :], layout=self._layout)


class WarmScene(Scene):
    """One whose states, and whose numbers for keys, are those of the memory."""

    def __init__(self, memory: Memory, timeline: Timeline, undoes: bool = False) -> None:
        super().__init__(memory.plan, timeline, memory.learnt)
        self.memory, self.undoes, self.asked = memory, undoes, 0
        self.touched: list[tuple[Array, Array, Array]] = []

    def key(self, key: Key) -> Ids:
        if len(key) < 2:
            return super().key(key)
        if key not in self.memory.pairs:
            self.memory.pairs[key] = Pairs()
        number = functools.partial(self.memory.pairs[key].number, self.key(key[:-1]), self.ids(key[-1]))
        return self.memo(("key", key), number)

    def stack(self, keys: list[Key]) -> Ids:
        """Each key takes pages of the one state as it grows, so that its places never move."""
        pages = self.memory.pages.setdefault(tuple(keys), [np.zeros(0, np.int32) for _ in keys])
        places, taken = np.empty((len(self.log), len(keys)), np.int32), sum(map(len, pages))
        for column, key in enumerate(keys):
            ids = self.key(key)
            if (more := (ids.size >> PAGE_BITS) + 1 - len(pages[column])) > 0:
                pages[column] = np.append(pages[column], np.arange(taken, taken := taken + more, dtype=np.int32))
            _place(ids.codes, pages[column], column, places)
        return Ids(places, taken << PAGE_BITS)

    def state(self, ids: Ids, start: tuple[float, ...], dtype: Any) -> Array:
        states, number = self.memory.states, self.asked
        if number == len(states):
            states.append(np.zeros((0, len(start)), dtype))
        state = states[number] = with_room(states[number], ids.size, start)
        self.asked += 1
        if self.undoes:
            self.touched.append((state, codes := ids.codes.ravel(), state.take(codes, axis=0)))
        return state

    def sweeps(self, wanted: Array, live: bool, within: Array | None) -> list[Sweep]:
        return [replace(sweep, floor=self.memory.floor) for sweep in super().sweeps(wanted, live, within)]


@kernel
def _place(codes: Array, pages: Array, column: int, places: Array) -> None:
    for row, code in enumerate(codes):
        places[row, column] = pages[code >> PAGE_BITS] << PAGE_BITS | code & (1 << PAGE_BITS) - 1


@kernel
def _put_lines(state: Array, codes: Array, lines: Array) -> None:
    for i, code in enumerate(codes):
        for j in range(lines.shape[1]):
            state[code, j] = lines[i, j]
