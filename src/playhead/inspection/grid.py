"""A titled table with notes, shown the same way in a terminal, a notebook and the report.

Names come from users' files, so all text stays text: none is read as markup or a control code.
"""

import json
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pandas as pd

from playhead.base.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

# A terminal narrower than this would fold the table's cells until they could not be read.
WIDTH_PER_COLUMN = 7
WIDTH_FOR_NAMES = 30
UNFOLDED_WIDTH = 1000


class Column(NamedTuple):
    """A column of a grid. Numbers are aligned to the right."""

    name: str
    is_number: bool


@dataclass(frozen=True)
class Grid:
    """A table for people to read, with a title and notes."""

    title: str
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    warning_count: int = 0
    """How many of the first notes are warnings. They go above the table, and the others below."""

    @classmethod
    def of(cls, title: str, frame: pd.DataFrame) -> Self:
        """Return the grid of a command's frame, which carries its notes in `attrs`."""
        return cls(title, frame, frame.attrs.get("notes", []))

    @property
    def warnings(self) -> list[str]:
        """The notes that go above the table."""
        return self.notes[: self.warning_count]

    @property
    def footnotes(self) -> list[str]:
        """The notes that go below the table."""
        return self.notes[self.warning_count :]

    @property
    def columns(self) -> list[Column]:
        """The columns to show. One whose cells are all blank is left out."""
        return [
            Column(name, pd.api.types.is_numeric_dtype(values))
            for name, values in self.frame.items()
            if self.frame.empty or any(map(format_cell, values))
        ]

    @property
    def rows(self) -> list[list[str]]:
        """The text of each row's cells, in the columns that are shown."""
        shown = self.frame[[column.name for column in self.columns]]
        return [list(map(format_cell, row)) for row in shown.itertuples(index=False)]

    def html(self) -> str:
        """Return the grid as HTML, for a notebook."""
        return templates().get_template("macros.html").module.notebook(self)

    def show(self, as_json: bool = False) -> None:
        """Print the grid. With `as_json`, stdout gets the rows as JSON and stderr the notes."""
        from rich.console import Console
        from rich.text import Text

        console = Console(
            stderr=as_json, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        for warning in self.warnings:
            console.print(Text(f"Warning: {printable(warning)}", "bold"))
        if as_json:
            # pandas turns its own types and blanks into JSON, and `json` lays that out.
            records = json.loads(self.frame.to_json(orient="records", double_precision=15))
            print(json.dumps(records, indent=2))
        else:
            self._print_table(console)
        for note in self.footnotes:
            console.print(Text(printable(note)))

    def _print_table(self, console: Console) -> None:
        from rich import box
        from rich.table import Table
        from rich.text import Text

        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for column in self.columns:
            table.add_column(
                Text(printable(column.name)),
                justify="right" if column.is_number else "left",
                overflow="fold",
            )
        for row in self.rows:
            table.add_row(*map(Text, row))

        least_width = WIDTH_PER_COLUMN * len(table.columns) + WIDTH_FOR_NAMES
        if not sys.stdout.isatty() or console.width < least_width:
            console.width = UNFOLDED_WIDTH
        console.print(Text(printable(self.title), "bold"))
        console.print(table, soft_wrap=False)


def format_cell(value: Any) -> str:
    """Return the text of a cell. That of a missing value, or of False, is empty."""
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else ""
    if pd.api.types.is_integer(value):
        return f"{value:,}"
    if pd.api.types.is_number(value):
        return f"{value:,.1f}" if abs(value) >= 1000 else f"{value:.4f}"
    return printable(str(value))


@cache
def templates() -> Any:
    """Return the Jinja environment of the HTML templates, which escapes all that it is given."""
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("playhead.inspection"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
