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
        """Return an error that shows a row's cell and where it is, and ends in `problem`."""
        cell = self.values[row].as_py()
        shown = "a blank" if cell in (None, "") else repr(str(cell)[:200])
        return InputError(f"{self.place(row)}: {self.name} has {shown}, {problem}")


@dataclass(frozen=True)
class Table:
    """The columns that were read from a source."""

    source: str
    """How messages call it."""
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
        """A function that says where a row is in the source."""
        source = self.source  # so that the function does not keep the table alive
        return self.lines or (lambda row: f"{source}, row {row + 1}")

    @cached_property
    def _loose_names(self) -> list[str]:
        return [loose(name) for name in self.names]

    def find(self, name: str) -> str | None:
        """Return the column called `name`, or the only one that differs by case and spacing."""
        if name in self.names:
            names = self.names
            sought = name
        else:
            names = self._loose_names
            sought = loose(name)
        count = names.count(sought)
        if count > 1:
            raise InputError(
                f"{self.source} has {count} columns that {name!r} could mean. Rename all but one."
            )
        return self.names[names.index(sought)] if count else None

    def cells(self, name: str, path: str = "") -> Cells:
        """Return a column in a plain type. `path` is the setting that asks for it, for errors."""
        found = self.find(name)
        if found is None:
            raise self.lacks(name, path)
        values = in_one_piece(self.arrow[found])
        nested = values if pa.types.is_nested(values.type) else None
        return Cells(name, plain(values), self.source, self.place, nested)

    def lacks(self, name: str, path: str, others: list[str] | None = None) -> InputError:
        """Return the error for a missing column. It suggests one of its own or of `others`."""
        if any(re.match(r"-?[\d.]+($|\W)", column) for column in self.names):
            remedy = (
                "Its first line looks like a row. "
                "If it has no header, list its names in `columns` (--columns)."
            )
        else:
            candidates = [*self.names, *(others or ())]
            remedy = nearest(name, [other for other in candidates if other != name])
        prefix = f"{path}: " if path else ""
        return InputError(f"{prefix}{self.source} has no column {name!r}. {remedy}")


@cache
def loose(name: str) -> str:
    """Return a name in the spelling that `User ID`, `user-id` and `user_id` share."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
