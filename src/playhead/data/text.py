"""Delimited text as a table of strings: finds the separator and the header, and leaves the parsing to libraries."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped: int
    """The lines above the first row."""
    names: list[str]

    @classmethod
    def of(cls, text: bytes) -> Self:
        """Titles above the header are narrower than the table. An empty text has no names."""
        head = text[: 2**20].decode(errors="ignore")

        def layout(separator: str) -> tuple[tuple[int, int], Self]:
            rows = list(itertools.islice(_rows(head, separator), 50))
            width = statistics.median_high(len(row) for _, row in rows) if rows else 0
            named = (
                (n, row)
                for n, row in rows
                if len(row) >= max(width - 1, min(width, 2)) and 2 * sum(map(bool, row)) > width
            )
            line, names = next(named, (0, []))
            fit = (len(names) > 1) * sum(len(row) > 1 for n, row in rows if n >= line)
            return (fit, len(names)), cls(separator, line, [name.strip() for name in names])

        return max(map(layout, ",\t;|"), key=lambda found: found[0])[1]

    def line_of(self, text: str, row: int) -> int:
        """The line on which a row ends, with blank lines and line breaks inside cells counted."""
        lines = (line for line, _ in _rows(text, self.separator) if line > self.skipped)
        return next(itertools.islice(lines, row, None), 0)

    def read(self, text: bytes, chosen: list[str]) -> pa.Table:
        import pyarrow.csv as arrow_csv

        places, separator = [str(i) for i in range(len(self.names))], self.separator.encode()
        kept = [places[self.names.index(name)] for name in chosen]
        if len(places) > 1 and separator * (len(places) - 1) in text:  # a spreadsheet's empty rows
            text = re.sub(rb"(?<![^\r\n])" + re.escape(separator) + rb"+(?![^\r\n])", b"", text)
        # A lone quote would swallow the lines after it. If each line is a whole row, quotes there are mere text.
        has_strays = b'"' in text and _splits_quotes(text)
        lines = (line for line in itertools.islice(io.BytesIO(text), self.skipped, None) if line.strip())
        is_plain = has_strays and all(line.count(separator) == len(places) - 1 for line in lines)
        try:
            if separator + b' "' in text[: 2**20] and not is_plain:
                raise pa.ArrowInvalid
            arrow = arrow_csv.read_csv(
                pa.BufferReader(text),
                arrow_csv.ReadOptions(column_names=places, skip_rows=self.skipped, block_size=2**24),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, quote_char=False if is_plain else '"', newlines_in_values=b'"' in text
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()), include_columns=kept or places[:1]
                ),
            )
        except pa.ArrowInvalid:  # Arrow cannot pad short rows or skip spaces. pandas can, and names a long row's line.
            body = b"".join(io.BytesIO(text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")).readlines()[self.skipped :])
            widest = b"\n" * max(self.skipped - 1, 0) + separator.join([b"x"] * (len(places) + 1)) + b"\n"
            frame = pd.read_csv(
                io.BytesIO(widest + body),
                sep=self.separator,
                header=None,
                dtype=str,
                na_filter=False,
                skipinitialspace=True,
            ).iloc[1:]
            if (extra := frame[len(places)].fillna("") != "").any():
                line = self.line_of(text.decode(), int(extra.argmax()))
                raise csv.Error(f"line {line} has more fields than the header's {len(places)}") from None
            arrow = pa.table({place: pa.array(frame[int(place)], pa.string()) for place in places})
        return arrow.select(kept).rename_columns(chosen)


def _splits_quotes(text: bytes) -> bool:
    """Whether some line has an odd number of them."""
    quotes, ends = (np.flatnonzero(np.frombuffer(text, np.uint8) == ord(mark)) for mark in '"\n')
    return bool((np.searchsorted(quotes, ends) % 2).any())


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if any(row))
