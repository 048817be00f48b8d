"""Files, folders, frames and databases as tables, each kind by its library."""

import contextlib
import csv
import glob
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from lzma import LZMAError
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from playhead.base.errors import InputError
from playhead.base.files import read_text, require_file
from playhead.base.places import Url, local_copy
from playhead.data.databases import Database
from playhead.data.frames import ColumnFilter, read_frame, table_of
from playhead.data.ids import spell
from playhead.data.settings import TextFile, as_source
from playhead.data.tables import Cells, Table, loose
from playhead.data.text import HEAD_BYTES, TextLayout
from playhead.data.workbooks import sheet_as_csv

ARCHIVE = r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$"
PARQUET = r"\.(parquet|pq)$"
FEATHER = r"\.(feather|arrow)$"
WORKBOOK = r"\.(xlsx|xlsm|xls|ods)$"
JSON = r"\.(jsonl|ndjson|json)(\.gz|\.bz2|\.xz|\.zst|\.lz4)?$"
SIDECARS = r"(^|/)([._]|readme|license)"
"""The files in a folder that are no part of its table, such as `_SUCCESS`."""
HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
TIME_UNITS = ["s", "ms", "us", "ns"]
READ_ERRORS = (
    pa.ArrowException,
    csv.Error,
    OSError,
    EOFError,
    ValueError,
    BadZipFile,
    CalamineError,
    LZMAError,
)
"""What the libraries raise for a damaged file."""


@dataclass(frozen=True)
class Batch:
    """Some files of a source, one after another."""

    whole: Path
    parts: dict[Path, list[int]]
    """For each file, the Parquet row groups to read, or none for all of it."""


def read_table(
    source: Any,
    wanted: Collection[str] | None = None,
    what: str = "the frame",
    form: TextFile | None = None,
) -> Table:
    """Return the table that a source holds.

    Args:
        source: A file, a folder, a glob, a URL, a database's table, a frame, or rows as dicts.
        wanted: The columns to read. All by default.
        what: How messages call the source, if it has no name of its own.
        form: How a text file or a workbook is written.
    """
    source = as_source(source)
    columns = ColumnFilter(wanted)
    if isinstance(source, Table):
        return source
    if isinstance(source, Database):
        names, arrow = source.read(columns.choose)
        return table_of(str(source), names, arrow, columns)
    if not isinstance(source, Batch | Path | Url):
        return read_frame(source, what, columns)
    files = _FileReader(columns, form or TextFile())
    if isinstance(source, Batch):
        return files.read_batch(source)
    with local_copy(source) as path:
        return files.read(path, str(source))


@dataclass(frozen=True)
class _FileReader:
    """Reads local files. `shown` is how messages call a path, which may be a temporary copy."""

    columns: ColumnFilter
    form: TextFile

    def read(self, path: Path, shown: str, groups: Sequence[int] = ()) -> Table:
        """Return a file, a folder or a glob. `groups` limits a Parquet file to those row groups."""
        if not path.is_file() and (files := files_of(path)):
            parts = [
                self._read_part(file, str(file).replace(str(path), shown), path) for file in files
            ]
            return stacked(shown, parts)
        require_file(path)
        try:
            return self._read_file(path, shown, groups)
        except InputError:
            raise
        except READ_ERRORS as error:
            raise InputError(
                f"{shown} cannot be read: {str(error).strip()}. Mend or export it again."
            ) from None

    def read_batch(self, batch: Batch) -> Table:
        parts = [
            self._read_part(file, str(file), batch.whole, groups)
            for file, groups in batch.parts.items()
        ]
        return stacked(str(batch.whole), parts)

    def _read_part(
        self, file: Path, shown: str, whole: Path, groups: Sequence[int] = ()
    ) -> Table | None:
        """Return one file of the source `whole`, or None if it has not a byte."""
        if not file.stat().st_size:
            return None
        return _with_partition_columns(self.read(file, shown, groups), file, whole)

    def _read_file(self, path: Path, shown: str, groups: Sequence[int]) -> Table:
        name = path.name.lower()
        form = self.form
        if re.search(ARCHIVE, name):
            return self._read_archive(path, shown)
        if re.search(PARQUET, name):
            return _read_parquet(path, shown, self.columns, groups)
        if re.search(FEATHER, name):
            return read_frame(pa.ipc.open_file(path).read_all(), shown, self.columns)
        if re.search(WORKBOOK, name):
            text = sheet_as_csv(path, shown, form.sheet)
            as_csv = form.model_copy(update={"separator": ",", "quote": "double"})
            return _read_delimited(lambda: text, shown, self.columns, as_csv)
        if re.search(JSON, name):
            rows = _json_rows(read_text(path, form.encoding).strip())
            return read_frame(rows, shown, self.columns)
        return _read_delimited(lambda: read_text(path, form.encoding), shown, self.columns, form)

    def _read_archive(self, path: Path, shown: str) -> Table:
        with tempfile.TemporaryDirectory() as folder:
            if path.name.lower().endswith(".zip"):
                shutil.unpack_archive(path, folder)
            else:  # the filter keeps a tar file's members inside the folder
                shutil.unpack_archive(path, folder, filter="data")
            if not files_of(Path(folder)):
                raise InputError(f"{shown} holds no table.")
            return self.read(Path(folder), shown)


def _with_partition_columns(table: Table, file: Path, whole: Path) -> Table:
    """Add a column for each folder between `whole` and its `file` that is named like `day=3`."""
    for folder in file.parent.parts:
        if "=" not in folder or folder in whole.parts:
            continue
        name, value = unquote(folder).split("=", 1)
        if name not in table.names:
            values = pa.repeat("" if value == HIVE_BLANK else value, len(table))
            arrow = table.arrow.append_column(name, values)
            table = replace(table, names=[*table.names, name], arrow=arrow)
    return table


def _json_rows(text: str) -> Any:
    """Return the rows of a JSON list, or of a text with an object on each line."""
    if text.startswith("["):
        return json.loads(text)
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows.append(json.loads(line))
        except ValueError as error:
            raise ValueError(f"line {number} is not a JSON object ({error})") from None
    return rows


def _read_parquet(path: Path, shown: str, columns: ColumnFilter, groups: Sequence[int]) -> Table:
    file = pq.ParquetFile(path)
    names = file.schema_arrow.names
    chosen = columns.choose(names)
    if not groups:
        return table_of(shown, names, file.read(chosen), columns)
    rows_above = sum(file.metadata.row_group(group).num_rows for group in range(groups[0]))
    table = table_of(shown, names, file.read_row_groups(groups, chosen), columns)
    return replace(table, lines=lambda row: f"{shown}, row {rows_above + row + 1}")


def row_groups(path: Path) -> list[int]:
    """Return the rows in each row group. A file that is not sound Parquet has no groups."""
    with contextlib.suppress(pa.ArrowException, OSError):  # reading the file will say what is wrong
        metadata = pq.read_metadata(path)
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return []


def _read_delimited(
    load_text: Callable[[], str], shown: str, columns: ColumnFilter, form: TextFile
) -> Table:
    """The table does not keep the text. It is loaded again only to find the line of a bad cell."""
    layout, text = TextLayout.of(load_text().encode(), form.separator, form.quote)
    if not layout.names:
        raise InputError(f"{shown} is empty. It needs a header, and a line for each row.")
    headers = form.headers
    if headers and {loose(name) for name in layout.names}.isdisjoint(map(loose, headers[0])):
        layout = _without_header(layout, text, headers, shown)

    def place(row: int) -> str:
        try:
            _, loaded = TextLayout.of(load_text().encode(), form.separator, layout.quote)
            return f"{shown}, line {layout.line_of(loaded, row)}"
        except InputError, csv.Error:  # it was in an archive, or a download
            return f"{shown}, row {row + 1}"

    return Table(shown, layout.names, layout.read(text, columns.choose(layout.names)), place)


def _without_header(
    layout: TextLayout, text: bytes, headers: list[tuple[str, ...]], shown: str
) -> TextLayout:
    """Return the layout in which the first line is a row, under the first header of its width."""
    fitting = [names for names in headers if len(names) == len(layout.names)]
    if not fitting:
        raise InputError(
            f"{shown} has no header and {len(layout.names)} columns, but `columns` names "
            f"{len(headers[0])}. Check those names, and the `separator`."
        )
    lines = text[:HEAD_BYTES].splitlines()
    blank_lines = next(number for number, line in enumerate(lines) if line.strip())
    return replace(layout, skipped=blank_lines, names=list(fitting[0]))


def files_of(path: Path) -> list[Path]:
    """Return a file itself, or the parts in a folder or a glob, with part 10 after part 9."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in path.rglob("*") if not _is_sidecar(file.relative_to(path))]
    else:
        # Path.glob takes no absolute pattern.
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    return sorted(filter(Path.is_file, found), key=_with_padded_numbers)


def _is_sidecar(relative: Path) -> bool:
    return bool(re.search(SIDECARS, relative.as_posix().lower()))


def _with_padded_numbers(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path))


def stacked(source: str, found: Sequence[Table | None]) -> Table:
    """Return the parts of a source as one table. They must have the same columns."""
    parts = [part for part in found if part is not None and part.names]
    if not parts:
        raise InputError(f"{source} is empty: none of its parts has a row.")
    first = parts[0]
    for part in parts:
        _require_columns_of(part, first)
        _require_columns_of(first, part)
    columns = {
        name: _in_one_type([part.cells(name) for part in parts])
        for name in first.arrow.column_names
    }
    starts = np.cumsum([0, *map(len, parts)])
    places = [part.place for part in parts]

    def place(row: int) -> str:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return places[number](row - int(starts[number]))

    return Table(source, first.names, pa.table(columns), place)


def _require_columns_of(table: Table, other: Table) -> None:
    """Refuse `other` if it lacks a column of `table`."""
    lacking = [name for name in table.names if loose(name) not in map(loose, other.names)]
    if lacking:
        raise InputError(
            f"{table.source} and {other.source} differ in the columns: the second lacks "
            f"{', '.join(lacking)}. Name parts of one table alone, say by a glob."
        )


def _in_one_type(parts: list[Cells]) -> pa.ChunkedArray:
    """Return the parts of a column in a type that holds them all."""
    nested_types = {cells.nested and cells.nested.type for cells in parts}
    if len(nested_types) == 1 and parts[0].nested:
        return pa.chunked_array([cells.nested for cells in parts])
    pieces = [cells.values for cells in parts]
    types = {piece.type for piece in pieces}
    if len(types) == 1:
        return pa.chunked_array(pieces)
    if all(map(pa.types.is_floating, types)):
        return pa.chunked_array([piece.cast(pa.float64()) for piece in pieces])
    if all(map(pa.types.is_temporal, types)):
        finest = max((getattr(kind, "unit", "s") for kind in types), key=TIME_UNITS.index)
        return pa.chunked_array([piece.cast(pa.timestamp(finest)) for piece in pieces])
    # A part with a blank often has floats where others have integers. Both spell an id alike.
    texts = [piece if pa.types.is_string(piece.type) else spell(piece) for piece in pieces]
    return pa.chunked_array(texts)


def fingerprint(source: Any) -> str | None:
    """Return the SHA-256 of a local file, or of the digests of its parts."""
    if not isinstance(source, str | Path):
        return None
    path = Path(source)
    if not path.is_file():
        digests = "".join(str(fingerprint(part)) for part in files_of(path))
        return hashlib.sha256(digests.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
