"""Ids: one spelling for each, then one integer. Code 0 is the missing id."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, Self, override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather, kernel, with_room
from playhead.base.errors import InputError
from playhead.base.sorting import float_order, sort_rows
from playhead.data.arrow import MOST_TEXT, is_text

NO_TEXT = pa.scalar(None, pa.string())
MOST_DIGITS = 18
"""What a 64-bit integer always holds."""
DAY = r"(\d{4}-\d\d-\d\d)"
INSTANT = rf"^{DAY}[ T](\d\d:\d\d:\d\d)(\.\d*[1-9])?\.?0*(Z|\+00:?00| UTC)?$"
"""Its groups are the day, the time of day, and the fraction of a second without its last zeros."""
SEPARATOR = "\x1f"
"""It stands between the parts of an id that is made of several columns."""
FNV_OFFSET = 0xCBF29CE484222325
FNV_PRIME = 0x100000001B3


class TooMuchText(InputError):
    """A column's distinct texts do not fit in one Arrow array."""


@dataclass(frozen=True)
class Ids:
    """A code for each row, all below `size`."""

    codes: Array
    size: int
    name: str = ""
    """The column or the key that they stand for, by which a statistic's state is known."""


def distinct(values: pa.Array) -> tuple[Array, pa.Array]:
    """Return each cell's place among the column's distinct values, and those values.

    Slow work is then done on the distinct values alone.
    """
    if pa.types.is_signed_integer(values.type) and len(values) > 10_000 and not values.null_count:
        integers = values.to_numpy()
        low = int(integers.min())
        span = int(integers.max()) - low + 1
        if span <= 2 * len(values):
            table = np.zeros(span, np.int32)
            places = np.empty(len(values), np.int32)
            places, found = _number_in_range(integers, low, table, places)
            return places, pa.array(found + low)
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


@kernel
def _number_in_range(integers: Array, low: int, table: Array, places: Array) -> tuple[Array, Array]:
    """Number integers that lie close together, by a table with an entry for each: no hashing."""
    for value in integers:
        table[value - low] = 1
    found = np.flatnonzero(table)
    table[found] = np.arange(len(found))
    for i, value in enumerate(integers):
        places[i] = table[value - low]
    return places, found


def spell(values: pa.Array) -> pa.Array:
    """Return the one text of each id.

    7, 7.0 and "7" are all "7", while "007" stays. None, NaN and "" are null. An instant is spelt
    in UTC, to its last digit that is not 0, so midnight is its date alone.
    """
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    text = as_text(values)
    if pa.types.is_integer(values.type) or not pc.any(pc.match_substring(text, ":")).as_py():
        return text
    text = pc.replace_substring_regex(text, INSTANT, r"\1 \2\3")
    return pc.replace_substring_regex(text, f"^{DAY} 00:00:00$", r"\1")


def as_text(values: pa.Array) -> pa.Array:
    """Return trimmed text, with one spelling for whole numbers and booleans, and null blanks."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_floating(values.type):
        return _floats_as_text(values)
    if values.nbytes > MOST_TEXT and is_text(values.type):
        raise TooMuchText(
            "a column has over 2 GiB of different texts, the limit for ids. "
            "Shorten them, or hash them."
        )
    text = pc.utf8_trim_whitespace(normalised(values.cast(pa.string()), "NFC"))
    if pc.any(pc.match_substring(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(0|-?[1-9]\d*)\.0+$", r"\1")
    is_boolean = pc.is_in(text, pa.array(["True", "TRUE", "False", "FALSE"]))
    text = pc.if_else(is_boolean, pc.ascii_lower(text), text)
    return pc.if_else(pc.equal(text, ""), NO_TEXT, text)


def _floats_as_text(values: pa.Array) -> pa.Array:
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64))
    text = pc.if_else(is_whole, integers.cast(pa.string()), values.cast(pa.string()))
    return pc.if_else(np.isnan(numbers), NO_TEXT, text)


def normalised(texts: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """Return texts with one encoding for what looks the same: accents, and no-break spaces."""
    if pc.all(pc.string_is_ascii(texts)).as_py() is not False:  # it is None if all are null
        return texts

    def normalise(text: str) -> str:
        return unicodedata.normalize(form, text).replace("\xa0", " ")

    return pa.array([normalise(text) if text else text for text in texts.to_pylist()])


def spell_rows(columns: Sequence[pa.Array], strict: bool = False) -> tuple[Array, pa.Array]:
    """As `distinct`, with the values spelt, and with several columns as one id.

    With `strict`, a blank in any of the columns makes the whole id missing.
    """
    places, values = distinct(columns[0])
    labels = spell(values)
    null_handling = "emit_null" if strict else "replace"
    for column in columns[1:]:
        next_places, next_labels = spell_rows([column])
        # A pair of places is numbered as one integer, and taken apart again once it is distinct.
        places, pairs = distinct(pa.array(places.astype(np.int64) * len(next_labels) + next_places))
        left, right = np.divmod(pairs.to_numpy(), max(len(next_labels), 1))
        labels = pc.binary_join_element_wise(
            labels.take(left), next_labels.take(right), SEPARATOR, null_handling=null_handling
        )
    return places, labels


class Vocabulary:
    """The ids of a column. The training file's come first: numbers in order, and then texts."""

    def __init__(self, labels: pa.Array, known: int) -> None:
        """Codes below `known` were in the training file. Later rows add codes above it."""
        self._labels = labels
        self.known = known

    @classmethod
    def of(cls, places: Array, labels: pa.Array) -> tuple[Array, Self]:
        """Return the codes of cells, and a vocabulary, from what `spell_rows` gives."""
        present = np.flatnonzero(labels.is_valid().to_numpy(zero_copy_only=False))
        order = present[_sort_order(labels.drop_null())]
        ordered = labels.take(order)
        # Distinct values, such as "7" and "7.0", may have been given the same spelling.
        is_new = np.ones(len(order), bool)
        is_new[1:] = pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False)
        codes = np.zeros(len(labels), np.int32)
        codes[order] = np.cumsum(is_new)
        by_code = pa.concat_arrays([pa.nulls(1, pa.string()), ordered.filter(is_new)])
        return gather(codes, places), cls(by_code, len(by_code))

    @property
    def labels(self) -> pa.Array:
        """The text of each code."""
        return self._labels

    def __len__(self) -> int:
        return len(self._labels)

    def texts(self, codes: Array) -> list[str | None]:
        """Return the text of each of these codes, or None for the missing id."""
        return self._labels.take(codes).to_pylist()

    def labels_of(self, codes: Array) -> pa.Array:
        """As `texts`, in the form that `lookup` takes."""
        return self._labels.take(codes)

    def lookup(self, labels: pa.Array) -> Array:
        """Return the code of each label, or -1."""
        if len(labels) * 16 > len(self):
            return pc.index_in(labels, self._labels).fill_null(-1).to_numpy()
        # For a few labels it is faster to hash those, and pass over the vocabulary once.
        candidates = np.flatnonzero(pc.is_in(self._labels, labels).to_numpy(zero_copy_only=False))
        places = pc.index_in(labels, self._labels.take(candidates)).fill_null(-1).to_numpy()
        return np.append(candidates, -1).astype(np.int32)[places]

    def encode(self, places: Array, labels: pa.Array) -> tuple[Array, Vocabulary]:
        """Return the codes of cells, and the vocabulary grown by the ids that it lacked."""
        codes = self.lookup(labels)
        if (codes >= 0).all():
            return gather(codes, places), self
        return self.grown(pc.unique(labels.filter(codes < 0))).encode(places, labels)

    def grown(self, labels: pa.Array) -> Vocabulary:
        """Return the vocabulary with these new ids at its end."""
        return Vocabulary(pa.concat_arrays([self._labels, labels]), self.known)

    @cached_property
    def hashes(self) -> Array:
        """A hash of each id's text: unlike its code, it does not depend on the other ids."""
        return hash_texts(self._labels)

    def closed(self) -> Vocabulary:
        """Return the ids that it has now, in a vocabulary that never changes."""
        return Vocabulary(self.labels, self.known)

    def names(self, codes: Array) -> list[str]:
        """Return ids as people read them."""
        return [(text or "missing").replace(SEPARATOR, ",") for text in self.texts(codes)]

    def has_tags_at_spaces(self) -> bool:
        """Return whether nothing but spaces could separate the tags in these ids."""
        labels = self.labels[: self.known] if self.known else self.labels
        return not pc.any(pc.match_substring_regex(labels, r"[,;|]|^\[")).as_py()

    def tags(self, codes: Array, at_spaces: bool = False) -> list[list[str]]:
        """Split ids into tags: `a|b`, `a, b`, `a;b`, `['a', 'b']` or, `at_spaces`, `a b`."""
        separator = r"[,;|\s]" if at_spaces else "[,;|]"
        return [_split_tags(text or "", separator) for text in self.texts(codes)]


def _split_tags(text: str, separator: str) -> list[str]:
    tags = {part.strip(" '\"") for part in re.split(separator, text.strip("[]{}()"))}
    return sorted(tags - {""})


class OpenVocabulary(Vocabulary):
    """A vocabulary that finds a few ids, and grows in place, equally fast at any size."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary.labels, vocabulary.known)
        self._texts = vocabulary.labels.to_pylist()
        self.hashes = vocabulary.hashes
        # In reverse, so that a text that is there twice gets its first code.
        codes = reversed(range(len(self._texts)))
        self._codes = dict(zip(reversed(self._texts), codes, strict=True))

    @property
    @override
    def labels(self) -> pa.Array:
        return pa.array(self._texts, pa.string())

    @override
    def __len__(self) -> int:
        return len(self._texts)

    @override
    def texts(self, codes: Array) -> list[str | None]:
        return [self._texts[code] for code in codes.tolist()]

    @override
    def labels_of(self, codes: Array) -> pa.Array:
        return pa.array(self.texts(codes), pa.string())

    @override
    def lookup(self, labels: pa.Array) -> Array:
        return np.array([self._codes.get(text, -1) for text in labels.to_pylist()], np.int32)

    @override
    def grown(self, labels: pa.Array) -> Vocabulary:
        self.hashes = with_room(self.hashes, len(self) + len(labels))
        self.hashes[len(self) : len(self) + len(labels)] = hash_texts(labels)
        for text in labels.to_pylist():
            self._codes[text] = len(self)
            self._texts.append(text)
        return self

    def forget(self, size: int) -> None:
        """Take back the codes from `size` on."""
        while len(self._texts) > size:
            del self._codes[self._texts.pop()]


def _sort_order(texts: pa.Array) -> Array:
    """Return the order that has numbers by their value, and then texts by their bytes."""
    is_number = pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$")
    numbers = pc.if_else(is_number, texts, NO_TEXT).cast(pa.float64()).fill_null(np.nan)
    by_value = float_order(numbers.to_numpy() + 0.0)  # adding 0.0 turns −0.0 into 0.0
    # The first 16 bytes mostly settle the order, and integers sort faster than texts.
    keys = [by_value, *_prefixes(*_bytes_of(texts))]
    order = sort_rows(*keys)
    is_tied = np.all([np.diff(gather(key, order)) == 0 for key in keys], axis=0)
    if not is_tied.any():
        return order
    table = pa.table({"number": by_value[order], "text": texts.take(order)})
    return order[pc.sort_indices(table, [("number", "ascending"), ("text", "ascending")])]


@kernel
def _prefixes(offsets: Array, data: Array) -> Array:
    """Return two integers for each text, which sort as its first 16 bytes do."""
    # With the sign bit flipped, signed integers sort as unsigned ones would.
    prefixes = np.full((2, len(offsets) - 1), np.iinfo(np.int64).min)
    for i in range(prefixes.shape[1]):
        for j in range(min(16, offsets[i + 1] - offsets[i])):
            shift = 56 - 8 * (j % 8)
            prefixes[j // 8, i] ^= np.int64(data[offsets[i] + j]) << shift
    return prefixes


def _bytes_of(texts: pa.Array) -> tuple[Array, Array]:
    """Return where each text begins, and all their bytes."""
    texts = pa.concat_arrays([texts.fill_null("")])  # a copy, whose buffers begin at its first text
    _, offsets, data = texts.buffers()
    return np.frombuffer(offsets, np.int32, len(texts) + 1), np.frombuffer(data or b"", np.uint8)


def hash_texts(texts: pa.Array) -> Array:
    """Return the 64-bit FNV-1a hash of each text."""
    return _hash_texts(*_bytes_of(texts))


@kernel
def _hash_texts(offsets: Array, data: Array) -> Array:
    hashes = np.full(len(offsets) - 1, FNV_OFFSET, np.uint64)
    for i in range(len(hashes)):
        for j in range(offsets[i], offsets[i + 1]):
            hashes[i] = (hashes[i] ^ np.uint64(data[j])) * np.uint64(FNV_PRIME)
    return hashes


def serial_numbers(texts: pa.Array) -> Array:
    """Return the number that ends each id, such as 17 in `order-17`, or else 0."""
    return _serial_numbers(*_bytes_of(texts))


@kernel
def _serial_numbers(offsets: Array, data: Array) -> Array:
    numbers = np.zeros(len(offsets) - 1, np.int64)
    for i in range(len(numbers)):
        end = offsets[i + 1]
        for digits in range(min(end - offsets[i], MOST_DIGITS)):
            digit = np.int64(data[end - 1 - digits]) - ord("0")
            if not 0 <= digit <= 9:
                break
            numbers[i] += digit * 10**digits
    return numbers


@kernel
def mix_into(hashes: Array, values: Array, salt: np.uint64) -> None:
    """Add a scrambled value to each hash. The scrambling is the finaliser of SplitMix64.

    A sum does not depend on the order in which columns are mixed in.
    """
    for i in range(len(hashes)):
        x = values[i] + salt
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[i] += x ^ (x >> np.uint64(31))


@cache
def salt(purpose: str) -> np.uint64:
    """Return a constant for `mix_into`, which differs from one purpose to another."""
    return hash_texts(pa.array([purpose]))[0]


def uniform(hashes: Array, purpose: str) -> Array:
    """Return a number in [0, 1) for each hash, independent from one purpose to another."""
    mixed = np.zeros(len(hashes), np.uint64)
    mix_into(mixed, hashes, salt(purpose))
    return (mixed >> np.uint64(11)) / 2.0**53  # a float64 holds 53 bits
