"""Tables as files, which appear whole and never in place of an input."""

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
    """`out` must be none of the files that the work reads, no folder that holds one, and no part of any run."""
    path = place(out)
    path = path.resolve() if isinstance(path, Path) else path
    if any(
        _is_within(file, path) for source in inputs for file in _files_read_for(as_source(source))
    ):
        raise InputError(f"{out} is, or holds, an input of this command. Choose another --out.")
    for part in (path, path.parent):
        if part.name.lower() in RUN_PARTS and (part.parent / "run.json").is_file():
            raise InputError(
                f"{out} is a part of the run {part.parent}, which would break. Choose another --out."
            )


def _files_read_for(source: Any) -> Sequence[Place]:
    if isinstance(source, Database):
        return _files_read_for(source.address)
    if isinstance(source, Path):
        return [file.resolve() for file in files_of(source)]
    return [source] if isinstance(source, Url) else []


def _is_within(file: Place, out: Place) -> bool:
    if isinstance(file, Path) and isinstance(out, Path):
        return file.is_relative_to(out)
    own, other = (f"{str(part).rstrip('/')}/" for part in (file, out))
    is_part_of_input = (
        fnmatch(other, f"{own}*") and out.is_file()
    )  # which may be a folder or a glob
    return own.startswith(other) or is_part_of_input


def check_writable(out: PathLike, inputs: Iterable[Any] = ()) -> None:
    """Before the work starts."""
    refuse_to_overwrite(out, inputs)
    require_suffix(out, ".csv", ".parquet")


def require_suffix(out: PathLike, *suffixes: str) -> None:
    path = place(out)
    if path.suffix.lower() not in suffixes or (isinstance(path, Path) and path.is_dir()):
        raise InputError(f"{out}: name a file that ends in {' or '.join(suffixes)}.")


def write_table(frame: pd.DataFrame, out: PathLike) -> None:
    write_frames(iter([frame]), out)


def write_frames(frames: Iterator[pd.DataFrame], out: PathLike) -> None:
    """One table, a part at a time. In a CSV file, a text that would run as a formula gets a leading apostrophe."""
    check_writable(out)
    with atomic(place(out)) as draft:
        (_write_parquet if draft.suffix.lower() == ".parquet" else _write_csv)(frames, draft)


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
                frame.head(0).rename(columns=as_inert_text).to_csv(
                    file, index=False, lineterminator="\n"
                )
            texts = {
                name: frame[name].map(as_inert_text)
                for name in frame.select_dtypes(exclude="number")
            }
            if texts or frame.shape[1] < 2:
                frame.assign(**texts).to_csv(file, header=False, index=False, lineterminator="\n")
            else:  # Arrow is ten times as fast, but quotes every text, and gives a lone blank no line of its own
                arrow = pa.Table.from_pandas(frame, preserve_index=False)
                arrow_csv.write_csv(arrow, file, arrow_csv.WriteOptions(include_header=False))


def as_inert_text(cell: Any) -> Any:
    """With a leading apostrophe if a spreadsheet would run it as a formula. A signed number is no formula."""
    is_formula = (
        isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(NUMBER, cell)
    )
    return f"'{cell}" if is_formula else cell
