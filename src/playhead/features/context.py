"""What generators are given: a context, which is a whole timeline, and views of its sweeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, kernel
from playhead.base.errors import InputError
from playhead.base.paged import PagedArray
from playhead.base.settings import SECOND
from playhead.base.work import Memo
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.features.state import KeptStates, Key, StateName, States
from playhead.features.table import Features
from playhead.history.latest import LatestValues
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline

ALL_ROWS = Ids(np.zeros(1, np.int32), 1)
"""The key of a state that has one line for all rows."""
SHARD_REMEDY = "Remove what a cluster cannot run, or leave out --cluster."
RUNNING_SUM = np.dtype([("count", np.float64), ("total", np.float64)])


@dataclass
class FittedGenerators:
    """What a run's generators have learnt."""

    arrays: dict[str, Arrays] = field(default_factory=dict)
    """By each generator's path in the config."""
    edge: int = 0
    """Only rows with a tick above this may see the whole snapshot, and get features from it."""


@dataclass(frozen=True)
class Stream:
    """A value as history learns it."""

    steps: Array
    """They fold in the rows whose value is known, each when it becomes known."""
    values: Array
    """For each row of the timeline."""
    own: Callable[[], Array] | None = None
    """Gives the value of each row that is read, where that is known beforehand."""


class Overall(NamedTuple):
    """A running statistic of all rows, such as the prior of a mean.

    Statistics by key lean on it. A cluster computes it once, and sends it to every shard.
    """

    compute: Callable[[View, str | None], Array]
    """Gives lines with an entry for each read. Its second argument is `of`."""
    of: str | None
    at_folds: bool = False
    """Whether the entries are for each row of the timeline instead, made as the row folds in."""
    where: str | None = None
    """The filter's column, if it has one. A view fills in that of its generator."""


class FurtherHistory(Protocol):
    """A further log, with the statistics that the config keeps over it."""

    @property
    def schema(self) -> Log:
        """The log without its rows."""

    def features(self, rows: Log, /) -> Features:
        """Return those statistics for rows that have its codes, each from before its own time."""

    def latest_values(self, by: str, of: str, /) -> LatestValues:
        """Return the index of one column's values by another."""


class _Generator(Protocol):
    """What a context asks of a generator."""

    @property
    def filter_column(self) -> str | None: ...
    def fit(self, context: FeatureContext, /) -> Arrays: ...
    def key(self, context: FeatureContext, name: str, /) -> Ids: ...
    def stream(self, view: View, name: str, /) -> Stream: ...


class _Plan(Protocol):
    """What a context asks of a `Plan`."""

    seed: int

    @property
    def providers(self) -> Mapping[str, _Generator]: ...
    def path_of(self, generator: Any, /) -> str: ...


@dataclass
class FeatureContext:
    """A timeline with all that its generators share: keys, states, and what they have learnt."""

    plan: _Plan
    timeline: Timeline
    fitted_generators: FittedGenerators
    states: States = field(default_factory=States)
    snapshot: Array = field(default_factory=lambda: np.zeros(0, bool))
    """Marks the rows that generators may learn from. It is given only while they are fitted."""
    given_overall: Mapping[Overall, Array] | None = None
    """On a shard, which lacks other keys' rows: the statistics of all rows, for each of its own."""
    earliest_query: int | None = None
    """If it is given, no query that these states will serve has an earlier time."""
    wants_features: bool = True
    """If not, the sweep is for its states alone, and costly reads may be skipped."""
    further: Mapping[str, FurtherHistory] = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo)

    @property
    def log(self) -> Log:
        """The timeline's rows."""
        return self.timeline.log

    @property
    def seconds(self) -> Array:
        """Each row's time in seconds."""
        return self.memo("seconds", lambda: self.log.when / SECOND)

    def fitted(self, generator: _Generator) -> Arrays:
        """Return what a generator's `fit` has learnt."""
        path = self.plan.path_of(generator)
        arrays = self.fitted_generators.arrays
        if path not in arrays:
            arrays[path] = self.memo(("fit", path), lambda: generator.fit(self))
        return arrays[path]

    def ids(self, name: str) -> Ids:
        """Return each row's code for a column, or for a key that a generator provides."""

        def find() -> Ids:
            provider = self.plan.providers.get(name)
            ids = provider.key(self, name) if provider else self.log.ids(name)
            return Ids(ids.codes, ids.size, name)

        return self.memo(("ids", name), find)

    def key(self, key: Key) -> Ids:
        """Return each row's code for a key. With no columns, all rows have the same."""
        if not key:
            return self.memo("no key", lambda: Ids(np.zeros(len(self.log), np.int32), 1))
        if len(key) == 1:
            return self.ids(key[0])

        def number() -> Ids:
            ids = self.states.key(key, self.key)
            return Ids(ids.codes, ids.size, repr(key))

        if isinstance(self.states, KeptStates):  # its tables may be asked only once in a sweep
            return self.memo(("key", key), number)
        return number()

    def stack(self, generator: _Generator, keys: Sequence[Key]) -> Ids:
        """Return, as rows × keys, the lines that these keys have in one state of a generator."""
        path = self.plan.path_of(generator)
        return self.memo(("stack", path), lambda: self.states.stack(path, keys, self.key))


class View:
    """One sweep over a timeline, as one generator sees it."""

    def __init__(self, context: FeatureContext, sweep: Sweep, memo: Memo | None = None) -> None:
        self.context = context
        self.sweep = sweep
        self.log = context.log
        self.ticks = context.timeline.ticks
        self.rows = sweep.reads
        """The rows that get features, in the order of the columns of `out`."""
        self.memo = memo or Memo()
        """What all generators share in this sweep."""
        self._generator = ""
        self._purpose = ""
        self._where: str | None = None
        self._unnamed_states = 0

    def owned_by(self, generator: str, purpose: str, where: str | None = None) -> View:
        """Return the view for a generator, given by its path, while it works on one thing.

        With `where`, the column of a filter, it folds in only the events that this marks.
        """
        view = View(self.context, self.sweep, self.memo)
        view._generator = generator
        view._purpose = purpose
        view._where = where
        return view

    @property
    def events(self) -> Array:
        """The steps that fold in every row of history, with a label or without."""
        return self.memo(("events", self._where), lambda: self._steps(is_outcome=False))

    def stream(self, of: str | None = None) -> Stream:
        """Return the target, or the column of numbers or the generator's value that `of` names."""
        return self.memo(("stream", of, self._where), lambda: self._stream(of))

    def stream_of_ids(self, of: str) -> Stream:
        """Return a column of ids, or a key that a generator provides, with its codes as values."""

        def find() -> Stream:
            codes = self.context.ids(of).codes
            return Stream(self._steps(is_outcome=False, is_known=codes > 0), codes)

        return self.memo(("ids", of, self._where), find)

    def prior(self, of: str | None = None) -> Array:
        """Return, for each read, the mean of all the values that it sees."""
        return self.overall(prior_of(of))[0]

    def overall(self, statistic: Overall) -> Array:
        """Return the lines of a statistic of all rows."""
        statistic = statistic._replace(where=statistic.where or self._where)
        return self.memo(statistic, lambda: self._overall(statistic))

    def state(
        self, ids: Ids | None, *start: float, dtype: Any = np.float64, name: str | None = None
    ) -> Array:
        """Return what a statistic remembers, as `state[code, i]`. It lasts from sweep to sweep.

        Args:
            ids: The key. There is a line for each of its codes or, with None, one for all rows.
            start: The values that a line begins with, one for each of its columns.
            dtype: The type of those values.
            name: What this generator calls the state. By default, states are told apart by the
                order in which one call of `advance` asks for them.
        """
        if name is None:
            self._unnamed_states += 1
            name = f"state {self._unnamed_states} of {self._purpose}"
        return self._lines(ids, name, np.array(start, dtype))

    def records(self, ids: Ids | None, name: str, dtype: np.dtype[Any], **start: float) -> Array:
        """As `state`, with named fields: `records[code].total`. They begin as 0, or as `start`."""
        line = np.zeros(1, dtype)
        for field_name, value in start.items():
            line[field_name] = value
        return self._lines(ids, name, line).reshape(-1)

    def load_whole(self, ids: Ids, name: str) -> None:
        """Let a kernel read other keys' lines of the state that is asked for next, by this name."""
        self.context.states.load_whole(StateName(self._generator, ids.name, name))

    def pool(self, ids: Ids, name: str, dtype: np.dtype[Any]) -> PagedArray:
        """Return records that last like a state, and that a statistic may only append to."""
        return self.context.states.pool(StateName(self._generator, ids.name, name), dtype)

    def own(self, values: Array) -> Array:
        """Return, of values for all the timeline's rows, those of the rows that are read."""
        return gather(values, self.rows)

    def _lines(self, ids: Ids | None, name: str, start: Array) -> Array:
        if ids is None:
            if self.context.given_overall is not None:
                problem = "it keeps a state for all rows, so it cannot be partitioned"
                raise InputError(f"{self._generator}: {problem}. {SHARD_REMEDY}")
            ids = ALL_ROWS
        return self.context.states.lines(StateName(self._generator, ids.name, name), ids, start)

    def _steps(self, is_outcome: bool, is_known: Array | None = None) -> Array:
        """Return the steps for a value. A filter that reads an outcome makes it as late as that."""
        if self._where:
            is_outcome = is_outcome or self.log.is_outcome(self._where)
            passes = self.log.numbers(self._where) > 0
            is_known = passes if is_known is None else passes & is_known
        return self.sweep.steps(self.ticks.labels if is_outcome else self.ticks.events, is_known)

    def _stream(self, of: str | None) -> Stream:
        if of is not None and of in self.context.plan.providers:
            return self._provided_stream(of)
        if of is None or of == self.log.data.target:
            values = self.log.target
        else:
            values = self.context.memo(("values", of), lambda: self.log.numbers(of))
        is_outcome = self.log.is_outcome(of)
        is_known = ~np.isnan(values)
        enters_with_event = not is_outcome or self.ticks.labels is self.ticks.events
        if enters_with_event and is_known.all():
            steps = self.events
        else:
            steps = self._steps(is_outcome, is_known)
        return Stream(steps, values, None if is_outcome else partial(gather, values, self.rows))

    def _provided_stream(self, of: str) -> Stream:
        plan = self.context.plan
        provider = plan.providers[of]
        view = self.owned_by(plan.path_of(provider), of, provider.filter_column)
        stream = self.memo(("provided", of), lambda: provider.stream(view, of))
        if not self._where:
            return stream
        if self.log.is_outcome(self._where):
            problem = f"a filter on an outcome cannot be applied to {of}"
            raise InputError(f"{self._generator}.where: {problem}. Filter on known columns.")
        passes = self.log.numbers(self._where)[stream.steps] > 0
        return replace(stream, steps=stream.steps[passes | (stream.steps < 0)])

    def _overall(self, statistic: Overall) -> Array:
        given = self.context.given_overall
        if given is None:
            rows = statistic.where or "all rows"
            name = f"({rows}, of {statistic.of!r})"
            owner = self.owned_by(name, statistic.compute.__name__, statistic.where)
            return statistic.compute(owner, statistic.of)
        if statistic not in given:
            raise InputError(
                f"{self._generator}: it uses a statistic of all rows that its `overall` method "
                f"does not list. {SHARD_REMEDY}"
            )
        lines = given[statistic]
        return lines if statistic.at_folds else lines.take(self.rows, axis=1)


def prior_of(of: str | None) -> Overall:
    """Return the statistic behind `view.prior(of)`."""
    return Overall(_priors, of)


def _priors(view: View, of: str | None) -> Array:
    stream = view.stream(of)
    out = np.empty((1, len(view.rows)), np.float32)
    _prior(stream.steps, stream.values, view.records(None, "prior", RUNNING_SUM), out[0])
    return out


@kernel
def _prior(steps: Array, values: Array, state: Array, out: Array) -> None:
    total = state[0].total
    count = state[0].count
    read = 0
    for step in steps:
        if step >= 0:
            total += values[step]
            count += 1
        else:
            out[read] = total / count
            read += 1
    state[0].total = total
    state[0].count = count
