"""A titled table with notes, shown the same way in a terminal, a notebook and the report. Its text stays text."""

import json
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pandas as pd

from playhead.base.errors import printable


@dataclass(frozen=True)
class Grid:
    title: str
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    warnings: int = 0
    """How many of the first notes are warnings. They go above the table, and the others below it."""

    @classmethod
    def of(cls, title: str, frame: pd.DataFrame) -> "Grid":
        """A command's frame carries its notes in `attrs`."""
        return cls(title, frame, frame.attrs.get("notes", []))

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Those that are not all blank, each with whether it holds numbers."""
        shown = [
            name for name in self.frame if any(map(cell, self.frame[name])) or self.frame.empty
        ]
        return [(name, pd.api.types.is_numeric_dtype(self.frame[name])) for name in shown]

    @property
    def rows(self) -> list[list[str]]:
        return [
            list(map(cell, row))
            for row in self.frame[[name for name, _ in self.columns]].itertuples(index=False)
        ]

    def html(self) -> str:
        return templates().get_template("macros.html").module.notebook(self)

    def show(self, as_json: bool = False) -> None:
        """On stdout. With JSON there, the notes go to stderr."""
        from rich import box
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        console = Console(
            stderr=as_json, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        for warning in self.notes[: self.warnings]:
            console.print(Text(f"Warning: {printable(warning)}", "bold"))
        if as_json:
            print(
                json.dumps(
                    json.loads(self.frame.to_json(orient="records", double_precision=15)), indent=2
                )
            )
        else:
            columns = [
                Column(
                    Text(printable(name)), justify="right" if is_number else "left", overflow="fold"
                )
                for name, is_number in self.columns
            ]
            table = Table(
                *columns,
                box=box.SIMPLE_HEAD,
                pad_edge=False,
                show_edge=False,
                collapse_padding=True,
            )
            for row in self.rows:
                table.add_row(*map(Text, row))
            console.width = (
                console.width
                if sys.stdout.isatty() and console.width >= 7 * len(columns) + 30
                else 1000
            )
            console.print(Text(printable(self.title), "bold"))
            console.print(table, soft_wrap=False)
        for note in self.notes[self.warnings :]:
            console.print(Text(printable(note)))


def cell(value: Any) -> str:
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
    import jinja2

    loader = jinja2.PackageLoader("playhead.inspection")
    return jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
