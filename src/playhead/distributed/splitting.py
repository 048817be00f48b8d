"""Which rows are held out, and which each model trains on. Shards by user decide, by edges that they share."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.data.log import End, Log
from playhead.distributed.ordering import LABEL_TICK, TICK
from playhead.distributed.partitions import DiskArray, Partition
from playhead.distributed.reading import Job
from playhead.distributed.workers import Shared, Workers
from playhead.history.clocks import Ticks
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.models.boosters import Booster
from playhead.pipelines.record import Tally
from playhead.tasks.training_rows import NOTHING_LEFT, Check, choose_rows, require

TRAINS = "@trains"
"""Whether any model trains on a row."""


class ModelFlags(NamedTuple):
    """The names of one model's flags."""

    trains: str
    """Marks the rows that it trains on."""
    stops: str
    """Marks those among them that it may keep aside for early stopping."""


def flags_of(model: int) -> ModelFlags:
    """Return the flags of the model at this place in the config."""
    return ModelFlags(f"@trains {model}", f"@stops {model}")


@dataclass(frozen=True)
class Merged:
    """Sorted tapes of integers, as if they were sorted together."""

    tapes: list[DiskArray]

    def __len__(self) -> int:
        return sum(map(len, self.tapes))

    def __getitem__(self, rank: int) -> int:
        tapes = list(filter(len, self.tapes))
        low = min(tape[0] for tape in tapes)
        high = max(tape[len(tape) - 1] for tape in tapes)
        while low < high:
            middle = (low + high) // 2
            is_enough = sum(bisect_right(tape, middle) for tape in tapes) > rank
            low, high = (low, middle) if is_enough else (middle + 1, high)
        return low


class Split(NamedTuple):
    past: list[Partition]
    held: Log
    """In memory, and in the file's order."""
    held_rows: Array
    scored: Array
    tallies: list[Tally]


def split(workers: Workers, shared: Shared, job: Job, shards: list[Partition]) -> Split:
    config = job.config
    marks, ranked = zip(*workers.map("marking", _marks, shared, shards), strict=True)
    edge = config.the_validation.edge(Merged(list(ranked)), job.blank, config.the_clock)
    parts = workers.map("splitting", _split, shared, zip(shards, marks, strict=True), edge=edge)
    past, held, checks, tallies = zip(*parts, strict=True)
    require(checks)
    whole = Partition.join(held)
    order = np.argsort(places := whole.read_one("place"))
    arrays = {name: gather(whole.read_one(name), order) for name in job.blank.arrays}
    log = replace(job.blank, arrays=arrays, part_of=None)
    return Split(
        list(past),
        log,
        places[order].astype(np.int32),
        whole.read_one("@scored")[order],
        list(tallies),
    )


def _marks(job: Job, shard: Partition) -> tuple[DiskArray, DiskArray]:
    config = job.config
    log = job.log(shard.read())
    marks = config.the_validation.marks(log, config.the_clock, config.seed)
    arrays = {"marks": marks, "ranked": config.the_validation.ranked(marks, log)}
    tapes = Partition.write(job.folder, arrays).tapes
    return tapes["marks"], tapes["ranked"]


def _split(
    job: Job, item: tuple[Partition, DiskArray], edge: int
) -> tuple[Partition, Partition, list[Check], Tally]:
    shard = item[0]
    is_held = item[1].read() > edge
    log = job.log(shard.read())
    is_scored, checks = job.config.task().scored(log, is_held)
    scored = is_scored[is_held]
    held = shard.taken(job.folder, rows_where(is_held)) | Partition.write(
        job.folder, {"@scored": scored}
    )
    return (
        shard.taken(job.folder, rows_where(~is_held)),
        held,
        checks,
        Tally.of(log),
    )


def with_choices(
    workers: Workers, shared: Shared, job: Job, shards: list[Partition], held: Log | None = None
) -> list[Partition]:
    """With the flags that say which rows each model trains on. `held` has the validation rows, but not in the refit."""
    if not (shards := list(filter(len, shards))):
        raise InputError(NOTHING_LEFT)
    positions, times = zip(*workers.map("ranking", _positions, shared, shards), strict=True)
    ranked = Merged(list(positions))
    counts = [m.last for m in job.config.models if isinstance(m.last, int)]
    latest = {n: ranked[max(0, len(ranked) - n)] for n in counts}
    end = End(job.rows - 1, max(times))
    config = job.config
    deadline = (
        None
        if held is None
        else config.the_validation.label_deadline(held, job.blank, config.the_clock)
    )
    settings = {"end": end, "latest": latest, "stops": held is not None, "deadline": deadline}
    chosen = workers.map("choosing", _choices, shared, shards, **settings)
    require([checks for _, checks in chosen])
    return [shard for shard, _ in chosen]


def _positions(job: Job, shard: Partition) -> tuple[DiskArray, int]:
    log = job.log(shard.only([*job.arrays_for(), "place"]).read())
    positions = np.sort(job.config.the_clock.position(log))
    return Partition.write(job.folder, {"sorted": positions}).tapes["sorted"], int(log.when.max())


def _choices(
    job: Job, shard: Partition, end: End, latest: dict[int, int], stops: bool, deadline: int | None
) -> tuple[Partition, list[Check]]:
    arrays = shard.read()
    ticks = Ticks(arrays[TICK], arrays.get(LABEL_TICK, arrays[TICK]))
    events = Events(job.config.the_clock, replace(job.log(arrays), part_of=end), ticks)
    chosen, checks = choose_rows(events, job.config.models, latest.__getitem__, deadline)
    flags = {TRAINS: np.any(chosen, axis=0)}
    for i, (model, own) in enumerate(zip(job.config.models, chosen, strict=True)):
        aside = np.zeros(len(own), bool)
        if stops and own.any() and isinstance(model, Booster) and not model.planned(0, None):
            aside[own] = job.config.task().stopping(Queries.about(events, rows_where(own)))
        flags.update(zip(flags_of(i), (own, aside), strict=True))
    return shard | Partition.write(job.folder, flags), checks
