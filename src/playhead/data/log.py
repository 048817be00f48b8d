"""The log: plain arrays, one entry per row, in the order of the file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, Arrays, gather
from playhead.base.shuffle import Shuffle
from playhead.base.work import in_parallel
from playhead.data.copies import numbers_within, numbers_within_pair
from playhead.data.derive import sources_of
from playhead.data.ids import Ids, Vocabulary, mix_into, salt, spell
from playhead.data.numbers import Type
from playhead.data.settings import Data

ROLE_OF_TYPE = {"text": "id", "date": "date"}
"""How a `plain` column is read. Any other type is read as a number."""
PARALLEL_ROWS = 50_000
"""With more rows than this, a log's arrays are gathered on several threads."""


@dataclass
class Facts:
    """What the training file settled, so that a later row is read the same way in any batch."""

    types: dict[str, Type] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    in_log: dict[str, bool] = field(default_factory=dict)
    """Whether a column was the file's own, not a side table's."""
    classes: list[str] | None = None
    matched: dict[str, int] = field(default_factory=dict)
    """How many rows each join matched."""
    columns: list[str] = field(default_factory=list)
    """The names in the training file, whether the config reads them or not."""

    def role(self, column: str, role: str) -> str:
        """Return the role that a column is read in. `plain` follows the column's type."""
        if role == "plain":
            return ROLE_OF_TYPE.get(self.types[column], "number")
        return role


@dataclass(frozen=True)
class Column:
    """Values at the size of their table, and for a side table, each row's place in it."""

    values: Array
    link: Array | None = None
    table: str = ""

    def flat(self) -> Array:
        """Return the value of every row of the log."""
        return self.values if self.link is None else gather(self.values, self.link)

    def at(self, rows: Array) -> Array:
        """Return the values of some rows of the log."""
        return gather(self.values, rows if self.link is None else gather(self.link, rows))


class End(NamedTuple):
    """The place of a log's last row, and its latest time or, without times, that place again."""

    place: int
    when: int


@dataclass(frozen=True)
class Log:
    """Events as arrays, with the vocabularies and the side tables that those refer to."""

    data: Data
    facts: Facts
    arrays: Arrays
    """Per row: `target`, `time`, `weight`, `link:<join>` and `<role>:<column>`.

    With `data.id` there are two more: `row`, a hash of the id or 0 for none, and `serial`, the
    number that ends it.
    """
    sides: dict[str, tuple[str, Array]]
    """Columns of side tables, each with the name of its link."""
    vocabularies: dict[str, Vocabulary]
    outcomes: frozenset[str]
    """The target, the outcomes, and the columns made from them."""
    part_of: End | None = None
    """On a cluster, the end of the whole log. The array `place` then says where each row is."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def target(self) -> Array:
        """Each row's label, or NaN where it has none."""
        return self.arrays["target"]

    @property
    def weights(self) -> Array | None:
        """Each row's weight, if the log has weights."""
        return self.arrays.get("weight")

    @property
    def has_events(self) -> bool:
        """Whether the rows are whole events, and not row ids with late answers alone."""
        users = f"id:{self.data.user_column}"
        if users in self.sides:
            link, _ = self.sides[users]
            return link in self.arrays
        return users in self.arrays

    @property
    def event_arrays(self) -> list[str]:
        """The names of the arrays that say who did what, and when."""
        names = ("time", f"id:{self.data.user_column}", f"id:{self.data.item}")
        return [name for name in names if name in self.arrays]

    @property
    def answer_arrays(self) -> list[str]:
        """The names of the arrays that are known only after the event."""
        return [
            name
            for name in self.arrays
            if name in ("target", "weight") or name.partition(":")[2] in self.outcomes
        ]

    @property
    def is_classification(self) -> bool:
        """Whether the labels are classes."""
        return self.facts.classes is not None

    @property
    def when(self) -> Array:
        """The time in nanoseconds or, where the log has none, the place in it."""
        return self.arrays["time"] if self.data.time else self.places

    @property
    def places(self) -> Array:
        """Each row's place in the whole log."""
        return self.arrays["place"] if "place" in self.arrays else np.arange(len(self))

    @property
    def end(self) -> End:
        """The end of the whole log."""
        return self.part_of or End(len(self) - 1, int(self.when.max()))

    @property
    def users(self) -> Ids:
        """Each row's user."""
        return self.ids(self.data.user_column)

    @property
    def is_labelled(self) -> Array:
        """Marks the rows that have a label."""
        return ~np.isnan(self.target)

    @property
    def row_ids(self) -> Array:
        """A hash of each row's `data.id`, or 0 where it has none."""
        return self.arrays.get("row", np.zeros(len(self), np.uint64))

    def is_outcome(self, name: str | None) -> bool:
        """Return whether a column is known only after the event. None stands for the target."""
        return name in (None, self.data.target) or name in self.outcomes

    def column(self, name: str, role: str) -> Column:
        """Return a column that was read in this role, from the log or from a side table."""
        array = f"{self.facts.role(name, role)}:{name}"
        if array in self.sides:
            link, values = self.sides[array]
            return Column(values, self.arrays[link], link)
        return Column(self.arrays[array])

    def ids(self, name: str) -> Ids:
        """Return each row's code in a column of ids."""
        return Ids(self.column(name, "id").flat(), len(self.vocabularies[name]))

    def vocabulary_sizes(self) -> dict[str, int]:
        """Return how many codes each column of ids has."""
        return {name: len(vocabulary) for name, vocabulary in self.vocabularies.items()}

    def numbers(self, name: str) -> Array:
        """Return each row's value in a column of numbers."""
        return self.column(name, "number").flat()

    def matches(self, where: Mapping[str, tuple[Any, ...]]) -> Array:
        """Mark the rows that have, in every column of `where`, one of its values."""
        found = np.ones(len(self), bool)
        for name, values in where.items():
            labels = pa.concat_arrays([spell(pa.array([value])) for value in values])
            found &= np.isin(self.ids(name).codes, self.vocabularies[name].lookup(labels))
        return found

    def take(self, rows: Array) -> Self:
        """Return a log of these rows, in this order."""
        mapper = in_parallel if len(rows) > PARALLEL_ROWS else map
        taken = mapper(Shuffle(rows, len(self)), self.arrays.values())
        return replace(self, arrays=dict(zip(self.arrays, taken, strict=True)))

    def head(self, count: int) -> Self:
        """Return its first rows, without a copy."""
        return replace(self, arrays={name: values[:count] for name, values in self.arrays.items()})

    def followed_by(self, later: Self) -> Self:
        """Return both logs' rows. `later` must have been read with this log's vocabularies."""
        arrays = {
            name: np.concatenate([values, later.arrays[name]])
            for name, values in self.arrays.items()
        }
        return replace(later, arrays=arrays)

    def flat(self) -> Self:
        """Return it with a value for each row in the columns of side tables too, and no links."""
        arrays = {name: own for name, own in self.arrays.items() if not name.startswith("link:")}
        for name, (link, values) in self.sides.items():
            arrays[name] = gather(values, self.arrays[link])
        return replace(self, arrays=dict(sorted(arrays.items())), sides={})

    def event_hashes(self) -> Array:
        """Hash each row's user, item and time. No label or choice of features changes it."""
        return self._hash(self.event_arrays)

    def known_hashes(self) -> Array:
        """Hash all that each row says beforehand, without what side tables add."""
        answers = self.answer_arrays
        return self._hash([name for name in self.arrays if name not in answers])

    def own_hashes(self) -> Array:
        """As `known_hashes`, without the columns that a newer side table could change."""
        left_out = set(self.answer_arrays)
        # A `flat` log has the side tables' own columns among its arrays too.
        made_of = {name: [name] for name in self.facts.in_log} | sources_of(self.data.derive)
        for name, sources in made_of.items():
            if not all(self.facts.in_log.get(source, True) for source in sources):
                left_out |= {array for array in self.arrays if array.partition(":")[2] == name}
        names = {name for name in self.arrays if name not in left_out}
        # The user and the item always count, wherever they come from.
        roles = {f"id:{self.data.user_column}", f"id:{self.data.item}"} & self.sides.keys()
        return self._hash(sorted({*names, *self.event_arrays, *roles}))

    def row_hashes(self) -> Array:
        """Hash all that each row says, label and outcomes too, without what side tables add."""
        return self._hash(list(self.arrays))

    def draws(self) -> Array:
        """Return the hashes that assign rows to folds and splits. Copies of a row share one.

        Labels cannot tell copies apart, since the assignment must not depend on them. So all rows
        with one user, item and time count as copies. A log without times has less to go by: see
        `copies`.
        """
        hashes = self.event_hashes()
        if self.data.time:
            numbers = np.zeros(len(self), np.uint64)
        elif self.data.item:
            items = self.ids(self.data.item).codes
            numbers = numbers_within_pair(
                self.users.codes, items, lambda rows: self.take(rows).known_hashes()
            )
        else:
            numbers = numbers_within(self.users.codes, self.known_hashes())
        mix_into(hashes, numbers, np.uint64(0))
        return hashes

    def tie_keys(self) -> list[Array]:
        """Return what orders the rows of one time: the id, or else a hash of user and item."""
        pairs = self._hash([name for name in self.event_arrays if name != "time"])
        if not self.data.id:
            return [pairs]
        return [self.arrays["serial"], np.where(self.row_ids > 0, self.row_ids, pairs)]

    def user_hashes(self) -> Array:
        """Return a hash of each row's user, which does not depend on the other users."""
        return gather(self.vocabularies[self.data.user_column].hashes, self.users.codes)

    def _hash(self, names: list[str]) -> Array:
        hashes = np.zeros(len(self), np.uint64)
        for name in names:
            role, _, column = name.partition(":")
            if role in ("link", "row", "serial", "place"):
                continue
            values = self.column(column, role).flat() if column else self.arrays[name]
            if role == "id":
                values = gather(self.vocabularies[column].hashes, values)
            elif values.dtype.kind == "f":
                # NaN has many bit patterns, and all blanks must hash alike.
                values = np.where(np.isnan(values), np.inf, values).astype(np.float64)
            mix_into(hashes, values.view(np.uint64), salt(name))
        return hashes


class Activity(NamedTuple):
    """What a log with times says of its users and of its end."""

    event_counts: Array
    """By the user's code."""
    latest_times: Array
    end: int
    """A time near the last one, which a few rows that are dated too late cannot move."""

    @classmethod
    def of(cls, log: Log) -> Activity:
        """Return the activity in a log."""
        users = log.users
        latest_times = np.full(users.size, np.iinfo(np.int64).min)
        np.maximum.at(latest_times, users.codes, log.when)
        rank = cls.end_rank(len(log))
        end = int(np.partition(log.when, rank)[rank])
        return cls(np.bincount(users.codes, minlength=users.size), latest_times, end)

    @staticmethod
    def end_rank(rows: int) -> int:
        """Return the place of `end` among so many sorted times."""
        return math.ceil(0.999 * (rows - 1))
