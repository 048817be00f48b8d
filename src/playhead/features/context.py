"""What generators are given: the context, which is the whole timeline, and a view, which is one sweep over it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, kernel
from playhead.base.settings import SECOND
from playhead.base.work import Memo
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.features.generator import Generator, Key
from playhead.features.plan import Plan
from playhead.history.keys import combine
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline

WHOLE = Ids(np.zeros(1, np.int32), 1)


@dataclass
class FittedGenerators:
    """What a run's generators have fitted, by their paths in the config."""

    arrays: dict[str, Arrays] = field(default_factory=dict)
    edge: int = 0
    """Only rows with a tick above this may see the whole snapshot, and get features from it."""


class Overall(NamedTuple):
    """A running statistic of all rows, which statistics by key lean on. A cluster computes it once, for all shards."""

    compute: Callable[["View", str | None], Array]
    of: str | None
    at_folds: bool = False
    """Whether its lines have an entry for each row of the log, made as the row folds in, and not one for each read."""


class FeatureContext:
    def __init__(
        self,
        plan: Plan,
        timeline: Timeline,
        learnt: FittedGenerators,
        snapshot: Array | None = None,
    ) -> None:
        """`snapshot` marks its rows, and is given only while the generators are being fitted."""
        self.plan = plan
        self.timeline = timeline
        self.learnt = learnt
        self.snapshot = np.zeros(0, bool) if snapshot is None else snapshot
        self.log: Log = timeline.log
        self.memo = Memo()

    def fitted(self, generator: Generator) -> Arrays:
        path = next(path for path, other in self.plan.generators.items() if other is generator)
        if path not in self.learnt.arrays:
            self.learnt.arrays[path] = self.memo(("fit", path), lambda: generator.fit(self))
        return self.learnt.arrays[path]

    def ids(self, name: str) -> Ids:
        """A column, or a generator's key."""
        provider = self.plan.providers.get(name)
        return self.memo(
            ("ids", name), lambda: provider.key(self, name) if provider else self.log.ids(name)
        )

    def key(self, key: Key) -> Ids:
        return (
            combine([self.ids(name) for name in key])
            if key
            else Ids(np.zeros(len(self.log), np.int32), 1)
        )

    def stack(self, keys: list[Key]) -> Ids:
        """Rows × keys, as places in one state."""
        places = np.empty((len(self.log), len(keys)), np.int32)
        size = 0
        for column, key in enumerate(keys):
            ids = self.key(key)
            places[:, column] = ids.codes + size
            size += ids.size
        return Ids(places, size)

    def state(self, ids: Ids, start: tuple[float, ...], dtype: Any) -> Array:
        state = np.zeros((ids.size, len(start)), dtype)
        if any(start):
            state[:] = start
        return state

    def overall(self, statistic: Overall, view: "View") -> Array:
        return statistic.compute(view, statistic.of)

    def sweeps(self, wanted: Array, live: bool, within: Array | None) -> list[Sweep]:
        return self.timeline.sweeps(wanted, live, within)

    @property
    def seconds(self) -> Array:
        return self.memo("seconds", lambda: self.log.when / SECOND)


@dataclass(frozen=True)
class Stream:
    """A value as history learns it: each row's value, and the steps that fold it in. They skip unknown values."""

    steps: Array
    values: Array
    own: Callable[[], Array] | None = None
    """The value of each row that is read, where that is known beforehand."""


class View:
    def __init__(self, context: FeatureContext, sweep: Sweep) -> None:
        self.context = context
        self.sweep = sweep
        self.log = context.log
        self.rows = sweep.reads
        self.ticks = context.timeline.ticks
        self.memo = Memo()

    @property
    def events(self) -> Array:
        """The steps that fold in every row of history, with a label or without."""
        return self.memo("events", lambda: self.sweep.steps(self.ticks.events))

    def stream(self, of: str | None = None) -> Stream:
        """The target, a column of numbers, or a generator's value."""

        def build() -> Stream:
            if of in self.context.plan.providers:
                return self.context.plan.providers[of].stream(self, of)
            is_target = of is None or of == self.log.data.target
            values = self.context.memo(
                ("values", of), lambda: self.log.target if is_target else self.log.numbers(str(of))
            )
            is_outcome = self.log.is_outcome(of)
            enters = self.ticks.labels if is_outcome else self.ticks.events
            own = None if is_outcome else partial(gather, values, self.rows)
            known = ~np.isnan(values)
            shared = enters is self.ticks.events and known.all()
            return Stream(self.events if shared else self.sweep.steps(enters, known), values, own)

        return self.memo(("stream", of), build)

    def prior(self, of: str | None = None) -> Array:
        """For each read, the mean of all the values that it sees."""
        return self.overall(Overall(_priors, of))[0]

    def overall(self, statistic: Overall) -> Array:
        return self.memo(statistic, lambda: self.context.overall(statistic, self))

    def state(self, ids: Ids | None, *start: float, dtype: Any = np.float64) -> Array:
        """A statistic's memory: a line for each code of `ids`, or one for all rows. Each begins as `start`.

        A warm run keeps it from one sweep to the next.
        """
        return self.context.state(ids or WHOLE, start, dtype)

    def own(self, values: Array) -> Array:
        """The values of the rows that are read."""
        return gather(values, self.rows)


def _priors(view: View, of: str | None) -> Array:
    stream = view.stream(of)
    out = np.empty((1, len(view.rows)), np.float32)
    _prior(stream.steps, stream.values, view.state(None, 0, 0), out[0])
    return out


@kernel
def _prior(steps: Array, values: Array, state: Array, out: Array) -> None:
    total = state[0, 0]
    count = state[0, 1]
    i = 0
    for step in steps:
        if step >= 0:
            total += values[step]
            count += 1
        else:
            out[i] = total / count
            i += 1
    state[0, 0] = total
    state[0, 1] = count
