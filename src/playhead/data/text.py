"""Delimited text as a table of strings: finds the separator and the header, and leaves the parsing to libraries.

A library that meets a stray quote takes the lines after it for one cell, and drops them without a word. So quotes are
checked against a strict grammar first, and a file that fits none is refused.
"""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Quote = Literal["double", "backslash", "none"]
"""How a quote is written inside a quoted cell: doubled, or after a backslash. With `none`, quotes are plain text."""

WHITESPACE = "whitespace"
SEPARATORS = (",", "\t", ";", "|", "::")
STAND_IN = "\x1f"
"""Takes the place of a separator that is not one character."""
HEAD_BYTES = 2**20
QUOTED = {"double": r'"(?:[^"]|"")*"', "backslash": r'"(?:[^"\\]|\\.|"")*"'}
NUMERIC = re.compile(rb"[\d .:/+TZ-]*")

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped: int
    """The lines above the first row."""
    names: list[str]
    quote: Quote = "double"

    @classmethod
    def of(
        cls, text: bytes, separator: str | None = None, quote: Quote | None = None
    ) -> tuple[Self, bytes]:
        """The layout, and the text with a separator of one character. An empty text has no names."""
        head = text[:HEAD_BYTES].decode(errors="ignore")
        separator = separator or _find_separator(head)
        if len(separator.encode()) > 1:
            text = _with_stand_in(text, separator)
            head = text[:HEAD_BYTES].decode(errors="ignore")
            separator = STAND_IN
            quote = quote or "none"
        skipped, names, _ = _header(head, separator, quote or "double")
        layout = cls(separator, skipped, names)
        return replace(layout, quote=quote or layout._find_quote(text)), text

    def _find_quote(self, text: bytes) -> Quote:
        """The first way in which every quote is in order. Tab-separated files often have no quoting at all."""
        if b'"' not in text:
            return "none"
        for quote in ("double", "backslash"):
            if self._fits(text, QUOTED[quote]):
                self._refuse_rows_within_a_cell(text, quote)
                return quote
        if self.separator == "\t":
            return "none"
        cells = re.compile(self._cells(QUOTED["double"]).encode() + b"*+", re.DOTALL).match(text)
        assert cells
        raise csv.Error(_stray_quote(text.count(b"\n", 0, cells.end()) + 1))

    def _cells(self, quoted: str) -> str:
        """A pattern for one cell and its end. Only a quote at the start of a cell opens it."""
        ends = re.escape(self.separator) + r"\r\n"
        return rf'(?: *{quoted} *[{ends}]| *[^ "{ends}][^{ends}]*[{ends}]| *[{ends}])'

    def _fits(self, text: bytes, quoted: str) -> bool:
        whole = pa.array([text + b"\n"], pa.large_binary())
        return bool(pc.match_substring_regex(whole, rf"(?s)\A{self._cells(quoted)}*\z")[0].as_py())

    def _refuse_rows_within_a_cell(self, text: bytes, quote: Quote) -> None:
        """Two stray quotes can look like one long cell. Each of its lines then has the form of a whole row."""
        if self._fits(text, QUOTED[quote].replace('[^"', r'[^\n"')):
            return
        lines = text.splitlines()
        last = 0
        for line, _ in _rows(text.decode(), self.separator, quote):
            own = (
                [part.split(self.separator.encode()) for part in lines[last:line]]
                if line > last + 1
                else []
            )
            own = [cells for cells in own if any(cells)]
            if len(own) > 1 and all(self._is_like_a_row(cells, own[0]) for cells in own):
                raise csv.Error(_stray_quote(line - len(own) + 1))
            last = line

    def _is_like_a_row(self, cells: list[bytes], first: list[bytes]) -> bool:
        """As wide as the table, with numbers or times where the first line has them. A line of prose is not."""
        if not len(cells) == len(first) == len(self.names) > 1:
            return False
        return all(
            NUMERIC.fullmatch(cell)
            for cell, other in zip(cells, first, strict=True)
            if other and NUMERIC.fullmatch(other)
        )

    def line_of(self, text: bytes, row: int) -> int:
        """The line on which a row ends, with blank lines and line breaks inside cells counted."""
        lines = (
            line
            for line, _ in _rows(text.decode(), self.separator, self.quote)
            if line > self.skipped
        )
        return next(itertools.islice(lines, row, None), 0)

    def read(self, text: bytes, chosen: list[str]) -> pa.Table:
        places = [str(i) for i in range(len(self.names))]
        kept = [places[self.names.index(name)] for name in chosen]
        separator = self.separator.encode()
        if len(places) > 1 and separator * (len(places) - 1) in text:  # a spreadsheet's empty rows
            text = re.sub(rb"(?<![^\r\n])" + re.escape(separator) + rb"+(?![^\r\n])", b"", text)
        try:
            if self.quote != "none" and re.search(re.escape(separator) + b' "(?!")', text):
                raise pa.ArrowInvalid
            arrow = self._read_with_arrow(text, places, kept)
        except pa.ArrowInvalid:  # Arrow cannot pad short rows or skip spaces
            arrow = self._read_with_pandas(text, places)
        return arrow.select(kept).rename_columns(chosen)

    def _read_with_arrow(self, text: bytes, places: list[str], kept: list[str]) -> pa.Table:
        import pyarrow.csv as arrow_csv

        return arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(column_names=places, skip_rows=self.skipped, block_size=2**24),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quote != "none" and '"',
                escape_char=self.quote == "backslash" and "\\",
                newlines_in_values=self.quote != "none",
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()), include_columns=kept or places[:1]
            ),
        )

    def _read_with_pandas(self, text: bytes, places: list[str]) -> pa.Table:
        """A first line of one more column lets a row that is too long show itself."""
        body = b"".join(
            io.BytesIO(text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")).readlines()[
                self.skipped :
            ]
        )
        widest = (
            b"\n" * max(self.skipped - 1, 0)
            + self.separator.encode().join([b"x"] * (len(places) + 1))
            + b"\n"
        )
        options = {
            "sep": self.separator,
            "header": None,
            "dtype": str,
            "na_filter": False,
        } | _dialect(self.quote)
        frame = pd.read_csv(io.BytesIO(widest + body), **options).iloc[1:]
        if (extra := frame[len(places)].fillna("") != "").any():
            raise csv.Error(
                f"line {self.line_of(text, int(extra.argmax()))} has more fields than the header's {len(places)}"
            )
        return pa.table({place: pa.array(frame[int(place)], pa.string()) for place in places})


def _find_separator(head: str) -> str:
    def fit(separator: str) -> tuple[int, int]:
        _, names, split_rows = _header(head.replace(separator, STAND_IN), STAND_IN, "double")
        return split_rows, len(names)

    best = max(SEPARATORS, key=fit)
    widths = {len(line.split()) for line in head.splitlines()[:50] if line.strip()}
    return WHITESPACE if not fit(best)[0] and len(widths) == 1 and widths != {1} else best


def _header(head: str, separator: str, quote: Quote) -> tuple[int, list[str], int]:
    """Its line, its names, and how many lines from there on are split. Titles above it are narrower than the table."""
    rows = list(itertools.islice(_rows(head, separator, quote), 50))
    width = statistics.median_high(len(row) for _, row in rows) if rows else 0
    for line, names in rows:
        if len(names) >= max(width - 1, min(width, 2)) and 2 * sum(map(bool, names)) > width:
            split_rows = (
                sum(len(row) > 1 for own, row in rows if own >= line) if len(names) > 1 else 0
            )
            return line, [name.strip() for name in names], split_rows
    return 0, [], 0


def _with_stand_in(text: bytes, separator: str) -> bytes:
    if separator == WHITESPACE:
        return b"\n".join(STAND_IN.encode().join(line.split()) for line in text.splitlines())
    return text.replace(separator.encode(), STAND_IN.encode())


def _dialect(quote: Quote) -> dict[str, Any]:
    return {
        "skipinitialspace": True,
        "quoting": csv.QUOTE_NONE if quote == "none" else csv.QUOTE_MINIMAL,
        "escapechar": "\\" if quote == "backslash" else None,
    }


def _rows(text: str, separator: str, quote: Quote) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, **_dialect(quote))
    return ((reader.line_num, row) for row in reader if any(row))


def _stray_quote(line: int) -> str:
    return (
        f"a quote on line {line} is not closed where its cell ends. If quotes in this file are plain text, set `quote` "
        "(--quote) to none; if it is a cell of several lines, to double"
    )
