"""Counts and smoothed means for 20 keys, from a Parquet file to a feature frame, beside other tools.

    python benchmarks/features.py [--rows N] [--tools playhead,polars,...]

Each contender runs in its own process. pandas and Polars go by sorted order, so rows that tie see each other: that
is wrong, and faster than being right.
"""

import argparse
import importlib
import json
import sys
import time

from common import ROLES, header, measure, row, simulated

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
KEYS = [[name] for name in SINGLES]
KEYS += [
    ["user_id", name]
    for name in ("media_id", "album_id", "artist_id", "genre_id", "context_type", "listen_type")
]
KEYS += [["artist_id", name] for name in ("context_type", "user_age", "listen_type")]
KEYS += [["genre_id", "user_age"], ["genre_id", "context_type"], ["media_id", "listen_type"]]
COLUMNS = [*SINGLES, "listen_type", "ts_listen", "is_listened"]
FEATURES = [{"kind": "count", "keys": KEYS}, {"kind": "target_mean", "keys": KEYS}]
ALPHA = 10
ROUNDS = 12


def playhead_time(path):
    import playhead

    return playhead.featurize(
        {"data": ROLES | {"train": path}, "clock": "time", "features": FEATURES}
    )


def pandas_time(path):
    import numpy as np
    import pandas as pd

    log = pd.read_parquet(path, columns=COLUMNS)
    order = np.argsort(log["ts_listen"].to_numpy(), kind="stable")
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    log = log.take(order).reset_index(drop=True)
    labels = log["is_listened"].to_numpy(np.int64)
    prior = (ALPHA * (labels.cumsum() - labels) / np.arange(len(log)).clip(1)).astype(np.float32)
    both, out = pd.Series(labels + 2**32), {}  # one running sum holds the count and the total
    for key in KEYS:
        codes = (
            log[key[0]]
            if len(key) == 1
            else log[key[0]].to_numpy(np.int64) << 32 | log[key[1]].to_numpy()
        )
        before = (both.groupby(codes, sort=False).cumsum() - both).to_numpy()
        count = (before >> 32).astype(np.float32)
        total = before.astype(np.int32).astype(np.float32)
        out[f"count{key}"] = count[back]
        out[f"mean{key}"] = ((total + prior) / (count + ALPHA))[back]
    return pd.DataFrame(out, copy=False)


def polars_time(path):
    import polars as pl

    label = pl.col("is_listened")
    row_number = pl.int_range(pl.len(), dtype=pl.UInt32)
    log = pl.scan_parquet(path).select(COLUMNS).with_row_index().sort("ts_listen")
    log = log.with_columns(
        prior=(ALPHA * (label.cum_sum() - label) / row_number).cast(pl.Float32),
        both=label.cast(pl.Int64) + 2**32,
    )
    log = log.with_columns(
        (pl.col("both").cum_sum().over(key) - pl.col("both")).alias(f"both{i}")
        for i, key in enumerate(KEYS)
    )
    features = []
    for i in range(len(KEYS)):
        count = (pl.col(f"both{i}") // 2**32).cast(pl.Float32)
        total = (pl.col(f"both{i}") & (2**32 - 1)).cast(pl.Float32)
        features += [
            count.alias(f"count{i}"),
            ((total + pl.col("prior")) / (count + ALPHA)).alias(f"mean{i}"),
        ]
    found = log.select("index", *features).collect()
    return found.drop("index")[found["index"].arg_sort()]


def duckdb_time(path):
    """Right on ties. It leaves the prior out, and the rows in any order."""
    import duckdb

    frame = "ORDER BY ts_listen RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
    windows = ", ".join(
        f"w{i} AS (PARTITION BY {', '.join(key)} {frame})" for i, key in enumerate(KEYS)
    )
    parts = ", ".join(
        f"(count(*) OVER w{i})::FLOAT, (avg(is_listened) OVER w{i})::FLOAT"
        for i in range(len(KEYS))
    )
    return duckdb.execute(
        f"SELECT {parts} FROM read_parquet(?) WINDOW {windows}", [path]
    ).fetchnumpy()


def sklearn_time(path):
    """Means alone, over five folds and not by time."""
    import numpy as np
    import pandas as pd
    from sklearn.preprocessing import TargetEncoder

    log = pd.read_parquet(path, columns=COLUMNS)
    codes = [log[key[0]].to_numpy(np.int64) << 32 | log[key[-1]].to_numpy() for key in KEYS]
    return TargetEncoder(smooth=ALPHA).fit_transform(np.array(codes).T, log["is_listened"])


def playhead_peel(log):
    import numpy as np

    from playhead.data.reader import Reader
    from playhead.features.context import FittedGenerators
    from playhead.history.timeline import Timeline
    from playhead.pipelines.config import load_config
    from playhead.pipelines.history import History, features_of

    config = load_config({"data": ROLES | {"train": log}, "clock": "peel", "features": FEATURES})
    reader = Reader.open(config.data, config.needs())
    history = History.of(config, reader.training_log(reader.table(log)))
    timeline = Timeline.of(config.the_clock, history.log, history.ticks, orders_ties=False)
    return features_of(
        config, timeline, FittedGenerators(), np.flatnonzero(history.ticks.events >= -ROUNDS)
    ).frame()


def pandas_peel(log):
    """One group-by over the old rows, and running sums over the few that are peeled."""
    import numpy as np
    import pandas as pd

    rounds = log.groupby("user_id")["ts_listen"].rank(method="dense", ascending=False).to_numpy()
    is_peeled = rounds <= ROUNDS
    labels = log["is_listened"].to_numpy(np.int64) + 2**32
    out = {}
    peeled = pd.DataFrame({"round": -rounds[is_peeled], "both": labels[is_peeled]})
    old = pd.Series(labels[~is_peeled])
    by_round = peeled.groupby("round")["both"].sum()
    prior = (old.sum() + by_round.cumsum() - by_round).reindex(peeled["round"]).to_numpy()
    for key in KEYS:
        codes = log[key[0]].to_numpy(np.int64) << 32 | log[key[-1]].to_numpy()
        peeled["key"] = codes[is_peeled]
        groups = peeled.groupby(["key", "round"])["both"]
        sums = groups.sum()
        before = (sums.groupby(level=0).cumsum() - sums).to_numpy()[groups.ngroup()]
        before += (
            old.groupby(codes[~is_peeled], sort=False)
            .sum()
            .reindex(peeled["key"], fill_value=0)
            .to_numpy()
        )
        out[f"count{key}"] = before >> 32
        out[f"mean{key}"] = (before % 2**32 + ALPHA * (prior % 2**32) / (prior >> 32)) / (
            (before >> 32) + ALPHA
        )
    return pd.DataFrame(out)


def polars_peel(log):
    import polars as pl

    rounds = pl.col("ts_listen").rank("dense", descending=True).over("user_id")
    log = log.with_columns(round=rounds, both=pl.col("is_listened").cast(pl.Int64) + 2**32, all=0)
    peeled = log.filter(pl.col("round") <= ROUNDS).lazy()
    old = log.filter(pl.col("round") > ROUNDS).lazy()

    def before(key):
        both = pl.col("both")
        sums = peeled.group_by(*key, "round").agg(both.sum()).sort("round", descending=True)
        sums = sums.with_columns(both.cum_sum().over(key) - both)
        sums = sums.join(old.group_by(key).agg(old=both.sum()), key, "left")
        found = peeled.select(*key, "round").join(
            sums, [*key, "round"], "left", maintain_order="left"
        )
        return found.select(both + pl.col("old").fill_null(0))

    prior, *found = (frame.to_series() for frame in pl.collect_all(map(before, [["all"], *KEYS])))
    prior = ALPHA * (prior % 2**32) / (prior // 2**32)
    out = {}
    for key, both in zip(KEYS, found, strict=True):
        out[f"count{key}"] = both // 2**32
        out[f"mean{key}"] = (both % 2**32 + prior) / (both // 2**32 + ALPHA)
    return pl.DataFrame(out)


def contend(name, path, small, calls=1):
    """In a child: the seconds of each call after start-up, which is the imports and a small file; and a checksum."""
    tool, clock = name.split("_")
    library = importlib.import_module("polars" if tool == "polars" else "pandas")
    read = (lambda file: library.read_parquet(file, columns=COLUMNS)) if clock == "peel" else str
    if small != "cold":
        globals()[name](read(small))
    given = read(path)
    seconds = []
    for _ in range(int(calls)):
        found = None
        started = time.perf_counter()
        found = globals()[name](given)
        seconds.append(time.perf_counter() - started)
    print(
        json.dumps([seconds, float(found.to_numpy().mean(dtype=float)) if clock == "peel" else 0])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--tools", default="playhead,pandas,polars,duckdb,sklearn")
    options = parser.parse_args()
    path, tenth, small = (
        simulated(rows) / "train.parquet" for rows in (options.rows, options.rows // 10, 10_000)
    )

    def run(name, path, small=small, calls=1):
        whole, memory, said = measure(
            sys.executable, __file__, "--contend", name, path, small, calls
        )
        return whole, memory, *json.loads(said)

    for name in ("playhead_time", "playhead_peel"):  # so that nothing is left to compile
        run(name, path)
    header(
        "time clock",
        "best of three",
        "ratio",
        "first call",
        "ratio",
        "whole process",
        "ratio",
        "peak GiB",
    )
    found = {}
    for tool in options.tools.split(","):
        is_close = tool in ("playhead", "pandas", "polars")  # the others take minutes, and run once
        whole, memory, seconds, _ = run(f"{tool}_time", path, calls=3 if is_close else 1)
        whole, memory = run(f"{tool}_time", path, "cold")[:2] if is_close else (whole, memory)
        found[tool] = min(seconds), seconds[0], whole
        cells = [
            cell
            for own, ours in zip(found[tool], found["playhead"], strict=True)
            for cell in (own, own / ours)
        ]
        row(tool, *(cells if is_close else ["", "", *cells[2:]]), memory)
    print(f"\nThe output is {options.rows * len(KEYS) * 8 / 2**30:.2f} GiB.", end=" ")
    smaller = min(run("playhead_time", tenth, calls=3)[2])
    print(f"Ten times the rows cost {found['playhead'][0] / smaller:.1f} times the time.")
    header(f"{ROUNDS} peeled rounds, from a frame", "first call", "ratio", "mean of all features")
    for tool in [tool for tool in found if f"{tool}_peel" in globals()]:
        (found[tool],), mean = run(f"{tool}_peel", path)[2:]
        row(tool, found[tool], found[tool] / found["playhead"], mean)


if __name__ == "__main__":
    contend(*sys.argv[2:]) if sys.argv[1:2] == ["--contend"] else main()
