"""What a column holds, judged from its name and its cells."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, chance_of_differing, gather, kernel
from playhead.base.errors import InputError
from playhead.data.ids import Vocabulary, distinct, spell_rows
from playhead.data.numbers import parse, type_of
from playhead.data.order import is_sorted
from playhead.data.tables import Cells, loose
from playhead.data.times import find_format, to_seconds

Kind = Literal["id", "number", "date", "tags", "constant"]

TWINS = 1.05
FEWEST_ROW_NUMBERS = 30
ID_WORDS = "id|ids|uid|key|code|type|category|sku|zip"
MEASURE_WORDS = "age|amount|bytes|count|days|duration|height|length|ms|num|price|score|seconds|size|total|width|year"
TIME_WORDS = "at|created|date|datetime|day|dt|epoch|time|timestamp|ts|when"


def words_of(name: str) -> list[str]:
    """Of a name in snake case or camel case, in small letters."""
    return [
        word.lower()
        for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(".")[2])
    ]


def named(name: str, words: str) -> bool:
    """Whether one of the `|`-separated words is a word of the name."""
    return any(re.fullmatch(words, word) for word in words_of(name))


def is_called(name: str, words: str) -> bool:
    """Whether the name is one of the `|`-separated words, or one of them and a word like `id`."""
    return bool(
        re.fullmatch(f"({words})_?(id|key|name|no|number|code)?", loose(name.rpartition(".")[2]))
    )


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    kind: Kind
    codes: Array
    """For each row of the column's own table."""
    values: Vocabulary
    numbers: Array
    """The number or the instant, in seconds, of each code. NaN where it is neither."""
    is_text: bool
    is_dirty: bool
    """Numbers, some of which cannot be read."""

    @classmethod
    def of(cls, cells: Cells, decimal: str | None = None) -> Self:
        places, labels = spell_rows([cells.values])
        found = pc.dictionary_encode(labels)
        values = Vocabulary(pa.concat_arrays([pa.nulls(1, pa.string()), found.dictionary]), 0)
        codes = gather(found.indices.fill_null(-1).to_numpy() + np.int32(1), places)
        written = type_of(cells, decimal)
        numbers, is_unread = parse(values.labels, decimal)
        numbers = numbers.copy()
        kind: Kind = (
            "id"
            if written == "text" or (written == "integer" and named(cells.name, ID_WORDS))
            else "number"
        )
        if len(values) - codes.all() < 2:
            kind = "constant"
        elif _are_tags(cells, values, written):
            kind = "tags"
        elif written == "date" or (
            kind == "number"
            and _could_be_dates(cells.name, numbers[codes[:: len(codes) // 999 + 1]])
        ):
            try:
                numbers[codes] = to_seconds(cells, find_format(cells))
                kind = "date"
            except InputError:
                numbers, kind = (numbers * np.nan, "date") if written == "date" else (numbers, kind)
        elif written == "dirty" and is_unread.any():
            kind = "id"
        is_dirty = written == "dirty" or (
            kind == "number" and bool(is_unread.any())
        )  # as `1,204` is, without `decimal`
        return cls(cells.name, kind, codes, values, numbers, written in ("text", "dirty"), is_dirty)

    @property
    def distinct(self) -> int:
        return len(self.values) - 1

    @property
    def is_unique(self) -> bool:
        return self.distinct > 0.98 * len(self.codes)

    @property
    def is_row_number_by_name(self) -> bool:
        return bool(
            re.fullmatch(
                r"unnamed:_\d+|_*index(_level_\d)?_*|level_\d|idx|row_?(id|no|num|number)?",
                loose(self.name),
            )
        )

    @cached_property
    def counts_up(self) -> bool:
        """Whether it mostly steps by 1 from row to row, as the index of a frame, or of several frames, does."""
        if self.kind not in ("number", "id") or self.is_text or self.distinct < FEWEST_ROW_NUMBERS:
            return False
        steps = np.diff(self.numbers[self.codes])
        return bool(max(np.mean(steps == 1), np.mean(steps == -1)) > 0.9)

    @cached_property
    def is_row_number(self) -> bool:
        """By any name. Rows may have been dropped or shuffled since they were numbered."""
        if self.kind != "number" or not self.is_whole or self.distinct < FEWEST_ROW_NUMBERS:
            return False
        if self.counts_up or self.is_row_number_by_name:
            return True
        # Measured whole numbers that lie this close together would repeat.
        is_dense = np.ptp(self.numbers[1:]) < 10 * self.distinct
        return self.is_unique and bool(is_dense or is_sorted(self.numbers[self.codes]))

    @property
    def is_flag(self) -> bool:
        return self.kind == "number" and set(self.numbers[~np.isnan(self.numbers)]) <= {0, 1}

    @property
    def is_whole(self) -> bool:
        return self.kind != "date" and (self.is_text or not (self.numbers % 1 > 0).any())

    @property
    def is_category(self) -> bool:
        """Whether it could be an id. Whole numbers that repeat could, unless their name says that they measure."""
        whole = (
            self.kind == "number"
            and not (self.numbers % 1 > 0).any()
            and not named(self.name, MEASURE_WORDS)
        )
        return self.kind == "id" or (whole and self.distinct <= max(10, len(self.codes) / 5))

    @cached_property
    def entropy(self) -> float:
        return _entropy(self.codes)

    def is_twin_of(self, other: Self) -> bool:
        """Whether the two columns together say little more than either does."""
        least = min(self.entropy, other.entropy)
        if max(self.entropy, other.entropy) > TWINS * least:
            return False
        return (
            _entropy(distinct(pa.array(self.codes * np.int64(len(other.values)) + other.codes))[0])
            <= TWINS * least
        )


def _entropy(codes: Array) -> float:
    """In bits."""
    shares = np.bincount(codes) / len(codes)
    return float(-(shares[shares > 0] * np.log2(shares[shares > 0])).sum())


def determines(a: Array, b: Array) -> bool:
    """Whether rows that agree on the codes `a` nearly always agree on `b`, and not by chance."""
    last, counts = _last_and_counts(a, b)
    repeats = len(a) - np.count_nonzero(last >= 0)
    return _has_fewer_strays(a, b, last, 0.05 * chance_of_differing(counts) * repeats)


@kernel
def _last_and_counts(a: Array, b: Array) -> tuple[Array, Array]:
    """For each code of `a`, the `b` of its last row or -1; and for each code of `b`, its number of rows."""
    last = np.full(a.max() + 1, -1, np.int32)
    counts = np.zeros(b.max() + 1, np.int64)
    for row in range(len(a)):
        last[a[row]] = b[row]
        counts[b[row]] += 1
    return last, counts


@kernel
def _has_fewer_strays(a: Array, b: Array, last: Array, allowed: float) -> bool:
    strays = 0
    for row in range(len(a)):
        strays += last[a[row]] != b[row]
        if strays >= allowed:
            return False
    return True


def _are_tags(cells: Cells, values: Vocabulary, written: str) -> bool:
    is_named_so = pa.types.is_string(cells.values.type) and named(
        cells.name, "tags?|genres|labels|seq"
    )
    if written != "text" and not is_named_so:
        return False
    lists = values.tags(
        np.arange(1, min(len(values), 5000)), is_named_so and values.has_tags_at_spaces()
    )
    count = sum(map(len, lists))
    distinct_tags = len({tag for tags in lists for tag in tags})
    return count > 1.2 * len(lists) and count > (1.5 if is_named_so else 2.5) * distinct_tags


def _could_be_dates(name: str, sample: Array) -> bool:
    """Numbers like 20161130, or epochs between 1973 and 2100 under a name that speaks of time."""
    sample = sample[~np.isnan(sample)]
    typical = np.median(sample) if len(sample) else 0
    is_epoch = any(1e8 < typical / 1000**unit < 4.1e9 for unit in range(4))
    return named(name, TIME_WORDS) and (is_epoch or 18000101 <= typical < 22000101)
