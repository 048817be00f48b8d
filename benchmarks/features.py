"""Counts and smoothed means for 20 keys, from a Parquet file to a frame, beside other tools.

    python benchmarks/features.py [--rows N] [--tools playhead,polars,...]

Each contender runs in its own process. pandas and Polars go by sorted order, so rows that tie see
each other: that is wrong, and faster than being right.
"""

import argparse
import importlib
import json
import sys
import time
from typing import NamedTuple

from common import GIB, ROLES, header, measure, row, simulated

SINGLES = [
    "user_id",
    "media_id",
    "album_id",
    "artist_id",
    "genre_id",
    "context_type",
    "platform_name",
    "user_age",
]
PAIRS = [
    ["user_id", "media_id"],
    ["user_id", "album_id"],
    ["user_id", "artist_id"],
    ["user_id", "genre_id"],
    ["user_id", "context_type"],
    ["user_id", "listen_type"],
    ["artist_id", "context_type"],
    ["artist_id", "user_age"],
    ["artist_id", "listen_type"],
    ["genre_id", "user_age"],
    ["genre_id", "context_type"],
    ["media_id", "listen_type"],
]
KEYS = [[name] for name in SINGLES] + PAIRS
COLUMNS = [*SINGLES, "listen_type", "ts_listen", "is_listened"]
FEATURES = [{"kind": "count", "keys": KEYS}, {"kind": "target_mean", "keys": KEYS}]
BYTES_PER_KEY = 8
"""A count and a mean, each a float32."""
ALPHA = 10
ROUNDS = 12
WARM_UP_ROWS = 10_000
COLD = "cold"
"""In place of a warm-up file, for a process that makes no call before the timed one."""
FAST_TOOLS = ("playhead", "pandas", "polars")
"""The others take minutes, so they run only once."""

ONE_ROW = 2**32
"""pandas and Polars sum `label + ONE_ROW`, so that one pass gives both statistics. Such a *packed*
sum has the count of rows in its high 32 bits, and the total of their labels in its low 32."""


def key_codes(log, key):
    """Return one integer for each row of a pandas frame, from a key of one column or two."""
    return log[key[0]].to_numpy("int64") << 32 | log[key[-1]].to_numpy()


def playhead_time(path):
    import playhead

    config = {"data": ROLES | {"train": path}, "clock": "time", "features": FEATURES}
    return playhead.featurize(config)


def pandas_time(path):
    import numpy as np
    import pandas as pd

    log = pd.read_parquet(path, columns=COLUMNS)
    time_order = np.argsort(log["ts_listen"].to_numpy(), kind="stable")
    file_order = np.empty_like(time_order)
    file_order[time_order] = np.arange(len(time_order))
    log = log.take(time_order).reset_index(drop=True)
    labels = log["is_listened"].to_numpy(np.int64)
    prior = (ALPHA * (labels.cumsum() - labels) / np.arange(len(log)).clip(1)).astype(np.float32)

    packed = pd.Series(labels + ONE_ROW)
    features = {}
    for key in KEYS:
        codes = log[key[0]] if len(key) == 1 else key_codes(log, key)
        before = (packed.groupby(codes, sort=False).cumsum() - packed).to_numpy()
        count = (before >> 32).astype(np.float32)
        total = before.astype(np.int32).astype(np.float32)
        features[f"count{key}"] = count[file_order]
        features[f"mean{key}"] = ((total + prior) / (count + ALPHA))[file_order]
    return pd.DataFrame(features, copy=False)


def polars_time(path):
    import polars as pl

    label = pl.col("is_listened")
    row_number = pl.int_range(pl.len(), dtype=pl.UInt32)
    log = pl.scan_parquet(path).select(COLUMNS).with_row_index().sort("ts_listen")
    log = log.with_columns(
        prior=(ALPHA * (label.cum_sum() - label) / row_number).cast(pl.Float32),
        packed=label.cast(pl.Int64) + ONE_ROW,
    )
    packed = pl.col("packed")
    log = log.with_columns(
        (packed.cum_sum().over(key) - packed).alias(f"before{i}") for i, key in enumerate(KEYS)
    )
    expressions = []
    for i in range(len(KEYS)):
        before = pl.col(f"before{i}")
        count = (before // ONE_ROW).cast(pl.Float32)
        total = (before & (ONE_ROW - 1)).cast(pl.Float32)
        mean = (total + pl.col("prior")) / (count + ALPHA)
        expressions += [count.alias(f"count{i}"), mean.alias(f"mean{i}")]
    features = log.select("index", *expressions).collect()
    return features.drop("index")[features["index"].arg_sort()]


def duckdb_time(path):
    """Right on ties. It leaves the prior out, and the rows in any order."""
    import duckdb

    frame = "ORDER BY ts_listen RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    windows = []
    features = []
    for i, key in enumerate(KEYS):
        windows.append(f"w{i} AS (PARTITION BY {', '.join(key)} {frame})")
        features.append(f"(count(*) OVER w{i})::FLOAT, (avg(is_listened) OVER w{i})::FLOAT")
    query = f"SELECT {', '.join(features)} FROM read_parquet(?) WINDOW {', '.join(windows)}"
    return duckdb.execute(query, [path]).fetchnumpy()


def sklearn_time(path):
    """Means alone, over five folds and not by time."""
    import numpy as np
    import pandas as pd
    from sklearn.preprocessing import TargetEncoder

    log = pd.read_parquet(path, columns=COLUMNS)
    codes = [key_codes(log, key) for key in KEYS]
    return TargetEncoder(smooth=ALPHA).fit_transform(np.array(codes).T, log["is_listened"])


def playhead_peel(log):
    import numpy as np

    from playhead.features.engine import Engine
    from playhead.history.queries import Queries
    from playhead.history.timeline import Timeline
    from playhead.pipelines.config import load_config
    from playhead.pipelines.opening import open_log

    config = load_config({"data": ROLES | {"train": log}, "clock": "peel", "features": FEATURES})
    config, events, *_ = open_log(config)
    timeline = Timeline.of(events, orders_ties=False)
    peeled = Queries.about(events, np.flatnonzero(events.ticks.events >= -ROUNDS))
    engine = Engine(config.plan())
    return engine.features(engine.context(timeline), timeline.reads(peeled)).frame()


def pandas_peel(log):
    """One group-by over the old rows, and running sums over the few that are peeled."""
    import numpy as np
    import pandas as pd

    rounds = log.groupby("user_id")["ts_listen"].rank(method="dense", ascending=False).to_numpy()
    is_peeled = rounds <= ROUNDS
    packed = log["is_listened"].to_numpy(np.int64) + ONE_ROW
    peeled = pd.DataFrame({"round": -rounds[is_peeled], "packed": packed[is_peeled]})
    old = pd.Series(packed[~is_peeled])
    by_round = peeled.groupby("round")["packed"].sum()
    all_before = (old.sum() + by_round.cumsum() - by_round).reindex(peeled["round"]).to_numpy()

    features = {}
    for key in KEYS:
        codes = key_codes(log, key)
        peeled["key"] = codes[is_peeled]
        groups = peeled.groupby(["key", "round"])["packed"]
        sums = groups.sum()
        before = (sums.groupby(level="key").cumsum() - sums).to_numpy()[groups.ngroup()]
        old_sums = old.groupby(codes[~is_peeled], sort=False).sum()
        before += old_sums.reindex(peeled["key"], fill_value=0).to_numpy()
        count = before >> 32
        prior = ALPHA * (all_before % ONE_ROW) / (all_before >> 32)
        features[f"count{key}"] = count
        features[f"mean{key}"] = (before % ONE_ROW + prior) / (count + ALPHA)
    return pd.DataFrame(features)


def polars_peel(log):
    import polars as pl

    log = log.with_columns(
        round=pl.col("ts_listen").rank("dense", descending=True).over("user_id"),
        packed=pl.col("is_listened").cast(pl.Int64) + ONE_ROW,
        all=0,  # a key that every row shares, for the prior
    )
    peeled = log.filter(pl.col("round") <= ROUNDS).lazy()
    old = log.filter(pl.col("round") > ROUNDS).lazy()

    def sums_before(key):
        packed = pl.col("packed")
        sums = peeled.group_by(*key, "round").agg(packed.sum()).sort("round", descending=True)
        sums = sums.with_columns(packed.cum_sum().over(key) - packed)
        sums = sums.join(old.group_by(key).agg(old=packed.sum()), key, "left")
        columns = [*key, "round"]
        by_row = peeled.select(columns).join(sums, columns, "left", maintain_order="left")
        return by_row.select(packed + pl.col("old").fill_null(0))

    frames = pl.collect_all([sums_before(key) for key in [["all"], *KEYS]])
    all_before, *before_by_key = (frame.to_series() for frame in frames)
    prior = ALPHA * (all_before % ONE_ROW) / (all_before // ONE_ROW)
    features = {}
    for key, before in zip(KEYS, before_by_key, strict=True):
        features[f"count{key}"] = before // ONE_ROW
        features[f"mean{key}"] = (before % ONE_ROW + prior) / (before // ONE_ROW + ALPHA)
    return pl.DataFrame(features)


CONTENDERS = {
    "playhead_time": playhead_time,
    "pandas_time": pandas_time,
    "polars_time": polars_time,
    "duckdb_time": duckdb_time,
    "sklearn_time": sklearn_time,
    "playhead_peel": playhead_peel,
    "pandas_peel": pandas_peel,
    "polars_peel": polars_peel,
}
"""Each is named TOOL_CLOCK. On the time clock it takes a path, and on the peel clock a frame."""


class Timing(NamedTuple):
    """What one contender's process took."""

    process_seconds: float
    peak_gib: float
    call_seconds: list[float]
    feature_mean: float
    """On the peel clock, a checksum that shows whether the tools agree."""


def contend(name, path, warm_up_path, calls=1):
    """Print the seconds of each call as JSON. The imports and the warm-up are not counted."""
    make_features = CONTENDERS[name]
    tool, clock = name.split("_")
    library = importlib.import_module("polars" if tool == "polars" else "pandas")

    def as_input(file):
        return library.read_parquet(file, columns=COLUMNS) if clock == "peel" else file

    if warm_up_path != COLD:
        make_features(as_input(warm_up_path))
    source = as_input(path)
    call_seconds = []
    for _ in range(int(calls)):
        features = None  # frees the last call's frame before the clock starts
        started = time.perf_counter()
        features = make_features(source)
        call_seconds.append(time.perf_counter() - started)
    feature_mean = float(features.to_numpy().mean(dtype=float)) if clock == "peel" else 0
    print(json.dumps({"call_seconds": call_seconds, "feature_mean": feature_mean}))


def log_path(rows):
    return simulated(rows) / "train.parquet"


def time_contender(name, rows, *, calls=1, cold=False):
    """Run a contender in a process of its own, and return its `Timing`."""
    warm_up = COLD if cold else log_path(WARM_UP_ROWS)
    process = measure(sys.executable, __file__, "--contend", name, log_path(rows), warm_up, calls)
    return Timing(process.seconds, process.peak_gib, **json.loads(process.output))


def compare_on_time_clock(tools, rows):
    """Print the first table. Playhead must be the first of `tools`, as the ratios are to it."""
    columns = ("best of three", "first call", "whole process")
    headings = []
    for column in columns:
        headings += [column, "ratio"]
    header("time clock", *headings, "peak GiB")

    seconds = {}
    for tool in tools:
        name = f"{tool}_time"
        if tool in FAST_TOOLS:
            calls = time_contender(name, rows, calls=3).call_seconds
            process = time_contender(name, rows, cold=True)
            seconds[tool] = {"best of three": min(calls)}
        else:
            process = time_contender(name, rows)
            calls = process.call_seconds
            seconds[tool] = {}
        seconds[tool] |= {"first call": calls[0], "whole process": process.process_seconds}

        cells = []
        for column in columns:
            if column in seconds[tool]:
                taken = seconds[tool][column]
                cells += [taken, taken / seconds["playhead"][column]]
            else:
                cells += ["", ""]
        row(tool, *cells, process.peak_gib)

    print(f"\nThe output is {rows * len(KEYS) * BYTES_PER_KEY / GIB:.2f} GiB.", end=" ")
    on_a_tenth = min(time_contender("playhead_time", rows // 10, calls=3).call_seconds)
    growth = seconds["playhead"]["best of three"] / on_a_tenth
    print(f"Ten times the rows cost {growth:.1f} times the time.")


def compare_on_peel_clock(tools, rows):
    """Print the second table, for those of `tools` that can peel."""
    header(f"{ROUNDS} peeled rounds, from a frame", "first call", "ratio", "mean of all features")
    seconds = {}
    for tool in tools:
        if f"{tool}_peel" in CONTENDERS:
            timing = time_contender(f"{tool}_peel", rows)
            seconds[tool] = timing.call_seconds[0]
            row(tool, seconds[tool], seconds[tool] / seconds["playhead"], timing.feature_mean)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--tools", default="playhead,pandas,polars,duckdb,sklearn")
    options = parser.parse_args()

    for name in ("playhead_time", "playhead_peel"):  # so that nothing is left to compile
        time_contender(name, options.rows)
    tools = options.tools.split(",")
    compare_on_time_clock(tools, options.rows)
    compare_on_peel_clock(tools, options.rows)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--contend", *arguments]:  # how this script starts its children
            contend(*arguments)
        case _:
            main()
