"""`featurize` on a cluster."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import gather
from playhead.base.places import PathLike, Place, place
from playhead.base.sorting import inverse
from playhead.base.work import Stopwatch, in_parallel, logger, require_memory
from playhead.data.writing import write_frames
from playhead.history.clocks import Order, Time
from playhead.pipelines.cluster.arranging import LATER, PAST, arrange, by_user, later_slices, slice_rows, ticked
from playhead.pipelines.cluster.reading import Context, read_log
from playhead.pipelines.cluster.schedule import Schedule, refuse_what_does_not_split
from playhead.pipelines.cluster.shelf import Shelf, by_hand, collect, discard
from playhead.pipelines.cluster.sweeping import Harvest, sweep
from playhead.pipelines.cluster.windows import Pass
from playhead.pipelines.cluster.workers import Workers
from playhead.pipelines.config import Config


def featurize_on(cluster: Any, config: Config, out: PathLike | None, wants_test: bool, stage: Stopwatch) -> Any:
    refuse_what_does_not_split(config)
    with Workers.open(cluster, out) as workers:
        with stage("reading"):
            coded = read_log(workers, config)
            later = coded.reader.later_log(coded.reader.table(config.data.test), coded.blank) if wants_test else None
            context = coded.context(workers.folder, later)
            shared, schedule = workers.share(context), Schedule.of(context)
        for note in coded.notes:
            logger.info("%s", note)
        size, width = context.rows if later is None else len(later), len(schedule.columns)
        if out is None:
            require_memory(8 * size * width, f"{width:,} features of {size:,} rows", "Name a file in `out`.")

        with stage("sorting"):
            is_local = isinstance(context.config.the_clock, Time | Order)  # a row's tick needs no other row
            shelves = coded.slices if is_local else by_user(workers, shared, coded.slices)
            shelves = workers.map("ticking", ticked, shared, shelves)
            if later is not None:
                shelves += later_slices(workers, shared, context, shelves, later, np.ones(size, bool))
            slices = arrange(workers, shared, shelves, slice_rows(width), coded.config.plan().minds_ties(context.blank))
            discard([*coded.slices, *shelves])
        with stage("features"):
            harvests = sweep(workers, shared, schedule, slices, Pass(PAST, LATER) if later else Pass()) if size else []
            first, rows = 0 if later is None else context.rows, slice_rows(width)
            settings = {"schedule": schedule, "first": first, "rows": rows, "count": -(-size // rows)}
            chunks = collect(workers.map("dealing by place", _deal_by_place, shared, harvests, **settings))
            discard([*slices, *(shelf for harvest in harvests for shelf in harvest.shelves)])

        frames = _frames(chunks, [column.name for column in schedule.columns])
        if out is None:
            return pd.concat(frames, ignore_index=True)
        with stage("writing"):
            write_frames(frames, out)
    return _lazily(place(out))


def _deal_by_place(
    context: Context, harvest: Harvest, schedule: Schedule, first: int, rows: int, count: int
) -> list[Shelf]:
    """The features, dealt to the chunks of the output."""
    hands, places = np.divmod(harvest.arrays("place")["place"] - first, rows)
    order = by_hand(hands)
    lines = {str(i): line for i, line in enumerate(harvest.features(context, schedule, order).dense)}
    shelf = Shelf.write(context.folder, {"place": places[order].astype(np.int32)} | lines)
    return shelf.split(np.bincount(hands, minlength=count))


def _frames(chunks: list[Shelf], names: list[str]) -> Iterator[pd.DataFrame]:
    def frame(chunk: Shelf) -> pd.DataFrame:
        order = inverse(chunk.read_one("place"))
        lines = in_parallel(lambda i: gather(chunk.read_one(str(i)), order), range(len(names)))
        return pd.DataFrame(dict(zip(names, lines, strict=True)), index=pd.RangeIndex(len(chunk)), copy=False)

    return map(frame, chunks) if chunks else iter([pd.DataFrame(columns=names, dtype=np.float32)])


def _lazily(path: Place) -> Any:
    import dask.dataframe

    if path.suffix.lower() == ".csv":
        return dask.dataframe.read_csv(str(path), dtype=np.float32)
    return dask.dataframe.read_parquet(str(path), parquet_file_extension=None)
