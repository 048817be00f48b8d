"""Which rows are held out, and which each model trains on. Shards by user decide, by edges that they share."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.data.log import End, Log
from playhead.history.clocks import Ticks
from playhead.models.boosters import Booster
from playhead.pipelines.choice import NOTHING_LEFT, Check, choose, require, stopping_rows
from playhead.pipelines.cluster.arranging import LABEL_TICK, TICK
from playhead.pipelines.cluster.reading import Context
from playhead.pipelines.cluster.shelf import Shelf, Tape
from playhead.pipelines.cluster.workers import Shared, Workers
from playhead.pipelines.history import History
from playhead.pipelines.record import Tally
from playhead.pipelines.trial import split_checks

TRAINS = "@trains"
"""Whether any model trains on a row."""


def flags_of(model: int) -> tuple[str, str]:
    """Those of the rows that a model trains on, and of those among them that it may keep aside."""
    return f"@trains {model}", f"@stops {model}"


@dataclass(frozen=True)
class Merged:
    """Sorted tapes of integers, as if they were sorted together."""

    tapes: list[Tape]

    def __len__(self) -> int:
        return sum(map(len, self.tapes))

    def __getitem__(self, rank: int) -> int:
        tapes = list(filter(len, self.tapes))
        low, high = min(tape[0] for tape in tapes), max(tape[len(tape) - 1] for tape in tapes)
        while low < high:
            middle = (low + high) // 2
            is_enough = sum(bisect_right(tape, middle) for tape in tapes) > rank
            low, high = (low, middle) if is_enough else (middle + 1, high)
        return low


class Split(NamedTuple):
    past: list[Shelf]
    held: Log
    """In memory, and in the file's order."""
    held_rows: Array
    scored: Array
    tallies: list[Tally]


def split(workers: Workers, shared: Shared, context: Context, shards: list[Shelf]) -> Split:
    config = context.config
    marks, ranked = zip(*workers.map("marking", _marks, shared, shards), strict=True)
    edge = config.the_validation.edge(Merged(list(ranked)), context.blank, config.the_clock)
    parts = workers.map("splitting", _split, shared, zip(shards, marks, strict=True), edge=edge)
    past, held, checks, tallies = zip(*parts, strict=True)
    require(checks)
    whole = Shelf.join(held)
    order = np.argsort(places := whole.read_one("place"))
    arrays = {name: gather(whole.read_one(name), order) for name in context.blank.arrays}
    log = replace(context.blank, arrays=arrays, part_of=None)
    return Split(list(past), log, places[order].astype(np.int32), whole.read_one("@scored")[order], list(tallies))


def _marks(context: Context, shard: Shelf) -> tuple[Tape, Tape]:
    config = context.config
    log = context.log(shard.read())
    marks = config.the_validation.marks(log, config.the_clock, config.seed)
    arrays = {"marks": marks, "ranked": config.the_validation.ranked(marks, log)}
    tapes = Shelf.write(context.folder, arrays).tapes
    return tapes["marks"], tapes["ranked"]


def _split(context: Context, item: tuple[Shelf, Tape], edge: int) -> tuple[Shelf, Shelf, list[Check], Tally]:
    shard, is_held = item[0], item[1].read() > edge
    log = context.log(shard.read())
    matching = context.config.the_clock.matching(log)
    scored = (matching & ~np.isnan(log.target))[is_held]
    held = shard.taken(context.folder, rows_where(is_held)) | Shelf.write(context.folder, {"@scored": scored})
    return shard.taken(context.folder, rows_where(~is_held)), held, split_checks(matching, scored), Tally.of(log)


def with_choices(
    workers: Workers, shared: Shared, context: Context, shards: list[Shelf], held: Log | None = None
) -> list[Shelf]:
    """With the flags that say which rows each model trains on. `held` has the validation rows, but not in the refit."""
    if not (shards := list(filter(len, shards))):
        raise InputError(NOTHING_LEFT)
    positions, times = zip(*workers.map("ranking", _positions, shared, shards), strict=True)
    ranked, counts = Merged(list(positions)), [m.last for m in context.config.models if isinstance(m.last, int)]
    latest, end = {n: ranked[max(0, len(ranked) - n)] for n in counts}, End(context.rows - 1, max(times))
    config = context.config
    deadline = None if held is None else config.the_validation.label_deadline(held, context.blank, config.the_clock)
    settings = {"end": end, "latest": latest, "stops": held is not None, "deadline": deadline}
    chosen = workers.map("choosing", _choices, shared, shards, **settings)
    require([checks for _, checks in chosen])
    return [shard for shard, _ in chosen]


def _positions(context: Context, shard: Shelf) -> tuple[Tape, int]:
    log = context.log(shard.only([*context.arrays_for(), "place"]).read())
    positions = np.sort(context.config.the_clock.position(log))
    return Shelf.write(context.folder, {"sorted": positions}).tapes["sorted"], int(log.when.max())


def _choices(
    context: Context, shard: Shelf, end: End, latest: dict[int, int], stops: bool, deadline: int | None
) -> tuple[Shelf, list[Check]]:
    arrays = shard.read()
    ticks = Ticks(arrays[TICK], arrays.get(LABEL_TICK, arrays[TICK]))
    history = History(context.config, replace(context.log(arrays), part_of=end), ticks, deadline)
    chosen, checks = choose(history, latest.__getitem__)
    flags = {TRAINS: np.any(chosen, axis=0)}
    for i, (model, own) in enumerate(zip(context.config.models, chosen, strict=True)):
        aside = np.zeros(len(own), bool)
        if stops and own.any() and isinstance(model, Booster) and not model.planned(0, None):
            aside[own] = stopping_rows(history, rows_where(own))
        flags.update(zip(flags_of(i), (own, aside), strict=True))
    return shard | Shelf.write(context.folder, flags), checks
