"""The log: plain arrays, one entry per row, in the order of the file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, Arrays, gather
from playhead.base.shuffle import Shuffle
from playhead.base.sorting import sort_rows
from playhead.base.work import in_parallel
from playhead.data.ids import Ids, Vocabulary, mix_into, salt, spell
from playhead.data.numbers import Type
from playhead.data.settings import Data


@dataclass
class Facts:
    """What the training file settled, so that a later row is read the same way whichever rows come with it."""

    types: dict[str, Type] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    in_log: dict[str, bool] = field(default_factory=dict)
    """Whether a column was the file's own, not a side table's."""
    classes: list[str] | None = None
    matched: dict[str, int] = field(default_factory=dict)
    """How many rows each join matched."""

    def role(self, column: str, role: str) -> str:
        """The role that a column is read in: `plain` follows the column's type."""
        return {"text": "id", "date": "date"}.get(self.types[column], "number") if role == "plain" else role


@dataclass(frozen=True)
class Column:
    """Values at the size of their table, and for a side table, each row's place in it."""

    values: Array
    link: Array | None = None
    table: str = ""

    def flat(self) -> Array:
        return self.values if self.link is None else gather(self.values, self.link)

    def at(self, rows: Array) -> Array:
        return gather(self.values, rows if self.link is None else gather(self.link, rows))


class End(NamedTuple):
    place: int
    when: int


@dataclass(frozen=True)
class Log:
    data: Data
    facts: Facts
    arrays: Arrays
    """Per row: `target`, `time`, `weight`, `row` (a hash of its id, or 0), `link:<join>`, and `<role>:<column>`."""
    sides: dict[str, tuple[str, Array]]
    """Columns of side tables, each with the name of its link."""
    vocabularies: dict[str, Vocabulary]
    outcomes: frozenset[str]
    """The target, the outcomes, and the columns made from them."""
    part_of: End | None = None
    """On a cluster, the end of the whole log. Each row then has its `place` in that, as one more array."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def target(self) -> Array:
        return self.arrays["target"]

    @property
    def weights(self) -> Array | None:
        return self.arrays.get("weight")

    @property
    def has_events(self) -> bool:
        """As against row ids and late answers alone."""
        return f"id:{self.data.user_column}" in self.arrays

    @property
    def event_arrays(self) -> list[str]:
        """Those that say who did what, when."""
        return [name for name in ("time", f"id:{self.data.user_column}", f"id:{self.data.item}") if name in self.arrays]

    @property
    def answer_arrays(self) -> list[str]:
        """Those that are known only after the event."""
        return [name for name in self.arrays if name in ("target", "weight") or name.partition(":")[2] in self.outcomes]

    @property
    def is_classification(self) -> bool:
        return self.facts.classes is not None

    @property
    def when(self) -> Array:
        """The time in nanoseconds or, where the log has none, the place in it."""
        return self.arrays["time"] if self.data.time else self.places

    @property
    def places(self) -> Array:
        return self.arrays["place"] if "place" in self.arrays else np.arange(len(self))

    @property
    def end(self) -> End:
        return self.part_of or End(len(self) - 1, int(self.when.max()))

    @property
    def users(self) -> Ids:
        return self.ids(self.data.user_column)

    def is_outcome(self, name: str | None) -> bool:
        """None stands for the target."""
        return name in (None, self.data.target) or name in self.outcomes

    def column(self, name: str, role: str) -> Column:
        array = f"{self.facts.role(name, role)}:{name}"
        if array in self.sides:
            link, values = self.sides[array]
            return Column(values, self.arrays[link], link)
        return Column(self.arrays[array])

    def ids(self, name: str) -> Ids:
        return Ids(self.column(name, "id").flat(), len(self.vocabularies[name]))

    def numbers(self, name: str) -> Array:
        return self.column(name, "number").flat()

    def matches(self, where: Mapping[str, tuple[Any, ...]]) -> Array:
        """Which rows have, in every column of `where`, one of its values."""
        found = np.ones(len(self), bool)
        for name, values in where.items():
            labels = pa.concat_arrays([spell(pa.array([value])) for value in values])
            found &= np.isin(self.ids(name).codes, self.vocabularies[name].lookup(labels))
        return found

    def take(self, rows: Array) -> Self:
        each = in_parallel if len(rows) > 50_000 else map
        taken = each(Shuffle(rows, len(self)), self.arrays.values())
        return replace(self, arrays=dict(zip(self.arrays, taken, strict=True)))

    def followed_by(self, later: Self) -> Self:
        """Both logs' rows. `later` must have been read with this log's vocabularies."""
        return replace(later, arrays={name: np.concatenate([a, later.arrays[name]]) for name, a in self.arrays.items()})

    def content(self, outcomes: bool = False) -> Array:
        """A hash of each row: of what is known beforehand, or of its target and outcomes."""
        answers = self.answer_arrays
        return self._hash(
            answers if outcomes else [name for name in [*self.arrays, *self.sides] if name not in answers]
        )

    def own_values(self) -> Array:
        """A hash of each row, without what side tables add."""
        return self._hash(list(self.arrays))

    def identity(self) -> Array:
        """A hash of each row that no other row shares. It ignores labels and, but for twins, the choice of features."""
        return numbered(self._hash(self.event_arrays), self.content())

    def user_hashes(self) -> Array:
        return gather(self.vocabularies[self.data.user_column].hashes, self.users.codes)

    def _hash(self, names: list[str]) -> Array:
        hashes = np.zeros(len(self), np.uint64)
        for name in names:
            role, _, column = name.partition(":")
            if role in ("link", "row", "place"):
                continue
            values = self.column(column, role).flat() if column else self.arrays[name]
            if role == "id":
                values = gather(self.vocabularies[column].hashes, values)
            elif values.dtype.kind == "f":
                values = np.where(np.isnan(values), np.inf, values).astype(np.float64)
            mix_into(hashes, values.view(np.uint64), salt(name))
        return hashes


def numbered(hashes: Array, ties: Array) -> Array:
    """The hashes, with equal ones made distinct by their order in `ties`."""
    order = sort_rows(hashes, ties)
    starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
    twin = np.empty(len(hashes), np.uint64)
    twin[order] = np.arange(len(hashes)) - np.repeat(starts, np.diff(starts, append=len(hashes)))
    mix_into(hashes, twin, np.uint64(0))
    return hashes
