"""What a generator is: typed settings that name the columns to read and the features to fill."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self, override

from pydantic import BeforeValidator, Field, model_validator

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.base.settings import Names, Registry, Settings, as_list, wrong
from playhead.data.derive import FILTER
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, Overall, Stream, View, prior_of
from playhead.features.state import Key
from playhead.features.table import Block
from playhead.history.clocks import Clock

MOST_FEATURES = 50_000
PORTABLE = str.maketrans(dict(zip(',:[]{}"\n\r', ";;()()'  ", strict=True)) | {"<": " below "})


@dataclass(frozen=True)
class Part:
    """Some features of a generator, which one call computes."""

    names: list[str]
    fill: Callable[[View, Ids, Array], None]
    """`fill(view, ids, out)` writes `out[feature, read]`. It is given the ids of `key`."""
    key: Key = ()
    uses: tuple[str, ...] = ()
    """The other columns or values that it reads, in case one comes from the snapshot."""
    writes_by_read: bool = False
    """Whether it is faster where `out.T` is contiguous, which the engine may then arrange."""


@dataclass(frozen=True)
class Formula:
    """A feature that is worked out from a query's other features, once those are there."""

    name: str
    inputs: tuple[str, ...]
    """The features that it reads: by their names, or by that of a generator with just one."""
    compute: Callable[[Log, Array, Mapping[str, Array]], Array]
    """`compute(log, rows, inputs)` gives its value for those rows of the log."""


class Generator(Settings):
    """An entry of a config's `features`. A subclass overrides only the methods that it needs."""

    kind: str
    name: str | None = None
    """What `use`, and other generators, call this one. Its kind by default."""

    on_snapshot: ClassVar[bool] = False
    """Whether `fit` learns from the snapshot's rows and labels. Otherwise it must read no label."""
    learns_from_features: ClassVar[bool] = False
    """Whether `fit` reads the features of the config's other generators."""
    keeps_warm: ClassVar[bool] = True
    """Whether it remembers history in the view's states alone. Otherwise those cannot be saved,
    and each prediction sweeps all history."""
    needs_adjacent_events: ClassVar[bool] = False
    """Whether it sets each event against the same user's next one."""
    splits_by_key: ClassVar[bool] = False
    """Whether a feature follows from the rows of its key and from the `overall` statistics alone,
    so that a cluster can run it."""
    needs_cutoffs: ClassVar[bool] = False
    """Whether each time that is asked costs so much that only a forecast can afford it."""
    example: ClassVar[dict[str, object]] = {}
    """Settings for the contract tests, over the columns of `playhead.testing.sample_log`."""

    @property
    def label(self) -> str:
        """Its name, or else its kind."""
        return self.name or self.kind

    @property
    def is_plugin(self) -> bool:
        """Whether it is defined outside Playhead."""
        return not type(self).__module__.startswith("playhead.")

    @property
    def filter_column(self) -> str | None:
        """The column that marks the only events that it counts, if it has a filter."""
        return None

    @property
    def further_log(self) -> str | None:
        """The further log whose events it follows, if it does not follow the main log's."""
        return None

    @property
    def reads_target(self) -> bool:
        """Whether it is of no use without labels, as in a further log or a forecast."""
        return False

    def needs(self, data: Data) -> Iterable[Need]:
        """Return the columns that it reads, and the keys and values of other generators."""
        return ()

    def overall(self, data: Data) -> Iterable[Overall]:
        """Return the statistics of all rows that it may ask a view for.

        For a plugin, they are by default the priors of the target and of each number that it needs.
        """
        if not self.is_plugin:
            return ()
        needs = [need for need in self.needs(data) if not need.is_sql]
        numbers = [need.column for need in needs if need.role == "number"]
        return [prior_of(of) for of in (None, data.target, *numbers)]

    def check(self, data: Data, clock: Clock) -> None:
        """Raise InputError if it cannot work with these roles and this clock."""

    def minds_ties(self, log: Log) -> bool:
        """Return whether the order of the rows of one time could change a feature at all."""
        return True

    def require_libraries(self) -> None:
        """Raise InputError if `fit` lacks a library. A saved run predicts without it."""

    def load(self) -> None:
        """Import the libraries that `fit` needs, so that their thread pools can be held to one."""

    def fit(self, context: FeatureContext) -> Arrays:
        """Return what it learns once, in training. `context.fitted(self)` gives that back."""
        return {}

    def parts(self, context: FeatureContext) -> Iterable[Part]:
        """Return its dense features."""
        return ()

    def formulas(self, is_feature: Callable[[str], bool]) -> Iterable[Formula]:
        """Return its features of other features. `is_feature` tells those from columns by name."""
        return ()

    def blocks(self, context: FeatureContext, rows: Array) -> Iterable[Block]:
        """Return sparse encodings of the rows' own columns."""
        return ()

    def provides(self) -> Iterable[Need]:
        """Return the keys (role `id`) and values (role `number`) that it offers to others."""
        return ()

    def key(self, context: FeatureContext, name: str) -> Ids:
        """Return each row's code for a key that it provides."""
        raise NotImplementedError

    def stream(self, view: View, name: str) -> Stream:
        """Return a value that it provides."""
        raise NotImplementedError


GENERATORS = Registry[Generator]("generator")


class Keyed(Generator):
    """A generator whose features are kept by key."""

    keys: Annotated[
        tuple[Annotated[Names, Field(min_length=1)], ...],
        BeforeValidator(as_list),
        Field(min_length=1),
    ]
    """Each is a column, or a list of columns taken together."""
    order: int = Field(1, ge=1)
    """2 adds every pair of the keys, and 3 every triple too."""

    example: ClassVar[dict[str, object]] = {"keys": ["user", ["user", "item"]]}

    @model_validator(mode="after")
    def _refuse_an_explosion(self) -> Self:
        count = sum(math.comb(len(self.keys), size) for size in self._sizes)
        if count > MOST_FEATURES:
            problem = f"makes {count:,} keys; the limit is {MOST_FEATURES:,}"
            raise wrong("order", f"{problem}. Lower it, or list fewer keys.")
        return self

    @property
    def _sizes(self) -> range:
        """How many of the keys may be combined."""
        return range(1, min(self.order, len(self.keys)) + 1)

    def all_keys(self) -> list[Key]:
        """Return the keys and their combinations. Each set of columns is there once."""
        found: dict[frozenset[str], Key] = {}
        for size in self._sizes:
            for keys in itertools.combinations(self.keys, size):
                key = tuple(dict.fromkeys(itertools.chain(*keys)))
                found.setdefault(frozenset(key), key)
        return list(found.values())

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        for i, key in enumerate(self.keys):
            for column in key:
                yield Need(column, "id", f"keys[{i}]")


class Filtered(Keyed):
    """A generator that follows the history of some log by key, and may leave events out."""

    log: str | None = None
    """One of `data.logs`. The main log by default."""
    where: str | None = None
    """SQL over an event's own row. Only the events that it holds for count."""

    @property
    @override
    def filter_column(self) -> str | None:
        return FILTER + self.where if self.where else None

    @property
    @override
    def further_log(self) -> str | None:
        return self.log

    @property
    def filter_options(self) -> list[str]:
        """What a feature's name says of the log and the filter."""
        options = [f"in {self.log}"] if self.log else []
        if self.filter_column:
            options.append(self.filter_column)
        return options

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        if self.filter_column:
            yield Need(self.filter_column, "number", "where", own_row=False, is_sql=True)


class Statistic(Filtered):
    """A running statistic by key. A subclass names its outputs, and defines `advance`."""

    splits_by_key: ClassVar[bool] = True

    def outputs(self) -> list[str]:
        """Return the names of the features that it has for each key."""
        return [self.kind]

    def options(self) -> list[str]:
        """Return what a feature's name says after its key."""
        return []

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        """Run a kernel along the view's steps, for one key. It writes `out[output, read]`."""
        raise NotImplementedError

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for key in self.all_keys():
            options = [*self.options(), *self.filter_options]
            names = [feature_name(output, key, *options) for output in self.outputs()]
            yield Part(names, self.advance, key)

    def require_gaps(self, data: Data, clock: Clock) -> None:
        """Raise InputError unless a key's rows enter history in the order of their times."""
        require_time(data)
        require_order(clock)
        if clock.kind != "peel":
            return
        for key in self.all_keys():
            if not set(data.user) <= set(key):
                problem = "on the peel clock, time gaps need keys with the user in them"
                raise InputError(f"{problem}, and {list(key)} has none.")


class ValueStatistic(Statistic):
    """A running statistic of a value by key."""

    of: str | None = None
    """The target by default. Or an outcome, any column of numbers, or a value that a generator
    provides."""

    @property
    @override
    def reads_target(self) -> bool:
        return not self.of

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        if self.of and self.of != data.target:
            yield Need(self.of, "number", "of", own_row=False)

    @override
    def options(self) -> list[str]:
        return [f"of {self.of}"] if self.of else []

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        uses = (self.of,) if self.of else ()
        for part in super().parts(context):
            yield replace(part, uses=uses)


def feature_name(output: str, key: Key, *options: str) -> str:
    """Return a name like `count(user_id)`, or `target_mean(user_id+artist_id; of is_like)`."""
    details = "; ".join(["+".join(key), *options])
    return portable(f"{output}({details})")


def portable(name: str) -> str:
    """Replace the characters that LightGBM or XGBoost refuse in a feature's name."""
    return name.translate(PORTABLE)


def require_time(data: Data) -> None:
    """Raise InputError if the log has no times."""
    if not data.time:
        raise InputError("needs times. Name their column in data.time.")


def require_order(clock: Clock) -> None:
    """Raise InputError if the clock does not put rows in order."""
    if not clock.has_order:
        problem = f"needs rows in order, and the {clock.kind} clock has none"
        raise InputError(f"{problem}. Use time, order or peel.")
