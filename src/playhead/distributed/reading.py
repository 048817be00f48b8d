"""The training file as slices of one coded log. No process reads more than a slice of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from playhead.pipelines.config import Config
from playhead.pipelines.opening import with_clock_and_validation

SLICE_ROWS = 2**21
SAMPLE_ROWS = 200_000
BYTES_PER_ROW = 20
"""A guess, for files that do not say how many rows they have."""


@dataclass(frozen=True)
class Job:
    """What every task knows."""

    config: Config
    blank: Log
    """The whole log, but for its rows."""
    folder: Path

    @property
    def rows(self) -> int:
        return self.blank.end.place + 1

    def log(self, arrays: Arrays) -> Log:
        """The log among a partition's arrays. The names of the others begin with @."""
        return replace(
            self.blank, arrays={name: a for name, a in arrays.items() if not name.startswith("@")}
        )

    def arrays_for(self, *columns: str | None) -> list[str]:
        """The names of those that a log needs to have these columns, be they its own or a side table's."""
        always = ("target", "time", "link")
        return [
            name
            for name in self.blank.arrays
            if name.split(":")[0] in always or name.partition(":")[2] in columns
        ]


@dataclass(frozen=True)
class Coded:
    config: Config
    reader: Reader
    blank: Log
    slices: list[Partition]
    """In the file's order."""
    labels: LabelSummary
    notes: list[str]

    def job(self, folder: Path, later: Log | None = None) -> Job:
        """Rows to predict may bring new ids."""
        blank = (
            self.blank if later is None else replace(self.blank, vocabularies=later.vocabularies)
        )
        return Job(self.config.model_copy(update={"data": blank.data}), blank, folder)


def read_log(workers: Workers, config: Config) -> Coded:
    """A sample of the file settles how it is read. Each slice is coded on its own, and then the codes are made one."""
    batches = _batches(workers, config.data)
    if config.follows_test_file and len(batches) > 1:
        remedy = "Name both in the config: `playhead init` on a sample of the users proposes them."
        raise InputError(
            f"clock, validation: the log is too large to mirror the test file on a cluster. {remedy}"
        )
    config, notes = with_clock_and_validation(config, config.data.train)
    reader = Reader.open(
        config.data.model_copy(update={"train": Path(), "test": None}), config.needs()
    )
    samples = workers.map(
        "sampling", _sample, workers.share(reader), batches, rows=SAMPLE_ROWS // len(batches) + 1
    )
    blank = reader.sample_log(stacked(samples[0].source, samples)).take(np.zeros(0, np.int32))
    of_sides = {
        name: found for name, found in blank.vocabularies.items() if f"id:{name}" in blank.sides
    }

    filled = [batch for batch, sample in zip(batches, samples, strict=True) if len(sample)]
    shared = workers.share((reader, replace(blank, vocabularies=of_sides)))
    parts = workers.map("reading", _read, shared, filled, folder=workers.folder)
    vocabularies, slices = _unified(workers, parts)
    reader.facts.matched = {
        name: sum(part.matched[name] for part in parts) for name in reader.facts.matched
    }
    reader.require_matches(samples[0].source)
    last = sum(map(len, slices)) - 1
    end = End(last, max(part.last_time for part in parts) if config.data.time else last)
    blank = replace(blank, vocabularies=of_sides | vocabularies, part_of=end)
    return Coded(
        config, reader, blank, slices, LabelSummary.of_parts([part.labels for part in parts]), notes
    )


def _batches(workers: Workers, data: Data) -> list[Any]:
    source = data.train
    if not isinstance(source, Path):  # a frame, a database or a URL, which this process reads whole
        return [read_table(source, form=data)]
    if not (files := files_of(whole := source.absolute())):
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


def _pieces(files: list[Path]) -> Iterator[tuple[Path, list[int], int]]:
    """Row groups of Parquet, and other files whole; each with about its number of rows."""
    for file in files:
        if sizes := row_groups(file):
            yield from ((file, [group], rows) for group, rows in enumerate(sizes))
        elif size := file.stat().st_size:
            yield file, [], size // BYTES_PER_ROW


def _sample(reader: Reader, batch: Any, rows: int) -> Table:
    table = reader.table(batch)
    drawn = np.random.default_rng(0).choice(len(table), min(rows, len(table)), replace=False)
    rare = [
        row for name in table.arrow.column_names for row in _telling_rows(table.cells(name).values)
    ]
    chosen = np.unique(np.append(drawn, np.array(rare, int)))
    place = table.place
    return Table(
        table.source, table.names, table.arrow.take(chosen), lambda row: place(int(chosen[row]))
    )


def _telling_rows(values: pa.Array) -> list[int]:
    """Those that settle a column's type or classes, however rare: its first few values, a 007, and a fraction."""
    rows: list[int] = []
    while (
        len(rows) < 4
        and (row := pc.index(pc.is_in(values, values.take(np.array(rows, int))), False).as_py())
        >= 0
    ):
        rows.append(row)
    if pa.types.is_string(values.type):
        rows += [
            pc.index(pc.match_substring_regex(values, form), True).as_py()
            for form in (r"^0\d+$", r"[.,]0*[1-9]")
        ]
    elif pa.types.is_floating(values.type):
        rows.append(pc.index(pc.greater(values, pc.floor(values)), True).as_py())
    return [row for row in rows if row >= 0]


class _Part(NamedTuple):
    """A slice with codes of its own."""

    partition: Partition
    ids: dict[str, pa.Array]
    matched: dict[str, int]
    last_time: int
    labels: LabelSummary


def _read(shared: tuple[Reader, Log], batch: Any, folder: Path) -> _Part:
    reader, blank = shared
    log = reader.later_log(table := reader.table(batch), blank, "required")
    ids = {
        name: found.labels
        for name, found in log.vocabularies.items()
        if name not in blank.vocabularies
    }
    matched = JoinedTable(reader.data, reader.facts, table, reader.sides).matches()
    return _Part(
        Partition.write(folder, log.arrays), ids, matched, log.end.when, LabelSummary.of(log.target)
    )


def _unified(workers: Workers, parts: list[_Part]) -> tuple[dict[str, Vocabulary], list[Partition]]:
    def unify(name: str) -> tuple[Vocabulary, list[Partition]]:
        own = [part.ids[name] for part in parts]
        both = pc.dictionary_encode(pa.chunked_array(own), null_encoding="encode").combine_chunks()
        codes, vocabulary = Vocabulary.of(both.indices.to_numpy(), both.dictionary)
        return vocabulary, Partition.write(workers.folder, {f"id:{name}": codes}).split(
            map(len, own)
        )

    vocabularies, recodings = zip(*in_parallel(unify, parts[0].ids), strict=True)
    starts = np.cumsum([0, *(len(part.partition) for part in parts)])
    items = zip(
        [part.partition for part in parts], zip(*recodings, strict=True), starts, strict=False
    )
    slices = workers.map("coding", _recode, workers.share(workers.folder), items)
    discard(part.partition.only(f"id:{name}" for name in part.ids) for part in parts)
    return dict(zip(parts[0].ids, vocabularies, strict=True)), slices


def _recode(folder: Path, item: tuple[Partition, list[Partition], int]) -> Partition:
    partition, recodings, start = item
    ids = {
        name: gather(codes, partition.read_one(name))
        for one in recodings
        for name, codes in one.read().items()
    }
    return partition | Partition.write(folder, ids | {"place": start + np.arange(len(partition))})
