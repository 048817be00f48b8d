"""The training file as slices of one encoded log. No process reads more than a slice of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Arrays, gather
from playhead.base.errors import InputError
from playhead.base.files import require_file
from playhead.base.work import in_parallel
from playhead.data.ids import Vocabulary
from playhead.data.joined import JoinedTable
from playhead.data.labels import LabelSummary
from playhead.data.log import End, Log
from playhead.data.reader import Reader
from playhead.data.settings import Data
from playhead.data.sources import Batch, files_of, read_table, row_groups, stacked
from playhead.data.tables import Table
from playhead.distributed.partitions import Partition, discard
from playhead.distributed.workers import Workers
from playhead.features.engine import Engine
from playhead.pipelines.config import Config
from playhead.pipelines.history import engine_with
from playhead.pipelines.opening import read_further_logs, with_clock_and_validation

SLICE_ROWS = 2**21
SAMPLE_ROWS = 200_000
BYTES_PER_ROW = 20
"""A guess, for files that do not say how many rows they have."""
TELLING_VALUES = 4
"""How many of a column's first distinct values a sample is sure to have."""
LEADING_ZERO = r"^0\d+$"
FRACTION = r"[.,]0*[1-9]"


@dataclass(frozen=True)
class Job:
    """What every task knows."""

    config: Config
    schema: Log
    """The log without its rows: its settings, vocabularies, side tables and end."""
    folder: Path
    """The scratch folder, which all workers see."""
    further: dict[str, Log]
    """The further logs, which every worker holds whole."""

    @cached_property
    def engine(self) -> Engine:
        """The config's engine."""
        return engine_with(self.config.plan(), self.further)

    @property
    def rows(self) -> int:
        """The number of rows in the whole log."""
        return self.schema.end.place + 1

    def log(self, arrays: Arrays) -> Log:
        """Return the log among a partition's arrays. The names of the others begin with @."""
        own = {name: values for name, values in arrays.items() if not name.startswith("@")}
        return replace(self.schema, arrays=own)

    def arrays_for(self, *columns: str | None) -> list[str]:
        """Return the names of the arrays that give a log these columns, even from side tables."""
        wanted = set(columns)
        for name, provider in self.engine.plan.providers.items():
            if name in columns:
                wanted.add(self.schema.data.user_column)
                wanted.update(need.column for need in provider.needs(self.schema.data))
        needed = []
        for name in self.schema.arrays:
            role, _, column = name.partition(":")
            if role in ("target", "time", "link") or column in wanted:
                needed.append(name)
        return needed

    def read_columns(self, partition: Partition, *columns: str) -> Log:
        """Return a partition's log, with only the arrays that these columns need."""
        return self.log(partition.only(self.arrays_for(*columns)).read())


@dataclass(frozen=True)
class SlicedLog:
    """The training file, once it has been encoded into slices on disk."""

    config: Config
    reader: Reader
    schema: Log
    """The log without its rows."""
    slices: list[Partition]
    """In the file's order."""
    labels: LabelSummary
    notes: list[str]
    further: dict[str, Log]

    def job(self, folder: Path, later: Log | None = None) -> Job:
        """Return the job for this log. The `later` rows, which are to be predicted, may add ids."""
        schema = self.schema
        if later is not None:
            schema = replace(schema, vocabularies=later.vocabularies)
        config = self.config.model_copy(update={"data": schema.data})
        return Job(config, schema, folder, self.further)


def read_log(workers: Workers, config: Config) -> SlicedLog:
    """Read a config's training file into slices.

    A sample of the file settles how it is read. Each slice is then encoded on its own, and last,
    the slices' vocabularies are made one.
    """
    batches = _batches(workers, config.data)
    if config.follows_test_file and len(batches) > 1:
        raise InputError(
            "clock, validation: the log is too large to mirror the test file on a cluster. "
            "Name both in the config: `playhead init` on a sample of the users proposes them."
        )
    config, notes = with_clock_and_validation(config, config.data.train)
    # The reader is sent to every worker, so it must not hold frames of rows.
    without_rows = config.data.model_copy(update={"train": Path(), "test": None})
    reader = Reader.open(without_rows, config.needs())

    sample_rows = SAMPLE_ROWS // len(batches) + 1
    samples = workers.map("sampling", _sample, workers.share(reader), batches, rows=sample_rows)
    source = samples[0].source
    schema = _schema_of(reader.sample_log(stacked(source, samples)))

    filled = [batch for batch, sample in zip(batches, samples, strict=True) if len(sample)]
    parts = workers.map(
        "reading", _encode, workers.share((reader, schema)), filled, folder=workers.folder
    )
    vocabularies, slices = _unify_codes(workers, parts)
    reader.facts.matched = {
        name: sum(part.matched[name] for part in parts) for name in reader.facts.matched
    }
    reader.require_matches(source)

    last_place = sum(map(len, slices)) - 1
    last_time = max(part.last_time for part in parts) if config.data.time else last_place
    end = End(last_place, last_time)
    schema = replace(schema, vocabularies=schema.vocabularies | vocabularies, part_of=end)
    labels = LabelSummary.of_parts([part.labels for part in parts])
    further = read_further_logs(config, reader, schema)
    return SlicedLog(config, reader, schema, slices, labels, notes, further)


def _schema_of(sample: Log) -> Log:
    """Return a sample without its rows, and with only the vocabularies that it has in full."""
    of_side_tables = {
        name: vocabulary
        for name, vocabulary in sample.vocabularies.items()
        if f"id:{name}" in sample.sides
    }
    return replace(sample.take(np.zeros(0, np.int32)), vocabularies=of_side_tables)


def _batches(workers: Workers, data: Data) -> list[Any]:
    """Return the source of each slice. Small pieces of files are put together."""
    source = data.train
    if not isinstance(source, Path):  # a frame, a database or a URL, which this process reads whole
        return [read_table(source, form=data)]
    whole = source.absolute()
    files = files_of(whole)
    if not files:
        require_file(source)
    workers.require_visible(files[0], "Put the log where they all find it under this path.")
    batches = list[Batch]()
    room = 0
    for file, groups, rows in _pieces(files):
        if not batches or rows > room:
            batches.append(Batch(whole, {}))
            room = SLICE_ROWS
        batches[-1].parts.setdefault(file, []).extend(groups)
        room -= rows
    if not batches:
        raise InputError(f"{source} is empty: none of its parts has a row.")
    return batches


class _Piece(NamedTuple):
    """The least that can be read on its own: a row group of Parquet, or another file whole."""

    file: Path
    row_groups: list[int]
    rows: int
    """An estimate, unless the file is Parquet."""


def _pieces(files: list[Path]) -> Iterator[_Piece]:
    for file in files:
        if sizes := row_groups(file):
            yield from (_Piece(file, [group], rows) for group, rows in enumerate(sizes))
        elif size := file.stat().st_size:
            yield _Piece(file, [], size // BYTES_PER_ROW)


def _sample(reader: Reader, batch: Any, rows: int) -> Table:
    table = reader.table(batch)
    drawn = np.random.default_rng(0).choice(len(table), min(rows, len(table)), replace=False)
    telling = []
    for name in table.arrow.column_names:
        telling += _telling_rows(table.cells(name).values)
    chosen = np.unique(np.append(drawn, np.array(telling, int)))
    place = table.place  # so that the function below does not take the whole table along
    sample = table.arrow.take(chosen)
    return Table(table.source, table.names, sample, lambda row: place(int(chosen[row])))


def _telling_rows(values: pa.Array) -> list[int]:
    """Return the rows that settle a column's type or classes, however rare they are.

    They have its first few distinct values, a number with a leading zero, and a fraction.
    """
    rows: list[int] = []
    for _ in range(TELLING_VALUES):
        is_seen = pc.is_in(values, values.take(np.array(rows, int)))
        row = pc.index(is_seen, False).as_py()
        if row < 0:
            break
        rows.append(row)
    if pa.types.is_string(values.type):
        for pattern in (LEADING_ZERO, FRACTION):
            rows.append(pc.index(pc.match_substring_regex(values, pattern), True).as_py())
    elif pa.types.is_floating(values.type):
        rows.append(pc.index(pc.greater(values, pc.floor(values)), True).as_py())
    return [row for row in rows if row >= 0]


class _EncodedSlice(NamedTuple):
    """A slice with codes of its own."""

    partition: Partition
    ids: dict[str, pa.Array]
    """For each column, the ids that its codes stand for."""
    matched: dict[str, int]
    """How many rows each join matched."""
    last_time: int
    labels: LabelSummary


def _encode(shared: tuple[Reader, Log], batch: Any, folder: Path) -> _EncodedSlice:
    reader, schema = shared
    table = reader.table(batch)
    log = reader.later_log(table, schema, "required")
    ids = {
        name: vocabulary.labels
        for name, vocabulary in log.vocabularies.items()
        if name not in schema.vocabularies
    }
    matched = JoinedTable(reader.data, reader.facts, table, reader.sides).matches()
    partition = Partition.write(folder, log.arrays)
    return _EncodedSlice(partition, ids, matched, log.end.when, LabelSummary.of(log.target))


class _Recoding(NamedTuple):
    """What a slice needs to become a part of the whole log."""

    partition: Partition
    new_codes: list[Partition]
    """For each column, the whole log's code for each of the slice's own."""
    first_place: int


def _unify_codes(
    workers: Workers, parts: list[_EncodedSlice]
) -> tuple[dict[str, Vocabulary], list[Partition]]:
    """Return the whole log's vocabularies, and the slices with their codes and rows' places."""

    def unify(name: str) -> tuple[Vocabulary, list[Partition]]:
        ids = [part.ids[name] for part in parts]
        encoded = pc.dictionary_encode(pa.chunked_array(ids), null_encoding="encode")
        encoded = encoded.combine_chunks()
        codes, vocabulary = Vocabulary.of(encoded.indices.to_numpy(), encoded.dictionary)
        written = Partition.write(workers.folder, {f"id:{name}": codes})
        return vocabulary, written.split(map(len, ids))

    columns = list(parts[0].ids)
    vocabularies, codes_by_column = zip(*in_parallel(unify, columns), strict=True)
    recodings = []
    first_place = 0
    for i, part in enumerate(parts):
        new_codes = [by_slice[i] for by_slice in codes_by_column]
        recodings.append(_Recoding(part.partition, new_codes, first_place))
        first_place += len(part.partition)
    slices = workers.map("coding", _recode, workers.share(workers.folder), recodings)
    discard(part.partition.only(f"id:{name}" for name in part.ids) for part in parts)
    return dict(zip(columns, vocabularies, strict=True)), slices


def _recode(folder: Path, recoding: _Recoding) -> Partition:
    partition = recoding.partition
    arrays = {}
    for column in recoding.new_codes:
        for name, codes in column.read().items():
            arrays[name] = gather(codes, partition.read_one(name))
    arrays["place"] = recoding.first_place + np.arange(len(partition))
    return partition | Partition.write(folder, arrays)
