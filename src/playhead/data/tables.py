"""Files and frames as Arrow tables. Text stays text here: the config says what each column is for."""

import csv
import hashlib
import io
import itertools
import re
import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from playhead.base.errors import InputError, nearest
from playhead.base.files import PathLike, atomic, read_text, require_file
from playhead.data.settings import is_frame


@dataclass(frozen=True)
class Cells:
    """One column as it was found, and where, so that an error can point at a cell."""

    name: str
    values: pa.Array
    source: str
    first_line: int | None = None

    def error(self, row: int, problem: str) -> InputError:
        place = f"row {row + 1}" if self.first_line is None else f"line {self.first_line + row}"
        cell = self.values[row].as_py()
        shown = "a blank" if cell in (None, "") else repr(str(cell))
        return InputError(f"{self.source}, {place}: {self.name} has {shown}, {problem}")

    def with_values(self, values: pa.Array) -> Self:
        return replace(self, values=values)


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str]
    """Every column of the source, read or not."""
    arrow: pa.Table
    first_line: int | None = None

    def __len__(self) -> int:
        return self.arrow.num_rows

    def find(self, name: str) -> str | None:
        """The column that `name` means: itself, or the only one that differs by case and spacing alone."""
        found = [name for other in self.names if other == name] or [n for n in self.names if loose(n) == loose(name)]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns that {name!r} could mean. Rename all but one.")
        return found[0] if found else None

    def cells(self, name: str, path: str = "") -> Cells:
        found = self.find(name)
        if found is None:
            prefix = f"{path}: " if path else ""
            raise InputError(f"{prefix}{self.source} has no column {name!r}. {nearest(name, self.names)}")
        values = self.arrow[found].combine_chunks()
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        if pa.types.is_nested(values.type):
            values = pa.array([None if cell is None else str(cell) for cell in values.to_pylist()], pa.string())
        if pa.types.is_large_string(values.type) or pa.types.is_string_view(values.type) or values.type == pa.null():
            values = values.cast(pa.string())
        return Cells(name, values, self.source, self.first_line)


def loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_table(source: Any, wanted: Collection[str] | None = None, what: str = "the frame") -> Table:
    """Read a frame, or a Parquet, CSV or TSV file, perhaps compressed. `wanted` limits the columns."""
    keep = None if wanted is None else {loose(name) for name in wanted}

    def chosen(names: list[str]) -> list[str]:
        return [name for name in names if (keep is None or loose(name) in keep) and names.count(name) == 1]

    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        names = [str(name) for name in source.columns]
        return Table(what, names, pa.table({n: _from_pandas(source.iloc[:, names.index(n)]) for n in chosen(names)}))
    if is_frame(source):
        arrow = pa.table(source)
        return Table(what, arrow.column_names, arrow.select(chosen(arrow.column_names)))
    path = Path(source)
    require_file(path)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            file = pq.ParquetFile(path)
            return Table(str(path), file.schema_arrow.names, file.read(chosen(file.schema_arrow.names)))
        text = read_text(path).encode()
        separator, skipped, names = _find_header(text, path)
        return Table(str(path), names, _read_rows(text, separator, skipped, names, chosen(names)), skipped + 1)
    except (pa.ArrowException, pd.errors.ParserError, csv.Error, OSError) as error:
        raise InputError(f"{path} cannot be read: {str(error).strip()}. Mend or export it again.") from None


def _from_pandas(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of several types are judged one by one, by their spelling
        return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _find_header(text: bytes, path: Path) -> tuple[str, int, list[str]]:
    """The separator, how many lines end with the header, and its names. Titles above it are narrower than the table."""
    head = text[: 2**20].decode(errors="ignore")

    def rows(separator: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
        return [(reader.line_num, row) for row in itertools.islice(reader, 50) if any(row)]

    def header(separator: str) -> tuple[int, list[str]]:
        found = rows(separator)
        width = statistics.median_high(len(row) for _, row in found) if found else 0
        named = ((line, row) for line, row in found if len(row) >= width - 1 and 2 * sum(map(bool, row)) > width)
        return next(named, (0, []))

    def fit(separator: str) -> tuple[int, int]:
        line, names = header(separator)
        return (len(names) > 1) * sum(len(row) > 1 for n, row in rows(separator) if n >= line), len(names)

    separator = max(",\t;|", key=fit)
    line, names = header(separator)
    if not names:
        raise InputError(f"{path} is empty. It needs a header, and a line for each row.")
    return separator, line, [name.strip() for name in names]


def _read_rows(text: bytes, separator: str, skipped: int, names: list[str], chosen: list[str]) -> pa.Table:
    import pyarrow.csv as pc_csv

    places = [str(i) for i in range(len(names))]
    kept = [places[names.index(name)] for name in chosen]
    try:
        arrow = pc_csv.read_csv(
            pa.BufferReader(text),
            pc_csv.ReadOptions(column_names=places, skip_rows=skipped, block_size=2**24),
            pc_csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in text),
            pc_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string()), include_columns=kept),
        )
    except pa.ArrowInvalid:  # Arrow cannot pad short rows. pandas does, and names the line of a long one.
        frame = pd.read_csv(io.BytesIO(text), sep=separator, header=None, skiprows=skipped - 1, dtype=str, na_filter=False)
        arrow = pa.table({place: pa.array(frame[int(place)].iloc[1:], pa.string()) for place in kept})
    return arrow.select(kept).rename_columns(chosen)


def fingerprint(source: Any) -> str | None:
    """The SHA-256 of a file."""
    if is_frame(source):
        return None
    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_writable(out: PathLike, inputs: Iterable[Any] = ()) -> None:
    """Before the work starts: `out` must be a table's name, and none of the files that the work reads."""
    if any(isinstance(file, str | Path) and Path(file).resolve() == Path(out).resolve() for file in inputs):
        raise InputError(f"{out} is an input of this command. Choose another --out.")
    if Path(out).suffix.lower() not in (".csv", ".parquet") or Path(out).is_dir():
        raise InputError(f"{out}: name a file that ends in .csv or .parquet.")


def write_table(frame: pd.DataFrame, out: PathLike) -> None:
    import pyarrow.csv as pc_csv

    check_writable(out)
    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    with atomic(Path(out)) as draft:
        if draft.suffix.lower() == ".parquet":
            pq.write_table(arrow, draft, use_dictionary=False, write_statistics=False)
        elif all(pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes) and frame.shape[1] > 1:
            with draft.open("wb") as file:  # Arrow is ten times as fast, but quotes every name and text
                file.write(frame.head(0).to_csv(index=False, lineterminator="\n").encode())
                pc_csv.write_csv(arrow, file, pc_csv.WriteOptions(include_header=False))
        else:
            frame.to_csv(draft, index=False, lineterminator="\n")
