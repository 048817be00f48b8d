"""Delimited text as a table of strings.

This module finds the separator and the header, and leaves the parsing to libraries.

A library that meets a stray quote takes the lines after it for one cell, and drops them without a
word. So quotes are checked against a strict grammar first, and a file that fits none is refused.
"""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Quote = Literal["double", "backslash", "none"]
"""How a quote is written inside a quoted cell: doubled, or after a backslash.

With `none`, quotes are plain text.
"""

WHITESPACE = "whitespace"
SEPARATORS = (",", "\t", ";", "|", "::")
STAND_IN = "\x1f"
"""Takes the place of a separator that is not one character."""
HEAD_BYTES = 2**20
HEAD_ROWS = 50
"""The separator and the header are found from so many bytes, and so many rows of those."""
QUOTED = {"double": r'"(?:[^"]|"")*"', "backslash": r'"(?:[^"\\]|\\.|"")*"'}
QUOTED_ON_ONE_LINE = {quote: cell.replace('[^"', r'[^\n"') for quote, cell in QUOTED.items()}
NUMERIC = re.compile(rb"[\d .:/+TZ-]*")
"""A number or a time."""

csv.field_size_limit(2**31 - 1)


class _Header(NamedTuple):
    line: int
    names: list[str]
    split_rows: int
    """How many rows, from the header on, the separator splits."""


@dataclass(frozen=True)
class TextLayout:
    """How a delimited text is written."""

    separator: str
    skipped: int
    """The lines above the first row."""
    names: list[str]
    quote: Quote = "double"

    @classmethod
    def of(
        cls, text: bytes, separator: str | None = None, quote: Quote | None = None
    ) -> tuple[Self, bytes]:
        """Return the layout, and the text with a separator of one character.

        The separator and the quoting are found unless they are given. An empty text has no names.
        """
        head = text[:HEAD_BYTES].decode(errors="ignore")
        separator = separator or _find_separator(head)
        if len(separator.encode()) > 1:
            text = _with_stand_in(text, separator)
            head = text[:HEAD_BYTES].decode(errors="ignore")
            separator = STAND_IN
            quote = quote or "none"
        header = _find_header(head, separator, quote or "double")
        layout = cls(separator, header.line, header.names)
        return replace(layout, quote=quote or layout._find_quote(text)), text

    def _find_quote(self, text: bytes) -> Quote:
        """Return the first way of quoting in which every quote is in order."""
        if b'"' not in text:
            return "none"
        for quote in ("double", "backslash"):
            if self._fits(text, QUOTED[quote]):
                self._refuse_rows_within_a_cell(text, quote)
                return quote
        if self.separator == "\t":  # such files often have no quoting at all
            return "none"
        any_cells = self._cell_pattern(QUOTED["double"]).encode() + b"*+"
        sound_start = re.match(any_cells, text, re.DOTALL)
        assert sound_start
        raise _stray_quote(line=text.count(b"\n", 0, sound_start.end()) + 1)

    def _cell_pattern(self, quoted: str) -> str:
        """Return a pattern for one cell and its end. Only a quote at a cell's start opens it."""
        ends = re.escape(self.separator) + r"\r\n"
        quoted_cell = f" *{quoted} *[{ends}]"
        plain_cell = f' *[^ "{ends}][^{ends}]*[{ends}]'
        blank_cell = f" *[{ends}]"
        return f"(?:{quoted_cell}|{plain_cell}|{blank_cell})"

    def _fits(self, text: bytes, quoted: str) -> bool:
        """Return whether the text is all cells, of which the quoted ones have that pattern."""
        whole = pa.array([text + b"\n"], pa.large_binary())
        pattern = rf"(?s)\A{self._cell_pattern(quoted)}*\z"
        return bool(pc.match_substring_regex(whole, pattern)[0].as_py())

    def _refuse_rows_within_a_cell(self, text: bytes, quote: Quote) -> None:
        """Two stray quotes can look like one long cell. Each of its lines then looks like a row."""
        if self._fits(text, QUOTED_ON_ONE_LINE[quote]):
            return
        lines = text.splitlines()
        previous_end = 0
        for end, _ in _rows(text.decode(), self.separator, quote):
            if end > previous_end + 1:
                self._refuse_lines_like_rows(lines[previous_end:end], end)
            previous_end = end

    def _refuse_lines_like_rows(self, lines: list[bytes], last_line: int) -> None:
        split_lines = [line.split(self.separator.encode()) for line in lines]
        filled = [cells for cells in split_lines if any(cells)]
        if len(filled) > 1 and all(self._is_like_a_row(cells, filled[0]) for cells in filled):
            raise _stray_quote(line=last_line - len(filled) + 1)

    def _is_like_a_row(self, cells: list[bytes], first: list[bytes]) -> bool:
        """Unlike prose, a row is as wide as the table, with numbers where the first has them."""
        if not len(cells) == len(first) == len(self.names) > 1:
            return False
        return all(
            NUMERIC.fullmatch(cell)
            for cell, above in zip(cells, first, strict=True)
            if above and NUMERIC.fullmatch(above)
        )

    def line_of(self, text: bytes, row: int) -> int:
        """Return the line on which a row ends. Blank lines and breaks inside cells count."""
        rows = _rows(text.decode(), self.separator, self.quote)
        lines = (line for line, _ in rows if line > self.skipped)
        return next(itertools.islice(lines, row, None), 0)

    def read(self, text: bytes, chosen: list[str]) -> pa.Table:
        """Return the chosen columns, as strings."""
        # The libraries know the columns by number, since names may be blank or stand twice.
        numbers = [str(i) for i in range(len(self.names))]
        kept = [numbers[self.names.index(name)] for name in chosen]
        arrow = self._parse(self._without_empty_rows(text), numbers, kept)
        return arrow.select(kept).rename_columns(chosen)

    def _without_empty_rows(self, text: bytes) -> bytes:
        """Blank the lines of separators alone, which a spreadsheet writes for its empty rows."""
        separator = self.separator.encode()
        empty_row = separator * (len(self.names) - 1)
        if not empty_row or empty_row not in text:
            return text
        return re.sub(rb"(?<![^\r\n])" + re.escape(separator) + rb"+(?![^\r\n])", b"", text)

    def _parse(self, text: bytes, numbers: list[str], kept: list[str]) -> pa.Table:
        """Arrow is the faster, but can neither skip spaces before a quote nor pad short rows."""
        space_before_quote = re.escape(self.separator.encode()) + b' "(?!")'
        if self.quote != "none" and re.search(space_before_quote, text):
            return self._read_with_pandas(text, numbers)
        try:
            return self._read_with_arrow(text, numbers, kept)
        except pa.ArrowInvalid:
            return self._read_with_pandas(text, numbers)

    def _read_with_arrow(self, text: bytes, numbers: list[str], kept: list[str]) -> pa.Table:
        import pyarrow.csv as arrow_csv

        has_quotes = self.quote != "none"
        return arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(column_names=numbers, skip_rows=self.skipped, block_size=2**24),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                quote_char='"' if has_quotes else False,
                escape_char="\\" if self.quote == "backslash" else False,
                newlines_in_values=has_quotes,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(numbers, pa.string()),
                include_columns=kept or numbers[:1],  # to Arrow, no columns would mean all
            ),
        )

    def _read_with_pandas(self, text: bytes, numbers: list[str]) -> pa.Table:
        width = len(numbers)
        body = _without_first_lines(text, self.skipped)
        # In the header's place goes a line with one more column, which shows a row that is too
        # long. The blank lines above it keep the line numbers in pandas' errors right.
        blank_lines = b"\n" * max(self.skipped - 1, 0)
        wider_line = self.separator.encode().join([b"x"] * (width + 1)) + b"\n"
        frame = pd.read_csv(
            io.BytesIO(blank_lines + wider_line + body),
            sep=self.separator,
            header=None,
            dtype=str,
            na_filter=False,
            **_dialect(self.quote),
        ).iloc[1:]
        is_too_long = frame[width].fillna("") != ""
        if is_too_long.any():
            line = self.line_of(text, int(is_too_long.argmax()))
            raise csv.Error(f"line {line} has more fields than the header's {width}")
        return pa.table({number: pa.array(frame[int(number)], pa.string()) for number in numbers})


def _find_separator(head: str) -> str:
    """Return the separator that splits the most rows, and among those gives the most columns."""
    headers = {
        separator: _find_header(head.replace(separator, STAND_IN), STAND_IN, "double")
        for separator in SEPARATORS
    }
    best = max(SEPARATORS, key=lambda mark: (headers[mark].split_rows, len(headers[mark].names)))
    if headers[best].split_rows:
        return best
    word_counts = {len(line.split()) for line in head.splitlines()[:HEAD_ROWS] if line.strip()}
    return WHITESPACE if len(word_counts) == 1 and word_counts != {1} else best


def _find_header(head: str, separator: str, quote: Quote) -> _Header:
    """Return the first row that is wide and mostly filled. Titles above it are narrower."""
    rows = list(itertools.islice(_rows(head, separator, quote), HEAD_ROWS))
    width = statistics.median_high(len(cells) for _, cells in rows) if rows else 0
    # A header may lack one name, that of an index. But a single name is a title.
    fewest_names = max(width - 1, min(width, 2))
    for line, names in rows:
        is_mostly_filled = 2 * sum(map(bool, names)) > width
        if len(names) >= fewest_names and is_mostly_filled:
            split_rows = 0
            if len(names) > 1:
                split_rows = sum(len(cells) > 1 for end, cells in rows if end >= line)
            return _Header(line, [name.strip() for name in names], split_rows)
    return _Header(line=0, names=[], split_rows=0)


def _with_stand_in(text: bytes, separator: str) -> bytes:
    if separator == WHITESPACE:
        return b"\n".join(STAND_IN.encode().join(line.split()) for line in text.splitlines())
    return text.replace(separator.encode(), STAND_IN.encode())


def _without_first_lines(text: bytes, count: int) -> bytes:
    """Return the rest of the text, with a line feed for every kind of line end."""
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return b"".join(io.BytesIO(text).readlines()[count:])


def _dialect(quote: Quote) -> dict[str, Any]:
    """Return the options that the csv module and pandas share."""
    return {
        "skipinitialspace": True,
        "quoting": csv.QUOTE_NONE if quote == "none" else csv.QUOTE_MINIMAL,
        "escapechar": "\\" if quote == "backslash" else None,
    }


def _rows(text: str, separator: str, quote: Quote) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, each after the line on which it ends, from 1."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, **_dialect(quote))
    return ((reader.line_num, cells) for cells in reader if any(cells))


def _stray_quote(line: int) -> csv.Error:
    return csv.Error(
        f"a quote on line {line} is not closed where its cell ends. If quotes in this file are "
        "plain text, set `quote` (--quote) to none; if it is a cell of several lines, to double"
    )
