"""`featurize` on a cluster."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import gather
from playhead.base.places import PathLike, Place, place
from playhead.base.sorting import inverse
from playhead.base.work import Stopwatch, in_parallel, logger, require_memory
from playhead.data.log import Log
from playhead.data.writing import write_frames
from playhead.distributed.chunks import SweepFlags
from playhead.distributed.ordering import (
    LATER,
    PAST,
    later_slices,
    shuffle_by_user,
    slice_rows,
    sort_into_timeline,
    with_ticks,
)
from playhead.distributed.partitions import Partition, collect, discard, order_by_shard
from playhead.distributed.reading import Job, SlicedLog, read_log
from playhead.distributed.schedule import Schedule, refuse_what_does_not_split
from playhead.distributed.sweeping import SliceFeatures, sweep
from playhead.distributed.workers import Shared, Workers
from playhead.history.clocks import Order, Time
from playhead.pipelines.config import Config

BYTES_PER_FEATURE = 8
"""A float32, in its slice's frame and again in the whole one."""


def featurize_on(
    cluster: Any, config: Config, out: PathLike | None, wants_test: bool, stage: Stopwatch
) -> Any:
    """Return a config's features: as a pandas frame, or as a Dask frame that reads `out`."""
    refuse_what_does_not_split(config)
    with Workers.open(cluster, out) as workers:
        with stage("reading"):
            log = read_log(workers, config)
            later = None
            if wants_test:
                later = log.reader.later_log(log.reader.table(config.data.test), log.schema)
            job = log.job(workers.folder, later)
            shared = workers.share(job)
            schedule = Schedule.of(job)
        for note in log.notes:
            logger.info("%s", note)
        size = job.rows if later is None else len(later)
        width = len(schedule.columns)
        if out is None:
            what = f"{width:,} features of {size:,} rows"
            require_memory(BYTES_PER_FEATURE * size * width, what, "Name a file in `out`.")

        with stage("sorting"):
            timeline = _timeline(workers, shared, job, log, later, slice_rows(width))
        with stage("features"):
            flags = SweepFlags(PAST, LATER) if later else SweepFlags()
            features = sweep(workers, shared, schedule, timeline, flags) if size else []
            first = 0 if later is None else job.rows
            places = range(first, first + size)
            output = _into_file_order(workers, shared, schedule, features, places)
            discard(timeline)
            discard(partition for part in features for partition in part.partitions)

        frames = _frames(output, [column.name for column in schedule.columns])
        if out is None:
            return pd.concat(frames, ignore_index=True)
        with stage("writing"):
            write_frames(frames, out)
    return _read_lazily(place(out))


def _timeline(
    workers: Workers, shared: Shared, job: Job, log: SlicedLog, later: Log | None, rows: int
) -> list[Partition]:
    """Sort the log and any rows to predict into slices of so many `rows`. Delete the log's own."""
    partitions = log.slices
    if not isinstance(job.config.the_clock, Time | Order):  # a tick needs the user's other rows
        partitions = shuffle_by_user(workers, shared, partitions)
    partitions = workers.map("ticking", with_ticks, shared, partitions)
    if later is not None:
        wanted = np.ones(len(later), bool)
        partitions += later_slices(workers, shared, job, partitions, later, wanted)
    orders_ties = log.config.plan().minds_ties(job.schema)
    timeline = sort_into_timeline(workers, shared, partitions, rows, orders_ties)
    discard([*log.slices, *partitions])
    return timeline


def _into_file_order(
    workers: Workers,
    shared: Shared,
    schedule: Schedule,
    features: list[SliceFeatures],
    places: range,
) -> list[Partition]:
    """Shuffle the features of the rows at these `places` into slices of the output file."""
    settings = {"schedule": schedule, "places": places, "rows": slice_rows(len(schedule.columns))}
    return collect(
        workers.map("shuffling by place", _shuffle_by_place, shared, features, **settings)
    )


def _shuffle_by_place(
    job: Job, part: SliceFeatures, schedule: Schedule, places: range, rows: int
) -> list[Partition]:
    """Return a piece for each slice of the output: features by their numbers, and row offsets."""
    slices, offsets = np.divmod(part.arrays("place")["place"] - places.start, rows)
    order = order_by_shard(slices)
    arrays = {"offset": offsets[order].astype(np.int32)}
    for number, values in enumerate(part.features(job, schedule, order).dense):
        arrays[str(number)] = values
    sizes = np.bincount(slices, minlength=math.ceil(len(places) / rows))
    return Partition.write(job.folder, arrays).split(sizes)


def _frames(output: list[Partition], names: list[str]) -> Iterator[pd.DataFrame]:
    if not output:
        return iter([pd.DataFrame(columns=names, dtype=np.float32)])
    return (_frame(partition, names) for partition in output)


def _frame(partition: Partition, names: list[str]) -> pd.DataFrame:
    order = inverse(partition.read_one("offset"))
    values = in_parallel(lambda i: gather(partition.read_one(str(i)), order), range(len(names)))
    columns = dict(zip(names, values, strict=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(len(partition)), copy=False)


def _read_lazily(path: Place) -> Any:
    import dask.dataframe

    if path.suffix.lower() == ".csv":
        return dask.dataframe.read_csv(str(path), dtype=np.float32)
    return dask.dataframe.read_parquet(str(path), parquet_file_extension=None)
