"""Tables as files, which appear whole and never in place of an input."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from playhead.base.errors import InputError
from playhead.base.files import atomic
from playhead.base.places import PathLike, Place, Url, place
from playhead.data.databases import Database
from playhead.data.settings import as_source
from playhead.data.sources import files_of

RUN_PARTS = {
    "run.json", "contents.json", "config.yaml", "metrics.json", "history", "models",
    "validation.parquet", "predictions.parquet", "test.parquet", "answers.parquet",
}  # fmt: skip
"""The names in a run's folder that belong to the run. Whatever else is there is the user's."""
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def refuse_to_overwrite(out: PathLike | Url, inputs: Iterable[Any] = ()) -> None:
    """Refuse an `out` that is one of the `inputs`, a folder that holds one, or a part of a run."""
    path = place(out)
    if isinstance(path, Path):
        path = path.resolve()
    for source in inputs:
        if any(_would_replace(path, file) for file in _files_read_for(as_source(source))):
            raise InputError(f"{out} is, or holds, an input of this command. Choose another --out.")
    for part in (path, path.parent):
        if part.name.lower() in RUN_PARTS and (part.parent / "run.json").is_file():
            raise InputError(
                f"{out} is a part of the run {part.parent}, which would break. "
                "Choose another --out."
            )


def _files_read_for(source: Any) -> Sequence[Place]:
    if isinstance(source, Database):
        return _files_read_for(source.address)
    if isinstance(source, Path):
        return [file.resolve() for file in files_of(source)]
    return [source] if isinstance(source, Url) else []


def _would_replace(out: Place, file: Place) -> bool:
    if isinstance(file, Path) and isinstance(out, Path):
        return file.is_relative_to(out)
    file_prefix = str(file).rstrip("/") + "/"
    out_prefix = str(out).rstrip("/") + "/"
    # An input at a URL has not been listed, so it may be a folder or a glob that takes in `out`.
    is_part_of_input = fnmatch(out_prefix, f"{file_prefix}*") and out.is_file()
    return file_prefix.startswith(out_prefix) or is_part_of_input


def check_writable(out: PathLike, inputs: Iterable[Any] = ()) -> None:
    """Refuse, before the work starts, an `out` that no table may be written to."""
    refuse_to_overwrite(out, inputs)
    require_suffix(out, ".csv", ".parquet")


def require_suffix(out: PathLike, *suffixes: str) -> None:
    """Refuse an `out` that is a folder, or ends in none of the `suffixes`."""
    path = place(out)
    if path.suffix.lower() not in suffixes or (isinstance(path, Path) and path.is_dir()):
        raise InputError(f"{out}: name a file that ends in {' or '.join(suffixes)}.")


def write_table(frame: pd.DataFrame, out: PathLike) -> None:
    """Write a frame as a CSV or Parquet file, according to the suffix of `out`."""
    write_frames(iter([frame]), out)


def write_frames(frames: Iterator[pd.DataFrame], out: PathLike) -> None:
    """Write one table, a part at a time.

    In a CSV file, a text that would run as a formula gets a leading apostrophe.
    """
    check_writable(out)
    with atomic(place(out)) as draft:
        if draft.suffix.lower() == ".parquet":
            _write_parquet(frames, draft)
        else:
            _write_csv(frames, draft)


def _write_parquet(frames: Iterator[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=False, write_statistics=False
    ) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_csv(frames: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow.csv as arrow_csv

    with path.open("wb") as file:
        for frame in frames:
            if not file.tell():
                header = frame.head(0).rename(columns=as_inert_text)
                header.to_csv(file, index=False, lineterminator="\n")
            texts = {
                name: frame[name].map(as_inert_text)
                for name in frame.select_dtypes(exclude="number")
            }
            # Arrow is ten times as fast, but quotes every text, and gives a lone blank no line.
            if texts or frame.shape[1] < 2:
                frame.assign(**texts).to_csv(file, header=False, index=False, lineterminator="\n")
            else:
                arrow = pa.Table.from_pandas(frame, preserve_index=False)
                arrow_csv.write_csv(arrow, file, arrow_csv.WriteOptions(include_header=False))


def as_inert_text(cell: Any) -> Any:
    """Return the cell, after an apostrophe if a spreadsheet would run it as a formula."""
    if isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(NUMBER, cell):
        return f"'{cell}"
    return cell


def as_written(ids: pa.Array) -> pd.Series:
    """Return ids for a table of results. Numbers stay numbers, and 007 stays 007."""
    with contextlib.suppress(pa.ArrowException):
        numbers = ids.cast(pa.int64())
        if numbers.cast(pa.string()).equals(ids):
            ids = numbers
    return ids.to_pandas(integer_object_nulls=True)
