"""Ids: one spelling for each, then one integer. Code 0 is the missing id."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, Self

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


class TooMuchText(InputError):
    pass


@dataclass(frozen=True)
class Ids:
    """A code for each row, all below `size`."""

    codes: Array
    size: int
    name: str = ""
    """The column or the key that they stand for, by which a statistic's state is known."""


def distinct(values: pa.Array) -> tuple[Array, pa.Array]:
    """Each cell's place among the column's distinct values, and those. Slow work is done on them alone."""
    if pa.types.is_signed_integer(values.type) and len(values) > 10_000 and not values.null_count:
        integers = values.to_numpy()
        if (span := int(integers.max()) - (low := int(integers.min())) + 1) <= 2 * len(values):
            places, found = _number_in_range(
                integers, low, np.zeros(span, np.int32), np.empty(len(values), np.int32)
            )
            return places, pa.array(found + low)
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


@kernel
def _number_in_range(integers: Array, low: int, table: Array, places: Array) -> tuple[Array, Array]:
    """Integers that lie close together need no hashing."""
    for value in integers:
        table[value - low] = 1
    found = np.flatnonzero(table)
    table[found] = np.arange(len(found))
    for i, value in enumerate(integers):
        places[i] = table[value - low]
    return places, found


def spell(values: pa.Array) -> pa.Array:
    """The one text of each id: 7, 7.0 and "7" are "7"; "007" stays; None, NaN and "" are null.

    An instant is spelt in UTC, to its last digit that is not 0, so midnight is its date alone.
    """
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    text = as_text(values)
    if pa.types.is_integer(values.type) or not pc.any(pc.match_substring(text, ":")).as_py():
        return text
    text = pc.replace_substring_regex(
        text, rf"^{DAY}[ T](\d\d:\d\d:\d\d)(\.\d*[1-9])?\.?0*(Z|\+00:?00| UTC)?$", r"\1 \2\3"
    )
    return pc.replace_substring_regex(text, f"^{DAY} 00:00:00$", r"\1")


def as_text(values: pa.Array) -> pa.Array:
    """Trimmed text, in which whole numbers and booleans have one spelling each, and blanks are null."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_floating(values.type):
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(
            np.isnan(numbers), NO_TEXT, pc.if_else(whole, integers, values.cast(pa.string()))
        )
    if values.nbytes > MOST_TEXT and is_text(values.type):
        raise TooMuchText(
            "a column has over 2 GiB of different texts, the limit for ids. Shorten them, or hash them."
        )
    text = pc.utf8_trim_whitespace(normalised(values.cast(pa.string()), "NFC"))
    if pc.any(pc.match_substring(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(0|-?[1-9]\d*)\.0+$", r"\1")
    is_boolean = pc.is_in(text, pa.array(["True", "TRUE", "False", "FALSE"]))
    return pc.if_else(
        pc.equal(text, ""), NO_TEXT, pc.if_else(is_boolean, pc.ascii_lower(text), text)
    )


def normalised(texts: pa.Array, form: Literal["NFC", "NFKC"]) -> pa.Array:
    """With one encoding for what looks the same: accents, and spaces that do not break."""
    if pc.all(pc.string_is_ascii(texts)).as_py() is not False:
        return texts
    return pa.array(
        [
            text and unicodedata.normalize(form, text).replace("\xa0", " ")
            for text in texts.to_pylist()
        ]
    )


def spell_rows(columns: Sequence[pa.Array], strict: bool = False) -> tuple[Array, pa.Array]:
    """As `distinct`, with the values spelt, and several columns as one id. With `strict`, any gap makes it missing."""
    places, values = distinct(columns[0])
    labels = spell(values)
    for column in columns[1:]:
        more_places, more = spell_rows([column])
        places, pairs = distinct(pa.array(places.astype(np.int64) * len(more) + more_places))
        left, right = np.divmod(pairs.to_numpy(), max(len(more), 1))
        gaps = "emit_null" if strict else "replace"
        labels = pc.binary_join_element_wise(
            labels.take(left), more.take(right), "\x1f", null_handling=gaps
        )
    return places, labels


class Vocabulary:
    """The ids of a column. Those of the training file come first, numbers in order and then texts."""

    def __init__(self, labels: pa.Array, known: int) -> None:
        """Codes below `known` were in the training file. Later rows add codes above it."""
        self._labels = labels
        self.known = known

    @classmethod
    def of(cls, places: Array, labels: pa.Array) -> tuple[Array, Self]:
        """The codes of the cells, and the vocabulary of their labels."""
        known = np.flatnonzero(labels.is_valid().to_numpy(zero_copy_only=False))
        order = known[_in_order(labels.drop_null())]
        ordered = labels.take(order)
        codes = np.zeros(len(labels), np.int32)
        is_new = np.append(
            True, pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False)
        )[: len(order)]
        codes[order] = np.cumsum(is_new)
        found = pa.concat_arrays([pa.nulls(1, pa.string()), ordered.filter(is_new)])
        return gather(codes, places), cls(found, len(found))

    @property
    def labels(self) -> pa.Array:
        return self._labels

    def __len__(self) -> int:
        return len(self._labels)

    def texts(self, codes: Array) -> list[str | None]:
        return self._labels.take(codes).to_pylist()

    def lookup(self, labels: pa.Array) -> Array:
        """Return the code of each label, or -1."""
        if len(labels) * 16 > len(self):
            return pc.index_in(labels, self._labels).fill_null(-1).to_numpy()
        # For a few labels it is faster to hash those, and pass over the vocabulary once.
        candidates = np.flatnonzero(pc.is_in(self._labels, labels).to_numpy(zero_copy_only=False))
        places = pc.index_in(labels, self._labels.take(candidates)).fill_null(-1).to_numpy()
        return np.append(candidates, -1).astype(np.int32)[places]

    def encode(self, places: Array, labels: pa.Array) -> tuple[Array, Vocabulary]:
        """The codes of the cells, and the vocabulary grown by the ids that it lacked."""
        codes = self.lookup(labels)
        if (codes >= 0).all():
            return gather(codes, places), self
        return self.grown(pc.unique(labels.filter(codes < 0))).encode(places, labels)

    def grown(self, labels: pa.Array) -> Vocabulary:
        return Vocabulary(pa.concat_arrays([self._labels, labels]), self.known)

    @cached_property
    def hashes(self) -> Array:
        """A hash of each id's text: unlike its code, it does not depend on the other ids."""
        return hash_texts(self._labels)

    def closed(self) -> Vocabulary:
        """Return the ids that it has now, in a vocabulary that never changes."""
        return Vocabulary(self.labels, self.known)

    def names(self, codes: Array) -> list[str]:
        """Ids as people read them."""
        return [(text or "missing").replace("\x1f", ",") for text in self.texts(codes)]

    def has_tags_at_spaces(self) -> bool:
        """Whether nothing but spaces could separate the tags in these ids."""
        return not pc.any(
            pc.match_substring_regex(self.labels[: self.known or None], r"[,;|]|^\[")
        ).as_py()

    def tags(self, codes: Array, at_spaces: bool = False) -> list[list[str]]:
        """Ids as lists of tags: `a|b`, `a, b`, `a;b` or `['a', 'b']`; or `at_spaces`, `a b`."""
        lists = (
            re.split(r"[,;|\s]" if at_spaces else "[,;|]", (text or "").strip("[]{}()"))
            for text in self.texts(codes)
        )
        return [sorted({tag for part in parts if (tag := part.strip(" '\""))}) for parts in lists]


class OpenVocabulary(Vocabulary):
    """One that finds a few ids, and grows in place, in a time that does not depend on its size."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary.labels, vocabulary.known)
        self._texts = vocabulary.labels.to_pylist()
        self.hashes = vocabulary.hashes
        self._codes = {text: code for code, text in reversed(list(enumerate(self._texts)))}

    @property
    def labels(self) -> pa.Array:
        return pa.array(self._texts, pa.string())

    def __len__(self) -> int:
        return len(self._texts)

    def texts(self, codes: Array) -> list[str | None]:
        return [self._texts[code] for code in codes.tolist()]

    def lookup(self, labels: pa.Array) -> Array:
        return np.array([self._codes.get(text, -1) for text in labels.to_pylist()], np.int32)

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


def _in_order(texts: pa.Array) -> Array:
    """Numbers by their value, then texts by their bytes. The first 16 of those mostly settle it."""
    numbers = pc.if_else(pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$"), texts, NO_TEXT).cast(
        pa.float64()
    )
    keys = [float_order(numbers.fill_null(np.nan).to_numpy() + 0.0), *_heads(*_bytes_of(texts))]
    order = sort_rows(*keys)
    if np.all([np.diff(gather(key, order)) == 0 for key in keys], axis=0).any():
        table = pa.table({"number": keys[0][order], "text": texts.take(order)})
        return order[pc.sort_indices(table, [("number", "ascending"), ("text", "ascending")])]
    return order


@kernel
def _heads(offsets: Array, data: Array) -> Array:
    """Two integers for each text, in the order of its first 16 bytes."""
    heads = np.full((2, len(offsets) - 1), np.iinfo(np.int64).min)
    for i in range(heads.shape[1]):
        for j in range(min(16, offsets[i + 1] - offsets[i])):
            heads[j // 8, i] ^= np.int64(data[offsets[i] + j]) << 56 - j % 8 * 8
    return heads


def _bytes_of(texts: pa.Array) -> tuple[Array, Array]:
    """Where each text begins, and all their bytes."""
    texts = pa.concat_arrays([texts.fill_null("")])
    _, offsets, data = texts.buffers()
    return np.frombuffer(offsets, np.int32, len(texts) + 1), np.frombuffer(data or b"", np.uint8)


def hash_texts(texts: pa.Array) -> Array:
    return _hash_texts(*_bytes_of(texts))


@kernel
def _hash_texts(offsets: Array, data: Array) -> Array:
    """FNV-1a."""
    hashes = np.full(len(offsets) - 1, 0xCBF29CE484222325, np.uint64)
    for i in range(len(hashes)):
        for j in range(offsets[i], offsets[i + 1]):
            hashes[i] = (hashes[i] ^ np.uint64(data[j])) * np.uint64(0x100000001B3)
    return hashes


def serial_numbers(texts: pa.Array) -> Array:
    """The number that ends each id, such as 17 in `order-17`, or 0. Ids that count up are in its order."""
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
    """Add a scrambled value to each hash (the finaliser of SplitMix64). Sums do not depend on the columns' order."""
    for i in range(len(hashes)):
        x = values[i] + salt
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[i] += x ^ (x >> np.uint64(31))


@cache
def salt(purpose: str) -> np.uint64:
    return hash_texts(pa.array([purpose]))[0]


def uniform(hashes: Array, purpose: str) -> Array:
    """A number in [0, 1) for each hash, independent from one purpose to another."""
    mixed = np.zeros(len(hashes), np.uint64)
    mix_into(mixed, hashes, salt(purpose))
    return (mixed >> np.uint64(11)) / 2.0**53
