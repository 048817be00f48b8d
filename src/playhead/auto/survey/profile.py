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
from playhead.data.tags import words_in
from playhead.data.times import find_format, to_seconds

Kind = Literal["id", "number", "date", "tags", "constant"]

TWIN_ENTROPY_RATIO = 1.05
"""Together, twin columns have at most this multiple of the entropy of either."""
STRAY_SHARE = 0.05
"""A key determines a column if under this share of the disagreements expected by chance occur."""
FEWEST_ROW_NUMBERS = 30
EPOCH_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)

ID_WORDS = "id|ids|uid|key|code|type|category|sku|zip"
MEASURE_WORDS = (
    "age|amount|bytes|count|days|duration|height|length|ms|num|price|score|seconds|size|total"
    "|width|year"
)
TIME_WORDS = "at|created|date|datetime|day|dt|epoch|time|timestamp|ts|when"
TAG_WORDS = "tags?|genres|labels|seq"
ROW_NUMBER_NAMES = r"unnamed:_\d+|_*index(_level_\d)?_*|level_\d|idx|row_?(id|no|num|number)?"


def words_of(name: str) -> list[str]:
    """Return the words of a name in snake case or camel case, in small letters."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", _without_table(name))
    return [word.lower() for word in words]


def named(name: str, words: str) -> bool:
    """Return whether one of the `|`-separated words is among the words of the name."""
    return any(re.fullmatch(words, word) for word in words_of(name))


def is_called(name: str, words: str) -> bool:
    """Return whether the whole name is one of the `|`-separated words.

    It may also end in a word like `id`, as `user_id` and `UserKey` do.
    """
    pattern = f"({words})_?(id|key|name|no|number|code)?"
    return bool(re.fullmatch(pattern, loose(_without_table(name))))


def _without_table(name: str) -> str:
    return name.rpartition(".")[2]


@dataclass(frozen=True, eq=False)
class Profile:
    """A column's kind, its distinct values, and which of them each row has."""

    name: str
    kind: Kind
    codes: Array
    """Each row's place in `values`. The code 0 is a blank."""
    values: Vocabulary
    numbers: Array
    """The number or the instant, in seconds, of each code. NaN where it is neither."""
    is_text: bool
    is_dirty: bool
    """Whether it holds numbers, some of which cannot be read."""

    @classmethod
    def of(cls, cells: Cells, decimal: str | None = None) -> Self:
        """Profile a column. `decimal` is the decimal mark of its numbers, if that is known."""
        codes, values = _encode(cells)
        cell_type = type_of(cells, decimal)
        numbers, is_unreadable = parse(values.labels, decimal)
        numbers = numbers.copy()
        has_unreadable = bool(is_unreadable.any())
        is_id = cell_type == "text" or (cell_type == "integer" and named(cells.name, ID_WORDS))

        kind: Kind = "id" if is_id else "number"
        if _is_constant(codes, values):
            kind = "constant"
        elif _are_tags(cells, values, cell_type):
            kind = "tags"
        elif cell_type == "date" or (not is_id and _could_be_dates(cells.name, numbers, codes)):
            try:
                numbers[codes] = to_seconds(cells, find_format(cells))
                kind = "date"
            except InputError:
                if cell_type == "date":  # still dates, which need a pattern from the user
                    numbers.fill(np.nan)
                    kind = "date"
        elif cell_type == "dirty" and has_unreadable:
            kind = "id"

        # Without `decimal`, a cell like `1,204` has the type of a number and yet cannot be read.
        is_dirty = cell_type == "dirty" or (kind == "number" and has_unreadable)
        is_text = cell_type in ("text", "dirty")
        return cls(cells.name, kind, codes, values, numbers, is_text, is_dirty)

    @property
    def distinct(self) -> int:
        """The number of distinct values, the blank aside."""
        return len(self.values) - 1

    @property
    def is_unique(self) -> bool:
        """Whether nearly every row has a value of its own."""
        return self.distinct > 0.98 * len(self.codes)

    @property
    def is_row_number_by_name(self) -> bool:
        """Whether it has a name that pandas or a database gives to the numbers of rows."""
        return bool(re.fullmatch(ROW_NUMBER_NAMES, loose(self.name)))

    @cached_property
    def counts_up(self) -> bool:
        """Whether it mostly steps by 1 from row to row, as the index of one frame or more does."""
        if self.kind not in ("number", "id") or self.is_text or self.distinct < FEWEST_ROW_NUMBERS:
            return False
        steps = np.diff(self.numbers_by_row())
        return bool(max(np.mean(steps == 1), np.mean(steps == -1)) > 0.9)

    @cached_property
    def is_row_number(self) -> bool:
        """Whether it numbers the rows, even if they have been dropped or shuffled since."""
        if self.kind != "number" or not self.is_whole or self.distinct < FEWEST_ROW_NUMBERS:
            return False
        if self.counts_up or self.is_row_number_by_name:
            return True
        # Measured whole numbers that lie this close together would repeat.
        is_dense = np.ptp(self.numbers[1:]) < 10 * self.distinct
        return self.is_unique and bool(is_dense or is_sorted(self.numbers_by_row()))

    @cached_property
    def is_free_text(self) -> bool:
        """Whether its values have several words, which recur from one value to another."""
        if self.kind != "id" or not self.is_text:
            return False
        texts = self.values.texts(np.arange(1, len(self.values), len(self.values) // 2000 + 1))
        words = [word for text in texts if " " in str(text) for word in words_in(text)]
        return len(words) > max(2 * len(texts), 1.5 * len(set(words)))

    @property
    def is_flag(self) -> bool:
        """Whether it holds no numbers but 0 and 1."""
        return self.kind == "number" and set(self.numbers[~np.isnan(self.numbers)]) <= {0, 1}

    @property
    def is_whole(self) -> bool:
        """Whether it holds texts or whole numbers, as an id does."""
        return self.kind != "date" and (self.is_text or not self._has_fractions)

    @property
    def _has_fractions(self) -> bool:
        return bool((self.numbers % 1 > 0).any())

    @property
    def is_category(self) -> bool:
        """Whether it is an id, or holds whole numbers that repeat and are not named as measures."""
        if self.kind == "id":
            return True
        if self.kind != "number" or self._has_fractions or named(self.name, MEASURE_WORDS):
            return False
        return self.distinct <= max(10, len(self.codes) / 5)

    @cached_property
    def entropy(self) -> float:
        """The entropy of its values, in bits."""
        return _entropy(self.codes)

    def numbers_by_row(self) -> Array:
        """Return each row's number or instant, or NaN."""
        return self.numbers[self.codes]

    def is_twin_of(self, other: Self) -> bool:
        """Return whether the two columns together say little more than either does."""
        most_entropy = TWIN_ENTROPY_RATIO * min(self.entropy, other.entropy)
        if max(self.entropy, other.entropy) > most_entropy:
            return False
        pairs = self.codes * np.int64(len(other.values)) + other.codes
        pair_codes, _ = distinct(pa.array(pairs))
        return _entropy(pair_codes) <= most_entropy


def _encode(cells: Cells) -> tuple[Array, Vocabulary]:
    """Return each row's code, and the values that the codes stand for, with the blank first."""
    places, spellings = spell_rows([cells.values])
    encoded = pc.dictionary_encode(spellings)  # different cells, like 7 and 7.0, may be spelt alike
    values = Vocabulary(pa.concat_arrays([pa.nulls(1, pa.string()), encoded.dictionary]), known=0)
    code_of_place = encoded.indices.fill_null(-1).to_numpy() + np.int32(1)
    return gather(code_of_place, places), values


def _is_constant(codes: Array, values: Vocabulary) -> bool:
    """Return whether all rows are alike. A blank differs from any value."""
    has_blanks = not codes.all()
    values_in_use = len(values) if has_blanks else len(values) - 1
    return values_in_use < 2


def _are_tags(cells: Cells, values: Vocabulary, cell_type: str) -> bool:
    """Return whether the cells split into several parts, which recur from one cell to another."""
    is_named_so = pa.types.is_string(cells.values.type) and named(cells.name, TAG_WORDS)
    if cell_type != "text" and not is_named_so:
        return False
    sampled_codes = np.arange(1, min(len(values), 5000))
    splits_at_spaces = is_named_so and values.has_tags_at_spaces()
    tag_lists = values.tags(sampled_codes, splits_at_spaces)
    tag_count = sum(len(tags) for tags in tag_lists)
    distinct_tags = len({tag for tags in tag_lists for tag in tags})
    fewest_uses = 1.5 if is_named_so else 2.5
    return tag_count > 1.2 * len(tag_lists) and tag_count > fewest_uses * distinct_tags


def _could_be_dates(name: str, numbers: Array, codes: Array) -> bool:
    """Return whether the name speaks of time, and the numbers are epochs or like 20161130."""
    stride = len(codes) // 999 + 1
    sample = numbers[codes[::stride]]
    sample = sample[~np.isnan(sample)]
    typical = np.median(sample) if len(sample) else 0
    is_epoch = any(1e8 < typical / unit < 4.1e9 for unit in EPOCH_UNITS_PER_SECOND)  # 1973 to 2100
    is_compact_date = 18000101 <= typical < 22000101
    return named(name, TIME_WORDS) and (is_epoch or is_compact_date)


def _entropy(codes: Array) -> float:
    shares = np.bincount(codes) / len(codes)
    shares = shares[shares > 0]
    return float(-(shares * np.log2(shares)).sum())


def determines(keys: Array, codes: Array) -> bool:
    """Return whether rows with the same key nearly always have the same code, and not by chance."""
    last_codes, code_counts = _last_codes_and_counts(keys, codes)
    repeated_rows = len(keys) - np.count_nonzero(last_codes >= 0)
    stray_limit = STRAY_SHARE * chance_of_differing(code_counts) * repeated_rows
    return _has_fewer_strays(keys, codes, last_codes, stray_limit)


@kernel
def _last_codes_and_counts(keys: Array, codes: Array) -> tuple[Array, Array]:
    """Return the code of each key's last row, or -1, and each code's number of rows."""
    last_codes = np.full(keys.max() + 1, -1, np.int32)
    code_counts = np.zeros(codes.max() + 1, np.int64)
    for row in range(len(keys)):
        last_codes[keys[row]] = codes[row]
        code_counts[codes[row]] += 1
    return last_codes, code_counts


@kernel
def _has_fewer_strays(keys: Array, codes: Array, last_codes: Array, limit: float) -> bool:
    """Return whether fewer than `limit` rows differ from the last row of their key."""
    strays = 0
    for row in range(len(keys)):
        strays += last_codes[keys[row]] != codes[row]
        if strays >= limit:
            return False
    return True
