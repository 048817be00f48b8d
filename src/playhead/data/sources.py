"""Files, folders and frames as tables, each kind by its library."""

import contextlib
import csv
import glob
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from lzma import LZMAError
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from playhead.base.errors import InputError
from playhead.base.files import read_text, require_file
from playhead.data.settings import is_frame
from playhead.data.tables import Table, loose
from playhead.data.text import Layout

Choose = Callable[[list[str]], list[str]]
Headers = Sequence[Sequence[str]]
COMPRESSED = r"(\.gz|\.bz2|\.xz|\.zst|\.lz4)?$"
ARCHIVES = r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)$"
PARQUET = r"\.(parquet|pq)$"
SIDECARS = r"(^|/)([._]|readme|license)"


@dataclass(frozen=True)
class Batch:
    """Some files of a source, one after another: each with some of its Parquet row groups, or none for all of it."""

    whole: Path
    parts: dict[Path, list[int]]


def read_table(
    source: Any, wanted: Collection[str] | None = None, what: str = "the frame", headers: Headers = ()
) -> Table:
    """`wanted` limits the columns. Text without a header takes the first of `headers` that has its width."""
    keep = None if wanted is None else {loose(name) for name in wanted}

    def choose(names: list[str]) -> list[str]:
        return [name for name in names if (keep is None or loose(name) in keep) and names.count(name) == 1]

    if isinstance(source, Table):
        return source
    if isinstance(source, Batch):
        whole = source.whole
        parts = [_read_part(part, str(part), whole, choose, headers, own) for part, own in source.parts.items()]
        return stacked(str(whole), parts)
    if not isinstance(source, str | Path):
        return _read_frame(source, what, choose)
    return _read_path(Path(source), str(source), choose, headers)


def _read_frame(frame: Any, what: str, choose: Choose) -> Table:
    if isinstance(frame, pd.Series):  # a row of a frame, or else a column
        frame = frame.to_dict() if frame.index.inferred_type == "string" else frame.to_frame()
    if isinstance(frame, Mapping) and frame and all(pd.api.types.is_list_like(value) for value in frame.values()):
        if len({len(column) for column in frame.values()}) > 1:
            raise InputError(f"{what} has columns of different lengths.")
        return Table(what, list(frame), pa.table({name: _as_arrow(frame[name]) for name in choose(list(frame))}))
    if isinstance(frame, pd.DataFrame):
        names = [str(name) for name in frame.columns]
        columns = dict(zip(names, (column for _, column in frame.items()), strict=True))
        return Table(
            what, names, pa.table({name: _as_arrow(columns[name]) for name in choose(names)}), index=frame.index
        )
    if is_frame(frame):
        arrow = pa.table(frame)
        return Table(what, arrow.column_names, arrow.select(choose(arrow.column_names)))
    rows = [frame] if isinstance(frame, Mapping) else frame
    if not (isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)):
        raise InputError(f"{what} should be a path, a DataFrame, a row as a dict, or a list of such rows.")
    names = list({name: None for row in rows for name in row})
    return Table(what, names, pa.table({name: _as_arrow([row.get(name) for row in rows]) for name in choose(names)}))


def _as_arrow(column: Any) -> pa.Array:
    try:
        is_numpy = isinstance(getattr(column, "dtype", None), np.dtype)  # which Arrow takes much sooner than a Series
        return pa.array(np.asarray(column) if is_numpy else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of several types are judged one by one, by their spelling
        return pa.array(pd.Series(column, dtype=object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _read_path(path: Path, shown: str, choose: Choose, headers: Headers, groups: Sequence[int] = ()) -> Table:
    def is_a(suffixes: str) -> bool:
        return bool(re.search(suffixes, path.name.lower()))

    if not path.is_file() and (parts := files_of(path)):
        names = [str(part).replace(str(path), shown) for part in parts]
        return stacked(
            shown, [_read_part(p, name, path, choose, headers) for p, name in zip(parts, names, strict=True)]
        )
    require_file(path)
    try:
        if is_a(ARCHIVES):
            with tempfile.TemporaryDirectory() as folder:
                shutil.unpack_archive(path, folder, **({} if is_a(r"\.zip$") else {"filter": "data"}))  # type: ignore[arg-type]
                if not files_of(Path(folder)):
                    raise InputError(f"{shown} holds no table.")
                return _read_path(Path(folder), shown, choose, headers)
        if is_a(PARQUET):
            return _read_parquet(path, shown, choose, groups)
        if is_a(r"\.(feather|arrow)$"):
            return _read_frame(pa.ipc.open_file(path).read_all(), shown, choose)
        if is_a(r"\.(xlsx|xlsm|xls|ods)$"):
            sheet = pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="calamine")
            return _read_text(lambda: sheet.to_csv(header=False, index=False), shown, choose, headers)
        if is_a(rf"\.(jsonl|ndjson|json){COMPRESSED}"):
            text = read_text(path).strip()
            rows = (
                json.loads(text) if text[:1] == "[" else [json.loads(line) for line in text.split("\n") if line.strip()]
            )
            return _read_frame(rows, shown, choose)
        return _read_text(lambda: read_text(path), shown, choose, headers)
    except InputError:
        raise
    except (pa.ArrowException, csv.Error, OSError, EOFError, ValueError, BadZipFile, CalamineError, LZMAError) as error:
        raise InputError(f"{shown} cannot be read: {str(error).strip()}. Mend or export it again.") from None


def _read_parquet(path: Path, shown: str, choose: Choose, groups: Sequence[int]) -> Table:
    file = pq.ParquetFile(path)
    names = file.schema_arrow.names
    if not groups:
        return Table(shown, names, file.read(choose(names)))
    above = sum(file.metadata.row_group(group).num_rows for group in range(groups[0]))
    return Table(shown, names, file.read_row_groups(groups, choose(names)), lambda i: f"{shown}, row {above + i + 1}")


def row_groups(path: Path) -> list[int]:
    """How many rows each has. There are none in a file that is not sound Parquet: reading it says why."""
    with contextlib.suppress(pa.ArrowException, OSError):
        metadata = pq.read_metadata(path)
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return []


def _read_text(text: Callable[[], str], shown: str, choose: Choose, headers: Headers) -> Table:
    """The text is asked for again only to find the line of a bad cell."""
    encoded = text().encode()
    layout = Layout.of(encoded)
    if not layout.names:
        raise InputError(f"{shown} is empty. It needs a header, and a line for each row.")
    if headers and {loose(name) for name in layout.names}.isdisjoint(map(loose, headers[0])):
        if not (fitting := [names for names in headers if len(names) == len(layout.names)]):
            raise InputError(
                f"{shown} has no header and {len(layout.names)} columns, but `columns` names {len(headers[0])}."
            )
        first = next(n for n, line in enumerate(encoded[: 2**20].splitlines()) if line.strip())
        layout = replace(layout, skipped=first, names=list(fitting[0]))

    def place(row: int) -> str:
        try:
            return f"{shown}, line {layout.line_of(text(), row)}"
        except (InputError, csv.Error):  # it was in an archive
            return f"{shown}, row {row + 1}"

    return Table(shown, layout.names, layout.read(encoded, choose(layout.names)), place)


def files_of(path: Path) -> list[Path]:
    """A file itself, or the parts in a folder or a glob, with part 10 after part 9."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [p for p in path.rglob("*") if not re.search(SIDECARS, p.relative_to(path).as_posix().lower())]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207, the pattern is absolute
    return sorted((p for p in found if p.is_file()), key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(30), str(p)))


def _read_part(
    part: Path, shown: str, whole: Path, choose: Choose, headers: Headers, groups: Sequence[int] = ()
) -> Table | None:
    """Folders named like `day=3` give a column. A part without a byte has no rows."""
    if not part.stat().st_size:
        return None
    table = _read_path(part, shown, choose, headers, groups)
    folders = [folder for folder in part.parent.parts if "=" in folder and folder not in whole.parts]
    for name, value in (unquote(folder).split("=", 1) for folder in folders):
        if name not in table.names:
            values = pa.repeat("" if value == "__HIVE_DEFAULT_PARTITION__" else value, len(table))
            table = replace(table, names=[*table.names, name], arrow=table.arrow.append_column(name, values))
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
    columns = {}
    for name in parts[0].arrow.column_names:
        pieces = [part.cells(name).values for part in parts]
        types = {piece.type for piece in pieces}
        common = pa.float64() if all(map(pa.types.is_floating, types)) else pa.string()
        columns[name] = pa.chunked_array([piece.cast(common) for piece in pieces] if len(types) > 1 else pieces)
    starts, places = np.cumsum([0, *map(len, parts)]), [part.place for part in parts]

    def place(row: int) -> str:
        number = int(np.searchsorted(starts, row, "right")) - 1
        return places[number](row - int(starts[number]))

    return Table(source, parts[0].names, pa.table(columns), place)


def fingerprint(source: Any) -> str | None:
    """The SHA-256 of a file, or of the digests of its parts."""
    if not isinstance(source, str | Path):
        return None
    if not Path(source).is_file():
        return hashlib.sha256("".join(str(fingerprint(part)) for part in files_of(Path(source))).encode()).hexdigest()
    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
