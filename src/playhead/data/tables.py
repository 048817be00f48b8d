"""A table as it was found. Text stays text here: the config says what each column is for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from playhead.base.errors import InputError, nearest

BYTES = {kind.id for kind in (pa.binary(), pa.binary(1), pa.large_binary(), pa.binary_view())}
TEXTS = {kind.id for kind in (pa.large_string(), pa.string_view(), pa.null())}


@dataclass(frozen=True)
class Cells:
    """One column, and where it was found, so that an error can point at a cell."""

    name: str
    values: pa.Array
    source: str
    place: Callable[[int], str]

    def error(self, row: int, problem: str) -> InputError:
        cell = self.values[row].as_py()
        shown = "a blank" if cell in (None, "") else repr(str(cell)[:200])
        return InputError(f"{self.place(row)}: {self.name} has {shown}, {problem}")


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str]
    """Every column of the source, read or not."""
    arrow: pa.Table
    lines: Callable[[int], str] | None = None
    """Names the file and line of a row, where that is more than its number."""
    index: Any = None
    """That of a pandas frame, which results for its rows keep."""

    def __len__(self) -> int:
        return self.arrow.num_rows

    @property
    def place(self) -> Callable[[int], str]:
        source = self.source
        return self.lines or (lambda row: f"{source}, row {row + 1}")

    @cached_property
    def _loose_names(self) -> list[str]:
        return [loose(name) for name in self.names]

    def find(self, name: str) -> str | None:
        """The column that `name` means: itself, or the only one that differs by case and spacing alone."""
        names, sought = (self.names, name) if name in self.names else (self._loose_names, loose(name))
        if (count := names.count(sought)) > 1:
            raise InputError(f"{self.source} has {count} columns that {name!r} could mean. Rename all but one.")
        return self.names[names.index(sought)] if count else None

    def cells(self, name: str, path: str = "") -> Cells:
        found = self.find(name)
        if found is None:
            raise self.lacks(name, path)
        column = self.arrow[found]
        values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if pa.types.is_dictionary(values.type):
            values = _plain(values.dictionary).take(values.indices)
        if pa.types.is_nested(values.type):
            values = pa.array([None if cell is None else str(cell) for cell in values.to_pylist()], pa.string())
        return Cells(name, _plain(values), self.source, self.place)

    def lacks(self, name: str, path: str, others: list[str] | None = None) -> InputError:
        remedy = nearest(name, [other for other in [*self.names, *(others or ())] if other != name])
        if any(re.fullmatch(r"-?[\d.]+", found) for found in self.names):
            remedy = "Its first line looks like a row. If it has no header, list its names under `columns`."
        return InputError(f"{path}{': ' if path else ''}{self.source} has no column {name!r}. {remedy}")


def _plain(values: pa.Array) -> pa.Array:
    """With one type for all text. Bytes that are no text, such as a UUID's, are spelt in hexadecimal."""
    if isinstance(values.type, pa.BaseExtensionType):
        return _plain(values.storage)
    if values.type.id in BYTES:
        return pa.array([cell and cell.decode(errors="backslashreplace") for cell in values.to_pylist()], pa.string())
    return values.cast(pa.string()) if values.type.id in TEXTS else values


@cache
def loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
