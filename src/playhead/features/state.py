"""The one owner of what statistics remember.

A state is an array with a line for each code of a key. It has a name, so that it can be kept from
one sweep to the next, saved with a run, and read back in part.
"""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Self, override

import numpy as np

from playhead.base.arrays import Array, kernel, rows_where
from playhead.base.paged import PagedArray
from playhead.data.ids import Ids
from playhead.history.keys import PairTable, combine

Key = tuple[str, ...]
"""The columns by which a statistic is kept."""

PAGE_BITS = 12
KEY_TABLES = "(keys)"
"""Stands for a generator in the names of the tables that number keys of several columns."""


class StateName(NamedTuple):
    """What a state is known by."""

    generator: str
    """Its path in the config, such as `features[2]`."""
    key: str
    field: str

    def text(self) -> str:
        """Return the name under which it is saved."""
        return json.dumps(self)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Undo `text`."""
        return cls(*json.loads(text))


class States:
    """States that last for one sweep. Each begins empty, and is freed once its kernel has run."""

    def key(self, key: Key, ids_of: Callable[[Key], Ids]) -> Ids:
        """Return the codes of a key of several columns. `ids_of` gives those of a shorter key."""
        return combine([ids_of((column,)) for column in key])

    def stack(self, generator: str, keys: Sequence[Key], ids_of: Callable[[Key], Ids]) -> Ids:
        """Return, as rows × keys, the lines that several keys have in one state that they share."""
        lines = np.empty((len(ids_of(()).codes), len(keys)), np.int32)
        size = 0
        for column, key in enumerate(keys):
            ids = ids_of(key)
            lines[:, column] = ids.codes + size
            size += ids.size
        return Ids(lines, size)

    def lines(self, name: StateName, ids: Ids, start: Array) -> Array:
        """Return a state with a line for each code. A new line begins as `start`."""
        state = np.zeros((ids.size, len(start)), start.dtype)
        if any(start.tobytes()):
            state[:] = start
        return state

    def load_whole(self, name: StateName) -> None:
        """Let a kernel read every line of a state. It may still change only those of its rows."""

    def pool(self, name: StateName, dtype: np.dtype[Any]) -> PagedArray:
        """Return an array that a statistic may append to. It must not change what is there."""
        return PagedArray(np.zeros(0, _opaque(dtype.itemsize)))


class SavedLines(NamedTuple):
    """Some lines of a state, as they were."""

    name: StateName
    codes: Array
    lines: Array


@dataclass
class Undo:
    """All that it takes to put the states back as they were before a sweep."""

    lines: list[SavedLines] = field(default_factory=list)
    lengths: dict[StateName, int] = field(default_factory=dict)
    """Of the pools and the tables of keys, which only grow."""

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(saved.codes.nbytes + saved.lines.nbytes for saved in self.lines)

    def packed(self) -> Array:
        """Return it as bytes."""
        contents = {
            "names": [saved.name for saved in self.lines],
            "lengths": [*self.lengths.items()],
        }
        file = io.BytesIO()
        np.save(file, json.dumps(contents))
        for saved in self.lines:
            np.save(file, saved.codes)
            np.save(file, saved.lines)
        return np.frombuffer(file.getbuffer(), np.uint8)

    @classmethod
    def unpack(cls, packed: Array) -> Self:
        """Undo `packed`."""
        file = io.BytesIO(packed.tobytes())
        contents = json.loads(str(np.load(file)))
        names = [StateName(*name) for name in contents["names"]]
        lines = [SavedLines(name, codes=np.load(file), lines=np.load(file)) for name in names]
        return cls(lines, {StateName(*name): length for name, length in contents["lengths"]})


class KeptStates(States):
    """States that last from one sweep to the next, as do the codes of their keys."""

    def __init__(self, arrays: Mapping[StateName, PagedArray] | None = None) -> None:
        self.arrays = dict(arrays or {})
        self.undo: Undo | None = None
        """While it is set, it notes whatever a sweep may change."""

    def copy(self) -> Self:
        """Return states that can be changed without changing these."""
        return type(self)({name: array.copy() for name, array in self.arrays.items()})

    @override
    def key(self, key: Key, ids_of: Callable[[Key], Ids]) -> Ids:
        left = ids_of(key[:-1])
        right = ids_of(key[-1:])
        name = StateName(KEY_TABLES, repr(key), "pairs")
        table = self._table(name)
        if self.undo:
            self.undo.lengths[name] = len(table)
        return table.number(left, right)

    @override
    def stack(self, generator: str, keys: Sequence[Key], ids_of: Callable[[Key], Ids]) -> Ids:
        # Each key takes pages of the shared state as it grows, so that its lines never move.
        page_owners = self._array(StateName(generator, "", "page owners"), np.dtype(np.int32))
        lines = np.empty((len(ids_of(()).codes), len(keys)), np.int32)
        for column, key in enumerate(keys):
            ids = ids_of(key)
            pages = rows_where(page_owners.whole() == column)
            lacking = (ids.size >> PAGE_BITS) + 1 - len(pages)
            if lacking > 0:
                page_owners.append(np.full(lacking, column))
                pages = rows_where(page_owners.values == column)
            _place_on_pages(ids.codes, pages, column, lines)
        return Ids(lines, len(page_owners) << PAGE_BITS)

    @override
    def lines(self, name: StateName, ids: Ids, start: Array) -> Array:
        state = self._array(name, _opaque(start.nbytes))
        old_size = len(state)
        if ids.size > old_size:
            state.resize(ids.size)
            if any(start.tobytes()):
                state.values[old_size:] = start.view(state.dtype)
        codes = ids.codes.ravel()
        if self.undo and len(codes) > max(1000, ids.size // 8):  # note each line once
            is_used = np.zeros(ids.size, bool)
            is_used[codes] = True
            codes = rows_where(is_used)
        values = state.load(codes)
        if self.undo:
            self.undo.lines.append(SavedLines(name, codes, values.take(codes)))
        return values.view(start.dtype).reshape(-1, len(start))

    @override
    def load_whole(self, name: StateName) -> None:
        if name in self.arrays:
            self.arrays[name].whole()

    @override
    def pool(self, name: StateName, dtype: np.dtype[Any]) -> PagedArray:
        pool = self._array(name, _opaque(dtype.itemsize))
        if self.undo:
            self.undo.lengths.setdefault(name, len(pool))
        return pool

    def take_back(self, undo: Undo) -> None:
        """Undo the latest sweep that still stands."""
        for name, codes, lines in reversed(undo.lines):
            self.arrays[name].load(codes).put(codes, lines)
        for name, length in undo.lengths.items():
            if name.generator == KEY_TABLES:
                self._table(name).forget(length)
            else:
                self.arrays[name].resize(length)

    def key_tables(self) -> list[PairTable]:
        """Return the tables that number the keys of several columns."""
        names = [name for name in self.arrays if name.generator == KEY_TABLES]
        return [self._table(name) for name in names if name.field == "pairs"]

    def _table(self, name: StateName) -> PairTable:
        slots = self._array(StateName(KEY_TABLES, name.key, "slots"), np.dtype(np.int32))
        return PairTable(slots, self._array(name, np.dtype(np.int64)))

    def _array(self, name: StateName, dtype: np.dtype[Any]) -> PagedArray:
        if name not in self.arrays:
            self.arrays[name] = PagedArray(np.zeros(0, dtype))
        return self.arrays[name]


@cache
def _opaque(size: int) -> np.dtype[Any]:
    """Return the type of so many bytes. Only the statistic knows what its lines mean."""
    return np.dtype((np.void, size))


@kernel
def _place_on_pages(codes: Array, pages: Array, column: int, lines: Array) -> None:
    for row, code in enumerate(codes):
        page = pages[code >> PAGE_BITS]
        place_on_page = code & ((1 << PAGE_BITS) - 1)
        lines[row, column] = page << PAGE_BITS | place_on_page
