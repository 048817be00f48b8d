"""Features on a cluster: statistics of all rows once, and then each key's along its shards."""

from dataclasses import dataclass

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, gather_into, rows_where
from playhead.base.sorting import inverse
from playhead.features.memory import WarmScene
from playhead.features.scene import Overall, View
from playhead.features.table import Features
from playhead.pipelines.cluster import reading
from playhead.pipelines.cluster.arranging import LABEL_TICK, TICK, hands_of
from playhead.pipelines.cluster.reading import Context
from playhead.pipelines.cluster.schedule import Deal, Schedule, view_of
from playhead.pipelines.cluster.shelf import Shelf, by_hand, collect, discard
from playhead.pipelines.cluster.windows import Pass, Window, windows
from playhead.pipelines.cluster.workers import Shared, Workers

SLICES_PER_SHARD = 4


@dataclass(frozen=True)
class Harvest:
    """The features of the rows of one slice that were read, as they lie in the shards."""

    rows: Shelf
    read: str | None
    deals: list[tuple[Shelf, Shelf]]
    """For each deal, the `places` of those rows in the lines that came back; and the lines, by their numbers."""

    def arrays(self, *names: str) -> Arrays:
        """Of the rows that were read: all arrays, or those named."""
        arrays = (self.rows.only(names) if names else self.rows).read()
        rows = rows_where(self.rows.read_one(self.read)) if self.read else None
        return arrays if rows is None else {name: gather(values, rows) for name, values in arrays.items()}

    def features(self, context: Context, schedule: Schedule, chosen: Array | None = None) -> Features:
        """Of the rows that were read, or of the `chosen` places among them."""
        log = context.log(self.arrays() if schedule.of_own_row else self.arrays("target"))
        log = log if chosen is None else log.take(chosen)
        dense = np.empty((len(schedule.columns), len(log)), np.float32)
        for order, lines in self.deals:
            places = order.read_one("places") if chosen is None else gather(order.read_one("places"), chosen)
            for line, tape in lines.tapes.items():
                gather_into(tape.read(), places, dense[int(line)])
        view = view_of(context, context.config.plan(), log)
        for part, start, _ in schedule.of_own_row:
            part.fill(view, view.scene.key(()), dense[start : start + len(part.names)])
        return Features(schedule.columns, dense, [], {})

    @property
    def shelves(self) -> list[Shelf]:
        return [shelf for deal in self.deals for shelf in deal]


def sweep(workers: Workers, shared: Shared, schedule: Schedule, slices: list[Shelf], flags: Pass) -> list[Harvest]:
    """`slices` are those of the timeline. One deal is on disk at a time."""
    whole, rows = Shelf.join(slices), reading.SLICE_ROWS
    statistics = list(dict.fromkeys(statistic for deal in schedule.deals for statistic in deal.overall))
    found = workers.map("priors", _overall, shared, statistics, whole=whole, seen=flags.seen, rows=rows)
    overall, by_deal = dict(zip(statistics, found, strict=True)), []
    count = max(min(workers.threads, len(slices)), len(whole) // (SLICES_PER_SHARD * rows))
    for deal in schedule.deals:
        needed = _with_ticks(whole, flags, deal.arrays)
        for statistic in deal.overall:
            needed |= overall[statistic]
        label, cuts = f"by {deal.column}", needed.split(map(len, slices))
        dealt = workers.map(f"dealing {label}", _deal, shared, cuts, column=deal.column, flags=flags, count=count)
        hands, orders, sizes = zip(*dealt, strict=True)
        shards = collect(hands)
        lines = workers.map(f"sweeping {label}", _sweep_shard, shared, shards, deal=deal, flags=flags, rows=rows)
        discard(shards)
        back = collect([shelf.split(own) for shelf, own in zip(lines, np.transpose(sizes), strict=True)])
        by_deal.append(zip(orders, back, strict=True))
    discard(found)
    return [Harvest(shelf, flags.read, deals) for shelf, *deals in zip(slices, *by_deal, strict=True)]


def _with_ticks(shelf: Shelf, flags: Pass, arrays: list[str]) -> Shelf:
    return shelf.only(name for name in shelf.tapes if name in (*arrays, *flags, TICK, LABEL_TICK))


def _name(statistic: Overall) -> str:
    return f"@{statistic.compute.__name__} of {statistic.of!r}, line "


def _overall(context: Context, statistic: Overall, whole: Shelf, seen: str | None, rows: int) -> Shelf:
    """An entry for each row of the timeline."""
    needed, pieces = _with_ticks(whole, Pass(seen), context.arrays_for(statistic.of)), []
    for window in windows(context, needed, Pass(seen), rows):
        view = View(WarmScene(window.memory, window.timeline), window.sweep)
        span = window.spans.labels if view.log.is_outcome(statistic.of) else window.spans.events
        lines = view.overall(statistic)[:, slice(span.start, span.stop) if statistic.at_folds else slice(-1)]
        pieces.append(Shelf.write(context.folder, {f"{_name(statistic)}{i}": line for i, line in enumerate(lines)}))
    return Shelf.join(pieces)


def _deal(context: Context, shelf: Shelf, column: str, flags: Pass, count: int) -> tuple[list[Shelf], Shelf, Array]:
    """The hands; where each row that is read will come back; and how many of those each hand has."""
    scene = view_of(context, context.config.plan(), context.log(shelf.only(context.arrays_for(column)).read())).scene
    hands = hands_of(scene.ids(column).codes, count)
    read = hands[shelf.read_one(flags.read)] if flags.read else hands
    order = Shelf.write(context.folder, {"places": inverse(by_hand(read))})
    return shelf.dealt(context.folder, hands, count), order, np.bincount(read, minlength=count)


def _sweep_shard(context: Context, shard: Shelf, deal: Deal, flags: Pass, rows: int) -> Shelf:
    numbers = [str(start + i) for task in deal.tasks for part, start, _ in task for i in range(len(part.names))]
    pieces = [Shelf.write(context.folder, dict.fromkeys(numbers, np.zeros(0, np.float32)))]
    for window in windows(context, shard, flags, rows):
        view, lines = View(_ShardScene(window), window.sweep), Shelf({})
        for task in deal.tasks:
            ids = view.scene.key(task[0].part.key)
            for part, start, _ in task:
                part.fill(view, ids, out := np.empty((len(part.names), len(view.rows)), np.float32))
                lines |= Shelf.write(context.folder, {str(i): line[:-1] for i, line in enumerate(out, start)})
        pieces.append(lines)
    return Shelf.join(pieces)


class _ShardScene(WarmScene):
    """Its rows bring the statistics of all rows with them."""

    def __init__(self, window: Window) -> None:
        super().__init__(window.memory, window.timeline)
        self._arrays = window.arrays

    def overall(self, statistic: Overall, view: View) -> Array:
        lines = [line for name, line in self._arrays.items() if name.startswith(_name(statistic))]
        return np.array(lines if statistic.at_folds else [view.own(line) for line in lines])
