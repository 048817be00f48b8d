"""A table as it was found. Text stays text here: the config says what each column is for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from playhead.base.errors import InputError, nearest
from playhead.data.arrow import in_one_piece, plain


@dataclass(frozen=True)
class Cells:
    """One column, and where it was found, so that an error can point at a cell."""

    name: str
    values: pa.Array
    source: str
    place: Callable[[int], str]
    nested: pa.Array | None = None
    """Lists as they came, for SQL. `values` has them as text."""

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
        names, sought = (
            (self.names, name) if name in self.names else (self._loose_names, loose(name))
        )
        if (count := names.count(sought)) > 1:
            raise InputError(
                f"{self.source} has {count} columns that {name!r} could mean. Rename all but one."
            )
        return self.names[names.index(sought)] if count else None

    def cells(self, name: str, path: str = "") -> Cells:
        found = self.find(name)
        if found is None:
            raise self.lacks(name, path)
        values = in_one_piece(self.arrow[found])
        return Cells(
            name,
            plain(values),
            self.source,
            self.place,
            values if pa.types.is_nested(values.type) else None,
        )

    def lacks(self, name: str, path: str, others: list[str] | None = None) -> InputError:
        remedy = nearest(name, [other for other in [*self.names, *(others or ())] if other != name])
        if any(re.match(r"-?[\d.]+($|\W)", found) for found in self.names):
            remedy = "Its first line looks like a row. If it has no header, list its names in `columns` (--columns)."
        return InputError(
            f"{path}{': ' if path else ''}{self.source} has no column {name!r}. {remedy}"
        )


@cache
def loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
