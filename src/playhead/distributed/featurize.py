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
from playhead.distributed.chunks import Pass
from playhead.distributed.ordering import (
    LATER,
    PAST,
    arrange,
    by_user,
    later_slices,
    slice_rows,
    ticked,
)
from playhead.distributed.partitions import Partition, by_hand, collect, discard
from playhead.distributed.reading import Job, read_log
from playhead.distributed.schedule import Schedule, refuse_what_does_not_split
from playhead.distributed.sweeping import SliceFeatures, sweep
from playhead.distributed.workers import Workers
from playhead.history.clocks import Order, Time
from playhead.pipelines.config import Config


def featurize_on(
    cluster: Any, config: Config, out: PathLike | None, wants_test: bool, stage: Stopwatch
) -> Any:
    refuse_what_does_not_split(config)
    with Workers.open(cluster, out) as workers:
        with stage("reading"):
            coded = read_log(workers, config)
            later = (
                coded.reader.later_log(coded.reader.table(config.data.test), coded.blank)
                if wants_test
                else None
            )
            job = coded.job(workers.folder, later)
            shared = workers.share(job)
            schedule = Schedule.of(job)
        for note in coded.notes:
            logger.info("%s", note)
        size = job.rows if later is None else len(later)
        width = len(schedule.columns)
        if out is None:
            require_memory(
                8 * size * width, f"{width:,} features of {size:,} rows", "Name a file in `out`."
            )

        with stage("sorting"):
            is_local = isinstance(
                job.config.the_clock, Time | Order
            )  # a row's tick needs no other row
            partitions = coded.slices if is_local else by_user(workers, shared, coded.slices)
            partitions = workers.map("ticking", ticked, shared, partitions)
            if later is not None:
                partitions += later_slices(
                    workers, shared, job, partitions, later, np.ones(size, bool)
                )
            slices = arrange(
                workers,
                shared,
                partitions,
                slice_rows(width),
                coded.config.plan().minds_ties(job.blank),
            )
            discard([*coded.slices, *partitions])
        with stage("features"):
            harvests = (
                sweep(workers, shared, schedule, slices, Pass(PAST, LATER) if later else Pass())
                if size
                else []
            )
            first = 0 if later is None else job.rows
            rows = slice_rows(width)
            settings = {
                "schedule": schedule,
                "first": first,
                "rows": rows,
                "count": -(-size // rows),
            }
            chunks = collect(
                workers.map("dealing by place", _deal_by_place, shared, harvests, **settings)
            )
            discard(
                [*slices, *(partition for harvest in harvests for partition in harvest.partitions)]
            )

        frames = _frames(chunks, [column.name for column in schedule.columns])
        if out is None:
            return pd.concat(frames, ignore_index=True)
        with stage("writing"):
            write_frames(frames, out)
    return _lazily(place(out))


def _deal_by_place(
    job: Job, harvest: SliceFeatures, schedule: Schedule, first: int, rows: int, count: int
) -> list[Partition]:
    """The features, dealt to the chunks of the output."""
    hands, places = np.divmod(harvest.arrays("place")["place"] - first, rows)
    order = by_hand(hands)
    lines = {str(i): line for i, line in enumerate(harvest.features(job, schedule, order).dense)}
    partition = Partition.write(job.folder, {"place": places[order].astype(np.int32)} | lines)
    return partition.split(np.bincount(hands, minlength=count))


def _frames(chunks: list[Partition], names: list[str]) -> Iterator[pd.DataFrame]:
    def frame(chunk: Partition) -> pd.DataFrame:
        order = inverse(chunk.read_one("place"))
        lines = in_parallel(lambda i: gather(chunk.read_one(str(i)), order), range(len(names)))
        return pd.DataFrame(
            dict(zip(names, lines, strict=True)), index=pd.RangeIndex(len(chunk)), copy=False
        )

    return map(frame, chunks) if chunks else iter([pd.DataFrame(columns=names, dtype=np.float32)])


def _lazily(path: Place) -> Any:
    import dask.dataframe

    if path.suffix.lower() == ".csv":
        return dask.dataframe.read_csv(str(path), dtype=np.float32)
    return dask.dataframe.read_parquet(str(path), parquet_file_extension=None)
