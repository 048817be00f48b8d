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
from playhead.data.frames import Choice, read_frame, table_of
from playhead.data.ids import spell
from playhead.data.settings import TextFile, as_source
from playhead.data.tables import Cells, Table, loose
from playhead.data.text import HEAD_BYTES, Layout
from playhead.data.workbooks import sheet_as_csv

COMPRESSED = r"(\.gz|\.bz2|\.xz|\.zst|\.lz4)?$"
ARCHIVES = r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$"
PARQUET = r"\.(parquet|pq)$"
SIDECARS = r"(^|/)([._]|readme|license)"
TIME_UNITS = ["s", "ms", "us", "ns"]


@dataclass(frozen=True)
class Batch:
    """Some files of a source, one after another: each with some of its Parquet row groups, or none for all of it."""

    whole: Path
    parts: dict[Path, list[int]]


def read_table(
    source: Any,
    wanted: Collection[str] | None = None,
    what: str = "the frame",
    form: TextFile | None = None,
) -> Table:
    """`wanted` limits the columns, `what` is how messages call a frame, and `form` says how text is written."""
    source = as_source(source)
    choose = Choice(wanted)
    form = form or TextFile()
    if isinstance(source, Table):
        return source
    if isinstance(source, Batch):
        whole = source.whole
        parts = [
            _read_part(part, str(part), whole, choose, form, own)
            for part, own in source.parts.items()
        ]
        return stacked(str(whole), parts)
    if isinstance(source, Database):
        names, arrow = source.read(choose.columns)
        return table_of(str(source), names, arrow, choose)
    if not isinstance(source, Path | Url):
        return read_frame(source, what, choose)
    with local_copy(source) as path:
        return _read_path(path, str(source), choose, form)


def _read_path(
    path: Path, shown: str, choose: Choice, form: TextFile, groups: Sequence[int] = ()
) -> Table:
    def is_a(suffixes: str) -> bool:
        return bool(re.search(suffixes, path.name.lower()))

    if not path.is_file() and (parts := files_of(path)):
        names = [str(part).replace(str(path), shown) for part in parts]
        return stacked(
            shown,
            [_read_part(p, name, path, choose, form) for p, name in zip(parts, names, strict=True)],
        )
    require_file(path)
    try:
        if is_a(ARCHIVES):
            with tempfile.TemporaryDirectory() as folder:
                shutil.unpack_archive(
                    path, folder, **({} if is_a(r"\.zip$") else {"filter": "data"})
                )  # type: ignore[arg-type]
                if not files_of(Path(folder)):
                    raise InputError(f"{shown} holds no table.")
                return _read_path(Path(folder), shown, choose, form)
        if is_a(PARQUET):
            return _read_parquet(path, shown, choose, groups)
        if is_a(r"\.(feather|arrow)$"):
            return read_frame(pa.ipc.open_file(path).read_all(), shown, choose)
        if is_a(r"\.(xlsx|xlsm|xls|ods)$"):
            text = sheet_as_csv(path, shown, form.sheet)
            return _read_text(
                lambda: text,
                shown,
                choose,
                form.model_copy(update={"separator": ",", "quote": "double"}),
            )
        if is_a(rf"\.(jsonl|ndjson|json){COMPRESSED}"):
            return read_frame(_json_rows(read_text(path, form.encoding).strip()), shown, choose)
        return _read_text(lambda: read_text(path, form.encoding), shown, choose, form)
    except InputError:
        raise
    except (
        pa.ArrowException,
        csv.Error,
        OSError,
        EOFError,
        ValueError,
        BadZipFile,
        CalamineError,
        LZMAError,
    ) as error:
        raise InputError(
            f"{shown} cannot be read: {str(error).strip()}. Mend or export it again."
        ) from None


def _json_rows(text: str) -> Any:
    if text.startswith("["):
        return json.loads(text)
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"line {number} is not a JSON object ({error})") from None
    return rows


def _read_parquet(path: Path, shown: str, choose: Choice, groups: Sequence[int]) -> Table:
    file = pq.ParquetFile(path)
    names = file.schema_arrow.names
    if not groups:
        return table_of(shown, names, file.read(choose.columns(names)), choose)
    above = sum(file.metadata.row_group(group).num_rows for group in range(groups[0]))
    table = table_of(shown, names, file.read_row_groups(groups, choose.columns(names)), choose)
    return replace(table, lines=lambda row: f"{shown}, row {above + row + 1}")


def row_groups(path: Path) -> list[int]:
    """How many rows each has. There are none in a file that is not sound Parquet: reading it says why."""
    with contextlib.suppress(pa.ArrowException, OSError):
        metadata = pq.read_metadata(path)
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return []


def _read_text(text: Callable[[], str], shown: str, choose: Choice, form: TextFile) -> Table:
    """The text is asked for again only to find the line of a bad cell."""
    layout, encoded = Layout.of(text().encode(), form.separator, form.quote)
    if not layout.names:
        raise InputError(f"{shown} is empty. It needs a header, and a line for each row.")
    headers = form.headers
    if headers and {loose(name) for name in layout.names}.isdisjoint(map(loose, headers[0])):
        if not (fitting := [names for names in headers if len(names) == len(layout.names)]):
            raise InputError(
                f"{shown} has no header and {len(layout.names)} columns, but `columns` names {len(headers[0])}. "
                "Check those names, and the `separator`."
            )
        first = next(n for n, line in enumerate(encoded[:HEAD_BYTES].splitlines()) if line.strip())
        layout = replace(layout, skipped=first, names=list(fitting[0]))

    def place(row: int) -> str:
        try:
            return f"{shown}, line {layout.line_of(Layout.of(text().encode(), form.separator, layout.quote)[1], row)}"
        except (InputError, csv.Error):  # it was in an archive, or a download
            return f"{shown}, row {row + 1}"

    return Table(shown, layout.names, layout.read(encoded, choose.columns(layout.names)), place)


def files_of(path: Path) -> list[Path]:
    """A file itself, or the parts in a folder or a glob, with part 10 after part 9."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            p
            for p in path.rglob("*")
            if not re.search(SIDECARS, p.relative_to(path).as_posix().lower())
        ]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207, the pattern is absolute
    return sorted(
        (p for p in found if p.is_file()),
        key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(30), str(p)),
    )


def _read_part(
    part: Path, shown: str, whole: Path, choose: Choice, form: TextFile, groups: Sequence[int] = ()
) -> Table | None:
    """Folders named like `day=3` give a column. A part without a byte has no rows."""
    if not part.stat().st_size:
        return None
    table = _read_path(part, shown, choose, form, groups)
    folders = [
        folder for folder in part.parent.parts if "=" in folder and folder not in whole.parts
    ]
    for name, value in (unquote(folder).split("=", 1) for folder in folders):
        if name not in table.names:
            values = pa.repeat("" if value == "__HIVE_DEFAULT_PARTITION__" else value, len(table))
            table = replace(
                table, names=[*table.names, name], arrow=table.arrow.append_column(name, values)
            )
    return table


def stacked(source: str, found: Sequence[Table | None]) -> Table:
    parts = [part for part in found if part is not None and part.names]
    if not parts:
        raise InputError(f"{source} is empty: none of its parts has a row.")
    for part in parts:
        for one, other in (part, parts[0]), (parts[0], part):
            if extra := [name for name in one.names if loose(name) not in map(loose, other.names)]:
                problem = f"{one.source} and {other.source} differ in the columns: the second lacks {', '.join(extra)}."
                raise InputError(f"{problem} Name parts of one table alone, say by a glob.")
    columns = {
        name: _in_one_type([part.cells(name) for part in parts])
        for name in parts[0].arrow.column_names
    }
    starts = np.cumsum([0, *map(len, parts)])
    places = [part.place for part in parts]

    def place(row: int) -> str:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return places[number](row - int(starts[number]))

    return Table(source, parts[0].names, pa.table(columns), place)


def _in_one_type(parts: list[Cells]) -> pa.ChunkedArray:
    """A part with a blank often has floats where the others have integers. As text, both spell an id alike."""
    if len({cells.nested and cells.nested.type for cells in parts}) == 1 and parts[0].nested:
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
    return pa.chunked_array(
        [piece if pa.types.is_string(piece.type) else spell(piece) for piece in pieces]
    )


def fingerprint(source: Any) -> str | None:
    """The SHA-256 of a local file, or of the digests of its parts."""
    if not isinstance(source, str | Path):
        return None
    if not Path(source).is_file():
        return hashlib.sha256(
            "".join(str(fingerprint(part)) for part in files_of(Path(source))).encode()
        ).hexdigest()
    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
